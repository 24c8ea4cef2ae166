//! Answering filters, with events or with their dates and IDs.

use alloc::vec::Vec;
use core::mem;

use nostr::event::EventId;
use nostr::types::Timestamp;

use super::rules::Rules;
use super::scan::{Scan, Yield};
use super::tables::Tables;
use crate::event::VerifiedEvent;
use crate::filter::{CompiledFilter, Loss};

/// The result of [`EventStore::query`](super::EventStore::query).
#[derive(Clone, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[non_exhaustive]
pub struct Answer {
    /// In [`standard_order`](crate::filter::standard_order), each once.
    pub events: Vec<VerifiedEvent>,
    /// False if matches may be missing: the query ran into a bound, such as
    /// `max_misses_per_query`, or some may have been [evicted](Self::evicted).
    pub is_complete: bool,
    /// Set if the query ran to its end, but the store may have given up matches for lack of room.
    #[cfg_attr(feature = "serde", serde(default))]
    pub evicted: Option<Loss>,
    /// What it cost: one for each seek in the index, 16 entries there, event read, and 256 bytes
    /// of those events. A unit is a microsecond or less.
    #[cfg_attr(feature = "serde", serde(default))]
    pub work: usize,
}

/// The result of [`EventStore::list`](super::EventStore::list).
#[derive(Clone, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[non_exhaustive]
pub struct Listed {
    /// The date and ID of each match, newest first.
    pub items: Vec<(Timestamp, EventId)>,
    /// False if there are more than were allowed, or it ran into another bound.
    pub is_complete: bool,
    /// What it cost, as in [`Answer::work`].
    pub work: usize,
}

/// A query under way. It borrows nothing, so many can take turns, each turn in a transaction of
/// its own.
#[derive(Debug)]
pub struct Query {
    scan: Scan,
    events: Vec<VerifiedEvent>,
    events_left: usize,
    bytes_left: usize,
}

impl Query {
    /// Asks for the newest matches of each filter, up to its own `limit`, and of those the newest
    /// `limit`. Events that are dated ahead of the clock are among them, since the clock may be what is
    /// wrong: a router holds them back, and says so.
    pub fn new(
        rules: &Rules,
        now: Timestamp,
        filters: impl IntoIterator<Item = CompiledFilter>,
        limit: Option<usize>,
    ) -> Self {
        let scan = Scan::new(rules, now, filters, limit, Yield::Events);
        Self { scan, events: Vec::new(), events_left: usize::MAX, bytes_left: usize::MAX }
    }

    /// Cuts it short at the first match that is over either bound.
    #[must_use]
    pub fn within(self, max_events: usize, max_bytes: usize) -> Self {
        Self { events_left: max_events, bytes_left: max_bytes, ..self }
    }

    /// Goes on for about this much more [work](Answer::work), and returns whether it is over.
    ///
    /// # Errors
    ///
    /// If the tables fail.
    pub fn run<T: Tables>(&mut self, tables: &T, work: usize) -> Result<bool, T::Error> {
        self.scan.run(tables, work, |(_, event)| {
            let event = event.expect("the scan yields events");
            let fits = self.events_left > 0 && event.size() <= self.bytes_left;
            if fits {
                self.events_left -= 1;
                self.bytes_left -= event.size();
                self.events.push(event);
            }
            fits
        })
    }

    /// The events found since the last call, and how the query stands.
    pub fn take(&mut self) -> Answer {
        let events = mem::take(&mut self.events);
        let has_ended = self.scan.is_complete();
        let evicted = if has_ended { self.scan.evicted() } else { None };
        let is_complete = has_ended && evicted.is_none();
        Answer { events, is_complete, evicted, work: self.scan.work() }
    }
}

/// A listing under way: a [`Query`] for dates and IDs, which the index gives without the events.
#[derive(Debug)]
pub struct Listing {
    scan: Scan,
    items: Vec<(Timestamp, EventId)>,
    items_left: usize,
}

impl Listing {
    /// Asks for up to `max_items` matches that are not dated too far ahead.
    pub fn new(
        rules: &Rules,
        now: Timestamp,
        mut filter: CompiledFilter,
        max_items: usize,
    ) -> Self {
        filter.until = filter.until.min(rules.config.latest_date(now));
        let scan = Scan::new(rules, now, [filter], None, Yield::Positions);
        Self { scan, items: Vec::new(), items_left: max_items }
    }

    /// Goes on for about this much more [work](Answer::work), and returns whether it is over.
    ///
    /// # Errors
    ///
    /// If the tables fail.
    pub fn run<T: Tables>(&mut self, tables: &T, work: usize) -> Result<bool, T::Error> {
        self.scan.run(tables, work, |(position, _)| {
            let fits = self.items_left > 0;
            if fits {
                self.items_left -= 1;
                self.items.push((Timestamp::from_secs(position.second()), position.id()));
            }
            fits
        })
    }

    /// The items found since the last call, and how the listing stands.
    pub fn take(&mut self) -> Listed {
        let items = mem::take(&mut self.items);
        Listed { items, is_complete: self.scan.is_complete(), work: self.scan.work() }
    }
}
