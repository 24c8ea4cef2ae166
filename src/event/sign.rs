//! Making an event of one's own.

use alloc::string::String;

use nostr::event::{Event, Kind, Signature, Tag, UnsignedEvent};
use nostr::key::{PublicKey, SecretKey};
use nostr::types::Timestamp;
use secp256k1::{Keypair, Secp256k1};

use super::{EventError, VerifiedEvent};

impl VerifiedEvent {
    /// Makes an event and signs it. The signature is BIP-340's deterministic one, which needs no
    /// randomness. An event from any other signer converts with `try_into`.
    ///
    /// ```
    /// use nostr_sansio::{Kind, SecretKey, Tag, Timestamp, VerifiedEvent};
    ///
    /// let (key, now) = (SecretKey::from_slice(&[1; 32])?, Timestamp::from_secs(1_800_000_000));
    /// let note = VerifiedEvent::sign(&key, now, Kind::TextNote, [Tag::hashtag("rust")], "hello")?;
    /// assert_eq!(VerifiedEvent::from_json(note.as_json())?.content(), "hello");
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    ///
    /// # Errors
    ///
    /// If a tag is empty.
    pub fn sign(
        key: &SecretKey,
        created_at: Timestamp,
        kind: Kind,
        tags: impl IntoIterator<Item = Tag>,
        content: impl Into<String>,
    ) -> Result<Self, EventError> {
        let context = Secp256k1::signing_only();
        let mut keys = Keypair::from_secret_key(&context, key);
        let author = PublicKey::from_byte_array(keys.x_only_public_key().0.serialize());
        let unsigned = UnsignedEvent::new(author, created_at, kind, tags, content);
        let id = unsigned.compute_id();
        let signature = context.sign_schnorr_no_aux_rand(id.as_bytes(), &keys).to_byte_array();
        keys.non_secure_erase();
        let (UnsignedEvent { tags, content, .. }, signature) =
            (unsigned, Signature::from_byte_array(signature));
        // BIP-340 advises verifying, since a signature spoilt by a fault can leak the key.
        Event::new(id, author, created_at, kind, tags, content, signature).try_into()
    }
}
