//! Vocabulary for embedders that offer, want and carry payloads of their own.
//!
//! These are plain values with no wire format and no validation. The mesh moves only signed events.

use alloc::string::String;

use bytes::Bytes;

use crate::id::SourceId;

/// A transport of such payloads, so that code which makes them need not know which one it has.
pub trait Bus {
    /// Why a message was not taken.
    type Error;

    /// Announces an inventory, requests a want or publishes a frame, on behalf of `source`. It
    /// should queue the message, and not wait for the network.
    ///
    /// # Errors
    ///
    /// If the transport cannot take it.
    fn send(&mut self, source: SourceId, message: Message) -> Result<(), Self::Error>;
}

/// Names one payload. Keys sort by stream, then origin, then sequence number.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub struct ContentKey {
    /// The stream that it belongs to.
    pub stream_id: String,
    /// Who put it there.
    pub origin: String,
    /// Its place among that origin's payloads.
    pub seq: u64,
}

/// Offers a payload.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub struct Inventory {
    /// The payload on offer.
    pub key: ContentKey,
    /// Its length.
    pub payload_bytes: u64,
    /// How many links it may still cross.
    pub hop_limit: u8,
}

impl Inventory {
    /// The request for what this offers.
    pub fn want(&self) -> Want {
        Want { key: self.key.clone() }
    }
}

/// Asks for a payload.
#[derive(Clone, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub struct Want {
    /// The payload that is wanted.
    pub key: ContentKey,
}

/// Carries a payload.
#[derive(Clone, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub struct Frame {
    /// Its name.
    pub key: ContentKey,
    /// Its bytes.
    #[cfg_attr(feature = "serde", serde(with = "crate::serde_bytes"))]
    pub payload: Bytes,
    /// How many links it may still cross.
    pub hop_limit: u8,
}

impl Frame {
    /// The offer of this payload, with the same hop limit.
    pub fn inventory(&self) -> Inventory {
        let payload_bytes = self.payload.len() as u64;
        Inventory { key: self.key.clone(), payload_bytes, hop_limit: self.hop_limit }
    }
}

/// Any of the three.
#[derive(Clone, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[cfg_attr(feature = "serde", serde(rename_all = "snake_case"))]
#[non_exhaustive]
pub enum Message {
    /// An offer.
    Inventory(Inventory),
    /// A request.
    Want(Want),
    /// A payload.
    Frame(Frame),
}

impl Message {
    /// The payload that it is about.
    pub fn key(&self) -> &ContentKey {
        match self {
            Self::Inventory(Inventory { key, .. })
            | Self::Want(Want { key })
            | Self::Frame(Frame { key, .. }) => key,
        }
    }
}
