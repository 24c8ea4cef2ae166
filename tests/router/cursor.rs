//! Paging.

use std::collections::BTreeSet;

use nostr_sansio::filter::{CompiledFilter, EventRule, standard_order};
use nostr_sansio::router::FetchOutcome::{Complete, CutShort, TimedOut};
use nostr_sansio::router::HistoryCursor;
use nostr_sansio::router::PageStatus::{Advanced, Exhausted, Limited, Retry, Stale};
use nostr_sansio::{Filter, RequestId, SourceId, Timestamp, VerifiedEvent};
use proptest::collection::vec;
use proptest::prelude::*;

use crate::harness::{Harness, REQUEST, dropping, events, relay};
use common::{event, filter, seeded};

const SOURCE: SourceId = SourceId(1);
const NOW: Timestamp = Timestamp::from_secs(100);

fn cursor(size: usize, max_size: usize) -> HistoryCursor {
    HistoryCursor::new(SOURCE, Filter::new().limit(size), max_size, NOW).unwrap()
}

struct Relay {
    events: Vec<VerifiedEvent>,
    cap: usize,
    gives_hints: bool,
}

impl Relay {
    fn new(times: &[u64], cap: usize, gives_hints: bool) -> Self {
        let numbered = |(n, time): (usize, &u64)| event(1, 1, *time, &[], &n.to_string());
        let mut events: Vec<_> = times.iter().enumerate().map(numbered).collect();
        events.sort_by(standard_order);
        Self { events, cap, gives_hints }
    }

    /// The page, and whether it says that there is more.
    fn page(&self, filter: &Filter) -> (Vec<VerifiedEvent>, bool) {
        let compiled = CompiledFilter::new(filter);
        let mut matches = self.events.iter().filter(|event| compiled.matches(event)).cloned();
        let page = matches.by_ref().take(self.cap.min(filter.limit.unwrap())).collect();
        (page, self.gives_hints && matches.next().is_some())
    }

    /// Pages to the end. Returns the seconds that were limited, and the events never seen.
    fn drain(&self, mut cursor: HistoryCursor) -> (Vec<u64>, Vec<u64>) {
        let (mut limited, mut seen) = (Vec::new(), BTreeSet::new());
        for request in (0..1_000).map(RequestId) {
            let Some(query) = cursor.begin(request) else {
                let unseen = self.events.iter().filter(|event| !seen.contains(&event.id()));
                return (limited, unseen.map(|event| event.created_at().as_secs()).collect());
            };
            let (page, has_more) = self.page(&query.filters[0]);
            seen.extend(page.iter().filter(|e| cursor.observe(request, SOURCE, e)).map(|e| e.id()));
            let outcome = if has_more { CutShort } else { Complete };
            if let Limited(second) = cursor.finish(request, &outcome).status {
                limited.push(second.as_secs());
                cursor.skip_second();
            }
        }
        panic!("the paging does not end");
    }
}

#[test]
fn five_events_in_one_second_all_come_or_the_status_says_so() {
    let relay = Relay::new(&[50, 50, 50, 50, 50, 0], usize::MAX, false);
    assert_eq!(relay.drain(cursor(2, 8)), (vec![], vec![]));
    assert_eq!(relay.drain(cursor(2, 4)), (vec![50], vec![50]));
}

#[test]
fn a_short_page_is_not_the_end() {
    let times: Vec<_> = (0..10).collect();
    assert_eq!(Relay::new(&times, 3, false).drain(cursor(5, 50)), (vec![], vec![]));
    for gives_hints in [false, true] {
        let relay = Relay::new(&[50, 50, 50, 50, 40], 3, gives_hints);
        assert_eq!(relay.drain(cursor(5, 50)), (vec![50], vec![50]));
    }
    let cap_seen_earlier = Relay::new(&[90, 80, 70, 50, 50, 50, 50], 3, false);
    assert_eq!(cap_seen_earlier.drain(cursor(5, 50)), (vec![50], vec![50]));
}

