//! What a handle asks of the node's task.

use std::sync::Arc;

use nostr_sansio::database::{Write, Written};
use nostr_sansio::net::Traffic;
use nostr_sansio::outbox::{End, Entry};
use nostr_sansio::provider::{Input, Lookup, Provider, RetainedState};
use nostr_sansio::relay::client::SyncReport;
use nostr_sansio::relay::server::Totals;
use nostr_sansio::router::{CountReport, PublishReport, QueryReport, Refusal, SubscriptionStatus};
use nostr_sansio::{EventId, PeerId, PublicKey, RequestId, SourceId};
use tokio::sync::{mpsc, oneshot};

use super::error::Error;
use super::signer::AnySigner;
use super::sources::Source;
use super::updates;

/// How a node stands.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Status {
    /// The mesh peers that are connected, by ID.
    pub peers: Vec<PeerId>,
    /// The relays that are connected, by ID. One that nothing needs is not.
    pub relays: Vec<SourceId>,
    /// How many Nostr clients are connected.
    pub clients: usize,
    /// What the node has done for them since its start.
    pub served: Totals,
    /// What has crossed the mesh's links.
    pub traffic: Traffic,
    /// The size of every table of the provider.
    pub retained: RetainedState,
}

#[allow(clippy::large_enum_variant, reason = "the large one is the common one")]
pub(super) enum Command {
    /// Gives the provider an input that starts this request.
    Start(RequestId, Input, Asker),
    /// Gives it an input that has no outcome of its own.
    Tell(Input),
    AddAccount(PublicKey, Arc<dyn AnySigner>),
    RemoveAccount(PublicKey),
    Cancel(RequestId),
    /// Gives the provider an input that adds or removes this source.
    Change(SourceId, Input, Option<Box<dyn Source>>, oneshot::Sender<Result<SourceId, Error>>),
    Unsent(oneshot::Sender<Vec<Entry>>),
    Sent(EventId, oneshot::Sender<Option<(Entry, End)>>),
    NetworkUp,
    Status(oneshot::Sender<Status>),
    SubscriptionStatus(RequestId, oneshot::Sender<Option<SubscriptionStatus>>),
    /// Looks at the provider, once it has heard all that its sources have said.
    Read(Box<dyn FnOnce(&Provider) + Send>),
    WriteModeration(Write, oneshot::Sender<Written>),
    ShutDown,
}

/// Where a request's outcome goes.
pub(super) enum Asker {
    Publish(Reply<PublishReport>),
    Query(Reply<QueryReport>),
    Lookup(Reply<Lookup>),
    Count(Reply<CountReport>),
    Sync(Reply<SyncReport>),
    Subscription(updates::Sender),
}

pub(super) type Reply<T> = oneshot::Sender<Result<T, Refusal>>;

/// It needs no bound: each command stands for a future or a stream that the caller holds.
#[derive(Clone, Debug)]
pub(super) struct Commands(pub(super) mpsc::UnboundedSender<Command>);

impl Commands {
    /// If the task has ended, the command's reply channel is dropped, which tells the caller.
    pub(super) fn send(&self, command: Command) {
        _ = self.0.send(command);
    }

    pub(super) async fn ask<T>(
        &self,
        command: impl FnOnce(oneshot::Sender<T>) -> Command,
    ) -> Result<T, Error> {
        let (reply, answer) = oneshot::channel();
        self.send(command(reply));
        answer.await.map_err(|_| Error::Stopped)
    }
}

/// Cancels a request when it is dropped. That does nothing to one that has ended.
#[derive(Debug)]
pub(super) struct OpenRequest {
    pub(super) request: RequestId,
    pub(super) commands: Commands,
}

impl Drop for OpenRequest {
    fn drop(&mut self) {
        self.commands.send(Command::Cancel(self.request));
    }
}
