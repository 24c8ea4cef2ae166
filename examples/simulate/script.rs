//! A file of events in place of a scenario's own.

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use nostr_sansio::sim::{Scenario, Workload};

/// Notes that stand in for real events keep their number and their pace.
pub fn load(
    path: &Path,
    scenario: &mut Scenario,
    count: Option<usize>,
    interval: Option<Duration>,
) -> Result<()> {
    let (usual_count, usual_interval) = match &scenario.workload {
        Workload::Notes(notes) if notes.real_sizes => (notes.count, notes.interval),
        _ => (usize::MAX, Duration::from_millis(100)),
    };
    let text = std::fs::read(path).with_context(|| format!("cannot read {path:?}"))?;
    let (mut workload, errors) =
        Workload::from_json_lines(&text, interval.unwrap_or(usual_interval));
    for error in errors.iter() {
        eprintln!("simulate: skipped {error}");
    }
    if let Workload::Script(script) = &mut workload {
        ensure!(!script.is_empty(), "{path:?} holds no valid event");
        script.truncate(count.unwrap_or(usual_count));
    }
    scenario.workload = workload;
    Ok(())
}
