//! The judge of a world, which knows what every source holds and checks each claim as it is made.
//!
//! `docs/completeness.md` says what it demands, and what it excuses.

mod publication;
mod request;
mod truth;
mod verdict;

use alloc::collections::{BTreeMap, BTreeSet};
use alloc::format;
use alloc::string::{String, ToString};
use alloc::vec::Vec;
use core::time::Duration;

use nostr::event::EventId;
use nostr::filter::Filter;
use nostr::types::{RelayUrl, Timestamp};

use self::publication::Publication;
use self::request::{Claim, Request};
use self::truth::{Moment, Truth};
pub use self::verdict::Verdict;
use super::habits::{Eose, Guard};
use super::host::Host;
use super::node::Node;
use crate::filter::{Audience, is_ephemeral};
use crate::id::{RequestId, SourceId};
use crate::net::HasMesh;
use crate::outbox::{self, State};
use crate::pasted::{EventName, Pointer};
use crate::provider::{Action, Input, Lookup, Provider};
use crate::router::{DeliveryStatus, PublishOutcome, PublishReport, Query, QueryReport, Removal};
use crate::time::{Instant, Now};

/// How long an event may be on its way to an active feed, or a connection dead before that is noticed.
const IN_FLIGHT: Duration = Duration::from_secs(120);
/// How long ago the sources may have been asked for a lookup that says it is complete.
const LOOKUP_MEMORY: Duration = Duration::from_secs(620);
/// How long after the last fault a world counts as healthy. It outlasts every backoff.
const RECOVERY: Duration = Duration::from_secs(900);

/// What can be wrong with a host.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Fault {
    Away,
    Offline,
    Asleep,
    Clock,
    Disk,
    Slow,
}

/// The world as the judge sees it at one moment, from one host.
pub(super) struct View<'a> {
    pub(super) now: Now,
    pub(super) hosts: &'a [Host],
    pub(super) host: usize,
    /// Those with which it has a mesh connection.
    pub(super) neighbours: Vec<usize>,
}

#[derive(Debug, Default)]
pub(super) struct Judge {
    truth: Truth,
    requests: BTreeMap<(usize, RequestId), Request>,
    publications: BTreeMap<EventId, Publication>,
    publishing: BTreeMap<(usize, RequestId), EventId>,
    /// The relays that lists have named to each node.
    urls: BTreeMap<(usize, SourceId), RelayUrl>,
    faults: BTreeSet<(usize, Fault)>,
    healthy_from: Instant,
    leaked: BTreeSet<(usize, EventId)>,
    pub(super) verdict: Verdict,
}

impl View<'_> {
    fn node(&self, host: usize) -> Option<&Node> {
        if let Host::Node(node) = &self.hosts[host] { Some(node) } else { None }
    }

    fn provider(&self) -> Option<&Provider> {
        self.node(self.host)?.net.inner().provider()
    }

    /// The host, and its neighbours unless one of them is still shaking hands.
    fn at_hand(&self) -> Vec<usize> {
        let mesh = self.node(self.host).and_then(|node| node.net.inner().mesh());
        let are_up = mesh.is_some_and(|mesh| mesh.retained_state().links == self.neighbours.len());
        let mut hosts = if are_up { self.neighbours.to_vec() } else { Vec::new() };
        hosts.push(self.host);
        hosts
    }
}

/// What happens in the world.
impl Judge {
    pub(super) fn on_relay_added(&mut self, url: RelayUrl, host: usize) {
        self.truth.relays.insert(url, host);
    }

    pub(super) fn set_fault(&mut self, now: Instant, fault: (usize, Fault), is_on: bool) {
        if if is_on { self.faults.insert(fault) } else { self.faults.remove(&fault) } {
            self.on_disturbance(now);
        }
    }

    pub(super) fn on_disturbance(&mut self, now: Instant) {
        self.healthy_from = now + RECOVERY;
    }

    pub(super) fn on_death(&mut self, host: usize) {
        self.requests.retain(|(other, _), _| *other != host);
        self.publishing.retain(|(other, _), _| *other != host);
    }

    /// Takes note of what the test has put into the relays, and looks for leaks into meshes.
    pub(super) fn observe(&mut self, now: Instant, hosts: &[Host]) {
        for (host, what) in hosts.iter().enumerate() {
            match what {
                Host::Relay(relay) => _ = self.truth.observe(now, host, relay),
                Host::Node(node) => {
                    for event in
                        node.net.inner().mesh().into_iter().flat_map(|it| it.cached_events())
                    {
                        if self.publications.get(&event.id()).is_some_and(|it| !it.may_enter_mesh) {
                            self.leak(now, (host, event.id()), "the mesh");
                        }
                    }
                }
                Host::Client(_) => {}
            }
        }
    }

