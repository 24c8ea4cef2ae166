//! The router against a merge of everything that is reachable, and against inputs in any order.

use nostr_sansio::filter::{CompiledFilter, EventRule};
use nostr_sansio::router::{Answer, AttemptId, FetchOutcome, Input, PublishOutcome, Query};
use nostr_sansio::{Event, Excerpt, Filter, Kind, RequestId, SourceId, VerifiedEvent};
use proptest::collection::vec;
use proptest::option::weighted;
use proptest::prelude::*;

use crate::harness::{Harness, dropping, relay};
use common::naive::{self, UNIVERSE, VERIFIED};
use common::{EPOCH, filter, seeded};

/// When the queries are made, by which time some events have expired.
const START_SECS: u64 = 20;

fn unwanted() -> Filter {
    filter(r##"{"#t":["b"]}"##)
}

/// Each source holds the events whose mask has its bit, and answers as a relay would. Source 3
/// hangs.
fn run(masks: &[u8], query: Query) -> Result<(), TestCaseError> {
    let holds = |source: u64, n: usize| masks[n] >> source & 1 == 1;
    let held = |source| -> Vec<&Event> {
        (0..UNIVERSE.len()).filter(|&n| holds(source, n)).map(|n| &UNIVERSE[n]).collect()
    };
    let number = |id| UNIVERSE.iter().position(|event| event.id == id).unwrap();
    let mut harness = Harness::with([0, 1, 2, 3].map(relay), |config| {
        // The source that hangs uses up all of this, and no event expires within it.
        config.query_timeout = std::time::Duration::from_millis(500);
        config.policy.events.rules = vec![EventRule::new(unwanted(), dropping())];
    });
    harness.ms = START_SECS * 1_000;
    harness.ask(query.clone());
    // A source is asked again if too many of its events are dropped.
    let mut pages = [const { Vec::new() }; 3];
    while let Some((&source, (_, filters))) = harness.fetches.first_key_value() {
        if source == 3 {
            harness.tick();
        } else {
            let page = naive::scan(&held(source), filters, None).into_iter().rev();
            let page: Vec<_> = page.map(|event| VERIFIED[number(event.id)].clone()).collect();
            if filters.iter().any(|filter| filter.search.is_some()) {
                pages[source as usize].push(Vec::from_iter(page.iter().map(VerifiedEvent::id)));
            }
            harness.answer(source, &page, FetchOutcome::Complete);
        }
    }
    let report = harness.take_report();
    harness.assert_idle();

    let mut all: Vec<_> = (0..3).flat_map(held).collect();
    all.retain(|event| query.filters.iter().any(|filter| naive::matches(filter, event)));
    all.retain(|e| !naive::matches(&unwanted(), e) && !naive::is_expired(e, EPOCH + START_SECS));
    // A ranking may leave out a newer version, and then nothing tells of it.
    if query.filters.iter().all(|filter| filter.search.is_some()) {
        all.retain(|event| pages.iter().flatten().any(|page| page.contains(&event.id)));
    }
    for beats in [naive::deletes, naive::replaces] {
        let rivals = all.clone();
        all.retain(|event| !rivals.iter().any(|rival| beats(rival, event)));
    }
    let found: Vec<_> = report.events.iter().map(|found| found.event.id()).collect();
    let asks = |filter: &&Filter| {
        filter.limit != Some(0) && !CompiledFilter::new(filter).matches_nothing()
    };
    let asked = Vec::from_iter(query.filters.iter().filter(asks));
    let mut expected = Vec::new();
    let is_ranked = asked.iter().all(|filter| filter.search.is_some());
    if is_ranked {
        // Each relay's first hit, and then each one's second.
        for id in
            (0..UNIVERSE.len()).flat_map(|n| pages.iter().flatten().filter_map(move |it| it.get(n)))
        {
            if all.iter().any(|event| event.id == *id) && !expected.contains(id) {
                expected.push(*id);
            }
        }
        let limits = asked.iter().map(|filter| filter.limit.unwrap_or(UNIVERSE.len())).sum();
        expected.truncate(query.limit.unwrap_or(limits).min(limits));
    } else {
        expected.extend(naive::scan(&all, &query.filters, query.limit).iter().map(|it| it.id));
    }
    prop_assert_eq!(found, expected);
    for found in &report.events {
        let id = found.event.id();
        let has_sent =
            |source| !is_ranked || pages[source as usize].iter().any(|page| page.contains(&id));
        let holders = (0..3).filter(|&source| holds(source, number(id)) && has_sent(source));
        prop_assert!(found.provenance.iter().map(|from| from.source.0).eq(holders));
    }
    let missing: Vec<_> = report.missing().map(|fetch| fetch.source.0).collect();
    prop_assert_eq!(missing, if report.datasets.is_empty() { vec![] } else { vec![3] });
    Ok(())
}

fn any_input() -> impl Strategy<Value = Input> {
    let request = || (0..4_u64).prop_map(RequestId);
    let attempt = || (1..40_u64).prop_map(AttemptId);
    let event = || (0..UNIVERSE.len()).prop_map(|n| VERIFIED[n].clone());
    let query = || vec(naive::any_filter(), 0..3).prop_map(Query::new);
    let outcome = prop_oneof![Just(FetchOutcome::Complete), Just(FetchOutcome::CutShort)];
    let route = |(source, is_replica): (u64, bool)| {
        if is_replica { relay(source).with_dataset("shared") } else { relay(source) }
    };
    prop_oneof![
        1 => Just(Input::Tick),
        2 => (request(), query()).prop_map(|(request, query)| Input::Query { request, query }),
        2 => (request(), query()).prop_map(|(request, query)| Input::Subscribe { request, query }),
        2 => (request(), event())
            .prop_map(|(request, event)| Input::publish(request, event)),
        2 => request().prop_map(|request| Input::Cancel { request }),
        8 => (attempt(), vec(event(), 0..20))
            .prop_map(|(attempt, events)| Answer::Events { attempt, events }.into()),
        4 => (0..4_u64, event())
            .prop_map(|(source, event)| Answer::Heard { source: SourceId(source), event }.into()),
        6 => (attempt(), outcome).prop_map(|(attempt, outcome)| Answer::Fetched { attempt, outcome }.into()),
        3 => attempt()
            .prop_map(|attempt| Answer::Published { attempt, outcome: PublishOutcome::Accepted }.into()),
        2 => attempt().prop_map(|attempt| Answer::Subscribed { attempt }.into()),
        2 => attempt().prop_map(|attempt| Answer::Lagged { attempt }.into()),
        3 => attempt().prop_map(|attempt| Answer::Failed { attempt, reason: Excerpt::new("down") }.into()),
        1 => vec((0..4_u64, any::<bool>()).prop_map(route), 0..4).prop_map(Input::SetRoutes),
    ]
}

proptest! {
    #![proptest_config(seeded(128))]

    #[test]
    fn one_filter_gives_what_a_scan_of_the_reachable_events_gives(
        masks in vec(0..16_u8, UNIVERSE.len()),
        filter in naive::any_filter(),
    ) {
        run(&masks, Query::new([filter]))?;
    }

    /// One filter's limit can keep from view what replaces or deletes another's event, so these
    /// ask for kinds that stand alone.
    #[test]
    fn several_filters_keep_their_own_limits_and_the_overall_one(
        masks in vec(0..16_u8, UNIVERSE.len()),
        mut filters in vec(naive::any_filter(), 2..4),
        limit in weighted(0.5, 0..12_usize),
    ) {
        for filter in &mut filters {
            filter.kinds = Some([Kind::TextNote, Kind::Reaction].into());
        }
        let mut query = Query::new(filters);
        query.limit = limit;
        run(&masks, query)?;
    }

    #[test]
    fn any_inputs_keep_the_invariants_and_leave_nothing_behind(
        steps in vec((0..400_u64, any_input()), 0..120),
    ) {
        let mut harness = Harness::with([0, 1, 2].map(relay), |config| {
            (config.max_requests, config.max_publishes) = (3, 1);
            (config.max_fetch_events, config.max_remembered_events) = (3, 4);
        });
        for (wait, input) in steps {
            harness.ms += wait;
            harness.send(input);
        }
        for request in (0..4).map(RequestId) {
            harness.send(Input::Cancel { request });
        }
        harness.assert_idle();
    }
}

#[cfg(feature = "serde")]
proptest! {
    #![proptest_config(seeded(8))]

    #[test]
    fn a_recording_replays_to_the_same_actions(inputs in vec(any_input(), 60)) {
        let [mut harness, mut replay] = [(); 2].map(|()| Harness::new([0, 1].map(relay)));
        for input in inputs {
            let recorded = serde_json::to_string(&(input.clone(), harness.send(input))).unwrap();
            let (input, actions): (Input, Vec<_>) = serde_json::from_str(&recorded).unwrap();
            prop_assert_eq!(replay.send(input), actions);
            harness.ms += 300;
            replay.ms += 300;
        }
    }
}
