//! The nodes, the relays and the clients of a world, and what a test can do to them.

use alloc::boxed::Box;
use alloc::string::{String, ToString};
use alloc::vec::Vec;
use core::fmt;
use core::ops::RangeInclusive;
use core::time::Duration;

use bytes::Bytes;
use nostr::key::SecretKey;
use nostr::types::{RelayUrl, Timestamp};
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

use super::device::Device;
use super::disk::Disk;
use super::habits::Habits;
use super::host::Host;
use super::id::NodeId;
use super::judge::{Fault, Judge, Verdict};
use super::node::Node;
use super::relay::Relay;
use super::software;
use super::wiring::Wiring;
use crate::error::ConfigError;
use crate::event::VerifiedEvent;
use crate::id::{LinkId, PeerId, SourceId};
use crate::mesh::{self, Dialect, Mesh};
use crate::net::{self, HasMesh, News, Peer, Socket, Traffic};
use crate::provider::{Action, Input, Provider};
use crate::seed::Seed;
use crate::sim::internet::{End, Listener, Port, Reception};
use crate::sim::recorder::Recorder;
use crate::store::EventStore;
use crate::time::{Instant, Now};

/// A judge takes a slower link for a fault.
const HEALTHY_BYTES_PER_SECOND: u64 = 1 << 20;

/// A Nostr client that a test plays by hand, on one connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ClientId(usize);

/// Whether a relay can be used.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Condition {
    /// It answers.
    Up,
    /// It refuses connections, as does any URL that has no relay.
    Down,
    /// It takes connections, and then says nothing.
    Frozen,
}

/// Nodes and relays, 10 to 100 ms apart. See the [module](super).
///
/// A method panics if it is given a node or a relay that the world lacks, and running it panics if a
/// machine breaks one of its own rules.
pub struct World {
    wiring: Wiring,
    /// The host of each node.
    nodes: Vec<usize>,
    rng: ChaCha8Rng,
    is_traced: bool,
}

/// Setting it up.
impl World {
    /// The source that is a node's disk.
    pub const DISK: SourceId = Disk::SOURCE;

    /// An empty world.
    pub fn new(seed: u64) -> Self {
        let wiring = Wiring::new(Seed::insecure(seed).salt("distances"));
        Self { wiring, nodes: Vec::new(), rng: ChaCha8Rng::seed_from_u64(seed), is_traced: false }
    }

    /// Records the nodes that are added from now on: see [`trace`](Self::trace).
    #[must_use]
    pub fn with_traces(self) -> Self {
        Self { is_traced: true, ..self }
    }

    /// Has a judge check every claim of its providers, and that no event leaks: see
    /// [`verdict`](Self::verdict). Call it before anything is added.
    #[must_use]
    pub fn with_judge(mut self) -> Self {
        self.wiring.judge = Some(Box::default());
        self
    }

    /// How far apart the two ends of each new connection are, one way.
    #[must_use]
    pub fn with_latencies(mut self, latencies: RangeInclusive<Duration>) -> Self {
        self.wiring.internet.latencies = latencies;
        self
    }

    /// The Unix time at which the world starts. The default is in 2026.
    #[must_use]
    pub fn starting_at(mut self, time: Timestamp) -> Self {
        self.wiring.epoch = Duration::from_secs(time.as_secs());
        self
    }

    /// Starts a node: a provider's config, a mesh's, or a [`Device`].
    ///
    /// # Errors
    ///
    /// If a setting is out of range. The error names the field.
    pub fn add_node(&mut self, device: impl Into<Device>) -> Result<NodeId, ConfigError> {
        let recorder = if self.is_traced { Recorder::on() } else { Recorder::default() };
        let mut node = Node::new(device.into(), Seed::insecure(self.rng.random()), recorder)?;
        if let Some(earlier) = node.device.disk_of {
            node.disk = self.node(earlier).disk.clone();
        }
        let opening = node.opening();
        let host = self.wiring.add(Host::Node(node.into()));
        self.nodes.push(host);
        self.wiring.start(host, opening);
        Ok(NodeId(self.nodes.len() - 1))
    }

