//! Simulates a network that forms from one address, and prints the table of goals in
//! `docs/joining.md`. It fails if one is missed.
//!
//! ```text
//! cargo run --release --example joining
//! cargo run --release --example joining -- crash-80 --nodes 200 --seeds 1
//! ```

use anyhow::ensure;
use clap::{Parser, ValueEnum};
use nostr_sansio::sim::joining::{Case, Trial};

/// Simulates a network that forms from one address, and prints each figure beside its goal.
#[derive(Parser)]
struct Args {
    /// What happens to the network. Default: each of them
    #[arg(value_enum)]
    cases: Vec<Name>,
    /// How many nodes form it. The goals are for 1,000
    #[arg(long, default_value_t = 1_000)]
    nodes: usize,
    /// Runs each case with the seeds from 1 to this
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u64).range(1..))]
    seeds: u64,
    /// Computes every key agreement and signature, which is far slower and changes no figure
    #[arg(long)]
    real_crypto: bool,
}

#[derive(Clone, Copy, ValueEnum)]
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
}

impl Name {
    fn case(self) -> Case {
        match self {
            Self::Join => Case::Join,
            Self::Crash50 => Case::Crash { percent: 50 },
            Self::Crash80 => Case::Crash { percent: 80 },
            Self::Undiallable => Case::Undiallable,
            Self::Partition => Case::Partition,
            Self::Sybils16 => Case::Sybils { groups: 16 },
            Self::Sybils100 => Case::Sybils { groups: 100 },
            Self::Idle => Case::Idle,
        }
    }
}

fn main() -> anyhow::Result<()> {
    let args = Args::parse();
    let names = if args.cases.is_empty() { Name::value_variants() } else { &args.cases };
    println!("| Case | Figure | Goal | By seed |\n|---|---|--:|--:|");
    let mut missed = 0;
    for name in names {
        let runs = (1..=args.seeds).map(|seed| {
            let mut trial = Trial::new(name.case(), args.nodes, seed);
            trial.real_crypto = args.real_crypto;
            trial.run()
        });
        let runs = runs.collect::<Result<Vec<_>, _>>()?;
        let name = name.to_possible_value().expect("none is skipped");
        for (row, figure) in runs[0].iter().enumerate() {
            let goal = match &figure.goal {
                Some(goal) if goal.start() == goal.end() => goal.end().to_string(),
                Some(goal) => format!("≤ {}", goal.end()),
                None => String::new(),
            };
            let cells = runs.iter().map(|run| match &run[row] {
                figure if figure.is_met() => ((figure.value * 10.0).round() / 10.0).to_string(),
                figure => format!("{:.4} MISSED", figure.value),
            });
            let cells = cells.collect::<Vec<_>>().join(" / ");
            println!("| `{}` | {} | {goal} | {cells} |", name.get_name(), figure.name);
        }
        missed += runs.iter().flatten().filter(|figure| !figure.is_met()).count();
    }
    ensure!(missed == 0, "{missed} figures missed their goals");
    Ok(())
}
