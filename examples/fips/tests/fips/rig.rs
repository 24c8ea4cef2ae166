//! Our mesh on one endpoint, and the deployed client on another.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use fips_core::{FipsEndpoint, Identity, PeerIdentity};
use nostr::{Event, Filter, JsonUtil, Kind};
use nostr_pubsub::{EventBus, EventSource};
use nostr_pubsub_fips::{FipsPubsubClient, FipsPubsubClientOptions, FipsPubsubSubscription};
use nostr_sansio::mesh::{Action, Config, Input, Mesh};
use nostr_sansio::{PeerId, RequestId, Seed, VerifiedEvent};
use nostr_sansio_fips::Links;
use nostr_sansio_fips::endpoint::{self, Neighbour};
use nostr_sansio_tokio::MeshDriver;
use tokio::sync::mpsc::{UnboundedReceiver, unbounded_channel};

use common::process::PATIENCE;

/// When both sides dial, the stream of the smaller npub survives, so both orders need testing.
#[derive(Clone, Copy)]
pub enum Smaller {
    Ours,
    Theirs,
}

pub struct Rig {
    pub driver: MeshDriver,
    _links: Links,
    pub client: FipsPubsubClient,
    client_endpoint: Arc<FipsEndpoint>,
    /// Our name for the client.
    pub peer: PeerId,
    /// The IDs that each side has delivered.
    pub we_got: BTreeSet<String>,
    pub they_got: BTreeSet<String>,
    inbox: UnboundedReceiver<String>,
}

impl Rig {
    /// Returns once the streams have settled on one.
    pub async fn start(smaller: Smaller) -> Self {
        crate::require_isolation();
        let mut keys = [Identity::generate(), Identity::generate()];
        keys.sort_by_key(Identity::npub);
        let (ours, theirs) = match smaller {
            Smaller::Ours => (&keys[0], &keys[1]),
            Smaller::Theirs => (&keys[1], &keys[0]),
        };
        let loopback = "127.0.0.1:0".parse().unwrap();
        let (client_endpoint, address) = endpoint::bind(theirs, loopback, &[]).await.unwrap();
        let identity = PeerIdentity::from_npub(&theirs.npub()).unwrap();
        let neighbours = [Neighbour { identity, address }];
        let (endpoint, _) = endpoint::bind(ours, loopback, &neighbours).await.unwrap();
        let mesh = Mesh::new(Config::default(), Seed::insecure(1)).unwrap();

        let driver = MeshDriver::new(mesh);
        let links = Links::start(endpoint, driver.peers().clone()).await.unwrap();
        let mut rig = Self {
            peer: links.peer_id(&identity),
            driver,
            _links: links,
            client: start_client(&client_endpoint).await,
            client_endpoint,
            we_got: BTreeSet::new(),
            they_got: BTreeSet::new(),
            inbox: unbounded_channel().1,
        };
        rig.settle().await;
        rig
    }

    /// Waits for a stream that has outlived any crossed dial, and carries our subscription.
    pub async fn settle(&mut self) {
        self.until("a settled stream", |rig| {
            rig.link().is_some_and(|since| since.elapsed() > Duration::from_secs(2))
                && rig.client.peer_subscription_count().unwrap() > 0
        })
        .await;
    }

    /// When the current stream opened, which tells it from any other.
    pub fn link(&self) -> Option<Instant> {
        self.driver.connected_since(self.peer)
    }

    /// Opens the client's subscription to text notes, and waits until the mesh has it.
    pub async fn subscribe_client(&mut self) {
        let before = self.driver.mesh().retained_state().peer_subscriptions.subscriptions;
        let filters = vec![Filter::new().kind(Kind::TextNote)];
        self.inbox = drain(self.client.subscribe(filters).await.unwrap());
        self.until("the client's subscription", |rig| {
            rig.driver.mesh().retained_state().peer_subscriptions.subscriptions > before
        })
        .await;
    }

    pub async fn restart_client(&mut self) {
        self.client.shutdown_shared().await;
        self.client = start_client(&self.client_endpoint).await;
    }

    pub fn we_publish(&mut self, events: &[Event]) {
        for event in events {
            let event = VerifiedEvent::from_json(event.as_json()).unwrap();
            self.driver.handle(Input::Publish { request: RequestId(0), event });
        }
    }

    pub async fn they_publish(&mut self, events: &[Event]) {
        for event in events {
            let (event, source) = (event.clone().try_into(), EventSource::local_index("test"));
            self.client.publish(event.unwrap(), source).await.unwrap();
        }
    }

    /// Sends one burst to the client, and then `back` in eights: the client keeps 8 events in all.
    pub async fn exchange(&mut self, forth: &[Event], back: &[Event]) {
        self.we_publish(forth);
        self.until("our events", |rig| has_all(&rig.they_got, forth)).await;
        for batch in back.chunks(8) {
            self.they_publish(batch).await;
            self.until("the client's events", |rig| has_all(&rig.we_got, batch)).await;
        }
    }

    /// Runs the mesh until `is_done`. A repeated event or a charge by either side fails the test.
    pub async fn until(&mut self, what: &str, is_done: impl Fn(&Self) -> bool) {
        let started_at = Instant::now();
        while !is_done(self) {
            assert!(started_at.elapsed() < PATIENCE, "waited in vain for {what}: {}", self.state());
            tokio::select! {
                action = self.driver.next() => match action {
                    Action::Deliver { event, peer, .. } => {
                        assert_eq!(peer, self.peer);
                        assert!(self.we_got.insert(event.id().to_hex()), "delivered twice");
                    }
                    Action::Misbehaved { .. }
                    | Action::Published { result: Err(_), .. }
                    | Action::PeerSubscribed { result: Err(_), .. } => panic!("{action:?}"),
                    _ => {}
                },
                Some(id) = self.inbox.recv() => assert!(self.they_got.insert(id), "delivered twice"),
                () = tokio::time::sleep(Duration::from_millis(20)) => {}
            }
            self.assert_never_penalised();
        }
    }

    /// The client's own count of the offers that it charged us for, and of its bans.
    fn assert_never_penalised(&self) {
        let counts = self.client.delivery_snapshot();
        assert_eq!((counts.expired_wants, counts.provider_cooldowns), (0, 0), "{}", self.state());
    }

    pub fn state(&self) -> String {
        let (ours, theirs) = (self.driver.mesh().retained_state(), self.client.delivery_snapshot());
        let (we_got, they_got) = (self.we_got.len(), self.they_got.len());
        format!("we got {we_got}, they got {they_got}\n{ours:?}\n{theirs:?}")
    }
}

pub fn has_all(ids: &BTreeSet<String>, events: &[Event]) -> bool {
    events.iter().all(|event| ids.contains(&event.id.to_hex()))
}

async fn start_client(endpoint: &Arc<FipsEndpoint>) -> FipsPubsubClient {
    FipsPubsubClient::start(endpoint.clone(), FipsPubsubClientOptions::default()).await.unwrap()
}

/// Reads on a task of its own, because the client closes a subscription that is 16 events behind.
fn drain(mut subscription: FipsPubsubSubscription) -> UnboundedReceiver<String> {
    let (sender, receiver) = unbounded_channel();
    tokio::spawn(async move {
        while let Some(delivery) = subscription.recv().await {
            let _ = sender.send(delivery.event.as_event().id.to_hex());
        }
    });
    receiver
}
