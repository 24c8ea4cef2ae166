//! A provider has the sources that it was given, and its mode says which those may be.

use nostr_sansio::provider::{Action, Config, Input, LinkEvent, Mode, Provider};
use nostr_sansio::router::{self, AttemptId, Policy, Route, SourceKind};
use nostr_sansio::{LinkId, Machine, RequestId, Seed, SourceId};
use proptest::collection::vec;
use proptest::prelude::*;
use serde_json::json;

use crate::net::{relay_config, relay_source, storeless, with_mesh, with_relay};
use common::naive::{VERIFIED, any_filter};
use common::{at_ms, seeded};

#[test]
fn a_mode_has_exactly_one_name() {
    for (mode, name) in [
        (Mode::LocalOnly, "local-only"),
        (Mode::DirectRelay, "direct-relay"),
        (Mode::Router, "router"),
    ] {
        assert_eq!(
            (name.parse(), mode.to_string(), json!(mode)),
            (Ok(mode), name.into(), json!(name))
        );
    }
    for text in ["", "Router", " router", "local_only"] {
        assert!(text.parse::<Mode>().is_err(), "{text:?}");
    }
    assert_eq!(
        "auto\n".parse::<Mode>().unwrap_err().to_string(),
        r"unknown mode `auto\n`: expected `local-only`, `direct-relay` or `router`"
    );
}

fn with_route(mut config: Config, source: SourceId, kind: SourceKind) -> Config {
    config.router.routes.push(Route::new(source, kind));
    config
}

#[test]
fn a_source_outside_the_mode_or_without_its_part_is_refused() {
    use Mode::{DirectRelay, LocalOnly, Router};
    use SourceKind::{LocalIndex, Peer, Relay};
    let (none, relay) = (storeless, || with_relay(storeless(), 0));
    for (mode, mut config, field) in [
        (LocalOnly, relay(), Some("client.relays")),
        (LocalOnly, with_route(relay(), relay_source(0), Peer), Some("client.relays")),
        (LocalOnly, with_route(relay_config(), SourceId(2), Relay), Some("router.routes")),
        (LocalOnly, with_route(with_mesh(relay_config()), SourceId(2), Peer), None),
        (DirectRelay, with_relay(relay_config(), 0), Some("store")),
        (DirectRelay, with_mesh(relay()), Some("mesh")),
        (DirectRelay, with_route(relay(), SourceId(2), LocalIndex), Some("router.routes")),
        (DirectRelay, relay(), None),
        (Router, none(), Some("router.routes")),
        (Router, with_route(relay(), Provider::STORE, LocalIndex), Some("router.routes")),
        (Router, with_route(relay(), relay_source(0), LocalIndex), Some("router.routes")),
        (Router, with_mesh(with_relay(relay_config(), 0)), None),
    ] {
        config.mode = mode;
        let outcome = Provider::new(config.clone(), Seed::insecure(1));
        assert_eq!(outcome.as_ref().err().map(|error| error.field()), field, "{config:?}");
    }
}

/// Every input that could name a relay or lead to one, and the milliseconds before it.
fn any_input() -> impl Strategy<Value = (u64, Input)> {
    let event = || (0..VERIFIED.len()).prop_map(|n| VERIFIED[n].clone());
    let request = || (0..4_u64).prop_map(RequestId);
    let (relay, link) = (relay_source(0), LinkId(1));
    let query = move || {
        (any_filter(), any::<bool>()).prop_map(move |(filter, is_aimed)| {
            let query = router::Query::new([filter]);
            if is_aimed { query.with_source(relay) } else { query }
        })
    };
    let says = move |message: serde_json::Value| {
        Input::Server(LinkEvent::Received { link, message: message.to_string().into() })
    };
    let input = prop_oneof![
        (request(), event()).prop_map(|(request, event)| Input::publish(request, event)),
        (request(), query()).prop_map(|(request, query)| Input::Query { request, query }),
        (request(), query()).prop_map(|(request, query)| Input::Subscribe { request, query }),
        request().prop_map(|request| Input::Cancel { request }),
        event().prop_map(move |event| says(json!(["EVENT", nostr_sansio::Event::from(event)]))),
        ("[ab]", any_filter()).prop_map(move |(id, filter)| says(json!(["REQ", id, filter]))),
        (request(), event()).prop_map(move |(request, event)| Input::Publish {
            request,
            event,
            targets: Some(vec![relay.into()])
        }),
        event()
            .prop_map(move |event| Input::Source(router::Answer::Heard { source: relay, event })),
        (0..40_u64).prop_map(|n| Input::Source(router::Answer::Lagged { attempt: AttemptId(n) })),
        prop::sample::select(vec![
            Input::Tick,
            Input::SetPolicy(Policy::default()),
            Input::AddSource(Route::new(relay, SourceKind::Relay)),
            Input::Client(LinkEvent::LinkUp { link }),
            Input::Server(LinkEvent::LinkUp { link }),
        ]),
    ];
    (0..3_000_u64, input)
}

/// Returns how many actions were for a relay or for a source of the embedder's.
fn outward_actions(config: Config, inputs: &[(u64, Input)]) -> usize {
    let (mut provider, mut ms) = (Provider::new(config, Seed::insecure(1)).unwrap(), 0);
    let mut actions = Vec::new();
    for (pause, input) in inputs.iter().cloned() {
        ms += pause;
        let is_tick = input == Input::Tick;
        provider.handle_input_into(at_ms(ms), input, &mut actions);
        provider.check_invariants();
        assert!(!is_tick || provider.next_deadline().is_none_or(|at| at > at_ms(ms).monotonic));
    }
    actions.iter().filter(|action| matches!(action, Action::Client(_) | Action::Source(_))).count()
}

proptest! {
    #![proptest_config(seeded(48))]

    #[test]
    fn local_only_emits_nothing_towards_a_relay(inputs in vec(any_input(), 60)) {
        let mut config = with_mesh(Config::new(Mode::LocalOnly));
        config.server = Some(Default::default());
        prop_assert_eq!(outward_actions(config, &inputs), 0);
        // The same inputs do reach a relay that the config names.
        prop_assert!(outward_actions(with_relay(with_mesh(relay_config()), 0), &inputs) > 0);
    }
}
