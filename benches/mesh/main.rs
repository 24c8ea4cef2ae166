//! What the mesh costs in each dialect, with 8 peers and full tables, beside a bare signature check.

mod known;

use std::time::{Duration, Instant};

use criterion::{Criterion, SamplingMode, Throughput, criterion_group, criterion_main};
use nostr_sansio::mesh::Config;

use common::mesh_rig::{Rig, Traffic, Wire, short_note};

/// Few enough events that no dialect's window of unanswered offers fills up.
const BATCH: u64 = 8;
/// Batches in a round: about a second of the mesh's time, so that each has a sweep of its tables.
const BATCHES: u64 = 13;
const OPERATIONS: [&str; 4] = ["bare_signature", "new_event", "want_served", "duplicate_offer"];

struct Load {
    wire: Wire,
    rig: Rig,
    next: u64,
}

impl Load {
    /// The time that each of the `OPERATIONS` takes once for every event of a round.
    fn round(&mut self) -> [Duration; 4] {
        let mut times = [Duration::ZERO; 4];
        for _ in 0..BATCHES {
            let notes = (self.next..self.next + BATCH).map(short_note);
            let batch = Vec::from_iter(notes.map(|note| Traffic::new(self.wire, note)));
            self.next += BATCH;
            let rig = &mut self.rig;
            times[0] += time(&batch, Traffic::check_signature);
            times[1] += time(&batch, |traffic| rig.take_in(traffic));
            times[2] +=
                (1..4).map(|peer| time(&batch, |t| rig.record(peer, &t.want))).sum::<Duration>()
                    / 3;
            times[3] +=
                (4..8).map(|peer| time(&batch, |t| rig.record(peer, &t.offer))).sum::<Duration>()
                    / 4;
        }
        assert_eq!(self.rig.accepted, self.next);
        times
    }
}

fn time(batch: &[Traffic], operation: impl FnMut(&Traffic)) -> Duration {
    let start = Instant::now();
    batch.iter().for_each(operation);
    start.elapsed()
}

fn print_ratio(name: &str, mut ratios: Vec<f64>) {
    ratios.sort_by(f64::total_cmp);
    let [low, median, high] = [25, 50, 75].map(|rank| ratios[rank]);
    println!(
        "{name}: new event / bare signature: {median:.3} (quartiles {low:.3} and {high:.3})\n"
    );
}

fn mesh(criterion: &mut Criterion) {
    known::measure();
    for wire in [Wire::Array, Wire::Envelope, Wire::Compact] {
        let mut load =
            Load { wire, rig: Rig::new(wire, Config::default(), 8, 8).filled(), next: 0 };
        // The two take turns in short batches, so that a busy machine slows both alike.
        let rounds = (0..101).map(|_| load.round());
        print_ratio(
            &format!("{wire:?}"),
            rounds.map(|[bare, new, ..]| new.div_duration_f64(bare)).collect(),
        );

        let mut group = criterion.benchmark_group(format!("{wire:?}").to_lowercase());
        group.throughput(Throughput::Elements(BATCH * BATCHES)).sampling_mode(SamplingMode::Flat);
        group.warm_up_time(Duration::from_millis(200)).measurement_time(Duration::from_secs(2));
        for (position, name) in OPERATIONS.into_iter().enumerate() {
            group.bench_function(name, |bencher| {
                bencher.iter_custom(|rounds| (0..rounds).map(|_| load.round()[position]).sum());
            });
        }
    }
}

criterion_group!(benches, mesh);
criterion_main!(benches);
