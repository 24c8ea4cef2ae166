//! CPU time and allocations of this crate and `nostr-pubsub`, on the same bytes, in one run.
//!
//! Both speak the envelope dialect. They take turns with a bare signature check, V, in short
//! rounds, and each figure is the median over the rounds.

mod matching;
mod meter;
mod theirs;

use clap::Parser;
use nostr_sansio::mesh::{Config, Input};
use nostr_sansio::{Bytes, RequestId, VerifiedEvent};

use crate::meter::{Goal, Meter, Table};
use crate::theirs::Theirs;
use common::mesh_rig::{Rig, Traffic, Wire, contact_list, short_note};

#[global_allocator]
static ALLOCATOR: common::counting::Counting = common::counting::Counting;

/// Measures this crate beside nostr-pubsub.
#[derive(Parser)]
struct Args {
    /// Run only the groups whose name contains this: notes, crowd, real, contacts, cycle, verified, match
    #[arg(default_value = "")]
    only: String,
    /// Rounds for each figure
    #[arg(long, default_value_t = 41, value_parser = clap::value_parser!(u64).range(1..=100))]
    rounds: u64,
}

/// A second of the meshes' time, so that every round holds the timer work of one.
const ROUND: usize = 100;

type Group = fn(&mut Table, u64);

fn main() {
    let args = Args::parse();
    let groups: [(&str, Group); 7] = [
        ("notes", notes),
        ("crowd", crowd),
        ("real", real),
        ("contacts", contacts),
        ("verified", verified),
        ("cycle", cycle),
        ("match", matching::run),
    ];
    let mut table = Table::start();
    for (_, run) in groups.into_iter().filter(|(name, _)| name.contains(&args.only)) {
        run(&mut table, args.rounds);
    }
}

struct Pair {
    ours: Rig,
    theirs: Theirs,
    subscribed: u64,
}

impl Pair {
    fn new(peers: u64, subscribed: u64) -> Self {
        let ours = Rig::new(Wire::Envelope, Config::default(), peers, subscribed).filled();
        Self { ours, theirs: Theirs::new(peers, None), subscribed }
    }

    fn take_in(&mut self, meter: &mut Meter, batch: &[Traffic]) {
        meter.floor(batch);
        just_read(batch);
        meter.ours(batch, |traffic| self.ours.take_in(traffic));
        just_read(batch);
        meter.theirs(batch, |traffic| self.theirs.take_in(traffic));
    }

    fn record(
        &mut self,
        meter: &mut Meter,
        batch: &[Traffic],
        peer: u64,
        pick: fn(&Traffic) -> &Bytes,
    ) {
        just_read(batch);
        meter.ours(batch, |traffic| self.ours.record(peer, pick(traffic)));
        just_read(batch);
        meter.theirs(batch, |traffic| self.theirs.record(peer, pick(traffic)));
    }

    /// The peers answer our offers, outside the timing. Silent peers would pin nothing, which is
    /// less work than a real load.
    fn answer_offers(&mut self, batch: &[Traffic]) {
        for traffic in batch {
            (1..self.subscribed).for_each(|peer| self.ours.record(peer, &traffic.offer));
        }
    }
}

/// Reads the records, as a driver has just done. Otherwise whoever goes first fetches them from
/// memory for both.
fn just_read(batch: &[Traffic]) {
    let records = batch.iter().flat_map(|traffic| [&traffic.offer, &traffic.frame, &traffic.want]);
    std::hint::black_box(
        records.map(|record| record.clone().iter().fold(0, |all, byte| all ^ byte)).max(),
    );
}

fn traffic(events: impl Iterator<Item = VerifiedEvent>) -> Vec<Traffic> {
    events.map(|event| Traffic::new(Wire::Envelope, event)).collect()
}

fn rounds_of_notes(rounds: u64) -> impl Iterator<Item = Vec<Traffic>> {
    (0..rounds).map(|round| traffic((round * ROUND as u64..).take(ROUND).map(short_note)))
}

fn notes(table: &mut Table, rounds: u64) {
    let mut pair = Pair::new(8, 8);
    let [mut new, mut wants, mut duplicates] = std::array::from_fn(|_| Meter::default());
    for batch in rounds_of_notes(rounds) {
        pair.take_in(&mut new, &batch);
        wants.floor(&batch);
        (1..4).for_each(|peer| pair.record(&mut wants, &batch, peer, |traffic| &traffic.want));
        duplicates.floor(&batch);
        (4..8)
            .for_each(|peer| pair.record(&mut duplicates, &batch, peer, |traffic| &traffic.offer));
        [&mut new, &mut wants, &mut duplicates].into_iter().for_each(Meter::end_round);
    }
    assert_eq!(
        (pair.ours.accepted, pair.theirs.accepted),
        (rounds * ROUND as u64, rounds * ROUND as u64)
    );
    // One WANT, seven offers and three frames for each.
    assert!(
        pair.ours.sent >= 11 * pair.ours.accepted && pair.theirs.sent >= 11 * pair.theirs.accepted
    );
    table.row("new 500-byte event, 8 peers", &new, Goal::AtMostV(1.10));
    table.row("duplicate inventory", &duplicates, Goal::TimesFaster(4.0));
    table.row("WANT served from cache", &wants, Goal::TimesFaster(10.0));
}

