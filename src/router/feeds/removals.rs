//! Telling a feed's subscriber that an event is gone, and asking relays whether one is.
//!
//! A filter with authors brings their deletion requests along. Any other can bring anybody's events, so
//! each relay gets one more source feed, for the requests of those whose events have come. That source feed has no
//! pieces, and no claim rests on it.

use alloc::vec::Vec;
use core::time::Duration;

use nostr::event::Kind;
use nostr::filter::Filter;

use super::context::{FeedContext, Timer};
use super::feed::{CLOCK_CHECK, Feed};
use super::shown::{Entry, Places};
use super::source_feed::Part;
use crate::event::VerifiedEvent;
use crate::router::deletions::has_unnamed_authors;
use crate::router::step::Step;
use crate::router::{Action, Query, Removal};

const MAX_WATCH_DELAY: Duration = Duration::from_secs(60);

impl Feed {
    /// An event has come in, which may replace or delete some that the subscriber has.
    pub(super) fn remove_ended_by(&mut self, step: &mut Step<'_>, event: &VerifiedEvent) {
        for (entry, reason) in self.shown.end_by(event) {
            self.tell_removed(step, &entry, reason);
        }
    }

    pub(super) fn remove_expired(&mut self, step: &mut Step<'_>, cx: &mut FeedContext<'_>) {
        for entry in self.shown.expire(step.now.unix) {
            self.tell_removed(step, &entry, Removal::Expired);
        }
        self.set_expiry_timer(step, cx);
    }

    pub(super) fn set_expiry_timer(&mut self, step: &Step<'_>, cx: &mut FeedContext<'_>) {
        let now = step.now;
        let at = self.shown.next_expiry().map(|date| {
            let wait = Duration::from_secs(date.as_secs().saturating_sub(now.unix.as_secs()));
            (now.monotonic + wait.min(CLOCK_CHECK)).kept_after(now.monotonic)
        });
        cx.shared.timers.reset(&mut self.expiry_timer, at, (self.id, Timer::Expiry));
    }

    /// The policy has changed.
    pub(super) fn remove_muted(&mut self, step: &mut Step<'_>) {
        self.scroll.before_mute();
        let policy = &step.config.policy.events;
        let review = |it: &Entry| {
            let author = (it.kind != Kind::GiftWrap).then_some(it.owner);
            let is_muted = policy.surely_drops(it.id, author, it.kind, it.date);
            if is_muted { Places::default() } else { it.places }
        };
        for entry in self.shown.review(review) {
            self.tell_removed(step, &entry, Removal::Muted);
        }
    }

    pub(super) fn tell_removed(&mut self, step: &mut Step<'_>, entry: &Entry, reason: Removal) {
        if entry.places.overlaps(self.paged) {
            self.scroll.remove(entry.date);
        }
        self.tell_asker(step, |request| Action::Removed { request, event_id: entry.id, reason });
    }

    /// The subscriber has been given an event, whose author may yet delete it.
    pub(super) fn watch_author(
        &mut self,
        step: &Step<'_>,
        cx: &mut FeedContext<'_>,
        event: &VerifiedEvent,
    ) {
        if self.follows_deletions(step)
            && self.query.filters.iter().any(has_unnamed_authors)
            && self.maybe_deleted.add(event)
            && self.watch_timer.is_none()
        {
            let at = step.now.monotonic + self.watch_delay;
            cx.shared.timers.reset(&mut self.watch_timer, Some(at), (self.id, Timer::Watch));
            self.watch_delay = MAX_WATCH_DELAY.min(2 * self.watch_delay);
        }
    }

    /// Asks each relay about the authors whom none of its source feeds has asked about.
    pub(super) fn watch_deletions(&mut self, step: &mut Step<'_>, cx: &mut FeedContext<'_>) {
        self.watch_timer = None;
        let Some(filter) = self.maybe_deleted.filter() else { return };
        let mut relays = Vec::new();
        for (id, source_feed) in &self.source_feeds {
            if step.setup.url(id.source).is_some() && !source_feed.is_watch() {
                relays.push((id.source, source_feed.query.context.clone()));
            }
        }
        relays.dedup_by_key(|(source, _)| *source);
        for (source, context) in relays {
            if self
                .source_feeds_at(source)
                .any(|source_feed| source_feed.query.filters.iter().any(|it| covers(it, &filter)))
            {
                continue;
            }
            self.close_source_feeds(step, cx, |id, source_feed| {
                id.source == source && source_feed.is_watch()
            });
            let query = Query { context, ..Query::new([filter.clone()]) };
            let part = Part { pieces: Default::default(), query, places: Vec::new() };
            self.add_source_feed(step, cx, source, part, None);
        }
    }
}

fn covers(asked: &Filter, needed: &Filter) -> bool {
    *asked == Filter::new() || (&asked.kinds, &asked.authors) == (&needed.kinds, &needed.authors)
}
