//! The figures that the mesh is held to, and the runs that check them.

use std::io::Write;

use anyhow::{Result, ensure};
use clap::ValueEnum;
use nostr_sansio::sim::{Error, Scenario, Simulation, Topology};
use serde_json::Value;

use crate::{Args, Dialect};
use simulate::batch::{figure, percent, report, run_all};

const DEGREES: [usize; 3] = [8, 16, 32];
const SCENARIOS: [&str; 10] = [
    "clean",
    "churn",
    "loss",
    "never-serve",
    "never-serve-50",
    "wrong-size",
    "wrong-size-50",
    "defect",
    "inventory-flood",
    "star",
];

/// These have goals in the compact dialect at degree 8 only.
const LEASE_SCENARIOS: [&str; 3] = ["repeating-authors", "new-authors", "repeating-hostile"];

/// These have goals in the compact dialect, at their own size and degree.
fn real_scenarios() -> impl Iterator<Item = &'static str> {
    Scenario::catalogue().map(|(name, _)| name).filter(|name| name.starts_with("real-"))
}

/// The least delivery and the most of everything else. `None` is only reported.
#[derive(Clone, Copy)]
struct Goal {
    delivery: f64,
    copies: Option<f64>,
    wire: Option<f64>,
    latency: Option<f64>,
    tail: Option<Tail>,
    /// Whether the background traffic has to arrive too.
    delivers_background: bool,
}

/// The most that the 99th percentile of the delay may be.
#[derive(Clone, Copy)]
enum Tail {
    Floods(f64),
    Seconds(f64),
}

impl Goal {
    fn of(scenario: &Scenario) -> Self {
        let (copies, wire, latency, tail) = (None, None, None, None);
        let delivers =
            Self { delivery: 1.0, copies, wire, latency, tail, delivers_background: false };
        let usual = Self { copies: Some(1.10), ..delivers };
        let all = |copies, wire, latency| Self {
            copies: Some(copies),
            wire,
            latency: Some(latency),
            ..usual
        };
        let at_degree_8 = |limit| (scenario.degree == 8).then_some(limit);
        let goal = match scenario.name.as_str() {
            "clean" => {
                // What `nostr-pubsub` 0.1.20 sends with its fanout tuned to the degree.
                let mut rival = DEGREES.into_iter().zip([6.1, 9.6, 16.1]);
                let wire = rival.find(|(degree, _)| *degree == scenario.degree).map(|row| row.1);
                Self { copies: Some(1.02), wire, latency: at_degree_8(3.2), ..usual }
            }
            "loss" => Self { delivery: 0.999, ..usual },
            "never-serve" | "wrong-size" => Self { latency: at_degree_8(5.0), ..usual },
            "star" => Self { copies: Some(1.0), ..usual },
            "repeating-authors" => return all(1.05, Some(1.3), 1.25),
            "new-authors" => return all(1.05, Some(1.4), 2.9),
            "repeating-hostile" => return all(1.3, None, 2.0),
            "real-authors" => return Self { wire: Some(1.0), latency: Some(1.25), ..delivers },
            "real-degree-32" => return Self { wire: Some(1.2), ..delivers },
            "real-quiet" => return Self { wire: Some(1.15), latency: Some(1.25), ..delivers },
            "real-large" => return Self { latency: Some(1.15), ..delivers },
            "real-near-defect" => return Self { tail: Some(Tail::Floods(5.0)), ..delivers },
            "real-late" | "real-late-defect" => {
                return Self { copies: Some(1.3), tail: Some(Tail::Floods(5.0)), ..delivers };
            }
            "real-spam" | "real-spam-keys" => Self { tail: Some(Tail::Seconds(5.0)), ..delivers },
            "real-slow-uplinks" | "real-slow-author" => {
                Self { tail: Some(Tail::Seconds(3.0)), delivers_background: true, ..delivers }
            }
            _ => usual,
        };
        // Pushing trades copies for time, so elsewhere the compact dialect is held to delivery.
        if scenario.config.upgrade {
            Self { copies: None, wire: None, latency: None, ..goal }
        } else {
            goal
        }
    }

    /// The cells of one row, from the worst of its runs, and whether every goal is met.
    fn judge(&self, reports: &[Value]) -> (String, bool) {
        let figures = |key| reports.iter().map(move |report| figure(report, key));
        // A figure that could not be measured is NaN, which sorts last and meets no goal.
        let worst = |key| figures(key).max_by(f64::total_cmp);
        let mut deliveries = Vec::from_iter(figures("delivery"));
        if self.delivers_background {
            deliveries.extend(figures("background_delivery"));
        }
        let lowest = deliveries.iter().copied().fold(1.0, f64::min);
        let mut is_met = deliveries.iter().all(|delivery| *delivery >= self.delivery);
        let mut cells =
            cell(percent(lowest), is_met, Some(format!("≥ {}", percent(self.delivery))));
        for (figure, limit, digits) in [
            (worst("copies"), self.copies, 3),
            (worst("wire_ratio"), self.wire, 2),
            (worst("latency_ratio"), self.latency, 2),
        ] {
            let figure = figure.unwrap_or(f64::NAN);
            let holds = limit.is_none_or(|limit| figure <= limit);
            cells += &cell(format!("{figure:.digits$}"), holds, limit.map(|l| format!("≤ {l}")));
            is_met &= holds;
        }
        if let Some(tail) = self.tail {
            let seconds =
                |report: &Value| report["delay_ms"][99].as_f64().unwrap_or(f64::NAN) / 1e3;
            let (figure, limit, unit) = match tail {
                Tail::Floods(limit) => (worst("latency_ratio_p99"), limit, ""),
                Tail::Seconds(limit) => {
                    (reports.iter().map(seconds).max_by(f64::total_cmp), limit, " s")
                }
            };
            let figure = figure.unwrap_or(f64::NAN);
            // It shares the median's cell.
            cells.replace_range(cells.len() - " |".len().., ";");
            cells += &cell(
                format!("p99 {figure:.2}{unit}"),
                figure <= limit,
                Some(format!("≤ {limit}")),
            );
            is_met &= figure <= limit;
        }
        (cells, is_met)
    }
}

