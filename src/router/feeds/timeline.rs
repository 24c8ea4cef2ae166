//! What a subscriber can change in an open feed: how far back it reaches, and its filters. Either way
//! the source feeds that are there stay, and only what they lack is read.

use alloc::collections::BTreeSet;
use alloc::vec::Vec;

use nostr::filter::Filter;
use nostr::types::Timestamp;

use super::context::FeedContext;
use super::feed::{Feed, Phase};
use super::shown::{Entry, Places};
use super::source_feed::SourceFeed;
use crate::id::SourceId;
use crate::nip65::Party;
use crate::router::plan::{Piece, Plan};
use crate::router::step::Step;
use crate::router::{DeliveryStatus, Removal};

impl Feed {
    pub(super) fn load_more(&mut self, step: &Step<'_>, cx: &mut FeedContext<'_>, events: usize) {
        self.deepen(events);
        self.owe_report(step, cx);
    }

    fn deepen(&mut self, events: usize) {
        self.scroll.deepen(self.read_since(), self.largest_limit(), events);
        self.is_scrolling = true;
        for source_feed in self.source_feeds.values_mut() {
            source_feed.ask_for_a_page();
        }
    }

    /// What is added is to be read as far back as the rest has been, or further if too few events are left.
    fn hold_depth(&mut self) {
        let date = self.read_since();
        let is_paging = self.is_scrolling || self.source_feeds.values().any(SourceFeed::is_paging);
        if is_paging || self.scroll.hold_at(date) < self.largest_limit() && date.is_some() {
            self.deepen(0);
        }
    }

    fn largest_limit(&self) -> usize {
        self.query.filters.iter().filter_map(|filter| filter.limit).max().unwrap_or(0)
    }

    /// The date from which the sources that are well have been read. One that is not must not keep the
    /// others from going on.
    fn read_since(&self) -> Option<Timestamp> {
        let well = self
            .source_feeds
            .values()
            .filter(|source_feed| source_feed.status().0 == DeliveryStatus::Active);
        well.filter(|source_feed| source_feed.has_history && !source_feed.is_watch())
            .map(SourceFeed::paged_since)
            .max()
    }

    /// Starts the pages that are owed. The local indexes go first, since they may leave the others
    /// little to bring.
    pub(super) fn read_pages(&mut self, step: &mut Step<'_>, cx: &mut FeedContext<'_>) {
        if self.phase != Phase::Following {
            return;
        }
        let mut awaits_an_index = false;
        for (_, source_feed) in
            self.source_feeds.iter_mut().filter(|(id, _)| step.setup.is_local(id.source))
        {
            source_feed.read_page(step, cx, &self.scroll, None);
            awaits_an_index |= source_feed.backfill.is_some();
        }
        if awaits_an_index {
            return;
        } else if core::mem::take(&mut self.is_scrolling) {
            self.scroll.raise_floor();
        }
        let follows_deletions = self.follows_deletions(step);
        for (id, source_feed) in &mut self.source_feeds {
            let is_asked = follows_deletions && step.setup.url(id.source).is_some();
            source_feed.read_page(step, cx, &self.scroll, is_asked.then_some(&self.maybe_deleted));
        }
    }

    pub(super) fn set_filters(
        &mut self,
        step: &mut Step<'_>,
        cx: &mut FeedContext<'_>,
        filters: Vec<Filter>,
        plan: Plan,
    ) {
        let successors = successors(&self.query.filters, &filters);
        let follow = |&(place, key): &Piece| {
            let place = successors[place]?;
            let is_dropped = Party::routing_authors(&filters[place])
                .is_some_and(|authors| key.is_some_and(|key| !authors.contains(&key)));
            (!is_dropped).then_some((place, key))
        };
        let review = |entry: &Entry| {
            let places = (0..successors.len()).filter(|place| entry.places.has(*place));
            places.filter_map(|place| follow(&(place, Some(entry.owner)))).map(|it| it.0).collect()
        };
        for entry in self.shown.review(review) {
            self.tell_removed(step, &entry, Removal::Unmatched);
        }
        self.close_source_feeds(step, cx, |_, source_feed| {
            source_feed.places.iter().any(|at| successors[*at].is_none())
        });
        for source_feed in self.source_feeds.values_mut() {
            source_feed.places =
                source_feed.places.iter().filter_map(|place| successors[*place]).collect();
            source_feed.pieces = source_feed.pieces.iter().filter_map(follow).collect();
        }
        self.close_source_feeds(step, cx, |_, source_feed| {
            source_feed.pieces.is_empty() && !source_feed.is_watch()
        });
        self.take_filters(filters, plan);
        self.hold_depth();
        self.read_stored(step, cx);
        self.owe_report(step, cx);
    }

    /// What was kept out may now come in, so every source is read again.
    pub(super) fn start_over(&mut self, step: &mut Step<'_>, cx: &mut FeedContext<'_>) {
        self.hold_depth();
        self.scroll.after_unmute(self.read_since());
        self.close_source_feeds(step, cx, |_, _| true);
        self.read_stored(step, cx);
        // With more events in it, a timeline may no longer reach as far back.
        if self.largest_limit() > 0 {
            self.owe_report(step, cx);
        }
    }

    /// The pieces for which some local index has no source feed. It closes those that the next routing would.
    pub(super) fn unread_pieces(
        &mut self,
        step: &mut Step<'_>,
        cx: &mut FeedContext<'_>,
        indexes: &[SourceId],
    ) -> BTreeSet<Piece> {
        let all =
            self.by_author((0..self.query.filters.len()).map(|place| (place, None)).collect());
        let mut unread = BTreeSet::new();
        for &index in indexes {
            unread.extend(self.keep_source_feeds(step, cx, index, all.clone()));
        }
        unread
    }
}

/// For each old filter, the place of a new one that differs at most in its authors.
fn successors(old: &[Filter], new: &[Filter]) -> Vec<Option<usize>> {
    let shape = |filter: &Filter| match Party::routing_authors(filter) {
        Some(_) => Filter { authors: Some(BTreeSet::new()), ..filter.clone() },
        None => filter.clone(),
    };
    let mut free = Vec::from_iter(new.iter().take(Places::SHARED).map(shape).enumerate());
    let mut successors = alloc::vec![None; old.len()];
    // One that is unchanged must not lose its place to one that is only alike.
    for must_be_equal in [true, false] {
        for (filter, successor) in old.iter().zip(&mut successors).take(Places::SHARED) {
            let own = shape(filter);
            let fits = |(place, other): &(usize, Filter)| {
                *other == own && (!must_be_equal || new[*place] == *filter)
            };
            if successor.is_none()
                && let Some(at) = free.iter().position(fits)
            {
                *successor = Some(free.remove(at).0);
            }
        }
    }
    successors
}
