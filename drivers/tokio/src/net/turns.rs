//! Connections take turns, in the order in which they became ready.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Wake, Waker};
use std::time::{Duration, Instant};

use nostr_sansio::LinkId;
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};

/// The line of connections that wait to be polled. Each is in it at most once.
#[derive(Debug)]
pub(crate) struct Turns {
    back: UnboundedSender<LinkId>,
    front: UnboundedReceiver<LinkId>,
}

/// One connection's way into the line.
#[derive(Debug)]
pub(crate) struct Turn(Arc<Place>);

#[derive(Debug)]
struct Place {
    link: LinkId,
    is_waiting: AtomicBool,
    back: UnboundedSender<LinkId>,
}

impl Turns {
    pub(crate) fn new() -> Self {
        let (back, front) = unbounded_channel();
        Self { back, front }
    }

    /// A new connection, which gets a first turn.
    pub(crate) fn join(&self, link: LinkId) -> Turn {
        let place = Place { link, is_waiting: AtomicBool::new(false), back: self.back.clone() };
        let turn = Turn(Arc::new(place));
        turn.ask();
        turn
    }

    /// Whose turn it is. That connection may have been closed since. It is safe to cancel.
    pub(crate) async fn next(&mut self) -> LinkId {
        self.front.recv().await.expect("we hold a sender")
    }
}

impl Turn {
    /// Joins the line, unless it is in it.
    pub(crate) fn ask(&self) {
        self.0.wake_by_ref();
    }

    /// Call it when [`Turns::next`] names this connection, before polling it.
    pub(crate) fn begin(&self) {
        self.0.is_waiting.store(false, Ordering::SeqCst);
    }

    /// What to poll the connection with.
    pub(crate) fn waker(&self) -> Waker {
        Waker::from(self.0.clone())
    }
}

impl Wake for Place {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        if !self.is_waiting.swap(true, Ordering::SeqCst) {
            _ = self.back.send(self.link);
        }
    }
}

/// Keeps a busy loop from starving its thread's other tasks, and the news of other sockets. Tokio's
/// own budget counts operations, and one of ours can check a hundred signatures.
#[derive(Debug)]
pub(crate) struct Pace {
    yielded_at: Instant,
}

impl Pace {
    const SLICE: Duration = Duration::from_millis(2);

    pub(crate) fn new() -> Self {
        Self { yielded_at: Instant::now() }
    }

    pub(crate) async fn keep(&mut self) {
        if self.yielded_at.elapsed() > Self::SLICE {
            // Set first as well, so that a caller who cancels this gets on the next time.
            self.yielded_at = Instant::now();
            tokio::task::yield_now().await;
            self.yielded_at = Instant::now();
        }
    }
}
