//! The provider: only the parts that it was given speak, a request ends once, only genuine events
//! leave it, and nothing stays open in any part.

use std::collections::{BTreeMap, BTreeSet};

use arbitrary::{Result, Unstructured};
use nostr_sansio::mesh::Dialect;
use nostr_sansio::provider::{Action, Bridge, Config, Input, LinkEvent, Mode, Provider};
use nostr_sansio::relay::{client, server};
use nostr_sansio::router::{AttemptId, Capability, Role, Route, SourceKind};
use nostr_sansio::store::RetentionPolicy;
use nostr_sansio::wire::nip01::{Codec, ToClient, ToRelay};
use nostr_sansio::{EventId, Filter, LinkId, Now, RequestId, SourceId, mesh, router, store};

use super::client::{Asking, Sent, unsearched};
use super::mesh::Account;
use super::mesh::records::{self, Message};
use super::mesh::replies::Replies;
use super::outbox::Posting;
use super::rig::{Model, Rig, Step, recent};
use super::router::Routing;
use super::server::{Serving, is_public};
use super::universe::{genuine, matches_any, may_be_relayed};

const RELAY: SourceId = SourceId(2);
const OWN_SOURCE: SourceId = SourceId(3);

#[derive(Default)]
pub struct Providing {
    requests: BTreeMap<RequestId, Request>,
    replies: Replies,
    relay_links: Vec<LinkId>,
    sent: Sent,
    attempts: Vec<(AttemptId, SourceId, Role)>,
}

#[derive(Default)]
struct Request {
    filters: Vec<Filter>,
    awaits_report: bool,
    is_feed: bool,
    is_edit: bool,
    deliveries: usize,
    /// `None` unless it is a subscription, or awaits replies.
    delivered: Option<BTreeSet<EventId>>,
}

impl Model for Providing {
    type Machine = Provider;
    const TICK: Input = Input::Tick;

    fn config(u: &mut Unstructured<'_>) -> Result<Config> {
        let mode = *u.choose(&[Mode::Router, Mode::Router, Mode::LocalOnly, Mode::DirectRelay])?;
        let mut config = Config::new(mode);
        (config.router, config.client) = (Routing::config(u)?, Asking::config(u)?);
        (config.router.max_requests, config.router.max_publishes) = (*u.choose(&[16, 3])?, 3);
        config.router.routes.clear();
        config.client.relays.truncate(usize::from(mode != Mode::LocalOnly));
        config.client.relays.iter_mut().for_each(|relay| relay.id = RELAY);
        if mode != Mode::DirectRelay {
            let mut store = store::Config::default();
            store.retention = vec![RetentionPolicy::new([], 6)];
            config.store = u.ratio(3, 4)?.then_some(store);
            config.mesh = u.ratio(3, 4)?.then_some(Account::config(u)?);
            let kind = *u.choose(&[SourceKind::LocalIndex, SourceKind::Peer])?;
            let capability =
                u.choose(&[Capability::named("other"), Route::VET, Route::SHARED])?.clone();
            config.router.routes.push(Route::new(OWN_SOURCE, kind).with_capability(capability));
        }
        config.server = u.ratio(3, 4)?.then_some(Serving::config(u)?);
        (config.keep, config.share) = (u.ratio(3, 4)?, u.arbitrary()?);
        config.keep_fetched = u.arbitrary()?;
        config.outbox = None;
        if mode != Mode::LocalOnly && u.ratio(3, 4)? {
            config.outbox = Some(Posting::config(u)?);
            config.nip65 = u.arbitrary::<bool>()?.then(Default::default);
        }
        if mode == Mode::Router && config.mesh.is_some() && u.arbitrary()? {
            config.bridge = Some(Bridge::new([Filter::new()]));
        }
        Ok(config)
    }

    fn opening() -> Vec<Input> {
        let restore = Input::RestoreOutbox { records: Vec::new() };
        let clients = (0..2).map(|link| Input::Server(LinkEvent::LinkUp { link: LinkId(link) }));
        Account::opening().into_iter().map(to_mesh).chain(clients).chain([restore]).collect()
    }

    fn aim(&mut self, u: &mut Unstructured<'_>, _: Now, input: Input) -> Result<Input> {
        Ok(match input {
            Input::Mesh(input) => to_mesh(self.replies.aim(u, (*input).clone())?),
            Input::Source(input) => Input::Source(super::router::aim(u, &self.attempts, input)?),
            Input::Client(mut input) => {
                match &mut input {
                    LinkEvent::Received { link, message } => self.sent.aim(u, link, message)?,
                    LinkEvent::LinkUp { link }
                    | LinkEvent::Accepted { link, .. }
                    | LinkEvent::LinkDown { link } => {
                        *link = *recent(u, &self.relay_links)?.unwrap_or(link);
                    }
                    _ => {}
                }
                Input::Client(input)
            }
            other => other,
        })
    }

