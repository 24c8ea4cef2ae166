//! Which links a node keeps for its lanes, and what it says that it carries.

use std::collections::BTreeSet;

use nostr_sansio::filter::{Lanes, Shards, Topic};
use nostr_sansio::membership::{Advert, Carry, Input, Reason, Snapshot};
use nostr_sansio::{Bytes, LinkId};

use crate::carrying::topic;
use crate::node::*;
use common::{EPOCH, event, public_key};

const QUARTERS: [&str; 4] =
    ["ffff000000000000", "0000ffff00000000", "00000000ffff0000", "000000000000ffff"];
const NOBODY: &str = "0000000000000000";

/// Nodes 100 to 499 carry a shard, by the hundred. Those from 500 are in one topic, and others are leaves.
fn lanes_of(n: u64) -> Vec<String> {
    let shards = (100..500).contains(&n).then(|| QUARTERS[n as usize / 100 - 1]);
    let topics = (n >= 500).then(|| topic("chat").to_string());
    [shards.unwrap_or(NOBODY), NOBODY].map(String::from).into_iter().chain(topics).collect()
}

fn quarter(index: usize) -> Shards {
    serde_json::from_value(QUARTERS[index].into()).unwrap()
}

fn advert(n: u64) -> String {
    let (expiry, address, lanes) =
        ((EPOCH + 3_600).to_string(), contact(n).address.to_string(), lanes_of(n));
    let lanes = Vec::from_iter(["lanes"].into_iter().chain(lanes.iter().map(String::as_str)));
    let tags: [&[&str]; 4] =
        [&["d", "nostr-sansio/advert/1"], &["expiration", &expiry], &["addr", &address], &lanes];
    event(n, 30_078, EPOCH, &tags, "").as_json().into()
}

fn words(kind: u8, hex: &[String]) -> Bytes {
    let words = hex.iter().flat_map(|word| u64::from_str_radix(word, 16).unwrap().to_be_bytes());
    [kind].into_iter().chain(words).collect()
}

fn number(contact: nostr_sansio::membership::Contact) -> u64 {
    let std::net::IpAddr::V4(ip) = contact.address.ip() else { unreachable!() };
    u64::from(ip.octets()[0] - 11) * 256 + u64::from(ip.octets()[1])
}

impl Node {
    /// It has joined through the leaf 1, which has named these others, and all have let it in.
    fn among(carry: Carry, others: impl IntoIterator<Item = u64>) -> Self {
        let mut node = Self::new(0, |config| {
            (config.join, config.carry, config.outbound) = (vec![contact(1)], carry, 1);
        });
        node.admit_all(&Vec::from_iter(others.into_iter().map(advert)));
        node
    }

    /// Lets every dial through. Those that are asked for adverts give these.
    fn admit_all(&mut self, answer: &[String]) {
        while let Some((link, dialled)) = self.dials.pop() {
            self.tell(Input::Connected { link });
            self.tell(Input::Received { link, bytes: words(LANES, &lanes_of(number(dialled))) });
            self.hear(link, HELLO, &[advert(number(dialled))]);
            if self.has_sent(link, ASK) {
                self.hear(link, ANSWER, answer);
            }
            if self.has_sent(link, JOIN) {
                self.hear(link, WELCOME, &[]);
            }
        }
    }

    /// How many outbound links go into each shard, and then into the topic.
    fn spread(&self) -> [usize; 5] {
        let hundreds = Vec::from_iter(self.outbound().into_iter().map(|to| number(to) / 100));
        [1, 2, 3, 4, 5].map(|lane| hundreds.iter().filter(|hundred| **hundred == lane).count())
    }

    fn last_find(&self) -> (LinkId, Bytes) {
        self.sent.iter().rfind(|(_, bytes)| bytes[0] == FIND).unwrap().clone()
    }
}

fn carriers(each: u64) -> impl Iterator<Item = u64> {
    (1..=4).flat_map(move |hundred| (0..each).map(move |n| hundred * 100 + n))
}

fn chat() -> Vec<Topic> {
    vec![topic("chat")]
}

#[test]
fn a_leafs_links_follow_its_subscriptions_and_its_publishes() {
    let mut node = Node::among(Carry::None, carriers(6).chain(500..505));
    assert_eq!((node.spread(), node.outbound().len()), ([1, 1, 1, 1, 0], 4));
    assert_eq!((node.plan.carried, &node.plan.covered), (Shards::NONE, &Lanes::ALL));

    node.tell(Input::Wanted(Lanes::new(quarter(1), chat())));
    node.tell(Input::Published(Lanes::new(quarter(3), vec![])));
    node.admit_all(&[]);
    assert_eq!(node.spread(), [1, 3, 1, 3, 3]);

    node.tell(Input::Wanted(Lanes::default()));
    while node.ms < 470_000 {
        node.step(470_000);
        node.admit_all(&[]);
    }
    assert_eq!(node.spread(), [1, 1, 1, 1, 0]);
}