    /// A relay has handled a message.
    pub(super) fn on_message(&mut self, view: &View<'_>) {
        let Host::Relay(relay) = &view.hosts[view.host] else { return };
        for event in self.truth.observe(view.now.monotonic, view.host, relay) {
            let url =
                self.truth.relays.iter().find(|(_, host)| **host == view.host).map(|(url, _)| url);
            if let Some((url, publication)) = url.zip(self.publications.get(&event.id()))
                && !publication.may_reach(&self.truth, url)
            {
                self.leak(view.now.monotonic, (view.host, event.id()), &url.to_string());
            }
        }
    }

    fn leak(&mut self, now: Instant, (host, event): (usize, EventId), to: &str) {
        if self.leaked.insert((host, event)) {
            self.verdict.leaks += 1;
            self.verdict.describe(format!("{}: leak: {event} has reached {to}", place(now, host)));
        }
    }

    pub(super) fn on_input(&mut self, view: &View<'_>, input: &Input) {
        let Some(provider) = view.provider() else { return };
        match input {
            Input::Query { request, query } => self.open(view, *request, query, false),
            Input::Subscribe { request, query } => self.open(view, *request, query, true),
            Input::Cancel { request } => _ = self.requests.remove(&(view.host, *request)),
            Input::SetFilters { request, filters } => {
                if let Some(feed) = self.requests.get_mut(&(view.host, *request)) {
                    feed.query.filters.clone_from(filters);
                }
            }
            Input::Lookup { request, pointer } => self.open_lookup(view, *request, pointer),
            Input::Publish { request, event, targets } => {
                let publication =
                    Publication::new(provider.config(), event.clone(), targets.as_ref());
                self.publish(view, *request, publication);
            }
            Input::Edit { request, event, .. } => {
                self.publish(
                    view,
                    *request,
                    Publication::new(provider.config(), event.clone(), None),
                );
            }
            _ => {}
        }
    }

    fn publish(&mut self, view: &View<'_>, request: RequestId, mut publication: Publication) {
        let id = publication.event.id();
        if let Some(earlier) = self.publications.remove(&id) {
            publication.widen(earlier);
        }
        self.truth.note(&publication.event);
        self.publications.insert(id, publication);
        self.publishing.insert((view.host, request), id);
    }

    /// It is owed what a query was, as long ago as a lookup may be remembered.
    fn open_lookup(&mut self, view: &View<'_>, id: RequestId, pointer: &Pointer) {
        let filter = match &pointer.event {
            EventName::Id(id) => Filter::new().id(*id),
            EventName::Latest(address) => address.into(),
        };
        self.open(view, id, &Query::new([filter]), false);
        if let Some(request) = self.requests.get_mut(&(view.host, id)) {
            request.asked_at = moment_before(view, LOOKUP_MEMORY);
            request.nearby.retain(|(host, _)| *host == view.host);
        }
    }

    fn open(&mut self, view: &View<'_>, id: RequestId, query: &Query, is_feed: bool) {
        self.observe(view.now.monotonic, view.hosts);
        let mut nearby = Vec::new();
        let unlimited = Vec::from_iter(query.filters.iter().map(|it| it.clone().remove_limit()));
        if !query.context.names_sources() {
            for host in view.at_hand() {
                let Some(node) = view.node(host) else { continue };
                let audience =
                    if host == view.host { Audience::default() } else { Audience::peer([], false) };
                let found = node.disk.events.query_for(view.now.unix, &unlimited, None, &audience);
                // Peers are not told what is searched for.
                let is_asked =
                    host == view.host || query.filters.iter().all(|it| it.search.is_none());
                if is_asked {
                    nearby.extend(found.events.into_iter().map(|event| (host, event)));
                }
            }
        }
        let request = Request {
            query: query.clone(),
            is_feed,
            asked_at: self.truth.moment(view.now.monotonic),
            date: view.now.unix,
            began_in_health: self.is_healthy(view.now.monotonic),
            nearby,
            delivered: BTreeMap::new(),
            is_active: false,
        };
        self.requests.entry((view.host, id)).or_insert(request);
    }

    fn is_healthy(&self, now: Instant) -> bool {
        self.faults.is_empty() && self.healthy_from <= now
    }
}

