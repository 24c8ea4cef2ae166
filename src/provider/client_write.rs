//! A client's event, while the embedder judges it.

use alloc::vec::Vec;
use core::net::IpAddr;

use nostr::key::PublicKey;

use crate::event::VerifiedEvent;
use crate::id::{LinkId, RequestId};

/// An event that a Nostr client wants to publish, and what is known of that client.
#[derive(Clone, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub struct ClientWrite {
    pub(super) token: RequestId,
    pub(super) link: LinkId,
    pub(super) event: VerifiedEvent,
    pub(super) keys: Vec<PublicKey>,
    pub(super) address: Option<IpAddr>,
}

impl ClientWrite {
    /// The event. Its author need not be the client.
    pub fn event(&self) -> &VerifiedEvent {
        &self.event
    }

    /// The keys that the client has proved (NIP-42). A refusal with `auth-required:` asks it for one.
    pub fn keys(&self) -> &[PublicKey] {
        &self.keys
    }

    /// Where the client is, if the driver has said.
    pub fn address(&self) -> Option<IpAddr> {
        self.address
    }
}
