//! One client's output: sent at once while it keeps up, and queued within a bound while it does not.

use alloc::collections::{BTreeMap, VecDeque};
use alloc::string::String;
use core::time::Duration;

use nostr::message::SubscriptionId;

use super::api::Action;
use super::step::{Step, Timer};
use crate::event::VerifiedEvent;
use crate::id::LinkId;
use crate::time::Instant;
use crate::wire::nip01::ToClient;

/// How long a client may stay congested before it is closed.
const CONGESTION_TIMEOUT: Duration = Duration::from_secs(30);

/// The pause between two bursts.
const PAUSE: Duration = Duration::from_millis(1);

#[derive(Clone, Debug)]
pub(super) struct SendQueue {
    link: LinkId,
    queue: VecDeque<Entry>,
    bytes: usize,
    /// The part of that which is live events, which all clients share.
    live_bytes: usize,
    /// The part that is stored events. The client has asked for those, and is not closed for them.
    answer_bytes: usize,
    /// The size of the last two bursts, which a congested client's driver may still hold.
    bursts: [usize; 2],
    /// How many [`Entry::Withdrawn`] each subscription has in the queue.
    withdrawn: BTreeMap<SubscriptionId, usize>,
    congested_since: Option<Instant>,
    /// While congested, when the client is closed. Otherwise, when the next burst is due.
    timer: Option<Instant>,
}

#[derive(Clone, Debug)]
enum Entry {
    Message(ToClient),
    Live(SubscriptionId, VerifiedEvent),
    /// Voids a subscription's messages ahead of it, which spares searching the queue for them.
    Withdrawn(SubscriptionId),
}

impl Entry {
    /// The entry itself, and the longest reason that it can hold.
    const OVERHEAD: usize = 256;

    fn subscription(&self) -> Option<&SubscriptionId> {
        match self {
            Self::Withdrawn(subscription)
            | Self::Live(subscription, _)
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
            Self::Message(ToClient::Event { event, .. }) | Self::Live(_, event) => event.size(),
            Self::Message(ToClient::NegMsg { subscription, message }) => {
                subscription.as_str().len() + 2 * message.len()
            }
            Self::Message(ToClient::NegErr { subscription, .. }) => subscription.as_str().len(),
            _ => 0,
        };
        Self::OVERHEAD + payload + self.subscription().map_or(0, |id| id.as_str().len())
    }
}

impl SendQueue {
    pub(super) fn new(link: LinkId) -> Self {
        let (queue, withdrawn, bytes, live_bytes, answer_bytes, bursts) = Default::default();
        Self {
            link,
            queue,
            bytes,
            live_bytes,
            answer_bytes,
            bursts,
            withdrawn,
            congested_since: None,
            timer: None,
        }
    }

    pub(super) fn bytes(&self) -> usize {
        self.bytes
    }

    pub(super) fn live_bytes(&self) -> usize {
        self.live_bytes
    }

    pub(super) fn answer_bytes(&self) -> usize {
        self.answer_bytes
    }

    /// What `max_backlog_bytes` bounds.
    pub(super) fn backlog(&self) -> usize {
        self.bytes - self.answer_bytes
    }

    /// What waits here, and what is likely to wait in the driver.
    pub(super) fn weight(&self) -> usize {
        self.bytes + if self.congested_since.is_some() { self.bursts.iter().sum() } else { 0 }
    }

    pub(super) fn congested_since(&self) -> Option<Instant> {
        self.congested_since
    }

    /// Sends one message, or queues it behind whatever waits.
    pub(super) fn send(&mut self, step: &mut Step<'_>, message: ToClient) {
        self.send_entries(step, [Entry::Message(message)]);
    }

    /// Sends some messages, and then live events of a subscription.
    pub(super) fn send_all(
        &mut self,
        step: &mut Step<'_>,
        messages: impl IntoIterator<Item = ToClient>,
        (id, live): (&SubscriptionId, impl IntoIterator<Item = VerifiedEvent>),
    ) {
        let live = live.into_iter().map(|event| Entry::Live(id.clone(), event));
        self.send_entries(step, messages.into_iter().map(Entry::Message).chain(live));
    }

    /// Sends a live event or queues it, and returns whether it has been sent.
    pub(super) fn send_live(
        &mut self,
        step: &mut Step<'_>,
        id: &SubscriptionId,
        event: &VerifiedEvent,
    ) -> bool {
        let may_send = self.may_send(step, 0);
        if may_send {
            let sent = self.write(step, ToClient::event_json(id, event));
            self.note_burst(sent);
        } else {
            self.enqueue(step, Entry::Live(id.clone(), event.clone()));
        }
        may_send
    }

    /// Sends up to a burst, and queues the rest.
    fn send_entries(&mut self, step: &mut Step<'_>, entries: impl IntoIterator<Item = Entry>) {
        let mut sent = 0;
        for entry in entries {
            if self.may_send(step, sent) {
                sent += self.emit(step, entry);
            } else {
                self.enqueue(step, entry);
            }
        }
        self.note_burst(sent);
    }

