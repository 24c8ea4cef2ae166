//! What an application holds.

use std::net::SocketAddr;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock, PoisonError};

use nostr_sansio::outbox::{End, Entry};
use nostr_sansio::provider::{Config, Input, Provider};
use nostr_sansio::relay::client::{Direction, SyncReport};
use nostr_sansio::router::{Policy, PublishReport, Query, QueryReport, Route, SourceKind, Target};
use nostr_sansio::{
    EventId, Excerpt, Filter, PublicKey, RelayUrl, RequestId, SourceId, VerifiedEvent,
};
use tokio::sync::{Mutex, MutexGuard, mpsc};

use super::command::{Asker, Command, Commands, OpenRequest, Reply, Status};
use super::error::{Error, parse_url};
use super::names::Names;
use super::signer::AnySigner;
use super::sources::Source;
use super::subscription::Subscription;
use super::updates;
use crate::arguments::UrlText;
use crate::mesh::Peers;

/// A handle on a running [`Provider`](nostr_sansio::provider::Provider), from
/// [`Node::builder`]. Clones are cheap, and share the node.
///
/// The node stops on [`shutdown`](Self::shutdown), or once every handle and subscription is dropped.
#[derive(Clone, Debug)]
pub struct Node {
    pub(super) commands: Commands,
    shared: Arc<Shared>,
}

/// A handle that does not keep the node running.
#[derive(Clone, Debug)]
pub(super) struct WeakNode {
    commands: mpsc::WeakUnboundedSender<Command>,
    shared: Arc<Shared>,
}

impl WeakNode {
    pub(super) fn upgrade(&self) -> Result<Node, Error> {
        let commands = Commands(self.commands.upgrade().ok_or(Error::Stopped)?);
        Ok(Node { commands, shared: self.shared.clone() })
    }
}

#[derive(Debug)]
pub(super) struct Shared {
    /// As it was at the start.
    pub(super) config: Config,
    pub(super) policy: std::sync::Mutex<Policy>,
    pub(super) names: Names,
    #[cfg_attr(not(feature = "relays"), allow(dead_code, reason = "it is for relays"))]
    pub(super) authenticates: bool,
    #[cfg(feature = "relays")]
    pub(super) logins: crate::websocket::logins::Logins,
    pub(super) next_source: AtomicU64,
    pub(super) reach: Reach,
    pub(super) last_request: AtomicU64,
    /// Two edits at once would be made from the same base, and one would have to be signed again.
    pub(super) edits: Mutex<()>,
    /// What has ended with the node, once that has stopped.
    pub(super) lost: Arc<OnceLock<Vec<Entry>>>,
}

/// How others reach the node.
#[derive(Debug, Default)]
pub(super) struct Reach {
    pub(super) peers: Option<Peers>,
    #[cfg(feature = "join")]
    pub(super) joined: Option<crate::join::Joined>,
    pub(super) mesh_address: Option<SocketAddr>,
    pub(super) server_address: Option<SocketAddr>,
    pub(super) metrics_address: Option<SocketAddr>,
}

impl Node {
    pub(super) fn new(commands: Commands, shared: Shared) -> Self {
        Self { commands, shared: Arc::new(shared) }
    }

    /// Sends an event to every source, but a private message or a draft to no mesh. A relay that cannot be reached, or takes over 3 s, is reported
    /// as `Queued`, and the outbox goes on trying. It takes a [`VerifiedEvent`] or the `nostr` crate's
    /// `Event`. Dropping the future does not call it back.
    ///
    /// # Errors
    ///
    /// If the event is invalid, expired or against policy, or the outbox is full. It is
    /// [`NotPublished`](Error::NotPublished) if it was meant to leave this node, and nobody else has it
    /// or will get it. How far any other has got is in the report's [`reach`](PublishReport::reach).
    pub async fn publish<E>(&self, event: E) -> Result<PublishReport, Error>
    where
        E: TryInto<VerifiedEvent, Error: Into<Error>>,
    {
        let event = event.try_into().map_err(Into::into)?;
        self.start_publish(|request| Input::publish(request, event)).await
    }

