//! Several relays that list the same events.

use std::collections::{BTreeMap, VecDeque};

use nostr_sansio::relay::client::{
    Action, Client, Config, Direction, FetchOutcome, Input, RelayConfig,
};
use nostr_sansio::{Filter, LinkId, Machine, RequestId, Seed, SourceId, VerifiedEvent};

use crate::rig::dated;
use common::at_ms;
use common::relay_world::sign;
use common::scripted::{self, Sync, habits, newest_first};

const LATENCY: u64 = 20;
const EVENTS: usize = 1_600;

/// What became of the sync with one relay.
#[derive(Default)]
struct Synced {
    delivered: Vec<VerifiedEvent>,
    last_at: u64,
    outcome: Option<FetchOutcome>,
    /// The events that the relay itself has sent.
    sent: usize,
}

fn events() -> Vec<VerifiedEvent> {
    newest_first((0..EVENTS as i64).map(|n| dated(-n, n as u64)).collect())
}

/// Syncs with three relays at once. The first may withhold what it lists, or demand `AUTH`.
fn sync(first_withholds: bool, first_authenticates: bool) -> [Synced; 3] {
    let (mut config, mut relays, mut flights) = (Config::default(), Vec::new(), VecDeque::new());
    for n in 0..3 {
        let mut own = RelayConfig::new(SourceId(n), format!("wss://{n}.example").parse().unwrap());
        let authenticates = first_authenticates && n == 0;
        (own.authenticate, own.authenticate_on_challenge) = (authenticates, authenticates);
        config.relays.push(own);
        relays.push(scripted::relay(habits(|it| it.sync = Sync::Speaks)));
        relays[n as usize].stored = events();
        let (relay, request, filter) = (SourceId(n), RequestId(n), Filter::new());
        // The others start once the first has asked for events, or has them all.
        let start = if n == 0 {
            0
        } else if first_authenticates {
            2_000
        } else {
            10
        };
        flights.push_back((
            start,
            Input::Sync { relay, request, filter, direction: Direction::Down, items: vec![] },
        ));
    }
    let mut client = Client::new(config, Seed::insecure(1)).unwrap();
    let (mut links, mut synced) = (BTreeMap::new(), <[Synced; 3]>::default());
    while synced.iter().any(|it| it.outcome.is_none()) {
        let deadline = client.next_deadline().map_or(u64::MAX, |at| at.as_micros().div_ceil(1_000));
        flights.make_contiguous().sort_by_key(|(at, _)| *at);
        let is_due = flights.front().is_some_and(|(at, _)| *at <= deadline);
        let (ms, input) =
            if is_due { flights.pop_front().unwrap() } else { (deadline, Input::Tick) };
        for action in client.handle_input(at_ms(ms), input) {
            match action {
                Action::Connect { relay, link, .. } => {
                    links.insert(link, relay.0 as usize);
                    relays[relay.0 as usize].connect(LinkId(0));
                    flights.push_back((ms, Input::LinkUp { link }));
                    if first_authenticates && relay.0 == 0 {
                        flights.push_back((
                            ms,
                            Input::Received { link, message: r#"["AUTH","c"]"#.into() },
                        ));
                    }
                }
                Action::Sign { relay, request, challenge, .. } => {
                    flights.push_back((
                        ms,
                        Input::Signed { relay, request, event: Some(sign(&challenge)) },
                    ));
                }
                Action::Send { link, message, .. } => {
                    let n = links[&link];
                    let replies = match serde_json::from_str::<(String, VerifiedEvent)>(&message) {
                        Ok((_, proof)) => {
                            vec![(link, format!(r#"["OK","{}",true,""]"#, proof.id()))]
                        }
                        Err(_) => {
                            relays[n].receive(at_ms(ms).monotonic, LinkId(0), &message).unwrap()
                        }
                    };
                    for (_, reply) in replies {
                        let is_event = reply.starts_with(r#"["EVENT""#);
                        // It does not even end its page.
                        if first_withholds && n == 0 && !reply.starts_with(r#"["NEG"#) {
                            continue;
                        }
                        synced[n].sent += usize::from(is_event);
                        flights.push_back((
                            ms + LATENCY,
                            Input::Received { link, message: reply.into() },
                        ));
                    }
                }
                Action::Deliver { relay, event, .. } => {
                    synced[relay.0 as usize].delivered.push(event);
                    synced[relay.0 as usize].last_at = ms;
                }
                Action::Synced { relay, report, .. } => {
                    synced[relay.0 as usize].outcome = Some(report.outcome)
                }
                _ => {}
            }
        }
        client.check_invariants();
    }
    synced
}

fn assert_whole(synced: &[Synced]) {
    let all = events();
    for one in synced {
        assert_eq!(one.outcome, Some(FetchOutcome::Complete));
        assert_eq!(newest_first(one.delivered.clone()), all);
    }
}

#[test]
fn each_is_downloaded_once_and_delivered_for_every_relay() {
    let synced = sync(false, false);
    assert_whole(&synced);
    assert_eq!(synced.iter().map(|it| it.sent).sum::<usize>(), EVENTS);
    assert!(synced.iter().all(|it| it.last_at <= 10 * LATENCY));
}

#[test]
fn a_relay_that_withholds_delays_an_event_by_a_second() {
    let synced = sync(true, false);
    assert_whole(&synced[1..]);
    assert!(synced[1..].iter().all(|it| (1_000..=1_000 + 4 * LATENCY).contains(&it.last_at)));
}

#[test]
fn what_an_account_was_shown_is_not_taken_for_what_another_relay_lists() {
    let synced = sync(false, true);
    assert_whole(&synced);
    assert_eq!(synced[1].sent + synced[2].sent, EVENTS);
}
