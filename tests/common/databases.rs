//! A database against the store in memory, and both against a list that is scanned.

use std::sync::LazyLock;

use nostr_sansio::filter::Audience;
use nostr_sansio::router::{FetchOutcome, Listing, PublishOutcome};
use nostr_sansio::store::{Config, EventStore, Insertion, Refusal};
use nostr_sansio::{Event, EventId, Excerpt, Filter, Seed, Timestamp, VerifiedEvent};
use proptest::collection::vec;
use proptest::option::weighted;
use proptest::prelude::*;

use crate::database::{Database, Rig};
use crate::naive::{self, Model};
use crate::{EPOCH, public_key, sign};

const AUTHORS: u64 = 3;
const KINDS: [u16; 8] = [1, 41, 30_000, 0, 1_059, 30_000, 20_000, 5];

/// Values that an index would confuse if it cut, padded, split or unescaped them.
static VALUES: LazyLock<Vec<String>> = LazyLock::new(|| {
    let short = ["", "a", "a\0", "a:b", "A", "\"\\\n", "\\u0000", "é", "e\u{301}"];
    let long = [182, 511].into_iter().flat_map(|n| ["1", "2"].map(|end| "x".repeat(n) + end));
    short.into_iter().map(String::from).chain(long).collect()
});

static UNIVERSE: LazyLock<Vec<Event>> = LazyLock::new(|| {
    let value = |n: u64| VALUES[n as usize % VALUES.len()].as_str();
    let mut events: Vec<Event> = (0..168_u64)
        .map(|n| {
            let (recipient, expiration) = (public_key(n / 2 % AUTHORS), EPOCH + n / 4);
            let all: [&[&str]; 6] = [
                &["d", value(n / 4)],
                &["p", &recipient.to_hex()],
                &["t", value(n), value(n + 1)],
                &["d", value(n / 5)],
                &["t"],
                &["expiration", &expiration.to_string()],
            ];
            let tags = &all[..[6, 0, 1, 2, 3, 4, 5, 3, 4, 2, 3][n as usize % 11]];
            let content = format!("{n} w{}, {}", n % 4, "x".repeat((n * 37 % 300) as usize));
            sign(n / 7 % AUTHORS, KINDS[n as usize % 7], EPOCH + n * 5 % 13, tags, &content)
        })
        .collect();
    for n in 0..48_u64 {
        let (by_id, by_address) = (&events[n as usize * 3 + 1], &events[n as usize / 2 * 7 + 2]);
        let (address, expiration) = (naive::address(by_address).unwrap(), EPOCH + n);
        let all: [&[&str]; 3] = [
            &["e", &by_id.id.to_hex()],
            &["a", &address],
            &["expiration", &expiration.to_string()],
        ];
        let tags = &all[..if n % 5 == 0 { 3 } else { 2 }];
        events.push(sign(n / 2 % AUTHORS + n % 2, 5, EPOCH + n * 3 % 14, tags, ""));
    }
    events
});

static VERIFIED: LazyLock<Vec<VerifiedEvent>> =
    LazyLock::new(|| UNIVERSE.iter().map(|event| event.try_into().unwrap()).collect());

fn any_filter() -> impl Strategy<Value = Filter> {
    let list = |chance, values: usize, most: usize| weighted(chance, vec(0..values, 1..=most));
    let time = || weighted(0.2, (0..14_u64).prop_map(|n| Timestamp::from_secs(EPOCH + n)));
    let lists = (list(0.1, UNIVERSE.len(), 90), list(0.4, 4, 3), list(0.5, KINDS.len(), 5));
    let tags = (list(0.3, VALUES.len(), 6), list(0.3, VALUES.len(), 6));
    let rest = (
        time(),
        time(),
        weighted(0.5, 0..8_usize),
        weighted(0.15, "(W[0-3] )?([1-3]|w|w[1-3]|x{9,12})"),
    );
    (lists, tags, rest).prop_map(|drawn| naive::filter_of(&UNIVERSE, &KINDS, &VALUES[..], drawn))
}

