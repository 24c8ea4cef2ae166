//! `bindings WASM DIRECTORY` writes what the package's hand-written TypeScript imports.

mod model;
mod typescript;

use std::path::{Path, PathBuf};

use anyhow::bail;
use wasm_bindgen_cli_support::Bindgen;

fn main() -> anyhow::Result<()> {
    let arguments = Vec::from_iter(std::env::args_os().skip(1).map(PathBuf::from));
    let [wasm, directory] = &arguments[..] else { bail!("usage: bindings WASM DIRECTORY") };
    Bindgen::new()
        .input_path(wasm)
        .out_name("core")
        .web(true)?
        .typescript(true)
        .omit_default_module_path(false)
        .remove_name_section(true)
        .generate(directory)?;

    let model = model::read(&Path::new(env!("CARGO_MANIFEST_DIR")).join("../../../src"))?;
    std::fs::write(directory.join("types.ts"), typescript::types(&model))?;
    std::fs::write(directory.join("shapes.ts"), typescript::shapes(&model))?;
    Ok(())
}
