//! Inputs in any order, from a universe small enough that they collide.

use std::collections::BTreeSet;
use std::sync::LazyLock;

use nostr_sansio::relay::{client, server};
use nostr_sansio::wire::nip01::{Prefix, Reason};
use nostr_sansio::*;
use proptest::prelude::*;

use crate::rig::{RELAY, Rig, dated};
use common::{EPOCH, at_ms, event, seeded};

static EVENTS: LazyLock<[VerifiedEvent; 4]> = LazyLock::new(|| [0, 1, 2, 3].map(|n| dated(-n, 0)));

fn steps() -> impl Strategy<Value = Vec<(u8, u64)>> {
    prop::collection::vec((0..13u8, 0..4u64), 0..120)
}

fn client_step(rig: &mut Rig, step: u8, n: u64) {
    let note = &EVENTS[n as usize];
    let tags: &[&[&str]] = &[&["relay", "wss://relay.example"], &["challenge", "c"]];
    let reason = ["", "auth-required: x", "auth-required: x", "error: x"][n as usize];
    let req = rig.sent.iter().rev().filter_map(|message| match message {
        wire::nip01::ToRelay::Req { subscription, .. } => Some(subscription.to_string()),
        _ => None,
    });
    let req = req.take(1 + n as usize % 3).last().unwrap_or_default();
    match step {
        0 => rig.fetch(n, &["{}"]),
        1 => rig.subscribe(n, "{}"),
        2 => rig.publish(n, note.clone()),
        3 => rig.input(client::Input::Cancel { relay: RELAY, request: RequestId(n) }),
        4 if n == 0 => rig.drop_link(),
        4 | 5 => rig.wait(n * n * 700),
        _ if rig.link.is_none() => rig.is_down = n == 0,
        6 => rig.say(&format!(r#"["EVENT","{req}",{}]"#, note.as_json())),
        7 | 8 => rig.say(&format!(r#"["EOSE","{req}"]"#)),
        9 => rig.say(&format!(r#"["CLOSED","{req}","{reason}"]"#)),
        10 => rig.say(&format!(r#"["OK","{}",{},"{reason}"]"#, note.id(), n == 0)),
        11 => rig.say(r#"["AUTH","c"]"#),
        _ => {
            let proof = event(0, 22242, EPOCH, tags, "");
            for action in std::mem::take(&mut rig.told) {
                if let client::Action::Sign { relay, request, .. } = action {
                    rig.input(client::Input::Signed { relay, request, event: Some(proof.clone()) });
                    rig.say(&format!(r#"["OK","{}",{},""]"#, proof.id(), n > 0));
                }
            }
        }
    }
}

fn server_input(step: u8, n: u64, latest: u64) -> server::Input {
    use server::Input::*;
    let (link, request) = (LinkId(n % 2), RequestId(latest.saturating_sub(n)));
    let (event, reason) = (EVENTS[n as usize].clone(), Reason::new(Prefix::Error, "x"));
    let say = |text: String| Received { link, message: text.into() };
    match step {
        0 => LinkUp { link },
        1 => LinkDown { link: LinkId(n) },
        2 => Congested { link },
        3 => Drained { link },
        4 | 5 => say(format!(r#"["REQ","{}",{{}}]"#, n / 2)),
        6 => say(format!(r#"["CLOSE","{}"]"#, n / 2)),
        7 => say(format!(r#"["EVENT",{}]"#, event.as_json())),
        8 => Stored { request, events: EVENTS.to_vec(), hint: None },
        9 => End { request, reason },
        10 => Verdict { request, accepted: n == 0, reason },
        11 => Live { event, found_for: None },
        _ => Tick,
    }
}

proptest! {
    #![proptest_config(seeded(200))]

    #[test]
    fn the_client_keeps_its_invariants_and_lets_go_of_everything(steps in steps()) {
        let mut rig = Rig::scripted(|config| {
            config.relays[0].authenticate = true;
            (config.max_requests, config.max_open_pages) = (3, 1);
        });
        steps.into_iter().for_each(|(step, n)| client_step(&mut rig, step, n));
        (0..4).for_each(|n| client_step(&mut rig, 3, n));
        rig.wait(200_000);
        prop_assert_eq!(rig.client.retained_state(), client::RetainedState::default());
    }

    #[test]
    fn the_server_keeps_its_invariants_and_ends_what_it_opens(steps in steps()) {
        let mut config = server::Config::default();
        (config.max_message_bytes, config.max_answer_bytes) = (1_000, 1_000);
        (config.max_backlog_bytes, config.burst_bytes, config.max_remembered_events) = (3_000, 1, 1);
        let mut machine = server::Server::new(config, Seed::insecure(1)).unwrap();
        let (mut ms, mut latest, mut open) = (0, 0, BTreeSet::new());
        for (step, n) in steps.into_iter().chain([(1, 0), (1, 1)]) {
            ms += n * 1_000;
            let input = server_input(step, n, latest);
            let is_tick = input == server::Input::Tick;
            for action in machine.handle_input(at_ms(ms), input) {
                match action {
                    server::Action::Subscribed { request, .. } => prop_assert!(open.insert(request)),
                    server::Action::Unsubscribed { request, .. } => prop_assert!(open.remove(&request)),
                    server::Action::Query { request, .. }
                    | server::Action::Publish { request, .. } => latest = request.0,
                    _ => {}
                }
            }
            machine.check_invariants();
            prop_assert!(!is_tick || machine.next_deadline().is_none_or(|at| at > at_ms(ms).monotonic));
        }
        prop_assert_eq!((open.len(), machine.next_deadline()), (0, None));
    }
}
