//! Those who wait to hear what the outbox has made of an event.

use alloc::collections::{BTreeMap, VecDeque};
use alloc::vec::Vec;

use nostr::event::EventId;
use nostr::types::RelayUrl;

use crate::bounded::Timers;
use crate::error::Excerpt;
use crate::event::VerifiedEvent;
use crate::id::{RequestId, SourceId};
use crate::outbox::{AddError, Sender};
use crate::router::PublishOutcome;
use crate::router::owner::Owner;
use crate::router::step::Step;
use crate::time::Instant;

/// An event for the outbox. It ends in one [`Posted`].
pub(in crate::router) struct Post {
    pub(in crate::router) owner: Owner,
    pub(in crate::router) event: VerifiedEvent,
    pub(in crate::router) sender: Sender,
    pub(in crate::router) relays: Vec<SourceId>,
    /// Those that the application has named by URL. The others are configured ones.
    pub(in crate::router) by_url: Vec<SourceId>,
    /// Whether it also goes to the relays that lists name.
    pub(in crate::router) follows_lists: bool,
    /// Whether the answer waits for the relays, for `outbox_wait` at most.
    pub(in crate::router) awaits_relays: bool,
}

#[derive(Clone, Debug)]
pub(in crate::router) struct Posted {
    pub(in crate::router) owner: Owner,
    /// Those that the post has waited for.
    pub(in crate::router) outcomes: Vec<AtRelay>,
    pub(in crate::router) result: Result<(), AddError>,
}

#[derive(Clone, Debug)]
pub(in crate::router) struct AtRelay<Outcome = PublishOutcome> {
    pub(in crate::router) source: SourceId,
    pub(in crate::router) url: RelayUrl,
    pub(in crate::router) outcome: Outcome,
    /// The relay's words, if it has refused for now.
    pub(in crate::router) refusal: Option<Excerpt>,
}

/// Each waits for `outbox_wait` and `save_timeout` at most.
#[derive(Clone, Debug, Default)]
pub(super) struct Waiters {
    open: BTreeMap<(EventId, RequestId), Waiter>,
    events: BTreeMap<RequestId, EventId>,
    timers: Timers<RequestId>,
    /// The relays that could not be reached, each with how long that is taken to last.
    down: BTreeMap<SourceId, Instant>,
    /// How many posts there have been. Each one's number is its token at the outbox.
    posts: u64,
    pub(super) answered: VecDeque<Posted>,
}

#[derive(Clone, Debug)]
struct Waiter {
    owner: Owner,
    outcomes: BTreeMap<SourceId, AtRelay<Option<PublishOutcome>>>,
    awaits_lists: bool,
    /// While it waits for relays.
    until: Option<Instant>,
    added: Option<Result<(), AddError>>,
}

impl Waiters {
    pub(super) fn owners(&self) -> impl Iterator<Item = Owner> {
        self.open.values().map(|waiter| waiter.owner)
    }

    pub(super) fn next_deadline(&self) -> Option<Instant> {
        self.timers.next()
    }

    /// Returns the token for the outbox.
    pub(super) fn open(&mut self, step: &Step<'_>, post: &Post) -> RequestId {
        self.posts += 1;
        let (ticket, owner, awaits_lists) = (RequestId(self.posts), post.owner, post.follows_lists);
        let at_relay = |&relay| Some((relay, unanswered(relay, step.setup.url(relay)?)));
        let outcomes = post.relays.iter().filter_map(at_relay).collect();
        let mut waiter = Waiter { owner, outcomes, awaits_lists, until: None, added: None };
        let until = post
            .awaits_relays
            .then(|| step.now.monotonic + step.setup.provider_settings.outbox_wait);
        self.timers.reset(&mut waiter.until, until, ticket);
        self.open.insert((post.event.id(), ticket), waiter);
        self.events.insert(ticket, post.event.id());
        ticket
    }

    pub(super) fn on_added(
        &mut self,
        step: &Step<'_>,
        ticket: RequestId,
        result: Result<(), AddError>,
    ) {
        let key = (self.events[&ticket], ticket);
        let waiter = self.open.get_mut(&key).expect("it waits for this");
        if matches!(result, Err(AddError::Full | AddError::OverShare | AddError::TooManyRelays)) {
            self.timers.reset(&mut waiter.until, None, ticket);
        }
        waiter.added = Some(result);
        self.settle(step, key);
    }

