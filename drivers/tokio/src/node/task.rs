//! The loop that connects a provider to its sockets, its sources, its clock and its handles.

use std::sync::{Arc, OnceLock};

use futures_util::FutureExt;
use nostr_sansio::provider::{Action, Input, Provider};
use nostr_sansio::{Excerpt, RequestId, SourceId, mesh, outbox};
use tokio::sync::mpsc;

use super::clients::Clients;
use super::command::{Command, Status};
use super::error::Error;
use super::host::Host;
use super::intake::Intake;
use super::log;
use super::names::Names;
use super::relays::Relays;
use super::requests::Requests;
use super::sources::{Source, Sources};
use crate::net::Pace;

/// Everything but the mesh's links that a provider's actions go to.
pub(super) struct Ends {
    pub(super) relays: Relays,
    pub(super) clients: Clients,
    pub(super) sources: Sources,
    pub(super) names: Names,
    pub(super) intake: Intake,
}

pub(super) struct Task<H: Host> {
    running: Running<H>,
    ends: Ends,
    requests: Requests,
    pace: Pace,
}

/// The provider on its host, which accounts for its unsent events however the node ends.
struct Running<H: Host> {
    host: H,
    lost: Arc<OnceLock<Vec<outbox::Entry>>>,
}

/// It is also dropped with the runtime, when nobody has shut the node down.
impl<H: Host> Drop for Running<H> {
    fn drop(&mut self) {
        log::lost(self.lost.get_or_init(|| self.host.read(Provider::unsent)));
    }
}

impl<H: Host> Task<H> {
    /// `lost` is set when the node has ended.
    pub(super) fn new(host: H, ends: Ends, lost: Arc<OnceLock<Vec<outbox::Entry>>>) -> Self {
        let (running, requests) = (Running { host, lost }, Requests::default());
        Self { running, ends, requests, pace: Pace::new() }
    }

    /// Dropping `commands` is the last thing that it does, which is how handles know.
    pub(super) async fn run(mut self, mut commands: mpsc::UnboundedReceiver<Command>) {
        while !self.running.host.has_stopped() {
            self.pace.keep().await;
            tokio::select! {
                () = self.step() => {}
                command = commands.recv() => match command {
                    Some(Command::ShutDown) | None => break,
                    Some(command) => self.obey(command),
                },
            }
        }
        self.linger(&mut commands).await;
        let Self { ends: Ends { relays, clients, sources, .. }, mut running, requests, .. } = self;
        let listeners = running.host.take_listeners();
        drop((running, requests));
        tokio::join!(
            listeners.stop(),
            relays.shut_down(),
            clients.shut_down(),
            sources.shut_down()
        );
    }

    /// Runs on until the machine has stopped.
    async fn linger(&mut self, commands: &mut mpsc::UnboundedReceiver<Command>) {
        for request in self.requests.readers() {
            self.cancel(request);
        }
        self.running.host.shut_down();
        while !self.running.host.has_stopped() {
            self.pace.keep().await;
            tokio::select! {
                () = self.step() => {}
                Some(too_late) = commands.recv() => drop(too_late),
            }
        }
    }

    /// Waits for one thing to happen, and handles it. It is safe to cancel.
    async fn step(&mut self) {
        let Ends { relays, clients, sources, intake, .. } = &mut self.ends;
        let is_behind = sources.is_behind() || intake.is_full();
        relays.pause_reading(is_behind);
        clients.pause_reading(is_behind);
        tokio::select! {
            () = self.running.host.step() => self.carry_out(),
            input = relays.next() => self.take_in(input, |ends| ends.relays.next().now_or_never()),
            input = clients.next() => self.take_in(input, |ends| ends.clients.next().now_or_never()),
            input = sources.next() => self.handle(input),
            input = intake.next() => {
                self.handle(input);
                // The requests that these make room for then go out in one write.
                while let Some(verdict) = self.ends.intake.ready_verdict() {
                    self.handle(verdict);
                }
            }
        }
    }

    /// Once an input has to wait, so do those that are ready behind it, which fills the threads' batches.
    fn take_in(&mut self, first: Input, next_ready: impl Fn(&mut Ends) -> Option<Input>) {
        let mut next = Some(first);
        while let Some(input) = next {
            let Ends { intake, sources, .. } = &mut self.ends;
            if let Some(input) = self.running.host.read(|it| intake.take(input, it, sources)) {
                return self.handle(input);
            }
            next = if intake.is_full() { None } else { next_ready(&mut self.ends) };
        }
    }