fn outcome(verdict: Result<Insertion, Refusal>) -> PublishOutcome {
    match verdict {
        Ok(Insertion::Duplicate) => PublishOutcome::Duplicate,
        Ok(_) => PublishOutcome::Accepted,
        Err(refusal) => PublishOutcome::Refused(Excerpt::new(refusal)),
    }
}

fn ids(events: &[VerifiedEvent]) -> Vec<EventId> {
    events.iter().map(VerifiedEvent::id).collect()
}

fn compare_answers(
    database: &mut Rig<impl Database>,
    memory: &EventStore,
    model: &Model,
    now: u64,
    of: &[Filter],
) {
    let mut current = model.held.clone();
    current.retain(|event| !naive::is_expired(event, now));
    let held = &current;
    let now = Timestamp::from_secs(now);
    let expected = naive::scan(held, of, None);
    let (from_database, ending) = database.fetch(of.to_vec());
    assert!(
        from_database.iter().map(VerifiedEvent::as_json).eq(expected.iter().map(|e| e.as_json()))
    );
    let answer = memory.query(now, of, None);
    assert_eq!(
        (answer.events, FetchOutcome::of_store(answer.is_complete, answer.evicted)),
        (from_database, ending)
    );
    model.check_claim(now.as_secs(), of, None, answer.is_complete);

    let pairs = naive::scan(held, &of[..1], None).iter().map(|e| (e.created_at, e.id)).collect();
    assert_eq!(memory.list(now, &of[0], &Audience::default(), 999).items, pairs);
    assert_eq!(database.list(Listing::new(of[0].clone(), 999)), (pairs, true));
}

/// The bounds of three policies, and rounds of inserts, a wait and a query.
type Case = ([(usize, usize); 3], Vec<(Vec<usize>, u64, Vec<Filter>)>);

pub fn any_case() -> impl Strategy<Value = Case> {
    let round = (vec(0..UNIVERSE.len(), 1..40), 0..6_u64, vec(any_filter(), 1..4));
    (proptest::array::uniform3((2..90_usize, 3_000..90_000_usize)), vec(round, 1..12))
}

/// `open` opens the same database each time, with these rules and at this time.
pub fn check<D: Database>((bounds, rounds): Case, open: impl Fn(Config, u64) -> Rig<D>) {
    let (mut model, mut config, mut now) = (Model::new(bounds), Config::default(), EPOCH);
    model.configure(&mut config);
    let mut memory = EventStore::new(config.clone(), Seed::insecure(1)).unwrap();
    let mut database = open(config.clone(), now);
    for (inserts, wait, filters) in rounds {
        for &n in &inserts {
            database.begin_publish_marked(&VERIFIED[n], naive::mark(&UNIVERSE[n]));
        }
        for &n in &inserts {
            let (expected, in_database) = (model.insert(now, &UNIVERSE[n]), database.outcome());
            let (time, mark) = (Timestamp::from_secs(now), naive::mark(&UNIVERSE[n]));
            let in_memory = memory.insert_marked(time, VERIFIED[n].clone(), mark);
            assert_eq!((in_memory, in_database), (expected, outcome(expected)));
        }
        memory.check_invariants();

        let is_obsolete = |event: &&Event| {
            let bars = |held: &&Event| naive::deletes(held, event) || naive::replaces(held, event);
            model.held.iter().any(bars)
        };
        let asked = || inserts.iter().map(|&n| (n + 7) % UNIVERSE.len());
        let expected: Vec<_> =
            asked().map(|n| &UNIVERSE[n]).filter(is_obsolete).map(|e| e.id).collect();
        let mut events: Vec<_> = asked().map(|n| VERIFIED[n].clone()).collect();
        let in_database = database.obsolete(events.clone());
        events.retain(|event| memory.is_obsolete(event));
        assert_eq!([&in_database, &ids(&events)], [&expected; 2]);

        now += wait;
        database.set_clock(now);
        if wait % 2 == 0 {
            drop(database);
            database = open(config.clone(), now);
        }
        compare_answers(&mut database, &memory, &model, now, &filters);
        compare_answers(&mut database, &memory, &model, now, &[Filter::new()]);
    }
}
