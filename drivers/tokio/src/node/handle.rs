//! What an application holds.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use nostr_sansio::provider::{Config, Input};
use nostr_sansio::relay::client::{Direction, SyncReport};
use nostr_sansio::router::{PublishReport, Query, QueryReport};
use nostr_sansio::{Filter, RelayUrl, RequestId, SourceId, VerifiedEvent};

use super::command::{Asker, Command, Commands, OpenRequest, Status};
use super::error::Error;
use super::subscription::Subscription;
use super::updates;
use crate::mesh::Peers;

/// A handle on a running [`Provider`](nostr_sansio::provider::Provider), from
/// [`Node::builder`]. Clones are cheap, and share the node.
///
/// The node stops on [`shutdown`](Self::shutdown), or once every handle and subscription is dropped.
#[derive(Clone, Debug)]
pub struct Node {
    commands: Commands,
    shared: Arc<Shared>,
}

#[derive(Debug)]
pub(super) struct Shared {
    pub(super) config: Config,
    pub(super) peers: Option<Peers>,
    #[cfg(feature = "join")]
    pub(super) joined: Option<crate::join::Joined>,
    pub(super) mesh_address: Option<SocketAddr>,
    pub(super) server_address: Option<SocketAddr>,
    pub(super) last_request: AtomicU64,
}

impl Node {
    pub(super) fn new(commands: Commands, shared: Shared) -> Self {
        Self { commands, shared: Arc::new(shared) }
    }

    /// Sends an event to every source, and waits for all their answers. It takes a
    /// [`VerifiedEvent`] or the `nostr` crate's `Event`. Dropping the future does not call it back.
    ///
    /// # Errors
    ///
    /// If the event is invalid, expired or against policy. Whether each source took it is in the
    /// report.
    pub async fn publish<E>(&self, event: E) -> Result<PublishReport, Error>
    where
        E: TryInto<VerifiedEvent, Error: Into<Error>>,
    {
        let (request, event) = (self.new_request(), event.try_into().map_err(Into::into)?);
        let input = Input::Publish { request, event };
        Ok(self
            .commands
            .ask(|reply| Command::Start(request, input, Asker::Publish(reply)))
            .await??)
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
        let open = self.open_request();
        let input = Input::Query { request: open.request, query };
        let command = |reply| Command::Start(open.request, input, Asker::Query(reply));
        Ok(self.commands.ask(command).await??)
    }

    /// Yields the stored events that match any filter, and then the new ones. With a `limit` of 0 a
    /// filter has no stored events. It is open before any later call on this node takes effect.
    pub fn subscribe(&self, filters: impl IntoIterator<Item = Filter>) -> Subscription {
        self.subscribe_with(Query::new(filters))
    }

    /// As [`subscribe`](Self::subscribe), with a timeout or an overall limit for the stored events.
    pub fn subscribe_with(&self, query: Query) -> Subscription {
        let (open, (sender, updates)) = (self.open_request(), updates::channel());
        let input = Input::Subscribe { request: open.request, query, with_history: true };
        self.commands.send(Command::Start(open.request, input, Asker::Subscription(sender)));
        Subscription { open, updates }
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
        relay: impl ToString,
        filter: Filter,
        direction: Direction,
    ) -> Result<SyncReport, Error> {
        let url = RelayUrl::parse(&relay.to_string()).map_err(|_| Error::NoSuchRelay)?;
        let mut relays = self.shared.config.client.relays.iter();
        let relay = relays.find(|relay| relay.url == url).ok_or(Error::NoSuchRelay)?.id;
        let open = self.open_request();
        let input = Input::Sync { request: open.request, relay, filter, direction };
        let command = |reply| Command::Start(open.request, input, Asker::Sync(reply));
        Ok(self.commands.ask(command).await??)
    }

    /// Call it when the device is online again. Relays are then dialled without waiting out their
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
        self.shared.peers.as_ref()
    }

    /// The node's contact and neighbours, if it joins a mesh.
    #[cfg(feature = "join")]
    pub fn joined(&self) -> Option<&crate::join::Joined> {
        self.shared.joined.as_ref()
    }

    /// Where mesh peers connect, if the node listens for them.
    pub fn mesh_address(&self) -> Option<SocketAddr> {
        self.shared.mesh_address
    }

    /// Where Nostr clients connect, if the node serves them.
    pub fn server_address(&self) -> Option<SocketAddr> {
        self.shared.server_address
    }

    /// The address of the relay that reports and updates call `source`, if that is a relay.
    pub fn relay_url(&self, source: SourceId) -> Option<&RelayUrl> {
        let mut relays = self.shared.config.client.relays.iter();
        relays.find(|relay| relay.id == source).map(|relay| &relay.url)
    }

    /// Stops the node for every handle, and returns once its ports are free and its sources closed.
    ///
    /// Queries and subscriptions end at once. Publishes that are under way may finish, and mesh
    /// peers may fetch what they were offered, for up to 10 s.
    pub async fn shutdown(&self) {
        self.commands.send(Command::ShutDown);
        self.stopped().await;
    }

    /// Waits until the node has stopped.
    pub async fn stopped(&self) {
        self.commands.0.closed().await;
    }

    fn new_request(&self) -> RequestId {
        RequestId(self.shared.last_request.fetch_add(1, Ordering::Relaxed) + 1)
    }

    fn open_request(&self) -> OpenRequest {
        OpenRequest { request: self.new_request(), commands: self.commands.clone() }
    }
}