    /// Gives a node the key with which it answers challenges (NIP-42). Without one it declines.
    pub fn set_key(&mut self, node: NodeId, key: SecretKey) {
        self.node_mut(node).key = Some(key);
    }

    /// Starts a relay, in place of any other at its URL, and returns it so that it can be given events.
    pub fn add_relay(&mut self, url: RelayUrl, habits: Habits) -> &mut Relay {
        if self.wiring.internet.listener(url.as_str()).is_some() {
            self.set_condition(&url, Condition::Down);
        }
        let host = self.wiring.add(Host::Relay(Relay::new(habits).into()));
        let listener = Listener { host, port: Port::Server, reception: Reception::Accepts };
        self.wiring.internet.listen(url.as_str(), listener);
        if let Some(judge) = &mut self.wiring.judge {
            judge.on_relay_added(url.clone(), host);
        }
        self.relay_mut(&url)
    }

    /// Links the meshes of two nodes, until one restarts or they are [parted](Self::part).
    pub fn link(&mut self, a: NodeId, b: NodeId) {
        self.link_in(Dialect::Array, a, b);
    }

    /// As [`link`](Self::link), starting in another dialect.
    pub fn link_in(&mut self, dialect: Dialect, a: NodeId, b: NodeId) {
        let ends = self.wiring.internet.attach([a, b].map(|node| self.nodes[node.0]), Port::Mesh);
        for (End { host, link, .. }, other) in ends.into_iter().zip([b, a]) {
            let peer = Peer { dialect, ..Peer::new(PeerId(other.0 as u64)) };
            self.wiring.tell(host, Socket::Attached { link, peer }.into());
        }
    }

    /// Shows `tap` all that is written to a mesh link from now on. What it returns is sent instead.
    pub fn tap(&mut self, tap: impl FnMut(Bytes) -> Bytes + Send + 'static) {
        self.wiring.tap = Some(Box::new(tap));
    }
}

/// Making things happen.
impl World {
    /// Gives a provider an input, as its application would.
    pub fn input(&mut self, node: NodeId, input: Input) {
        self.wiring.show(self.nodes[node.0], |judge, view| judge.on_input(view, &input));
        self.tell(node, net::Input::Inner(software::Input::Provider(input)));
    }

    /// Gives a node's mesh an input. That of a provider takes no requests.
    pub fn mesh_input(&mut self, node: NodeId, input: mesh::Input) {
        self.tell(node, net::Input::Inner(software::Input::Mesh(input)));
    }

    /// Tells a node that it is online again, so that it dials its relays and its peers at once.
    pub fn network_up(&mut self, node: NodeId) {
        self.tell(node, net::Input::NetworkUp);
        if self.node(node).net.inner().provider().is_some() {
            self.input(node, Input::NetworkUp);
        }
    }

    /// Has a node run on until what it has published has got out, and then [stop](Self::has_stopped).
    pub fn shut_down(&mut self, node: NodeId) {
        self.tell(node, net::Input::ShutDown);
    }

    /// Gives a relay an event, as from a client that is not simulated. For a node that serves, use
    /// [`connect`](Self::connect).
    pub fn post(&mut self, url: &RelayUrl, event: VerifiedEvent) {
        let (host, messages) = (self.listener_at(url).host, self.relay_mut(url).gain(event));
        self.observe();
        self.wiring.reply(host, messages);
    }

    /// Opens a client's connection to a relay. It can [`say`](Self::say) things at once.
    pub fn connect(&mut self, url: &RelayUrl) -> ClientId {
        let client = ClientId(self.wiring.add(Host::Client(Default::default())));
        self.wiring.internet.dial(client.end(), url.as_str());
        client
    }

    /// Sends a client's message.
    pub fn say(&mut self, client: ClientId, message: impl Into<String>) {
        self.wiring.internet.write(client.end(), message.into().into());
    }

