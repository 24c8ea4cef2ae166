//! A provider whose only source is a Hashtree index, against a plain scan of the same events.

use common::naive;

use std::collections::BTreeSet;
use std::sync::Arc;

use common::{EPOCH, at_ms, event, filter, note};
use futures_executor::block_on;
use hashtree_core::{Cid, MemoryStore};
use hashtree_nostr::{NostrEventStore, StoredNostrEvent};
use nostr_sansio::nostr::filter::SingleLetterTag;
use nostr_sansio::provider::{Action, Config, Input, Provider};
use nostr_sansio::router::{FetchOutcome, HistoryCursor, PageStatus, PublishOutcome};
use nostr_sansio::router::{Query, QueryReport};
use nostr_sansio::{Event, EventId, Filter, RequestId, Seed, SourceId, VerifiedEvent};
use nostr_sansio_hashtree::HashtreeSource;
use proptest::collection::vec;
use proptest::option::weighted;
use proptest::prelude::*;
use proptest::strategy::ValueTree;
use proptest::test_runner::TestRunner;

const INDEX: SourceId = SourceId(7);
const NOW_MS: u64 = 20_000;

struct Rig {
    provider: Provider,
    source: HashtreeSource<MemoryStore>,
}

impl Rig {
    fn open(blocks: Arc<MemoryStore>, root: Option<Cid>) -> Self {
        let source = HashtreeSource::new(INDEX, blocks, root);
        let config = Config::default().with_source(source.route());
        Self { provider: Provider::new(config, Seed::insecure(1)).unwrap(), source }
    }

    /// An index that somebody else built, with whatever they chose to put in.
    fn over(events: impl IntoIterator<Item = StoredNostrEvent>) -> Self {
        let blocks = Arc::new(MemoryStore::new());
        let root = block_on(NostrEventStore::new(blocks.clone()).build(None, events)).unwrap();
        Self::open(blocks, root)
    }

    fn drive(&mut self, inputs: impl IntoIterator<Item = Input>) -> Vec<Action> {
        block_on(self.source.drive(&mut self.provider, || at_ms(NOW_MS), inputs))
    }

    fn publish(&mut self, events: &[VerifiedEvent]) -> Vec<PublishOutcome> {
        let publish = |(n, event)| Input::publish(RequestId(n), event);
        let actions = self.drive((0..).zip(events.iter().cloned()).map(publish));
        let mut outcomes = Vec::from_iter(actions.into_iter().filter_map(|action| match action {
            Action::PublishProgress { request, outcome, .. } => Some((request, outcome)),
            _ => None,
        }));
        outcomes.sort_by_key(|(request, _)| *request);
        outcomes.into_iter().map(|(_, outcome)| outcome).collect()
    }

    fn query(&mut self, query: Query) -> QueryReport {
        match &self.drive([Input::Query { request: RequestId(0), query }])[..] {
            [Action::QueryDone { report, .. }] => report.clone(),
            other => panic!("{other:?}"),
        }
    }

    fn find(&mut self, filters: &[Filter]) -> Vec<EventId> {
        let report = self.query(Query::new(filters.to_vec()));
        assert!(report.is_complete(), "{:?}", report.datasets);
        report.events.iter().map(|found| found.event.id()).collect()
    }

    /// Every event, in the order in which the pages first bring it.
    fn walk(&mut self, page_size: usize) -> Vec<EventId> {
        let (first, now) = (Filter::new().limit(page_size), at_ms(NOW_MS).unix);
        let mut cursor = HistoryCursor::new(INDEX, first, 1_000, now).unwrap();
        let (mut ids, mut seen) = (Vec::new(), BTreeSet::new());
        for request in (0..).map(RequestId) {
            let report = self.query(cursor.begin(request).unwrap());
            ids.extend(report.events.iter().map(|f| f.event.id()).filter(|id| seen.insert(*id)));
            match cursor.finish_with_report(request, &report).status {
                PageStatus::Advanced => {}
                PageStatus::Exhausted => break,
                other => panic!("{other:?}"),
            }
        }
        ids
    }

    fn assert_agrees_with_a_scan(
        &mut self,
        events: &[Event],
        filters: impl Strategy<Value = Filter>,
        cases: u32,
        page_size: usize,
    ) {
        let is_live = |event: &&Event| {
            !naive::is_expired(event, at_ms(NOW_MS).unix.as_secs())
                && !events.iter().any(|by| naive::replaces(by, event) || naive::deletes(by, event))
        };
        let live = Vec::from_iter(events.iter().filter(is_live));
        let scan = |filters: &[Filter]| {
            Vec::from_iter(naive::scan(&live, filters, None).iter().map(|event| event.id))
        };
        let (mut runner, mut with_matches) = (TestRunner::new(common::seeded(cases)), 0);
        let queries = vec(filters, 1..3);
        for _ in 0..cases {
            let filters = queries.new_tree(&mut runner).unwrap().current();
            let expected = scan(&filters);
            with_matches += u32::from(!expected.is_empty());
            assert_eq!(self.find(&filters), expected, "{filters:?}");
        }
        assert!(with_matches > cases / 3, "only {with_matches} queries matched anything");
        assert_eq!(self.walk(page_size), scan(&[Filter::new()]));
    }
}

fn stored(event: &VerifiedEvent) -> StoredNostrEvent {
    serde_json::from_str(event.as_json()).unwrap()
}

fn forged(event: &VerifiedEvent) -> StoredNostrEvent {
    StoredNostrEvent { sig: note(999).signature().to_string(), ..stored(event) }
}

