//! The story of an event, in each machine.

use nostr_sansio::mesh::{Action, Admission, Config, Dialect, Input, Mesh, Verdict};
use nostr_sansio::nostr::nips::nip19::ToBech32;
use nostr_sansio::wire::compact::{Codec, Marker, Message, Offer};
use nostr_sansio::{LinkId, RequestId, VerifiedEvent};

use crate::scenes::{self, Recording, frame, hostile_event, token};
use common::stepper::step;
use common::{EPOCH, note};

/// The summary's lines, and the step of each line of the story below it.
fn why(trace: &str, event: &VerifiedEvent) -> (Vec<String>, Vec<usize>) {
    let run = step(trace, format!("why {}", &event.id().to_hex()[..8]));
    let (summary, story) = run.out.split_once("\n\n").unwrap_or_else(|| panic!("{run:?}"));
    let steps = story.lines().map(|line| line.split_whitespace().nth(1).unwrap().parse().unwrap());
    (summary.lines().skip(2).map(|line| line.trim().into()).collect(), steps.collect())
}

#[test]
fn it_tells_who_offered_who_was_asked_what_timed_out_and_who_was_blamed() {
    let (summary, steps) = why(&scenes::mesh().text, &hostile_event());
    let expected = [
        "offered by: peer 1 (step 5), peer 2 (step 6), peer 3 (step 8)",
        "asked: peer 1 (step 5), peer 2 (step 7), peer 3 (step 9)",
        "timed out: peer 1 (step 7)",
        "sent by: peer 2 (step 9), peer 3 (step 10)",
        "blamed: peer 2 (step 9)",
        "delivered: peer 3 (step 10)",
        "offered to: peer 4 (step 10)",
        "wanted by: peer 4 (step 11)",
        "sent to: peer 4 (step 11)",
    ];
    assert_eq!(summary, expected);
    assert_eq!(steps, [5, 5, 6, 7, 7, 8, 9, 9, 9, 10, 10, 10, 11, 11]);
}

#[test]
fn it_shows_the_pause_and_the_lost_link_that_kept_an_event_away() {
    let mut mesh = Recording::<Mesh>::new(Config::default());
    (1..=2).for_each(|peer| mesh.connect(peer, Dialect::Array));
    mesh.input(Input::PauseFetching);
    mesh.offer(1, &note(1));
    mesh.input(Input::LinkDown { link: LinkId(102) });
    mesh.input(Input::LinkDown { link: LinkId(101) });
    let (summary, steps) = why(&mesh.text, &note(1));
    let paused = "not asked: fetching is paused (step 3)";
    assert_eq!(summary, ["offered by: peer 1 (step 4)", paused, "not delivered in this trace"]);
    assert_eq!(steps, [3, 4, 6]);
}

#[test]
fn a_verdict_belongs_to_its_frame_and_not_to_a_publish_of_the_same_number() {
    for admission in [Admission::Delegated, Admission::Reviewed] {
        let mut config = Config::default();
        config.admission = admission;
        let mut mesh = Recording::<Mesh>::new(config);
        mesh.connect(1, Dialect::Array);
        mesh.offer(1, &note(1));
        let actions = mesh.receive(1, frame(&note(1)));
        let Action::Admit { request, .. } = actions[0] else { panic!("{actions:?}") };
        mesh.input(Input::Publish { request, event: note(2) });
        mesh.input(Input::Verdict { request, verdict: Verdict::Dismissed });
        assert_eq!(why(&mesh.text, &note(1)).1, [2, 2, 3, 3, 5]);
        assert_eq!(why(&mesh.text, &note(2)).1, [4, 4]);
        let shown = step(&mesh.text, "").out;
        let admit = shown.lines().find(|line| line.contains(" admit ")).unwrap();
        assert!(admit.contains(r#""note 1""#) && !admit.contains("verified"), "{admit}");
    }
}

#[test]
fn batches_and_forgeries_in_the_compact_dialect_are_followed() {
    let mut mesh = Recording::<Mesh>::new(Config::default());
    let encode = |message| Codec::default().encode(&message).unwrap();
    mesh.connect(1, Dialect::Array);
    mesh.receive(1, format!(r#"["CLOSE","{}"]"#, Marker::new(1 << 20)));
    mesh.receive(1, encode(Message::Offer((1..=6).map(|n| Offer::of(&note(n), 8)).collect())));
    mesh.receive(1, encode(Message::Event(note(6))));
    mesh.receive(1, encode(Message::DontHave(vec![note(5).id()])));
    let mut forged = encode(Message::Event(note(4))).to_vec();
    let signature = nostr_sansio::Event::from(&note(4)).sig.to_bytes();
    let start = forged.windows(signature.len()).position(|bytes| bytes == signature).unwrap();
    forged[start + 40] ^= 1;
    mesh.receive(1, forged);

    let ending = |n| {
        let (summary, _) = why(&mesh.text, &note(n));
        assert_eq!(summary[..2], ["offered by: peer 1 (step 3)", "asked: peer 1 (step 3)"]);
        summary[2..].join("; ")
    };
    assert_eq!(ending(6), "sent by: peer 1 (step 4); delivered: peer 1 (step 4)");
    let lacked = "lacked by: peer 1 (step 5); blamed: peer 1 (step 5); not delivered in this trace";
    assert_eq!(ending(5), lacked);
    assert!(ending(4).starts_with("sent by: peer 1 (step 6); blamed: peer 1 (step 6)"));
}

#[test]
fn a_providers_parts_may_use_the_same_link_number() {
    let (summary, _) = why(&scenes::provider().text, &note(1));
    let fetched = ["offered by: peer 9 (step 5)", "asked: peer 9 (step 5)"];
    assert_eq!(
        summary,
        [&fetched[..], &["sent by: peer 9 (step 6)", "stored: step 6", "sent to: link 5 (step 6)"]]
            .concat()
    );
}

#[test]
fn the_other_machines_have_stories_too() {
    let (summary, _) = why(&scenes::router().text, &note(1));
    assert_eq!(summary, ["sent by: source 1 (step 2)", "delivered: step 4"]);

    let (summary, steps) = why(&scenes::guard().text, &token(EPOCH));
    let claims = "claimed in: store (step 1), store (step 3)";
    assert_eq!(summary, [claims, "admitted: step 2", "rejected: step 4"]);
    assert_eq!(steps, [1, 1, 2, 2, 3, 3, 4, 4]);

    let (summary, steps) = why(&scenes::relay_client().text, &note(1));
    assert_eq!(
        summary,
        ["published here: ws://127.0.0.1:7777 (step 1)", "sent to: ws://127.0.0.1:7777 (step 2)"]
    );
    assert_eq!(steps, [1, 2, 3, 3]);

    let (summary, steps) = why(&scenes::relay_server().text, &note(1));
    assert_eq!(summary, ["sent by: link 5 (step 2)", "delivered: link 5 (step 2)"]);
    assert_eq!(steps, [2, 2, 3, 3]);
}

#[test]
fn an_event_is_named_by_a_note_id_or_by_enough_digits() {
    let mut mesh = Recording::<Mesh>::new(Config::default());
    for n in 0..100 {
        mesh.input(Input::Publish { request: RequestId(n), event: note(n) });
    }
    let id = note(1).id();
    let run =
        step(&mesh.text, format!("why {}\nwhy {}", id.to_bech32().unwrap(), &id.to_hex()[..1]));
    run.assert_shows(&[&format!("event {id}\n  published here: step 2\n")]);
    assert!(run.errors.contains("give more digits"), "{run:?}");
}
