//! Both ends of a NIP-01 link: [`client`] talks to relays, and [`server`] talks to clients.

pub mod client;
pub mod server;

use nostr::event::Kind;

use crate::event::VerifiedEvent;

/// Whether an event may be passed on. An `AUTH` event (NIP-42) is for one relay alone, and only its
/// author may publish a protected one (NIP-70).
pub(crate) fn may_forward(event: &VerifiedEvent) -> bool {
    event.kind() != Kind::Authentication && !event.is_protected()
}
