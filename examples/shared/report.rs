//! What a mesh node tells its operator.

use std::fmt::Arguments;

use nostr_sansio::mesh::{Action, Mesh};
use nostr_sansio_tokio::{Throttle, Traffic};
use tracing::info;

use crate::publisher::Publisher;

#[derive(Debug, Default)]
pub struct Report {
    delivered: u64,
    timeouts: u64,
    offences: u64,
    missed: usize,
    throttle: Throttle,
}

impl Report {
    pub fn observe(&mut self, action: &Action) {
        match action {
            Action::Deliver { .. } => self.delivered += 1,
            Action::TimedOut { .. } => self.timeouts += 1,
            Action::Misbehaved { peer, offence, .. } => {
                self.offences += 1;
                self.log(format_args!("peer {peer}: charged with {offence}"));
            }
            Action::Gap { peer, events, cause, .. } => {
                self.missed += events;
                self.log(format_args!("peer {peer}: {events} event(s) {cause}"));
            }
            Action::PeerSubscribed { peer, result: Ok(()), .. } => {
                self.log(format_args!("peer {peer}: subscribed"));
            }
            Action::PeerSubscribed { peer, result: Err(error), .. } => {
                self.log(format_args!("peer {peer}: subscription refused: {error}"));
            }
            Action::Refused { peer, .. } => {
                self.log(format_args!("peer {peer}: has refused our subscription"));
            }
            _ => {}
        }
    }

    pub fn log_summary(&self, publisher: &Publisher, traffic: Traffic, mesh: &Mesh) {
        let Self { delivered, timeouts, offences, missed, .. } = self;
        let state = mesh.retained_state();
        info!("summary:");
        info!("  delivered  {delivered} events");
        info!("  published  {} events, {} refused", publisher.published, publisher.refused);
        info!("  traffic    {} bytes in, {} out", traffic.bytes_read, traffic.bytes_written);
        info!("  peers      {} connected, {offences} offences, {timeouts} timeouts", state.links);
        info!("  gaps       {missed} events");
        info!("  cache      {} events, {} bytes", state.cached_events, state.cached_event_bytes);
    }

    fn log(&self, message: Arguments<'_>) {
        if self.throttle.allows() {
            info!("{message}");
        }
    }
}
