//! What is known of one relay: from the config, from its NIP-11 document, and from what it has
//! answered and refused.
//!
//! A refusal never lowers a limit below what the relay has been seen to take, so that one bad request
//! cannot cramp the others. What was learnt from refusals is forgotten after an hour.

use core::time::Duration;

use nostr::filter::Filter;
use nostr::types::Timestamp;

use super::complaint::{Complaint, number_below};
use super::config::{Config, Limits};
use crate::filter::Sizes;
use crate::time::Instant;

const MEMORY: Duration = Duration::from_secs(3_600);
/// The usual limits of the common relays, which stand in for those that are unknown.
const USUAL_MESSAGE_BYTES: usize = 128 << 10;
const USUAL_SUBSCRIPTIONS: usize = 20;
const USUAL_FILTERS: usize = 10;
/// No relay is thought to refuse a message for its size, or a page for its limit, below these.
const SAFE_BYTES: usize = 8 << 10;
const SAFE_LIMIT: usize = 10;

/// The ways in which one message can be too much for a relay.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Weight {
    pub(super) bytes: usize,
    pub(super) filters: usize,
    pub(super) limit: usize,
    /// How many were open once it was.
    pub(super) subscriptions: usize,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum Eose {
    #[default]
    Unknown,
    Sent,
    /// It has sent stored events and then nothing, and never an `EOSE`.
    Omitted,
}

#[derive(Clone, Debug, Default)]
pub(super) struct Profile {
    configured: Limits,
    stated: Limits,
    learned: LearnedLimits,
    /// The most events that it has sent for one filter, so its cap is at least that.
    largest_page: usize,
    /// The same for what it lists in a comparison.
    pub(super) largest_listing: usize,
    /// Whether it has sent an event dated exactly the `until` that it was given.
    is_inclusive: bool,
    eose: Eose,
    /// Whether it has asked for `AUTH` when it was asked for gift wraps.
    pub(super) guards_wraps: bool,
}

#[derive(Clone, Debug, Default)]
struct LearnedLimits {
    learnt_at: Instant,
    limits: Limits,
    /// Where to split filters. Unlike `limits.max_message_bytes`, it is a guess, and fails nothing.
    req_bytes: Option<usize>,
    /// The most that it has answered.
    proven: Weight,
    /// Whether a connection has ended while a large message was unanswered.
    is_wary_of_size: bool,
    lacks_sync: bool,
    lacks_count: bool,
}

impl Profile {
    pub(super) fn new(configured: Limits) -> Self {
        Self { configured, ..Self::default() }
    }

    pub(super) fn set_stated(&mut self, stated: Limits) {
        self.stated = stated;
    }

    pub(super) fn expire(&mut self, now: Instant) {
        if now.duration_since(self.learned.learnt_at) >= MEMORY {
            self.learned = LearnedLimits { learnt_at: now, ..LearnedLimits::default() };
        }
    }

    pub(super) fn limits(&self) -> Limits {
        let limit = |of: fn(&Limits) -> Option<usize>| {
            let given = of(&self.configured).or(of(&self.stated));
            given.into_iter().chain(of(&self.learned.limits)).min()
        };
        Limits {
            max_message_bytes: limit(|limits| limits.max_message_bytes),
            max_subscriptions: limit(|limits| limits.max_subscriptions),
            max_filters: limit(|limits| limits.max_filters),
            max_limit: limit(|limits| limits.max_limit),
            messages_per_minute: limit(|limits| limits.messages_per_minute),
        }
    }

    /// A longer message is not sent.
    pub(super) fn max_bytes(&self, config: &Config) -> usize {
        self.limits().max_message_bytes.unwrap_or(usize::MAX).min(config.max_message_bytes)
    }

    /// A longer `REQ` is split, if it can be.
    pub(super) fn req_bytes(&self, config: &Config) -> usize {
        let given = self.configured.max_message_bytes.or(self.stated.max_message_bytes);
        let guess = self.learned.req_bytes.or(given).unwrap_or(USUAL_MESSAGE_BYTES);
        guess.min(self.max_bytes(config))
    }

    pub(super) fn max_filters(&self) -> usize {
        self.limits().max_filters.unwrap_or(USUAL_FILTERS)
    }

    /// How many live `REQ`s to keep open. A quarter of the relay's room is left for pages.
    pub(super) fn live_quota(&self, config: &Config) -> usize {
        let all = self.limits().max_subscriptions.unwrap_or(USUAL_SUBSCRIPTIONS);
        (all - all.div_ceil(4).min(config.max_open_pages)).max(1)
    }

    pub(super) fn sizes(&self, config: &Config) -> Sizes {
        let known = self.limits().max_limit;
        let ours = config.max_events_per_filter.saturating_add(config.page_size);
        let largest = known.unwrap_or(usize::MAX).min(ours);
        let wide = known.unwrap_or(config.page_size).min(largest);
        Sizes { wide, largest, shown: self.largest_page }
    }

    /// Some relays leave out the very seconds of `since` and `until`. Until this one has shown that
    /// it does not, it is asked for a second more at each end.
    pub(super) fn widen(&self, mut filter: Filter) -> Filter {
        if !self.is_inclusive {
            let moved = |time: Timestamp, by| time.as_secs().saturating_add_signed(by).into();
            filter.since = filter.since.map(|since| moved(since, -1));
            filter.until = filter.until.map(|until| moved(until, 1));
        }
        filter
    }

