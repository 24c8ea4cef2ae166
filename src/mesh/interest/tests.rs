use alloc::string::{String, ToString};
use alloc::{format, vec};

use nostr::key::PublicKey;

use super::split::split;
use super::*;
use crate::filter::SubscribeError;
use crate::mesh::testing::{Bench, filter, ms, note, salt};

fn wanting(standing: &[&str]) -> (Bench, Interests) {
    let config =
        Config { filters: standing.iter().map(|json| filter(json)).collect(), ..Config::default() };
    let interests = Interests::new(&config, salt()).unwrap();
    (Bench::new(config), interests)
}

fn clue(event: &VerifiedEvent, basis: Basis) -> Clue {
    Clue { id: event.id(), kind: event.kind().as_u16(), basis }
}

#[test]
fn the_pieces_of_a_filter_cover_every_combination_of_its_values_once() {
    let authors = (0..20).map(|n| PublicKey::from_byte_array([n; 32]));
    let whole =
        Filter::new().authors(authors).hashtags((0..30).map(|n| format!("{n:064}"))).limit(5);
    let topics = |filter: &Filter| filter.generic_tags.values().next().unwrap().clone();
    let size = |filter: &Filter| filter.authors.as_ref().unwrap().len() + topics(filter).len();
    let pieces = split(whole.clone(), 64, |filter| size(filter) <= 15).unwrap();
    assert!(pieces.iter().all(|piece| size(piece) <= 15 && piece.limit == Some(5)));
    for (author, topic) in
        whole.authors.iter().flatten().flat_map(|a| topics(&whole).into_iter().map(move |t| (a, t)))
    {
        let holds = |piece: &&Filter| {
            piece.authors.as_ref().unwrap().contains(author) && topics(piece).contains(&topic)
        };
        assert_eq!(pieces.iter().filter(holds).count(), 1);
    }
    assert_eq!(
        split(whole.clone(), 4, |filter| size(filter) <= 15),
        Err(SubscribeError::TooCostly)
    );
    assert_eq!(split(whole, 64, |_| false), Err(SubscribeError::TooLarge));
}

#[test]
fn a_sketch_never_misses_a_match_and_rules_out_most_else() {
    let long = "a topic whose first fifteen bytes it shares";
    let many: Vec<String> = (0..7).map(|n| n.to_string()).collect();
    let many: Vec<&str> = many.iter().map(String::as_str).collect();
    for (topics, json, may_match) in [
        (&["a", "b"][..], r##"{"#t":["b","c"],"kinds":[1]}"##, true),
        (&["a", "b"], r##"{"#t":["ab","c"]}"##, false),
        (&["a"], r##"{"#e":["a"]}"##, false),
        (&["a"], r#"{"kinds":[7]}"#, false),
        (&["a"], r#"{"until":5}"#, false),
        (&["a"], r#"{"search":"anything"}"#, true),
        (&[long], r##"{"#t":["a","a topic whose first and last differ","z"]}"##, true),
        (&many, r##"{"#t":["6"]}"##, true),
    ] {
        let (event, filter) = (note(1, topics), crate::filter::CompiledFilter::new(&filter(json)));
        assert_eq!(
            Sketch::of(event.as_unverified()).may_match(event.id(), &filter),
            may_match,
            "{json}"
        );
        assert!(may_match || !filter.matches(&event));
    }
}

#[test]
fn a_delivered_event_is_wanted_again_only_for_a_query_that_has_not_seen_it() {
    let ((mut bench, mut interests), event) = (wanting(&["{}"]), note(1, &[]));
    let offer = clue(&event, Basis::Unknown);
    interests.note_delivered(ms(0), event.id());
    bench.step(|step| {
        interests.open(step, Purpose::Subscription(RequestId(1)), vec![Filter::new()])
    });
    assert!(!interests.wants(&offer));
    for request in [RequestId(2), RequestId(3)] {
        bench.step(|step| interests.open(step, Purpose::Query(request), vec![Filter::new(); 5]));
        assert!(interests.wants(&offer) && !interests.is_news(&event));
        let answers =
            bench.step(|step| (0..2).for_each(|_| _ = interests.answer(step, PeerId(9), &event)));
        assert_eq!(answers, [Action::Answer { request, peer: PeerId(9), event: event.clone() }]);
        assert!(!interests.wants(&offer));
    }
}

#[test]
fn a_cancel_excuses_only_what_it_may_have_taken_away() {
    let (mut bench, mut interests) = wanting(&[r#"{"kinds":[7]}"#]);
    bench.now = ms(1_000);
    bench.step(|step| {
        interests.open(
            step,
            Purpose::Subscription(RequestId(1)),
            vec![filter(r#"{"kinds":[1,7]}"#)],
        );
        interests.open(
            step,
            Purpose::Subscription(RequestId(2)),
            vec![filter(r#"{"kinds":[1,3]}"#)],
        );
        interests.cancel(step, RequestId(1));
    });
    let is_excused = |kind, basis, made_at| {
        let clue = Clue { kind, ..clue(&note(1, &[]), basis) };
        interests.has_cancelled(&bench.config, &clue, ms(made_at))
    };
    assert!(is_excused(1, Basis::Unknown, 500) && is_excused(1, Basis::Unknown, 9_000));
    assert!(!is_excused(1, Basis::Unknown, 9_001), "it cannot have crossed the CLOSE");
    assert!(!is_excused(3, Basis::Unknown, 500), "the closed one did not match");
    assert!(!is_excused(7, Basis::Unknown, 500), "the standing one still matches");
    assert!(
        is_excused(1, Basis::Subscription(1), 500) && !is_excused(1, Basis::Subscription(2), 500)
    );
}
