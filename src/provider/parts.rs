//! The provider's requesters and sources, and which of them each input and output is for.

use alloc::vec::Vec;

use super::app::{self, App};
use super::bridge::Bridge;
use super::clients::Clients;
use super::config::{MESH, STORE};
use super::links::LinkEvent;
use super::memory;
use super::peers::Peers;
use super::relays::{self, Relays};
use super::step::Step;
use super::unoffered::Unoffered;
use super::vanishing::Vanishing;
use super::{Action, Config};
use crate::error::{ConfigError, Excerpt};
use crate::event::VerifiedEvent;
use crate::id::{RequestId, SourceId};
use crate::machine::Machine;
use crate::mesh;
use crate::outbox::{Entry, Sender};
use crate::relay::{client, server};
use crate::router::{
    self, Answer, Ask, Asker, Login, Operation, Output, Refusal, RequestInfo, Ticket,
};
use crate::seed::Seed;
use crate::time::{Instant, earliest};

#[derive(Clone, Debug)]
pub(super) struct Parts {
    pub(super) app: App,
    pub(super) peers: Option<Peers>,
    pub(super) relays: Relays,
    pub(super) clients: Option<Clients>,
    bridge: Option<Bridge>,
    pub(super) vanishing: Vanishing,
    /// The application's.
    unoffered: Unoffered,
}

impl Parts {
    pub(super) fn new(config: &Config, seed: Seed) -> Result<Self, ConfigError> {
        let within = |part| move |error: ConfigError| error.within(part);
        let peers = |own| Peers::new(own, config, seed.derive("mesh")).map_err(within("mesh"));
        let clients =
            |own| Clients::new(own, config, seed.derive("server")).map_err(within("server"));
        let relays = Relays::new(config.client.clone(), seed.derive("client"));
        Ok(Self {
            app: App::new(seed),
            peers: config.mesh.clone().map(peers).transpose()?,
            relays: relays.map_err(within("client"))?,
            clients: config.server.clone().map(clients).transpose()?,
            bridge: config.bridge.clone().map(Bridge::new),
            vanishing: Vanishing::new(),
            unoffered: Unoffered::new(Sender::Application, seed),
        })
    }

    /// The events that went only to the mesh, and that no peer has asked for.
    pub(super) fn unoffered(&self) -> impl Iterator<Item = Entry> {
        let clients = self.clients.iter().flat_map(|clients| clients.unoffered.entries());
        self.unoffered.entries().chain(clients)
    }

    pub(super) fn next_deadline(&self) -> Option<Instant> {
        earliest([
            self.app.next_deadline(),
            self.peers.as_ref().and_then(Peers::next_deadline),
            self.relays.client.next_deadline(),
            self.clients.as_ref().and_then(|clients| clients.server.next_deadline()),
        ])
    }

    /// Their open requests.
    pub(super) fn tickets(&self) -> impl Iterator<Item = Ticket> {
        self.vanishing
            .tickets()
            .chain(self.app.tickets())
            .chain(self.bridge.iter().flat_map(Bridge::tickets))
            .chain(self.peers.iter().flat_map(Peers::tickets))
            .chain(self.clients.iter().flat_map(Clients::tickets))
    }

