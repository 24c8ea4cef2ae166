//! What a user says about joining, and what they get back.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, PoisonError};
use std::{fmt, io};

use nostr_sansio::membership::{Carry, Contact};
use nostr_sansio::net::Traffic;
use nostr_sansio::overlay::{Config, Overlay};
use nostr_sansio::{Excerpt, PeerId, PublicKey, SecretKey};
use tokio::net::{TcpListener, lookup_host};
use tokio::sync::watch;

use super::book::BookFile;
use super::error::JoinError;
use super::interfaces::Interfaces;
use super::key;
#[cfg(feature = "lan")]
use super::lan::Lan;
use super::origins::Origins;
use super::watcher::Watcher;
use crate::clock::random_seed;
use crate::mesh::{Handover, Peers};
use crate::net::tunnel::Accepted;
use crate::net::{Destination, Dialler, tcp};

/// How many of a host name's addresses are advertised.
const MAX_ADDRESSES_OF_A_NAME: usize = 2;
/// Where a node on a LAN listens, unless it is told.
const EVERY_INTERFACE: &str = "0.0.0.0:0";

/// Describes how a node joins a mesh: over secure links, with peers that it finds by itself.
///
/// Give it to [`Builder::joining`](crate::Builder::joining), or [`start`](Self::start) it under a
/// [`MeshDriver`](crate::MeshDriver). Without a key, the node has a new one at each start.
#[derive(Clone, Default)]
#[must_use = "nothing runs before it is started"]
pub struct Joining {
    key: Key,
    contacts: Vec<String>,
    advertised: Vec<String>,
    book: Option<PathBuf>,
    is_on_lan: bool,
    origins: Vec<String>,
    config: Config,
}

#[derive(Clone, Default)]
enum Key {
    #[default]
    Fresh,
    Given(SecretKey),
    File(PathBuf),
}

impl Joining {
    /// The node's own key. It is public beside the node's address, so do not use a person's.
    pub fn key(self, key: SecretKey) -> Self {
        Self { key: Key::Given(key), ..self }
    }

    /// Reads the key, an `nsec` or 64 hex digits, from a file. A file that is absent is created.
    /// Either way it is closed to other users.
    pub fn key_file(self, path: impl Into<PathBuf>) -> Self {
        Self { key: Key::File(path.into()), ..self }
    }

    /// Adds a node to join through, as `npub1…@host:port` or `npub1…@wss://host/path`. A name is looked up anew for each
    /// dial, by the proxy if there is one.
    pub fn through(mut self, contact: impl crate::ContactText) -> Self {
        self.contacts.push(contact.to_string());
        self
    }

    /// Finds neighbours on the LAN by mDNS, and announces the node's key and address to everyone
    /// there. Unless the node is given an address to listen on, it takes a free port on every interface.
    #[cfg(feature = "lan")]
    pub fn lan(self) -> Self {
        Self { is_on_lan: true, ..self }
    }

    /// Tells others to dial `host:port`, and not the addresses that the node listens on or learns.
    /// A name is looked up once, at the start.
    pub fn advertise(mut self, address: impl crate::AddressText) -> Self {
        self.advertised.push(address.to_string());
        self
    }

    /// Lets the pages of a site, such as `https://app.example.com`, or with `*` of any, link through
    /// loopback or a private network, as they do behind a proxy. Otherwise only pages that are served
    /// from as near may, so that a site which the user merely visits cannot read a local mesh.
    pub fn allow_origin(mut self, origin: impl Into<String>) -> Self {
        self.origins.push(origin.into());
        self
    }

    /// Keeps the address book in a file, so that a restarted node needs nobody to join through.
    pub fn book_file(self, path: impl Into<PathBuf>) -> Self {
        Self { book: Some(path.into()), ..self }
    }

    /// What the node passes on for others, beside what it subscribes to. The default is everything.
    pub fn carry(self, carry: Carry) -> Self {
        self.configure(|config| config.membership.carry = carry)
    }

    /// Whether the node is to be a full one.
    pub fn carries_all(&self) -> bool {
        self.config.membership.carry == Carry::All
    }

    /// Changes any other setting, such as the allow-list that makes a mesh private.
    pub fn configure(mut self, change: impl FnOnce(&mut Config)) -> Self {
        change(&mut self.config);
        self
    }

    /// Begins to give a mesh its links, while its driver runs. The listener, if there is
    /// to be one, speaks only secure links.
    ///
    /// # Errors
    ///
    /// If a setting or an address is wrong, or a file or the listener cannot be had.
    pub async fn start(self, peers: &Peers, listen: Option<&str>) -> Result<Joined, JoinError> {
        let origins = Origins::parse(&self.origins)?;
        let listen = listen.or(self.is_on_lan.then_some(EVERY_INTERFACE));
        let (listener, address) = bind(listen).await?.unzip();
        let (mut config, key) = self.resolve(address, &peers.dialler).await?;
        let interfaces = match &listener {
            Some(listener) if config.membership.advertise.is_empty() => Interfaces::under(listener),
            _ => None,
        };
        config.membership.interfaces.extend(interfaces.iter().flat_map(|it| &it.addresses));
        let overlay = Overlay::new(config, &key, random_seed())?;
        let open = |path: PathBuf| BookFile::open(&path).map_err(|e| JoinError::BookFile(path, e));
        let (file, book) = self.book.map(open).transpose()?.unzip();
        let (book, watcher) = (book.unwrap_or_default(), Watcher::new(file));
        let mut joined = Joined::new(&overlay, &watcher);
        joined.knows_others |= self.is_on_lan || book.contacts().next().is_some();
        #[cfg(feature = "lan")]
        let lan = match address {
            Some(address) if self.is_on_lan => {
                let started = Lan::start(overlay.key(), address);
                Some(started.map_err(|error| JoinError::Lan(io::Error::other(error)))?)
            }
            _ => None,
        };
        peers.hand_over(Handover::Join(overlay.into(), book, watcher));
        #[cfg(feature = "lan")]
        if let Some(lan) = lan {
            peers.spawner().spawn(lan.watch(peers.clone()));
        }
        if let Some(interfaces) = interfaces {
            peers.spawner().spawn(interfaces.watch(peers.clone()));
        }
        if let Some(listener) = listener {
            peers.spawner().spawn(accept(listener, origins.into(), peers.clone()));
        }
        Ok(joined)
    }

