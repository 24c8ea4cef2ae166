//! Saying that events may have been missed while a node was cut off.

use nostr_sansio::mesh::{Action, Config, Dialect, GapCause, Input};
use nostr_sansio::{LinkId, PeerId};

use crate::harness::config;
use crate::pair::Net;
use common::{EPOCH, event};

const MINUTE: u64 = 60_000;

fn absences(net: &Net) -> Vec<(usize, PeerId)> {
    let gaps = net.news.iter().filter_map(|(node, action)| match action {
        Action::Gap { peer, cause: GapCause::Absence, .. } => Some((*node, *peer)),
        _ => None,
    });
    gaps.collect()
}

#[test]
fn a_subscriber_that_was_alone_for_longer_than_caches_last_says_so() {
    for (minutes, expected) in [(9, vec![]), (11, vec![(0, PeerId(1))])] {
        let mut net = Net::pair([Config::default(), config(|c| c.filters = vec![])]);
        (0..2).for_each(|node| net.input(node, Input::LinkDown { link: LinkId(0) }));
        net.run(minutes * MINUTE);
        net.connect(0, 1, Dialect::Array, 10);
        net.run(1_000);
        assert_eq!(absences(&net), expected);
    }
}

#[test]
fn the_end_of_a_long_partition_is_told_from_a_new_link_within_one_network() {
    for (is_split, expected) in [(false, vec![]), (true, vec![(1, PeerId(2))])] {
        let mut net = Net::new([(); 4].map(|()| Config::default()));
        net.connect(0, 1, Dialect::Array, 10);
        net.connect(2, 3, Dialect::Array, 10);
        if !is_split {
            net.connect(0, 3, Dialect::Array, 10);
        }
        for minute in 0..20 {
            net.publish(3, &event(1, 1, EPOCH + 60 * minute, &[], "")).unwrap();
            net.run(MINUTE);
        }
        net.connect(1, 2, Dialect::Array, 10);
        net.run(5_000);
        assert_eq!(absences(&net), expected);
    }
}
