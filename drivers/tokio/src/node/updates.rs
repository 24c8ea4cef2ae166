//! The channel from the node's task to a subscription's reader.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::{Context, Poll, Waker};

use nostr_sansio::Timestamp;
pub use nostr_sansio::provider::Update;
use nostr_sansio::provider::UpdateQueue;

pub(super) fn channel() -> (Sender, Receiver) {
    let shared = Arc::<Mutex<Shared>>::default();
    (Sender(shared.clone()), Receiver(shared))
}

/// Dropping it ends the subscription's stream, after what is queued.
#[derive(Debug)]
pub(super) struct Sender(Arc<Mutex<Shared>>);

#[derive(Debug)]
pub(super) struct Receiver(Arc<Mutex<Shared>>);

#[derive(Debug, Default)]
struct Shared {
    updates: UpdateQueue,
    reader: Option<Waker>,
    is_closed: bool,
}

impl Sender {
    pub(super) fn send(&self, update: Update) {
        let mut shared = lock(&self.0);
        shared.updates.push(update, Timestamp::now);
        shared.wake_reader();
    }

    /// Returns whether the feed is to be paused now.
    pub(super) fn take_pause(&self) -> bool {
        lock(&self.0).updates.take_pause()
    }
}

impl Drop for Sender {
    fn drop(&mut self) {
        let mut shared = lock(&self.0);
        shared.is_closed = true;
        shared.wake_reader();
    }
}

impl Receiver {
    /// Returns whether the feed is to go on now.
    pub(super) fn take_resume(&self) -> bool {
        lock(&self.0).updates.take_resume()
    }

    pub(super) fn poll(&self, context: &Context<'_>) -> Poll<Option<Update>> {
        let mut shared = lock(&self.0);
        let update = shared.updates.pop();
        if update.is_some() || shared.is_closed {
            return Poll::Ready(update);
        }
        shared.reader = Some(context.waker().clone());
        Poll::Pending
    }
}

impl Shared {
    fn wake_reader(&mut self) {
        if let Some(reader) = self.reader.take() {
            reader.wake();
        }
    }
}

fn lock(shared: &Mutex<Shared>) -> MutexGuard<'_, Shared> {
    shared.lock().unwrap_or_else(PoisonError::into_inner)
}