fn new_events(mut pair: Pair, rounds: impl Iterator<Item = Vec<Traffic>>) -> Meter {
    let (mut meter, mut previous) = (Meter::default(), Vec::new());
    for batch in rounds {
        let before = pair.ours.accepted;
        pair.take_in(&mut meter, &batch);
        // A round late, because a peer that answers before its deferred offer is not sent it.
        pair.answer_offers(&previous);
        meter.end_round();
        assert_eq!(pair.ours.accepted - before, batch.len() as u64);
        previous = batch;
    }
    meter
}

fn crowd(table: &mut Table, rounds: u64) {
    let meter = new_events(Pair::new(1_000, 8), rounds_of_notes(rounds));
    table.row("the same with 1,000 peers, 8 subscribed", &meter, Goal::AtMostV(1.20));
}

fn contacts(table: &mut Table, rounds: u64) {
    let rounds = (0..rounds).map(|round| traffic((round * 50..).take(50).map(contact_list)));
    let meter = new_events(Pair::new(64, 64), rounds);
    table.row("new 50 KB contact list, 64 peers", &meter, Goal::TimesFaster(4.0));
}

/// Events differ in size, so a round is the whole file and the figure is its mean.
fn real(table: &mut Table, rounds: u64) {
    if !common::outside::directory().exists() {
        return eprintln!("The row of real events is left out: it needs the outside data.");
    }
    let events = common::outside::events();
    let (all, mut meter) = (traffic(events.into_iter()), Meter::default());
    for _ in 0..rounds.div_ceil(6) {
        let mut pair = Pair::new(8, 8);
        for batch in all.chunks(ROUND) {
            pair.take_in(&mut meter, batch);
            pair.answer_offers(batch);
        }
        meter.end_round();
    }
    table.row("1,782 real events, 8 peers", &meter, Goal::AtMostV(1.20));
}

fn verified(table: &mut Table, rounds: u64) {
    let (mut pair, mut meter) = (Pair::new(8, 8), Meter::default());
    for batch in rounds_of_notes(rounds) {
        let mut converted =
            Vec::from_iter(batch.iter().map(|traffic| theirs::convert(&traffic.event))).into_iter();
        meter.floor(&batch);
        meter.ours(&batch, |traffic| {
            pair.ours.pass_time();
            pair.ours.input(Input::Publish { request: RequestId(0), event: traffic.event.clone() });
        });
        meter.theirs(&batch, |_| {
            pair.theirs.pass_time();
            pair.theirs.publish(converted.next().unwrap());
        });
        batch.iter().for_each(|traffic| pair.ours.record(0, &traffic.offer));
        pair.answer_offers(&batch);
        meter.end_round();
    }
    table.row("an event that is already verified, 8 peers", &meter, Goal::AtMostV(0.1));
}

/// One inventory, one frame, three WANTs and seven duplicates.
fn cycle(table: &mut Table, rounds: u64) {
    let rig = |ids: usize| {
        let mut config = Config::default();
        (config.max_delivered_ids, config.max_cached_events) =
            (ids, ids.min(config.max_cached_events));
        Rig::new(Wire::Envelope, config, 8, 8).filled()
    };
    let run = |rig: &mut Rig, traffic: &Traffic| {
        rig.take_in(traffic);
        (1..4).for_each(|peer| rig.record(peer, &traffic.want));
        (1..8).for_each(|peer| rig.record(peer, &traffic.offer));
    };
    let (mut large, mut small, mut theirs) =
        (rig(100_000), rig(1_000), Theirs::new(8, Some(100_000)));
    let [mut against_them, mut against_small] = std::array::from_fn(|_| Meter::default());
    for batch in rounds_of_notes(rounds) {
        against_them.floor(&batch);
        against_them.ours(&batch, |traffic| run(&mut large, traffic));
        against_small.floor(&batch);
        against_small.ours(&batch, |traffic| run(&mut small, traffic));
        // Theirs takes milliseconds for each, so a tenth of the round will do.
        against_them.theirs(&batch[..ROUND / 10], |traffic| {
            theirs.take_in(traffic);
            (1..4).for_each(|peer| theirs.record(peer, &traffic.want));
            (1..8).for_each(|peer| theirs.record(peer, &traffic.offer));
        });
        [&mut against_them, &mut against_small].into_iter().for_each(Meter::end_round);
    }
    table.row("the cycle, 100,000 remembered IDs", &against_them, Goal::AtMostV(1.4));
    table.growth("the same over our own cost with 1,000", &against_them, &against_small, 1.15);
}
