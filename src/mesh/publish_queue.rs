//! Waiting out a busy mesh.

use alloc::collections::VecDeque;

use super::action::{Action, PublishError};
use super::input::Input;
use crate::event::VerifiedEvent;
use crate::id::RequestId;

/// Events that wait their turn to be published, so that none ends as [`PublishError::Busy`].
///
/// Give the mesh what [`next_input`](Self::next_input) returns, and pass each of its actions through
/// [`sift`](Self::sift). The queue has no bound of its own: wait for `Published` before you add more.
#[derive(Clone, Debug, Default)]
pub struct PublishQueue {
    waiting: VecDeque<(RequestId, VerifiedEvent)>,
    turn: Turn,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum Turn {
    #[default]
    Ours,
    AwaitsOutcome(RequestId),
    AwaitsReady,
}

impl PublishQueue {
    /// How many events have had no outcome yet.
    pub fn len(&self) -> usize {
        self.waiting.len()
    }

    /// Whether every event has had its outcome.
    pub fn is_empty(&self) -> bool {
        self.waiting.is_empty()
    }

    /// The event whose turn it is.
    pub fn first(&self) -> Option<(RequestId, &VerifiedEvent)> {
        self.waiting.front().map(|(request, event)| (*request, event))
    }

    /// Adds an event behind the others.
    pub fn push(&mut self, request: RequestId, event: VerifiedEvent) {
        self.waiting.push_back((request, event));
    }

    /// Takes back an event that has had no outcome yet.
    pub fn remove(&mut self, request: RequestId) -> Option<VerifiedEvent> {
        let place = self.waiting.iter().position(|(other, _)| *other == request)?;
        self.waiting.remove(place).map(|(_, event)| event)
    }

    /// The next `Publish`, if the mesh may have room for it.
    pub fn next_input(&mut self) -> Option<Input> {
        let (request, event) = self.waiting.front().filter(|_| self.turn == Turn::Ours)?.clone();
        self.turn = Turn::AwaitsOutcome(request);
        Some(Input::Publish { request, event })
    }

    /// Gives every action back, but for a `Busy` in answer to [`next_input`](Self::next_input).
    pub fn sift(&mut self, action: Action) -> Option<Action> {
        match (&action, self.turn) {
            (Action::Ready, Turn::AwaitsReady) => self.turn = Turn::Ours,
            (Action::Published { request, result }, Turn::AwaitsOutcome(ours))
                if *request == ours =>
            {
                if *result == Err(PublishError::Busy) {
                    self.turn = Turn::AwaitsReady;
                    return None;
                }
                self.turn = Turn::Ours;
                self.remove(ours);
            }
            _ => {}
        }
        Some(action)
    }
}
