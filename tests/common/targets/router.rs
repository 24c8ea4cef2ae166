//! The router: a request ends once, and gets only events that a source sent for it and that it asked for.

use std::collections::{BTreeMap, BTreeSet};

use arbitrary::{Result, Unstructured};
use nostr_sansio::router::{
    Action, Answer, Ask, AttemptId, Capability, Config, Input, Query, QueryReport, Removal,
    RetainedState, Role, Route, Router, SourceKind,
};
use nostr_sansio::{Event, EventId, Filter, Kind, Now, RequestId, SourceId, VerifiedEvent};

use super::client::unsearched;
use super::events;
use super::rig::{Model, Rig, Step, recent};
use super::universe::{find, genuine, is_expired, matches_any};
use crate::naive;

#[derive(Default)]
pub struct Routing {
    requests: BTreeMap<RequestId, Request>,
    /// Every attempt that a source has heard of, oldest first.
    attempts: Vec<(AttemptId, SourceId, Role)>,
    cancelled: BTreeSet<AttemptId>,
    /// The genuine events that each source has sent.
    supplied: BTreeSet<(SourceId, EventId)>,
    /// A relay's hits for a search are trusted, also if its route changes before they are delivered.
    asked_as_relays: BTreeSet<SourceId>,
}

enum Request {
    Query(Query),
    Live { query: Query, awaits_report: bool, delivered: BTreeSet<EventId>, deliveries: usize },
    Count,
    Publish,
    Listing,
}

impl Model for Routing {
    type Machine = Router;
    const TICK: Input = Input::Tick;

    fn config(u: &mut Unstructured<'_>) -> Result<Config> {
        let mut config = Config::default();
        let route = |source| Route::new(SourceId(source), SourceKind::Relay);
        config.routes =
            vec![route(0), route(1).with_dataset("shared"), route(2).with_dataset("shared")];
        if u.arbitrary()? {
            let index = Route::new(SourceId(0), SourceKind::LocalIndex).with_capability(Route::VET);
            config.routes[0] = index
                .with_capability(u.choose(&[Route::LIST, Capability::named("other")])?.clone());
        }
        (config.max_requests, config.max_publishes, config.max_filters) = (3, 1, 2);
        (config.max_fetch_events, config.max_fetch_bytes) = (*u.choose(&[30, 3])?, 4_000);
        (config.max_remembered_events, config.forward_protected) =
            (*u.choose(&[30, 2])?, u.arbitrary()?);
        Ok(config)
    }

    fn aim(&mut self, u: &mut Unstructured<'_>, _: Now, input: Input) -> Result<Input> {
        let Input::Answer(answer) = input else { return Ok(input) };
        aim(u, &self.attempts, answer).map(Input::Answer)
    }

    fn check(&mut self, router: &Router, step: &Step<'_, Self>) {
        router.check_invariants();
        self.note_input(step);
        for action in step.actions {
            self.check_action(router, step, action);
        }
        if let Input::Answer(
            Answer::Heard { source, event } | Answer::Stored { source, event, .. },
        ) = step.input
        {
            self.check_none_missed(router, step.now, *source, event);
        }
        assert_eq!(router.retained_state().requests, self.requests.len());
    }

    fn finish(rig: &mut Rig<Self>) {
        let live = rig.model.requests.iter().filter(|(_, r)| matches!(r, Request::Live { .. }));
        for request in live.map(|(request, _)| *request).collect::<Vec<_>>() {
            rig.send(Input::Cancel { request });
        }
        if rig.settle() {
            let mut state = rig.machine.retained_state();
            state.taken_in = 0;
            assert_eq!(state, RetainedState::default());
        }
    }
}

fn is_relay(router: &Router, source: SourceId) -> bool {
    router.config().routes.iter().any(|it| it.source == source && it.kind == SourceKind::Relay)
}

