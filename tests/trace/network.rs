//! One event across several nodes' traces, and the reasons for what did not happen.

use std::collections::VecDeque;
use std::fs;
use std::path::{Path, PathBuf};

use nostr_sansio::filter::{LanePlan, Shards};
use nostr_sansio::mesh::{Action, Config, Dialect, Input, LinkPolicy, Mesh};
use nostr_sansio::provider::{self, LinkEvent, Provider};
use nostr_sansio::relay::client::{self, RelayConfig};
use nostr_sansio::{LinkId, PeerId, RequestId, SourceId};

use crate::scenes::Recording;
use common::stepper::{Run, run, step};
use common::{filter, note, to_mesh};

/// Nodes a, b and c in a row. Each calls its neighbours peer 1 and peer 2, as drivers do.
pub struct Chain {
    nodes: [Recording<Mesh>; 3],
}

impl Chain {
    pub fn new(change: impl FnOnce(&mut [Config; 3])) -> Self {
        let mut configs = [(); 3].map(|()| Config::default());
        change(&mut configs);
        let mut chain = Self { nodes: configs.map(Recording::new) };
        let link_up = |number| {
            let (dialect, policy) = (Dialect::Array, LinkPolicy::default());
            Input::LinkUp { link: LinkId(number), peer: PeerId(number), dialect, policy }
        };
        chain.run([(0, link_up(1)), (1, link_up(1))]);
        chain.run([(1, link_up(2)), (2, link_up(1))]);
        (0..3).for_each(|node| chain.run([(node, Input::Tick)]));
        chain
    }

    fn run(&mut self, inputs: impl IntoIterator<Item = (usize, Input)>) {
        let mut queue = VecDeque::from_iter(inputs);
        while let Some((node, input)) = queue.pop_front() {
            for action in self.nodes[node].input(input) {
                let Action::Send { link, record, .. } = action else { continue };
                let (far, link) = match (node, link.0) {
                    (0, _) => (1, 1),
                    (1, 1) => (0, 1),
                    (1, _) => (2, 1),
                    _ => (1, 2),
                };
                queue.push_back((far, Input::Record { link: LinkId(link), record }));
            }
        }
    }

    /// Publishes `note(1)` at a, and writes the traces.
    pub fn publish(mut self, directory: &Path) -> [PathBuf; 3] {
        self.run([(0, Input::Publish { request: RequestId(1), event: note(1) })]);
        let paths = ["a", "b", "c"].map(|name| directory.join(name).with_extension("trace"));
        paths.iter().zip(self.nodes).for_each(|(path, node)| fs::write(path, node.text).unwrap());
        paths
    }

    fn why(self, traces: &[usize]) -> Run {
        let directory = tempfile::tempdir().unwrap();
        let paths = self.publish(directory.path());
        run(&Vec::from_iter(traces.iter().map(|&at| &*paths[at])), format!("why {}", note(1).id()))
    }
}

