//! From a few calls to a provider's config.

#[cfg(feature = "server")]
mod serving;
#[cfg(feature = "sim")]
mod simulated;
mod start;

use std::collections::BTreeMap;
use std::fmt;
use std::num::NonZeroUsize;
use std::sync::Arc;

use nostr_sansio::provider::{Bridge, Config, Mode};
use nostr_sansio::relay::client::RelayConfig;
use nostr_sansio::router::Route;
use nostr_sansio::{PublicKey, SourceId, store};

#[cfg(feature = "metrics")]
pub(super) use self::start::bind;
use super::clients::Judge;
use super::error::{StartError, parse_url};
use super::handle::Node;
use super::signer::AnySigner;
use super::sources::Source;
use crate::arguments::{AddressText, UrlText};
#[cfg(feature = "join")]
use crate::join::Joining;

/// The store is source 0 and the mesh source 1.
const FIRST_FREE_SOURCE: u64 = 2;

type Change = Box<dyn FnOnce(&mut Config) + Send>;

/// Describes a [`Node`].
///
/// A node keeps events in memory, unless a [`source`](Self::source) of yours is a local index that
/// takes them. Unless it joins a mesh or follows relay lists, it opens no connection that it was not given, and of the
/// mesh's events it passes on all and keeps those that are subscribed to.
#[derive(Default)]
#[must_use = "nothing runs before `start`"]
pub struct Builder {
    is_local_only: bool,
    follows_lists: bool,
    bridge: Option<Bridge>,
    has_mesh: bool,
    mesh_address: Option<String>,
    peers: Vec<String>,
    verifying_threads: Option<NonZeroUsize>,
    #[cfg(feature = "join")]
    joining: Option<Joining>,
    #[cfg(feature = "join")]
    carry: Option<nostr_sansio::membership::Carry>,
    relays: Vec<String>,
    dialling: Dialling,
    #[cfg(feature = "tls")]
    root_certificates: Vec<Vec<u8>>,
    #[cfg(feature = "relays")]
    logins: crate::websocket::logins::Logins,
    signer: Option<Arc<dyn AnySigner>>,
    /// Its key, if it has given that in time.
    account: Option<PublicKey>,
    server_address: Option<String>,
    #[cfg(feature = "server")]
    http: super::http::Options,
    judge: Option<Judge>,
    routes: Vec<Route>,
    sources: BTreeMap<SourceId, Box<dyn Source>>,
    #[cfg_attr(not(feature = "sim"), allow(dead_code, reason = "only a world looks for the disk"))]
    disk: Option<Database>,
    /// Those of the database that it writes to.
    rules: Option<store::Config>,
    changes: Vec<Change>,
    #[cfg(feature = "trace")]
    trace: Option<std::path::PathBuf>,
    #[cfg(feature = "trace")]
    trace_max_bytes: Option<u64>,
    #[cfg(feature = "sim")]
    world: Option<super::Simulated>,
}

#[derive(Default)]
enum Dialling {
    #[default]
    AsTheEnvironmentSays,
    Through(String),
    Direct,
}

/// What the builder knows of a disk that it writes to.
#[cfg_attr(not(feature = "sim"), allow(dead_code, reason = "only a world looks for the disk"))]
struct Database {
    source: SourceId,
    directory: std::path::PathBuf,
}

impl Node {
    /// Starts to describe a node.
    pub fn builder() -> Builder {
        Builder::default()
    }
}

impl Builder {
    /// Gives the node a mesh, whose links you add through [`Node::peers`].
    pub fn mesh(self) -> Self {
        Self { has_mesh: true, ..self }
    }

    /// Accepts mesh peers at `host:port`: on secure links if the node joins a mesh, and otherwise on
    /// plain TCP, which authenticates nobody.
    pub fn listen(self, address: impl AddressText) -> Self {
        Self { mesh_address: Some(address.to_string()), ..self.mesh() }
    }

    /// Keeps a link on plain TCP to the mesh peer at `host:port`.
    pub fn peer(mut self, address: impl AddressText) -> Self {
        self.peers.push(address.to_string());
        self.mesh()
    }

    /// Checks the signatures of incoming events on this many cores. With one, the node's task does it.
    /// Default: all that the process has.
    pub fn verify_on_threads(self, threads: NonZeroUsize) -> Self {
        Self { verifying_threads: Some(threads), ..self }
    }

    fn threads_to_verify_on(&self) -> Option<NonZeroUsize> {
        let threads = self.verifying_threads.or_else(|| std::thread::available_parallelism().ok());
        threads.filter(|threads| threads.get() > 1)
    }