/// What nodes say.
impl Judge {
    pub(super) fn on_action(&mut self, view: &View<'_>, action: &Action) {
        let key = |request: &RequestId| (view.host, *request);
        match action {
            Action::Deliver { request, event, .. } => {
                if let Some(request) = self.requests.get_mut(&key(request)) {
                    request.delivered.insert(event.id(), event.clone());
                }
            }
            Action::Removed { request, event_id, reason } => {
                self.on_removed(view, *request, *event_id, *reason);
            }
            Action::LookupDone { request, lookup } => self.on_looked_up(view, *request, lookup),
            Action::QueryDone { request, report } => self.on_report(view, *request, report),
            Action::Status { request: id, overall, .. } => {
                let Some(request) = self.requests.get_mut(&key(id)) else { return };
                let is_active = *overall == DeliveryStatus::Active;
                if !core::mem::replace(&mut request.is_active, is_active) && is_active {
                    self.on_active(view, *id);
                }
            }
            Action::PublishDone { request, report } => self.on_published(view, *request, report),
            Action::Refused { request, .. } => _ = self.publishing.remove(&key(request)),
            Action::SourceAdded { source, url: Some(url) } => {
                self.urls.insert((view.host, *source), url.clone());
            }
            // A relay's last word is not the node's fault.
            Action::Outbox(outbox::Action::Done { entry, .. }) => {
                if let Some(publication) = self.publications.get_mut(&entry.event.id()) {
                    let is_refused = |url: &_| {
                        entry
                            .relays
                            .get(url)
                            .is_some_and(|it| matches!(it.state, State::Refused(_)))
                    };
                    publication.promised.retain(|url| !is_refused(url));
                }
            }
            _ => {}
        }
    }

    fn on_removed(&mut self, view: &View<'_>, id: RequestId, event: EventId, reason: Removal) {
        let Some(request) = self.requests.get_mut(&(view.host, id)) else { return };
        let is_true = request.delivered.get(&event).is_some_and(|event| match reason {
            Removal::Deleted | Removal::Replaced => self.truth.is_ended(event),
            Removal::Expired => event.is_expired(view.now.unix),
            Removal::Muted | Removal::Unmatched => true,
        });
        if matches!(reason, Removal::Muted | Removal::Unmatched) {
            request.delivered.remove(&event);
        }
        if !is_true {
            self.verdict.false_claims += 1;
            let place = place(view.now.monotonic, view.host);
            self.verdict
                .describe(format!("{place}: false claim: {event} of feed {id} is {reason:?}"));
        }
    }

    fn on_looked_up(&mut self, view: &View<'_>, id: RequestId, lookup: &Lookup) {
        let Some(mut request) = self.requests.remove(&(view.host, id)) else { return };
        request.delivered.extend(lookup.event.iter().map(|event| (event.id(), event.clone())));
        if lookup.is_complete {
            let missing = self.missing(view, &request, (request.asked_at, None), |_| true);
            self.count_claim(view, (id, &request), "complete", missing);
        }
    }

    fn on_report(&mut self, view: &View<'_>, id: RequestId, report: &QueryReport) {
        let Some(mut request) = self.requests.remove(&(view.host, id)) else { return };
        request.delivered.extend(report.events.iter().map(|it| (it.event.id(), it.event.clone())));
        let missing =
            self.missing(view, &request, (request.asked_at, report.whole_since()), |_| true);
        if report.is_complete() {
            self.count_claim(view, (id, &request), "complete", missing);
        } else if missing.is_none() && self.is_needless(view, &request) {
            self.verdict.needless_doubts += 1;
            let place = place(view.now.monotonic, view.host);
            self.verdict.describe(format!("{place}: needless doubt in request {id}: {report}"));
        }
        self.requests.extend(request.is_feed.then_some(((view.host, id), request)));
    }

    fn on_active(&mut self, view: &View<'_>, id: RequestId) {
        let Some(request) = self.requests.remove(&(view.host, id)) else { return };
        let whole_since = view.provider().and_then(|it| it.status(id)?.whole_since);
        let missing =
            self.missing(view, &request, (live_moment(view, &request), whole_since), |_| true);
        self.count_claim(view, (id, &request), "active", missing);
        self.requests.insert((view.host, id), request);
    }

    fn count_claim(
        &mut self,
        view: &View<'_>,
        (id, request): (RequestId, &Request),
        claim: &str,
        missing: Option<String>,
    ) {
        self.verdict.claims += u64::from(self.needs_others(view, request));
        if let Some(missing) = missing {
            self.verdict.false_claims += 1;
            let place = place(view.now.monotonic, view.host);
            self.verdict.describe(format!(
                "{place}: false claim: request {id} is {claim}, and lacks {missing}"
            ));
        }
    }

    fn missing(
        &self,
        view: &View<'_>,
        request: &Request,
        (as_of, whole_since): (Moment, Option<Timestamp>),
        counts: impl Fn(&RelayUrl) -> bool,
    ) -> Option<String> {
        let (config, hosts_at_hand) = (view.provider()?.config(), &view.at_hand());
        let claim = Claim { config, hosts_at_hand, as_of, whole_since, now: view.now.unix };
        request.missing((&self.truth, view.hosts), &claim, counts)
    }

