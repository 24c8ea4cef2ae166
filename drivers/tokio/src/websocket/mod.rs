//! WebSockets to relays and from Nostr clients. Hyper does the HTTP, and tungstenite the frames.

#[cfg(feature = "server")]
pub(crate) mod accept;
#[cfg(feature = "relays")]
pub(crate) mod dial;
mod meter;
mod socket;
mod sockets;

pub(crate) use self::socket::{Ending, Role};
pub(crate) use self::sockets::{News, Sockets};
