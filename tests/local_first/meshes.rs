//! What a node may claim of its mesh.

use std::net::SocketAddr;

use nostr_sansio::RequestId;
use nostr_sansio::provider::{Config, Input, Provider};
use nostr_sansio::router::{DeliveryStatus, Query};
use nostr_sansio::sim::clients::{Device, NodeId};

use crate::rig::*;
use common::{EPOCH, event};

fn add_node(app: &mut App, carries: bool) -> NodeId {
    let mut config = Config::default().with_mesh();
    if !carries {
        config.mesh.as_mut().unwrap().filters.clear();
    }
    app.world.add_node(config).unwrap()
}

#[test]
fn what_was_written_offline_reaches_a_neighbour_that_follows_later() {
    for follows_first in [false, true] {
        let mut app = App::new(Config::default().with_mesh());
        let author = add_node(&mut app, true);
        app.world.input(author, Input::publish(RequestId(1), old_note(1, 0)));
        app.wait(1);
        app.world.restart(author);
        if follows_first {
            app.follow(notes_of([1]));
        }
        app.world.link(author, app.node);
        app.wait(60);
        if !follows_first {
            app.follow(notes_of([1]));
        }
        app.wait(5);
        assert_eq!(
            (app.delivered(), app.overall()),
            (vec![old_note(1, 0)], DeliveryStatus::Active)
        );
    }
}

#[test]
fn a_node_in_the_middle_carries_by_default_and_is_missed_if_it_does_not() {
    for carries in [true, false] {
        let mut app = App::new(Config::default().with_mesh());
        let (middle, author) = (add_node(&mut app, carries), add_node(&mut app, true));
        app.world.link(app.node, middle);
        app.world.link(middle, author);
        app.follow(notes_of([1]));
        app.wait(5);
        app.world.input(author, Input::publish(RequestId(1), event(1, 1, EPOCH + 5, &[], "")));
        app.wait(5);
        let status = if carries { DeliveryStatus::Active } else { DeliveryStatus::Closed };
        assert_eq!((app.delivered().len(), app.overall()), (usize::from(carries), status));
        assert_eq!(app.ask(Query::new([notes_of([1])])).is_complete(), carries);
        // What it only carries is not kept.
        assert_eq!(app.world.stored(middle).retained_state().events, 0);

        app.world.input(
            middle,
            Input::Subscribe { request: FEED, query: Query::new([notes_of([1, 2])]) },
        );
        app.wait(10);
        assert_eq!(app.delivered().len(), 1);
        assert_ne!(app.status(Provider::MESH), Some(DeliveryStatus::Closed));
    }
}

#[test]
fn a_gateway_whose_only_peer_is_down_does_not_say_that_it_has_finished() {
    let (mut app, address) =
        (App::new(Config::default()), "11.0.0.1:7368".parse::<SocketAddr>().unwrap());
    let mut config = Config::default().with_mesh();
    (config.server, config.expects_peers) = (Some(Default::default()), true);
    app.world.add_node(Device::from(config).dialling(address).serving(url(20))).unwrap();
    let ending = |app: &mut App| {
        let client = app.world.connect(&url(20));
        app.world.say(client, r#"["REQ","a",{"kinds":[1]}]"#);
        app.wait(5);
        app.world.take_messages(client).into_iter().find(|it| it.starts_with(r#"["EOSE""#)).unwrap()
    };
    assert!(!ending(&mut app).contains("finish"));
    app.world.add_node(Device::from(Config::default().with_mesh()).listening(address)).unwrap();
    app.wait(60);
    assert!(ending(&mut app).contains("finish"));
}
