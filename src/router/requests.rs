//! What askers can ask for.

use alloc::collections::BTreeSet;
use alloc::vec::Vec;
use core::time::Duration;

use nostr::event::EventId;
use nostr::filter::Filter;

use super::gate::{Arrival, Item};
use super::output::Output;
use super::owner::{Asker, FeedId, Owner, RequestInfo, Ticket};
use super::parts::Session;
use super::plan::{Plan, unknown_sources};
use super::posts::Post;
use super::publish::Order;
use super::writes::Write;
use super::{Action, Listing, Query, Refusal, Role, Target};
use crate::event::VerifiedEvent;
use crate::filter::{CompiledFilter, Mark};
use crate::id::{LinkId, RequestId, SourceId};
use crate::nip65::Party;
use crate::outbox::{self, Record, Saved, Sender};
use crate::pasted::spell_in_hex;
use crate::relay::client::{Direction, Failure, SyncReport};

const MAX_COUNT: usize = 1_000_000;
/// A number on a screen is not worth a long wait, and many relays ignore a `COUNT`.
const COUNT_TIMEOUT: Duration = Duration::from_secs(3);

impl Session<'_> {
    /// It ends in `QueryDone` or `Refused`.
    pub(crate) fn query(&mut self, ticket: Ticket, mut query: Query) {
        if let Err(reason) = self.admit(ticket, &mut query.filters) {
            return self.refuse(ticket, reason);
        }
        query.filters.retain(|filter| filter.limit != Some(0) && query.limit != Some(0));
        self.start_query(ticket, query);
    }

    /// It ends in `CountDone` or `Refused`. The local indexes count up to `most`, or 1,000,000.
    pub(crate) fn count(&mut self, ticket: Ticket, mut query: Query, most: Option<usize>) {
        query.limit = None;
        for filter in &mut query.filters {
            filter.limit = None;
        }
        if let Err(reason) = self.admit(ticket, &mut query.filters) {
            return self.refuse(ticket, reason);
        }
        let Self { parts, step, .. } = self;
        parts.counts.start(step, &mut parts.jobs, ticket, (&query, most.unwrap_or(MAX_COUNT)));
        if !query.audience.sees_all() {
            // Another source cannot know who asks, and would count what is not for them.
            let privacy = &step.setup.provider_settings.privacy;
            for kinds in query.filters.iter_mut().filter_map(|filter| filter.kinds.as_mut()) {
                kinds.retain(|kind| !privacy.is_private(*kind));
            }
            query.filters.retain(|filter| filter.kinds.as_ref().is_none_or(|it| !it.is_empty()));
        }
        let timeout = query.timeout.or(Some(COUNT_TIMEOUT));
        self.start_query(ticket, Query { is_count: true, timeout, ..query });
    }

    fn start_query(&mut self, ticket: Ticket, query: Query) {
        let (owner, is_applications) = (Owner::Asker(ticket), ticket.asker == Asker::Application);
        let mut plan = match self.plan(ticket, &query, core::iter::empty()) {
            Ok(plan) => plan,
            Err(reason) => {
                self.parts.counts.cancel(&mut self.step, &mut self.parts.jobs, ticket);
                return self.refuse(ticket, reason);
            }
        };
        let Self { parts, step, .. } = self;
        parts.requests.insert(ticket, None);
        if let Some(lists) = parts.lists.as_mut()
            && !plan.parties.is_empty()
        {
            let others = (&mut parts.jobs, &mut lists.directory, &mut parts.temporary_relays);
            return lists.visits.start(step, others, owner, (query, plan));
        } else if is_applications {
            plan.holes.extend(unknown_sources(step.setup, &query.context, &[Role::Query]));
        }
        let request_info = RequestInfo {
            names_sources: is_applications && query.context.names_sources(),
            ..ticket.request_info()
        };
        parts.jobs.queries.start_planning(step, owner, request_info, query);
        parts.jobs.queries.end_plan(step, owner, plan.holes);
    }

    /// It lasts until it is cancelled, unless it is `Refused`.
    pub(crate) fn subscribe(&mut self, ticket: Ticket, mut query: Query) {
        let admitted = self.admit(ticket, &mut query.filters);
        let plan =
            match admitted.and_then(|()| self.plan(ticket, &query, self.parts.feeds.parties())) {
                Ok(plan) => plan,
                Err(reason) => return self.refuse(ticket, reason),
            };
        let Self { parts, step, .. } = self;
        let feed = parts.feeds.open(step, &mut parts.jobs, Some(ticket), (query, plan));
        parts.requests.insert(ticket, Some(feed));
    }

    fn feed(&self, request: RequestId) -> Option<FeedId> {
        *self.parts.requests.get(&Ticket::application(request))?
    }

    /// Has the application's feed reach further back.
    pub(crate) fn load_more(&mut self, request: RequestId, events: usize) {
        if let Some(feed) = self.feed(request) {
            self.parts.feeds.load_more(&self.step, &mut self.parts.jobs, feed, events);
        }
    }

    /// Filters that are refused end the feed, which would otherwise seem to have them.
    pub(crate) fn set_filters(&mut self, request: RequestId, filters: Vec<Filter>) {
        let (ticket, Some(feed)) = (Ticket::application(request), self.feed(request)) else {
            return;
        };
        let mut query = Query { filters, ..self.parts.feeds.query(feed).clone() };
        let checked = self.check_filters(&mut query.filters);
        match checked
            .and_then(|()| self.plan(ticket, &query, self.parts.feeds.parties_beside(feed)))
        {
            Ok(plan) => {
                self.parts.feeds.set_filters(
                    &mut self.step,
                    &mut self.parts.jobs,
                    feed,
                    (query, plan),
                );
            }
            Err(reason) => {
                self.cancel(ticket);
                self.refuse(ticket, reason);
            }
        }
    }

    /// Holds up the application's feed while its reader is behind, or lets it go on.
    pub(crate) fn set_paused(&mut self, request: RequestId, is_paused: bool) {
        if let Some(feed) = self.feed(request) {
            self.parts.feeds.set_paused(&mut self.step, &mut self.parts.jobs, feed, is_paused);
        }
    }

    /// Only the application's requests are routed, and they may have `max_authors` with the `others`.
    fn plan<'a>(
        &self,
        ticket: Ticket,
        query: &Query,
        others: impl Iterator<Item = &'a Party>,
    ) -> Result<Plan, Refusal> {
        if !ticket.asker.reads_for_the_user() {
            return Ok(Plan::default());
        }
        let plan = Plan::new(self.step.setup, query);
        if plan.parties.is_empty() {
            return Ok(plan);
        }
        let Some(nip65) = self.step.setup.provider_settings.nip65.as_ref() else {
            return Ok(plan);
        };
        let others = BTreeSet::from_iter(others.filter(|party| !plan.parties.contains(party)));
        if others.len() + plan.parties.len() > nip65.max_authors {
            Err(Refusal::TooCostly)
        } else {
            Ok(plan)
        }
    }

    /// It ends in `ListDone` or `Refused`.
    pub(crate) fn list(&mut self, ticket: Ticket, listing: Listing) {
        if let Err(reason) = self.admit(ticket, &mut [listing.filter.clone()].into()) {
            return self.refuse(ticket, reason);
        }
        self.parts.requests.insert(ticket, None);
        self.parts.jobs.listings.start(&mut self.step, Owner::Asker(ticket), listing);
    }

    /// The application's. It ends in [`Output::Synced`], unless its ID is in use.
    pub(crate) fn sync(
        &mut self,
        request: RequestId,
        relay: SourceId,
        mut filter: Filter,
        direction: Direction,
    ) {
        let (ticket, setup) = (Ticket::application(request), self.step.setup);
        let is_routed = setup.url(relay).is_some()
            && (direction == Direction::Up || setup.uses(relay, Role::Query))
            && (direction == Direction::Down || setup.uses(relay, Role::Publish));
        let failure = match self.admit(ticket, &mut [filter.clone()].into()) {
            Err(reason @ (Refusal::InUse | Refusal::TagValue(_))) => {
                return self.refuse(ticket, reason);
            }
            _ if !is_routed => Failure::UnknownRelay,
            Err(Refusal::Busy) => Failure::Busy,
            Err(_) => Failure::TooLarge,
            Ok(()) => {
                self.parts.requests.insert(ticket, None);
                spell_in_hex(&mut filter).expect("it has been admitted");
                let owner = Owner::Asker(ticket);
                return self.parts.jobs.sync(&mut self.step, owner, relay, filter, direction);
            }
        };
        self.step.emit(Output::Synced { request, report: SyncReport::failed(failure) });
    }

    /// The application's. It ends in [`Output::Published`] or `Refused`.
    pub(crate) fn publish(
        &mut self,
        request: RequestId,
        event: VerifiedEvent,
        origin: Option<SourceId>,
        targets: Option<Vec<Target>>,
    ) {
        let ticket = Ticket::application(request);
        if self.parts.is_in_use(ticket) {
            return self.refuse(ticket, Refusal::InUse);
        } else if self.parts.posts.as_ref().is_some_and(|posts| posts.awaits_restore) {
            return self.refuse(ticket, Refusal::OutboxNotRestored);
        }
        let Self { parts, step, .. } = self;
        let names_a_url = targets.iter().flatten().any(|it| matches!(it, Target::Relay(_)));
        if names_a_url && !step.setup.provider_settings.dials_relays {
            return self.refuse(ticket, Refusal::NoRelays);
        }
        parts.intake.on_publish(event.id(), targets.is_some());
        if let Some(lists) = &mut parts.lists {
            lists.directory.on_publish(&event);
        }
        let mut by_url = Vec::new();
        let source = |target| match target {
            Target::Source(source) => source,
            Target::Relay(url) => {
                let relay = parts.temporary_relays.acquire_named(step.setup, &url);
                by_url.push(relay);
                relay
            }
        };
        let targets = targets.map(|targets| targets.into_iter().map(source).collect());
        let order = Order { request, event, origin, targets, by_url };
        if order.by_url.iter().all(|relay| step.setup.route(*relay).is_some()) {
            self.start_publish(order);
        } else {
            parts.publishes.wait(order);
        }
    }

    /// Each of its targets is a source by now.
    pub(super) fn start_publish(&mut self, order: Order) {
        let (Self { parts, step, .. }, ticket) = (&mut *self, Ticket::application(order.request));
        let acquired = order.by_url.clone();
        if let Err(reason) =
            parts.publishes.start(step, &mut parts.jobs, parts.posts.as_mut(), order)
        {
            for relay in acquired {
                parts.temporary_relays.release(relay);
            }
            self.refuse(ticket, reason);
        }
    }

    /// Tries each target once. `PublishProgress` follows for each, and `PublishDone` or `Refused`.
    pub(crate) fn write(&mut self, ticket: Ticket, write: Write) {
        self.parts.jobs.writes.start(
            &mut self.step,
            Owner::Asker(ticket),
            ticket.request_info(),
            write,
        );
    }

    /// Hands a guest's event to the outbox. It ends in [`Output::Posted`], which waits for no relay.
    pub(crate) fn post(
        &mut self,
        ticket: Ticket,
        (event, link): (VerifiedEvent, Option<LinkId>),
        relays: Vec<SourceId>,
    ) {
        let posts = self.parts.posts.as_mut().expect("only an outbox has relays to queue for");
        let (owner, sender) = (Owner::Asker(ticket), Sender::Guest { link });
        let (by_url, follows_lists, awaits_relays) = Default::default();
        posts.post(
            &mut self.step,
            &mut self.parts.jobs,
            Post { owner, event, sender, relays, by_url, follows_lists, awaits_relays },
        );
    }

    /// Asks whether a source's event may come in. It ends in [`Output::Ruled`].
    pub(crate) fn rule_on(&mut self, ticket: Ticket, source: SourceId, event: VerifiedEvent) {
        let (source, arrival) = (Some(source), Arrival::ForRuling(ticket));
        self.enter(Item::Single { source, event, arrival });
    }

    /// Has an event admitted and stored. `source` is `None` for a Nostr client. It ends in
    /// [`Output::Taken`].
    pub(crate) fn offer(
        &mut self,
        ticket: Ticket,
        source: Option<SourceId>,
        (event, mark): (VerifiedEvent, Mark),
    ) {
        self.enter(Item::Single { source, event, arrival: Arrival::Offered(ticket, mark) });
    }

    /// Ends a query, a subscription, a listing, a sync or a publish, of which nothing more is said.
    pub(crate) fn cancel(&mut self, ticket: Ticket) {
        let Self { parts, step, .. } = self;
        match parts.requests.get(&ticket) {
            Some(&Some(feed)) => parts.feeds.close(step, &mut parts.jobs, feed),
            _ => parts.jobs.cancel(step, Owner::Asker(ticket)),
        }
        parts.counts.cancel(step, &mut parts.jobs, ticket);
        if ticket.asker == Asker::Application {
            parts.publishes.cancel(step, &mut parts.jobs, ticket.request);
        }
        self.release(ticket);
    }

    /// Takes up what an earlier run has left in the outbox.
    pub(crate) fn restore_outbox(&mut self, records: Vec<Record>) {
        if let Some(posts) = &mut self.parts.posts {
            posts.restore(&mut self.step, &mut self.parts.jobs, records);
        }
    }

    pub(crate) fn on_saved(&mut self, saved: Saved) {
        self.tell_outbox(outbox::Input::Saved(saved));
    }

    pub(crate) fn withdraw(&mut self, event_id: EventId) {
        self.tell_outbox(outbox::Input::Withdraw { event_id });
    }

    fn tell_outbox(&mut self, input: outbox::Input) {
        if let Some(posts) = &mut self.parts.posts {
            posts.tell(&self.step, input);
        }
    }

    /// Checks a request that takes one of `max_requests`.
    fn admit(&self, ticket: Ticket, filters: &mut Vec<Filter>) -> Result<(), Refusal> {
        if self.parts.is_in_use(ticket) {
            return Err(Refusal::InUse);
        }
        self.check_filters(filters)?;
        if self.parts.requests.len() >= self.step.config.max_requests {
            return Err(Refusal::Busy);
        }
        Ok(())
    }

    /// It also removes the filters that match nothing, which other software may read as "everything".
    fn check_filters(&self, filters: &mut Vec<Filter>) -> Result<(), Refusal> {
        let config = self.step.config;
        if filters.len() > config.max_filters {
            return Err(Refusal::TooManyFilters);
        }
        filters.iter_mut().try_for_each(spell_in_hex).map_err(Refusal::TagValue)?;
        let mut cost = 0;
        filters.retain(|filter| {
            let compiled = CompiledFilter::new(filter);
            cost += compiled.cost();
            !compiled.matches_nothing()
        });
        if cost > config.max_filter_cost { Err(Refusal::TooCostly) } else { Ok(()) }
    }

    fn refuse(&mut self, Ticket { asker, request }: Ticket, reason: Refusal) {
        self.parts.owes_ready |= asker == Asker::Application && reason == Refusal::Busy;
        self.step.emit(Output::Tell(asker, Action::Refused { request, reason }));
    }

    /// Frees the place of a request that is over.
    pub(super) fn release(&mut self, ticket: Ticket) {
        if self.parts.requests.remove(&ticket).is_some()
            && core::mem::take(&mut self.parts.owes_ready)
        {
            self.step.emit(Output::Tell(Asker::Application, Action::Ready));
        }
    }
}
