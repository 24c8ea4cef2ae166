//! The relay server: a client gets what it asked for and nothing else, and what opens is ended once.

use std::collections::{BTreeMap, BTreeSet};

use arbitrary::{Result, Unstructured};
use nostr_sansio::relay::server::{Action, Config, Input, RetainedState, Server};
use nostr_sansio::wire::nip01::{Codec, ToClient, ToRelay};
use nostr_sansio::{EventId, Filter, LinkId, Now, Rate, RequestId, SubscriptionId, VerifiedEvent};

use super::naive;
use super::rig::{Model, Rig, Step, recent};
use super::universe::{genuine, is_expired, matches_any, may_be_relayed};

const CODEC: Codec = Codec::new(usize::MAX);

#[derive(Default)]
pub struct Serving {
    /// Each connection, and whether it is congested.
    links: BTreeMap<LinkId, bool>,
    /// The latest under each name. It stays when it ends, since its backlog is still sent.
    subscriptions: BTreeMap<(LinkId, SubscriptionId), Subscription>,
    open: BTreeSet<RequestId>,
    queries: Vec<RequestId>,
    publishes: Vec<(RequestId, LinkId, EventId)>,
    accepted: BTreeSet<(LinkId, EventId)>,
    /// What the owner has handed over, as stored or as live.
    supplied: BTreeSet<EventId>,
}

struct Subscription {
    request: RequestId,
    filters: Vec<Filter>,
    is_live: bool,
    sent: Vec<VerifiedEvent>,
}

impl Model for Serving {
    type Machine = Server;
    const TICK: Input = Input::Tick;

    fn config(u: &mut Unstructured<'_>) -> Result<Config> {
        let mut config = Config::default();
        (config.max_clients, config.max_subscriptions, config.max_filters) = (3, 2, 2);
        (config.default_limit, config.max_limit, config.max_pending_publishes) = (3, 4, 2);
        (config.max_message_bytes, config.max_answer_bytes) = (1_000, 2_000);
        (config.max_backlog_bytes, config.burst_bytes) = (4_000, *u.choose(&[4_000, 1])?);
        config.request_rate = Rate { burst: 12, per_second: 4 };
        config.max_remembered_events = *u.choose(&[30, 1])?;
        Ok(config)
    }

    fn opening() -> Vec<Input> {
        [0, 1].map(|link| Input::LinkUp { link: LinkId(link) }).into()
    }

    fn aim(&mut self, u: &mut Unstructured<'_>, _: Now, mut input: Input) -> Result<Input> {
        match &mut input {
            Input::Stored { request, .. } | Input::End { request, .. } => {
                *request = *recent(u, &self.queries)?.unwrap_or(request);
            }
            Input::Verdict { request, .. } => {
                *request = recent(u, &self.publishes)?.map_or(*request, |publish| publish.0);
            }
            _ => {}
        }
        Ok(input)
    }

    fn check(&mut self, server: &Server, step: &Step<'_, Self>) {
        server.check_invariants();
        let is_news =
            matches!(step.input, Input::Live { event } if !self.supplied.contains(&event.id()));
        self.note_input(step.input);
        for action in step.actions {
            self.check_action(step, action);
        }
        let state = server.retained_state();
        assert_eq!((state.clients, state.subscriptions), (self.links.len(), self.open.len()));
        // The server's index against a scan of the subscriptions.
        if let Input::Live { event } = step.input
            && is_news
            && state.backlog_bytes == 0
            && may_be_relayed(event)
            && !is_expired(event, step.now)
        {
            for s in
                self.subscriptions.values().filter(|s| s.is_live && self.open.contains(&s.request))
            {
                assert_eq!(s.sent.contains(event), matches_any(&s.filters, event));
            }
        }
    }

    fn finish(rig: &mut Rig<Self>) {
        for link in rig.model.links.clone().into_keys() {
            rig.send(Input::LinkDown { link });
        }
        let (state, mut empty) = (rig.machine.retained_state(), RetainedState::default());
        empty.remembered_events = state.remembered_events;
        assert_eq!(state, empty);
    }
}

impl Serving {
    fn note_input(&mut self, input: &Input) {
        match input {
            Input::LinkUp { link } => _ = self.links.entry(*link).or_default(),
            Input::LinkDown { link } => _ = self.links.remove(link),
            Input::Congested { link } => _ = self.links.entry(*link).and_modify(|c| *c = true),
            Input::Drained { link } => _ = self.links.entry(*link).and_modify(|c| *c = false),
            Input::Stored { events, .. } => self.supplied.extend(events.iter().map(|e| e.id())),
            Input::Live { event } => _ = self.supplied.insert(event.id()),
            Input::Verdict { request, accepted: true, .. } => {
                let judged = self.publishes.iter().filter(|publish| publish.0 == *request);
                self.accepted.extend(judged.map(|&(_, link, id)| (link, id)));
            }
            _ => {}
        }
    }

    fn check_action(&mut self, step: &Step<'_, Self>, action: &Action) {
        let said = |by: &LinkId| match step.input {
            Input::Received { link, message } if link == by => CODEC.decode_to_relay(message),
            other => panic!("{action:?} after {other:?}"),
        };
        match action {
            Action::Send { link, message, .. } => {
                assert_eq!(self.links.get(link), Some(&false), "the link is gone or congested");
                self.check_sent(*link, CODEC.decode_to_client(message.as_bytes()).unwrap());
            }
            Action::Disconnect { link, .. } => assert!(self.links.remove(link).is_some()),
            Action::Subscribed { request, link, filters, .. } => {
                let Ok(ToRelay::Req { subscription: name, filters: asked }) = said(link) else {
                    panic!("a subscription without a REQ");
                };
                let is_asked =
                    |f: &Filter| asked.iter().any(|a| *f == Filter { limit: f.limit, ..a.clone() });
                assert!(filters.iter().all(is_asked) && self.open.insert(*request));
                let (request, filters, sent) = (*request, filters.clone(), Vec::new());
                let subscription = Subscription { request, filters, is_live: false, sent };
                self.subscriptions.insert((*link, name), subscription);
            }
            Action::Query { request, .. } => {
                assert!(self.open.contains(request));
                self.queries.push(*request);
            }
            Action::Unsubscribed { request, .. } => assert!(self.open.remove(request)),
            Action::Publish { request, link, event, .. } => {
                assert_eq!(said(link), Ok(ToRelay::Event(event.clone())));
                assert!(may_be_relayed(event) && !is_expired(event, step.now));
                self.publishes.push((*request, *link, event.id()));
            }
            _ => {}
        }
    }

    fn check_sent(&mut self, link: LinkId, message: ToClient) {
        match message {
            ToClient::Event { subscription, event } => {
                let subscription = self.subscriptions.get_mut(&(link, subscription)).unwrap();
                assert!(self.supplied.contains(&event.id()) && may_be_relayed(&event));
                assert!(matches_any(&subscription.filters, &event));
                subscription.sent.push(event);
            }
            ToClient::Eose { subscription, .. } => {
                let Some(s) = self.subscriptions.get_mut(&(link, subscription)) else { return };
                if !std::mem::replace(&mut s.is_live, true) {
                    let stored: Vec<_> = s.sent.iter().map(genuine).collect();
                    assert_eq!(naive::scan(&stored, &s.filters, None), stored);
                }
            }
            ToClient::Ok { event_id: id, accepted: true, .. } => {
                assert!(self.accepted.contains(&(link, id)))
            }
            _ => {}
        }
    }
}