    /// The event has gained relays from lists.
    pub(super) fn on_routed(
        &mut self,
        step: &Step<'_>,
        id: EventId,
        relays: &[(SourceId, RelayUrl)],
        is_last: bool,
    ) {
        self.change(step, id, |waiter| {
            if waiter.awaits_lists {
                for (relay, url) in relays {
                    waiter.outcomes.entry(*relay).or_insert_with(|| unanswered(*relay, url));
                }
                waiter.awaits_lists = !is_last;
            }
        });
    }

    pub(super) fn on_answer(
        &mut self,
        step: &Step<'_>,
        id: EventId,
        relay: SourceId,
        (outcome, refusal): (&PublishOutcome, Option<&Excerpt>),
    ) {
        self.change(step, id, |waiter| {
            if let Some(known) = waiter.outcomes.get_mut(&relay) {
                (known.outcome, known.refusal) = (Some(outcome.clone()), refusal.cloned());
            }
        });
    }

    /// The event has left the outbox, so whatever is not settled will not be.
    pub(super) fn on_done(&mut self, step: &Step<'_>, id: EventId, why: &Excerpt) {
        self.change(step, id, |waiter| {
            waiter.awaits_lists = false;
            for AtRelay { outcome, .. } in waiter.outcomes.values_mut() {
                if matches!(outcome, None | Some(PublishOutcome::Queued)) {
                    *outcome = Some(PublishOutcome::Failed(why.clone()));
                }
            }
        });
    }

    pub(super) fn set_down(&mut self, step: &Step<'_>, relay: Option<SourceId>, is_down: bool) {
        match relay {
            Some(relay) if is_down => {
                self.down
                    .insert(relay, step.now.monotonic + step.setup.provider_settings.relay_outage);
                for key in Vec::from_iter(self.open.keys().copied()) {
                    self.settle(step, key);
                }
            }
            Some(relay) => _ = self.down.remove(&relay),
            None => self.down.clear(),
        }
    }

    pub(super) fn tick(&mut self, step: &Step<'_>) {
        while let Some(ticket) = self.timers.pop_due(step.now.monotonic) {
            let key = (self.events[&ticket], ticket);
            self.open.entry(key).and_modify(|waiter| waiter.until = None);
            self.settle(step, key);
        }
    }

    fn change(&mut self, step: &Step<'_>, id: EventId, change: impl Fn(&mut Waiter)) {
        let waiters = self.open.range_mut((id, RequestId(0))..=(id, RequestId(u64::MAX)));
        let changed = waiters.map(|(key, waiter)| {
            change(waiter);
            *key
        });
        for key in Vec::from_iter(changed) {
            self.settle(step, key);
        }
    }

    /// Answers once the event is safe, and nothing that can be expected soon is outstanding.
    fn settle(&mut self, step: &Step<'_>, key @ (_, ticket): (EventId, RequestId)) {
        let (waiter, now) = (&self.open[&key], step.now.monotonic);
        let is_up = |relay| self.down.get(&relay).is_none_or(|until| *until <= now);
        let expects_more =
            waiter.outcomes.iter().any(|(&at, known)| known.outcome.is_none() && is_up(at))
                || waiter.awaits_lists && step.setup.configured().any(|(relay, _)| is_up(relay));
        if waiter.added.is_none() || waiter.until.is_some() && expects_more {
            return;
        }
        let Some(Waiter { owner, outcomes, mut until, added: Some(result), .. }) =
            self.open.remove(&key)
        else {
            unreachable!("it has just been seen");
        };
        self.timers.reset(&mut until, None, ticket);
        self.events.remove(&ticket);
        let outcome = |known| match (known, &result) {
            (None | Some(PublishOutcome::Queued), Ok(())) => PublishOutcome::Queued,
            (None | Some(PublishOutcome::Queued), Err(why)) => {
                PublishOutcome::Failed(Excerpt::new(why))
            }
            (Some(outcome), _) => outcome,
        };
        let settled = |AtRelay { source, url, outcome: known, refusal }| AtRelay {
            source,
            url,
            outcome: outcome(known),
            refusal,
        };
        let outcomes = outcomes.into_values().map(settled).collect();
        self.answered.push_back(Posted { owner, outcomes, result });
    }
}

fn unanswered(source: SourceId, url: &RelayUrl) -> AtRelay<Option<PublishOutcome>> {
    AtRelay { source, url: url.clone(), outcome: None, refusal: None }
}
