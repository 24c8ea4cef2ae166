use alloc::vec::Vec;

use super::*;
use crate::mesh::action::Action;
use crate::mesh::clue::Basis;
use crate::mesh::testing::{Bench, ms, note};

/// Both ends of one connection.
struct Wire {
    bench: Bench,
    ours: Link,
    theirs: Link,
}

impl Wire {
    fn new(dialect: Dialect, upgrade: bool) -> Self {
        let (ours, theirs) = (Link::new(LinkId(1), dialect), Link::new(LinkId(1), dialect));
        let mut wire =
            Self { bench: Bench::new(Config { upgrade, ..Config::default() }), ours, theirs };
        for marker in wire.say(|link, out| link.greet(out)) {
            assert!(matches!(wire.hear(&marker), Ok(Message::Upgraded)));
            assert!(wire.ours.read(&wire.bench.config, &marker, |_| None).is_ok());
        }
        wire
    }

    fn each() -> impl Iterator<Item = Self> {
        [Dialect::Array, Dialect::Envelope]
            .into_iter()
            .flat_map(|d| [Self::new(d, false), Self::new(d, true)])
    }

    fn say(&mut self, say: impl FnOnce(&mut Link, &mut Out<'_>)) -> Vec<Bytes> {
        let actions = self.bench.step(|step| {
            say(&mut self.ours, &mut step.out);
            self.ours.flush(&mut step.out, Waiting::default());
        });
        let record = |action| match action {
            Action::Send { record, .. } => record,
            other => panic!("{other:?}"),
        };
        actions.into_iter().map(record).collect()
    }

    fn hear<'a>(&mut self, record: &'a [u8]) -> Result<Message<'a>, Offence> {
        self.theirs.read(&self.bench.config, record, |name| name.parse().ok())
    }

    fn offer(&mut self, count: usize, names: &[&str]) -> Vec<Bytes> {
        let event = note(1, &[]);
        self.say(|link, out| {
            (0..count).for_each(|_| {
                assert!(link.offer(
                    out,
                    names.iter().copied(),
                    Notice { event: &event, hops: 3, tree: None }
                ))
            })
        })
    }
}

#[test]
fn every_link_carries_an_offer_a_want_and_an_answer() {
    let event = note(1, &[]);
    for mut wire in Wire::each() {
        let offer = wire.offer(1, &["0"]).remove(0);
        let heard = match wire.hear(&offer).unwrap() {
            Message::Offer { inventory, fits: true, .. } => inventory,
            Message::Offers { mut offers, .. } => offers.next().unwrap().0.inventory,
            _ => panic!("not an offer"),
        };
        assert_eq!(heard, Inventory::of(&event, 3));

        let want = wire.say(|link, out| link.want(out, event.id())).remove(0);
        match wire.hear(&want).unwrap() {
            Message::Want(id) => assert_eq!(id, event.id()),
            Message::Wants(ids) => assert!(ids.iter().eq([event.id()])),
            _ => panic!("not a want"),
        }

        let answer = wire.say(|link, out| link.answer(out, "0", &event)).remove(0);
        let Ok(Message::Event(frame)) = wire.hear(&answer) else { panic!("not an event") };
        assert!(frame.may_answer && frame.id == event.id());
        assert_eq!(frame.read().unwrap().kind_and_size(), (event.kind(), event.size()));
    }
}

#[test]
fn a_link_that_is_not_upgraded_is_sent_nothing_that_it_has_no_word_for() {
    let event = note(1, &[]);
    for mut wire in Wire::each() {
        let records = wire.say(|link, out| {
            link.dont_have(event.id());
            link.lease(out, Source::Author(event.author()), Duration::from_secs(1));
            link.sync_reply(out, 1, &[]);
            link.end_replay(out, "0", false);
        });
        assert_eq!(records.len(), if wire.ours.is_upgraded() { 4 } else { 0 });
    }
}

#[test]
fn an_offer_shows_its_subscription_only_if_just_one_is_open() {
    let mut wire = Wire::new(Dialect::Array, false);
    let mut basis = |names: &[&str]| {
        let record = wire.offer(1, names).remove(0);
        match wire.hear(&record) {
            Ok(Message::Offer { basis, .. }) => Some(basis),
            _ => None,
        }
    };
    assert_eq!(basis(&["closed", "7"]), Some(Basis::Subscription(7)));
    assert_eq!(basis(&["6", "7"]), Some(Basis::Unknown));
    assert_eq!(basis(&["closed"]), None);
}

#[test]
fn overdue_credit_is_chased_ever_more_slowly_and_the_lost_offers_are_counted() {
    let mut wire = Wire::new(Dialect::Array, true);
    wire.offer(64, &[]);
    wire.say(Link::chase_credit);
    assert_eq!(wire.ours.next_deadline(&wire.bench.config, Waiting::default()), None);

    let arrived = wire.offer(10, &[]).remove(0);
    assert!(wire.hear(&arrived).is_ok() && wire.say(Link::chase_credit).is_empty());
    for (due, lost) in [(1_500, 64), (4_500, 0), (10_500, 0), (22_500, 0), (34_500, 0)] {
        assert_eq!(wire.ours.next_deadline(&wire.bench.config, Waiting::default()), Some(ms(due)));
        wire.bench.now = ms(due);
        let count = wire.say(Link::chase_credit).remove(0);
        assert!(matches!(wire.hear(&count), Ok(Message::Lost(offers)) if offers == lost));
    }
    core::mem::swap(&mut wire.ours, &mut wire.theirs);
    let credit = wire.say(|link, out| link.renew_credit(out, Waiting::default())).remove(0);
    assert!(matches!(wire.hear(&credit), Ok(Message::Credit { unsettled: 0 })));
    assert_eq!(wire.theirs.next_deadline(&wire.bench.config, Waiting::default()), None);
}

#[test]
fn a_count_buys_no_more_than_the_credit_that_was_granted() {
    let mut wire = Wire::new(Dialect::Array, true);
    assert!(matches!(wire.hear(&compact::count(u64::MAX)), Ok(Message::Lost(256))));
    let offer = wire.offer(1, &[]).remove(0);
    assert!(matches!(wire.hear(&offer), Err(Offence::OutOfTurn)));
    assert!(matches!(wire.hear(&[0xF1, 1, 2]), Ok(Message::Nothing)));
}