    /// Whether a burst that has `sent` bytes so far may go on. If not, a timer runs for the next.
    fn may_send(&mut self, step: &mut Step<'_>, sent: usize) -> bool {
        if self.timer.is_none() && (sent >= step.config.burst_bytes || step.has_sent_enough()) {
            self.wake_after(step, Some(PAUSE));
        }
        self.timer.is_none()
    }

    /// Drops what waits for a subscription that the client has closed or replaced.
    pub(super) fn withdraw(&mut self, step: &mut Step<'_>, subscription: &SubscriptionId) {
        if !self.queue.is_empty() {
            *self.withdrawn.entry(subscription.clone()).or_default() += 1;
            self.enqueue(step, Entry::Withdrawn(subscription.clone()));
        }
    }

    pub(super) fn on_congested(&mut self, step: &mut Step<'_>) {
        if self.congested_since.is_none() {
            self.congested_since = Some(step.now.monotonic);
            self.wake_after(step, Some(CONGESTION_TIMEOUT));
        }
    }

    pub(super) fn on_drained(&mut self, step: &mut Step<'_>) {
        self.congested_since = None;
        self.flush(step);
    }

    pub(super) fn on_timer(&mut self, step: &mut Step<'_>) {
        if self.congested_since.is_some() {
            step.too_slow.push(self.link)
        } else {
            self.flush(step)
        }
    }

    pub(super) fn end(mut self, step: &mut Step<'_>) {
        while self.dequeue(step).is_some() {}
        self.wake_after(step, None);
    }

    fn wake_after(&mut self, step: &mut Step<'_>, delay: Option<Duration>) {
        let at = delay.map(|delay| step.now.monotonic + delay);
        step.timers.reset(&mut self.timer, at, Timer::SendQueue(self.link));
    }

    fn enqueue(&mut self, step: &mut Step<'_>, entry: Entry) {
        let had_room = self.backlog() <= step.config.max_backlog_bytes;
        self.bytes += entry.cost();
        match &entry {
            Entry::Live(_, event) => {
                self.live_bytes += event.size();
                step.memory.hold_live(event);
            }
            Entry::Message(ToClient::Event { .. }) => self.answer_bytes += entry.cost(),
            _ => {}
        }
        self.queue.push_back(entry);
        if had_room && self.backlog() > step.config.max_backlog_bytes {
            step.too_slow.push(self.link);
        }
    }

    fn dequeue(&mut self, step: &mut Step<'_>) -> Option<Entry> {
        let entry = self.queue.pop_front()?;
        self.bytes -= entry.cost();
        match &entry {
            Entry::Live(_, event) => {
                self.live_bytes -= event.size();
                step.memory.release_live(event);
            }
            Entry::Message(ToClient::Event { .. }) => self.answer_bytes -= entry.cost(),
            _ => {}
        }
        Some(entry)
    }

    fn flush(&mut self, step: &mut Step<'_>) {
        let (floor, mut sent) = (self.bytes.saturating_sub(step.config.burst_bytes), 0);
        while self.bytes > floor
            && !step.has_sent_enough()
            && let Some(entry) = self.dequeue(step)
        {
            let is_void = entry.subscription().is_some_and(|id| self.withdrawn.contains_key(id));
            match entry {
                Entry::Withdrawn(id) => match self.withdrawn.get_mut(&id) {
                    Some(count @ 2..) => *count -= 1,
                    _ => _ = self.withdrawn.remove(&id),
                },
                _ if is_void => {}
                entry => sent += self.emit(step, entry),
            }
        }
        self.note_burst(sent);
        if self.queue.is_empty() {
            self.queue = VecDeque::new();
        }
        self.wake_after(step, (!self.queue.is_empty()).then_some(PAUSE));
    }

    fn note_burst(&mut self, bytes: usize) {
        if bytes > 0 {
            self.bursts = [self.bursts[1], bytes];
        }
    }

    fn emit(&self, step: &mut Step<'_>, entry: Entry) -> usize {
        let message = match entry {
            Entry::Message(message) => message.to_json(),
            Entry::Live(subscription, event) => ToClient::event_json(&subscription, &event),
            Entry::Withdrawn(_) => unreachable!("it is only ever queued"),
        };
        self.write(step, message)
    }

    fn write(&self, step: &mut Step<'_>, message: String) -> usize {
        let size = message.len();
        step.sent_bytes += size;
        step.out.push(Action::Send { link: self.link, message });
        size
    }

    /// Returns how many timers it runs.
    pub(super) fn check_invariants(&self) -> usize {
        assert_eq!(self.bytes, self.queue.iter().map(Entry::cost).sum::<usize>());
        assert_eq!(self.timer.is_some(), self.congested_since.is_some() || !self.queue.is_empty());
        let markers = self.queue.iter().filter(|entry| matches!(entry, Entry::Withdrawn(_)));
        assert_eq!(markers.count(), self.withdrawn.values().sum::<usize>());
        self.timer.iter().count()
    }
}
