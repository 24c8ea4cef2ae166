//! The messages between a Nostr client and a relay: NIP-01, with NIP-42's `AUTH`, NIP-67's hints and
//! NIP-77's `NEG-` messages, whose payloads [`sync`](crate::sync) reads and writes.
//!
//! Decoding refuses an oversized message unread, and returns an event only once it has verified.
//! Elements past the ones that a message needs are ignored, since that is how NIPs extend them.
//!
//! ```
//! use nostr_sansio::wire::nip01::{Codec, Hint, ToClient};
//!
//! let codec = Codec::new(64 * 1024);
//! let message = codec.decode_to_client(br#"["EOSE", "feed", ["new-hint", "more"]]"#)?;
//! assert!(matches!(message, ToClient::Eose { hint: Some(Hint::More), .. }));
//! assert_eq!(codec.encode_to_client(&message)?, r#"["EOSE","feed",["more"]]"#);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod decode;
mod encode;
mod message;
mod peek;
mod reason;

pub use self::decode::DecodeError;
pub(crate) use self::decode::{SplitToClient, SplitToRelay};
pub use self::encode::EncodeError;
pub use self::message::{Count, Hint, ToClient, ToRelay};
pub use self::peek::Peek;
pub use self::reason::{Prefix, Reason};

/// Reads and writes one WebSocket message at a time, within a size limit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Codec {
    max_message_bytes: usize,
}

impl Codec {
    /// A codec for messages of up to this many bytes, counted from `[` to `]`.
    pub const fn new(max_message_bytes: usize) -> Self {
        Self { max_message_bytes }
    }
}
