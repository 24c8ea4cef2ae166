//! Providers in a simulated world whose links take no time.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use nostr_sansio::mesh::{self, Dialect};
use nostr_sansio::provider::{Action, Config, Input, Provider};
use nostr_sansio::relay::client::RelayConfig;
use nostr_sansio::router::{Query, QueryReport};
use nostr_sansio::sim::clients::{ClientId, Condition, Device, NodeId, World};
use nostr_sansio::wire::{RecordReader, length_prefix};
use nostr_sansio::{Bytes, RelayUrl, RequestId, SourceId, VerifiedEvent};
use serde_json::Value;

use common::filter;

pub const REQUEST: RequestId = RequestId(7);
/// A filter for all that is new, and no history.
pub const NEWS: &str = r#"{"limit":0}"#;

/// The defaults, serving clients.
pub fn relay_config() -> Config {
    let mut config = Config::default();
    config.server = Some(Default::default());
    config
}

/// A node that keeps nothing.
pub fn storeless() -> Config {
    let mut config = Config::default();
    config.store = None;
    config
}

/// With a mesh that carries everything.
pub fn with_mesh(mut config: Config) -> Config {
    config.mesh = Some(mesh::Config::default());
    config
}

/// Node `n` as a relay is the source `10 + n`.
pub fn with_relay(mut config: Config, node: usize) -> Config {
    config.client.relays.push(RelayConfig::new(relay_source(node), url(node)));
    config
}

fn url(node: usize) -> RelayUrl {
    format!("ws://127.0.0.1:{}", 1_000 + node).parse().unwrap()
}

pub fn relay_source(node: usize) -> SourceId {
    SourceId(10 + node as u64)
}

pub fn query(json: &str) -> Query {
    Query::new([filter(json)])
}

pub fn events(report: &QueryReport) -> Vec<VerifiedEvent> {
    report.events.iter().map(|found| found.event.clone()).collect()
}

pub struct Net {
    pub world: World,
    /// Every record that has crossed a mesh link.
    records: Arc<Mutex<Vec<Bytes>>>,
    requests: u64,
}

/// A Nostr client at a node.
pub type Client = ClientId;

impl Net {
    pub fn new(configs: impl IntoIterator<Item = Config>) -> Self {
        let mut world = World::new(1).with_latencies(Duration::ZERO..=Duration::ZERO);
        for (node, config) in configs.into_iter().enumerate() {
            let serves = config.server.is_some();
            let device = Device::from(config).without_disk().with_own_signer();
            let device = if serves { device.serving(url(node)) } else { device };
            world.add_node(device).unwrap();
        }
        let mut net = Self { world, records: Arc::default(), requests: 1_000 };
        net.tamper(Some);
        net
    }

    pub fn node(&self, node: usize) -> &Provider {
        self.world.provider(NodeId(node))
    }

    pub fn ms(&self) -> u64 {
        self.world.now().monotonic.as_micros() / 1_000
    }

    /// Changes each record on its way, or drops it.
    pub fn tamper(&mut self, mut tamper: impl FnMut(Bytes) -> Option<Bytes> + Send + 'static) {
        let records = self.records.clone();
        self.world.tap(move |mut written| {
            let (mut reader, mut sent) = (RecordReader::new(usize::MAX >> 1), Vec::new());
            while let Some(record) = reader.next_record(&mut written).transpose().unwrap() {
                records.lock().unwrap().push(record.clone());
                if let Some(record) = tamper(record) {
                    sent.extend(length_prefix(&record).into_iter().chain(record));
                }
            }
            sent.into()
        });
    }

    pub fn take_records(&mut self) -> Vec<Bytes> {
        std::mem::take(&mut self.records.lock().unwrap())
    }

    /// Handles an input and all that follows from it at once.
    pub fn send(&mut self, node: usize, input: Input) {
        self.world.input(NodeId(node), input);
        self.wait(0);
    }

    pub fn wait(&mut self, ms: u64) {
        self.world.run_until(self.world.now().monotonic + Duration::from_millis(ms));
    }

    pub fn take(&mut self, node: usize) -> Vec<Action> {
        self.node(node).check_invariants();
        self.world.take_news(NodeId(node))
    }

    pub fn delivered(&mut self, node: usize) -> Vec<VerifiedEvent> {
        let delivered = |action| match action {
            Action::Deliver { event, .. } => Some(event),
            _ => None,
        };
        self.take(node).into_iter().filter_map(delivered).collect()
    }

    pub fn publish(&mut self, node: usize, event: &VerifiedEvent) {
        self.requests += 1;
        self.send(node, Input::publish(RequestId(self.requests), event.clone()));
    }

    pub fn subscribe(&mut self, node: usize, json: &str) {
        let query = query(json);
        self.send(node, Input::Subscribe { request: REQUEST, query });
    }

    /// Returns the report and the milliseconds that it took.
    pub fn ask(&mut self, node: usize, query: Query) -> (QueryReport, u64) {
        let start = self.ms();
        self.send(node, Input::Query { request: RequestId(0), query });
        loop {
            for action in self.world.take_news(NodeId(node)) {
                if let Action::QueryDone { report, .. } = action {
                    return (report, self.ms() - start);
                }
            }
            assert!(self.ms() < start + 60_000, "the query does not end");
            self.wait(10);
        }
    }

    pub fn join(&mut self, a: usize, b: usize) {
        self.join_in(Dialect::Array, a, b);
    }

    pub fn join_in(&mut self, dialect: Dialect, a: usize, b: usize) {
        self.world.link_in(dialect, NodeId(a), NodeId(b));
        self.wait(0);
    }

    /// Ends the mesh link between two nodes.
    pub fn part(&mut self, a: usize, b: usize) {
        self.world.part(NodeId(a), NodeId(b));
        self.wait(0);
    }

    pub fn set_condition(&mut self, relay: usize, condition: Condition) {
        self.world.set_condition(&url(relay), condition);
        self.wait(0);
    }

    /// Ends every connection to a relay, and refuses new ones.
    pub fn cut(&mut self, relay: usize) {
        self.set_condition(relay, Condition::Down);
    }

    pub fn mend(&mut self, relay: usize) {
        self.set_condition(relay, Condition::Up);
    }

    /// From now on a relay accepts connections and says nothing.
    pub fn hang(&mut self, relay: usize) {
        self.set_condition(relay, Condition::Frozen);
    }

    pub fn connect(&mut self, node: usize) -> Client {
        let client = self.world.connect(&url(node));
        self.wait(0);
        client
    }

    pub fn hang_up(&mut self, client: Client) {
        self.world.hang_up(client);
        self.wait(0);
    }

    /// Returns all that the client has been sent since it last looked.
    pub fn say(&mut self, client: Client, message: Value) -> Vec<Value> {
        self.world.say(client, message.to_string());
        self.heard(client)
    }

    pub fn heard(&mut self, client: Client) -> Vec<Value> {
        self.world.run_for(Duration::ZERO);
        self.world.take_messages(client).iter().map(|text| text.parse().unwrap()).collect()
    }
}