    pub(super) fn obey(&mut self, command: Command) {
        // A request that follows an `attach` must find the link up.
        self.running.host.catch_up();
        self.carry_out();
        match command {
            Command::Start(request, input, asker) => {
                self.requests.open(request, asker);
                self.handle(input);
            }
            Command::Cancel(request) => self.cancel(request),
            Command::Tell(input) => self.handle(input),
            Command::AddAccount(account, signer) => {
                self.ends.relays.add_account(account, signer);
                self.handle(Input::AddAccount(account));
            }
            Command::RemoveAccount(account) => {
                self.ends.relays.remove_account(account);
                self.handle(Input::RemoveAccount(account));
            }
            Command::Change(id, input, source, reply) => {
                _ = reply.send(self.change(id, input, source))
            }
            Command::Unsent(reply) => {
                _ = reply.send(self.running.host.read(|it| it.outbox().cloned().collect()));
            }
            Command::Sent(event, reply) => {
                if self.running.host.read(|it| it.outbox_entry(&event).is_some()) {
                    self.requests.watch(event, reply);
                } else {
                    _ = reply.send(None);
                }
            }
            Command::NetworkUp => {
                self.running.host.network_up();
                self.carry_out();
            }
            Command::Status(reply) => _ = reply.send(self.status()),
            Command::SubscriptionStatus(request, reply) => {
                _ = reply.send(self.running.host.read(|provider| provider.status(request)));
            }
            Command::Read(read) => {
                self.hear_sources();
                self.running.host.read(read);
            }
            Command::WriteModeration(write, reply) => {
                self.ends.sources.write_moderation(write, reply)
            }
            Command::ShutDown => {}
        }
    }

    /// Handles all that the sources have said so far.
    pub(super) fn hear_sources(&mut self) {
        for input in self.ends.sources.take_waiting() {
            self.handle(input);
        }
    }

    fn change(
        &mut self,
        id: SourceId,
        input: Input,
        source: Option<Box<dyn Source>>,
    ) -> Result<SourceId, Error> {
        if let Some(what) = self.ends.sources.kept_by(id) {
            return Err(Error::Source(Excerpt::new(format_args!("the source keeps {what}"))));
        }
        // A relay that is there already keeps its ID.
        let known = match &input {
            Input::AddRelay { relay, .. } => self.running.host.read(|it| it.relay_at(&relay.url)),
            _ => None,
        };
        let is_removal = matches!(input, Input::RemoveSource(_));
        self.running.host.handle(input);
        let mut news = self.running.host.news().iter();
        let refused = news.find(|action| matches!(action, Action::SourceRefused { .. }));
        if let Some(Action::SourceRefused { reason, .. }) = refused {
            let refusal = Error::Source(reason.clone());
            self.carry_out();
            return Err(refusal);
        }
        if let Some(source) = source {
            self.ends.sources.insert(id, source);
        }
        self.carry_out();
        if is_removal {
            self.ends.sources.remove(id);
            self.running.host.read(log::events_without_a_relay);
        }
        Ok(known.unwrap_or(id))
    }

    fn cancel(&mut self, request: RequestId) {
        if self.requests.close(request) {
            self.handle(Input::Cancel { request });
        }
    }

    fn status(&self) -> Status {
        let mut status = Status {
            peers: Vec::new(),
            relays: self.ends.relays.connected(),
            clients: self.ends.clients.connected(),
            served: self.running.host.read(Provider::server_totals).unwrap_or_default(),
            traffic: Default::default(),
            retained: self.running.host.read(Provider::retained_state),
        };
        self.running.host.describe(&mut status);
        status.peers.sort_unstable();
        status.relays.sort_unstable();
        // A relay has a connection for each identity.
        status.relays.dedup();
        status
    }

    pub(super) fn restore(&mut self, records: Vec<outbox::Record>) {
        self.handle(Input::RestoreOutbox { records });
        self.running.host.read(log::events_without_a_relay);
    }

    fn handle(&mut self, input: Input) {
        self.running.host.handle(input);
        self.carry_out();
    }

    fn carry_out(&mut self) {
        while let Some(action) = self.running.host.news().pop_front() {
            match self.ends.carry_out(action).and_then(|action| self.requests.answer(action)) {
                Some(Action::Mesh(mesh::Action::Admit { request, event, .. })) => {
                    if let Some(verdict) = self.ends.intake.admit(request, event) {
                        self.running.host.handle(verdict);
                    }
                }
                Some(news) => {
                    self.running.host.read(|it| log::news(it.config(), &self.ends.names, &news))
                }
                None => {}
            }
        }
        while let Some(request) = self.requests.pop_behind() {
            self.handle(Input::Pause { request, is_paused: true });
        }
    }
}

impl Ends {
    /// Takes the actions for a socket or a source, and gives back any other.
    fn carry_out(&mut self, action: Action) -> Option<Action> {
        match action {
            Action::Client(action) => self.relays.carry_out(action).map(Action::Client),
            Action::Server(action) => self.clients.carry_out(action).map(Action::Server),
            Action::Judge(write) => {
                self.clients.judge(write);
                None
            }
            Action::Source(action) => {
                self.sources.ask(action);
                None
            }
            Action::Outbox(
                action @ (outbox::Action::Save { .. } | outbox::Action::Erase { .. }),
            ) => {
                self.sources.write_outbox(action);
                None
            }
            Action::SourceAdded { source, url: Some(url), .. } => {
                self.names.insert(source, url);
                None
            }
            Action::SourceRemoved { source, .. } => {
                self.names.remove(source);
                self.relays.forget(source);
                None
            }
            other => Some(other),
        }
    }
}
