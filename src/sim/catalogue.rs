//! The named scenarios. Each is the default with one thing made hard.

use alloc::vec;
use core::time::Duration;

use super::Attack::{
    BadSignature, Defect, DefectToLate, InventoryFlood, LowHops, NeverServe, NeverServeForewarned,
    ServeLate, Silent, SubscriptionFlood, WantFlood, WithholdPushes, WrongSize,
};
use super::{
    Attack, Authors, Background, Entry, Hostile, Notes, Partition, Scenario, Subscriptions,
    Topology, Uplinks, Workload,
};

type Named = (&'static str, &'static str, fn(&mut Scenario));

const CATALOGUE: &[Named] = &[
    ("clean", "90 notes of 500 bytes, 3 s apart, on a random graph", |_| {}),
    ("churn", "5% of links break each second, and 1% of nodes restart per event", churn),
    ("churn-seeded", "the same, with nodes keeping their cache across a restart", |s| {
        churn(s);
        s.restarts.keep_state = true;
    }),
    ("loss", "5% of records vanish unnoticed", |s| s.links.silent_loss = 0.05),
    ("partition", "the network is cut in half for 30 s", |s| {
        let (at, lasts) = (Duration::from_secs(10), Duration::from_secs(30));
        s.partitions = vec![Partition { at, lasts, share: 0.5 }];
    }),
    ("slow-links", "20 KB events, 20 at a time, on links of 1 Mbit/s", |s| {
        (s.links.bytes_per_second, s.links.send_queue_bytes) = (Some(125_000), 64 << 10);
        s.workload = Workload::Notes(Notes { bytes: 20_000, burst: 20, ..Notes::default() });
    }),
    ("silent", "20% of nodes say nothing", |s| hostile(s, 0.2, Silent)),
    ("never-serve", "20% of nodes announce and never serve", |s| hostile(s, 0.2, NeverServe)),
    ("never-serve-50", "50% do", |s| hostile(s, 0.5, NeverServe)),
    ("never-serve-forewarned", "20% do, knowing each ID at publication", |s| {
        hostile(s, 0.2, NeverServeForewarned);
    }),
    ("wrong-size", "20% of nodes announce a wrong size", |s| hostile(s, 0.2, WrongSize)),
    ("wrong-size-50", "50% do", |s| hostile(s, 0.5, WrongSize)),
    ("bad-signature", "20% of nodes serve forgeries", |s| hostile(s, 0.2, BadSignature)),
    ("low-hops", "20% of nodes announce with a single hop", |s| hostile(s, 0.2, LowHops)),
    ("defect", "50% of nodes behave for 30 events, and then never serve", |s| {
        hostile(s, 0.5, Defect);
        warm_up(s, 30, Notes::default());
    }),
    ("inventory-flood", "one node sends 100,000 fake inventories a second", |s| {
        flood(s, InventoryFlood(100_000));
    }),
    ("want-flood", "one node sends 100,000 WANTs a second", |s| flood(s, WantFlood(100_000))),
    ("subscription-flood", "one node sends 10,000 subscriptions a second", |s| {
        flood(s, SubscriptionFlood(10_000));
    }),
    ("star", "a hub with 500 subscribed leaves", |s| (s.topology, s.nodes) = (Topology::Star, 501)),
    ("ring", "a circle, with the hop budget raised to 255", |s| {
        (s.topology, s.config.max_hops) = (Topology::Ring, u8::MAX);
    }),
    ("clustered", "five clusters in a circle, with the hop budget raised to 32", |s| {
        (s.topology, s.config.max_hops) = (Topology::Clustered { clusters: 5 }, 32);
    }),
    ("concurrent", "events 10 ms apart", |s| every(s, Duration::from_millis(10))),
    ("burst", "600 events, 200 at a time from one node", |s| {
        s.workload = Workload::Notes(Notes { count: 600, burst: 200, ..Notes::default() });
    }),
    ("topics", "each node follows 5 of 10 topics", |s| {
        s.subscriptions = Subscriptions::Topics { topics: 10, per_node: 5 };
    }),
    ("new-authors", "every note has an author never seen before", |s| {
        s.workload = Workload::Notes(Notes { authors: Authors::AlwaysNew, ..Notes::default() });
    }),
    ("repeating-authors", "20 authors, measured after three notes from each", repeating_authors),
    ("repeating-hostile", "the same with churn, and 20% hostile in four ways", |s| {
        repeating_authors(s);
        churn(s);
        let attacks = [NeverServe, WrongSize, Defect, WithholdPushes];
        s.hostile = attacks.map(|attack| Hostile::share(0.05, attack)).into();
    }),
    ("withhold", "20 authors, and 20% of nodes take push leases and withhold", |s| {
        repeating_authors(s);
        hostile(s, 0.2, WithholdPushes);
    }),
    ("sparse-topics", "each node follows 2 of 50 topics, so few have a path", |s| {
        s.subscriptions = Subscriptions::Topics { topics: 50, per_node: 2 };
    }),
    ("subscribe-cancel", "100 nodes follow topics, and glance at everything for a moment", |s| {
        (s.nodes, s.glances.per_event) = (100, 0.002);
        s.subscriptions = Subscriptions::Topics { topics: 10, per_node: 5 };
        stream(s, 1_000, 20);
    }),
    (
        "publisher-restarts",
        "5% of nodes restart per event, publishers too, with their cache",
        |s| {
            s.restarts.per_event = 0.05;
            (s.restarts.publishers, s.restarts.keep_state) = (true, true);
        },
    ),
    ("publisher-crashes", "the same, keeping nothing", |s| {
        (s.restarts.per_event, s.restarts.publishers) = (0.05, true);
    }),
    ("full-tables", "6 nodes and 300,000 events, more than any table holds", |s| {
        (s.nodes, s.degree) = (6, 3);
        stream(s, 300_000, 5);
    }),
    ("long-loss", "10 nodes and 50,000 events, while 5% of records vanish", |s| {
        (s.nodes, s.degree, s.links.silent_loss) = (10, 6, 0.05);
        stream(s, 50_000, 20);
    }),
    ("real-authors", "100 nodes, and events like real ones, each author's at one node", real),
    ("real-anywhere", "the same, each entering at a random node", |s| {
        real(s);
        s.entry = Entry::Random(1);
    }),
    ("real-thrice", "the same, each entering at three nodes at once", |s| {
        real(s);
        s.entry = Entry::Random(3);
    }),
    ("real-degree-32", "real-authors with 32 links a node", |s| {
        real(s);
        s.degree = 32;
    }),
    ("real-late", "real-authors, and 20% of nodes serve 2 s late", |s| {
        real(s);
        hostile(s, 0.2, ServeLate);
    }),
    ("real-late-defect", "the same, once they have behaved for 300 events", |s| {
        real(s);
        hostile(s, 0.2, DefectToLate);
        s.warm_up = 300;
    }),
    (
        "real-near-defect",
        "20 authors, and 20% of nodes have the fastest links, and serve late after 100 s",
        |s| {
            real(s);
            hostile(s, 0.2, DefectToLate);
            (s.links.hostile_are_nearest, s.warm_up) = (true, 200);
            s.workload =
                Workload::Notes(Notes { authors: Authors::Repeating(20), ..at_random(500) });
        },
    ),
    ("real-quiet", "real-authors with an event every 100 s, as in a group chat", |s| {
        real(s);
        s.workload = Workload::Notes(at_random(100_000));
    }),
    ("real-large", "real-authors with 1,000 nodes", |s| {
        real(s);
        s.nodes = 1_000;
    }),
    ("real-spam", "one author adds 200 kB/s for two minutes, on uplinks of 125 kB/s", spam),
    ("real-spam-keys", "the same with a new key for each, and the honest authors favoured", |s| {
        spam(s);
        s.favours_workload = true;
        s.background = Some(Background { authors: Authors::AlwaysNew, ..Background::default() });
    }),
    ("real-slow-uplinks", "10% of nodes have 64 kB/s in all, and 5% of events are 200 KB", |s| {
        real(s);
        s.links.uplinks = Some(Uplinks::new(0.1, 64_000));
        let (bytes, interval) = (200_000, Duration::from_millis(9_500));
        let authors = Authors::AlwaysNew;
        s.background = Some(Background { bytes, interval, authors, ..Background::default() });
    }),
    (
        "real-slow-author",
        "the same, but the large events are the authors' own, and the busiest is at a slow node",
        |s| {
            real(s);
            s.links.uplinks =
                Some(Uplinks { with_first_publisher: true, ..Uplinks::new(0.1, 64_000) });
            s.workload = Workload::Notes(Notes { large_one_in: Some(20), ..at_random(500) });
        },
    ),
];