    /// Ends a client's connection.
    pub fn hang_up(&mut self, client: ClientId) {
        self.wiring.internet.close(client.end());
    }

    /// As [`run_for`](Self::run_for), but it does not visit every table of every node at the end, and so
    /// suits many small steps.
    pub fn run_until(&mut self, time: Instant) {
        self.wiring.run_until(time);
    }

    /// Lets time pass.
    pub fn run_for(&mut self, time: Duration) {
        self.run_until(self.wiring.internet.now() + time);
        for node in (0..self.nodes.len()).map(NodeId) {
            self.node(node).net.inner().check_invariants();
        }
    }

    /// Lets time pass with nothing happening, as if every host slept. What was due then happens late.
    pub fn skip(&mut self, time: Duration) {
        self.wiring.internet.skip_to(self.wiring.internet.now() + time);
    }
}

/// Breaking things.
impl World {
    /// Changes the condition of a relay, or of a node's server. Its connections end, unless it freezes.
    pub fn set_condition(&mut self, url: &RelayUrl, condition: Condition) {
        let listener @ Listener { host, .. } = self.listener_at(url);
        let was = match (listener.reception, self.wiring.frozen.remove(&host)) {
            (_, true) => Condition::Frozen,
            (Reception::Accepts, _) => Condition::Up,
            _ => Condition::Down,
        };
        let reception =
            if condition == Condition::Down { Reception::Refuses } else { Reception::Accepts };
        self.wiring.internet.listen(url.as_str(), Listener { reception, ..listener });
        self.set_fault(host, Fault::Away, condition != Condition::Up);
        if condition == Condition::Frozen {
            self.wiring.frozen.insert(host);
        } else if condition != was {
            self.wiring.cut(host, |end, _| end.port == Port::Server);
        }
    }

    /// From now on all of a node's connections share so many bytes a second each way, 1,500 at a time.
    /// Until this is called there is no limit.
    pub fn set_bandwidth(&mut self, node: NodeId, bytes_per_second: u64) {
        self.wiring.internet.set_bandwidth(self.nodes[node.0], bytes_per_second.max(1));
        self.set_fault(
            self.nodes[node.0],
            Fault::Slow,
            bytes_per_second < HEALTHY_BYTES_PER_SECOND,
        );
    }

    /// Sets a node's clock so many seconds ahead of the world's, or behind it.
    pub fn set_clock_offset(&mut self, node: NodeId, seconds: i64) {
        self.node_mut(node).clock_offset = seconds;
        self.set_fault(self.nodes[node.0], Fault::Clock, seconds != 0);
    }

    /// While its disk is full, every write of a node's fails.
    pub fn set_disk_full(&mut self, node: NodeId, is_full: bool) {
        self.node_mut(node).disk.is_full = is_full;
        self.set_fault(self.nodes[node.0], Fault::Disk, is_full);
    }

    /// Suspends a node, or wakes it. Its connections end after 30 s, and it hears of that, and of what
    /// came before, once it wakes.
    pub fn set_asleep(&mut self, node: NodeId, is_asleep: bool) {
        self.wiring.set_asleep(self.nodes[node.0], is_asleep);
        self.set_fault(self.nodes[node.0], Fault::Asleep, is_asleep);
    }

    /// Takes a node's way to the relays away, or gives it back. Its mesh links stay. The node is not
    /// told that it is online again, unless you call [`network_up`](Self::network_up).
    pub fn set_online(&mut self, node: NodeId, is_online: bool) {
        self.node_mut(node).is_online = is_online;
        self.set_fault(self.nodes[node.0], Fault::Offline, !is_online);
        self.wiring.cut(self.nodes[node.0], |end, _| !is_online && end.port == Port::Client);
    }

