//! Trees in the compact dialect: one for each entry point, and short notices.

use nostr_sansio::mesh::{Config, Dialect, Input, LinkPolicy, Mesh};
use nostr_sansio::wire::compact::{self, Message, Tree};
use nostr_sansio::{Filter, LinkId, Seed, VerifiedEvent};

use crate::harness::config;
use crate::pair::Net;
use common::*;

fn by(author: u64) -> VerifiedEvent {
    event(author, 1, EPOCH, &[], "an author's first")
}

/// Node 0 reaches 3 through 1 in 20 ms and through 2 in 50 ms, and has just relayed an event of 4's.
fn diamond(entry: Config) -> Net {
    let mut net = Net::new([entry].into_iter().chain((0..4).map(|_| Config::default())));
    for (a, b, ms) in [(1, 3, 10), (0, 1, 10), (0, 2, 25), (2, 3, 25), (0, 4, 5)] {
        net.connect(a, b, Dialect::Array, ms);
    }
    net.run(200);
    net.publish(4, &by(100)).unwrap();
    net.run(1_000);
    net
}

/// Publishes, and returns how many milliseconds the event takes to reach node 3.
fn time_to_arrive(net: &mut Net, from: usize, event: &VerifiedEvent) -> u64 {
    net.clear();
    net.publish(from, event).unwrap();
    let ms = (1..2_000).find(|_| (net.run(1), !net.delivered(3).is_empty()).1).unwrap();
    net.run(3_000);
    ms
}

/// Every tree that the records so far name.
fn trees(net: &Net) -> Vec<Tree> {
    let messages =
        net.sent.iter().filter_map(|sent| compact::Codec::default().decode(&sent.2).ok());
    let mut trees = Vec::from_iter(messages.flat_map(|message| match message {
        Message::TreeOffer(offers) => offers.into_iter().map(|(_, tree)| tree).collect(),
        Message::TreePush { tree, .. } => vec![tree],
        _ => vec![],
    }));
    trees.dedup();
    trees
}

#[test]
fn after_one_event_every_author_at_a_node_is_pushed_along_the_fastest_path() {
    let mut net = diamond(Config::default());
    assert_eq!([1, 2, 3].map(|author| time_to_arrive(&mut net, 0, &by(author))), [40, 20, 20]);
    let payloads = net.sent.iter().filter(|sent| matches!(sent.2[0], 0x83 | 0x84 | 0x8c));
    assert_eq!((payloads.count(), trees(&net).len(), net.trouble()), (4, 1, vec![]));
}

#[test]
fn a_neighbour_s_first_event_rides_the_trunk() {
    let mut net = diamond(Config::default());
    time_to_arrive(&mut net, 0, &by(1));
    let [founder] = trees(&net)[..] else { panic!() };
    // With a second link, node 4 comes to relay.
    net.nodes.push(Mesh::new(Config::default(), Seed::insecure(9)).unwrap());
    net.connect(4, 5, Dialect::Array, 5);
    net.run(200);
    time_to_arrive(&mut net, 0, &by(2));
    // Three more sources make the network look large to it.
    for n in 0..6 {
        time_to_arrive(&mut net, 5, &event(10 + n % 3, 1, EPOCH, &[], &n.to_string()));
    }
    assert_eq!(time_to_arrive(&mut net, 4, &by(3)), 25);
    let [rider] = trees(&net)[..] else { panic!() };
    assert!(rider.trunk == founder.trunk && founder.branch == 0 && rider.branch > 0);
}

#[test]
fn nothing_links_the_authors_of_a_node_that_relays_nothing_or_opts_out() {
    let deaf = config(|c| c.filters = vec![]);
    for (entry, from) in [(Config::default(), 4), (deaf, 0), (config(|c| c.own_tree = false), 0)] {
        let mut net = diamond(entry);
        for author in 1..5 {
            time_to_arrive(&mut net, from, &by(author));
            assert_eq!(trees(&net), []);
        }
    }
}

#[test]
fn a_peer_that_follows_only_some_authors_is_not_relied_on_for_a_tree() {
    let picky = config(|c| c.filters = vec![Filter::new().authors([1, 3].map(public_key))]);
    let mut net =
        Net::new((0..5).map(|node| if node == 1 { picky.clone() } else { Config::default() }));
    for (a, b, ms) in [(1, 3, 10), (0, 1, 10), (0, 2, 25), (2, 3, 25), (0, 4, 5)] {
        net.connect(a, b, Dialect::Array, ms);
    }
    net.run(200);
    time_to_arrive(&mut net, 4, &by(100));
    assert_eq!([1, 2].map(|author| time_to_arrive(&mut net, 0, &by(author))), [40, 100]);
}

#[test]
fn past_the_fanout_a_short_notice_goes_to_a_peer_that_has_other_sources() {
    let mut net = Net::new([
        config(|c| (c.fanout, c.max_leases) = (1, 0)),
        Config::default(),
        Config::default(),
    ]);
    let mut first = LinkPolicy::default();
    first.priority = 1;
    net.connect(0, 1, Dialect::Array, 10);
    net.connect(0, 2, Dialect::Array, 10);
    net.input(0, Input::SetPolicy { link: LinkId(0), policy: first });
    net.run(200);
    net.publish(2, &by(1)).unwrap();
    net.run(1_000);
    let mut spread = |event: VerifiedEvent, is_known| {
        if is_known {
            net.input(2, Input::Restore([event.clone()].into_iter().collect()));
        }
        net.clear();
        net.publish(0, &event).unwrap();
        net.run(1_000);
        assert_eq!((net.delivered(2).len(), net.trouble()), (usize::from(!is_known), vec![]));
        net.said(0, 2)
    };
    assert_eq!(spread(by(2), true), "Have");
    assert_eq!(spread(by(3), false), "Have TreeOffer Event");
    assert!(!spread(by(4), false).contains("Have"));
}

#[test]
fn a_tree_outlasts_hours_of_silence_in_which_nothing_is_sent() {
    let mut net = diamond(Config::default());
    time_to_arrive(&mut net, 0, &by(1));
    net.clear();
    net.run(6 * 3_600_000);
    assert_eq!(net.sent, []);
    net.publish(4, &by(101)).unwrap();
    net.run(1_000);
    assert_eq!(time_to_arrive(&mut net, 0, &by(2)), 20);
}

#[test]
fn a_gift_wrap_names_no_tree() {
    let mut net = diamond(Config::default());
    time_to_arrive(&mut net, 0, &by(1));
    time_to_arrive(&mut net, 0, &event(2, 1_059, EPOCH, &[], "sealed"));
    assert_eq!(trees(&net), []);
}

#[test]
fn a_hub_s_large_event_reaches_three_leaves_first_and_the_others_after_a_receipt() {
    let mut net = Net::new((0..9).map(|_| Config::default()));
    for leaf in 1..9 {
        net.connect(0, leaf, Dialect::Array, 10);
    }
    net.run(200);
    net.publish(0, &sized_note(0, 100_000)).unwrap();
    let mut reached_after = |ms| {
        net.run(ms);
        (1..9).filter(|&leaf| !net.delivered(leaf).is_empty()).count()
    };
    assert_eq!([reached_after(60), reached_after(30)], [3, 8]);
}