/// Filters made of the parts of two events, so that most of them match something.
fn filters_about(events: &[Event]) -> impl Strategy<Value = Filter> {
    let (pick, chance) = (|| 0..events.len(), proptest::bool::weighted);
    let parts = [0.1, 0.3, 0.5, 0.3, 0.3, 0.4, 0.1].map(chance);
    (pick(), pick(), parts, weighted(0.7, 1..60_usize)).prop_map(|(a, b, parts, limit)| {
        let (pair, [ids, authors, kinds, tag, since, until, search]) =
            ([&events[a], &events[b]], parts);
        let mut filter = Filter { limit, ..Filter::new() };
        filter.ids = ids.then(|| pair.map(|event| event.id).into());
        filter.authors = authors.then(|| pair.map(|event| event.pubkey).into());
        filter.kinds = kinds.then(|| pair.map(|event| event.kind).into());
        filter.since = since.then(|| pair[0].created_at.min(pair[1].created_at));
        filter.until = until.then(|| pair[0].created_at.max(pair[1].created_at));
        filter.search = search.then(|| pair[0].content.chars().take(3).collect());
        let tags = pair[0].tags.iter().filter_map(|tag| match tag.as_slice() {
            [name, value, ..] => Some((name.parse::<SingleLetterTag>().ok()?, value.clone())),
            _ => None,
        });
        filter.generic_tags.extend(tags.take(tag.into()).map(|(k, v)| (k, [v].into())));
        filter
    })
}

#[test]
fn mixed_events_come_back_as_a_scan_gives_them() {
    let events = common::mixed::events();
    let mut rig = Rig::over(events.iter().map(stored));
    let events = Vec::from_iter(events.iter().map(Event::from));
    rig.assert_agrees_with_a_scan(&events, filters_about(&events), 60, 150);
}

#[test]
fn colliding_events_come_back_as_a_scan_gives_them() {
    let mut rig = Rig::open(Arc::default(), None);
    rig.publish(&naive::VERIFIED);
    let kept = naive::UNIVERSE.iter().filter(|event| !event.kind.is_ephemeral());
    // The provider refuses these before they can replace anything.
    let kept = kept.filter(|event| !naive::is_expired(event, at_ms(NOW_MS).unix.as_secs()));
    rig.assert_agrees_with_a_scan(&Vec::from_iter(kept.cloned()), naive::any_filter(), 60, 2);
}

#[test]
fn tag_values_that_the_index_mishandles_are_found() {
    let tagged = |n, value| event(1, 1, EPOCH + n, &[&["r", value]], "");
    let events = [tagged(5, "a"), tagged(1, "a:0"), tagged(5, "")];
    let mut rig = Rig::over(events.iter().map(stored));
    let recent = filter(r##"{"#r":["a"]}"##).since((EPOCH + 3).into());
    assert_eq!(rig.find(&[recent]), [events[0].id()]);
    assert_eq!(rig.find(&[filter(r##"{"#r":[""]}"##)]), [events[2].id()]);
}

#[test]
fn a_forgery_is_not_returned_takes_no_place_and_deletes_nothing() {
    let (real, newer) = (note(1), event(0, 1, EPOCH + 1, &[], "newer"));
    let deletion = event(0, 5, EPOCH + 2, &[&["e", &real.id().to_hex()]], "");
    let mut rig = Rig::over([stored(&real), forged(&newer), forged(&deletion)]);
    assert_eq!(rig.find(&[Filter::new().limit(1)]), [real.id()]);
    assert_eq!(rig.publish(std::slice::from_ref(&newer)), [PublishOutcome::Accepted]);
    assert_eq!(rig.find(&[Filter::new()]), [newer.id(), real.id()]);
}

#[test]
fn what_is_published_is_kept_by_the_rules_and_outlives_the_provider() {
    use PublishOutcome::{Accepted, Duplicate, Refused};
    let blocks = Arc::new(MemoryStore::new());
    let mut rig = Rig::open(blocks.clone(), None);
    let [old, new] = [1, 2].map(|n| event(0, 0, EPOCH + n, &[], "profile"));
    let deletion = event(0, 5, EPOCH + 3, &[&["e", &note(2).id().to_hex()]], "");
    let ephemeral = event(0, 20_000, EPOCH, &[], "");
    assert_eq!(rig.publish(&[note(1), note(2), old.clone(), ephemeral]), vec![Accepted; 4]);
    assert_eq!(rig.publish(&[new.clone(), deletion.clone()]), [Accepted, Accepted]);
    let again = rig.publish(&[note(1), note(2), old]);
    assert!(matches!(again[..], [Duplicate, Refused(_), Refused(_)]), "{again:?}");

    let mut reopened = Rig::open(blocks, rig.source.root().cloned());
    assert_eq!(reopened.find(&[Filter::new()]), [deletion.id(), new.id(), note(1).id()]);
}

#[test]
fn lost_blocks_are_a_failure_and_not_an_empty_answer() {
    let blocks = Arc::new(MemoryStore::new());
    let mut rig = Rig::open(blocks.clone(), None);
    rig.publish(&[note(1)]);
    blocks.clear();
    let report = rig.query(Query::new([Filter::new()]));
    let outcomes = Vec::from_iter(report.fetches().map(|fetch| &fetch.outcome));
    assert!(matches!(outcomes[..], [FetchOutcome::Failed(_)]), "{outcomes:?}");
    let outcomes = rig.publish(&[note(2), note(3)]);
    assert!(matches!(outcomes[..], [PublishOutcome::Failed(_), PublishOutcome::Failed(_)]));
}
