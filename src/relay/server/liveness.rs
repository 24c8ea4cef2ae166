//! Connections that are quiet, and messages that do not finish arriving.

use alloc::collections::BTreeMap;
use alloc::vec::Vec;
use core::time::Duration;

use super::api::{Action, DisconnectReason};
use crate::bounded::{Timers, Unfinished};
use crate::id::LinkId;
use crate::time::{Instant, earliest};

/// Under the minute after which many proxies close a quiet connection.
const PING_AFTER: Duration = Duration::from_secs(50);

#[derive(Clone, Debug, Default)]
pub(super) struct Liveness {
    clients: BTreeMap<LinkId, Activity>,
    timers: Timers<LinkId>,
    unfinished: Unfinished,
}

#[derive(Clone, Copy, Debug)]
struct Activity {
    /// When the client was last heard or pinged.
    last: Instant,
    timer: Option<Instant>,
}

impl Liveness {
    pub(super) fn next_deadline(&self) -> Option<Instant> {
        earliest([self.timers.next(), self.unfinished.next_deadline()])
    }

    pub(super) fn insert(&mut self, now: Instant, link: LinkId) {
        let mut activity = Activity { last: now, timer: None };
        self.timers.reset(&mut activity.timer, Some(now + PING_AFTER), link);
        self.clients.insert(link, activity);
    }

    pub(super) fn remove(&mut self, link: LinkId) {
        self.unfinished.forget(link);
        if let Some(mut activity) = self.clients.remove(&link) {
            self.timers.reset(&mut activity.timer, None, link);
        }
    }

    /// The timer is left alone, and finds out for itself, which keeps this cheap.
    pub(super) fn on_heard(&mut self, now: Instant, link: LinkId) {
        self.clients.entry(link).and_modify(|activity| activity.last = now);
    }

    /// Returns the clients to close.
    pub(super) fn on_arriving(
        &mut self,
        now: Instant,
        link: LinkId,
        (read, held): (usize, usize),
    ) -> Vec<(LinkId, DisconnectReason)> {
        if self.clients.contains_key(&link) {
            self.on_heard(now, link);
            self.unfinished.note(now, link, read, held);
        }
        let excess = core::iter::from_fn(|| self.unfinished.next_excess());
        excess.map(|link| (link, DisconnectReason::Overloaded)).collect()
    }

    /// Returns the clients to close.
    pub(super) fn tick(
        &mut self,
        now: Instant,
        out: &mut Vec<Action>,
    ) -> Vec<(LinkId, DisconnectReason)> {
        while let Some(link) = self.timers.pop_due(now) {
            let activity = self.clients.get_mut(&link).expect("a timer ends with its client");
            if activity.last + PING_AFTER <= now {
                activity.last = now;
                out.push(Action::Ping { link });
            }
            activity.timer = None;
            self.timers.reset(
                &mut activity.timer,
                Some((activity.last + PING_AFTER).kept_after(now)),
                link,
            );
        }
        let overdue = self.unfinished.overdue(now, 1).into_iter();
        overdue.map(|link| (link, DisconnectReason::Overdue)).collect()
    }
}
