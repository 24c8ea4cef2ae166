//! Right answers, bounds, and taking turns.

use nostr_sansio::database::Archive;
use nostr_sansio::filter::Audience;
use nostr_sansio::router::{Answer, FetchOutcome, Input, Listing, Query};
use nostr_sansio::{Filter, Timestamp, VerifiedEvent};
use nostr_sansio_disk::Config;
use tempfile::{TempDir, tempdir};

use common::disk_rig::{REQUEST, Rig};
use common::{EPOCH, event, filter, public_key};

/// The index tells words apart by their first ten letters, so this reads the whole haystack in vain.
const VAIN_SEARCH: &str = r#"{"search":"interchangeably"}"#;

/// Newest first. A search reads them in more than one turn.
fn haystack() -> Vec<VerifiedEvent> {
    (0..100).map(|n| event(1, 1, EPOCH - 10 - n, &[], &"interchangeable ".repeat(1_250))).collect()
}

/// Every turn is then the reader's, which the rig's gate can stop.
fn open_with_no_reads_in_place(directory: &TempDir) -> Rig {
    let mut config = Config::default();
    config.max_work_in_place = 0;
    Rig::open_with(directory, config, EPOCH)
}

#[test]
fn paging_finds_every_message_in_order() {
    let (directory, to) = (tempdir().unwrap(), public_key(9).to_hex());
    let messages = Vec::from_iter((0..200).map(|n| event(n % 4, 4, EPOCH - n, &[&["p", &to]], "")));
    let mut disk = Rig::open(&directory);
    disk.store(&messages);
    let page = Filter::new().authors((0..4).map(public_key)).kind(4.into()).pubkey(public_key(9));
    for (n, expected) in (0..).zip(messages.chunks(5)) {
        let page = page.clone().limit(5).until(Timestamp::from_secs(EPOCH - n * 5));
        assert_eq!(disk.fetch(vec![page]), (expected.to_vec(), FetchOutcome::Complete));
    }
}

#[test]
fn events_that_only_look_like_versions_are_all_kept() {
    let long = |end: &str| "x".repeat(182) + end;
    let events = [
        event(1, 41, 16, &[&["e", "one channel"]], ""),
        event(1, 41, 15, &[&["e", "another"]], ""),
        event(1, 30_023, 14, &[&["d", &long("a")]], ""),
        event(1, 30_023, 13, &[&["d", &long("b")]], ""),
        event(1, 30_023, 12, &[&["d", "y"]], ""),
        event(1, 30_023, 11, &[&["d", "z"], &["d", "y"]], ""),
    ];
    let directory = tempdir().unwrap();
    let mut disk = Rig::open(&directory);
    disk.store(events.iter().rev());
    assert_eq!(disk.find("{}"), events);
}

#[test]
fn a_read_sees_the_publishes_before_it_and_only_what_its_audience_may() {
    let directory = tempdir().unwrap();
    let mut disk = Rig::open(&directory);
    let note = event(1, 1, 10, &[], "");
    disk.begin_publish(&note);
    disk.begin_publish(&event(1, 4, 20, &[], ""));
    let query =
        Query::new([Filter::new().limit(1)]).with_audience(Audience::client([4.into()], []));
    disk.begin(Input::Query { request: REQUEST, query });
    assert_eq!(disk.fetched(), (vec![note], FetchOutcome::Complete));
}

#[test]
fn an_answer_is_cut_short_at_each_bound() {
    let (directory, events) = (tempdir().unwrap(), haystack());
    Rig::open(&directory).store(&events);
    let open = |change: &dyn Fn(&mut Config)| {
        let mut config = Config::default();
        change(&mut config);
        Rig::open_with(&directory, config, EPOCH)
    };
    let first_four = |outcome| (events[..4].to_vec(), outcome);
    let by_bytes = |config: &mut Config| config.max_query_bytes = events[0].size() * 5 - 1;
    for change in [&by_bytes as &dyn Fn(&mut Config), &|config| config.max_query_events = 4] {
        let mut disk = open(change);
        assert_eq!(disk.fetch(vec![filter("{}")]), first_four(FetchOutcome::CutShort));
        assert_eq!(disk.fetch(vec![filter(r#"{"limit":4}"#)]), first_four(FetchOutcome::Complete));
    }
    let mut disk = open(&|config| config.max_query_work = 1_000);
    let search = filter(VAIN_SEARCH);
    assert_eq!(disk.fetch(vec![search.clone()]), (vec![], FetchOutcome::CutShort));
    assert_eq!(disk.list(Listing::new(search, 999)), (vec![], false));
    let (items, is_complete) = disk.list(Listing::new(Filter::new(), 99));
    assert_eq!((items.len(), is_complete), (99, false));
}

#[test]
fn a_cheap_query_overtakes_costly_ones_and_a_cancelled_one_ends() {
    let (directory, events) = (tempdir().unwrap(), haystack());
    let mut disk = open_with_no_reads_in_place(&directory);
    disk.store(&events);
    let gate = disk.gate.clone();
    let closed = gate.lock();
    let cancel = disk.begin_query(vec![filter("{}")]).unwrap();
    assert!(matches!(disk.answer(), Answer::Events { events, .. } if events.len() < 50));
    disk.database.ask(cancel);
    (0..20).for_each(|_| _ = disk.begin_query(vec![filter(VAIN_SEARCH)]));
    disk.begin_query(vec![Filter::new().limit(1)]);
    drop(closed);

    assert_eq!(disk.fetched(), (events[..1].to_vec(), FetchOutcome::Complete));
    (0..20).for_each(|_| assert_eq!(disk.fetched(), (vec![], FetchOutcome::Complete)));
    assert_eq!(disk.find(r#"{"limit":2}"#), events[..2]);
}

#[test]
fn a_write_waits_for_no_read_and_the_read_gets_what_it_replaces_an_event_with() {
    let directory = tempdir().unwrap();
    let mut disk = Rig::open(&directory);
    disk.store(haystack().iter().chain([&event(1, 0, 1, &[], "")]));
    let (gate, newer) = (disk.gate.clone(), event(1, 0, EPOCH, &[], ""));
    let closed = gate.lock();
    disk.begin_query(vec![filter("{}")]);
    // The first turn is taken in place, and the second by the reader.
    for _ in 0..2 {
        assert!(matches!(disk.answer(), Answer::Events { .. }));
    }
    disk.store([&newer]);
    drop(closed);

    let (events, outcome) = disk.fetched();
    assert!(events.contains(&newer) && outcome == FetchOutcome::Complete);
}

#[test]
fn a_search_misses_nothing_while_the_words_of_its_events_are_indexed() {
    let (directory, events) = (tempdir().unwrap(), haystack());
    let mut disk = open_with_no_reads_in_place(&directory);
    disk.store(&events);
    let gate = disk.gate.clone();
    let closed = gate.lock();
    disk.begin_query(vec![filter(r#"{"search":"interch"}"#)]);
    let Answer::Events { events: mut found, .. } = disk.answer() else { panic!("no events") };
    // An import ends by indexing all that is pending.
    disk.database.import(&[]).unwrap();
    drop(closed);

    let (rest, outcome) = disk.fetched();
    assert!(!rest.is_empty());
    found.extend(rest);
    assert_eq!((found, outcome), (events.clone(), FetchOutcome::Complete));
    assert_eq!(disk.find(r#"{"search":"interchangeable"}"#), events);
}
