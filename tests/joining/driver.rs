//! Nodes that join over secure links on loopback.

use std::time::Duration;

use nostr_sansio::membership::Carry;
use nostr_sansio::mesh::{Config, Input, Mesh};
use nostr_sansio::net::HasMesh;
use nostr_sansio::provider::Provider;
use nostr_sansio::router::{DeliveryStatus, Reach};
use nostr_sansio::{Bytes, Filter, Kind, Machine, Now, SecretKey, Timestamp, VerifiedEvent, mesh};
use nostr_sansio_tokio::{Joining, MeshDriver, Node, Subscription, Update, random_seed};
use tokio::time::{sleep, timeout};

use crate::secret;
use common::process::PATIENCE;
use common::{event, public_key};

#[tokio::test]
async fn two_calls_join_and_large_events_cross_in_both_directions_at_once() {
    let directory = tempfile::tempdir().unwrap();
    let first = Node::builder().key_file(directory.path().join("first")).listen("127.0.0.1:0");
    let first = first.start().await.unwrap();
    let contact = first.joined().unwrap().contact().unwrap();
    let second = Node::builder().key_file(directory.path().join("second")).join(contact);
    let second = second.start().await.unwrap();

    let exchange = async |from: &Node, to: &Node, key: SecretKey, kind: u16| {
        let mut events = to.subscribe([Filter::new().kind(Kind::from(kind))]);
        let large = |n| format!("{n}{}", "z".repeat(300_000));
        let sign = |n| VerifiedEvent::sign(&key, Timestamp::now(), kind.into(), [], large(n));
        for n in 0..4 {
            from.publish(sign(n).unwrap()).await.unwrap();
        }
        let mut received = 0;
        while received < 4 {
            received += usize::from(matches!(events.next().await.unwrap(), Update::Event { .. }));
        }
    };
    let both = async {
        tokio::join!(
            exchange(&first, &second, secret(1), 1),
            exchange(&second, &first, secret(2), 2)
        )
    };
    timeout(PATIENCE, both).await.unwrap();
    assert_eq!(Vec::from_iter(second.joined().unwrap().neighbours().into_values()), [contact.key]);
}

/// A mesh whose every record is junk, three times over.
struct Babbler(Mesh);

impl Machine for Babbler {
    type Input = Input;
    type Action = mesh::Action;

    fn handle_input_into(&mut self, now: Now, input: Input, out: &mut Vec<mesh::Action>) {
        for mut action in self.0.handle_input(now, input) {
            if let mesh::Action::Send { record, .. } = &mut action {
                *record = Bytes::from("[junk");
                out.extend([action.clone(), action.clone(), action]);
            }
        }
    }

    fn next_deadline(&self) -> Option<nostr_sansio::Instant> {
        self.0.next_deadline()
    }
}

impl HasMesh for Babbler {
    fn mesh(&self) -> Option<&Mesh> {
        Some(&self.0)
    }

    fn mesh_input(input: Input) -> Input {
        input
    }

    fn mesh_action(action: &mesh::Action) -> Option<&mesh::Action> {
        Some(action)
    }
}

#[tokio::test]
async fn a_node_drops_a_peer_that_its_mesh_finds_hostile() {
    let node =
        Node::builder().joining(Joining::default()).listen("127.0.0.1:0").start().await.unwrap();
    let (joined, config) = (node.joined().unwrap(), Config::default());
    let mut babbler = MeshDriver::new(Babbler(Mesh::new(config.clone(), random_seed()).unwrap()));
    Joining::default()
        .through(joined.contact().unwrap())
        .start(babbler.peers(), None)
        .await
        .unwrap();
    tokio::spawn(async move { babbler.next().await });
    timeout(PATIENCE, joined.wait_for_links(1)).await.unwrap();

    let dropped = async {
        while !joined.neighbours().is_empty() {
            sleep(Duration::from_millis(10)).await;
        }
    };
    timeout(PATIENCE, dropped).await.unwrap();
    assert_eq!(joined.contact().unwrap().address, node.mesh_address().unwrap());
}

#[tokio::test]
async fn an_address_cannot_be_advertised_without_a_listener() {
    let joining = Joining::default().advertise("127.0.0.1:7368");
    let error = Node::builder().joining(joining).start().await.unwrap_err();
    assert!(format!("{error:?}").contains("NotListening"), "{error:?}");
}

#[tokio::test]
async fn a_full_node_that_is_alone_does_not_call_its_answer_complete() {
    let node = Node::builder()
        .joining(Joining::default())
        .carry(Carry::All)
        .listen("127.0.0.1:0")
        .start()
        .await
        .unwrap();
    assert!(!node.query([Filter::new()]).await.unwrap().is_complete());
}

async fn mesh_status(subscription: &mut Subscription, wanted: DeliveryStatus) -> Option<String> {
    loop {
        if let Update::Status { source: Provider::MESH, status, reason, .. } =
            timeout(PATIENCE, subscription.next()).await.unwrap().unwrap()
            && status == wanted
        {
            return reason.map(|reason| reason.to_string());
        }
    }
}

#[tokio::test]
async fn a_leafs_subscription_says_whether_it_is_covered_and_a_carrier_keeps_nothing() {
    let leaf = Node::builder()
        .joining(Joining::default())
        .carry(Carry::None)
        .listen("127.0.0.1:0")
        .start()
        .await
        .unwrap();
    let contact = leaf.joined().unwrap().contact().unwrap();
    let mut posts = leaf.subscribe([Filter::new().author(public_key(1))]);
    let reason = mesh_status(&mut posts, DeliveryStatus::Closed).await;
    assert!(reason.unwrap().starts_with("not covered"));
    assert!(!leaf.query([Filter::new()]).await.unwrap().is_complete());
    assert_eq!(
        leaf.publish(event(2, 1, Timestamp::now().as_secs(), &[], "")).await.unwrap().reach(),
        Reach::Here
    );

    let carrier = Node::builder().carry(Carry::Shard).join(contact).listen("127.0.0.1:0");
    let carrier = carrier.start().await.unwrap();
    mesh_status(&mut posts, DeliveryStatus::Active).await;

    let contact = carrier.joined().unwrap().contact().unwrap();
    let author = Node::builder().carry(Carry::None).join(contact).start().await.unwrap();
    let post = event(1, 1, Timestamp::now().as_secs(), &[], "");
    author.publish(post.clone()).await.unwrap();
    let is_post = |update| matches!(update, Update::Event { event, .. } if event == post);
    while !is_post(timeout(PATIENCE, posts.next()).await.unwrap().unwrap()) {}
    assert_eq!(carrier.status().await.unwrap().retained.store.unwrap().events, 0);

    carrier.shutdown().await;
    mesh_status(&mut posts, DeliveryStatus::Closed).await;
}
