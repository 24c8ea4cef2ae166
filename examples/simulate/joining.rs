//! Simulates a network that forms from one address, and prints the figures of joining and of lanes in
//! `docs/performance.md`. It fails if one is past its bound.
//!
//! ```text
//! cargo run --release --example joining
//! cargo run --release --example joining -- crash-80 lanes-topics --nodes 200 --seeds 1
//! ```

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use clap::{Parser, ValueEnum};
use nostr_sansio::sim::joining::{Case, Figure, LaneTrial, Scenario, Trial};

/// Simulates a network that forms from one address, and prints each figure beside its goal.
#[derive(Parser)]
struct Args {
    /// What happens to the network. Default: each of them, and lanes-lists only with --lists
    #[arg(value_enum)]
    cases: Vec<Name>,
    /// How many nodes form it. The goals are for 1,000
    #[arg(long, default_value_t = 1_000)]
    nodes: usize,
    /// Runs each case with the seeds from 1 to this
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u64).range(1..))]
    seeds: u64,
    /// Follow lists for lanes-lists: a JSON object whose values are arrays of authors' numbers
    #[arg(long, value_name = "FILE")]
    lists: Option<PathBuf>,
    /// For how long the events of a lanes case are measured. Default: 300, and 990 for lanes-follows
    #[arg(long)]
    seconds: Option<usize>,
    /// Outside the lanes cases, computes all cryptography, which is far slower and changes no figure
    #[arg(long)]
    real_crypto: bool,
    /// Outside the lanes cases, runs a whole provider on every node in place of a bare mesh
    #[arg(long)]
    providers: bool,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Name {
    Join,
    #[value(name = "crash-50")]
    Crash50,
    #[value(name = "crash-80")]
    Crash80,
    Undiallable,
    Partition,
    #[value(name = "sybils-16")]
    Sybils16,
    #[value(name = "sybils-100")]
    Sybils100,
    Idle,
    OneGroup,
    Nat,
    LanesFollows,
    #[value(name = "lanes-follows-20")]
    LanesFollows20,
    #[value(name = "lanes-follows-50")]
    LanesFollows50,
    LanesTopics,
    LanesLists,
    LanesCrowded,
    LanesCrowdedAlone,
    LanesIdle,
}

impl Args {
    fn run(&self, name: Name, seed: u64) -> anyhow::Result<Vec<Figure>> {
        let case = |case| {
            let mut trial = Trial::new(case, self.nodes, seed);
            (trial.real_crypto, trial.providers) = (self.real_crypto, self.providers);
            trial.run()
        };
        let lanes = |scenario| {
            let mut trial = LaneTrial::new(scenario, self.nodes, seed);
            trial.seconds = self.seconds.unwrap_or(trial.seconds);
            if name == Name::LanesIdle {
                trial.rate = 0;
            }
            trial.run()
        };
        let follows = |hostile_percent| lanes(Scenario::Follows { hostile_percent });
        Ok(match name {
            Name::Join => case(Case::Join),
            Name::Crash50 => case(Case::Crash { percent: 50 }),
            Name::Crash80 => case(Case::Crash { percent: 80 }),
            Name::Undiallable => case(Case::Undiallable),
            Name::Partition => case(Case::Partition),
            Name::Sybils16 => case(Case::Sybils { groups: 16 }),
            Name::Sybils100 => case(Case::Sybils { groups: 100 }),
            Name::Idle => case(Case::Idle),
            Name::OneGroup => case(Case::OneGroup),
            Name::Nat => case(Case::Nat),
            Name::LanesFollows | Name::LanesIdle => follows(0),
            Name::LanesFollows20 => follows(20),
            Name::LanesFollows50 => follows(50),
            Name::LanesTopics => lanes(Scenario::Topics),
            Name::LanesLists => {
                let path = self.lists.as_ref().context("lanes-lists needs --lists")?;
                let lists = read_lists(path).with_context(|| format!("cannot read {path:?}"))?;
                lanes(Scenario::Lists(lists))
            }
            Name::LanesCrowded => lanes(Scenario::Crowded { has_carriers: true }),
            Name::LanesCrowdedAlone => lanes(Scenario::Crowded { has_carriers: false }),
        }?)
    }
}

fn read_lists(path: &Path) -> anyhow::Result<Vec<Vec<u32>>> {
    let text = encoding_rs_io::DecodeReaderBytes::new(std::fs::File::open(path)?);
    let lists: BTreeMap<String, Vec<u32>> = serde_json::from_reader(std::io::BufReader::new(text))?;
    Ok(lists.into_values().filter(|list| !list.is_empty()).collect())
}

fn cell(figure: &Figure) -> String {
    let scale = match figure.value {
        _ if figure.name.ends_with('%') => 1e3,
        ..10.0 => 1e2,
        ..100.0 => 1e1,
        _ => 1.0,
    };
    match figure.is_met() {
        true => ((figure.value * scale).round() / scale).to_string(),
        false => format!("{:.4} MISSED", figure.value),
    }
}

fn main() -> anyhow::Result<()> {
    let args = Args::parse();
    let mut names = args.cases.clone();
    if names.is_empty() {
        names.extend(Name::value_variants());
        names.retain(|name| *name != Name::LanesLists || args.lists.is_some());
    }
    println!("| Case | Figure | Goal | By seed |\n|---|---|--:|--:|");
    let mut missed = 0;
    for name in names {
        let runs = (1..=args.seeds).map(|seed| args.run(name, seed));
        let runs = runs.collect::<Result<Vec<_>, _>>()?;
        let name = name.to_possible_value().expect("none is skipped");
        for (row, figure) in runs[0].iter().enumerate() {
            let goal = match &figure.goal {
                Some(goal) if goal.start() == goal.end() => goal.end().to_string(),
                Some(goal) if *goal.start() > 0.0 => format!("≥ {}", goal.start()),
                Some(goal) => format!("≤ {}", goal.end()),
                None => String::new(),
            };
            let cells = Vec::from_iter(runs.iter().map(|run| cell(&run[row]))).join(" / ");
            println!("| `{}` | {} | {goal} | {cells} |", name.get_name(), figure.name);
        }
        missed += runs.iter().flatten().filter(|figure| !figure.is_met()).count();
    }
    ensure!(missed == 0, "{missed} figures missed their goals");
    Ok(())
}
