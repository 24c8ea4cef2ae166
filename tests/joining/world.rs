//! Providers, a bare mesh and a relay on one simulated network.

use std::net::SocketAddr;
use std::time::Duration;

use nostr_sansio::membership::Contact;
use nostr_sansio::provider::{Action, Config, Input};
use nostr_sansio::relay::client::RelayConfig;
use nostr_sansio::router::Query;
use nostr_sansio::sim::clients::{Device, NodeId, World};
use nostr_sansio::{Filter, RelayUrl, RequestId, SourceId, VerifiedEvent, mesh, overlay};

use crate::secret;
use common::{note, public_key};

const MEMBERS: u8 = 12;
const MINUTE: Duration = Duration::from_secs(60);

fn address(member: u8) -> SocketAddr {
    SocketAddr::from(([11, member, 0, 1], 7_368))
}

fn joining(device: impl Into<Device>, member: u8) -> Device {
    let mut config = overlay::Config::default();
    config
        .membership
        .join
        .extend((member > 1).then(|| Contact { key: public_key(1), address: address(1) }));
    device.into().listening(address(member)).joining(config, secret(member.into()))
}

fn subscribe(world: &mut World, node: NodeId) {
    let query = Query::new([Filter::new()]);
    world.input(node, Input::Subscribe { request: RequestId(0), query });
}

fn delivered(world: &mut World, node: NodeId) -> Vec<VerifiedEvent> {
    let event = |action| match action {
        Action::Deliver { event, .. } | Action::Mesh(mesh::Action::Deliver { event, .. }) => {
            Some(event)
        }
        _ => None,
    };
    world.take_news(node).into_iter().filter_map(event).collect()
}

/// Returns the trace of one member.
fn run(seed: u64) -> String {
    let mut world = World::new(seed).with_traces();
    let url = RelayUrl::parse("wss://gateway.example.com").unwrap();
    let mut member = Config::default();
    member.mesh = Some(Default::default());
    let mut gateway = member.clone();
    (gateway.server, gateway.share) = (Some(Default::default()), true);
    let mut phone = Config::default();
    phone.client.relays.push(RelayConfig::new(SourceId(2), url.clone()));

    let first = world.add_node(joining(member.clone(), 1)).unwrap();
    let gateway = world.add_node(joining(gateway, 2).serving(url)).unwrap();
    let bare = world.add_node(joining(mesh::Config::default(), 3)).unwrap();
    let members =
        Vec::from_iter((4..=MEMBERS).map(|n| world.add_node(joining(member.clone(), n)).unwrap()));
    let phone = world.add_node(phone).unwrap();
    members.iter().chain([&phone]).for_each(|&node| subscribe(&mut world, node));
    world.run_for(MINUTE);

    world.input(phone, Input::publish(RequestId(1), note(1)));
    world.run_for(MINUTE);
    for &node in members.iter().chain([&bare, &phone]) {
        assert_eq!(delivered(&mut world, node), [note(1)], "seed {seed}: {node:?}");
    }

    // Its one contact has gone, so it comes back by its address book.
    world.shut_down(first);
    world.run_for(MINUTE);
    assert!(world.has_stopped(first));
    world.restart(members[0]);
    world.restart(gateway);
    subscribe(&mut world, members[0]);
    world.run_for(2 * MINUTE);
    assert_eq!(delivered(&mut world, members[0]), [note(1)], "its disk has kept it");

    world.mesh_input(bare, mesh::Input::Publish { request: RequestId(1), event: note(2) });
    world.run_for(MINUTE);
    for &node in members.iter().chain([&phone]) {
        assert_eq!(delivered(&mut world, node), [note(2)], "seed {seed}: {node:?}");
    }
    world.trace(members[1])
}

#[test]
fn events_cross_between_a_client_and_a_joined_mesh_also_after_restarts_and_a_seed_fixes_the_run() {
    let traces = [1, 1, 2].map(run);
    assert!(traces[0] == traces[1] && traces[0] != traces[2]);
}