/// Makes a source's input the answer to one of these attempts.
pub fn aim(
    u: &mut Unstructured<'_>,
    attempts: &[(AttemptId, SourceId, Role)],
    mut input: Answer,
) -> Result<Answer> {
    let (attempt, role) = match &mut input {
        Answer::Fetched { attempt, .. }
        | Answer::Vetted { attempt, .. }
        | Answer::Listed { attempt, .. } => (attempt, Some(Role::Query)),
        Answer::Published { attempt, .. } => (attempt, Some(Role::Publish)),
        Answer::Subscribed { attempt }
        | Answer::Lagged { attempt }
        | Answer::Suspended { attempt, .. } => (attempt, Some(Role::Live)),
        Answer::Events { attempt, .. }
        | Answer::UnverifiedEvents { attempt, .. }
        | Answer::Failed { attempt, .. } => (attempt, None),
        _ => return Ok(input),
    };
    let fitting = attempts.iter().filter(|known| role.is_none_or(|role| role == known.2));
    *attempt = recent(u, &Vec::from_iter(fitting))?.map_or(*attempt, |known| known.0);
    Ok(input)
}

impl Routing {
    fn note_input(&mut self, step: &Step<'_, Self>) {
        let is_refused = step.actions.iter().any(|action| matches!(action, Action::Refused { .. }));
        let mut open = |id: &RequestId, request| {
            assert!(is_refused || self.requests.insert(*id, request).is_none(), "an ID in use");
        };
        match step.input {
            Input::Query { request, query } => open(request, Request::Query(query.clone())),
            Input::Subscribe { request, query } => {
                let (query, delivered) = (query.clone(), BTreeSet::new());
                open(
                    request,
                    Request::Live { query, awaits_report: true, delivered, deliveries: 0 },
                );
            }
            Input::Publish { request, .. } => open(request, Request::Publish),
            Input::Count { request, .. } => open(request, Request::Count),
            Input::LoadMore { request, .. } => {
                if let Some(Request::Live { awaits_report, .. }) = self.requests.get_mut(request) {
                    *awaits_report = true;
                }
            }
            Input::SetPolicy(_) => {
                for request in self.requests.values_mut() {
                    if let Request::Live { query, awaits_report, .. } = request {
                        *awaits_report |= query.limit.is_some()
                            || query.filters.iter().any(|it| it.limit.is_some());
                    }
                }
            }
            Input::SetFilters { request, filters } => {
                if let Some(Request::Live { query, awaits_report, .. }) =
                    self.requests.get_mut(request)
                {
                    (query.filters, *awaits_report) = (filters.clone(), true);
                    if is_refused {
                        self.requests.remove(request);
                    }
                }
            }
            Input::List { request, .. } => open(request, Request::Listing),
            Input::Cancel { request } => _ = self.requests.remove(request),
            Input::Answer(
                Answer::Heard { source, event } | Answer::Stored { source, event, .. },
            ) => _ = self.supplied.insert((*source, event.id())),
            Input::Answer(Answer::Events { attempt, events }) => {
                self.supply(*attempt, events.iter().cloned())
            }
            Input::Answer(Answer::UnverifiedEvents { attempt, events }) => {
                self.supply(*attempt, events.iter().filter_map(|event| event.try_into().ok()));
            }
            _ => {}
        }
    }

    fn supply(&mut self, attempt: AttemptId, events: impl Iterator<Item = VerifiedEvent>) {
        if let Some(&(_, source, _)) = self.attempts.iter().find(|known| known.0 == attempt) {
            self.supplied.extend(events.map(|event| (source, event.id())));
        }
    }

