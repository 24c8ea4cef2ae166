//! Listings: which IDs match a filter. All local indexes are asked at once, and their answers are united.

use alloc::collections::BTreeMap;
use alloc::vec;
use alloc::vec::Vec;
use core::cmp::Reverse;

use nostr::event::EventId;
use nostr::filter::Filter;
use nostr::types::Timestamp;

use super::attempts::Purpose;
use super::fetch::Batch;
use super::owner::{Owner, RequestInfo};
use super::step::{Outcome, Step};
use super::{Ask, AttemptId, Context, Listing, Role, Route, SourceKind};
use crate::filter::CompiledFilter;

/// The open listings. Each ends in one [`Outcome::Listed`].
#[derive(Clone, Debug, Default)]
pub(super) struct Listings {
    open: BTreeMap<Owner, PendingListing>,
}

#[derive(Clone, Debug)]
struct PendingListing {
    listing: Listing,
    filter: CompiledFilter,
    /// Each with the number of events that it has brought, if it is a fetch.
    attempts: BTreeMap<AttemptId, usize>,
    /// At most one more than `max_items` from each index.
    items: Vec<(Timestamp, EventId)>,
    is_complete: bool,
}

/// One more than may be returned shows that there are too many.
fn most_from_one(listing: &Listing) -> usize {
    listing.max_items.saturating_add(1)
}

impl PendingListing {
    fn finish(self) -> Outcome {
        let Self { listing, mut items, is_complete, .. } = self;
        items.sort_unstable_by_key(|&(date, id)| (Reverse(date), id));
        items.dedup();
        items.truncate(listing.filter.limit.unwrap_or(usize::MAX));
        let fits = items.len() <= listing.max_items;
        items.truncate(listing.max_items);
        items.sort_unstable();
        Outcome::Listed { items, is_complete: is_complete && fits }
    }
}

impl Listings {
    pub(super) fn len(&self) -> usize {
        self.open.len()
    }

    pub(super) fn attempts(&self) -> impl Iterator<Item = (AttemptId, Purpose)> {
        self.owned_attempts().map(|(owner, attempt)| (attempt, Purpose::List(owner)))
    }

    fn owned_attempts(&self) -> impl Iterator<Item = (Owner, AttemptId)> {
        self.open.iter().flat_map(|(&owner, open)| open.attempts.keys().map(move |&at| (owner, at)))
    }

    pub(super) fn start(&mut self, step: &mut Step<'_>, owner: Owner, listing: Listing) {
        let filter = CompiledFilter::new(&listing.filter);
        let is_empty = filter.matches_nothing() || filter.limit == Some(0);
        let mut attempts = BTreeMap::new();
        for (route, choice) in step.config.choices(Role::Query, &Context::default()) {
            if route.kind != SourceKind::LocalIndex || is_empty {
                continue;
            }
            let (source, deadline) = (route.source, step.now.monotonic + choice.timeout);
            let attempt = step.attempts.open(Purpose::List(owner), source, Some(deadline));
            attempts.insert(attempt, 0);
            let listing = listing.clone();
            let ask = if route.can(Route::LIST) {
                Ask::List { attempt, source, listing, deadline }
            } else {
                // The index may ignore the audience, and would then apply the limit too early.
                let own = if listing.audience.sees_all() { listing.filter.limit } else { None };
                let limit = Some(own.unwrap_or(usize::MAX).min(most_from_one(&listing)));
                let filters = vec![Filter { limit, ..listing.filter }];
                let (audience, max_bytes) = (listing.audience, None);
                Ask::Fetch { attempt, source, filters, audience, max_bytes, deadline }
            };
            step.ask(RequestInfo::default(), ask);
        }
        let pending =
            PendingListing { listing, filter, attempts, items: Vec::new(), is_complete: true };
        self.open.insert(owner, pending);
        self.finish_if_answered(step, owner);
    }

    pub(super) fn on_listed(&mut self, owner: Owner, listed: Vec<(Timestamp, EventId)>) {
        let Some(pending) = self.open.get_mut(&owner) else { return };
        let room = most_from_one(&pending.listing);
        pending.is_complete &= listed.len() < room;
        pending.items.extend(listed.into_iter().take(room));
    }

    /// Takes events from an index that cannot list, and was asked to fetch.
    pub(super) fn receive(&mut self, owner: Owner, attempt: AttemptId, batch: Batch) {
        let Some(pending) = self.open.get_mut(&owner) else { return };
        let Some(received) = pending.attempts.get_mut(&attempt) else { return };
        let (events, are_hidden) = match batch {
            Batch::Shown(events) => (events, false),
            Batch::Hidden(events) => (events, true),
            Batch::Invalid(_) => return,
        };
        for event in &events {
            *received += 1;
            if *received >= most_from_one(&pending.listing) {
                pending.is_complete = false;
            } else if are_hidden {
                // It has taken the place of another.
                pending.is_complete &= pending.filter.limit.is_none();
            } else if pending.filter.matches(event) && pending.listing.audience.may_see(event) {
                pending.items.push((event.created_at(), event.id()));
            }
        }
    }

    pub(super) fn note_loss(&mut self, owner: Owner) {
        if let Some(pending) = self.open.get_mut(&owner) {
            pending.is_complete = false;
        }
    }

    pub(super) fn end(
        &mut self,
        step: &mut Step<'_>,
        owner: Owner,
        attempt: AttemptId,
        is_complete: bool,
    ) {
        step.attempts.close(attempt);
        if let Some(pending) = self.open.get_mut(&owner) {
            pending.attempts.remove(&attempt);
            pending.is_complete &= is_complete;
            self.finish_if_answered(step, owner);
        }
    }

    pub(super) fn cancel(&mut self, step: &mut Step<'_>, owner: Owner) {
        if let Some(pending) = self.open.remove(&owner) {
            for attempt in pending.attempts.into_keys() {
                step.cancel(attempt);
            }
        }
    }

    /// Ends the attempts that the routes or the policy no longer allow.
    pub(super) fn reroute(&mut self, step: &mut Step<'_>) {
        for (owner, attempt) in Vec::from_iter(self.owned_attempts()) {
            let source = step.attempts.get(attempt).expect("it is open").source;
            if !step.setup.uses_for(source, Role::Query, &Context::default()) {
                step.cancel(attempt);
                self.end(step, owner, attempt, false);
            }
        }
    }

    fn finish_if_answered(&mut self, step: &mut Step<'_>, owner: Owner) {
        if self.open.get(&owner).is_some_and(|pending| pending.attempts.is_empty())
            && let Some(pending) = self.open.remove(&owner)
        {
            step.report(owner, pending.finish());
        }
    }
}