    fn check(&mut self, provider: &Provider, step: &Step<'_, Self>) {
        provider.check_invariants();
        self.note_input(step, provider.mode() != Mode::LocalOnly);
        for action in step.actions {
            self.check_transport(provider.config(), action);
            self.check_outcome(provider.config(), step.input, action);
        }
    }

    fn finish(rig: &mut Rig<Self>) {
        let is_tame = rig.is_tame;
        let endless = rig.model.requests.iter().filter(|(_, r)| r.delivered.is_some() || !is_tame);
        for request in endless.map(|(id, _)| *id).collect::<Vec<_>>() {
            rig.send(Input::Cancel { request });
        }
        for link in (0..4).map(LinkId) {
            rig.send(to_mesh(mesh::Input::LinkDown { link }));
            rig.send(Input::Server(LinkEvent::LinkDown { link }));
        }
        // A provider follows a shared database for as long as it has it.
        for route in rig.machine.config().router.routes.clone() {
            if route.capabilities.contains(&Route::SHARED) {
                rig.send(Input::RemoveSource(route.source));
            }
        }
        // The outbox never gives up by itself, and an event may still be on its way into it.
        for _ in 0..100 {
            let unsent = rig.machine.outbox();
            for event_id in Vec::from_iter(unsent.map(|entry| entry.event.id())) {
                rig.send(Input::Withdraw { event_id });
            }
            rig.tick();
        }
        // With no deadline, what the provider passes on by itself would go on reconnecting.
        if is_tame && rig.settle() {
            let mut state = rig.machine.retained_state();
            state.router.taken_in = 0;
            assert!(rig.model.requests.is_empty(), "a request never ended");
            assert_eq!((state.mesh_queries, state.mesh_backlog), (0, 0));
            assert_eq!(state.outbox.unwrap_or_default(), Default::default());
            assert_eq!((state.router, state.client.unwrap_or_default()), Default::default());
        }
    }
}

impl Providing {
    fn note_input(&mut self, step: &Step<'_, Self>, has_relay: bool) {
        let is_refused = |id| {
            step.actions
                .iter()
                .any(|it| matches!(it, Action::Refused { request, .. } if *request == id))
        };
        let (id, mut request) = match step.input.clone() {
            Input::Publish { request, .. }
            | Input::Sync { request, .. }
            | Input::Edit { request, .. }
            | Input::Lookup { request, .. }
            | Input::Count { request, .. } => (request, Request::default()),
            Input::Request { request, replies, .. } => {
                let (filters, delivered) = (replies.filters, Some(BTreeSet::new()));
                (request, Request { filters, delivered, ..Request::default() })
            }
            Input::LoadMore { request, .. } => {
                return self.feed(request).into_iter().for_each(|feed| feed.awaits_report = true);
            }
            Input::SetPolicy(_) => {
                return self.requests.values_mut().for_each(|it| it.awaits_report |= it.is_feed);
            }
            Input::SetFilters { request, filters } => {
                let Some(feed) = self.feed(request) else { return };
                feed.filters = if has_relay { unsearched(filters) } else { filters };
                feed.awaits_report = true;
                if is_refused(request) {
                    self.requests.remove(&request);
                }
                return;
            }
            Input::Subscribe { request, query } => {
                let (filters, delivered) = (query.filters, Some(BTreeSet::new()));
                (request, Request { filters, awaits_report: true, delivered, ..Request::default() })
            }
            Input::Query { request, query } => (
                request,
                Request { filters: query.filters, awaits_report: true, ..Request::default() },
            ),
            Input::Cancel { request } => return drop(self.requests.remove(&request)),
            _ => return,
        };
        if has_relay {
            request.filters = unsearched(request.filters);
        }
        request.is_feed = matches!(step.input, Input::Subscribe { .. });
        request.is_edit = matches!(step.input, Input::Edit { .. });
        if !is_refused(id) {
            assert!(self.requests.insert(id, request).is_none(), "an ID in use");
        }
    }

    fn feed(&mut self, id: RequestId) -> Option<&mut Request> {
        self.requests.get_mut(&id).filter(|request| request.is_feed)
    }

