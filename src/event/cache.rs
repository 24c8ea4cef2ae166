//! Spares the signature check when the same event arrives from several places.

use nostr::event::EventId;

use super::{EventError, Keys, RawEvent, UnverifiedEvent, VerifiedEvent};
use crate::bounded::QueueMap;
use crate::seed::Seed;

/// Remembers the latest ID and signature pairs that verified, oldest out, and the parsed keys of
/// recent authors.
///
/// A hit needs the same signature and still recomputes the ID, so it accepts exactly what
/// [`VerifiedEvent::from_json`] accepts.
#[derive(Clone, Debug)]
pub struct VerificationCache {
    signatures: QueueMap<EventId, [u8; 64]>,
    capacity: usize,
    keys: Keys,
    /// What the next message probably holds.
    expected: Option<VerifiedEvent>,
    signature_checks: u64,
}

impl VerificationCache {
    /// An empty cache for up to `capacity` pairs.
    pub fn new(capacity: usize, seed: Seed) -> Self {
        let signatures = QueueMap::new(seed.salt("verified"));
        Self { signatures, capacity, keys: Keys::default(), expected: None, signature_checks: 0 }
    }

    /// Parses and verifies an event.
    ///
    /// # Errors
    ///
    /// If it is not an event, or its ID or signature does not hold.
    pub fn verify_json(&mut self, json: impl AsRef<[u8]>) -> Result<VerifiedEvent, EventError> {
        match self.take_expected(json.as_ref()) {
            Some(event) => Ok(event),
            None => self.verify(RawEvent::from_bytes(json.as_ref())?.canonicalize()?),
        }
    }

    /// How many signatures it has had to check.
    pub fn signature_checks(&self) -> u64 {
        self.signature_checks
    }

    /// Spares both checks if the next event is this one, to the byte.
    pub(crate) fn expect(&mut self, event: VerifiedEvent) {
        self.expected = Some(event);
    }

    pub(crate) fn knows(&self, id: &EventId) -> bool {
        self.signatures.contains(id)
    }

    pub(crate) fn verify(&mut self, event: UnverifiedEvent) -> Result<VerifiedEvent, EventError> {
        if let Some(event) = self.take_expected(event.json().as_bytes()) {
            return Ok(event);
        }
        event.check_id()?;
        if self.signatures.get(&event.id) != Some(&event.signature()) {
            self.signature_checks += 1;
            event.check_signature(Some(&mut self.keys))?;
            self.remember(&event);
        }
        Ok(VerifiedEvent::checked(event))
    }

    fn take_expected(&mut self, json: &[u8]) -> Option<VerifiedEvent> {
        let event = self.expected.take_if(|event| event.as_json().as_bytes() == json)?;
        self.remember(event.unverified());
        Some(event)
    }

    fn remember(&mut self, event: &UnverifiedEvent) {
        if self.capacity > 0 {
            self.signatures.push_within(self.capacity, event.id, event.signature());
        }
    }
}