    /// Makes the node one that joins, with the key in this file: see [`Joining::key_file`].
    #[cfg(feature = "join")]
    pub fn key_file(mut self, path: impl Into<std::path::PathBuf>) -> Self {
        let joining = self.joining.take().unwrap_or_default();
        self.joining(joining.key_file(path))
    }

    /// Joins a mesh through the node at `npub1…@host:port`: see [`Joining::through`].
    #[cfg(feature = "join")]
    pub fn join(mut self, contact: impl crate::ContactText) -> Self {
        let joining = self.joining.take().unwrap_or_default();
        self.joining(joining.through(contact))
    }

    /// Joins the mesh of the nodes on the LAN, which it finds by mDNS: see [`Joining::lan`].
    #[cfg(feature = "lan")]
    pub fn lan(mut self) -> Self {
        let joining = self.joining.take().unwrap_or_default();
        self.joining(joining.lan())
    }

    /// Says what the node passes on for others, which is everything by default: see [`Joining::carry`].
    /// For a node that does not join, anything else is only what it subscribes to.
    #[cfg(feature = "join")]
    pub fn carry(self, carry: nostr_sansio::membership::Carry) -> Self {
        Self { carry: Some(carry), ..self.mesh() }
    }

    /// Joins a mesh over secure links, in place of what `key_file`, `join` and `lan` have said.
    #[cfg(feature = "join")]
    pub fn joining(self, joining: Joining) -> Self {
        Self { joining: Some(joining), ..self.mesh() }
    }

    /// Uses the relay at a `ws://` or `wss://` URL, and connects whenever a request needs it. A
    /// `user:password@` in the URL is sent as HTTP Basic authentication, and appears nowhere else.
    #[cfg(feature = "relays")]
    pub fn relay(mut self, url: impl UrlText) -> Self {
        self.relays.push(url.to_string());
        self
    }

    /// Dials relays and peers through the proxy at an `http://` or `socks5://` URL, in place of any
    /// that the environment names. Loopback addresses are still dialled directly.
    pub fn proxy(self, url: impl UrlText) -> Self {
        Self { dialling: Dialling::Through(url.to_string()), ..self }
    }

    /// Dials directly, whatever `HTTP_PROXY`, `HTTPS_PROXY` and `ALL_PROXY` say.
    pub fn no_proxy(self) -> Self {
        Self { dialling: Dialling::Direct, ..self }
    }

    /// Trusts the certificate authorities in a PEM text for `wss://`, beside the system's.
    #[cfg(feature = "tls")]
    pub fn root_certificates(mut self, pem: impl Into<Vec<u8>>) -> Self {
        self.root_certificates.push(pem.into());
        self
    }

    /// Turns on outbox routing (NIP-65): queries and subscriptions read at the relays that people's lists
    /// name, and publishes go there too. The lists are looked up at each [`relay`](Self::relay).
    #[cfg(feature = "relays")]
    pub fn nip65(self) -> Self {
        Self { follows_lists: true, ..self }
    }

    /// Passes mesh peers' events that match a filter on to the relays, within a budget.
    pub fn bridge(self, bridge: Bridge) -> Self {
        Self { bridge: Some(bridge), ..self.mesh() }
    }

    /// Refuses relays, outbox routing and the bridge, also while the node runs.
    pub fn local_only(self) -> Self {
        Self { is_local_only: true, ..self }
    }

    /// Starts the node logged in, as [`Node::add_account`] would. It takes the `nostr` crate's `Keys`, or
    /// any other of its signers.
    #[cfg(feature = "relays")]
    pub fn signer(self, signer: impl super::Signer) -> Self {
        Self { signer: Some(Arc::new(signer)), ..self }
    }

    /// Adds a source of your own. `route` describes it, given the ID that the builder has picked.
    pub fn source(mut self, route: impl FnOnce(SourceId) -> Route, source: impl Source) -> Self {
        let route = route(free_source(&self.routes));
        self.sources.insert(route.source, Box::new(source));
        self.routes.push(route);
        self
    }

