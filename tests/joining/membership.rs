//! Which links a node keeps.

use std::collections::BTreeSet;

use nostr_sansio::Seed;
use nostr_sansio::membership::{Config, Input, Membership, Reason};

use crate::node::*;
use crate::secret;
use common::public_key;

#[test]
fn one_address_leads_to_the_target_degree_and_a_lost_link_is_replaced() {
    let (mut node, first) = Node::joined_through(contact(1));
    node.hear(first, ANSWER, &node.adverts(2..30));
    node.welcome_all();
    assert_eq!(node.outbound().len(), 8);
    node.tell(Input::Closed { link: first });
    node.welcome_all();
    assert_eq!(node.outbound().len(), 8);
    assert!(!node.outbound().contains(&contact(1)));
}

#[test]
fn a_group_gets_one_outbound_link_however_many_keys_it_has() {
    let groups = [
        ["50.1.1.1:1", "50.1.200.9:2", "[::ffff:50.1.3.3]:3"],
        ["[2a00:1::1]:1", "[2a00:1:ffff::2]:2", "[2a00:1:7::]:3"],
    ];
    let mut node = Node::new(0, |config| {
        config.join = (1..).zip(groups.as_flattened()).map(|(n, address)| at(n, address)).collect();
    });
    node.welcome_all();
    assert_eq!(node.outbound().len(), 2);
}

#[test]
fn a_dead_contact_is_retried_ever_more_slowly_and_never_given_up() {
    let mut node = Node::new(0, |config| config.join = vec![contact(1), contact(0)]);
    let dials = node.refuse_until(3_600_000);
    assert!(dials.iter().all(|(_, dialled)| *dialled == contact(1)), "its own key is left out");
    let waits: Vec<_> = dials.windows(2).map(|pair| pair[1].0 - pair[0].0).collect();
    assert!((500..=1_000).contains(&waits[0]) && (8_000..=16_000).contains(&waits[4]), "{waits:?}");
    assert!(waits[6..].iter().all(|wait| (30_000..=225_000).contains(wait)), "{waits:?}");
    assert!(dials.last().unwrap().0 > 3_375_000);
}

#[test]
fn dials_that_hang_are_soon_joined_by_others_and_then_given_up() {
    let (mut node, first) = Node::joined_through(contact(1));
    node.hear(first, ANSWER, &node.adverts(2..34));
    assert_eq!(node.dials.len(), 7);
    node.step(1_000);
    assert_eq!((node.ms, node.dials.len()), (1_000, 21));
    while node.ms < 5_000 {
        node.step(5_000);
    }
    assert_eq!(node.closed.iter().filter(|(_, reason)| *reason == Reason::TimedOut).count(), 7);
}

#[test]
fn when_both_dial_at_once_both_keep_the_link_of_the_smaller_key() {
    for (us, them) in [(1, 2), (2, 1)] {
        let mut node = Node::new(us, |config| config.join = vec![contact(them)]);
        let (ours, _) = node.dials.remove(0);
        node.open(ours, &[]);
        let theirs = node.accept(contact(them));
        node.hear(theirs, JOIN, &[]);
        let keeps_ours = public_key(us) < public_key(them);
        node.hear(ours, if keeps_ours { WELCOME } else { DECLINE }, &[]);
        let kept: Vec<_> = node.membership.neighbours().map(|neighbour| neighbour.link).collect();
        assert_eq!(kept, [if keeps_ours { ours } else { theirs }]);
        assert_eq!(node.has_sent(theirs, DECLINE), keeps_ours);
    }
}

#[test]
fn a_probe_leaves_a_neighbours_link_alone_and_a_new_join_replaces_it() {
    let mut node = Node::new(0, |_| {});
    let old = node.accept(contact(1));
    node.hear(old, JOIN, &[]);
    let new = node.accept(contact(1));
    assert_eq!(node.closed, []);
    node.hear(new, JOIN, &[]);
    assert_eq!(node.closed, [(old, Reason::Duplicate)]);
}

#[test]
fn a_crowd_from_one_group_pushes_out_only_itself_and_a_full_node_still_answers() {
    let mut node = Node::new(0, |config| (config.max_inbound, config.outbound) = (32, 1));
    let crowd = |n: u64| at(n, &format!("50.1.{}.{}:9", n / 256, n % 256));
    for from in (100..140).map(crowd).chain((1..=20).map(contact)).chain((140..300).map(crowd)) {
        let link = node.accept(from);
        node.hear(link, JOIN, &[]);
    }
    let kept: BTreeSet<_> = node.membership.neighbours().map(|neighbour| neighbour.key).collect();
    assert!(kept.len() == 32 && (1..=20).all(|n| kept.contains(&public_key(n))));

    node.refuse_until(5_000);
    let declined = node.accept(crowd(300));
    node.hear(declined, JOIN, &node.adverts([300]));
    assert!(node.has_sent(declined, DECLINE));
    node.welcome_all();
    assert_eq!(node.answer(contact(21)).len(), 1);
}

#[test]
fn a_hostile_peer_is_dropped_and_kept_out_for_a_time() {
    let (mut node, first) = Node::joined_through(contact(1));
    node.tell(Input::Hostile { key: public_key(1) });
    let again = node.accept(contact(1));
    assert_eq!(node.closed, [(first, Reason::Hostile), (again, Reason::Hostile)]);
    assert_eq!(node.refuse_until(600_000), [(600_000, contact(1))]);
}

#[test]
fn a_message_out_of_turn_ends_the_link_and_one_from_a_later_release_does_not() {
    let bad: [&[u8]; 6] = [b"", b"\x02", b"\x04", b"\x05", b"\x00\x00\x09short", b"\x00\0\0\0\0"];
    for bytes in bad {
        let mut node = Node::new(0, |_| {});
        let link = node.accept(contact(1));
        node.tell(Input::Received { link, bytes: "\x7fanything".into() });
        node.tell(Input::Received { link, bytes: "\x01a lane".into() });
        assert!(node.closed.is_empty() && node.has_sent(link, ANSWER));
        node.tell(Input::Received { link, bytes: bytes.into() });
        assert_eq!(node.closed, [(link, Reason::Violation)], "{bytes:?}");
    }
}

#[test]
fn asking_without_end_gets_empty_answers_and_then_none() {
    let mut node = Node::new(0, |config| config.join = vec![contact(1)]);
    node.welcome_all();
    let link = node.accept(contact(2));
    (0..100).for_each(|_| node.hear(link, ASK, &[]));
    let full = node.sent.iter().filter(|(_, bytes)| bytes[0] == ANSWER && bytes.len() > 1);
    assert_eq!(full.count(), 6);
    assert_eq!(node.closed, [(link, Reason::Violation)]);
}

#[test]
fn a_wildcard_is_not_advertised_and_cannot_be_asked_for() {
    let mut config = Config::default();
    config.listen = "0.0.0.0:7368".parse().ok();
    assert_eq!(config.advertised(), []);
    config.advertise = vec!["[::]:7368".parse().unwrap()];
    let error = Membership::new(config, &secret(0), Seed::insecure(0)).unwrap_err();
    assert_eq!(error.field(), "advertise");
}