    /// As [`publish`](Self::publish), to these targets and no other. A target is a relay's URL or a source:
    /// see [`local_indexes`](Self::local_indexes), and the mesh is `Provider::MESH`. A relay need not be one
    /// of the node's, and with a disk the event waits for it through a restart. The node's own clients are
    /// not served the event.
    ///
    /// # Errors
    ///
    /// As for `publish`, or if a URL is wrong or the node has no such source.
    pub async fn publish_to<E>(
        &self,
        event: E,
        targets: impl IntoIterator<Item = impl IntoTarget>,
    ) -> Result<PublishReport, Error>
    where
        E: TryInto<VerifiedEvent, Error: Into<Error>>,
    {
        let event = event.try_into().map_err(Into::into)?;
        let targets =
            Some(targets.into_iter().map(IntoTarget::into_target).collect::<Result<_, _>>()?);
        self.start_publish(|request| Input::Publish { request, event, targets }).await
    }

    /// The events in the outbox, and how each stands at each of its relays.
    ///
    /// # Errors
    ///
    /// If the node has stopped.
    pub async fn unsent(&self) -> Result<Vec<Entry>, Error> {
        self.commands.ask(Command::Unsent).await
    }

    /// Waits until an event has left the outbox, and says how. `None` if it is not there.
    ///
    /// # Errors
    ///
    /// If the node has stopped.
    pub async fn sent(&self, event: EventId) -> Result<Option<(Entry, End)>, Error> {
        self.commands.ask(|reply| Command::Sent(event, reply)).await
    }

    /// Takes an event out of the outbox. Relays that have it keep it.
    pub fn withdraw(&self, event: EventId) {
        self.send(Command::Tell(Input::Withdraw { event_id: event }));
    }

    /// Adds a relay, as [`Builder::relay`](super::Builder::relay) would have. Open subscriptions are
    /// backfilled from it. If the node has it already, that one is returned.
    ///
    /// # Errors
    ///
    /// If the URL is wrong, or the node is `local_only`.
    #[cfg(feature = "relays")]
    pub async fn add_relay(&self, url: impl UrlText) -> Result<SourceId, Error> {
        self.add_relay_with(url, |route| route).await
    }

    /// As [`add_relay`](Self::add_relay), on another route. With the capability
    /// [`ON_REQUEST`](Route::ON_REQUEST), the relay sees only the requests that name it.
    ///
    /// # Errors
    ///
    /// As for `add_relay`.
    #[cfg(feature = "relays")]
    pub async fn add_relay_with(
        &self,
        url: impl UrlText,
        change: impl FnOnce(Route) -> Route,
    ) -> Result<SourceId, Error> {
        let url = parse(url)?;
        let mut relay = nostr_sansio::relay::client::RelayConfig::new(self.new_source(), url);
        relay.authenticate = self.shared.authenticates;
        self.shared.logins.take_from(&mut relay);
        let (id, route) = (relay.id, Some(change(self.shared.config.relay_route(relay.id))));
        let added = self.change(id, Input::AddRelay { relay, route }, None).await;
        if added != Ok(id) {
            self.shared.logins.forget(id);
        }
        added
    }

    /// Adds a source of your own, as [`Builder::source`](super::Builder::source) would have.
    ///
    /// # Errors
    ///
    /// If the route is wrong, or of a kind that the mode does not allow.
    pub async fn add_source(
        &self,
        route: impl FnOnce(SourceId) -> Route,
        source: impl Source,
    ) -> Result<SourceId, Error> {
        let route = route(self.new_source());
        self.change(route.source, Input::AddSource(route), Some(Box::new(source))).await
    }

    /// Removes a relay or a source of your own. Public events that wait for a relay go to any that
    /// replaces it, and the others wait until it is added again.
    ///
    /// # Errors
    ///
    /// If there is no such source, or it is the store, the mesh, the disk or a listed relay.
    pub async fn remove_source(&self, source: SourceId) -> Result<(), Error> {
        self.change(source, Input::RemoveSource(source), None).await.map(drop)
    }

    /// Fetches the stored events that match any filter, from every source. Dropping the future
    /// cancels it.
    ///
    /// # Errors
    ///
    /// If the filters are past a limit. Whether each source answered in full is in the report.
    pub async fn query(
        &self,
        filters: impl IntoIterator<Item = Filter>,
    ) -> Result<QueryReport, Error> {
        self.query_with(Query::new(filters)).await
    }

    /// As [`query`](Self::query), with a timeout, an overall limit or a source of your choice.
    ///
    /// # Errors
    ///
    /// As for `query`.
    pub async fn query_with(&self, query: Query) -> Result<QueryReport, Error> {
        self.ask(|request| Input::Query { request, query }, Asker::Query).await
    }