#[test]
fn a_doubting_cursor_looks_behind_a_page_of_hidden_events() {
    let (mut cursor, mention) = (cursor(20, 500).doubting_short_pages(), event(1, 1, 50, &[], ""));
    let mut sizes = vec![];
    while let Some(query) = cursor.begin(REQUEST) {
        // The 25 newest events are counted, and then hidden.
        sizes.push(query.filters[0].limit.unwrap());
        if sizes[sizes.len() - 1] > 25 {
            cursor.observe(REQUEST, SOURCE, &mention);
        }
        let report = cursor.finish(REQUEST, &Complete);
        assert_eq!(report.oldest.is_some(), matches!(sizes.len(), 2 | 3));
    }
    assert_eq!(sizes, [20, 500, 500, 500]);
}

#[test]
fn only_the_open_page_counts() {
    let (mut cursor, note, next) = (cursor(2, 4), event(1, 1, 50, &[], ""), RequestId(2));
    let first = cursor.begin(REQUEST).unwrap();
    assert_eq!(cursor.begin(next), None);
    assert!(!cursor.observe(next, SOURCE, &note) && !cursor.observe(REQUEST, SourceId(2), &note));
    assert!(!cursor.observe(REQUEST, SOURCE, &event(1, 1, 101, &[], "")));
    assert!(cursor.observe(REQUEST, SOURCE, &note) && !cursor.observe(REQUEST, SOURCE, &note));
    assert_eq!(cursor.finish(next, &Complete).status, Stale);
    let page = cursor.finish(REQUEST, &TimedOut);
    assert_eq!((page.status, page.oldest, page.events), (Retry, Some(note.created_at()), 1));
    assert_eq!(cursor.begin(next), Some(first));
    cursor.cancel();
    cursor.skip_second();
    assert_eq!((cursor.finish(next, &Complete).status, cursor.begin(REQUEST)), (Stale, None));
}

#[test]
fn bad_bounds_name_the_field() {
    let field = |json, max| {
        HistoryCursor::new(SOURCE, filter(json), max, NOW).unwrap_err().field().to_owned()
    };
    assert_eq!(field(r#"{"limit":0}"#, 10), "limit");
    assert_eq!(field("{}", 99), "limit");
    assert_eq!(field("{}", 65_537), "max_page_size");
    assert_eq!(field(r#"{"since":101}"#, 100), "since");
}

#[test]
fn routed_pages_skip_nothing_when_policy_drops_or_the_source_ignores_limits() {
    let source = Relay::new(&[90, 80, 80, 80, 70, 60, 60, 50, 40, 30], usize::MAX, false);
    let unwanted = filter(r#"{"since":70,"until":80}"#);
    for ignores_limits in [false, true] {
        let mut harness = Harness::with([1, 2].map(relay), |config| {
            config.policy.events.rules = vec![EventRule::new(unwanted.clone(), dropping())];
        });
        let (mut cursor, mut seen, mut status) = (cursor(2, 16), BTreeSet::new(), Advanced);
        while let Some(query) = cursor.begin(REQUEST) {
            harness.ask(query);
            while let Some((_, filters)) = harness.fetches.get(&1) {
                let limit = if ignores_limits { 99 } else { filters[0].limit.unwrap() };
                harness.answer(1, &source.page(&filters[0].clone().limit(limit)).0, Complete);
            }
            let report = harness.take_report();
            seen.extend(events(&report).iter().map(VerifiedEvent::id));
            status = cursor.finish_with_report(REQUEST, &report).status;
        }
        assert_eq!((status, seen.len()), (Exhausted, 6));
    }
}

proptest! {
    #![proptest_config(seeded(200))]

    /// Without hints, a cap within the very oldest second looks just like the end, so one event
    /// stands alone before all the others.
    #[test]
    fn no_event_is_skipped_in_silence(
        mut times in vec(94..=100_u64, 0..24),
        (size, headroom, cap, gives_hints) in (1..6_usize, 0..8_usize, 1..12_usize, any::<bool>()),
    ) {
        times.extend((!gives_hints).then_some(3));
        let (limited, unseen) = Relay::new(&times, cap, gives_hints).drain(cursor(size, size + headroom));
        prop_assert!(unseen.iter().all(|second| limited.contains(second)), "{unseen:?} {limited:?}");
        let crowd = |second: &u64| times.iter().filter(|time| *time == second).count();
        prop_assert!(limited.iter().all(|second| crowd(second) >= cap.min(size + headroom)));
    }
}