#[test]
fn a_lane_that_the_book_cannot_fill_is_asked_for_and_the_answer_adds_to_the_book() {
    let mut node = Node::among(Carry::None, carriers(1));
    node.tell(Input::Wanted(Lanes::new(Shards::NONE, chat())));
    node.step(500);
    let (link, find) = node.last_find();
    assert_eq!((find, &node.plan.covered.topics), (words(FIND, &lanes_of(500)), &vec![]));
    node.hear(link, ANSWER, &[advert(500)]);
    node.admit_all(&[]);
    assert_eq!((node.spread(), &node.plan.covered.topics), ([1; 5], &chat()));
}

#[test]
fn a_search_is_answered_with_that_lanes_members_alone() {
    let mut node = Node::among(Carry::None, carriers(1).chain([500, 501]));
    node.tell(Input::Wanted(Lanes::new(Shards::NONE, chat())));
    node.admit_all(&[]);
    let link = node.accept(contact(2));
    node.tell(Input::Received { link, bytes: words(FIND, &lanes_of(500)) });
    let found = node.answer_on(link);
    let keys = BTreeSet::from_iter(found.iter().map(|advert| advert.event().author()));
    assert_eq!(keys, [500, 501].map(public_key).into());
    assert_eq!(Advert::lanes(&found[0]), &Lanes::new(Shards::NONE, chat()));
}

#[test]
fn a_carrier_stands_in_for_a_shard_until_it_has_three_carriers_and_a_leaf_never_does() {
    let own = (0..4).find(|index| quarter(*index).contains(Shards::of(&public_key(0)))).unwrap();
    let short = (own + 1) % 4;
    let first = (short as u64 + 1) * 100;
    for carry in [Carry::Shard, Carry::None] {
        let carried = |shards| if carry == Carry::Shard { shards } else { Shards::NONE };
        let mut node = Node::among(carry, carriers(4).filter(|n| ![first, first + 1].contains(n)));
        assert_eq!(node.plan.carried, carried(quarter(own)));
        while node.ms < 3_000 {
            node.step(3_000);
        }
        assert_eq!(node.plan.carried, carried(quarter(own) | quarter(short)));

        let link = node.accept(contact(first));
        node.tell(Input::Received { link, bytes: words(LANES, &lanes_of(first)) });
        node.hear(link, JOIN, &[]);
        assert_eq!(node.plan.carried, carried(quarter(own)));
    }
}

#[test]
fn a_publisher_seeks_a_topics_members_only_where_its_shard_lacks_carriers() {
    for (each, links) in [(3, 0), (0, 2)] {
        let mut node = Node::among(Carry::None, carriers(each).chain(500..505));
        node.tell(Input::Published(Lanes::new(quarter(0), chat())));
        node.admit_all(&[]);
        assert_eq!(node.spread()[4], links);
    }
}

#[test]
fn a_silent_link_is_replaced_once_there_is_another_and_the_two_oldest_stay() {
    let mut node = Node::among(Carry::None, carriers(8));
    node.tell(Input::Wanted(Lanes::new(Shards::ALL, vec![])));
    node.admit_all(&[]);
    let before = node.outbound();
    let events = Vec::from_iter((0..16).map(|n| Lanes::new(quarter(n % 4), vec![])));
    let heard = Vec::from_iter(before[6..].iter().map(|contact| contact.key));
    let audit = Input::Audit { events, heard };
    node.tell(audit.clone());
    assert_eq!(node.dials, [], "the first covers a time in which the links were not up");
    node.tell(audit);
    assert_eq!((node.dials.len(), node.outbound()), (6, before.clone()));

    node.admit_all(&[]);
    let gone = Vec::from_iter(before.iter().filter(|old| !node.outbound().contains(old)).copied());
    assert_eq!(gone, before[2..6]);
    assert_eq!(node.closed.iter().filter(|(_, reason)| *reason == Reason::Silent).count(), 4);
}

#[test]
fn a_saved_book_remembers_who_carries_which_shard() {
    let book = Node::among(Carry::None, carriers(1).chain(2..28)).membership.export().encode();
    let mut node = Node::new(0, |config| (config.carry, config.outbound) = (Carry::None, 1));
    node.tell(Input::Restore(Snapshot::decode(book).unwrap()));
    assert!(node.dials.iter().map(|(_, dialled)| number(*dialled)).eq(carriers(1)));
}