impl Scenario {
    /// The name of each built-in scenario, with a line about it.
    pub fn catalogue() -> impl Iterator<Item = (&'static str, &'static str)> {
        CATALOGUE.iter().map(|&(name, about, _)| (name, about))
    }

    /// The built-in scenario of this name.
    pub fn named(name: &str) -> Option<Self> {
        let (.., shape) = CATALOGUE.iter().find(|entry| entry.0 == name)?;
        let mut scenario = Self { name: name.into(), ..Self::default() };
        shape(&mut scenario);
        Some(scenario)
    }
}

fn real(scenario: &mut Scenario) {
    scenario.nodes = 100;
    scenario.links.max_latency = Duration::from_millis(150);
    scenario.links.bytes_per_second = Some(1_250_000);
    real_notes(scenario, 754);
}

fn real_notes(scenario: &mut Scenario, count: usize) {
    let (interval, authors) = (Duration::from_millis(500), Authors::Real);
    let notes = Notes { count, interval, authors, real_sizes: true, ..Notes::default() };
    scenario.workload = Workload::Notes(notes);
}

/// 300 notes like real ones, at random times.
fn at_random(mean_ms_apart: u64) -> Notes {
    let (interval, authors) = (Duration::from_millis(mean_ms_apart), Authors::Real);
    Notes {
        count: 300,
        interval,
        authors,
        real_sizes: true,
        random_times: true,
        ..Notes::default()
    }
}

