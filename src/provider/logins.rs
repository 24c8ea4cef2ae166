//! The signatures that the provider makes, or refuses, without asking the user.

use core::time::Duration;

use nostr::key::SecretKey;
use nostr::types::RelayUrl;

use crate::bounded::QueueMap;
use crate::event::VerifiedEvent;
use crate::id::RequestId;
use crate::relay::client::Challenge;
use crate::router::Login;
use crate::seed::Seed;
use crate::time::Instant;

/// How long a user who has declined is left alone about that relay. It doubles each time. It is not for
/// ever, since a signer that is out of reach looks the same.
const FIRST_RESPITE: Duration = Duration::from_secs(3_600);
const LONGEST_RESPITE: Duration = Duration::from_secs(24 * 3_600);
const MAX_REFUSALS: usize = 1_024;

#[derive(Clone, Debug)]
pub(super) struct Logins {
    /// Each with its end and its length. They go by URL, since a listed relay comes and goes.
    refusals: QueueMap<(RelayUrl, Login), (Instant, Duration)>,
    seed: Seed,
}

impl Logins {
    pub(super) fn new(seed: Seed) -> Self {
        Self { refusals: QueueMap::new(seed.salt("refusals")), seed: seed.derive("throwaway") }
    }

    pub(super) fn has_declined(&self, now: Instant, at: &(RelayUrl, Login)) -> bool {
        self.refusals.get(at).is_some_and(|(until, _)| now < *until)
    }

    pub(super) fn on_answer(&mut self, now: Instant, at: (RelayUrl, Login), has_signed: bool) {
        let earlier = self.refusals.remove(&at);
        if !has_signed {
            let respite = earlier.map_or(FIRST_RESPITE, |(_, last)| LONGEST_RESPITE.min(2 * last));
            self.refusals.push_within(MAX_REFUSALS, at, (now + respite, respite));
        }
    }

    pub(super) fn forget_refusals(&mut self, login: Login) {
        let own = self.refusals.iter().map(|(at, _)| at).filter(|(_, other)| *other == login);
        for at in alloc::vec::Vec::from_iter(own.cloned()) {
            self.refusals.remove(&at);
        }
    }

    /// With a key that is made for this request, and used for no other.
    pub(super) fn sign_as_throwaway(
        &self,
        request: RequestId,
        challenge: &Challenge,
    ) -> Option<VerifiedEvent> {
        let key = SecretKey::from_slice(&self.seed.secret(&alloc::format!("{request}"))).ok()?;
        challenge.sign(&key)
    }
}