pub fn b_wants_only_reactions() -> Chain {
    Chain::new(|[_, b, _]| b.filters = vec![filter(r#"{"kinds":[7]}"#)])
}

/// The lines after the event's ID, without their steps.
fn summary(run: &Run) -> Vec<String> {
    let lines = run.out.lines().skip_while(|line| !line.starts_with("event ")).skip(1);
    let lines = lines.take_while(|line| !line.is_empty());
    lines.map(|line| line.split(" (step").next().unwrap().trim().into()).collect()
}

#[test]
fn why_names_the_subscription_that_stopped_an_event() {
    let run = b_wants_only_reactions().why(&[0, 1, 2]);
    assert_eq!(run.status, 0, "{run:?}");
    run.assert_shows(&["2 links joined"]);
    let expected = [
        r#"not offered to peer 1 = b: no subscription matches; its subscription 0 is [{"kinds":[7]}]"#,
        "at b:",
        "never heard of here",
        r#"not asked for: no subscription matches; subscription 0 is [{"kinds":[7]}]"#,
        "at c:",
        "never heard of here",
    ];
    assert_eq!(summary(&run)[2..], expected);
}

#[test]
fn one_trace_alone_tells_what_it_can() {
    let at_a = b_wants_only_reactions().why(&[0]);
    at_a.assert_shows(&["not offered to peer 1: no subscription matches"]);
    let at_b = b_wants_only_reactions().why(&[1]);
    let expected = ["never heard of here", r#"asked of peers: subscription 0 is [{"kinds":[7]}]"#];
    assert_eq!((at_b.status, summary(&at_b)), (0, expected.map(String::from).into()));
}

#[test]
fn an_event_is_followed_in_the_order_of_its_causes_whatever_the_order_of_the_files() {
    let run = Chain::new(|_| {}).why(&[2, 0, 1]);
    let scenes = run.out.split_once("\n\n").unwrap().1.lines();
    let places = scenes.map(|line| line.split_once("  at ").unwrap().1.chars().next().unwrap());
    let mut places = Vec::from_iter(places);
    places.dedup();
    assert_eq!(String::from_iter(places), "abcbc");
    run.assert_shows(&["sent to: peer 1 = b", "offered to: peer 2 = c", "delivered: peer 1 = b"]);
}

#[test]
fn other_reasons_for_silence_are_told_apart() {
    let reason = |change: fn(&mut [Config; 3])| {
        let lines = summary(&Chain::new(change).why(&[0, 1, 2]));
        lines.iter().find_map(|line| line.strip_prefix("not offered to ")).unwrap().to_owned()
    };
    assert_eq!(reason(|[a, ..]| a.max_hops = 1), "peer 2 = c: it came with no hop to spare");
    assert_eq!(reason(|[.., c]| c.filters.clear()), "peer 2 = c: it has no subscription");
    assert_eq!(reason(|[.., c]| c.max_event_bytes = 200), "peer 2 = c: a gap, too_large_to_send");
    assert_eq!(
        reason(|[_, b, _]| b.subscriptions.max_cost_per_peer = 1),
        "peer 2 = c: its subscription 0 was refused, too_costly"
    );
}

#[test]
fn a_refused_publish_and_a_link_that_ends_are_named() {
    let refused = summary(&Chain::new(|[a, ..]| a.max_event_bytes = 100).why(&[0]));
    assert!(refused.len() == 2 && refused[1].starts_with("refused: "), "{refused:#?}");

    let mut chain = Chain::new(|_| {});
    chain.run([(1, Input::LinkDown { link: LinkId(2) })]);
    chain.why(&[0, 1, 2]).assert_shows(&["not offered to peer 2 = c: its link had ended"]);

    let [mut a, ..] = Chain::new(|[a, ..]| a.upgrade = false).nodes;
    a.input(Input::Publish { request: RequestId(1), event: note(1) });
    a.input(Input::LinkDown { link: LinkId(1) });
    let why = step(a.text, format!("why {}", note(1).id()));
    why.assert_shows(&["not sent to peer 1: it had not asked when its link ended"]);
}

#[test]
fn a_shard_that_is_not_carried_and_a_lane_with_no_link_are_named() {
    let mut chain = Chain::new(|[_, b, _]| b.filters.clear());
    let mut plan = LanePlan::default();
    chain.run([(2, Input::Lanes(plan.clone()))]);
    plan.carried = !Shards::of(&note(1).author());
    let name = format!("/shards={}", plan.carried);
    chain.run([(1, Input::Lanes(plan))]);
    let lines = summary(&chain.why(&[0, 1, 2]));
    let at_a = lines.iter().find(|line| line.starts_with("not offered to peer 1 = b")).unwrap();
    assert!(at_a.contains("no subscription matches") && at_a.contains(&name), "{lines:#?}");
    assert!(lines.last().unwrap().starts_with("no link into its lanes"), "{lines:#?}");
}

#[test]
fn an_event_that_a_gateway_only_stores_is_not_called_lost_and_one_that_it_drops_says_so() {
    let why = |event: &nostr_sansio::VerifiedEvent| {
        let mut config = provider::Config::default();
        (config.mesh, config.store) = (Some(Default::default()), Some(Default::default()));
        let (mut gateway, link) = (Recording::<Provider>::new(config), LinkId(1));
        let (peer, dialect, policy) = (PeerId(1), Dialect::Array, LinkPolicy::default());
        gateway.input(to_mesh(Input::LinkUp { link, peer, dialect, policy }));
        let record = format!(r#"["EVENT",{}]"#, event.as_json()).into();
        gateway.input(to_mesh(Input::Record { link, record }));
        summary(&step(gateway.text, format!("why {}", event.id())))
    };
    assert_eq!(why(&note(1)), ["sent by: peer 1", "stored: step 2"]);
    let from_the_future = common::event(1, 1, u32::MAX.into(), &[], "");
    assert!(why(&from_the_future)[1].starts_with("not let in for its date"));
    let expired = common::event(1, 1, 1, &[&["expiration", "2"]], "");
    let dropped = "dropped: by policy, or as expired, deleted, replaced or private";
    assert_eq!(why(&expired), ["sent by: peer 1", dropped, "not delivered in this trace"]);
}

#[test]
fn the_marker_is_shown_as_an_upgrade() {
    let shown = step(&Chain::new(|_| {}).nodes[0].text, "");
    shown.assert_shows(&["out   send upgrade [peer 1]", "in    record upgrade [peer 1]"]);
    assert!(!shown.out.contains("close"));
}

#[test]
fn an_event_for_a_relay_that_is_down_waits_in_the_outbox_until_that_refuses_it() {
    let mut config = provider::Config::new(provider::Mode::Router);
    config.outbox = Some(Default::default());
    config.client.relays.push(RelayConfig::new(SourceId(2), "ws://127.0.0.1:1".parse().unwrap()));
    let mut app = Recording::<Provider>::new(config);
    let dialled = |actions: Vec<provider::Action>| {
        actions.into_iter().find_map(|action| match action {
            provider::Action::Client(client::Action::Connect { link, .. }) => Some(link),
            _ => None,
        })
    };
    let publish = provider::Input::publish(RequestId(1), note(1));
    let link = dialled(app.input(publish)).unwrap();
    app.input(provider::Input::Client(LinkEvent::LinkDown { link }));
    let link = (0..20).find_map(|_| dialled(app.at_deadline(provider::Input::Tick))).unwrap();
    let why = |app: &Recording<_>| step(&app.text, format!("why {}", note(1).id()));
    assert_eq!(
        summary(&why(&app)).last().unwrap(),
        r#"still waits in the outbox, for ["ws://127.0.0.1:1"]"#
    );

    app.input(provider::Input::Client(LinkEvent::LinkUp { link }));
    let message = format!(r#"["OK","{}",false,"invalid: too large"]"#, note(1).id()).into();
    app.input(provider::Input::Client(LinkEvent::Received { link, message }));
    let refused = why(&app);
    refused.assert_shows(&[
        "refused by: ws://127.0.0.1:1",
        r#"with "invalid: too large""#,
        "left the outbox",
    ]);
    assert!(!refused.out.contains("still waits"));
}
