//! A relay's part in the [downloads](super::downloads) that relays share.

use alloc::vec::Vec;

use super::relay::Relay;
use super::retries::Asker;
use super::step::Step;
use crate::event::VerifiedEvent;
use crate::id::RequestId;

impl Relay {
    /// What a relay shows to an account must not pass for what another shows to anyone.
    pub(super) fn may_share(&self) -> bool {
        self.auth.successes() == 0 && !self.auth.is_under_way()
    }

    /// Readies a reading's next page of listed events. Returns whether it has to wait for other relays.
    pub(super) fn plan_downloads(&mut self, step: &mut Step<'_>, request: RequestId) -> bool {
        let (now, may_share) = (step.now.monotonic, self.may_share());
        let Some(reading) = self.reads.get_mut(request) else { return false };
        // A page at a time leaves the rest to whichever relay is quickest.
        let pages = if step.downloads.is_on { 1 } else { usize::MAX };
        let (at_hand, wait) =
            reading.plan_downloads(pages, |id| step.downloads.way_to(now, id, may_share));
        for event in at_hand {
            self.take_shared(step, request, &event);
        }
        if wait.is_some() {
            self.reads.set_aside(request);
            self.retries.wait_until(Asker::Read(request), wait);
        }
        wait.is_some()
    }

    /// Another reading has downloaded this event.
    pub(super) fn on_shared(&mut self, step: &mut Step<'_>, event: &VerifiedEvent) {
        let owing = self.reads.iter().filter(|(_, reading)| reading.is_owed(&event.id()));
        for request in Vec::from_iter(owing.map(|(request, _)| request)) {
            self.take_shared(step, request, event);
            if self.reads.get(request).is_some_and(|reading| reading.has_waited_enough()) {
                self.retries.wait_until(Asker::Read(request), None);
                self.read_again(step, request);
                self.settle(step);
            }
        }
    }

    fn take_shared(&mut self, step: &mut Step<'_>, request: RequestId, event: &VerifiedEvent) {
        let reading = self.reads.get_mut(request);
        if reading.is_some_and(|reading| reading.on_shared(event, step.now.unix) == Some(true)) {
            self.deliver_stored(step, request, event.clone());
        }
    }
}
