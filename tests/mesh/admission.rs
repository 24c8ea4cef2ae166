//! Delegated verdicts, and the inputs that take a verified event.

use nostr_sansio::VerifiedEvent;
use nostr_sansio::mesh::{Admission, Config, Input, Verdict};

use crate::harness::*;
use common::note;

/// A and B have offered the first note, and A has been asked.
fn delegating() -> [Node; 2] {
    Node::each(config(|c| c.admission = Admission::Delegated), &[A, B]).map(|mut node| {
        for peer in [A, B] {
            node.offer(peer, &note(1));
        }
        node
    })
}

fn answer(node: &mut Node, verdict: Verdict) -> String {
    node.input(Input::Verdict { request: node.admits.last().unwrap().0, verdict })
}

fn verify(node: &mut Node) -> String {
    answer(node, VerifiedEvent::from_json(&node.admits.last().unwrap().1).into())
}

#[test]
fn nothing_happens_until_the_verdict_and_it_counts_once() {
    for mut node in delegating() {
        assert_eq!(node.frame(A, &note(1)), "admit e1 from A");
        assert_eq!([node.wait(5_000), answer(&mut node, Verdict::Verified(note(2)))], ["", ""]);
        assert_eq!([verify(&mut node), verify(&mut node)], ["deliver e1 from A", ""]);
        assert_eq!(node.seen(A).valid_frames, 1);
    }
}

#[test]
fn an_invalid_verdict_charges_the_sender_and_moves_on() {
    for mut node in delegating() {
        assert_eq!(node.frame_as(A, &note(1), &forged(&note(1))), "admit e1 from A");
        assert_eq!(verify(&mut node), "blame A: BadRecord(Event(BadSignature)); want e1 from B");
    }
}

#[test]
fn a_dismissal_scores_nobody_and_leaves_late_answers_harmless() {
    for mut node in delegating() {
        node.wait(600);
        node.frame(B, &note(1));
        assert_eq!(answer(&mut node, Verdict::Dismissed), "");
        assert_eq!(node.clone().wait(200_000), "");
        assert_eq!([node.frame(A, &note(1)), node.offer(B, &note(1))], ["", ""]);
        assert_eq!((node.seen(A).samples, node.seen(B).samples), (0, 0));
        assert_eq!(node.state().cached_events, 0);
    }
}

#[test]
fn other_content_under_a_real_id_never_reaches_the_embedder() {
    for mut node in delegating() {
        let log = node.frame_as(A, &note(1), &note(1).as_json().replace("note 1", "spam 1"));
        assert_eq!(log, "blame A: BadRecord(Event(WrongId)); want e1 from B");
    }
}

#[test]
fn a_verdict_is_waited_for_only_so_long() {
    for mut node in delegating() {
        node.frame(A, &note(1));
        assert_eq!(node.wait(10_000), "gap A: 1 NoVerdict; want e1 from B");
        assert_eq!(verify(&mut node), "");
    }
}

#[test]
fn a_verified_frame_needs_no_verdict_but_keeps_the_rules() {
    for mut node in delegating() {
        let frame = Input::Frame { link: node.link(A), event: note(1) };
        assert_eq!(node.input(frame), "deliver e1 from A");
    }
    for mut node in Node::each(Config::default(), &[M]) {
        node.offer_as(M, &note(1), |offer| offer.kind = 7.into());
        let frame = Input::Frame { link: node.link(M), event: note(1) };
        assert_eq!(node.input(frame), "blame M: NotAsAnnounced");
    }
}
