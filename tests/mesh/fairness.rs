//! Who goes first, and who is shed, when not everything fits.

use nostr_sansio::mesh::{Config, Input};
use nostr_sansio::{LinkId, VerifiedEvent};

use crate::harness::config;
use crate::pair::Net;
use common::*;

const SPAMMER: u64 = 1;
const HONEST: u64 = 0;

type Spam = fn(u64) -> VerifiedEvent;

fn sized(author: u64, n: u64, bytes: usize) -> VerifiedEvent {
    event(author, 1, EPOCH, &[], &format!("{n} {}", ".".repeat(bytes)))
}

fn place(net: &Net, event: &VerifiedEvent) -> usize {
    net.delivered(1).iter().position(|id| *id == event.id()).unwrap()
}

/// One author's flood, and one with a new key for each event, against which the honest author is favoured.
fn floods(change: fn(&mut Config)) -> [(Net, Spam); 2] {
    let mut favouring = Net::pair([config(change), config(change)]);
    (0..2).for_each(|n| favouring.input(n, Input::Favour { authors: [public_key(HONEST)].into() }));
    [
        (Net::pair([config(change), config(change)]), |n| sized(SPAMMER, n, 2_000)),
        (favouring, |n| sized(SPAMMER + n, n, 200)),
    ]
}

#[test]
fn a_light_author_passes_a_flood_in_the_sender_s_queue_and_in_the_receiver_s() {
    type Hold = fn(bool) -> (usize, Input);
    let at_sender: Hold = |is_held| match is_held {
        true => (0, Input::Congested { link: LinkId(0) }),
        false => (0, Input::Drained { link: LinkId(0) }),
    };
    let at_receiver: Hold =
        |is_held| (1, if is_held { Input::PauseFetching } else { Input::ResumeFetching });
    for hold in [at_sender, at_receiver] {
        for (mut net, spam) in floods(|_| {}) {
            let (node, input) = hold(true);
            net.input(node, input);
            (0..400).for_each(|n| net.publish(0, &spam(n)).unwrap());
            let honest = sized(HONEST, 0, 100);
            net.publish(0, &honest).unwrap();
            net.run(500);
            net.input(node, hold(false).1);
            net.run(5_000);
            assert_eq!((net.delivered(1).len(), net.trouble()), (401, vec![]));
            assert!(place(&net, &honest) < 100, "{}", place(&net, &honest));
        }
    }
}

#[test]
fn a_small_event_passes_large_ones() {
    let mut net = Net::pair([Config::default(), Config::default()]);
    (0..5).for_each(|n| net.publish(0, &sized(10 + n, n, 200_000)).unwrap());
    let small = sized(HONEST, 0, 100);
    net.publish(0, &small).unwrap();
    net.run(5_000);
    assert_eq!((net.delivered(1).len(), place(&net, &small)), (6, 0));
}

#[test]
fn only_the_flood_waits_for_room() {
    for (mut net, spam) in floods(|c| c.max_cached_events = 100) {
        net.input(1, Input::PauseFetching);
        let accepted = (0..200).take_while(|&n| net.publish(0, &spam(n)).is_some()).count();
        assert_eq!(net.publish(0, &sized(HONEST, 0, 100)), Some(()));
        assert_eq!(net.publish(0, &spam(200)), None);
        net.input(1, Input::ResumeFetching);
        net.run(5_000);
        assert_eq!((accepted, net.delivered(1).len(), net.trouble()), (75, 78, vec![]));
    }
}

#[test]
fn a_full_backlog_and_a_full_cache_shed_the_flood() {
    for (mut net, spam) in floods(|c| (c.max_backlog, c.max_cached_events) = (30, 100)) {
        net.input(0, Input::Congested { link: LinkId(0) });
        let honest = sized(HONEST, 0, 100);
        net.publish(0, &honest).unwrap();
        (0..300).for_each(|n| net.publish(0, &spam(n)).unwrap());
        assert_eq!(net.trouble(), ["0 misses 1: BacklogFull"; 271]);
        net.input(0, Input::Drained { link: LinkId(0) });
        net.run(5_000);
        assert_eq!((place(&net, &honest), net.delivered(1).len()), (0, 30));
        for n in 300..500 {
            net.publish(0, &spam(n)).unwrap();
            net.run(20);
        }
        assert!(net.nodes.iter().all(|node| node.cached_events().any(|event| *event == honest)));
    }
}
