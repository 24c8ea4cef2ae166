//! Waiting out a busy mesh.

use alloc::collections::{BTreeMap, VecDeque};

use nostr::key::PublicKey;

use super::action::{Action, PublishError};
use super::input::Input;
use crate::event::VerifiedEvent;
use crate::id::RequestId;

/// Events that wait their turn to be published, so that none ends as [`PublishError::Busy`].
///
/// Give the mesh what [`next_input`](Self::next_input) returns, and pass each of its actions through
/// [`sift`](Self::sift). The queue has no bound of its own: wait for `Published` before you add more.
///
/// One author's events keep their order. Another's may pass them, since a mesh that is busy for a
/// flood still takes light events.
#[derive(Clone, Debug, Default)]
pub struct PublishQueue {
    untried: VecDeque<Entry>,
    /// Those that were told `Busy`, and their authors' later ones.
    waiting: VecDeque<Entry>,
    waiting_by_author: BTreeMap<PublicKey, usize>,
    /// Whether `Ready` has come since the last `Busy`.
    may_retry: bool,
    /// The `Publish` whose outcome is awaited.
    offered: Option<RequestId>,
}

type Entry = (RequestId, VerifiedEvent);

impl PublishQueue {
    /// How many events have had no outcome yet.
    pub fn len(&self) -> usize {
        self.untried.len() + self.waiting.len()
    }

    /// Whether every event has had its outcome.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Adds an event behind its author's others.
    pub fn push(&mut self, request: RequestId, event: VerifiedEvent) {
        self.untried.push_back((request, event));
    }

    /// Takes back an event that has had no outcome yet.
    pub fn remove(&mut self, request: RequestId) -> Option<VerifiedEvent> {
        if let Some(event) = take(&mut self.untried, request) {
            return Some(event);
        }
        let event = take(&mut self.waiting, request)?;
        let count = self.waiting_by_author.get_mut(&event.author()).expect("`wait` counted it");
        *count -= 1;
        if *count == 0 {
            self.waiting_by_author.remove(&event.author());
        }
        Some(event)
    }

    /// The next `Publish`, if the mesh may have room for it.
    pub fn next_input(&mut self) -> Option<Input> {
        if self.offered.is_some() {
            return None;
        }
        while let Some((_, event)) = self.untried.front()
            && self.waiting_by_author.contains_key(&event.author())
        {
            self.wait();
        }
        let retry = self.waiting.front().filter(|_| self.may_retry);
        let (request, event) = retry.or(self.untried.front())?.clone();
        self.offered = Some(request);
        Some(Input::Publish { request, event })
    }

    /// Gives every action back, but for a `Busy` in answer to [`next_input`](Self::next_input).
    pub fn sift(&mut self, action: Action) -> Option<Action> {
        match &action {
            Action::Ready => self.may_retry = true,
            Action::Published { request, result } if self.offered == Some(*request) => {
                self.offered = None;
                if *result == Err(PublishError::Busy) {
                    self.may_retry = false;
                    if self.untried.front().is_some_and(|(first, _)| first == request) {
                        self.wait();
                    }
                    return None;
                }
                self.remove(*request);
            }
            _ => {}
        }
        Some(action)
    }

    /// The event that the mesh is being offered under `request`.
    pub fn offered(&self, request: RequestId) -> Option<&VerifiedEvent> {
        let mut firsts = self.waiting.front().into_iter().chain(self.untried.front());
        firsts.find(|(first, _)| *first == request).map(|(_, event)| event)
    }

    /// Moves the first untried event behind those that wait.
    fn wait(&mut self) {
        if let Some((request, event)) = self.untried.pop_front() {
            *self.waiting_by_author.entry(event.author()).or_default() += 1;
            self.waiting.push_back((request, event));
        }
    }
}

fn take(entries: &mut VecDeque<Entry>, request: RequestId) -> Option<VerifiedEvent> {
    let place = entries.iter().position(|(other, _)| *other == request)?;
    entries.remove(place).map(|(_, event)| event)
}
