//! Steps through a trace that a driver wrote with `--trace FILE`, forwards and backwards.
//!
//! ```sh
//! cargo run --example step -- node.trace                      # a prompt; try `help`
//! echo 'why 5c83da77' | cargo run --example step -- node.trace
//! cargo run --example step -- node.trace --html node.html     # a sequence diagram
//! ```

#[path = "step/command.rs"]
mod command;
#[path = "step/decode.rs"]
mod decode;
#[path = "step/item.rs"]
mod item;
#[path = "step/page.rs"]
mod page;
#[path = "step/session.rs"]
mod session;
#[path = "step/story.rs"]
mod story;
#[path = "step/text.rs"]
mod text;
#[path = "step/timeline.rs"]
mod timeline;

use std::fs::File;
use std::io::{self, BufWriter, ErrorKind, IsTerminal, Read, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result, bail, ensure};
use clap::Parser;
use encoding_rs_io::DecodeReaderBytesBuilder;
use nostr_sansio::Excerpt;
use nostr_sansio::mesh::Mesh;
use nostr_sansio::nip65::Planner;
use nostr_sansio::outbox::Outbox;
use nostr_sansio::provider::Provider;
use nostr_sansio::relay::{client::Client, server::Server};
use nostr_sansio::replay::ReplayGuard;
use nostr_sansio::router::Router;
use nostr_sansio::trace::{self, Traceable};

use self::session::Session;
use self::timeline::{Health, Timeline};

/// Replays a trace, and shows each input with its actions and what changed in the machine.
///
/// Commands come from a terminal or a pipe. With none at all, every step is shown. The exit status
/// is 1 for a trace or command that cannot be read, and 3 if the replay differs or panics.
#[derive(Parser)]
#[command(name = "step", after_help = command::HELP)]
struct Options {
    /// A trace, as written by `--trace FILE`
    file: PathBuf,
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

fn run(Options { file, html }: &Options) -> Result<ExitCode> {
    let timeline = load(file).with_context(|| format!("cannot open {file:?}"))?;
    let mut out = BufWriter::new(io::stdout().lock());
    timeline.summary.iter().try_for_each(|line| writeln!(out, "{line}"))?;
    let mut understood = true;
    if let Some(page) = html {
        let is_the_trace = page.exists() && page.canonicalize().ok() == file.canonicalize().ok();
        ensure!(!is_the_trace, "--html would overwrite the trace");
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

/// To debug a machine of your own, give it a line here.
fn load(file: &Path) -> Result<Timeline> {
    let mut trace = Vec::new();
    // Windows tools put a byte-order mark before text, and may write it as UTF-16.
    let mut decoder = DecodeReaderBytesBuilder::new();
    decoder.utf8_passthru(true).strip_bom(true).build(File::open(file)?).read_to_end(&mut trace)?;
    Ok(match &*trace::machine_name(&trace)? {
        Mesh::NAME => Timeline::replay::<Mesh>(&trace)?,
        Provider::NAME => Timeline::replay::<Provider>(&trace)?,
        Router::NAME => Timeline::replay::<Router>(&trace)?,
        ReplayGuard::NAME => Timeline::replay::<ReplayGuard>(&trace)?,
        Client::NAME => Timeline::replay::<Client>(&trace)?,
        Server::NAME => Timeline::replay::<Server>(&trace)?,
        Outbox::NAME => Timeline::replay::<Outbox>(&trace)?,
        Planner::NAME => Timeline::replay::<Planner>(&trace)?,
        other => bail!("it is a trace of `{}`, a machine that step lacks", Excerpt::new(other)),
    })
}

fn is_broken_pipe(error: &anyhow::Error) -> bool {
    error.downcast_ref().is_some_and(|error: &io::Error| error.kind() == ErrorKind::BrokenPipe)
}
