//! The application's open requests, and the way of each outcome to whoever waits for it.

use std::collections::HashMap;

use nostr_sansio::RequestId;
use nostr_sansio::provider::Action;
use nostr_sansio::router::Refusal;

use super::command::Asker;
use super::updates::Update;

#[derive(Default)]
pub(super) struct Requests {
    askers: HashMap<RequestId, Asker>,
}

impl Requests {
    pub(super) fn open(&mut self, request: RequestId, asker: Asker) {
        self.askers.insert(request, asker);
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

    pub(super) fn is_empty(&self) -> bool {
        self.askers.is_empty()
    }

    /// Takes the actions that answer a request, and gives back any other.
    pub(super) fn answer(&mut self, action: Action) -> Option<Action> {
        match action {
            Action::Deliver { request, event, from, .. } => {
                self.update(request, Update::Event { event, source: from.source });
            }
            Action::Status { request, source, status, overall, reason, .. } => {
                self.update(request, Update::Status { source, status, overall, reason });
            }
            Action::Gap { request, source, since, .. } => {
                self.update(request, Update::Gap { source, since });
            }
            Action::QueryDone { request, report, .. } => {
                if let Some(Asker::Subscription(updates)) = self.askers.get(&request) {
                    updates.send_history(report);
                } else if let Some(Asker::Query(reply)) = self.askers.remove(&request) {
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
            Action::Refused { request, reason, .. } => self.refuse(request, reason),
            other => return Some(other),
        }
        None
    }

    fn update(&self, request: RequestId, update: Update) {
        if let Some(Asker::Subscription(updates)) = self.askers.get(&request) {
            updates.send(update);
        }
    }

    fn refuse(&mut self, request: RequestId, reason: Refusal) {
        match self.askers.remove(&request) {
            Some(Asker::Publish(reply)) => _ = reply.send(Err(reason)),
            Some(Asker::Query(reply)) => _ = reply.send(Err(reason)),
            Some(Asker::Sync(reply)) => _ = reply.send(Err(reason)),
            Some(Asker::Subscription(updates)) => updates.send(Update::Refused(reason)),
            None => {}
        }
    }
}
