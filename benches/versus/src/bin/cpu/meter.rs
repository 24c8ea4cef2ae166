//! Timing in interleaved rounds, and the table of results.

use std::time::Instant;

use common::counting::allocations;
use common::mesh_rig::Traffic;

#[derive(Clone, Copy, Default)]
struct Cost {
    operations: usize,
    seconds: f64,
    allocations: u64,
}

impl Cost {
    fn add<T>(&mut self, batch: &[T], operation: impl FnMut(&T)) {
        let (before, start) = (allocations(), Instant::now());
        batch.iter().for_each(operation);
        self.seconds += start.elapsed().as_secs_f64();
        self.allocations += allocations() - before;
        self.operations += batch.len();
    }

    fn micros(self) -> f64 {
        self.seconds * 1e6 / self.operations as f64
    }

    fn allocations(self) -> f64 {
        self.allocations as f64 / self.operations as f64
    }
}

#[derive(Clone, Copy, Default)]
struct Round {
    floor: Cost,
    ours: Cost,
    theirs: Cost,
}

#[derive(Default)]
pub struct Meter {
    current: Round,
    rounds: Vec<Round>,
}

impl Meter {
    pub fn floor(&mut self, batch: &[Traffic]) {
        self.current.floor.add(batch, Traffic::check_signature);
    }

    pub fn ours<T>(&mut self, batch: &[T], operation: impl FnMut(&T)) {
        self.current.ours.add(batch, operation);
    }

    pub fn theirs<T>(&mut self, batch: &[T], operation: impl FnMut(&T)) {
        self.current.theirs.add(batch, operation);
    }

    pub fn end_round(&mut self) {
        self.rounds.push(std::mem::take(&mut self.current));
    }

    fn median(&self, figure: impl Fn(&Round) -> f64) -> f64 {
        median(self.rounds.iter().map(figure))
    }
}

fn median(values: impl Iterator<Item = f64>) -> f64 {
    let mut values = Vec::from_iter(values);
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

pub enum Goal {
    AtMostV(f64),
    TimesFaster(f64),
}

/// Prints Markdown, a row as soon as it is measured.
pub struct Table(());

impl Table {
    pub fn start() -> Self {
        println!(
            "| Operation | Ours, µs | V | Allocations | Theirs, µs | V | Allocations | Times faster | Goal |"
        );
        println!("|---|--:|--:|--:|--:|--:|--:|--:|---|");
        Self(())
    }

    pub fn row(&mut self, name: &str, meter: &Meter, goal: Goal) {
        let in_v = |side: fn(&Round) -> Cost| {
            meter.median(|round| side(round).micros() / round.floor.micros())
        };
        let cells = |side: fn(&Round) -> Cost| {
            let micros = meter.median(|round| side(round).micros());
            format!(
                "{micros:.2} | {:.3} | {:.1}",
                in_v(side),
                meter.median(|round| side(round).allocations())
            )
        };
        let faster = meter.median(|round| round.theirs.micros() / round.ours.micros());
        let goal = match goal {
            Goal::AtMostV(most) => {
                format!("≤ {most:.2} V: {}", verdict(in_v(|round| round.ours) <= most))
            }
            Goal::TimesFaster(least) => format!("≥ {least} times: {}", verdict(faster >= least)),
        };
        println!(
            "| {name} | {} | {} | {faster:.1} | {goal} |",
            cells(|round| round.ours),
            cells(|round| round.theirs)
        );
    }

    /// Our cost in one meter over our cost in another that ran in the same rounds.
    pub fn growth(&mut self, name: &str, large: &Meter, small: &Meter, most: f64) {
        let rounds = large.rounds.iter().zip(&small.rounds);
        let ratio = median(rounds.map(|(large, small)| large.ours.micros() / small.ours.micros()));
        println!(
            "| {name} | | {ratio:.3} times | | | | | | ≤ {most} times: {} |",
            verdict(ratio <= most)
        );
    }
}

fn verdict(is_met: bool) -> &'static str {
    if is_met { "met" } else { "**missed**" }
}
