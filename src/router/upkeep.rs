//! What a router does of its own accord: when time has passed, when its sources have changed, and
//! when all else is followed up.

use super::gate::Arrival;
use super::lists::Lists;
use super::parts::{Parts, Session};
use crate::id::SourceId;
use crate::{nip65, outbox};

impl Session<'_> {
    /// Timers run only here, so that the answers which a late driver has at hand beat their deadlines.
    pub(crate) fn tick(&mut self) {
        while let Some(attempt) = self.step.attempts.pop_due(self.step.now.monotonic) {
            self.on_deadline(attempt);
            self.take_passed();
        }
        // Those who wait for jobs go last, so that an outcome which is due beats their deadlines.
        self.follow_up();
        let Self { parts, step, .. } = self;
        if let Some(Lists { directory, reading, visits }) = &mut parts.lists {
            reading.tell(step, nip65::Input::Tick);
            visits.tick(step, &mut parts.jobs, directory);
        }
        if let Some(posts) = &mut parts.posts {
            posts.tick(step);
        }
        parts.feeds.tick(step, &mut parts.jobs);
        for (source, event) in parts.feeds.take_due() {
            self.hear(source, event, Arrival::Due);
        }
    }

    /// An attempt to connect to a relay has worked or failed.
    pub(crate) fn on_dialled(&mut self, relay: SourceId, is_up: bool) {
        let Self { parts, step, .. } = self;
        if let Some(posts) = &mut parts.posts {
            posts.on_dialled(step, Some(relay), is_up);
        }
    }

    pub(crate) fn on_network_up(&mut self) {
        let Self { parts, step, .. } = self;
        if let Some(posts) = &mut parts.posts {
            posts.on_dialled(step, None, true);
        }
        if let Some(lists) = &mut parts.lists {
            lists.reading.tell(step, nip65::Input::NetworkUp);
        }
    }

    /// A source has come up without a word to its subscriptions, as a mesh does with its first link.
    pub(crate) fn read_again(&mut self, source: SourceId) {
        self.parts.feeds.read_again(&mut self.step, &mut self.parts.jobs, source);
    }

    pub(super) fn on_new_policy(&mut self, is_looser: bool) {
        self.parts.feeds.on_new_policy(&mut self.step, &mut self.parts.jobs, is_looser);
    }

    /// A relay may now show what it has refused.
    pub(super) fn ask_anew(&mut self, relay: SourceId) {
        self.parts.feeds.ask_anew(&mut self.step, &mut self.parts.jobs, relay);
    }

    /// Relays may now take what they have refused for want of `AUTH`.
    pub(super) fn retry_outbox(&mut self) {
        if let Some(posts) = &mut self.parts.posts {
            posts.tell(&self.step, outbox::Input::RetryRefused);
        }
    }

    /// Every request leaves the sources that it may no longer use. Unless the change is only of a
    /// relay that a list names, subscriptions and the outbox then look for others.
    pub(super) fn reroute(&mut self, is_listed: bool) {
        let Self { parts, step, known } = self;
        parts.feeds.reroute(step, &mut parts.jobs, !is_listed);
        parts.jobs.reroute(step);
        parts.gate.reroute(step, *known);
        if !is_listed && let Some(lists) = &mut parts.lists {
            lists.reading.on_rerouted();
        }
        self.take_passed();
    }

    pub(super) fn on_source_changed(&mut self, source: SourceId) {
        let is_listed = self.step.setup.is_listed(source);
        self.reroute(is_listed);
        self.on_dialled(source, true);
        if let Some(posts) = self.parts.posts.as_mut()
            && !is_listed
        {
            posts.on_relays_changed(&self.step);
        }
    }

    /// Whether all that has been set off so far has been followed up.
    pub(super) fn is_idle(&self) -> bool {
        let Self { parts, step, .. } = self;
        step.is_idle()
            && !parts.feeds.has_news()
            && parts.posts.as_ref().is_none_or(|it| it.is_idle())
    }

    /// Gives outbox routing what the feeds have found, and the feeds and the outbox what it makes of that.
    pub(super) fn follow_lists(&mut self) {
        let Self { parts: Parts { lists, posts, feeds, jobs, temporary_relays, .. }, step, .. } =
            self;
        let (Some(Lists { directory, reading, visits }), Some(posts)) = (lists, posts) else {
            return;
        };
        for (feed, news) in feeds.take_news() {
            directory.on_news(step.setup, feed, &news);
            reading.on_news(step, &news);
        }
        let changes = directory.take_changes();
        reading.on_idle(step, (directory, &changes), feeds, temporary_relays);
        posts.follow_lists(step, jobs, (directory, &changes), temporary_relays);
        visits.on_idle(step, (jobs, directory, temporary_relays), &changes);
        directory.on_idle(step, jobs, feeds);
    }

    /// Each stage waits until those before it are followed up, so a feed sees the routes as they will
    /// stay, and an index is asked to vet only once it has been given the last events that passed.
    /// Returns whether a query has got further, so that there may be more to do.
    pub(super) fn finish_settling(&mut self) -> bool {
        let Self { parts, step, .. } = self;
        let has_asked =
            parts.lists.as_mut().is_some_and(|it| it.visits.ask_acquired(step, &mut parts.jobs));
        if let Some(posts) = &mut parts.posts {
            posts.write_to_acquired(step, &mut parts.jobs);
        }
        for order in parts.publishes.take_waiting() {
            self.start_publish(order);
        }
        if self.is_idle() {
            self.parts.feeds.on_idle(&mut self.step, &mut self.parts.jobs);
        }
        if self.is_idle()
            && let Some(posts) = &mut self.parts.posts
        {
            posts.give_turns(
                &mut self.step,
                &mut self.parts.jobs,
                &mut self.parts.temporary_relays,
            );
        }
        while self.is_idle() && self.parts.gate.needs_a_vet() {
            self.parts.gate.vet(&mut self.step, self.known);
            self.take_passed();
        }
        has_asked
    }
}
