//! Random inputs over a few peers and events, with caps so small that every overflow rule runs.

use std::collections::BTreeSet;
use std::time::Duration;

use nostr_sansio::mesh::{Admission, Config, Input, RetainedState, Verdict};
use nostr_sansio::{Machine, PeerId, Rate, RequestId, VerifiedEvent};
use proptest::prelude::*;

use crate::harness::*;
use common::{filter, note, seeded};

const PEERS: [PeerId; 4] = [A, B, C, D];

/// What to do, with which peer and event, and a number for the details.
type Operation = (u8, usize, usize, usize);

fn tiny(variant: u8) -> Config {
    let pick = |bit: u8, a: usize, b: usize| if variant >> bit & 1 == 0 { a } else { b };
    config(|c| {
        c.admission = [Admission::Inline, Admission::Delegated][pick(0, 0, 1)];
        c.max_routes_per_event = [None, Some(1)][pick(1, 0, 1)];
        (c.max_cached_events, c.max_backlog) = (pick(2, 3, 16), pick(3, 2, 8));
        (c.max_wants_in_flight, c.max_offers_per_peer) = (pick(4, 1, 2), 3);
        (c.fanout, c.offer_pool, c.max_peers, c.max_departed_peers) = (1, 6, pick(5, 3, 4), 1);
        c.cache_ttl = Duration::from_secs(pick(6, 1, 60) as u64);
        c.route_ttl = Duration::from_secs(pick(7, 8, 120) as u64);
        c.push_budget = Rate { burst: 400, per_second: 100 };
        c.subscriptions.max_subscriptions_per_peer = 2;
    })
}

fn apply(node: &mut Node, events: &[VerifiedEvent], (what, peer, event, n): Operation) -> String {
    let (peer, event) = (PEERS[peer], &events[event]);
    let (link, request) = (node.link(peer), RequestId(n as u64 % 2));
    let filters = [r#"{"kinds":[1]}"#, r#"{"limit":1}"#, r#"{"kinds":[7]}"#][n % 3];
    match what {
        0..=5 => node.offer_as(peer, event, |offer| offer.hops = 1 + n as u8 % 4),
        6 => node.offer_as(peer, event, |offer| offer.payload_bytes += 1),
        7 => join(
            (0..20).map(|k| node.offer_fake(peer, event, (n * 20 + k) as u32) + &node.wait(600)),
        ),
        8..=11 => {
            let Some((peer, id)) = node.wants.pop() else { return String::new() };
            let event = events.iter().find(|event| event.id() == id).unwrap_or(event);
            if n % 6 == 0 {
                node.frame_as(peer, event, &forged(event))
            } else {
                node.frame(peer, event)
            }
        }
        12 => node.frame(peer, event),
        13 | 14 => node.want(peer, event.id()),
        15 | 16 => node.publish(event),
        17 => node.input(Input::Replay { request, peer, event: event.clone() }),
        18 => node.leave(peer),
        19 | 20 => {
            node.dialect = DIALECTS[n % 2];
            node.join_with(peer, policy(|p| p.push = n % 3 == 0))
        }
        21 => node.input(Input::Congested { link }),
        22 => node.input(Input::Drained { link }),
        23 => node.input(Input::Disrupted { peer, event_id: event.id() }),
        24 | 25 => {
            let Some((request, json)) = node.admits.pop() else { return String::new() };
            let verified = VerifiedEvent::from_json(json).into();
            let verdict = if n % 4 == 0 { Verdict::Dismissed } else { verified };
            node.input(Input::Verdict { request, verdict })
        }
        26 => node.req(peer, ["s", "t", "u"][n / 3 % 3], &[filters]),
        27 => node.record(peer, r#"["CLOSE","s"]"#),
        28 => node.input(if n % 3 == 0 { Input::PauseFetching } else { Input::ResumeFetching }),
        29 => node.input(Input::Subscribe { request, filters: vec![filter(filters)] }),
        30 => node.input(Input::Restore([event.clone()].into_iter().collect())),
        31 => {
            node.lag(n as u64 * 500);
            node.input(Input::Tick)
        }
        _ => node.wait([1, 100, 300, 600, 2_500][n % 5]),
    }
}

proptest! {
    #![proptest_config(proptest::test_runner::Config { max_shrink_iters: 200, ..seeded(200) })]

    #[test]
    fn any_inputs_keep_the_invariants_repeat_exactly_and_leave_nothing_behind(
        variant: u8,
        operations in prop::collection::vec((0..36u8, 0..4usize, 0..8usize, 0..36usize), 0..120),
    ) {
        let events: Vec<_> = (0..8).map(note).collect();
        let mut node = Node::new(DIALECTS[0], tiny(variant), &PEERS);
        let mut twin = Node::new(DIALECTS[0], tiny(variant), &PEERS);
        for operation in operations {
            let log = apply(&mut node, &events, operation);
            prop_assert_eq!(log, apply(&mut twin, &events, operation));
        }
        prop_assert_eq!(node.delivered.iter().collect::<BTreeSet<_>>().len(), node.delivered.len());

        let mut idle = node.clone();
        idle.input(Input::ResumeFetching);
idle.wait(4_000_000);
        prop_assert_eq!((idle.mesh.next_deadline(), idle.state().routes), (None, 0));

        for peer in PEERS { node.leave(peer); }
        node.wait(4_000_000);
        let state = node.state();
        prop_assert_eq!(state, with(|empty: &mut RetainedState| {
            empty.delivered_window = state.delivered_window;
            (empty.departed_peers, empty.own_subscriptions) = (1, state.own_subscriptions);
        }));
    }
}
