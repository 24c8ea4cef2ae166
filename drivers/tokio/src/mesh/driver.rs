//! The loop that connects a bare mesh to its links and its clock.

use std::collections::VecDeque;
use std::num::NonZeroUsize;
use std::time::Instant;
use std::{fmt, io};

use futures_util::future::OptionFuture;
use nostr_sansio::mesh::{Action, Config, Input, Mesh, PublishQueue};
use nostr_sansio::{Machine, Now, PeerId, RequestId, VerifiedEvent};

use super::links::{Links, Traffic};
use super::peers::Peers;
use super::verifiers::Verifiers;
use crate::clock::Clock;
use crate::net::Pace;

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
///     let config = Config::default();
///     let mut driver = MeshDriver::new(Mesh::new(config.clone(), random_seed())?, &config);
///     driver.peers().dial(peer);
///     loop {
///         if let Action::Deliver { event, .. } = driver.next().await {
///             println!("{}", event.as_json());
///         }
///     }
/// }
/// ```
pub struct MeshDriver<M = Mesh> {
    mesh: M,
    links: Links,
    clock: Clock,
    pace: Pace,
    verifiers: Option<Verifiers>,
    /// Events for a mesh that is busy, in order.
    unpublished: PublishQueue,
    actions: Vec<Action>,
    news: VecDeque<Action>,
}

impl<M: Machine<Input = Input, Action = Action>> MeshDriver<M> {
    /// `config` is the one that the mesh was built with. Call this inside a tokio runtime.
    pub fn new(mesh: M, config: &Config) -> Self {
        Self {
            mesh,
            links: Links::new(config),
            clock: Clock::start(),
            pace: Pace::new(),
            verifiers: None,
            unpublished: PublishQueue::default(),
            actions: Vec::new(),
            news: VecDeque::new(),
        }
    }

    /// Answers `Admit` on worker threads, for a mesh whose admission is `Delegated`.
    ///
    /// # Errors
    ///
    /// If a thread cannot be started.
    pub fn verify_on_threads(&mut self, threads: NonZeroUsize) -> io::Result<()> {
        self.verifiers = Some(Verifiers::start(threads)?);
        Ok(())
    }

    /// Listens, dials and attaches.
    pub fn peers(&self) -> &Peers {
        self.links.peers()
    }

    /// The mesh, to read.
    pub fn mesh(&self) -> &M {
        &self.mesh
    }

    /// Closes every link, and gives the mesh back with the time on its clock.
    pub fn into_mesh(self) -> (M, Now) {
        (self.mesh, self.clock.now())
    }

    /// The bytes read and written so far.
    pub fn traffic(&self) -> Traffic {
        self.links.traffic()
    }

    /// When the link to a peer came up, if there is one.
    pub fn connected_since(&self, peer: PeerId) -> Option<Instant> {
        self.links.connected().find(|(other, _)| *other == peer).map(|(_, since)| since)
    }

    /// Writes what the link to a peer will take at once, and closes it. One that we dial is dialled again.
    pub fn disconnect(&mut self, peer: PeerId) {
        self.links.disconnect(peer);
    }

    /// As `Input::Publish`, but a busy mesh is waited for: the one `Published` that follows never
    /// says `Busy`. Waiting events are kept in memory, so wait for it before you publish more.
    pub fn publish(&mut self, request: RequestId, event: VerifiedEvent) {
        self.unpublished.push(request, event);
        self.publish_waiting();
    }

    /// Gives the mesh an input.
    pub fn handle(&mut self, input: Input) {
        self.mesh.handle_input_into(self.clock.now(), input, &mut self.actions);
        self.carry_out();
        self.publish_waiting();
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
                input = self.links.next() => self.handle(input),
                Some(verdicts) = verdicts => verdicts.for_each(|verdict| self.handle(verdict)),
                () = self.clock.until(self.mesh.next_deadline()) => self.handle(Input::Tick),
            }
            // One read is handled whole, so that its replies go out in one write.
            while let Some(input) = self.links.try_next() {
                self.handle(input);
            }
            self.links.flush();
        }
    }

    fn carry_out(&mut self) {
        for action in self.actions.drain(..).filter_map(|action| self.unpublished.sift(action)) {
            match (self.links.carry_out(action), &mut self.verifiers) {
                (Some(Action::Admit { request, json, .. }), Some(verifiers)) => {
                    verifiers.submit(request, json);
                }
                (news, _) => self.news.extend(news),
            }
        }
    }

    fn publish_waiting(&mut self) {
        while let Some(publish) = self.unpublished.next_input() {
            self.mesh.handle_input_into(self.clock.now(), publish, &mut self.actions);
            self.carry_out();
        }
    }
}

impl<M> fmt::Debug for MeshDriver<M> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("MeshDriver").field("traffic", &self.links.traffic()).finish_non_exhaustive()
    }
}
