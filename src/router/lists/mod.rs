//! Outbox routing (NIP-65): looking up relay lists, and using the relays that they name.

mod addressing;
mod directory;
mod reading;
mod temporary_relays;
mod visits;

pub(super) use self::addressing::{Addressing, UNATTENDED};
pub(super) use self::directory::{Changes, Directory};
pub(super) use self::reading::Reading;
pub(super) use self::temporary_relays::TemporaryRelays;
pub(super) use self::visits::Visits;

/// A router's parts for outbox routing, but for the outbox's own.
#[derive(Clone, Debug)]
pub(super) struct Lists {
    pub(super) directory: Directory,
    pub(super) reading: Reading,
    pub(super) visits: Visits,
}