    /// Yields the events that match any filter, each once: those of the local index at once, then
    /// each source's stored ones as they come, and new ones. A source is backfilled whenever it comes
    /// up. A `limit` holds for each source, and with 0 a filter has no stored events. With a limit it is a
    /// timeline, which [scrolls back](Subscription::load_more).
    pub fn subscribe(&self, filters: impl IntoIterator<Item = Filter>) -> Subscription {
        self.subscribe_with(Query::new(filters))
    }

    /// As [`subscribe`](Self::subscribe), with sources of your choice, or a timeout for `CaughtUp`.
    pub fn subscribe_with(&self, query: Query) -> Subscription {
        self.stream(|request| Input::Subscribe { request, query })
    }

    /// Brings the local index and one of the node's relays in line on a filter, by NIP-77 or else by
    /// paging. Dropping the future cancels it.
    ///
    /// # Errors
    ///
    /// If the node has no such relay, or the filter is past a limit. Whether all was carried across
    /// is in the report.
    pub async fn sync(
        &self,
        relay: impl UrlText,
        filter: Filter,
        direction: Direction,
    ) -> Result<SyncReport, Error> {
        let relay = self.relay(relay)?;
        self.ask(|request| Input::Sync { request, relay, filter, direction }, Asker::Sync).await
    }

    /// Call it when the device is online again. Relays and peers are then dialled without waiting out their
    /// backoff, and open connections are probed.
    pub fn network_up(&self) {
        self.commands.send(Command::NetworkUp);
    }

    /// Who is connected, and how much the node holds.
    ///
    /// # Errors
    ///
    /// If the node has stopped.
    pub async fn status(&self) -> Result<Status, Error> {
        self.commands.ask(Command::Status).await
    }

    /// Adds mesh links while the node runs. `None` if it has no mesh.
    pub fn peers(&self) -> Option<&Peers> {
        self.shared.reach.peers.as_ref()
    }

    /// The node's contact and neighbours, if it joins a mesh.
    #[cfg(feature = "join")]
    pub fn joined(&self) -> Option<&crate::join::Joined> {
        self.shared.reach.joined.as_ref()
    }

    /// Where mesh peers connect, if the node listens for them.
    pub fn mesh_address(&self) -> Option<SocketAddr> {
        self.shared.reach.mesh_address
    }

    /// Where Nostr clients connect, if the node serves them.
    pub fn server_address(&self) -> Option<SocketAddr> {
        self.shared.reach.server_address
    }

    /// Where metrics and the health check are served, if they are.
    pub fn metrics_address(&self) -> Option<SocketAddr> {
        self.shared.reach.metrics_address
    }

    /// The address of the relay that reports and updates call `source`, if that is a relay.
    pub fn relay_url(&self, source: SourceId) -> Option<RelayUrl> {
        self.shared.names.url(source)
    }

    /// The source that the relay at a URL is.
    ///
    /// # Errors
    ///
    /// If the node has no such relay.
    pub fn relay(&self, url: impl UrlText) -> Result<SourceId, Error> {
        let url = RelayUrl::parse(&url.to_string()).ok();
        #[cfg(feature = "relays")]
        let url = url.as_ref().map(crate::websocket::logins::without_login);
        url.and_then(|url| self.shared.names.source(&url)).ok_or(Error::NoSuchRelay)
    }

    /// The sources that keep events on this node, of those that it was built with.
    pub fn local_indexes(&self) -> impl Iterator<Item = SourceId> {
        let routes = self.shared.config.router.routes.iter();
        routes.filter(|route| route.kind == SourceKind::LocalIndex).map(|route| route.source)
    }

    /// Stops the node for every handle, and returns once its ports are free and its sources closed.
    ///
    /// Queries and subscriptions end at once. Publishes that are under way may finish, and mesh
    /// peers may fetch what they were offered, for up to 10 s.
    ///
    /// It returns, and logs, the events that a relay has yet to take or that no peer has asked for,
    /// unless a disk keeps them for the next start. Publish them again then, or they are not sent.
    pub async fn shutdown(&self) -> Vec<Entry> {
        self.commands.send(Command::ShutDown);
        self.stopped().await;
        self.shared.lost.get().cloned().unwrap_or_default()
    }