fn cell(figure: String, holds: bool, goal: Option<String>) -> String {
    match goal {
        None => format!(" {figure} |"),
        Some(goal) if holds => format!(" {figure} ({goal}) |"),
        Some(goal) => format!(" **{figure} (misses {goal})** |"),
    }
}

/// `None` if a report lacks the figure.
fn lowest_reach(reports: &[Value]) -> Option<f64> {
    reports.iter().try_fold(1.0, |lowest, report| Some(report["reach"].as_f64()?.min(lowest)))
}

/// The scenario of each row, with its first seed.
fn rows(args: &Args, filter: &str) -> Result<Vec<(Dialect, Scenario)>> {
    let dialects = args.dialect.map_or(Dialect::value_variants().to_vec(), |only| vec![only]);
    let degrees = args.degree.map_or(DEGREES.to_vec(), |only| vec![only]);
    let mut rows = Vec::new();
    for dialect in dialects {
        if dialect == Dialect::Compact && degrees.contains(&8) {
            let names = LEASE_SCENARIOS.into_iter().chain(real_scenarios());
            for name in names.filter(|name| name.contains(filter)) {
                rows.push((dialect, args.scenario(name)?));
            }
        }
        for name in SCENARIOS.into_iter().filter(|name| name.contains(filter)) {
            let mut scenario = args.scenario(name)?;
            dialect.apply(&mut scenario);
            let count = if scenario.topology == Topology::Star { 1 } else { degrees.len() };
            for &degree in &degrees[..count] {
                scenario.degree = degree;
                rows.push((dialect, scenario.clone()));
            }
        }
    }
    ensure!(!rows.is_empty(), "no scenario with a goal contains {filter:?}");
    Ok(rows)
}

pub fn run(args: &Args, filter: &str, out: &mut impl Write) -> Result<()> {
    let rows = rows(args, filter)?;
    let seeds = args.seeds.unwrap_or(5);
    let jobs: Vec<_> = rows.iter().flat_map(|row| (0..seeds).map(move |n| (row, n))).collect();
    let mut outcomes = run_all(&jobs, |&((dialect, row), offset)| {
        let mut scenario = row.clone();
        scenario.seed = scenario.seed.wrapping_add(offset);
        report(args.reports.as_deref(), dialect, &scenario, || Simulation::new(&scenario).run())
    })
    .into_iter();

    let (mut table, mut out_of_reach, mut misses) = (Vec::new(), Vec::new(), 0);
    for (dialect, row) in &rows {
        let degree = if row.topology == Topology::Star { row.nodes - 1 } else { row.degree };
        let dialect = format!("{dialect:?}").to_lowercase();
        let runs = Vec::from_iter(outcomes.by_ref().take(seeds as usize));
        let (reach, (cells, is_met)) = match runs.into_iter().collect::<Result<Vec<_>>>() {
            Ok(reports) => (lowest_reach(&reports), Goal::of(row).judge(&reports)),
            Err(error) => match error.downcast_ref() {
                Some(Error::Failed(failure)) => (None, (format!(" {failure} | | | |"), false)),
                _ => return Err(error),
            },
        };
        if reach != Some(1.0) {
            let reach = reach.map_or("not measured".into(), percent);
            out_of_reach.push(format!("- {}, {dialect}, degree {degree}: {reach}", row.name));
        }
        let verdict = if is_met { "pass" } else { "**FAIL**" };
        table.push(format!("| {} | {dialect} | {degree} |{cells} {verdict} |", row.name));
        misses += usize::from(!is_met);
    }

    if out_of_reach.is_empty() {
        writeln!(out, "Reach is 100% in every row.\n")?;
    } else {
        writeln!(out, "Reach is 100% in every row but these:\n\n{}\n", out_of_reach.join("\n"))?;
    }
    writeln!(out, "| Scenario | Dialect | Degree | Delivery | Copies | Wire | Latency | Goals |")?;
    writeln!(out, "|---|---|---|---|---|---|---|---|\n{}", table.join("\n"))?;
    ensure!(misses == 0, "{misses} of {} rows miss a goal", rows.len());
    Ok(())
}
