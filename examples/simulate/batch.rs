//! Many runs at once, and their figures as text.

use std::num::NonZero;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;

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

/// Rounds down, so that only everything reads as 100%.
pub fn percent(share: f64) -> String {
    format!("{}%", (share * 100_000.0).floor() / 1_000.0)
}