    /// Ends the mesh links between two nodes.
    pub fn part(&mut self, a: NodeId, b: NodeId) {
        let (other, now) = (self.nodes[b.0], self.wiring.internet.now());
        if let Some(judge) = &mut self.wiring.judge {
            judge.on_disturbance(now);
        }
        self.wiring.cut(self.nodes[a.0], |end, to| end.port == Port::Mesh && to == other);
    }

    /// Kills a node, which loses what its disk had yet to write.
    pub fn kill(&mut self, node: NodeId) {
        let host = self.nodes[node.0];
        self.wiring.cut(host, |_, _| true);
        self.wiring.stop(host);
        self.node_mut(node).run += 1;
        self.node_mut(node).backlog = None;
        if let Some(judge) = &mut self.wiring.judge {
            judge.on_death(host);
        }
        self.set_fault(host, Fault::Asleep, false);
        self.set_fault(host, Fault::Away, true);
    }

    /// Kills a node and starts it again from its config and its disk. Its requests are gone.
    pub fn restart(&mut self, node: NodeId) {
        let (host, seed) = (self.nodes[node.0], Seed::insecure(self.rng.random()));
        self.kill(node);
        let opening = self.node_mut(node).restart(seed);
        self.set_fault(host, Fault::Away, false);
        self.wiring.start(host, opening);
    }
}

/// Judging it.
impl World {
    /// What the judge has found so far. It is empty without [`with_judge`](Self::with_judge).
    pub fn verdict(&mut self) -> Verdict {
        self.observe();
        self.wiring.judge.as_ref().map(|judge| judge.verdict.clone()).unwrap_or_default()
    }

    /// Has the judge demand that every open feed is whole, and that every event which was queued for a
    /// relay is there. Call it once all has been healthy for a while.
    pub fn demand_wholeness(&mut self) {
        self.observe();
        for host in &self.nodes {
            self.wiring.show(*host, Judge::demand_feeds);
        }
        let now = self.now();
        if let Some(judge) = &mut self.wiring.judge {
            judge.demand_publishes(now);
        }
    }

    fn observe(&mut self) {
        let Wiring { judge, internet, hosts, .. } = &mut self.wiring;
        for judge in judge.iter_mut() {
            judge.observe(internet.now(), hosts);
        }
    }

    fn set_fault(&mut self, host: usize, fault: Fault, is_on: bool) {
        let now = self.wiring.internet.now();
        if let Some(judge) = &mut self.wiring.judge {
            judge.set_fault(now, (host, fault), is_on);
        }
    }
}

/// Looking at it.
impl World {
    /// The time.
    pub fn now(&self) -> Now {
        self.wiring.now()
    }

    /// When something may happen next, if anything is to.
    pub fn next_time(&self) -> Option<Instant> {
        self.wiring.internet.next_time()
    }

    /// The relay at a URL.
    pub fn relay(&self, url: &RelayUrl) -> &Relay {
        let Host::Relay(relay) = &self.wiring.hosts[self.listener_at(url).host] else {
            panic!("{url} is a node")
        };
        relay
    }

    /// The same, to change its habits or its events.
    pub fn relay_mut(&mut self, url: &RelayUrl) -> &mut Relay {
        let host = self.listener_at(url).host;
        let Host::Relay(relay) = &mut self.wiring.hosts[host] else { panic!("{url} is a node") };
        relay
    }

    /// What a node has said since the last call, other than to its sockets and its disk. Answer the
    /// actions for a source of your own with [`input`](Self::input).
    pub fn take_news(&mut self, node: NodeId) -> Vec<Action> {
        core::mem::take(&mut self.node_mut(node).news)
    }

    /// What has become of its mesh links since the last call.
    pub fn take_log(&mut self, node: NodeId) -> Vec<News> {
        core::mem::take(&mut self.node_mut(node).log)
    }

    /// What a client has been sent since the last call.
    pub fn take_messages(&mut self, client: ClientId) -> Vec<String> {
        let Host::Client(inbox) = &mut self.wiring.hosts[client.0] else {
            unreachable!("its ID says so")
        };
        core::mem::take(inbox)
    }