    /// Keeps events, the outbox and bans in a database, and not in memory. One that is read-only only
    /// answers queries.
    #[cfg(feature = "disk")]
    pub fn disk(self, disk: nostr_sansio_disk::Disk) -> Self {
        let Some(directory) = disk.directory().map(Into::into) else {
            let roles = [nostr_sansio::router::Role::Query];
            let route = |id| nostr_sansio_disk::Disk::route(id).with_roles(roles);
            return self.source(route, disk);
        };
        let (source, rules) = (free_source(&self.routes), disk.config().store.clone());
        let described = Some(Database { source, directory });
        Self {
            disk: described,
            rules: Some(rules),
            ..self.source(nostr_sansio_disk::Disk::route, disk)
        }
    }

    /// Keeps events, the outbox and bans in PostgreSQL, together with any other nodes on that database.
    #[cfg(feature = "postgres")]
    pub fn postgres(self, database: nostr_sansio_postgres::Postgres) -> Self {
        let rules = Some(database.config().store.clone());
        Self { rules, ..self.source(nostr_sansio_postgres::Postgres::route, database) }
    }

    /// Records every input in a file, for the `step` debugger. It holds the events and the secret
    /// seed, and only its owner can read it.
    #[cfg(feature = "trace")]
    pub fn trace(self, path: impl Into<std::path::PathBuf>) -> Self {
        Self { trace: Some(path.into()), ..self }
    }

    /// Keeps only the newest part of the [`trace`](Self::trace), so that it can stay on: see
    /// [`Traced::with_max_bytes`](crate::Traced::with_max_bytes).
    #[cfg(feature = "trace")]
    pub fn trace_max_bytes(self, max_bytes: u64) -> Self {
        Self { trace_max_bytes: Some(max_bytes), ..self }
    }

    /// Changes any setting. It runs at `start`, on the config that all other calls have described.
    pub fn configure(mut self, change: impl FnOnce(&mut Config) + Send + 'static) -> Self {
        self.changes.push(Box::new(change));
        self
    }

    /// Runs the node in a simulated world, where it opens no socket.
    ///
    /// Its addresses are the world's: `ip:port` or `localhost:port`, and `0.0.0.0` means loopback. A
    /// disk's directory only names a disk of the world's, which is empty at first, and which a later
    /// node on that directory takes over. No address book or trace is written to a file.
    /// [`Node::peers`] is `None`, since links are added through the world.
    #[cfg(feature = "sim")]
    pub fn in_world(self, world: &super::Simulated) -> Self {
        Self { world: Some(world.clone()), ..self }
    }

    #[cfg(feature = "join")]
    fn apply_carry(&mut self, config: &mut Config) {
        if let Some(carry) = self.carry {
            self.joining = self.joining.take().map(|joining| joining.carry(carry));
        }
        let by_hand = self.carry.is_none_or(|carry| carry == nostr_sansio::membership::Carry::All);
        let carries_all = self.joining.as_ref().map_or(by_hand, Joining::carries_all);
        if !carries_all && let Some(mesh) = &mut config.mesh {
            mesh.filters.clear();
        }
        // The others of a joined mesh catch up from its full nodes.
        config.keep_carried |= self.joining.is_some();
    }

    fn config(&mut self) -> Result<Config, StartError> {
        let mut config =
            if self.is_local_only { Config::new(Mode::LocalOnly) } else { Config::default() };
        for route in &self.routes {
            config = config.with_source(route.clone());
        }
        if self.has_mesh {
            config = config.with_mesh();
        }
        config.driver_verifies = self.threads_to_verify_on().is_some();
        config.expects_peers = !self.peers.is_empty();
        config.nip65 = self.follows_lists.then(Default::default);
        config.bridge = self.bridge.clone();
        config.future_tolerance = self.rules.as_ref().map(|rules| rules.future_tolerance);
        #[cfg(feature = "join")]
        self.apply_carry(&mut config);
        if self.server_address.is_some() {
            config.server = Some(Default::default());
        }
        let mut ids = (free_source(&self.routes).0..).map(SourceId);
        for text in &self.relays {
            let url = parse_url(text)?;
            if config.client.relays.iter().all(|relay| relay.url != url) {
                let mut relay = RelayConfig::new(ids.next().expect("there are IDs enough"), url);
                relay.authenticate = self.signer.is_some();
                config.client.relays.push(relay);
            }
        }
        Ok(config)
    }
}

fn free_source(routes: &[Route]) -> SourceId {
    let after_each = routes.iter().map(|route| route.source.0.saturating_add(1));
    SourceId(after_each.fold(FIRST_FREE_SOURCE, u64::max))
}

impl fmt::Debug for Builder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct("Builder");
        fields
            .field("peers", &self.peers)
            .field("relays", &self.relays.len())
            .finish_non_exhaustive()
    }
}
