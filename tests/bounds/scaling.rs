//! Ten times the size costs about ten times the instructions, and refusing it costs no more at all.
//!
//! Valgrind counts them, so the result does not depend on what else the machine is doing.

use std::hint::black_box;
use std::process::Command;

use nostr_sansio::filter::{CompiledFilter, SubscriptionLimits, SubscriptionStore, parse_filter};
use nostr_sansio::store::{self, EventStore};
use nostr_sansio::wire::{array, compact};
use nostr_sansio::{EventId, Filter, PeerId, Seed, SubscriptionId, VerifiedEvent};

use crate::flood::fake;
use crate::refusals::READERS;
use common::{EPOCH, at_ms, event, note};

/// A name, the smaller size, and what to do at a size. Only what is [`counted`] counts.
type Case = (&'static str, usize, fn(usize));

const LINEAR: [Case; 12] = [
    ("verify an event: bytes of content", 10_000, |n| {
        verify(&event(0, 1, EPOCH, &[], &"x".repeat(n)))
    }),
    ("verify an event: escapes", 1_000, |n| verify(&event(0, 1, EPOCH, &[], &"\n".repeat(n)))),
    ("verify an event: tags", 100, |n| verify(&tagged(1, "t", n))),
    ("pack and unpack an event: tags", 200, |n| {
        let (codec, message) =
            (compact::Codec::default(), compact::Message::Event(tagged(1, "t", n)));
        counted(|| codec.decode(&codec.encode(&message).unwrap()).unwrap());
    }),
    ("store an event: tags", 200, |n| insert(tagged(1, "t", n))),
    ("store a deletion: targets", 100, |n| insert(tagged(5, "e", n))),
    ("parse and compile a filter: values", 200, |n| {
        let json = topics(0..n).as_json();
        counted(|| CompiledFilter::new(&parse_filter(&json).unwrap()));
    }),
    ("decode a REQ: filters", 100, |n| {
        let record = format!(r#"["REQ","s"{}]"#, r#",{"kinds":[1]}"#.repeat(n));
        counted(|| array::Codec::default().decode(record.as_bytes()).unwrap());
    }),
    ("match: tags and values together", 200, |n| {
        let (event, filter) = (tagged(1, "t", n), CompiledFilter::new(&topics(n..2 * n)));
        counted(|| assert!(!filter.matches(&event)));
    }),
    ("open and close: subscriptions", 100, |n| {
        counted(|| {
            let mut index = subscribed(n, |k| topics(k..k + 1));
            (0..n as u64).for_each(|peer| index.remove_peer(PeerId(peer)));
        });
    }),
    ("match: subscriptions that match", 100, |n| {
        let (index, event) = (subscribed(n, |_| Filter::new()), note(0));
        counted(|| assert_eq!(index.matches(&event).len(), n));
    }),
    ("match: tags and subscriptions together", 100, |n| {
        let (index, event) = (subscribed(n, |k| topics(k..k + 1)), tagged(1, "t", n));
        counted(|| assert_eq!(index.matches(&event).len(), n));
    }),
];

const FLAT: [Case; 2] = [
    ("match: subscriptions that do not match", 100, |n| {
        let (index, event) = (subscribed(n, |k| topics(k + 1..k + 2)), tagged(1, "t", 1));
        counted(|| assert_eq!(index.matches(&event), []));
    }),
    ("refuse in every codec: bytes past the limit", 100_000, |n| {
        let bytes = vec![b'['; n];
        counted(|| READERS.map(|(_, read)| read(&bytes)));
    }),
];

fn value(k: usize) -> String {
    EventId::from_byte_array(fake(k as u64, 0)).to_hex()
}

fn tagged(kind: u16, name: &str, tags: usize) -> VerifiedEvent {
    let values: Vec<String> = (0..tags).map(value).collect();
    let tags: Vec<[&str; 2]> = values.iter().map(|value| [name, value]).collect();
    event(0, kind, EPOCH, &Vec::from_iter(tags.iter().map(|tag| &tag[..])), "")
}

fn topics(range: std::ops::Range<usize>) -> Filter {
    Filter::new().hashtags(range.map(value))
}

fn verify(event: &VerifiedEvent) {
    counted(|| VerifiedEvent::from_json(event.as_json()).unwrap());
}

fn insert(event: VerifiedEvent) {
    let mut store = EventStore::new(store::Config::default(), Seed::insecure(1)).unwrap();
    counted(|| store.insert(at_ms(0).unix, event.clone()).unwrap());
}

fn subscribed(peers: usize, filter: fn(usize) -> Filter) -> SubscriptionStore {
    let mut index =
        SubscriptionStore::new(1_024, SubscriptionLimits::default(), Seed::insecure(1)).unwrap();
    for k in 0..peers {
        index.subscribe(PeerId(k as u64), SubscriptionId::new("s"), &[filter(k)]).unwrap();
    }
    index
}

fn counted<T>(mut work: impl FnMut() -> T) {
    /// Valgrind finds it by its name.
    #[unsafe(no_mangle)]
    #[inline(never)]
    fn counted_work(work: &mut dyn FnMut()) {
        work();
        black_box(());
    }
    counted_work(black_box(&mut || drop(black_box(work()))));
}

/// The test runs itself under Valgrind, which writes one numbered file for each piece of work.
#[test]
#[ignore = "needs valgrind; tests/run runs it"]
fn cost_follows_size() {
    if std::env::var_os("IS_COUNTING").is_some() {
        return LINEAR
            .iter()
            .chain(&FLAT)
            .for_each(|(_, size, case)| [*size, 10 * size].into_iter().for_each(case));
    }
    let directory = tempfile::tempdir().unwrap();
    let output = Command::new("valgrind")
        .args(["--tool=callgrind", "--callgrind-out-file=counts"])
        .args(["--zero-before=counted_work", "--dump-after=counted_work"])
        .arg(std::env::current_exe().unwrap())
        .args(["--ignored", "--exact", "scaling::cost_follows_size"])
        .env("IS_COUNTING", "1")
        .current_dir(&directory)
        .output()
        .expect("valgrind is installed");
    assert!(output.status.success(), "{output:?}");
    let mut counts = (1..).map(|number| {
        let text =
            std::fs::read_to_string(directory.path().join(format!("counts.{number}"))).unwrap();
        text.lines().find_map(|line| line.strip_prefix("totals: ")?.parse::<f64>().ok()).unwrap()
    });
    // Sorting and trees add a logarithm: ten times 100 items take 15 times the comparisons.
    let limits = LINEAR.iter().map(|case| (case, 15.0)).chain(FLAT.iter().map(|case| (case, 1.5)));
    let mut too_steep: Vec<&str> = Vec::new();
    for ((name, size, _), limit) in limits {
        let (small, large) = (counts.next().unwrap(), counts.next().unwrap());
        println!(
            "{name}: {small} instructions for {size}, and {:.1} times that for ten times as many",
            large / small
        );
        too_steep.extend((large / small > limit).then_some(*name));
    }
    assert!(too_steep.is_empty(), "{too_steep:?}");
}
