//! One ask to read, carried out a turn at a time.

use alloc::collections::BTreeSet;
use alloc::vec::Vec;
use core::mem;

use nostr::event::EventId;
use nostr::filter::Filter;
use nostr::types::Timestamp;

use crate::error::Excerpt;
use crate::event::VerifiedEvent;
use crate::filter::{CompiledFilter, Mark};
use crate::router::{Answer, Ask, AttemptId, FetchOutcome};
use crate::store::backend::{Listing, Query, Rules, Tables};

/// What one ask may cost. Past a limit, its answer is cut short.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Limits {
    /// The events in an answer. The newest are sent. Default: 10,000.
    pub max_events: usize,
    /// Their summed size. Default: 16 MiB.
    pub max_bytes: usize,
    /// Its [work](crate::store::Answer::work). Default: 2,000,000.
    pub max_work: usize,
}

impl Default for Limits {
    fn default() -> Self {
        Self { max_events: 10_000, max_bytes: 16 << 20, max_work: 2_000_000 }
    }
}

/// A `Fetch`, a `List` or a `Vet` under way. It borrows nothing, so each turn can have a transaction of
/// its own.
#[derive(Debug)]
pub struct Job {
    attempt: AttemptId,
    max_work: usize,
    lookups: usize,
    task: Task,
    has_met_damage: bool,
}

#[derive(Debug)]
enum Task {
    Fetch { query: Query, filters: Vec<CompiledFilter> },
    List { listing: Listing, items: Vec<(Timestamp, EventId)> },
    Vet(Vec<VerifiedEvent>),
}

impl Job {
    /// `None` unless the ask is one to read.
    pub fn new(rules: &Rules, now: Timestamp, limits: Limits, ask: &Ask) -> Option<Self> {
        let task = match ask {
            Ask::Fetch { filters, audience, max_bytes, .. } => {
                let compile = |filter| CompiledFilter::new(filter).for_audience(audience);
                let filters: Vec<_> = filters.iter().map(compile).collect();
                let max_bytes = limits.max_bytes.min(max_bytes.unwrap_or(usize::MAX));
                let query = Query::new(rules, now, filters.iter().cloned(), None);
                Task::Fetch { query: query.within(limits.max_events, max_bytes), filters }
            }
            Ask::List { listing: asked, .. } => {
                let filter = CompiledFilter::new(&asked.filter).for_audience(&asked.audience);
                let listing = Listing::new(rules, now, filter, asked.max_items);
                Task::List { listing, items: Vec::new() }
            }
            Ask::Vet { events, .. } => Task::Vet(events.clone()),
            _ => return None,
        };
        Some(Self {
            attempt: ask.attempt(),
            max_work: limits.max_work,
            lookups: lookups(ask),
            task,
            has_met_damage: false,
        })
    }

    /// The attempt that it answers.
    pub fn attempt(&self) -> AttemptId {
        self.attempt
    }

    /// About the [work](crate::store::Answer::work) of its first turn, however short that is meant to be.
    pub fn least_work(&self) -> usize {
        self.lookups
    }

    /// Goes on for about this much more [work](crate::store::Answer::work), and gives `send` the events
    /// that it finds. Returns the answer that ends it, if it is over.
    ///
    /// # Errors
    ///
    /// If the tables fail.
    pub fn take_turn<T: Tables>(
        &mut self,
        (rules, tables): (&Rules, &T),
        work: usize,
        send: impl FnOnce(Answer),
    ) -> Result<Option<Answer>, T::Error> {
        let (attempt, work) = (self.attempt, work.min(self.max_work));
        Ok(match &mut self.task {
            Task::Fetch { query, .. } => {
                let is_over = query.run(tables, work)?;
                let found = query.take();
                self.has_met_damage |= tables.has_met_damage();
                if !found.events.is_empty() {
                    send(Answer::Events { attempt, events: found.events });
                }
                let outcome = if self.has_met_damage {
                    FetchOutcome::Failed(Excerpt::new("a stored event is damaged"))
                } else {
                    FetchOutcome::of_store(found.is_complete, found.evicted)
                };
                let ends = is_over || found.work >= self.max_work;
                ends.then_some(Answer::Fetched { attempt, outcome })
            }
            Task::List { listing, items } => {
                let is_over = listing.run(tables, work)?;
                let found = listing.take();
                items.extend(found.items);
                let is_complete = found.is_complete && !tables.has_met_damage();
                let ends = is_over || found.work >= self.max_work || tables.has_met_damage();
                ends.then(|| Answer::Listed { attempt, items: mem::take(items), is_complete })
            }
            Task::Vet(events) => {
                let mut obsolete = Vec::new();
                for event in events {
                    if rules.is_obsolete(tables, event)? {
                        obsolete.push(event.id());
                    }
                }
                Some(Answer::Vetted { attempt, obsolete })
            }
        })
    }

    /// Those of some new versions that a fetch wants. Between two transactions, one may take the place of
    /// an event that it has yet to reach, at a date that it has passed, and it would find neither.
    pub fn offer(&self, versions: &[(VerifiedEvent, Mark)]) -> Option<Answer> {
        let Task::Fetch { filters, .. } = &self.task else { return None };
        let mut events = Vec::new();
        for (event, mark) in versions {
            if filters.iter().any(|filter| filter.matches_marked(event, *mark)) {
                events.push(event.clone());
            }
        }
        (!events.is_empty()).then_some(Answer::Events { attempt: self.attempt, events })
    }
}

/// How many lists and IDs an ask names.
fn lookups(ask: &Ask) -> usize {
    let values = |filter: &Filter| {
        let tags: usize = filter.generic_tags.values().map(BTreeSet::len).sum();
        let ids = filter.ids.as_ref().map_or(0, BTreeSet::len);
        1 + tags + ids + filter.authors.as_ref().map_or(0, BTreeSet::len)
    };
    match ask {
        Ask::Fetch { filters, .. } => filters.iter().map(values).sum(),
        Ask::List { listing, .. } => values(&listing.filter),
        // Each event may be deleted in several ways.
        Ask::Vet { events, .. } => 4 * events.len(),
        _ => 0,
    }
}
