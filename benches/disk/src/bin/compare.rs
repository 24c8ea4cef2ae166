//! Fills each database to each size, and asks each the same queries. The sides take turns
//! throughout, so that a busy machine slows all alike. It needs Linux.
//!
//!     cargo build --release
//!     target/release/compare SCRATCH_DIRECTORY [SIZE...]
//!
//! `SIDES` names the programs that take part, and is `sansio,ndb,lmdb` unless set. `postgres` needs
//! `POSTGRES_URL`. Most of its work is the server's, so only its time on the clock compares.

use std::io::{BufRead, BufReader, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::{Child, ChildStdout, Command, Stdio};
use std::sync::mpsc::{RecvTimeoutError, channel};
use std::time::Duration;
use std::{env, fs, thread};

use anyhow::{Context, Result};
use disk_bench::side::{IN_FLIGHT, Measured};
use disk_bench::workload::{self, QUERIES, World};
use nostr_sansio::Filter;

const ROUNDS: usize = 15;
const QUERIES_PER_ROUND: usize = 10;
const MIB: f64 = (1 << 20) as f64;

/// The answers of the first are taken to be right.
fn contenders() -> Vec<String> {
    let sides = env::var("SIDES").unwrap_or_else(|_| "sansio,ndb,lmdb".into());
    sides.split(',').map(String::from).collect()
}

struct Running {
    name: String,
    directory: PathBuf,
    child: Child,
    replies: BufReader<ChildStdout>,
    peak_kib: u64,
}

impl Running {
    fn start(name: String, program: &Path, directory: PathBuf, events: &Path) -> Result<Self> {
        if directory.exists() {
            fs::remove_dir_all(&directory)?;
        }
        fs::create_dir_all(&directory)?;
        let mut command = Command::new(program);
        command.arg(&directory).arg(events).stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut child = command.spawn()?;
        let replies = BufReader::new(child.stdout.take().expect("it is piped"));
        Ok(Self { name, directory, child, replies, peak_kib: 0 })
    }

    /// Samples the side's anonymous memory until it replies.
    fn ask(&mut self, filters: Option<&[Filter]>) -> Result<Measured> {
        let command = serde_json::to_string(&filters)?;
        writeln!(self.child.stdin.as_mut().expect("it is piped"), "{command}")?;
        let (pid, mut reply, (running, has_ended)) = (self.child.id(), String::new(), channel());
        thread::scope(|scope| {
            let peak = &mut self.peak_kib;
            scope.spawn(move || {
                let pause = || has_ended.recv_timeout(Duration::from_millis(10));
                while pause() == Err::<(), _>(RecvTimeoutError::Timeout) {
                    *peak = anonymous_kib(pid).unwrap_or(0).max(*peak);
                }
            });
            self.replies.read_line(&mut reply).inspect(|_| _ = running.send(()))
        })?;
        serde_json::from_str(&reply).with_context(|| format!("{} failed", self.name))
    }

    fn bytes_on_disk(&self) -> Result<u64> {
        self.directory.read_dir()?.map(|file| Ok(file?.metadata()?.blocks() * 512)).sum()
    }
}

fn anonymous_kib(pid: u32) -> Option<u64> {
    let status = fs::read_to_string(format!("/proc/{pid}/status")).ok()?;
    status.split_once("RssAnon:")?.1.split_whitespace().next()?.parse().ok()
}

fn fill(sides: &mut [Running], size: usize) -> Result<()> {
    let mut totals = vec![(0.0, 0.0); sides.len()];
    for round in 1..=size / IN_FLIGHT {
        for (side, total) in sides.iter_mut().zip(&mut totals) {
            let (cpu, clock, _) = side.ask(None)?;
            *total = (total.0 + cpu, total.1 + clock);
        }
        if round % 50 == 0 {
            eprintln!("{} events: {totals:.1?} s", round * IN_FLIGHT);
        }
    }
    for (side, (cpu, clock)) in sides.iter().zip(totals) {
        let (each, rate) = (cpu * 1e6 / size as f64, size as f64 / clock);
        let (name, mib) = (&side.name, side.bytes_on_disk()? as f64 / MIB);
        println!("{size:>9} {name:<18} {each:6.1} µs CPU/event {rate:7.0} events/s {mib:7.0} MiB");
    }
    Ok(())
}

/// What one side did with one shape of query at one size.
#[derive(Clone, Default)]
struct Tally {
    micros: Vec<f64>,
    clock_micros: Vec<f64>,
    events: usize,
    differing: usize,
}

fn play_round(sides: &mut [Running], filters: &[Filter], tallies: &mut [Tally]) -> Result<()> {
    let mut expected = None;
    for (side, tally) in sides.iter_mut().zip(tallies) {
        let (cpu, clock, answers) = side.ask(Some(filters))?;
        let expected = expected.get_or_insert_with(|| answers.clone());
        tally.micros.push(cpu * 1e6 / filters.len() as f64);
        tally.clock_micros.push(clock * 1e6 / filters.len() as f64);
        tally.events += answers.iter().map(Vec::len).sum::<usize>();
        tally.differing += answers.iter().zip(expected).filter(|(a, b)| a != b).count();
    }
    Ok(())
}

fn main() -> Result<()> {
    let scratch = PathBuf::from(env::args().nth(1).context("name a scratch directory")?);
    let sizes: Vec<usize> = env::args().skip(2).map(|n| n.parse()).collect::<Result<_, _>>()?;
    let sizes = if sizes.is_empty() { vec![100_000, 1_000_000] } else { sizes };
    let largest = sizes.iter().copied().max().unwrap_or_default();
    let events = workload::generate(&scratch, largest)?;

    let mut filled = Vec::new();
    for size in sizes {
        let mut sides = Vec::new();
        for name in contenders() {
            let directory = scratch.join(format!("{name}-{size}"));
            let program = env::current_exe()?.with_file_name(&name);
            sides.push(Running::start(name, &program, directory, &events)?);
        }
        fill(&mut sides, size)?;
        filled.push((size, sides, workload::sample_notes(&events, size)?));
    }

    let mut world = World::default();
    for (title, shape) in QUERIES {
        let mut tallies = vec![vec![Tally::default(); contenders().len()]; filled.len()];
        for _ in 0..ROUNDS {
            for ((_, sides, notes), tallies) in filled.iter_mut().zip(&mut tallies) {
                let filters = [(); QUERIES_PER_ROUND].map(|()| shape(&mut world, notes));
                play_round(sides, &filters, tallies)?;
            }
        }
        println!(
            "\n{title}: median CPU time and time on the clock, events in an answer, answers that differ"
        );
        for ((size, sides, _), tallies) in filled.iter().zip(tallies) {
            for (Running { name, .. }, mut tally) in sides.iter().zip(tallies) {
                tally.micros.sort_by(f64::total_cmp);
                tally.clock_micros.sort_by(f64::total_cmp);
                let clock = tally.clock_micros[ROUNDS / 2];
                let (median, asked) = (tally.micros[ROUNDS / 2], ROUNDS * QUERIES_PER_ROUND);
                let (events, differing) = (tally.events as f64 / asked as f64, tally.differing);
                println!(
                    "{size:>9} {name:<18} {median:9.1} µs {clock:9.1} µs {events:6.1} {differing:4}/{asked}"
                );
            }
        }
    }

    println!("\npeak anonymous memory");
    for (size, sides, _) in filled {
        for Running { name, peak_kib, mut child, .. } in sides {
            println!("{size:>9} {name:<18} {:5} MiB", peak_kib / 1_024);
            child.wait()?;
        }
    }
    Ok(())
}
