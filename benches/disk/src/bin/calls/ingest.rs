//! A client that sends events as fast as they are taken: new ones, and then the same again.

use std::fs::File;
use std::io::{BufRead, BufReader};
use std::num::NonZeroUsize;
use std::path::Path;
use std::time::Instant;

use anyhow::Result;
use cpu_time::{ProcessTime, ThreadTime};

use crate::client::Client;
use crate::node::Running;

/// The workload starts with this many profiles.
const SKIPPED: usize = 20_000;
const ROUNDS: usize = 7;
const EVENTS_PER_ROUND: usize = 20_000;

/// Microseconds for each event: of the node's CPU time, and on the clock.
fn send(client: &mut Client, events: &[String]) -> Result<[f64; 2]> {
    let (all, own, clock) = (ProcessTime::now(), ThreadTime::now(), Instant::now());
    client.publish(events)?;
    let times = [all.elapsed() - own.elapsed(), clock.elapsed()];
    Ok(times.map(|time| time.as_secs_f64() * 1e6 / events.len() as f64))
}

fn median(rounds: &[[f64; 2]], column: usize) -> f64 {
    let mut figures = Vec::from_iter(rounds.iter().map(|round| round[column]));
    figures.sort_by(f64::total_cmp);
    figures[figures.len() / 2]
}

pub fn measure(events: &Path, directory: &Path) -> Result<()> {
    let lines = BufReader::new(File::open(events)?).lines().skip(SKIPPED);
    let events = lines.take(ROUNDS * EVENTS_PER_ROUND).collect::<Result<Vec<_>, _>>()?;
    println!(
        "a stream of EVENTs: new ones a second, CPU µs for a new one and a held one, and the ratio"
    );
    let one_core = Running::start(None, Some(NonZeroUsize::MIN))?;
    compare(
        &events,
        [("in memory, one core", one_core), ("in memory", Running::start(None, None)?)],
    )?;
    // It goes alone, since it indexes words after it has answered.
    compare(&events, [("on disk", Running::start(Some(directory.join("ingest")), None)?)])
}

fn compare<const N: usize>(events: &[String], nodes: [(&str, Running); N]) -> Result<()> {
    let mut sides = Vec::new();
    for (name, running) in &nodes {
        sides.push((name, Client::connect(running)?, [Vec::new(), Vec::new()]));
    }
    // All are sent before any is sent again, so that no cache of recent signatures has them.
    for pass in 0..2 {
        for events in events.chunks(EVENTS_PER_ROUND) {
            for (_, client, passes) in &mut sides {
                passes[pass].push(send(client, events)?);
            }
        }
    }
    for (name, _, [new, held]) in &sides {
        let (rate, new, held) = (1e6 / median(new, 1), median(new, 0), median(held, 0));
        println!("{name:<24} {rate:7.0} {new:6.1} {held:6.1} {:5.2}", held / new);
    }
    Ok(())
}
