//! One client's output: sent at once while it keeps up, and queued within a bound while it does not.

use alloc::collections::{BTreeMap, VecDeque};
use core::time::Duration;

use nostr::message::SubscriptionId;

use super::api::Action;
use super::step::{Step, Timer};
use crate::id::LinkId;
use crate::time::Instant;
use crate::wire::nip01::ToClient;

/// The pause between two bursts.
const PAUSE: Duration = Duration::from_millis(1);

#[derive(Clone, Debug)]
pub(super) struct Outbox {
    link: LinkId,
    queue: VecDeque<Entry>,
    bytes: usize,
    /// How many [`Entry::Withdrawn`] each subscription has in the queue.
    withdrawn: BTreeMap<SubscriptionId, usize>,
    is_congested: bool,
    /// While congested, when the client is closed. Otherwise, when the next burst is due.
    timer: Option<Instant>,
}

#[derive(Clone, Debug)]
enum Entry {
    Message(ToClient),
    /// Voids a subscription's messages ahead of it, which spares searching the queue for them.
    Withdrawn(SubscriptionId),
}

impl Entry {
    /// The entry itself, and the longest reason that it can hold.
    const OVERHEAD: usize = 256;

    fn subscription(&self) -> Option<&SubscriptionId> {
        match self {
            Self::Withdrawn(subscription)
            | Self::Message(
                ToClient::Event { subscription, .. }
                | ToClient::Eose { subscription, .. }
                | ToClient::Closed { subscription, .. },
            ) => Some(subscription),
            Self::Message(_) => None,
        }
    }

    fn cost(&self) -> usize {
        let payload = match self {
            Self::Message(ToClient::Event { event, .. }) => event.size(),
            Self::Message(ToClient::NegMsg { subscription, message }) => {
                subscription.as_str().len() + 2 * message.len()
            }
            Self::Message(ToClient::NegErr { subscription, .. }) => subscription.as_str().len(),
            _ => 0,
        };
        Self::OVERHEAD + payload + self.subscription().map_or(0, |id| id.as_str().len())
    }
}

impl Outbox {
    pub(super) fn new(link: LinkId) -> Self {
        let (queue, withdrawn) = Default::default();
        Self { link, queue, bytes: 0, withdrawn, is_congested: false, timer: None }
    }

    pub(super) fn bytes(&self) -> usize {
        self.bytes
    }

    /// Sends one message, or queues it behind whatever waits.
    pub(super) fn send(&mut self, step: &mut Step<'_>, message: ToClient) {
        self.send_all(step, [message]);
    }

    /// Sends up to a burst of messages, and queues the rest.
    pub(super) fn send_all(
        &mut self,
        step: &mut Step<'_>,
        messages: impl IntoIterator<Item = ToClient>,
    ) {
        let mut sent = 0;
        for message in messages {
            if self.timer.is_none() && sent >= step.config.burst_bytes {
                self.wake_after(step, Some(PAUSE));
            }
            match self.timer {
                None => sent += self.emit(step, &message),
                Some(_) => self.enqueue(step, Entry::Message(message)),
            }
        }
    }

    /// Drops what waits for a subscription that the client has closed or replaced.
    pub(super) fn withdraw(&mut self, step: &mut Step<'_>, subscription: &SubscriptionId) {
        if !self.queue.is_empty() {
            *self.withdrawn.entry(subscription.clone()).or_default() += 1;
            self.enqueue(step, Entry::Withdrawn(subscription.clone()));
        }
    }

    pub(super) fn on_congested(&mut self, step: &mut Step<'_>) {
        if !core::mem::replace(&mut self.is_congested, true) {
            self.wake_after(step, Some(step.config.congestion_timeout));
        }
    }

    pub(super) fn on_drained(&mut self, step: &mut Step<'_>) {
        self.is_congested = false;
        self.flush(step);
    }

    pub(super) fn on_timer(&mut self, step: &mut Step<'_>) {
        if self.is_congested { step.too_slow.push(self.link) } else { self.flush(step) }
    }

    pub(super) fn wake_after(&mut self, step: &mut Step<'_>, delay: Option<Duration>) {
        let at = delay.map(|delay| step.now.monotonic + delay);
        step.timers.reset(&mut self.timer, at, Timer::Outbox(self.link));
    }

    fn enqueue(&mut self, step: &mut Step<'_>, entry: Entry) {
        let had_room = self.bytes <= step.config.max_backlog_bytes;
        self.bytes += entry.cost();
        self.queue.push_back(entry);
        if had_room && self.bytes > step.config.max_backlog_bytes {
            step.too_slow.push(self.link);
        }
    }

    fn flush(&mut self, step: &mut Step<'_>) {
        let floor = self.bytes.saturating_sub(step.config.burst_bytes);
        while self.bytes > floor
            && let Some(entry) = self.queue.pop_front()
        {
            self.bytes -= entry.cost();
            let is_void = entry.subscription().is_some_and(|id| self.withdrawn.contains_key(id));
            match entry {
                Entry::Message(_) if is_void => {}
                Entry::Message(message) => _ = self.emit(step, &message),
                Entry::Withdrawn(id) => match self.withdrawn.get_mut(&id) {
                    Some(count @ 2..) => *count -= 1,
                    _ => _ = self.withdrawn.remove(&id),
                },
            }
        }
        if self.queue.is_empty() {
            self.queue = VecDeque::new();
        }
        self.wake_after(step, (!self.queue.is_empty()).then_some(PAUSE));
    }

    fn emit(&self, step: &mut Step<'_>, message: &ToClient) -> usize {
        let message = message.to_json();
        let size = message.len();
        step.out.push(Action::Send { link: self.link, message });
        size
    }

    /// Returns how many timers it runs.
    pub(super) fn check_invariants(&self) -> usize {
        assert_eq!(self.bytes, self.queue.iter().map(Entry::cost).sum::<usize>());
        assert_eq!(self.timer.is_some(), self.is_congested || !self.queue.is_empty());
        let markers = self.queue.iter().filter(|entry| matches!(entry, Entry::Withdrawn(_)));
        assert_eq!(markers.count(), self.withdrawn.values().sum::<usize>());
        self.timer.iter().count()
    }
}
