//! Many runs at once, and their figures as text.

use std::fmt::Debug;
use std::num::NonZero;
use std::path::Path;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::{fs, thread};

use anyhow::{Context, Result};
use nostr_sansio::sim::{Error, Report, Scenario};
use serde_json::Value;

/// Does every job, on all cores, and returns the outcomes in the jobs' order.
pub fn run_all<J: Sync, T: Send>(jobs: &[J], work: impl Fn(&J) -> T + Sync) -> Vec<T> {
    let (next, finished) = (AtomicUsize::new(0), AtomicUsize::new(0));
    let worker = || {
        let mut outcomes = Vec::new();
        loop {
            let number = next.fetch_add(1, Ordering::Relaxed);
            let Some(job) = jobs.get(number) else { return outcomes };
            outcomes.push((number, work(job)));
            eprintln!("{} of {} runs", finished.fetch_add(1, Ordering::Relaxed) + 1, jobs.len());
        }
    };
    let mut outcomes: Vec<_> = thread::scope(|scope| {
        let cores = thread::available_parallelism().map_or(1, NonZero::get);
        let workers: Vec<_> = (0..cores).map(|_| scope.spawn(worker)).collect();
        workers.into_iter().flat_map(|worker| worker.join().expect("a run panicked")).collect()
    });
    outcomes.sort_by_key(|(number, _)| *number);
    outcomes.into_iter().map(|(_, outcome)| outcome).collect()
}

/// The report of one run, as JSON. With a `directory` it is kept there, and not run a second time.
pub fn report(
    directory: Option<&Path>,
    who: impl Debug,
    scenario: &Scenario,
    run: impl FnOnce() -> Result<Report, Error>,
) -> Result<Value> {
    let Scenario { name, nodes, degree, seed, .. } = scenario;
    let name = format!("{who:?}-{name}-{nodes}-{degree}-{seed}");
    let path = directory.map(|directory| directory.join(format!("{name}.json")));
    let kept = path.as_ref().and_then(|path| serde_json::from_slice(&fs::read(path).ok()?).ok());
    if let Some(report) = kept {
        return Ok(report);
    }
    let report = serde_json::to_value(run().context(name)?)?;
    if let (Some(directory), Some(path)) = (directory, &path) {
        fs::create_dir_all(directory)
            .and_then(|()| fs::write(path, report.to_string()))
            .with_context(|| format!("cannot write {path:?}"))?;
    }
    Ok(report)
}

/// One figure of a report, or NaN if it could not be measured.
pub fn figure(report: &Value, key: &str) -> f64 {
    report[key].as_f64().unwrap_or(f64::NAN)
}

/// Rounds down, so that only everything reads as 100%.
pub fn percent(share: f64) -> String {
    format!("{}%", (share * 100_000.0).floor() / 1_000.0)
}
