//! Runs this crate and `nostr-pubsub` through the same simulated networks, and prints a table.
//!
//! ```sh
//! cargo run --release -p versus --bin network -- --plot versus.svg
//! ```

mod contender;
mod plot;

use std::fs;
use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::{Parser, ValueEnum};
use nostr_sansio::sim::Scenario;
use serde_json::Value;

use self::contender::Contender;
use simulate::batch::{figure, percent, report, run_all};

/// Compares meshes in the simulator. Each cell has one figure per degree.
#[derive(Parser)]
struct Args {
    /// Any of the scenarios that `simulate --list` shows
    #[arg(long, value_delimiter = ',', default_value = "clean,loss,never-serve,wrong-size")]
    scenarios: Vec<String>,
    /// What the honest nodes run [default: each]
    #[arg(long, value_delimiter = ',')]
    contenders: Vec<Contender>,
    /// Links per node
    #[arg(long, value_delimiter = ',', default_value = "8,16,32")]
    degrees: Vec<usize>,
    /// How many nodes [default: the scenario's]
    #[arg(long)]
    nodes: Option<usize>,
    /// The seed
    #[arg(long, default_value_t = 1)]
    seed: u64,
    /// Keep each run's report in this directory, and skip the runs that it already holds
    #[arg(long, value_name = "DIR")]
    reports: Option<PathBuf>,
    /// Plot the table
    #[arg(long, value_name = "FILE.svg")]
    plot: Option<PathBuf>,
}

/// One contender in one scenario, with its report at each degree.
struct Row<'a> {
    scenario: &'a str,
    contender: Contender,
    reports: &'a [Value],
}

impl Row<'_> {
    fn figures(&self, key: &str) -> impl Iterator<Item = f64> {
        self.reports.iter().map(move |report| figure(report, key))
    }

    fn cell(&self, key: &str, show: impl Fn(f64) -> String) -> String {
        self.figures(key).map(show).collect::<Vec<_>>().join(" / ")
    }
}

fn main() -> Result<()> {
    let args = Args::parse();
    let contenders =
        if args.contenders.is_empty() { Contender::value_variants() } else { &args.contenders };
    let mut jobs = Vec::new();
    for name in &args.scenarios {
        let mut scenario =
            Scenario::named(name).with_context(|| format!("there is no scenario {name:?}"))?;
        (scenario.nodes, scenario.seed) = (args.nodes.unwrap_or(scenario.nodes), args.seed);
        for &contender in contenders {
            for &degree in &args.degrees {
                scenario.degree = degree;
                jobs.push((scenario.clone(), contender));
            }
        }
    }
    let reports = run_all(&jobs, |(scenario, contender)| {
        report(args.reports.as_deref(), contender, scenario, || contender.run(scenario))
    });
    let reports: Vec<_> = reports.into_iter().collect::<Result<_>>()?;

    let per_row = args.degrees.len();
    let rows: Vec<_> = (jobs.iter().step_by(per_row).zip(reports.chunks(per_row)))
        .map(|(job, reports)| Row { scenario: &job.0.name, contender: job.1, reports })
        .collect();
    print(&rows);
    if let Some(path) = &args.plot {
        fs::write(path, plot::bars(&rows, &args.degrees))
            .with_context(|| format!("cannot write {path:?}"))?;
    }
    Ok(())
}

fn print(rows: &[Row<'_>]) {
    println!(
        "| Scenario | Nodes run | Reach | Delivery | Copies | Wire | Latency | False charges |"
    );
    println!("|---|---|---|---|---|---|---|---|");
    for row in rows {
        let cells = [
            row.cell("reach", percent),
            row.cell("delivery", percent),
            row.cell("copies", |copies| format!("{copies:.2}")),
            row.cell("wire_ratio", |ratio| format!("{ratio:.1}")),
            row.cell("latency_ratio", |ratio| format!("{ratio:.1}")),
            row.cell("false_charges", |count| count.to_string()),
        ];
        println!("| {} | {} | {} |", row.scenario, row.contender.label(), cells.join(" | "));
    }
}
