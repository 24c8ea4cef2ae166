//! The loop that connects a bare mesh to its links and its clock.

use std::collections::VecDeque;
use std::fmt;
use std::num::NonZeroUsize;
use std::time::Instant;

use futures_util::future::OptionFuture;
use nostr_sansio::mesh::{Action, Input, Mesh, Payload};
use nostr_sansio::net::{self, HasMesh, Traffic};
use nostr_sansio::{Now, PeerId, RequestId, VerifiedEvent};

use super::links::Links;
use super::peers::Peers;
use crate::net::{Dialler, Pace};
use crate::verifiers::{Checked, Verifiers};

/// Runs a [`Mesh`], or any machine that wraps one, inside a task of yours.
///
/// It carries out `Send` and `Disconnect`, and hands you every other action. Nothing moves unless
/// you are awaiting [`next`](Self::next), so send `Input::PauseFetching` if you fall behind.
///
/// ```
/// use nostr_sansio::mesh::{Action, Config, Mesh};
/// use nostr_sansio_tokio::{MeshDriver, random_seed};
///
/// async fn print_everything(peer: &str) -> Result<(), nostr_sansio::ConfigError> {
///     let mut driver = MeshDriver::new(Mesh::new(Config::default(), random_seed())?);
///     driver.peers().dial(peer);
///     loop {
///         if let Action::Deliver { event, .. } = driver.next().await {
///             println!("{}", event.as_json());
///         }
///     }
/// }
/// ```
pub struct MeshDriver<M: HasMesh = Mesh> {
    links: Links<M>,
    pace: Pace,
    verifiers: Option<Verifiers<RequestId>>,
    is_limit_lifted: bool,
    news: VecDeque<Action>,
}

impl<M: HasMesh<Input = Input, Action = Action>> MeshDriver<M> {
    /// Call this inside a tokio runtime.
    pub fn new(mesh: M) -> Self {
        Self {
            links: Links::new(mesh, Dialler::from_environment()),
            pace: Pace::new(),
            verifiers: None,
            is_limit_lifted: false,
            news: VecDeque::new(),
        }
    }

    /// Answers `Admit` on worker threads, for a mesh whose admission is `Delegated`.
    pub fn verify_on_threads(&mut self, threads: NonZeroUsize) {
        self.verifiers = Some(Verifiers::for_mesh(threads));
    }

    /// Listens, dials and attaches.
    pub fn peers(&self) -> &Peers {
        self.links.peers()
    }

    /// The mesh, to read.
    pub fn mesh(&self) -> &M {
        self.links.net().inner()
    }

    /// The time on the mesh's clock.
    pub fn now(&self) -> Now {
        self.links.now()
    }

    /// The bytes read and written so far.
    pub fn traffic(&self) -> Traffic {
        self.links.net().traffic()
    }

    /// When the link to a peer came up, if there is one.
    pub fn connected_since(&self, peer: PeerId) -> Option<Instant> {
        self.links.connected_since(peer)
    }

    /// Writes what the link to a peer will take at once, and closes it. One that we dial is dialled again.
    pub fn disconnect(&mut self, peer: PeerId) {
        self.links.handle(net::Input::Disconnect { peer });
        self.settle();
    }

    /// As `Input::Publish`, but it lifts the limit on the events that wait, so the one `Published`
    /// that follows never says `Busy`. They are kept in memory, so wait for it before you publish more.
    pub fn publish(&mut self, request: RequestId, event: VerifiedEvent) {
        // The first to wait always fits, so the trace of a node that keeps up is spared this input.
        let has_waiting = |mesh: &Mesh| mesh.retained_state().waiting_publishes > 0;
        if !self.is_limit_lifted && self.mesh().mesh().is_some_and(has_waiting) {
            self.is_limit_lifted = true;
            self.handle(Input::LiftPublishLimit);
        }
        self.handle(Input::Publish { request, event });
    }

    /// Gives the mesh an input.
    pub fn handle(&mut self, input: Input) {
        self.links.handle(net::Input::Inner(input));
        self.settle();
    }

    /// The next action for you, if one is waiting.
    pub fn try_next(&mut self) -> Option<Action> {
        self.news.pop_front()
    }

    /// Runs the mesh until it has an action for you. It is safe to cancel.
    pub async fn next(&mut self) -> Action {
        loop {
            if let Some(news) = self.try_next() {
                return news;
            }
            self.pace.keep().await;
            let verdicts = OptionFuture::from(self.verifiers.as_mut().map(Verifiers::next));
            tokio::select! {
                () = self.links.step() => self.settle(),
                Some(first) = verdicts => self.give_verdicts(first),
            }
            self.links.flush();
        }
    }

    /// Gives all that are in, so that the requests that they make room for go out in one write.
    fn give_verdicts(&mut self, first: (RequestId, Checked)) {
        let mut next = Some(first);
        while let Some((request, Some(checked))) = next {
            self.handle(Input::Verdict { request, verdict: checked.into() });
            next = self.verifiers.as_mut().and_then(Verifiers::try_next);
        }
    }

    /// Sorts the mesh's actions into jobs for the verifiers and news.
    fn settle(&mut self) {
        for action in self.links.news.drain(..) {
            match (action, &mut self.verifiers) {
                (
                    Action::Admit { request, event: Payload::Unverified { json, .. }, .. },
                    Some(verifiers),
                ) => {
                    verifiers.submit(request, json.len(), Some(json));
                }
                (news, _) => self.news.push_back(news),
            }
        }
    }
}

impl<M: HasMesh> fmt::Debug for MeshDriver<M> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let traffic = self.links.net().traffic();
        f.debug_struct("MeshDriver").field("traffic", &traffic).finish_non_exhaustive()
    }
}
