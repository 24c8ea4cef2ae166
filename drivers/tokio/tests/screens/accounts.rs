//! Logging in and out, slow and unwilling signers, and whom a relay learns of.

use std::collections::BTreeSet;
use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use futures_util::future::BoxFuture;
use nostr_sansio::sim::clients::{Condition, Guard, Writers};
use nostr_sansio_tokio::prelude::*;

use crate::rig::{DAY, Rig, Screen, ids, key, keys, wait};

/// Person 0's signer on another device.
#[derive(Clone, Debug, Default)]
struct Remote {
    seconds: u64,
    declines: bool,
    asked: Arc<AtomicUsize>,
}

impl AsyncGetPublicKey for Remote {
    type Error = io::Error;

    fn get_public_key_async(&self) -> BoxFuture<'_, io::Result<PublicKey>> {
        Box::pin(async { Ok(key(0)) })
    }
}

impl AsyncSignEvent for Remote {
    type Error = io::Error;

    fn sign_event_async(&self, event: UnsignedEvent) -> BoxFuture<'_, io::Result<Event>> {
        Box::pin(async {
            self.asked.fetch_add(1, Ordering::Relaxed);
            wait(self.seconds).await;
            if self.declines {
                return Err(io::Error::other("the user has declined"));
            }
            Ok(keys(0).sign_event(event).unwrap())
        })
    }
}

/// Leaves a message for someone at a relay, which shows it only after `AUTH`.
fn leave_message(rig: &Rig, relay: u64, person: u64) -> VerifiedEvent {
    rig.habits(relay, |habits| (habits.guard, habits.guards_wraps) = (Guard::Refuses, true));
    let wrap =
        rig.old(9, DAY, EventBuilder::new(Kind::GiftWrap, "").tag(Tag::public_key(key(person))));
    rig.stock(relay, [wrap.clone()]);
    wrap
}

fn inbox(node: &Node, person: u64) -> Screen {
    Screen::new(node, Filter::new().kind(Kind::GiftWrap).pubkey(key(person)))
}

fn each_alone(people: &[u64]) -> Vec<BTreeSet<PublicKey>> {
    people.iter().map(|person| [key(*person)].into()).collect()
}

#[tokio::test(start_paused = true)]
async fn accounts_come_and_go_and_never_share_a_connection() {
    let rig = Rig::new();
    let messages = [0, 1].map(|person| leave_message(&rig, 0, person));
    let node = rig.node([0]).await;
    let mut screens = [0, 1].map(|person| inbox(&node, person));
    for screen in &mut screens {
        assert!(!screen.caught_up().await.is_complete() && screen.shown.is_empty());
    }
    for (person, screen) in screens.iter_mut().enumerate() {
        node.add_account(keys(person as u64)).await.unwrap();
        screen.watch(5).await;
        assert_eq!(screen.ids(), ids([&messages[person]]));
    }
    assert_eq!(rig.logins(0), each_alone(&[0, 1]));

    node.remove_account(key(0));
    wait(5).await;
    for (person, shown) in [(0, 1), (1, 2)] {
        let draft = EventBuilder::new(Kind::GiftWrap, "").tag(Tag::public_key(key(person)));
        rig.post(0, &rig.fresh(9, draft));
        screens[person as usize].watch(60).await;
        assert_eq!(screens[person as usize].shown.len(), shown);
    }
    assert_eq!(rig.logins(0), []);
}

#[tokio::test(start_paused = true)]
async fn a_signer_has_minutes() {
    for seconds in [12, 200] {
        let rig = Rig::new();
        let message = leave_message(&rig, 0, 0);
        rig.habits(0, |habits| habits.writers = Writers::Members(vec![key(0)]));
        let signer = Remote { seconds, ..Remote::default() };
        let node = rig.builder([0]).signer(signer.clone()).start().await.unwrap();
        let mut screen = inbox(&node, 0);
        assert!(node.publish(rig.note(0, 5)).await.unwrap().is_queued());
        screen.caught_up().await;
        screen.watch(seconds + 65).await;
        assert_eq!((screen.ids(), rig.stored(0, Kind::TextNote).len()), (ids([&message]), 1));
        assert_eq!(signer.asked.load(Ordering::Relaxed), 1);
    }
}

#[tokio::test(start_paused = true)]
async fn a_refusal_is_remembered_until_the_account_is_added_again() {
    let rig = Rig::new();
    let message = leave_message(&rig, 0, 0);
    let (node, signer) = (rig.node([0]).await, Remote { declines: true, ..Remote::default() });
    node.add_account(signer.clone()).await.unwrap();
    let mut screen = inbox(&node, 0);
    screen.caught_up().await;
    for condition in [Condition::Down, Condition::Up].repeat(5) {
        rig.set(0, condition);
        screen.watch(180).await;
    }
    assert_eq!((signer.asked.load(Ordering::Relaxed), screen.shown.len()), (1, 0));

    node.add_account(Remote::default()).await.unwrap();
    screen.watch(10).await;
    assert_eq!(screen.ids(), ids([&message]));
}

#[tokio::test(start_paused = true)]
async fn the_account_is_shown_to_its_own_listed_relays_and_not_to_a_strangers() {
    let rig = Rig::new();
    let message = leave_message(&rig, 1, 0);
    rig.stock(0, [rig.inbox_at(0, 1), rig.writes_at(0, &[2]), rig.writes_at(5, &[3])]);
    [2, 3].into_iter().for_each(|at| rig.habits(at, |it| it.writers = Writers::Authenticated));
    let node = rig.routed([0]).await;
    node.add_account(keys(0)).await.unwrap();
    let mut screen = inbox(&node, 0);
    assert!(screen.caught_up().await.is_complete());
    assert_eq!(screen.ids(), ids([&message]));

    let mention = EventBuilder::new(Kind::TextNote, "").tag(Tag::public_key(key(5)));
    node.publish(rig.fresh(0, mention)).await.unwrap();
    wait(60).await;
    assert_eq!([2, 3].map(|relay| rig.stored(relay, Kind::TextNote).len()), [1, 0]);
    assert_eq!([1, 2, 3].map(|at| rig.logins(at)), [each_alone(&[0]), each_alone(&[0]), vec![]]);
}

#[tokio::test(start_paused = true)]
async fn a_policy_can_keep_the_account_from_every_relay() {
    let rig = Rig::new();
    leave_message(&rig, 0, 0);
    let node = rig.builder([0]).signer(keys(0)).start().await.unwrap();
    node.change_policy(|policy| policy.auth.push(AuthRule::new(Identity::Nobody)));
    // To mute somebody must not undo that.
    node.change_policy(|policy| policy.set_muted([Keys::generate().public_key()]));
    assert!(!inbox(&node, 0).caught_up().await.is_complete());
    assert_eq!(rig.logins(0), []);
}
