//! Syncs with a relay, and what else a provider leaves to its relay links.

use nostr_sansio::filter::{Decision, EventRule};
use nostr_sansio::provider::{Action, Config, Input, LinkEvent, Mode, Provider};
use nostr_sansio::relay::client::{self, Direction, Failure, FetchOutcome, SyncReport};
use nostr_sansio::router::Refusal;
use nostr_sansio::{Excerpt, Machine, RequestId, Seed, SourceId, VerifiedEvent};
use serde_json::{Value, json};

use crate::net::*;
use common::{EPOCH, at_ms, event, filter, note};

const SYNC: RequestId = RequestId(1_000_000);

fn start_sync(net: &mut Net, relay: SourceId, direction: Direction) {
    net.send(0, Input::Sync { request: SYNC, relay, filter: filter("{}"), direction });
}

/// Returns the report, and how many events subscribers got.
fn sync(net: &mut Net, relay: SourceId, direction: Direction) -> (SyncReport, usize) {
    start_sync(net, relay, direction);
    net.wait(5_000);
    let news = net.take(0);
    let delivered = news.iter().filter(|action| matches!(action, Action::Deliver { .. })).count();
    let mut reports = news.into_iter().filter_map(|action| match action {
        Action::SyncDone { request: SYNC, report, .. } => Some(report),
        _ => None,
    });
    let (Some(report), None) = (reports.next(), reports.next()) else { panic!("not one report") };
    (report, delivered)
}

fn stored(net: &Net, node: usize) -> usize {
    let store = net.node(node).store().unwrap();
    store.query(EPOCH.into(), &[filter("{}")], None).events.len()
}

/// Node 0 has node 1 as its relay. Each holds these events, and has told the other of none.
fn apart(config: Config, held: [Vec<VerifiedEvent>; 2]) -> Net {
    let mut net = Net::new([with_relay(config, 1), relay_config()]);
    for (node, events) in held.iter().enumerate() {
        let events: Vec<_> = events.iter().map(VerifiedEvent::as_json).collect();
        let json = format!(r#"{{"version":1,"events":[{}]}}"#, events.join(",")).into();
        net.send(node, Input::Restore { request: REQUEST, json });
    }
    net
}

#[test]
fn a_sync_brings_the_store_and_a_relay_in_line() {
    for (direction, received, sent) in
        [(Direction::Down, 20, 0), (Direction::Up, 0, 70), (Direction::Both, 20, 70)]
    {
        let mut net =
            apart(relay_config(), [(0..100).map(note).collect(), (70..120).map(note).collect()]);
        let query = query(NEWS).with_source(Provider::STORE);
        net.send(0, Input::Subscribe { request: REQUEST, query });
        let (report, delivered) = sync(&mut net, relay_source(1), direction);
        assert_eq!((report.outcome, report.is_reconciled), (FetchOutcome::Complete, true));
        assert_eq!((report.received, delivered, report.sent), (received, received, sent));
        assert_eq!([0, 1].map(|node| stored(&net, node)), [100 + received, 50 + sent]);
        assert_eq!(net.node(0).retained_state().router.requests, 1);
    }
}

#[test]
fn a_sync_keeps_to_policy_and_sends_no_protected_event() {
    let mut config = relay_config();
    let dropping = Decision::Drop { reason: Excerpt::new("no reactions") };
    config.router.policy.events.rules = vec![EventRule::new(filter(r#"{"kinds":[7]}"#), dropping)];
    let reaction = |content| event(1, 7, EPOCH, &[], content);
    let ours = vec![note(1), reaction("+"), event(1, 1, EPOCH, &[&["-"]], "")];
    let mut net = apart(config, [ours, vec![note(2), reaction("-")]]);
    let (report, _) = sync(&mut net, relay_source(1), Direction::Both);
    assert_eq!((report.outcome, report.sent, report.unsent), (FetchOutcome::CutShort, 1, 2));
    assert_eq!([0, 1].map(|node| stored(&net, node)), [4, 3]);
}

#[test]
fn a_sync_holds_its_id_until_it_ends_or_is_cancelled() {
    let mut net = apart(relay_config(), [vec![], vec![]]);
    let failure = |net: &mut Net, relay| sync(net, relay, Direction::Both).0.outcome;
    assert_eq!(failure(&mut net, SourceId(99)), FetchOutcome::Failed(Failure::UnknownRelay));
    net.hang(1);
    start_sync(&mut net, relay_source(1), Direction::Down);
    net.send(0, Input::Query { request: SYNC, query: query("{}") });
    assert!(matches!(net.take(0)[..], [Action::Refused { reason: Refusal::InUse, .. }]));
    net.send(0, Input::Cancel { request: SYNC });
    assert_eq!(net.node(0).retained_state().client.unwrap().requests, 0);
    net.cut(1);
    assert_eq!(failure(&mut net, relay_source(1)), FetchOutcome::Failed(Failure::Unreachable));
}

#[test]
fn a_relays_search_hits_reach_the_application() {
    let config = with_relay(Config::new(Mode::DirectRelay), 1);
    let mut provider = Provider::new(config, Seed::insecure(1)).unwrap();
    let [stored, live] =
        [EPOCH - 9, EPOCH].map(|at| event(1, 1, at, &[], "The best apps for Nostr"));
    let query = query(r#"{"search":"top applications","limit":5}"#);
    let mut inputs = vec![Input::Subscribe { request: REQUEST, query }];
    let (mut is_complete, mut delivered) = (false, vec![]);
    while let Some(input) = inputs.pop() {
        for action in provider.handle_input(at_ms(0), input) {
            match action {
                Action::Client(client::Action::Connect { link, .. }) => {
                    inputs.push(Input::Client(LinkEvent::LinkUp { link }));
                }
                Action::Client(client::Action::Send { link, message, .. }) => {
                    let req: Value = serde_json::from_str(&message).unwrap();
                    let wrap = |event: &VerifiedEvent| {
                        format!(r#"["EVENT",{},{}]"#, req[1], event.as_json())
                    };
                    let eose = json!(["EOSE", req[1], ["finish"]]).to_string();
                    let replies = match req[2]["limit"].as_u64() {
                        Some(1) => vec![wrap(&stored), eose, wrap(&live)],
                        Some(_) => vec![wrap(&stored), eose],
                        None => vec![],
                    };
                    let received =
                        |text: String| LinkEvent::Received { link, message: text.into() };
                    inputs.extend(replies.into_iter().rev().map(received).map(Input::Client));
                }
                Action::QueryDone { report, .. } => is_complete = report.is_complete(),
                Action::Deliver { event, .. } => delivered.push(event),
                _ => {}
            }
        }
    }
    assert_eq!((is_complete, delivered), (true, vec![stored, live]));
}