    fn check_action(&mut self, router: &Router, step: &Step<'_, Self>, action: &Action) {
        match action {
            Action::Ask(Ask::Fetch { attempt, source, filters, .. }) => {
                assert!(filters.iter().all(|f| f.limit != Some(0) && !events::has_empty_list(f)));
                self.open_attempt(router, *attempt, *source, Role::Query);
            }
            Action::Ask(Ask::Subscribe { attempt, source, filters, .. }) => {
                assert!(filters.iter().all(|f| f.limit == Some(0) && !events::has_empty_list(f)));
                self.open_attempt(router, *attempt, *source, Role::Live);
            }
            Action::Ask(Ask::Publish { attempt, source, event, .. }) => {
                let Input::Publish { event: given, origin, targets, .. } = step.input else {
                    panic!("a publish that nobody asked for");
                };
                assert!(targets.as_ref().is_none_or(|targets| targets.contains(source)));
                assert!(given == event && *origin != Some(*source));
                // Once a local index has taken it, subscribers get it as that one's.
                self.supplied.insert((*source, event.id()));
                self.open_attempt(router, *attempt, *source, Role::Publish);
            }
            Action::Ask(Ask::Vet { attempt, source, .. })
            | Action::Ask(Ask::List { attempt, source, .. }) => {
                let needed = if let Action::Ask(Ask::Vet { .. }) = action {
                    Route::VET
                } else {
                    Route::LIST
                };
                assert!(
                    router
                        .config()
                        .routes
                        .iter()
                        .any(|r| r.source == *source && r.capabilities.contains(&needed))
                );
                self.open_attempt(router, *attempt, *source, Role::Query);
            }
            Action::CountDone { request, .. } => {
                assert!(matches!(self.requests.remove(request), Some(Request::Count)));
            }
            Action::Removed { request, event_id, reason, .. } => {
                let Some(Request::Live { delivered, .. }) = self.requests.get_mut(request) else {
                    panic!("a removal that nobody waits for");
                };
                assert!(delivered.contains(event_id), "it was never delivered");
                if matches!(reason, Removal::Muted | Removal::Unmatched) {
                    delivered.remove(event_id);
                }
            }
            Action::ListDone { request, .. } => {
                assert!(matches!(self.requests.remove(request), Some(Request::Listing)));
            }
            Action::Ask(Ask::Cancel { attempt, source, .. }) => {
                assert!(
                    self.attempts.iter().any(|known| (known.0, known.1) == (*attempt, *source))
                );
                assert!(self.cancelled.insert(*attempt), "cancelled twice");
            }
            Action::QueryDone { request, report, .. } => {
                if let Some(Request::Live { awaits_report, .. }) = self.requests.get_mut(request) {
                    assert!(std::mem::take(awaits_report) && report.events.is_empty());
                } else if let Some(Request::Query(query)) = self.requests.remove(request) {
                    self.check_report(step.now, &query, report);
                } else {
                    panic!("a report that nobody waits for");
                }
            }
            Action::Deliver { request, event, from, .. } => {
                let Some(Request::Live { query, delivered, deliveries, .. }) =
                    self.requests.get_mut(request)
                else {
                    panic!("a delivery that nobody waits for");
                };
                assert!(self.supplied.contains(&(from.source, event.id())), "not from there");
                let filters = if is_relay(router, from.source)
                    || self.asked_as_relays.contains(&from.source)
                {
                    unsearched(query.filters.clone())
                } else {
                    query.filters.clone()
                };
                assert!(matches_any(&filters, event));
                let is_first = delivered.insert(event.id());
                *deliveries += usize::from(is_first);
                assert!(
                    is_first || *deliveries > router.config().max_remembered_events,
                    "a repeat"
                );
            }
            Action::PublishDone { request, .. } => {
                assert!(matches!(self.requests.remove(request), Some(Request::Publish)));
            }
            Action::Status { request, .. }
            | Action::Gap { request, .. }
            | Action::PublishProgress { request, .. } => {
                assert!(self.requests.contains_key(request))
            }
            _ => {}
        }
    }

