//! Tells the operator of a node that has joined what the network does not do for it.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use nostr_sansio::VerifiedEvent;
use nostr_sansio::mesh::{Action, Mesh};
use nostr_sansio_tokio::{Joined, Throttle};
use tracing::{info, warn};

/// Links take a moment to follow a subscription or a publish, and that is not worth a warning.
const GRACE: Duration = Duration::from_secs(5);
const MAX_WAITING: usize = 1_024;

#[derive(Debug, Default)]
pub struct Reach {
    /// When to say that the filters are not covered, unless they are by then.
    warn_at: Option<Instant>,
    /// The event whose outcome the mesh has yet to give.
    publishing: Option<VerifiedEvent>,
    /// The published events that no neighbour has subscribed to, and until when one may.
    waiting: VecDeque<(Instant, VerifiedEvent)>,
    unheard: u64,
    throttle: Throttle,
}

impl Reach {
    pub fn expect(&mut self, event: &VerifiedEvent) {
        self.publishing = Some(event.clone());
    }

    pub fn observe(&mut self, mesh: &Mesh, action: &Action) {
        let is_unheard = |event: &_| mesh.subscriptions().interested_peers(event).is_empty();
        match action {
            Action::Coverage { is_covered: true, .. } => {
                self.warn_at = None;
                if self.throttle.allows() {
                    info!("covered: the links bring all that this node subscribes to");
                }
            }
            Action::Coverage { .. } => self.warn_at = Some(Instant::now() + GRACE),
            Action::Published { result, .. } => {
                let event = self.publishing.take().filter(|e| result.is_ok() && is_unheard(e));
                self.waiting.extend(event.map(|event| (Instant::now() + GRACE, event)));
                self.warn();
            }
            Action::PeerSubscribed { .. } => self.waiting.retain(|(_, event)| is_unheard(event)),
            _ => {}
        }
    }

    /// Waits until a warning is due, and gives it. It is safe to cancel.
    pub async fn watch(&mut self) {
        match self.warn_at.into_iter().chain(self.waiting.front().map(|(at, _)| *at)).min() {
            Some(at) => tokio::time::sleep_until(at.into()).await,
            None => std::future::pending().await,
        }
        self.warn();
    }

    fn warn(&mut self) {
        let now = Instant::now();
        if self.warn_at.take_if(|at| *at <= now).is_some() {
            warn!("not covered: no neighbour carries some of what this node subscribes to");
        }
        while let Some((at, event)) = self.waiting.front()
            && (*at <= now || self.waiting.len() > MAX_WAITING)
        {
            if self.throttle.allows() {
                warn!("event {} has reached nobody: no neighbour carries or wants it", event.id());
            }
            self.unheard += 1;
            self.waiting.pop_front();
        }
    }

    pub fn log_summary(&self, joined: &Joined) {
        let (traffic, unheard) = (joined.traffic(), self.unheard + self.waiting.len() as u64);
        info!("  sockets    {} bytes in, {} out", traffic.bytes_read, traffic.bytes_written);
        info!("  unheard    {unheard} events reached nobody when they were published");
    }
}