    /// Waits until the node has stopped.
    pub async fn stopped(&self) {
        self.commands.0.closed().await;
    }

    /// Adds the account once the signer has given its key. Waiting does not keep the node running.
    pub(super) fn log_in_later(
        &self,
        key: impl Future<Output = Result<PublicKey, Error>> + Send + 'static,
        signer: Arc<dyn AnySigner>,
    ) {
        let node = self.downgrade();
        tokio::spawn(async move {
            if let Ok(key) = key.await
                && let Ok(node) = node.upgrade()
            {
                node.send(Command::AddAccount(key, signer));
            }
        });
    }

    pub(super) fn downgrade(&self) -> WeakNode {
        WeakNode { commands: self.commands.0.downgrade(), shared: self.shared.clone() }
    }

    pub(super) async fn read<T: Send + 'static>(
        &self,
        read: impl FnOnce(&Provider) -> T + Send + 'static,
    ) -> Result<T, Error> {
        self.commands.ask(|reply| Command::Read(Box::new(|it| _ = reply.send(read(it))))).await
    }

    pub(super) fn policy(&self) -> std::sync::MutexGuard<'_, Policy> {
        self.shared.policy.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(super) fn send(&self, command: Command) {
        self.commands.send(command);
    }

    /// Makes a request that has one outcome, and is cancelled if the future is dropped.
    pub(super) async fn ask<T>(
        &self,
        input: impl FnOnce(RequestId) -> Input,
        asker: impl FnOnce(Reply<T>) -> Asker,
    ) -> Result<T, Error> {
        let open = self.open_request();
        let command = |reply| Command::Start(open.request, input(open.request), asker(reply));
        Ok(self.commands.ask(command).await??)
    }

    pub(super) fn stream(&self, input: impl FnOnce(RequestId) -> Input) -> Subscription {
        let (open, (sender, updates)) = (self.open_request(), updates::channel());
        self.send(Command::Start(open.request, input(open.request), Asker::Subscription(sender)));
        Subscription { open, updates }
    }

    pub(super) async fn edit_turn(&self) -> MutexGuard<'_, ()> {
        self.shared.edits.lock().await
    }

    pub(super) async fn start_publish(
        &self,
        input: impl FnOnce(RequestId) -> Input,
    ) -> Result<PublishReport, Error> {
        let request = self.new_request();
        let command = |reply| Command::Start(request, input(request), Asker::Publish(reply));
        let report = self.commands.ask(command).await??;
        if report.has_failed() { Err(Error::NotPublished(report)) } else { Ok(report) }
    }

    async fn change(
        &self,
        id: SourceId,
        input: Input,
        source: Option<Box<dyn Source>>,
    ) -> Result<SourceId, Error> {
        self.commands.ask(|reply| Command::Change(id, input, source, reply)).await?
    }

    fn new_source(&self) -> SourceId {
        SourceId(self.shared.next_source.fetch_add(1, Ordering::Relaxed))
    }

    fn new_request(&self) -> RequestId {
        RequestId(self.shared.last_request.fetch_add(1, Ordering::Relaxed) + 1)
    }

    fn open_request(&self) -> OpenRequest {
        OpenRequest { request: self.new_request(), commands: self.commands.clone() }
    }
}

/// Where [`Node::publish_to`] sends an event: a [`SourceId`], a relay's URL, or a [`Target`].
pub trait IntoTarget {
    #[doc(hidden)]
    fn into_target(self) -> Result<Target, Error>;
}

impl IntoTarget for Target {
    fn into_target(self) -> Result<Target, Error> {
        match self {
            Self::Relay(url) => url.into_target(),
            other => Ok(other),
        }
    }
}

impl IntoTarget for SourceId {
    fn into_target(self) -> Result<Target, Error> {
        Ok(self.into())
    }
}

impl<T: UrlText> IntoTarget for T {
    fn into_target(self) -> Result<Target, Error> {
        let url = parse(self)?;
        let parts = <&nostr::types::Url>::from(&url);
        if !parts.username().is_empty() || parts.password().is_some() {
            let why =
                "a target's URL is stored and logged, so it can have no login: use `add_relay`";
            return Err(Error::Source(Excerpt::new(why)));
        }
        Ok(url.into())
    }
}

fn parse(url: impl UrlText) -> Result<RelayUrl, Error> {
    parse_url(&url.to_string()).map_err(|error| Error::Source(Excerpt::new(error)))
}