    fn check_transport(&mut self, config: &Config, action: &Action) {
        match action {
            Action::Mesh(mesh::Action::Disconnect {
                reason: mesh::DisconnectReason::NoMesh,
                ..
            }) => {
                assert!(config.mesh.is_none());
            }
            Action::Mesh(action) => self.check_mesh(config.mesh.as_ref().unwrap(), action),
            Action::Client(client::Action::Connect { link, .. }) => {
                assert_ne!(config.mode, Mode::LocalOnly);
                self.relay_links.push(*link);
            }
            Action::Client(client::Action::Send { link, message, .. }) => {
                if let ToRelay::Event(event) = self.sent.note(*link, message) {
                    assert!(
                        may_be_relayed(&event)
                            || event.is_protected() && config.router.forward_protected
                    );
                }
            }
            Action::Server(server::Action::Send { message, .. }) => {
                let message = Codec::new(usize::MAX).decode_to_client(message.as_bytes()).unwrap();
                let server = config.server.as_ref().unwrap();
                assert!(
                    !matches!(message, ToClient::Event { event, .. } if !is_public(server, &event))
                );
            }
            Action::Source(action) => {
                let (attempt, source, role) = match *action {
                    router::Ask::Fetch { attempt, source, .. }
                    | router::Ask::Vet { attempt, source, .. } => (attempt, source, Role::Query),
                    router::Ask::Subscribe { attempt, source, .. } => (attempt, source, Role::Live),
                    router::Ask::Publish { attempt, source, .. } => {
                        (attempt, source, Role::Publish)
                    }
                    _ => return,
                };
                assert!(source.0 >= 2 && config.relay(source).is_none());
                self.attempts.push((attempt, source, role));
            }
            _ => {}
        }
    }

    fn check_mesh(&mut self, config: &mesh::Config, action: &mesh::Action) {
        match action {
            mesh::Action::Send { link, record, .. } => {
                let dialect = if record[0] == b'{' { Dialect::Envelope } else { Dialect::Array };
                let message = records::read(config, dialect, record).unwrap();
                if let Message::Event { event, .. } = &message {
                    genuine(event);
                }
                self.replies.note(*link, record, &message);
            }
            mesh::Action::Admit { request, peer, event, .. } => {
                self.replies.admits.push((*request, *peer, event.clone()));
            }
            _ => {}
        }
    }

    fn check_outcome(&mut self, config: &Config, input: &Input, action: &Action) {
        match action {
            Action::QueryDone { request: id, report, .. } => {
                let request = self.requests.get_mut(id).expect("a report that nobody waits for");
                assert!(std::mem::take(&mut request.awaits_report));
                assert!(report.events.iter().all(|f| matches_any(&request.filters, &f.event)));
                match &mut request.delivered {
                    Some(delivered) => delivered.extend(report.events.iter().map(|f| f.event.id())),
                    None => _ = self.requests.remove(id),
                }
            }
            Action::Deliver { request, event, .. } => {
                let request = self.requests.get_mut(request).expect("nobody waits for this event");
                assert!(matches_any(&request.filters, event));
                let is_first = request.delivered.as_mut().unwrap().insert(event.id());
                request.deliveries += usize::from(is_first);
                assert!(
                    is_first || request.deliveries > config.router.max_remembered_events,
                    "a repeat"
                );
            }
            Action::Removed { request, event_id, reason, .. } => {
                let delivered = self.feed(*request).unwrap().delivered.as_mut().unwrap();
                assert!(delivered.contains(event_id), "it was never delivered");
                if matches!(reason, router::Removal::Muted | router::Removal::Unmatched) {
                    delivered.remove(event_id);
                }
            }
            Action::RequestDone { request, .. } => {
                let request = self.requests.remove(request).expect("a request that is not open");
                assert!(!request.is_feed && request.delivered.is_some());
            }
            // Only an edit is refused after its own input.
            Action::Refused { request, .. }
                if input.request() != Some(*request)
                    && !matches!(input, Input::SetFilters { .. }) =>
            {
                assert!(self.requests.remove(request).unwrap().is_edit);
            }
            Action::PublishDone { request, .. }
            | Action::SyncDone { request, .. }
            | Action::LookupDone { request, .. }
            | Action::CountDone { request, .. } => {
                let request = self.requests.remove(request).expect("a publish that is not open");
                assert!(!request.awaits_report && request.delivered.is_none());
            }
            Action::Status { request, .. }
            | Action::Gap { request, .. }
            | Action::PublishProgress { request, .. } => {
                assert!(self.requests.contains_key(request))
            }
            _ => {}
        }
    }
}

fn to_mesh(input: mesh::Input) -> Input {
    input.try_into().unwrap()
}
