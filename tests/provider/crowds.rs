//! More subscriptions and queries than a mesh peer takes `REQ`s.

use nostr_sansio::provider::{Action, Config, Input};
use nostr_sansio::router::Query;
use nostr_sansio::sim::clients::NodeId;
use nostr_sansio::{Filter, RequestId, VerifiedEvent};
use serde_json::{Value, json};

use crate::net::*;
use common::{EPOCH, event, public_key};

/// Node 0 carries everything, and node 1 only what it is asked for.
fn beside_a_carrier(config: Config) -> Net {
    let mut config = with_mesh(config);
    config.mesh.as_mut().unwrap().filters.clear();
    let mut net = Net::new([with_mesh(Config::default()), config]);
    net.join(0, 1);
    net
}

fn by(author: u64, content: &str) -> VerifiedEvent {
    event(author, 1, EPOCH + 60, &[], content)
}

fn req(name: u64, authors: impl IntoIterator<Item = u64>) -> Value {
    let authors = Vec::from_iter(authors.into_iter().map(|n| public_key(n).to_hex()));
    json!(["REQ", name.to_string(), { "kinds": [1], "authors": authors }])
}

fn contents(messages: &[Value]) -> Vec<&str> {
    let events = messages.iter().filter(|message| message[0] == "EVENT");
    events.map(|message| message[2]["content"].as_str().unwrap()).collect()
}

#[test]
fn a_client_with_many_subscriptions_leaves_the_mesh_to_the_next() {
    for authors_each in [1, 150] {
        let mut net = beside_a_carrier(relay_config());
        net.publish(0, &by(1, "stored"));
        let (greedy, next) = (net.connect(1), net.connect(1));
        for n in 0..64 {
            let first = 100 + n * authors_each;
            net.world.say(greedy, req(n, first..first + authors_each).to_string());
        }
        net.world.say(next, req(0, [1]).to_string());
        net.wait(30_000);
        assert_eq!(contents(&net.heard(next)), ["stored"]);
        assert_eq!(net.heard(greedy).iter().filter(|message| message[0] == "EOSE").count(), 64);

        let last = 100 + 64 * authors_each - 1;
        for event in [by(1, "live"), by(100, "first"), by(last, "last"), by(2, "unwanted")] {
            net.publish(0, &event);
        }
        net.wait(1_000);
        assert_eq!(contents(&net.heard(next)), ["live"]);
        assert_eq!(contents(&net.heard(greedy)), ["first", "last"]);

        net.hang_up(greedy);
        net.hang_up(next);
        net.wait(30_000);
        assert_eq!(net.node(0).mesh().unwrap().subscriptions().interested_peers(&by(1, "")), []);
        net.take(1);
    }
}

#[test]
fn an_application_has_any_number_of_feeds_from_the_mesh() {
    let mut net = beside_a_carrier(Config::default());
    (0..200).for_each(|n| net.publish(0, &by(n, "stored")));
    for n in 0..200 {
        let query = Query::new([Filter::new().author(public_key(n))]);
        net.world.input(NodeId(1), Input::Subscribe { request: RequestId(n), query });
    }
    net.wait(5_000);
    (0..200).for_each(|n| net.publish(0, &by(n, "live")));
    net.wait(1_000);
    let mut delivered = vec![Vec::new(); 200];
    for action in net.take(1) {
        if let Action::Deliver { request, event, .. } = action {
            delivered[request.0 as usize].push(event);
        }
    }
    assert_eq!(delivered, Vec::from_iter((0..200).map(|n| [by(n, "stored"), by(n, "live")])));
}

#[test]
fn a_link_that_comes_back_offers_what_a_shared_subscription_has_missed() {
    let mut net = beside_a_carrier(relay_config());
    let client = net.connect(1);
    (0..40).for_each(|n| _ = net.say(client, req(n, [n])));
    net.wait(5_000);
    net.part(0, 1);
    let now = net.world.now().unix.as_secs();
    net.publish(0, &event(39, 1, now, &[], "missed"));
    net.wait(5_000);
    net.say(client, req(40, [40]));
    net.wait(5_000);
    net.join(0, 1);
    net.wait(1_000);
    assert_eq!(contents(&net.heard(client)), ["missed"]);
}
