//! Runs this crate and iroh-gossip through the same simulated networks, and prints a table.
//!
//! ```sh
//! cargo run --release --manifest-path benches/versus/gossip/Cargo.toml
//! ```

mod node;
use simulate::script;

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use clap::Parser;
use nostr_sansio::sim::{Error, Node, Report, Scenario, Setup, Simulation};
use serde_json::Value;

use self::node::Gossip;
use simulate::batch::{figure, percent, report, run_all};

/// Compares the mesh with iroh-gossip, and fails unless on every seed it delivers everything, with a
/// lower median latency and at most half the bytes. Each cell has one figure per seed.
#[derive(Parser)]
struct Args {
    /// Any of the scenarios that `simulate --list` shows, with no attack but serving late
    #[arg(long, value_delimiter = ',', default_value = "real-authors,real-anywhere,real-thrice")]
    scenarios: Vec<String>,
    /// The sizes of the networks
    #[arg(long, value_delimiter = ',', default_value = "100,1000")]
    nodes: Vec<usize>,
    /// The seeds
    #[arg(long, value_delimiter = ',', default_value = "1,2,3")]
    seeds: Vec<u64>,
    /// Publish the events of this JSON Lines file instead of the scenario's own
    #[arg(long, value_name = "FILE")]
    workload: Option<PathBuf>,
    /// Keep each run's report in this directory, and skip the runs that it already holds
    #[arg(long, value_name = "DIR")]
    reports: Option<PathBuf>,
}

#[derive(Clone, Copy, Debug)]
enum Contender {
    Compact,
    Iroh,
}

impl Contender {
    fn run(self, scenario: &Scenario) -> Result<Report, Error> {
        let build = |setup: Setup| match self {
            Self::Compact => setup.into_node(),
            Self::Iroh => {
                let node = Gossip::new(&setup).expect("the only attack is serving late");
                Ok(Box::new(node) as Box<dyn Node>)
            }
        };
        Simulation::new(scenario).with_nodes(build).run()
    }
}

fn main() -> Result<()> {
    let args = Args::parse();
    println!("| Scenario | Nodes | Nodes run | Delivery | Latency | p99 | Wire |");
    println!("|---|--:|---|---|---|---|---|");
    let mut misses = 0;
    for &nodes in &args.nodes {
        for name in &args.scenarios {
            let mut scenario =
                Scenario::named(name).with_context(|| format!("there is no scenario {name:?}"))?;
            scenario.nodes = nodes;
            if let Some(path) = &args.workload {
                script::load(path, &mut scenario, None, None)?;
            }
            let theirs = row(&args, &scenario, Contender::Iroh, "iroh-gossip")?;
            let ours = row(&args, &scenario, Contender::Compact, "ours")?;
            misses += ours.iter().zip(&theirs).filter(|(ours, theirs)| !wins(ours, theirs)).count();
        }
    }
    ensure!(misses == 0, "{misses} runs miss the goal");
    Ok(())
}

fn wins(ours: &Value, theirs: &Value) -> bool {
    figure(ours, "delivery") == 1.0
        && figure(ours, "latency_ratio") < figure(theirs, "latency_ratio")
        && figure(ours, "wire_ratio") <= figure(theirs, "wire_ratio") / 2.0
}

/// Runs and prints one contender on every seed.
fn row(args: &Args, scenario: &Scenario, contender: Contender, label: &str) -> Result<Vec<Value>> {
    let reports = run_all(&args.seeds, |&seed| {
        let mut scenario = scenario.clone();
        scenario.seed = seed;
        report(args.reports.as_deref(), contender, &scenario, || contender.run(&scenario))
    });
    let reports: Vec<_> = reports.into_iter().collect::<Result<_>>()?;
    let cell = |key, show: fn(f64) -> String| {
        Vec::from_iter(reports.iter().map(|report| show(figure(report, key)))).join(" / ")
    };
    let ratios = ["latency_ratio", "latency_ratio_p99", "wire_ratio"]
        .map(|key| cell(key, |ratio| format!("{ratio:.2}")));
    let (Scenario { name, nodes, .. }, delivery) = (scenario, cell("delivery", percent));
    println!("| {name} | {nodes} | {label} | {delivery} | {} |", ratios.join(" | "));
    Ok(reports)
}
