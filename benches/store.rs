//! What a query costs as the store grows tenfold.
//!
//! Both stores have the same 50 authors, 50 topics and 10 kinds, so every query has a full answer
//! in both. Successive queries name different values. Paged ones also start at different dates, so
//! that they range over the whole store and the large one does not stay in the processor's cache.

use std::hint::black_box;
use std::time::Instant;

use common::{EPOCH, event, public_key};
use criterion::{BenchmarkId, Criterion};
use nostr_sansio::store::{Config, EventStore};
use nostr_sansio::{Filter, Kind, Seed, Timestamp, VerifiedEvent};

const SIZES: [u64; 2] = [10_000, 100_000];
const NOW: Timestamp = Timestamp::from_secs(EPOCH);
const VALUES: u64 = 50;
const KINDS: u64 = 10;

/// Takes the number of a query, and gives its filter.
type Shape = fn(u64) -> Filter;

const SHAPES: [(&str, Shape); 3] = [
    ("author", |n| Filter::new().author(public_key(n % VALUES))),
    ("tag", |n| Filter::new().hashtag(format!("topic{}", n % VALUES))),
    ("kind", |n| Filter::new().kind(Kind::from_u16(1_000 + (n % KINDS) as u16))),
];

/// The `n`th newest event.
fn nth_event(n: u64) -> VerifiedEvent {
    let topic = format!("topic{}", (n + n / VALUES) % VALUES);
    let kind = 1_000 + (n / 7 % KINDS) as u16;
    event(n % VALUES, kind, EPOCH - n, &[&["t", &topic]], "A note of about the usual length.")
}

fn store_of(events: &[VerifiedEvent]) -> EventStore {
    let mut store = EventStore::new(Config::default(), Seed::insecure(1)).unwrap();
    for event in events.iter().rev() {
        store.insert(NOW, event.clone()).unwrap();
    }
    assert_eq!(store.retained_state().events, events.len());
    store
}

/// With `is_paged`, each starts at another date, as far back as still leaves a full answer.
fn queries(shape: Shape, size: u64, is_paged: bool) -> Vec<[Filter; 1]> {
    let depth = if is_paged { size - 102 * VALUES } else { 1 };
    let until = |n: u64| Timestamp::from_secs(EPOCH - n * 7_919 % depth);
    (0..500).map(|n| [shape(n).until(until(n)).limit(100)]).collect()
}

fn ask(store: &EventStore, filters: &[Filter]) {
    assert_eq!(black_box(store.query(NOW, filters, None)).events.len(), 100);
}

/// Alternates between the two stores, so that a busy machine slows both alike. Rounds are short,
/// so that most are not interrupted.
fn print_ratio(name: &str, stores: &[EventStore; 2], queries: &[Vec<[Filter; 1]>; 2]) {
    let time = |side: usize, round: usize| {
        let (some, started) = (&queries[side][round % 50 * 10..][..10], Instant::now());
        some.iter().for_each(|filters| ask(&stores[side], filters));
        started.elapsed().as_secs_f64() * 1e6 / some.len() as f64
    };
    let rounds: Vec<[f64; 2]> = (0..501).map(|n| [time(0, n), time(1, n)]).collect();
    let median = |of: fn(&[f64; 2]) -> f64| {
        let mut values: Vec<f64> = rounds.iter().map(of).collect();
        values.sort_by(f64::total_cmp);
        values[values.len() / 2]
    };
    let (small, large, ratio) = (median(|r| r[0]), median(|r| r[1]), median(|r| r[1] / r[0]));
    println!("{name:<16} 10,000: {small:5.1} µs   100,000: {large:5.1} µs   ratio {ratio:.2}");
}

fn main() {
    let events: Vec<_> = (0..SIZES[1]).map(nth_event).collect();
    let stores = SIZES.map(|size| store_of(&events[..size as usize]));
    for (name, shape) in SHAPES {
        for (start, is_paged) in [("newest", false), ("paged", true)] {
            let queries = SIZES.map(|size| queries(shape, size, is_paged));
            print_ratio(&format!("{name}, {start}"), &stores, &queries);
        }
    }

    let mut criterion = Criterion::default().configure_from_args();
    for (name, shape) in SHAPES {
        for (store, size) in stores.iter().zip(SIZES) {
            let queries = queries(shape, size, false);
            let mut next = queries.iter().cycle();
            criterion.bench_with_input(BenchmarkId::new(name, size), store, |bencher, store| {
                bencher.iter(|| ask(store, next.next().unwrap()));
            });
        }
    }
    criterion.bench_function("insert 10,000", |bencher| {
        bencher.iter_with_large_drop(|| store_of(&events[..10_000]));
    });
    criterion.final_summary();
}
