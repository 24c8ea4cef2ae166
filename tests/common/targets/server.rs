//! The relay server: a client gets what it asked for and nothing else, and what opens is ended once.

use std::collections::{BTreeMap, BTreeSet};

use arbitrary::{Result, Unstructured};
use nostr_sansio::relay::server::{Action, Config, Input, RetainedState, Server};
use nostr_sansio::wire::nip01::{Codec, ToClient, ToRelay};
use nostr_sansio::{
    EventId, Filter, Kind, LinkId, Now, Rate, RequestId, SubscriptionId, VerifiedEvent,
};

use super::client::unsearched;
use super::rig::{MAX_IDLE_TICKS, Model, Rig, Step, recent};
use super::universe::{genuine, is_expired, matches_any, may_be_relayed};
use crate::naive;

const CODEC: Codec = Codec::new(usize::MAX);

#[derive(Default)]
pub struct Serving {
    /// Each connection, and whether it is congested.
    links: BTreeMap<LinkId, bool>,
    /// The latest under each name. It stays when it ends, since its backlog is still sent.
    subscriptions: BTreeMap<(LinkId, SubscriptionId), Subscription>,
    open: BTreeSet<RequestId>,
    /// The lists that the owner has yet to give.
    lists: BTreeSet<RequestId>,
    queries: Vec<RequestId>,
    publishes: Vec<(RequestId, LinkId, EventId)>,
    accepted: BTreeSet<(LinkId, EventId)>,
    /// What the owner has handed over, as stored or as live.
    supplied: BTreeSet<EventId>,
    /// Whether a client has been charged for more work than it can pay off.
    has_endless_debt: bool,
}

