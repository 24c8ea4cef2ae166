//! What the node tells its operator on standard error.

use std::fmt::Arguments;
use std::time::{Duration, Instant};

use nostr_sansio::mesh::{Action, Mesh};

use crate::publisher::Publisher;
use crate::tcp::Links;

/// A hostile peer can cause a warning with every record, so only so many are printed.
const WARNINGS_PER_SECOND: u32 = 20;

#[derive(Default)]
pub struct Report {
    delivered: u64,
    timeouts: u64,
    offences: u64,
    missed: usize,
    /// When the current second began, and its warnings so far.
    warned: Option<(Instant, u32)>,
}

impl Report {
    pub fn observe(&mut self, action: &Action) {
        match action {
            Action::Deliver { .. } => self.delivered += 1,
            Action::TimedOut { .. } => self.timeouts += 1,
            Action::Misbehaved { peer, offence, .. } => {
                self.offences += 1;
                self.warn(format_args!("peer {peer}: charged with {offence}"));
            }
            Action::Gap { peer, events, cause, .. } => {
                self.missed += events;
                self.warn(format_args!("peer {peer}: {events} event(s) {cause}"));
            }
            Action::PeerSubscribed { peer, result: Ok(()), .. } => {
                self.warn(format_args!("peer {peer}: subscribed"));
            }
            Action::PeerSubscribed { peer, result: Err(error), .. } => {
                self.warn(format_args!("peer {peer}: subscription refused: {error}"));
            }
            _ => {}
        }
    }

    pub fn print_summary(&self, publisher: &Publisher, links: &Links, mesh: &Mesh) {
        let Self { delivered, timeouts, offences, missed, .. } = self;
        let state = mesh.retained_state();
        eprintln!("summary:");
        eprintln!("  delivered  {delivered} events");
        eprintln!("  published  {} events, {} refused", publisher.published, publisher.refused);
        eprintln!("  traffic    {} bytes in, {} out", links.bytes_read, links.bytes_written);
        eprintln!(
            "  peers      {} connected, {offences} offences, {timeouts} timeouts",
            state.links
        );
        eprintln!("  gaps       {missed} events");
        eprintln!(
            "  cache      {} events, {} bytes",
            state.cached_events, state.cached_event_bytes
        );
    }

    fn warn(&mut self, message: Arguments<'_>) {
        let current = self.warned.filter(|(since, _)| since.elapsed() < Duration::from_secs(1));
        let (since, count) = current.unwrap_or((Instant::now(), 0));
        self.warned = Some((since, count + 1));
        match count {
            ..WARNINGS_PER_SECOND => eprintln!("{message}"),
            WARNINGS_PER_SECOND => eprintln!("(further messages of this second are only counted)"),
            _ => {}
        }
    }
}