    fn open_attempt(&mut self, router: &Router, attempt: AttemptId, source: SourceId, role: Role) {
        let routes = &router.config().routes;
        assert!(routes.iter().any(|route| route.source == source && route.roles.contains(&role)));
        assert!(self.attempts.iter().all(|known| known.0 != attempt), "a token is used again");
        self.attempts.push((attempt, source, role));
        if is_relay(router, source) {
            self.asked_as_relays.insert(source);
        }
    }

    fn check_report(&self, now: Now, query: &Query, report: &QueryReport) {
        for found in &report.events {
            let sent = |source| self.supplied.contains(&(source, found.event.id()));
            assert!(
                !found.provenance.is_empty() && found.provenance.iter().all(|p| sent(p.source))
            );
            assert!(!is_expired(&found.event, now));
        }
        // A scan of the result itself finds all of it only if it is matching, in order and in limits.
        let found: Vec<&Event> = report.events.iter().map(|found| genuine(&found.event)).collect();
        let mut filters = query.filters.clone();
        filters.retain(|filter| !events::has_empty_list(filter));
        // Where a relay is asked, its hits are trusted, and beside other filters they have no limit.
        let trusting = filters.iter().map(|filter| Filter {
            limit: filter.limit.filter(|_| filter.search.is_none() || filters.len() == 1),
            search: None,
            ..filter.clone()
        });
        let is_all_found = |filters: &[Filter]| naive::scan(&found, filters, query.limit) == found;
        let trusting = Vec::from_iter(trusting);
        // A search keeps its relays' order, whatever that is.
        let is_ranked =
            filters.iter().all(|filter| filter.search.is_some() || filter.limit == Some(0))
                && found
                    .iter()
                    .all(|event| trusting.iter().any(|filter| naive::matches(filter, event)))
                && found.len() <= query.limit.unwrap_or(usize::MAX);
        assert!(is_all_found(&filters) || is_all_found(&trusting) || is_ranked);
        for (a, b) in found.iter().flat_map(|a| found.iter().map(move |b| (a, b))) {
            assert!(!naive::replaces(a, b) && !naive::deletes(a, b));
        }
    }

    /// The router's index against a scan of the subscriptions.
    fn check_none_missed(
        &self,
        router: &Router,
        now: Now,
        source: SourceId,
        event: &VerifiedEvent,
    ) {
        let policy = &router.config().policy.events;
        let rule = policy.rules.iter().find(|rule| {
            rule.source.is_none_or(|only| only == source) && matches_any([&rule.filter], event)
        });
        let decision = rule.map_or(&policy.otherwise, |rule| &rule.decision);
        let routes = &router.config().routes;
        let waits_for_a_vet = routes.iter().any(|it| it.source != source && it.can(Route::VET));
        let is_live = routes.iter().any(|it| it.source == source && it.roles.contains(&Role::Live));
        let is_dropped =
            router.config().policy.sources.iter().any(|it| it.decision.priority().is_none());
        if decision.priority().is_none()
            || !is_fit(event, now)
            || waits_for_a_vet
            || !is_live
            || is_dropped
        {
            return;
        }
        for (&id, request) in &self.requests {
            if let Request::Live { query, delivered, .. } = request
                && router.status(id).unwrap().sources.iter().any(|feed| feed.source == source)
                && matches_any(&query.filters, event)
            {
                let mut shown = delivered.iter().filter_map(find).map(genuine);
                let is_outdated = shown.any(|newer| naive::replaces(newer, genuine(event)));
                assert!(
                    delivered.contains(&event.id()) || is_outdated,
                    "a subscription missed an event"
                );
            }
        }
    }
}

/// Whether an event may come in at all.
fn is_fit(event: &VerifiedEvent, now: Now) -> bool {
    let expiration = genuine(event).tags.iter().find(|tag| tag.as_slice()[0] == "expiration");
    let is_unreadable = expiration.is_some() && event.expiration().is_none();
    !is_expired(event, now) && !is_unreadable && event.kind() != Kind::Authentication
}