struct Subscription {
    filters: Vec<Filter>,
    is_live: bool,
    is_closed: bool,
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
        (config.max_syncs, config.max_sync_items) = (2, 5);
        config.max_memory_bytes = *u.choose(&[1 << 20, 12_000])?;
        config.counts = u.ratio(3, 4)?;
        config.max_open_queries = *u.choose(&[16, 1])?;
        if u.ratio(1, 4)? {
            config.auth_url = "ws://localhost".parse().ok();
            config.private_kinds = [*u.choose(&[Kind::TextNote, Kind::Metadata])?].into();
        }
        Ok(config)
    }

    fn opening() -> Vec<Input> {
        [0, 1].map(|link| Input::LinkUp { link: LinkId(link) }).into()
    }

    fn aim(&mut self, u: &mut Unstructured<'_>, _: Now, mut input: Input) -> Result<Input> {
        match &mut input {
            Input::Stored { request, .. }
            | Input::End { request, .. }
            | Input::Listed { request, .. }
            | Input::Counted { request, .. }
            | Input::Charge { request, .. }
            | Input::Gathered { request, .. }
            | Input::Working { request }
            | Input::Worked { request } => {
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
            matches!(step.input, Input::Live { event, .. } if !self.supplied.contains(&event.id()));
        let config = server.config();
        self.note_input(config, step.input);
        for action in step.actions {
            self.check_action(config, step, action);
        }
        let state = server.retained_state();
        assert!(state.clients == self.links.len() && self.lists.len() <= state.syncs);
        let in_line = state.subscriptions.checked_sub(self.open.len()).unwrap();
        assert!(in_line <= state.waiting_requests);
        // The server's index against a scan of the subscriptions.
        if let Input::Live { event, .. } = step.input
            && is_news
            && state.backlog_bytes == 0
            && is_public(config, event)
            && !is_expired(event, step.now)
        {
            for s in self.subscriptions.values().filter(|s| s.is_live && !s.is_closed) {
                assert_eq!(s.sent.contains(event), matches_any(&s.filters, event));
            }
        }
    }

    fn finish(rig: &mut Rig<Self>) {
        if rig.is_tame && !rig.model.has_endless_debt {
            // The pings go on for as long as a client is there.
            let is_at_rest = |_| rig.tick().is_none() || rig.machine.retained_state().timers == 0;
            assert!((0..MAX_IDLE_TICKS).any(is_at_rest), "it never comes to rest");
            let state = rig.machine.retained_state();
            assert!(state.timers > 0 || state.waiting_requests == 0, "a turn never came");
        }
        for link in rig.model.links.clone().into_keys() {
            rig.send(Input::LinkDown { link });
        }
        let (state, mut empty) = (rig.machine.retained_state(), RetainedState::default());
        empty.remembered_events = state.remembered_events;
        assert_eq!(state, empty);
    }
}

impl Serving {
    fn note_input(&mut self, config: &Config, input: &Input) {
        match input {
            Input::Received { link, message } if self.links.contains_key(link) => {
                self.note_message(config, *link, message);
            }
            Input::Charge { work: usize::MAX, .. } => self.has_endless_debt = true,
            Input::Listed { request, .. } => _ = self.lists.remove(request),
            Input::LinkUp { link } | Input::Accepted { link, .. } => {
                _ = self.links.entry(*link).or_default()
            }
            Input::LinkDown { link } => _ = self.forget(*link),
            Input::Congested { link } => _ = self.links.entry(*link).and_modify(|c| *c = true),
            Input::Drained { link } => _ = self.links.entry(*link).and_modify(|c| *c = false),
            Input::Stored { events, .. } => self.supplied.extend(events.iter().map(|e| e.id())),
            Input::Live { event, .. } => _ = self.supplied.insert(event.id()),
            Input::Verdict { request, accepted: true, .. } => {
                let judged = self.publishes.iter().filter(|publish| publish.0 == *request);
                self.accepted.extend(judged.map(|&(_, link, id)| (link, id)));
            }
            _ => {}
        }
    }

    fn note_message(&mut self, config: &Config, link: LinkId, message: &[u8]) {
        match Codec::new(config.max_message_bytes).decode_to_relay(message) {
            Ok(ToRelay::Req { subscription: name, mut filters }) => {
                for filter in &mut filters {
                    let limit = filter.limit.unwrap_or(config.default_limit);
                    filter.limit = Some(limit.min(config.max_limit));
                }
                let new = Subscription { filters, is_live: false, is_closed: false, sent: vec![] };
                self.subscriptions.insert((link, name), new);
            }
            Ok(ToRelay::Count { subscription: name, .. }) => {
                self.subscriptions.entry((link, name)).and_modify(|it| it.is_closed = true);
            }
            Ok(ToRelay::Close(name)) => _ = self.subscriptions.remove(&(link, name)),
            _ => {}
        }
    }

    fn forget(&mut self, link: LinkId) -> bool {
        self.subscriptions.retain(|(owner, _), _| *owner != link);
        self.links.remove(&link).is_some()
    }

    fn check_action(&mut self, config: &Config, step: &Step<'_, Self>, action: &Action) {
        let said = |by: &LinkId| match step.input {
            Input::Received { link, message } if link == by => CODEC.decode_to_relay(message),
            other => panic!("{action:?} after {other:?}"),
        };
        match action {
            Action::Send { link, message, .. } => {
                assert_eq!(self.links.get(link), Some(&false), "the link is gone or congested");
                self.check_sent(config, *link, CODEC.decode_to_client(message.as_bytes()).unwrap());
            }
            Action::Disconnect { link, .. } => assert!(self.forget(*link)),
            Action::Subscribed { request, link, filters, .. } => {
                let is_asked = |((owner, _), asked): (&(LinkId, _), &Subscription)| {
                    owner == link && filters.iter().all(|filter| asked.filters.contains(filter))
                };
                assert!(self.subscriptions.iter().any(is_asked) && self.open.insert(*request));
            }
            Action::Query { request, .. } => {
                assert!(self.open.contains(request));
                self.queries.push(*request);
            }
            Action::List { request, audience, .. } => {
                assert!(self.lists.insert(*request) && *audience == config.anonymous());
                self.queries.push(*request);
            }
            Action::Count { request, audience, .. } => {
                assert_eq!(*audience, config.anonymous());
                self.queries.push(*request);
            }
            Action::CancelList { request, .. } => assert!(self.lists.remove(request)),
            Action::Unsubscribed { request, .. } => assert!(self.open.remove(request)),
            Action::Publish { request, link, event, .. } => {
                assert_eq!(said(link), Ok(ToRelay::Event(event.clone())));
                assert!(may_be_relayed(event) && !is_expired(event, step.now));
                self.publishes.push((*request, *link, event.id()));
            }
            _ => {}
        }
    }

    fn check_sent(&mut self, config: &Config, link: LinkId, message: ToClient) {
        match message {
            ToClient::Event { subscription, event } => {
                let subscription = self.subscriptions.get_mut(&(link, subscription)).unwrap();
                assert!(self.supplied.contains(&event.id()) && is_public(config, &event));
                // It is for the owner to apply a search to its answers.
                assert!(matches_any(&unsearched(subscription.filters.clone()), &event));
                subscription.sent.push(event);
            }
            ToClient::Eose { subscription, .. } => {
                let Some(s) = self.subscriptions.get_mut(&(link, subscription)) else { return };
                if !std::mem::replace(&mut s.is_live, true) {
                    let stored: Vec<_> = s.sent.iter().map(genuine).collect();
                    let is_all_found =
                        |filters: &[Filter]| naive::scan(&stored, filters, None) == stored;
                    assert!(
                        is_all_found(&s.filters) || is_all_found(&unsearched(s.filters.clone()))
                    );
                }
            }
            ToClient::Closed { subscription, .. } => {
                self.subscriptions.entry((link, subscription)).and_modify(|s| s.is_closed = true);
            }
            ToClient::Ok { event_id: id, accepted: true, .. } => {
                assert!(self.accepted.contains(&(link, id)))
            }
            _ => {}
        }
    }
}

/// Whether a client that has proved no key may have it. No script can sign a challenge.
pub fn is_public(config: &Config, event: &VerifiedEvent) -> bool {
    let is_hosted = config.auth_url.is_some() && event.kind() != Kind::Authentication;
    (may_be_relayed(event) || is_hosted) && !config.private_kinds.contains(&event.kind())
}
