//! The thread that follows the log, and tells subscriptions whether it can.

use std::collections::BTreeSet;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use nostr_sansio::router::{Answer, AttemptId};
use nostr_sansio::{Excerpt, SourceId};
use tokio::sync::Notify;
use tokio::time::timeout;

use crate::changes::{self, Change, Place};
use crate::connection::Connection;
use crate::error::Result;
use crate::shared::Shared;

/// It looks this often without being woken, which shows a server that has frozen.
const LOOK_EVERY: Duration = Duration::from_secs(2);
const RECONNECT_AFTER: Duration = Duration::from_millis(250);

#[derive(Default)]
pub(crate) struct Follower {
    state: Mutex<State>,
    stopped: Condvar,
    woken: Arc<Notify>,
}

#[derive(Default)]
struct State {
    subscriptions: BTreeSet<AttemptId>,
    /// Why the log cannot be read, until it has been read to its end again.
    outage: Option<Excerpt>,
    is_stopped: bool,
}

impl Follower {
    pub(crate) fn subscribe(&self, shared: &Shared, attempt: AttemptId) {
        let mut state = self.state();
        state.subscriptions.insert(attempt);
        shared.answer(match state.outage.clone() {
            Some(reason) => Answer::Suspended { attempt, reason },
            None => Answer::Subscribed { attempt },
        });
    }

    pub(crate) fn cancel(&self, attempt: AttemptId) {
        self.state().subscriptions.remove(&attempt);
    }

    pub(crate) fn stop(&self) {
        self.state().is_stopped = true;
        self.stopped.notify_all();
        self.woken.notify_one();
    }

    /// The life of the thread.
    pub(crate) fn run(&self, shared: &Shared, source: SourceId, mut place: Place) {
        while let Err(error) = self.follow(shared, source, &mut place) {
            let mut state = self.state();
            if state.outage.is_none() {
                tracing::warn!("the database is away: {error}");
                let reason = state.outage.insert(Excerpt::new(error)).clone();
                for &attempt in &state.subscriptions {
                    shared.answer(Answer::Suspended { attempt, reason: reason.clone() });
                }
            }
            let waited =
                self.stopped.wait_timeout_while(state, RECONNECT_AFTER, |it| !it.is_stopped);
            if waited.unwrap_or_else(PoisonError::into_inner).0.is_stopped {
                return;
            }
        }
    }

    /// Returns once it is stopped, or the connection has failed.
    fn follow(&self, shared: &Shared, source: SourceId, place: &mut Place) -> Result<()> {
        let connection = Connection::open(&shared.address, self.woken.clone())?;
        shared.owner.hold(&connection)?;
        connection.run_script(changes::LISTEN)?;
        while !self.state().is_stopped {
            let Some(changes) = changes::after(&connection, shared.store.codec, *place)? else {
                let newest = Place::newest(&connection)?;
                shared.moderation.send_all(&connection)?;
                *place = newest;
                tracing::warn!("live events were missed: the database's log has lost our place");
                self.resume(shared, true);
                continue;
            };
            let is_last = changes.len() < changes::PAGE;
            for (next, change) in changes {
                match change {
                    Change::Event(event, mark) => {
                        shared.answer(Answer::Stored { source, event, mark })
                    }
                    Change::Moderation => shared.moderation.send_new(&connection)?,
                    Change::Gone => {}
                }
                *place = next;
            }
            if is_last {
                self.resume(shared, false);
                _ = connection.block_on(async { timeout(LOOK_EVERY, self.woken.notified()).await });
            }
        }
        // The server would notice the end a moment too late for a node that starts at once.
        shared.owner.release(&connection)
    }

    fn resume(&self, shared: &Shared, has_lost_events: bool) {
        let mut state = self.state();
        let was_away = state.outage.take().is_some();
        if was_away {
            tracing::info!("the database is back");
        }
        for &attempt in &state.subscriptions {
            if has_lost_events {
                shared.answer(Answer::Lagged { attempt });
            } else if was_away {
                shared.answer(Answer::Subscribed { attempt });
            }
        }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
