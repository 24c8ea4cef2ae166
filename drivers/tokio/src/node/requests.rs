//! The application's open requests, and the way of each outcome to whoever waits for it.

use std::collections::HashMap;

use nostr_sansio::outbox::{self, End, Entry};
use nostr_sansio::provider::Action;
use nostr_sansio::router::Refusal;
use nostr_sansio::{EventId, RequestId};
use tokio::sync::oneshot;

use super::command::Asker;
use super::updates::Update;

#[derive(Default)]
pub(super) struct Requests {
    askers: HashMap<RequestId, Asker>,
    /// Those who wait for an event to leave the outbox.
    watchers: HashMap<EventId, Vec<Watcher>>,
    /// The feeds that have had updates since their readers were last looked at.
    updated: Vec<RequestId>,
}

type Watcher = oneshot::Sender<Option<(Entry, End)>>;

impl Requests {
    pub(super) fn open(&mut self, request: RequestId, asker: Asker) {
        self.askers.insert(request, asker);
    }

    pub(super) fn watch(&mut self, event: EventId, watcher: Watcher) {
        let watchers = self.watchers.entry(event).or_default();
        watchers.retain(|earlier| !earlier.is_closed());
        watchers.push(watcher);
    }

    /// Returns whether it was open.
    pub(super) fn close(&mut self, request: RequestId) -> bool {
        self.askers.remove(&request).is_some()
    }

    /// All but the publishes.
    pub(super) fn readers(&self) -> Vec<RequestId> {
        let readers = self.askers.iter().filter(|(_, asker)| !matches!(asker, Asker::Publish(_)));
        readers.map(|(request, _)| *request).collect()
    }

    /// Takes the actions that answer a request, and gives back any other.
    pub(super) fn answer(&mut self, action: Action) -> Option<Action> {
        let action = match Update::from_action(action) {
            Ok((request, update)) => {
                self.update(request, update);
                return None;
            }
            Err(action) => action,
        };
        match action {
            Action::LookupDone { request, lookup, .. } => {
                if let Some(Asker::Lookup(reply)) = self.askers.remove(&request) {
                    _ = reply.send(Ok(lookup));
                }
            }
            Action::CountDone { request, report, .. } => {
                if let Some(Asker::Count(reply)) = self.askers.remove(&request) {
                    _ = reply.send(Ok(report));
                }
            }
            Action::PublishDone { request, report, .. } => {
                if let Some(Asker::Publish(reply)) = self.askers.remove(&request) {
                    _ = reply.send(Ok(report));
                }
            }
            Action::SyncDone { request, report, .. } => {
                if let Some(Asker::Sync(reply)) = self.askers.remove(&request) {
                    _ = reply.send(Ok(report));
                }
            }
            Action::Outbox(outbox::Action::Done { ref entry, end, .. }) => {
                let watchers = self.watchers.remove(&entry.event.id()).unwrap_or_default();
                for watcher in watchers {
                    _ = watcher.send(Some((entry.clone(), end)));
                }
                return Some(action);
            }
            other => return Some(other),
        }
        None
    }

    /// The next feed whose reader has fallen behind.
    pub(super) fn pop_behind(&mut self) -> Option<RequestId> {
        std::iter::from_fn(|| self.updated.pop()).find(|request| {
            matches!(self.askers.get(request), Some(Asker::Subscription(it)) if it.take_pause())
        })
    }

    fn update(&mut self, request: RequestId, update: Update) {
        if let Some(Asker::Subscription(updates)) = self.askers.get(&request) {
            let is_last = update.is_last();
            updates.send(update);
            if is_last {
                self.askers.remove(&request);
            } else if self.updated.last() != Some(&request) {
                self.updated.push(request);
            }
        } else if let Update::Refused { reason, .. } = update {
            self.refuse(request, reason);
        } else if let Update::CaughtUp { report, .. } = update
            && let Some(Asker::Query(reply)) = self.askers.remove(&request)
        {
            _ = reply.send(Ok(report));
        }
    }

    fn refuse(&mut self, request: RequestId, reason: Refusal) {
        match self.askers.remove(&request) {
            Some(Asker::Publish(reply)) => _ = reply.send(Err(reason)),
            Some(Asker::Query(reply)) => _ = reply.send(Err(reason)),
            Some(Asker::Lookup(reply)) => _ = reply.send(Err(reason)),
            Some(Asker::Count(reply)) => _ = reply.send(Err(reason)),
            Some(Asker::Sync(reply)) => _ = reply.send(Err(reason)),
            Some(Asker::Subscription(_)) | None => {}
        }
    }
}