/// It lasts long enough to turn over every cache.
fn spam(scenario: &mut Scenario) {
    real(scenario);
    real_notes(scenario, 240);
    scenario.links.uplinks = Some(Uplinks::new(1.0, 125_000));
    scenario.background = Some(Background::default());
}

fn churn(scenario: &mut Scenario) {
    (scenario.links.breaks_per_second, scenario.restarts.per_event) = (0.05, 0.01);
}

fn hostile(scenario: &mut Scenario, share: f64, attack: Attack) {
    scenario.hostile = vec![Hostile::share(share, attack)];
}

/// Events come faster than usual, since every second of a flood costs as much as ten events.
fn flood(scenario: &mut Scenario, attack: Attack) {
    scenario.hostile = vec![Hostile::one(attack)];
    every(scenario, Duration::from_millis(200));
}

fn every(scenario: &mut Scenario, interval: Duration) {
    scenario.workload = Workload::Notes(Notes { interval, ..Notes::default() });
}

fn stream(scenario: &mut Scenario, count: usize, ms_apart: u64) {
    let interval = Duration::from_millis(ms_apart);
    scenario.workload = Workload::Notes(Notes { count, interval, ..Notes::default() });
}

fn repeating_authors(scenario: &mut Scenario) {
    warm_up(scenario, 60, Notes { authors: Authors::Repeating(20), ..Notes::default() });
}

fn warm_up(scenario: &mut Scenario, events: usize, notes: Notes) {
    scenario.warm_up = events;
    scenario.workload = Workload::Notes(Notes { count: events + notes.count, ..notes });
}