    /// The overlay's config and key, for a node that listens at this address.
    pub(crate) async fn resolve(
        &self,
        address: Option<SocketAddr>,
        dialler: &Dialler,
    ) -> Result<(Config, SecretKey), JoinError> {
        let mut config = self.config.clone();
        if address.is_none()
            && !(self.advertised.is_empty() && config.membership.advertise.is_empty())
        {
            return Err(JoinError::NotListening);
        }
        for text in &self.contacts {
            let (key, host) = Contact::split(text)?;
            match host.parse() {
                Ok(address) => config.membership.join.push(Contact { key, address }),
                Err(_) => config.membership.join_by_name.push(text.parse()?),
            }
        }
        for host in &self.advertised {
            config.membership.advertise.extend(look_up(host, dialler).await?);
        }
        config.membership.listen = address;
        config.membership.is_proxied |= dialler.has_proxy();
        let key = match &self.key {
            Key::Fresh => key::generate(),
            Key::Given(key) => key.clone(),
            Key::File(path) => {
                key::read_or_create(path).map_err(|e| JoinError::KeyFile(path.clone(), e))?
            }
        };
        Ok((config, key))
    }
}

impl fmt::Debug for Joining {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Joining").field("config", &self.config).finish_non_exhaustive()
    }
}

async fn look_up(
    host: &str,
    dialler: &Dialler,
) -> Result<impl Iterator<Item = SocketAddr>, JoinError> {
    let failed = |error| JoinError::Lookup(Excerpt::new(host), error);
    if host.parse::<SocketAddr>().is_err() {
        let name = Destination::new(host, false, false).map_err(failed)?;
        if dialler.proxy_for(&name).map_err(failed)?.is_some() {
            let why =
                "no name is looked up behind a proxy: give its IP address, or add it to NO_PROXY";
            return Err(failed(io::Error::other(why)));
        }
    }
    let found = lookup_host(host).await.map_err(failed)?;
    Ok(found.take(MAX_ADDRESSES_OF_A_NAME))
}

async fn accept(listener: TcpListener, origins: Arc<Origins>, peers: Peers) {
    loop {
        let (socket, from) = tcp::accept(&listener).await;
        let stream = Accepted::new(socket, from.ip(), origins.clone());
        peers.hand_over(Handover::Accept(Box::new(stream), from));
    }
}

async fn bind(address: Option<&str>) -> Result<Option<(TcpListener, SocketAddr)>, JoinError> {
    let Some(address) = address else { return Ok(None) };
    let bound = TcpListener::bind(address).await.and_then(|l| l.local_addr().map(|at| (l, at)));
    bound.map(Some).map_err(|error| JoinError::Listen(address.into(), error))
}

/// A handle on a node that has begun to join. Dropping it changes nothing.
#[derive(Clone, Debug)]
pub struct Joined {
    key: PublicKey,
    address: Option<SocketAddr>,
    contacts: watch::Receiver<Vec<Contact>>,
    knows_others: bool,
    neighbours: watch::Receiver<BTreeMap<PeerId, PublicKey>>,
    traffic: Arc<Mutex<Traffic>>,
}

impl Joined {
    pub(crate) fn new(overlay: &Overlay, watcher: &Watcher) -> Self {
        let config = overlay.membership_config();
        watcher.contacts.send_replace(overlay.contacts().into());
        Self {
            key: overlay.key(),
            address: config.listen,
            contacts: watcher.contacts.subscribe(),
            knows_others: !(config.join.is_empty() && config.join_by_name.is_empty()),
            neighbours: watcher.neighbours.subscribe(),
            traffic: watcher.traffic.clone(),
        }
    }

    /// The address that the listener has bound.
    pub fn address(&self) -> Option<SocketAddr> {
        self.address
    }

    /// What others join through: the first of its [`contacts`](Self::contacts), or else the key
    /// with the address that is bound.
    pub fn contact(&self) -> Option<Contact> {
        let best = self.contacts.borrow().first().copied();
        best.or(self.address.map(|address| Contact { key: self.key, address }))
    }

    /// The key with each address at which the node can be dialled, best first. On a wildcard they
    /// change as it learns them, from its interfaces and its peers.
    pub fn contacts(&self) -> Vec<Contact> {
        self.contacts.borrow().clone()
    }

    /// Whether it started with anyone to dial, or a LAN to look on. The first node of a network has nobody.
    pub fn knows_others(&self) -> bool {
        self.knows_others
    }

    /// The peers at the other end of its secure links, with the keys that they have proved.
    pub fn neighbours(&self) -> BTreeMap<PeerId, PublicKey> {
        self.neighbours.borrow().clone()
    }

    /// Waits until the node has this many secure links, or has stopped.
    pub async fn wait_for_links(&self, count: usize) {
        _ = self.neighbours.clone().wait_for(|links| links.len() >= count).await;
    }

    /// The bytes that have crossed its secure sockets, with handshakes, adverts and all.
    pub fn traffic(&self) -> Traffic {
        *self.traffic.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
