//! What queries and listings cost, in the store's own units of work.

use std::sync::LazyLock;

use nostr_sansio::filter::{Audience, CompiledFilter};
use nostr_sansio::store::{Answer, EventStore};
use nostr_sansio::{Filter, Kind, PublicKey, Timestamp, VerifiedEvent};

use crate::{NOW, store_of, store_with};
use common::{EPOCH, event, filter, public_key};

/// Newest first. Ten busy authors have written since forty others left a profile and a note each.
static EVENTS: LazyLock<Vec<VerifiedEvent>> = LazyLock::new(|| {
    let busy = (0..3_000).map(|n| (n % 10, [1, 7, 4][n as usize % 3]));
    let quiet = (10..50).flat_map(|author| [(author, 0), (author, 1)]);
    let sign = |(n, (author, kind))| event(author, kind, EPOCH - n, &[&["t", "all"]], "");
    (0..).zip(busy.chain(quiet)).map(sign).collect()
});

static STORE: LazyLock<EventStore> = LazyLock::new(|| store_of(&*EVENTS));

fn strangers(count: u16) -> impl Iterator<Item = PublicKey> {
    let bytes = |n: u16| n.to_be_bytes().repeat(16).try_into().unwrap();
    (0..count).map(move |n| PublicKey::from_byte_array(bytes(n)))
}

/// Checks the answer against a scan, and returns its cost.
fn work_of(filter: Filter) -> usize {
    let compiled = CompiledFilter::new(&filter);
    let expected = EVENTS.iter().filter(|event| compiled.matches(event));
    let expected: Vec<_> = expected.take(filter.limit.unwrap_or(usize::MAX)).cloned().collect();
    let Answer { events, is_complete, work, .. } = STORE.query(NOW, &[filter], None);
    assert!(is_complete && !events.is_empty());
    assert_eq!(events, expected);
    work
}

#[test]
fn a_busy_feed_opens_no_list_for_each_author() {
    let feed = Filter::new().authors(strangers(999)).author(public_key(0));
    assert!(work_of(feed.kinds([Kind::TextNote, Kind::Repost]).limit(20)) < 200);
}

#[test]
fn quiet_authors_are_not_sought_behind_everyone_else() {
    let quiet = || Filter::new().authors([10, 11].map(public_key));
    for filter in [quiet(), quiet().kind(Kind::TextNote), quiet().hashtag("all")] {
        // Reading every entry of the index once would cost 190.
        assert!(work_of(filter) < 50);
    }
}

#[test]
fn lists_in_a_filter_add_to_its_cost_and_do_not_multiply() {
    let kinds = (0..1_000).map(Kind::from_u16);
    let filter = Filter::new().authors(strangers(999)).author(public_key(10)).kinds(kinds);
    let topics = (0..999).map(|n| n.to_string());
    assert!(work_of(filter.hashtags(topics).hashtag("all")) < 10_000);
}

#[test]
fn a_listing_reads_no_events_and_says_when_there_are_more() {
    let pair = |event: &VerifiedEvent| (event.created_at(), event.id());
    let list = |json, max_items| STORE.list(NOW, &filter(json), &Audience::default(), max_items);
    let all = list("{}", EVENTS.len());
    assert!(all.is_complete && all.items.into_iter().eq(EVENTS.iter().map(pair)));
    assert!(all.work < EVENTS.len() / 10);

    let (cut, limited) = (list("{}", 5), list(r#"{"limit":5}"#, 5));
    assert_eq!((cut.is_complete, limited.is_complete), (false, true));
    assert_eq!((cut.items.len(), cut.items), (5, limited.items));
}

#[test]
fn what_is_hidden_or_expired_takes_no_place_within_a_limit() {
    let mut store = store_with(|config| config.max_misses_per_query = 2);
    let note = event(1, 1, 10, &[], "");
    let to_two = event(1, 4, 20, &[&["p", &public_key(2).to_hex()]], "");
    let brief = event(1, 1, 30, &[&["expiration", "40"]], "");
    for event in [&note, &to_two, &brief, &event(1, 4, 25, &[], "")] {
        store.insert(Timestamp::from_secs(35), event.clone()).unwrap();
    }
    for (keys, expected) in [(vec![], &note), (vec![public_key(2)], &to_two)] {
        let (audience, newest) = (Audience::client([Kind::from(4)], keys), Filter::new().limit(1));
        let listed = store.list(NOW, &newest, &audience, 9);
        assert_eq!(listed.items, [(expected.created_at(), expected.id())]);
        assert!(store.query_for(NOW, &[newest], None, &audience).events.iter().eq([expected]));
    }
}