    fn relays_for(&self, view: &View<'_>, request: &Request) -> Vec<RelayUrl> {
        let plan =
            view.provider().map(|it| request.plan(&self.truth, it.config(), request.asked_at));
        plan.into_iter().flatten().map(|(url, ..)| url).collect()
    }

    fn needs_others(&self, view: &View<'_>, request: &Request) -> bool {
        !view.neighbours.is_empty() || !self.relays_for(view, request).is_empty()
    }

    /// Whether a relay is there, says when it is done, and hides nothing from a stranger.
    fn is_frank(&self, hosts: &[Host], url: &RelayUrl) -> bool {
        let habits = self.truth.relay(hosts, url).map(|relay| &relay.habits);
        habits.is_some_and(|it| it.eose != Eose::Never && it.guard == Guard::None)
    }

    fn is_needless(&self, view: &View<'_>, request: &Request) -> bool {
        let configured =
            view.provider().into_iter().flat_map(|it| truth::configured(it.config())).cloned();
        request.began_in_health
            && self.is_healthy(view.now.monotonic)
            && self.needs_others(view, request)
            && configured
                .chain(self.relays_for(view, request))
                .all(|url| self.is_frank(view.hosts, &url))
    }

    fn on_published(&mut self, view: &View<'_>, id: RequestId, report: &PublishReport) {
        let event_id = self.publishing.remove(&(view.host, id));
        let Some(publication) = event_id.and_then(|id| self.publications.get_mut(&id)) else {
            return;
        };
        let (Some(node), Some(provider)) = (view.node(view.host), view.provider()) else { return };
        self.verdict.publishes += 1;
        let event = &publication.event;
        let is_kept = !is_ephemeral(event.kind()) && !self.truth.is_ended(event);
        for each in &report.sources {
            let listed = self.urls.get(&(view.host, each.source));
            let url = provider.config().relay(each.source).map(|it| &it.url).or(listed);
            let has_it = match url {
                Some(url) if self.truth.relays.contains_key(url) => {
                    self.truth.arrival(url, &event.id()).is_some()
                }
                None if each.source == super::disk::Disk::SOURCE => {
                    // A store hides what is ahead of a clock that has been set back.
                    let now = view.now.unix.max(event.created_at());
                    node.disk.events.get(now, &event.id()).is_some()
                }
                _ => continue,
            };
            if each.outcome.is_accepted() && is_kept && !has_it {
                self.verdict.false_claims += 1;
                let (place, event, source) =
                    (place(view.now.monotonic, view.host), event.id(), each.source);
                self.verdict.describe(format!(
                    "{place}: false claim: source {source} has not taken {event}"
                ));
            } else if each.outcome == PublishOutcome::Queued && node.device.has_disk {
                publication.promised.extend(url.cloned());
            }
        }
    }
}

/// Demanding that all is whole.
impl Judge {
    /// The host's open feeds must have all that they are owed by the relays that can give it.
    pub(super) fn demand_feeds(&mut self, view: &View<'_>) {
        for ((_, id), request) in
            self.requests.iter().filter(|((host, _), it)| *host == view.host && it.is_feed)
        {
            let whole_since = view.provider().and_then(|it| it.status(*id)?.whole_since);
            // One that says that it is active has no excuse.
            let counts = |url: &_| request.is_active || self.is_frank(view.hosts, url);
            if let Some(missing) =
                self.missing(view, request, (live_moment(view, request), whole_since), counts)
            {
                *if request.is_active {
                    &mut self.verdict.false_claims
                } else {
                    &mut self.verdict.unhealed
                } += 1;
                let (place, state) = (
                    place(view.now.monotonic, view.host),
                    if request.is_active { "active" } else { "unhealed" },
                );
                self.verdict.describe(format!("{place}: {state} feed {id} lacks {missing}"));
            }
        }
    }

    /// Each event that was queued for a relay must be there, unless that has refused it for good.
    pub(super) fn demand_publishes(&mut self, now: Now) {
        for Publication { event, promised, .. } in self.publications.values() {
            let is_due = !self.truth.is_ended(event) && !event.is_expired(now.unix);
            for url in promised
                .iter()
                .filter(|url| is_due && self.truth.arrival(url, &event.id()).is_none())
            {
                self.verdict.unhealed += 1;
                self.verdict
                    .describe(format!("{} was queued for {url}, and is not there", event.id()));
            }
        }
    }
}

/// An active feed has what had arrived by then.
fn live_moment(view: &View<'_>, request: &Request) -> Moment {
    request.asked_at.max(moment_before(view, IN_FLIGHT))
}

fn moment_before(view: &View<'_>, time: Duration) -> Moment {
    (Instant::ZERO + view.now.monotonic.duration_since(Instant::ZERO).saturating_sub(time), 0)
}

fn place(now: Instant, host: usize) -> String {
    format!("at {} ms, host {host}", now.duration_since(Instant::ZERO).as_millis())
}
