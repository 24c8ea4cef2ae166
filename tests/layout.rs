//! The layering that `docs/architecture.md` promises.

use std::fs;
use std::path::Path;

/// A module may name only those in earlier rows. The first row's may also name each other.
const ROWS: [&[&str]; 9] = [
    &["time", "id", "seed", "error", "machine", "json", "serde_bytes"],
    &["bounded"],
    &["event", "content"],
    &["filter", "sync"],
    &["wire"],
    &["mesh", "store", "relay", "router", "replay"],
    &["provider"],
    &["trace", "arbitrary"],
    &["sim"],
];

fn row(module: &str) -> usize {
    let row = ROWS.iter().position(|row| row.contains(&module));
    row.unwrap_or_else(|| panic!("`{module}` is in no row"))
}

/// The code under `path`, without its comments and unit tests.
fn code(path: &Path) -> String {
    if path.is_dir() {
        return path.read_dir().unwrap().map(|entry| code(&entry.unwrap().path())).collect();
    }
    let text = fs::read_to_string(path).unwrap();
    let lines = text.lines().take_while(|line| *line != "#[cfg(test)]");
    lines.filter(|line| !line.trim_start().starts_with("//")).collect()
}

/// The first name in each path that starts at the crate's root.
fn modules_named(code: &str) -> Vec<&str> {
    fn word(text: &str) -> &str {
        text.trim_start().split(|c: char| !c.is_alphanumeric() && c != '_').next().unwrap()
    }
    let paths = code.split("crate::").skip(1).flat_map(|rest| match rest.strip_prefix('{') {
        Some(group) => group.split(';').next().unwrap().split(',').collect(),
        None => vec![rest],
    });
    paths.map(word).collect()
}

#[test]
fn a_module_imports_only_from_the_rows_above_its_own() {
    let mut imports = 0;
    for entry in Path::new(env!("CARGO_MANIFEST_DIR")).join("src").read_dir().unwrap() {
        let path = entry.unwrap().path();
        let (module, code) = (path.file_stem().unwrap().to_str().unwrap(), code(&path));
        if module == "lib" {
            continue;
        }
        for other in modules_named(&code).into_iter().filter(|other| *other != module) {
            assert!(row(other) < row(module).max(1), "`{module}` imports `{other}`");
            imports += 1;
        }
    }
    assert!(imports > 100, "only {imports} imports were found");
}
