//! WebSockets to relays and from Nostr clients. Hyper does the HTTP, and tungstenite the frames.

#[cfg(feature = "relays")]
pub(crate) mod dial;
#[cfg(feature = "relays")]
pub(crate) mod logins;
mod meter;
mod socket;
mod sockets;
#[cfg(feature = "tls")]
pub(crate) mod tls;

pub(crate) use self::socket::{Ending, Role};
pub(crate) use self::sockets::{News, Sockets};