    /// Starts one of the application's requests that take several steps, or refuses it.
    pub(super) fn start_in_app(
        &mut self,
        step: &mut Step<'_>,
        request: RequestId,
        start: impl FnOnce(&mut App, &mut Step<'_>) -> Result<(), Refusal>,
    ) {
        if let Err(reason) = self.app.admit(step, request).and_then(|()| start(&mut self.app, step))
        {
            step.emit(Action::Refused { request, reason });
        }
    }

    pub(super) fn on_mesh_input(&mut self, step: &mut Step<'_>, input: mesh::Input) {
        let new_link = match input {
            mesh::Input::LinkUp { link, .. } => Some(link),
            _ => None,
        };
        let Some(peers) = &mut self.peers else {
            let refusal =
                |link| mesh::Action::Disconnect { link, reason: mesh::DisconnectReason::NoMesh };
            return step.out.extend(new_link.map(refusal).map(Action::Mesh));
        };
        let is_first_link = new_link.is_some() && peers.mesh.retained_state().links == 0;
        peers.on_input(step, input);
        if is_first_link {
            step.router().read_again(MESH);
        }
        if new_link.is_some() {
            // A peer of the envelope dialect never subscribes.
            self.forget_offered();
        }
    }

    pub(super) fn on_client_event(&mut self, step: &mut Step<'_>, event: LinkEvent) {
        match (&mut self.clients, event) {
            (Some(clients), event) => clients.on_link_event(step, event),
            (None, LinkEvent::LinkUp { link } | LinkEvent::Accepted { link, .. }) => {
                let reason = server::DisconnectReason::NoServer;
                step.emit(Action::Server(server::Action::Disconnect { link, reason }));
            }
            (None, _) => {}
        }
    }

    /// Takes what a source of the embedder's says.
    pub(super) fn on_answer(step: &mut Step<'_>, answer: Answer) {
        let asked = answer.attempt().and_then(|attempt| step.router.source_of(attempt));
        match answer {
            // The attempt is not its own, and to end it would leave a part with a request that nobody cancels.
            _ if asked.is_some_and(|source| step.config.is_part(source)) => {}
            Answer::Heard { source, .. } | Answer::Stored { source, .. }
                if step.setup().route(source).is_none() =>
            {
                let reason = Excerpt::new("the provider has no such source");
                step.emit(Action::SourceRefused { source, reason });
            }
            answer => step.answer_from_outside(answer),
        }
    }

    /// Handles one action of the mesh, the relay client or the server. Returns whether there was one.
    pub(super) fn take_action(&mut self, step: &mut Step<'_>) -> bool {
        if let Some(peers) = &mut self.peers
            && let Some(action) = peers.mesh.actions.pop_front()
        {
            let has_subscribed = matches!(action, mesh::Action::PeerSubscribed { .. });
            peers.on_action(step, action);
            if has_subscribed {
                self.forget_offered();
            }
        } else if let Some(action) = self.relays.client.actions.pop_front() {
            self.relays.on_action(step, action);
        } else if let Some(clients) = &mut self.clients
            && let Some(action) = clients.server.actions.pop_front()
        {
            clients.on_action(step, action);
        } else {
            return false;
        }
        true
    }

    /// Takes all but a change of sources.
    pub(super) fn on_output(&mut self, step: &mut Step<'_>, output: Output) {
        let Self { peers, relays, clients, bridge, .. } = self;
        match output {
            Output::Ask(request_info, ask) => self.ask(step, request_info, ask),
            Output::Sync { attempt, source, filter, direction, items } => {
                let (request, filter) = (relays::token(attempt), *filter);
                let operation = Operation::Reading(core::slice::from_ref(&filter));
                let relay = relays.link_for(step, source, RequestInfo::default(), operation);
                relays.tell(step, client::Input::Sync { relay, request, filter, direction, items });
            }
            Output::Count { request_info, attempt, source, filters } => {
                let relay =
                    relays.link_for(step, source, request_info, Operation::Reading(&filters));
                let request = relays::token(attempt);
                relays.tell(step, client::Input::Count { relay, request, filters });
            }
            Output::Supplied { attempt, source, events } => {
                let request = relays::token(attempt);
                let supplied =
                    |relay| client::Input::Supplied { relay, request, events: events.clone() };
                relays.tell_links(step, source, supplied);
            }
            Output::LoginsChanged(relay) => {
                let logins = step.setup().logins_at(relay);
                let is_anonymous = |login| matches!(login, Login::Nobody | Login::Throwaway);
                // The first account is mostly the signer itself, and what is under way there may finish.
                let is_finishing = |login| login == Login::Signer && !logins.is_empty();
                relays.close_links(step, relay, |it| {
                    is_anonymous(it) || is_finishing(it) || logins.contains(&it)
                });
            }

            Output::Tell(asker, action) => self.tell(step, asker, action),
            Output::Ruled { ticket, event, ruling } => {
                present(peers).on_ruling(step, ticket.request, event, ruling);
            }
            Output::Taken { ticket: Ticket { asker, request }, event, outcome } => match asker {
                Asker::Clients => present(clients).on_taken(step, request, event, outcome),
                _ => present(peers).on_taken(request, &event, outcome),
            },
            Output::Posted { ticket: Ticket { asker, request }, result } => match asker {
                Asker::Clients => present(clients).on_posted(step, request, result),
                _ => present(bridge).on_posted(step, request, result),
            },
            Output::News { event, mark, is_from_a_peer } => {
                if let Some(bridge) = bridge.as_mut()
                    && is_from_a_peer
                {
                    bridge.on_event(step, event.clone());
                }
                if let Some(clients) = clients.as_mut()
                    && !mark.is_confined
                {
                    clients.tell(step, server::Input::Live { event, found_for: None });
                }
            }

            Output::Published { request, event, mut report, is_in_outbox } => {
                self.app.edits.on_publish_ended(request);
                if let Some(peers) = peers {
                    let published = (event, is_in_outbox);
                    app::judge_mesh(step, peers, &mut self.unoffered, published, &mut report);
                }
                step.emit(Action::PublishDone { request, report });
            }
            Output::Synced { request, report } => step.emit(Action::SyncDone { request, report }),
            Output::Uncovered { request, authors } => {
                step.emit(Action::Uncovered { request, authors })
            }
            Output::NotPassedOn { event_id, source, outcome } => {
                step.emit(Action::NotPassedOn { event_id, source, outcome });
            }
            Output::Deferred { event_id, source, outcome } => {
                step.emit(Action::Deferred { event_id, source, outcome });
            }
            Output::Outbox(action) => step.emit(Action::Outbox(*action)),
            Output::RelayAcquired { .. } | Output::Removed(_) => {
                unreachable!("the config changes first")
            }
        }
    }

    /// Has the local indexes of the embedder's reviewed, which may hold what an earlier run has left.
    pub(super) fn start(&mut self, step: &mut Step<'_>) {
        for index in Vec::from_iter(step.setup().local_indexes().filter(|index| *index != STORE)) {
            self.on_source_added(step, index);
        }
    }

    pub(super) fn on_source_added(&mut self, step: &mut Step<'_>, source: SourceId) {
        self.vanishing.review(step, source);
        if let Some(clients) = &mut self.clients {
            clients.follow_if_shared(step, source);
        }
    }

    pub(super) fn on_source_removed(&mut self, step: &mut Step<'_>, source: SourceId) {
        self.relays.close_links(step, source, |_| false);
        if let Some(clients) = &mut self.clients {
            clients.unfollow(step, source);
        }
    }

    fn ask(&mut self, step: &mut Step<'_>, request_info: RequestInfo, ask: Ask) {
        let source = ask.source();
        if let Ask::Subscribe { attempt, .. } = ask
            && step.setup().is_local(source)
            && !step.setup().is_shared(source)
        {
            return step.answer(Answer::Subscribed { attempt });
        }
        if let Some(clients) = &mut self.clients {
            clients.on_ask(step, &ask);
        }
        match source {
            STORE => memory::on_ask(step, ask),
            MESH => present(&mut self.peers).on_ask(step, ask, request_info),
            _ if step.config.relay(source).is_some() => self.relays.on_ask(step, ask, request_info),
            _ => step.emit(Action::Source(ask)),
        }
    }

    fn tell(&mut self, step: &mut Step<'_>, asker: Asker, action: router::Action) {
        let Self { app, peers, clients, bridge, vanishing, .. } = self;
        if let (Asker::Application, router::Action::Refused { request, .. }) = (asker, &action) {
            app.edits.on_publish_ended(*request);
        }
        if asker == Asker::Application {
            return step.emit(app::translate(step.setup(), action));
        }
        let Some(request) = action.request() else {
            return step.emit(app::translate(step.setup(), action));
        };
        match asker {
            Asker::Lookups | Asker::Edits | Asker::Replies => {
                app.on_outcome(step, Ticket { asker, request }, action);
            }
            Asker::Clients => present(clients).on_outcome(step, request, action, peers.as_ref()),
            Asker::Bridge => present(bridge).on_outcome(step, request, action),
            Asker::Vanishing => vanishing.on_outcome(step, request, action),
            _ => present(peers).on_outcome(step, Ticket { asker, request }, action),
        }
    }

    /// Forgets the unoffered events that a peer has asked for since.
    fn forget_offered(&mut self) {
        let Some(peers) = &self.peers else { return };
        let is_wanted = |event: &VerifiedEvent| peers.is_wanted(event);
        self.unoffered.forget(is_wanted);
        if let Some(clients) = &mut self.clients {
            clients.unoffered.forget(is_wanted);
        }
    }
}

fn present<T>(part: &mut Option<T>) -> &mut T {
    part.as_mut().expect("only a part that is there has a route, or makes requests")
}