    pub(super) fn note_inclusive(&mut self) {
        self.is_inclusive = true;
    }

    pub(super) fn note_page(&mut self, events: usize) {
        self.largest_page = self.largest_page.max(events);
    }

    pub(super) fn eose(&self) -> Eose {
        self.eose
    }

    pub(super) fn note_eose(&mut self, eose: Eose) {
        self.eose = eose;
    }

    pub(super) fn lacks_sync(&self) -> bool {
        self.learned.lacks_sync
    }

    pub(super) fn note_sync(&mut self, now: Instant, is_spoken: bool) {
        self.learned.lacks_sync = !is_spoken;
        if !is_spoken {
            self.learned.learnt_at = now;
        }
    }

    pub(super) fn lacks_count(&self) -> bool {
        self.learned.lacks_count
    }

    pub(super) fn note_count(&mut self, now: Instant, is_spoken: bool) {
        self.learned.lacks_count = !is_spoken;
        if !is_spoken {
            self.learned.learnt_at = now;
        }
    }

    pub(super) fn note_answered(&mut self, weight: Weight) {
        let proven = &mut self.learned.proven;
        proven.bytes = proven.bytes.max(weight.bytes);
        proven.filters = proven.filters.max(weight.filters);
        proven.limit = proven.limit.max(weight.limit);
        proven.subscriptions = proven.subscriptions.max(weight.subscriptions);
    }

    /// Learns from the refusal of a `REQ`, and returns whether a lighter one is worth a try.
    pub(super) fn learn(&mut self, now: Instant, text: &str, weight: Weight) -> bool {
        let LearnedLimits { limits, req_bytes, proven, learnt_at, .. } = &mut self.learned;
        let named = |asked, least| number_below(text, asked).filter(|number| *number >= least);
        let halved = |asked: usize, least| named(asked, least).unwrap_or(asked / 2).max(least);
        let (limit, asked, allowed) = match Complaint::of(text) {
            Complaint::TooManySubscriptions => {
                let allowed = weight.subscriptions.saturating_sub(1).max(proven.subscriptions);
                (&mut limits.max_subscriptions, weight.subscriptions, allowed.max(1))
            }
            Complaint::TooManyFilters => (
                &mut limits.max_filters,
                weight.filters,
                halved(weight.filters, proven.filters.max(1)),
            ),
            Complaint::LimitTooHigh => {
                let allowed = halved(weight.limit, proven.limit.max(SAFE_LIMIT));
                (&mut limits.max_limit, weight.limit, allowed)
            }
            Complaint::TooLarge => {
                (req_bytes, weight.bytes, (weight.bytes / 2).max(proven.bytes).max(SAFE_BYTES / 8))
            }
            _ => return false,
        };
        if allowed >= asked {
            return false;
        }
        (*limit, *learnt_at) = (Some(limit.map_or(allowed, |known| known.min(allowed))), now);
        true
    }

    /// Nothing lighter has helped, so the fault was the request's, or the relay has changed.
    pub(super) fn unlearn(&mut self, complaint: Complaint) {
        let LearnedLimits { limits, req_bytes, proven, .. } = &mut self.learned;
        match complaint {
            Complaint::TooManyFilters => (limits.max_filters, proven.filters) = (None, 0),
            Complaint::LimitTooHigh => (limits.max_limit, proven.limit) = (None, 0),
            Complaint::TooLarge => (*req_bytes, proven.bytes) = (None, 0),
            _ => {}
        }
    }

    /// A filter that was refused in unknown words has been answered in full with a `modest` limit.
    pub(super) fn learn_modesty(&mut self, now: Instant, refused: Weight, modest: usize) {
        let LearnedLimits { limits, proven, learnt_at, .. } = &mut self.learned;
        let allowed = proven.limit.max(modest);
        if refused.filters == 1 && refused.limit > allowed {
            (limits.max_limit, *learnt_at) = (Some(allowed), now);
        }
    }

    /// Whether a message of this size might be what makes the relay hang up.
    pub(super) fn is_untried(&self, bytes: usize) -> bool {
        bytes > self.learned.proven.bytes.max(SAFE_BYTES)
    }

    pub(super) fn is_wary_of_size(&self) -> bool {
        self.learned.is_wary_of_size
    }

    /// The connection has ended with a message of an untried size unanswered.
    pub(super) fn note_hang_up(&mut self, now: Instant) {
        (self.learned.is_wary_of_size, self.learned.learnt_at) = (true, now);
    }

    /// That message was a `REQ`. If it was longer than we would like, it could not be split.
    pub(super) fn blame_req(&mut self, bytes: usize, config: &Config) {
        if bytes > self.req_bytes(config) && self.learned.is_wary_of_size {
            self.rule_out(bytes);
        } else {
            let smaller = (bytes / 2).max(self.learned.proven.bytes).max(SAFE_BYTES);
            self.learned.req_bytes = Some(smaller.min(self.req_bytes(config)));
        }
    }

    /// The relay hangs up on messages of this size.
    pub(super) fn rule_out(&mut self, bytes: usize) {
        let limit = &mut self.learned.limits.max_message_bytes;
        *limit = Some(limit.unwrap_or(usize::MAX).min(bytes - 1));
    }
}
