//! The events on their way to one relay.
//!
//! They go in order. Only once the relay has hung up on a large message do events of an untried size
//! go last and one at a time, smallest first, so that the one at fault is found and fails alone.

use alloc::collections::{BTreeMap, BTreeSet};
use alloc::vec::Vec;

use nostr::event::EventId;
use nostr::key::PublicKey;

use super::profile::Profile;
use crate::event::VerifiedEvent;
use crate::id::RequestId;

/// An event, and the publish or the sync that it belongs to.
pub(super) type Ticket = (EventId, RequestId);

#[derive(Clone, Debug, Default)]
pub(super) struct Publishes {
    entries: BTreeMap<Ticket, Entry>,
    queue: BTreeMap<u64, Ticket>,
    /// By the size of the message.
    untried: BTreeSet<(usize, Ticket)>,
    on_trial: Option<Ticket>,
    /// Protected events that wait until it is known whose key signs.
    unvouched: BTreeSet<Ticket>,
    numbers: u64,
}

#[derive(Clone, Debug)]
struct Entry {
    event: VerifiedEvent,
    number: u64,
    /// Whether it has been sent on this connection, and has had no answer.
    is_sent: bool,
    /// Whether a copy was sent, on any connection, that the relay has not answered.
    may_have_arrived: bool,
    /// Whether a connection has ended while it was unanswered.
    has_seen_hang_up: bool,
}

pub(super) fn message_bytes(event: &VerifiedEvent) -> usize {
    event.size() + r#"["EVENT",]"#.len()
}

impl Publishes {
    /// Unless it `is_vouched` for, it waits for [`Self::vouch`].
    pub(super) fn insert(&mut self, request: RequestId, event: VerifiedEvent, is_vouched: bool) {
        self.numbers += 1;
        let (ticket, number) = ((event.id(), request), self.numbers);
        let (is_sent, may_have_arrived, has_seen_hang_up) = Default::default();
        self.entries
            .insert(ticket, Entry { event, number, is_sent, may_have_arrived, has_seen_hang_up });
        if is_vouched {
            self.queue.insert(number, ticket);
        } else {
            self.unvouched.insert(ticket);
        }
    }

    /// Queues the waiting events that `author` wrote, and returns the others.
    pub(super) fn vouch(&mut self, author: Option<PublicKey>) -> Vec<Ticket> {
        let mut waiting = Vec::from_iter(core::mem::take(&mut self.unvouched));
        let is_own = |ticket: &mut Ticket| Some(self.entries[ticket].event.author()) == author;
        let own: Vec<_> = waiting.extract_if(.., is_own).collect();
        for ticket in own {
            self.resume(ticket);
        }
        waiting
    }

    pub(super) fn contains(&self, ticket: Ticket) -> bool {
        self.entries.contains_key(&ticket)
    }

    pub(super) fn len(&self) -> usize {
        self.entries.len()
    }

    pub(super) fn has_queued(&self) -> bool {
        !self.queue.is_empty()
    }

    pub(super) fn awaits_trial(&self) -> bool {
        self.on_trial.is_none() && !self.untried.is_empty()
    }

    /// The next event in order.
    pub(super) fn next(&mut self, profile: &Profile) -> Option<(Ticket, VerifiedEvent)> {
        loop {
            let (_, ticket) = self.queue.pop_first()?;
            let event = &self.entries[&ticket].event;
            if !(profile.is_wary_of_size() && profile.is_untried(message_bytes(event))) {
                return Some((ticket, event.clone()));
            }
            self.untried.insert((message_bytes(event), ticket));
        }
    }

    pub(super) fn next_trial(&mut self) -> Option<(Ticket, VerifiedEvent)> {
        let (_, ticket) = self.on_trial.is_none().then(|| self.untried.pop_first())??;
        self.on_trial = Some(ticket);
        Some((ticket, self.entries[&ticket].event.clone()))
    }

    pub(super) fn set_sent(&mut self, ticket: Ticket) {
        self.entries.entry(ticket).and_modify(|e| (e.is_sent, e.may_have_arrived) = (true, true));
    }

    fn of_event(&self, event: EventId) -> impl Iterator<Item = (&Ticket, &Entry)> {
        self.entries.range((event, RequestId(0))..=(event, RequestId(u64::MAX)))
    }

    fn sent(&self, event: EventId) -> impl Iterator<Item = Ticket> {
        self.of_event(event).filter(|(_, entry)| entry.is_sent).map(|(ticket, _)| *ticket)
    }

    pub(super) fn is_sent(&self, event: EventId) -> bool {
        self.sent(event).next().is_some()
    }

    /// Returns those that a refusal is for. Unless it `is_certain`, it may be about another event.
    pub(super) fn on_refusal(&mut self, event: EventId, is_certain: bool) -> Vec<Ticket> {
        let tickets: Vec<_> = self.sent(event).collect();
        for ticket in &tickets {
            self.on_trial.take_if(|on_trial| on_trial == ticket);
            let answer =
                |entry: &mut Entry| (entry.is_sent, entry.may_have_arrived) = (false, !is_certain);
            self.entries.entry(*ticket).and_modify(answer);
        }
        tickets
    }

    /// Returns those that an `OK true` is for, even if they were about to be sent again.
    pub(super) fn accepted_by(&self, event: EventId) -> Vec<Ticket> {
        let waiting = self.of_event(event).filter(|(_, entry)| entry.may_have_arrived);
        waiting.map(|(ticket, _)| *ticket).collect()
    }

    pub(super) fn resume(&mut self, ticket: Ticket) {
        self.queue.extend(self.entries.get(&ticket).map(|entry| (entry.number, ticket)));
    }

    /// Returns whether the relay may have the event all the same.
    pub(super) fn remove(&mut self, ticket: Ticket) -> Option<bool> {
        let entry = self.entries.remove(&ticket)?;
        self.queue.remove(&entry.number);
        self.untried.remove(&(message_bytes(&entry.event), ticket));
        self.on_trial.take_if(|on_trial| *on_trial == ticket);
        self.unvouched.remove(&ticket);
        Some(entry.may_have_arrived)
    }

    /// The size of the largest message that is unanswered.
    pub(super) fn largest_sent(&self) -> usize {
        let sent = self.entries.values().filter(|entry| entry.is_sent);
        sent.map(|entry| message_bytes(&entry.event)).max().unwrap_or(0)
    }

    /// Something else has the blame for the end of the connection.
    pub(super) fn acquit(&mut self) {
        self.on_trial = None;
    }

    /// The connection has ended, and all is to be sent again. Returns the event on trial and its size,
    /// if this is not the first time that the relay has hung up on it.
    pub(super) fn reset(&mut self) -> Option<(Ticket, usize)> {
        let on_trial = self.on_trial.take().map(|ticket| (ticket, &self.entries[&ticket]));
        let culprit = on_trial.filter(|(_, entry)| entry.has_seen_hang_up);
        let culprit = culprit.map(|(ticket, entry)| (ticket, message_bytes(&entry.event)));
        self.untried.clear();
        for (ticket, entry) in &mut self.entries {
            entry.has_seen_hang_up |= core::mem::take(&mut entry.is_sent);
            if !self.unvouched.contains(ticket) {
                self.queue.insert(entry.number, *ticket);
            }
        }
        culprit
    }
}
