//! Steps through a trace that a driver wrote with `--trace FILE`, forwards and backwards.
//!
//! ```sh
//! cargo run --example step -- node.trace                      # a prompt; try `help`
//! echo 'why 5c83da77' | cargo run --example step -- a.trace b.trace c.trace
//! cargo run --example step -- node.trace --html node.html     # a sequence diagram
//! ```

mod command;
mod load;
mod network;
mod page;
mod requests;
mod scene;
mod session;
mod silence;
mod story;
use step::text;

use std::io::{self, BufWriter, ErrorKind, IsTerminal, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use clap::Parser;

use self::session::Session;
use step::timeline::{Health, Timeline};

/// Replays a trace, and shows each input with its actions and what changed in the machine.
///
/// Commands come from a terminal or a pipe. With none at all, every step is shown. The exit status
/// is 1 for a trace or command that cannot be read, and 3 if the replay differs, panics or cannot
/// be made. The steps are then shown as they were recorded.
#[derive(Parser)]
#[command(name = "step", after_help = command::HELP)]
struct Options {
    /// A trace, as written by `--trace FILE`. Several are shown as one, with their links joined
    #[arg(value_name = "FILE", required = true)]
    files: Vec<PathBuf>,
    /// Write a sequence diagram as one self-contained page, and read no commands
    #[arg(long, value_name = "OUT")]
    html: Option<PathBuf>,
}

fn main() -> ExitCode {
    match run(&Options::parse()) {
        Ok(status) => status,
        Err(error) if is_broken_pipe(&error) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}

fn run(Options { files, html }: &Options) -> Result<ExitCode> {
    let timeline = open(files)?;
    let mut out = BufWriter::new(io::stdout().lock());
    timeline.summary.iter().try_for_each(|line| writeln!(out, "{line}"))?;
    let mut understood = true;
    if let Some(page) = html {
        ensure!(!load::is_trace(page), "--html would overwrite the trace");
        page::write(&timeline, page).with_context(|| format!("cannot write {page:?}"))?;
        writeln!(out, "wrote {page:?}")?;
    } else {
        let commands = io::stdin().lock();
        let is_terminal = commands.is_terminal();
        understood = Session::new(&timeline, &mut out).run(commands, is_terminal)?;
    }
    out.flush()?;
    // The summary may have scrolled away, or gone down a pipe.
    if let Health::Damaged(reason) | Health::Differs(reason) = &timeline.health {
        eprintln!("error: {reason}");
    }
    Ok(match (understood, timeline.health) {
        (false, _) | (_, Health::Damaged(_)) => ExitCode::FAILURE,
        (_, Health::Differs(_)) => ExitCode::from(3),
        (_, Health::Exact) => ExitCode::SUCCESS,
    })
}

fn open(files: &[PathBuf]) -> Result<Timeline> {
    let load =
        |file: &PathBuf| load::timeline(file).with_context(|| format!("cannot open {file:?}"));
    if let [file] = files {
        return load(file);
    }
    let stems = Vec::from_iter(files.iter().map(|file| file.file_stem()));
    let mut nodes = Vec::<(String, _)>::new();
    for file in files {
        let earlier = nostr_sansio_tokio::earlier_trace_part(file);
        ensure!(!files.contains(&earlier), "leave out {earlier:?}: it is read with {file:?}");
        let is_unique = stems.iter().filter(|stem| **stem == file.file_stem()).count() == 1;
        let name = match file.file_stem() {
            Some(stem) if is_unique => stem,
            _ => file.as_os_str(),
        };
        let name = text::word(&name.to_string_lossy());
        ensure!(nodes.iter().all(|(other, _)| *other != name), "{file:?} is given twice");
        nodes.push((name, load(file)?));
    }
    Ok(network::join(nodes))
}

fn is_broken_pipe(error: &anyhow::Error) -> bool {
    error.downcast_ref().is_some_and(|error: &io::Error| error.kind() == ErrorKind::BrokenPipe)
}
