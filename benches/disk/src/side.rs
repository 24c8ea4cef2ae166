//! One database under test, in a process of its own, so that its time and memory are its own.
//!
//! Each line of input is a list of filters to answer, or `null` to store the next events.

use std::fs::File;
use std::io::{BufRead, BufReader, stdin};
use std::path::Path;
use std::time::Instant;

use anyhow::Result;
use cpu_time::ProcessTime;
use nostr_sansio::{EventId, Filter};

/// This many events wait to be stored at once, as from many clients.
pub const IN_FLIGHT: usize = 1_000;

/// Seconds of CPU time on all threads, seconds on the clock, and the sorted IDs of each answer.
pub type Measured = (f64, f64, Vec<Vec<EventId>>);

pub trait Side {
    type Filter;
    type Event;

    /// Not timed.
    fn prepare(filter: Filter) -> Result<Self::Filter>;
    fn id(event: &Self::Event) -> EventId;
    /// Parses and verifies the events, and returns once all are stored.
    fn store(&mut self, lines: Vec<String>) -> Result<()>;
    fn query(&mut self, filter: Self::Filter) -> Result<Vec<Self::Event>>;
}

pub fn serve<S: Side>(mut side: S, events: &Path) -> Result<()> {
    let mut lines = BufReader::new(File::open(events)?).lines();
    let mut idle_since = ProcessTime::now();
    for command in stdin().lines() {
        let filters: Option<Vec<Filter>> = serde_json::from_str(&command?)?;
        let count = if filters.is_some() { 0 } else { IN_FLIGHT };
        let events = lines.by_ref().take(count).collect::<Result<_, _>>()?;
        let prepare =
            |all: Vec<Filter>| all.into_iter().map(S::prepare).collect::<Result<Vec<_>>>();
        let filters = filters.map(prepare).transpose()?;

        // What a side puts off until after its answer is still a cost of storing.
        let cpu = if filters.is_some() { ProcessTime::now() } else { idle_since };
        let clock = Instant::now();
        let answers = match filters {
            Some(filters) => filters.into_iter().map(|f| side.query(f)).collect::<Result<_>>()?,
            None => side.store(events).map(|()| Vec::new())?,
        };
        let (cpu, clock) = (cpu.elapsed().as_secs_f64(), clock.elapsed().as_secs_f64());
        idle_since = ProcessTime::now();

        let mut ids: Vec<Vec<_>> = answers.iter().map(|a| a.iter().map(S::id).collect()).collect();
        ids.iter_mut().for_each(|ids| ids.sort());
        let measured: Measured = (cpu, clock, ids);
        println!("{}", serde_json::to_string(&measured)?);
    }
    Ok(())
}
