//! Spares the signature check when the same event arrives from several places.

use nostr::event::EventId;

use super::{EventError, RawEvent, UnverifiedEvent, VerifiedEvent};
use crate::bounded::QueueMap;
use crate::seed::Seed;

/// Remembers the latest ID and signature pairs that verified, oldest out.
///
/// A hit needs the same signature and still recomputes the ID, so it accepts exactly what
/// [`VerifiedEvent::from_json`] accepts.
#[derive(Clone, Debug)]
pub struct VerificationCache {
    signatures: QueueMap<EventId, [u8; 64]>,
    capacity: usize,
    signature_checks: u64,
}

impl VerificationCache {
    /// An empty cache for up to `capacity` pairs.
    pub fn new(capacity: usize, seed: Seed) -> Self {
        Self { signatures: QueueMap::new(seed.salt("verified")), capacity, signature_checks: 0 }
    }

    /// Parses and verifies an event.
    ///
    /// # Errors
    ///
    /// If it is not an event, or its ID or signature does not hold.
    pub fn verify_json(&mut self, json: impl AsRef<[u8]>) -> Result<VerifiedEvent, EventError> {
        self.verify(RawEvent::from_bytes(json.as_ref())?.canonicalize()?)
    }

    /// How many signatures it has had to check.
    pub fn signature_checks(&self) -> u64 {
        self.signature_checks
    }

    pub(crate) fn verify(&mut self, event: UnverifiedEvent) -> Result<VerifiedEvent, EventError> {
        event.check_id()?;
        let signature = event.signature();
        if self.signatures.get(&event.id) != Some(&signature) {
            self.signature_checks += 1;
            event.check_signature(None)?;
            if self.capacity > 0 {
                self.signatures.push_within(self.capacity, event.id, signature);
            }
        }
        Ok(VerifiedEvent::checked(event))
    }
}