    /// A node's provider, for its status and its outbox.
    pub fn provider(&self, node: NodeId) -> &Provider {
        self.node(node).net.inner().provider().expect("the node is a bare mesh")
    }

    /// A node's mesh, be it bare or a provider's.
    pub fn mesh(&self, node: NodeId) -> Option<&Mesh> {
        self.node(node).net.inner().mesh()
    }

    /// The events on a node's disk.
    pub fn stored(&self, node: NodeId) -> &EventStore {
        &self.node(node).disk.events
    }

    /// The URLs of the relays that a node is connected to, or is dialling.
    pub fn connections(&self, node: NodeId) -> impl Iterator<Item = RelayUrl> {
        let ends = self.wiring.internet.ends(self.nodes[node.0]);
        ends.filter(|(end, ..)| end.port == Port::Client).filter_map(|(.., url)| url.parse().ok())
    }

    /// Whether a relay, or a node that runs, has this address or URL.
    pub fn is_taken(&self, address: impl ToString) -> bool {
        let listener = self.wiring.internet.listener(&address.to_string());
        listener.is_some_and(
            |it| !matches!(&self.wiring.hosts[it.host], Host::Node(node) if node.has_stopped),
        )
    }

    /// How many clients are connected to a node's server.
    pub fn clients(&self, node: NodeId) -> usize {
        let ends = self.wiring.internet.ends(self.nodes[node.0]);
        ends.filter(|(end, ..)| end.port == Port::Server).count()
    }

    /// The mesh peers that a node has a link to.
    pub fn peers(&self, node: NodeId) -> impl Iterator<Item = PeerId> {
        self.node(node).net.peers().map(|(peer, _)| peer)
    }

    /// The bytes that have crossed a node's mesh links.
    pub fn traffic(&self, node: NodeId) -> Traffic {
        self.node(node).net.traffic()
    }

    /// The bytes that a node has sent, to relays, clients and peers.
    pub fn bytes_sent(&self, node: NodeId) -> u64 {
        self.wiring.internet.hosts[self.nodes[node.0]].bytes_sent
    }

    /// The bytes that it has been sent.
    pub fn bytes_received(&self, node: NodeId) -> u64 {
        self.wiring.internet.hosts[self.nodes[node.0]].bytes_received
    }

    /// The bytes that have crossed its secure sockets, with handshakes, adverts and all.
    #[cfg(feature = "link")]
    pub fn secure_traffic(&self, node: NodeId) -> Traffic {
        self.node(node).net.secure_traffic()
    }

    /// How often a node has been killed, also for a restart.
    pub fn deaths(&self, node: NodeId) -> u64 {
        self.node(node).run
    }

    /// Whether a node has finished [shutting down](Self::shut_down), or has been killed.
    pub fn has_stopped(&self, node: NodeId) -> bool {
        self.node(node).has_stopped
    }

    /// A node's [trace](crate::trace) since its last start. It is empty without
    /// [`with_traces`](Self::with_traces).
    pub fn trace(&self, node: NodeId) -> String {
        self.node(node).recorder.text()
    }

    fn node(&self, node: NodeId) -> &Node {
        self.wiring.node(self.nodes[node.0])
    }

    fn node_mut(&mut self, node: NodeId) -> &mut Node {
        self.wiring.node_mut(self.nodes[node.0])
    }

    fn tell(&mut self, node: NodeId, input: net::Input<software::Input>) {
        self.wiring.tell(self.nodes[node.0], input);
    }

    fn listener_at(&self, url: &RelayUrl) -> Listener {
        self.wiring.internet.listener(url.as_str()).expect("the world has no such relay")
    }
}

impl ClientId {
    fn end(self) -> End {
        End { host: self.0, port: Port::Client, link: LinkId(0) }
    }
}

impl fmt::Debug for World {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("World")
            .field("now", &self.now())
            .field("nodes", &self.nodes.len())
            .finish_non_exhaustive()
    }
}
