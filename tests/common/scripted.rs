//! The simulator's relay, with one client.

use nostr_sansio::filter::standard_order;
pub use nostr_sansio::sim::clients::{Eose, Guard, Habits, Negentropy as Sync, Relay};
use nostr_sansio::{Filter, LinkId, VerifiedEvent};

/// Only those who have authenticated may read it, if the relay guards anything.
pub const SECRET: u16 = 4;
pub const WRAP: u16 = 1059;
/// Every relay refuses a filter or an event with this kind.
pub const BANNED: u16 = 666;
/// The relay's name for each connection in turn.
pub const CLIENT: LinkId = LinkId(0);

pub fn habits(adjust: impl FnOnce(&mut Habits)) -> Habits {
    let mut habits = Habits::default();
    adjust(&mut habits);
    habits
}

pub fn relay(mut habits: Habits) -> Relay {
    habits.banned_kinds.push(BANNED.into());
    Relay::new(habits)
}

pub fn newest_first(mut events: Vec<VerifiedEvent>) -> Vec<VerifiedEvent> {
    events.sort_by(standard_order);
    events
}

/// What a relay with no habits would find among the events.
pub fn scan(events: &[VerifiedEvent], filter: &Filter) -> Vec<VerifiedEvent> {
    let mut relay = Relay::default();
    relay.stored = events.into();
    relay.truth(filter)
}
