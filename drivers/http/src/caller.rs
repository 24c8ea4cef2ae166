//! Who sent a request.

use nostr_sansio::replay::Tenant;
use nostr_sansio::{PublicKey, VerifiedEvent};

/// The sender of a request that the layer has admitted.
///
/// In axum it is an extractor. Any other service finds it among the request's extensions.
#[derive(Clone, Debug)]
pub struct Caller {
    pub(crate) token: VerifiedEvent,
    pub(crate) tenant: Tenant,
}

impl Caller {
    /// The key that signed the token. Anyone can make a key, so this says who, not what they may do.
    pub fn key(&self) -> PublicKey {
        self.token.author()
    }

    /// Whom the request is for.
    pub fn tenant(&self) -> &Tenant {
        &self.tenant
    }

    /// The token, for any further tags that it has.
    pub fn token(&self) -> &VerifiedEvent {
        &self.token
    }
}

#[cfg(feature = "axum")]
mod extractor {
    use axum::extract::FromRequestParts;
    use http::request::Parts;
    use nostr_sansio::replay::Refusal;

    use super::Caller;
    use crate::cors::is_preflight;
    use crate::rejection::Rejection;

    impl<S: Sync> FromRequestParts<S> for Caller {
        type Rejection = Rejection;

        async fn from_request_parts(head: &mut Parts, _: &S) -> Result<Self, Rejection> {
            match head.extensions.get::<Self>() {
                Some(caller) => Ok(caller.clone()),
                None if is_preflight(head) => Err(Refusal::MissingHeader.into()),
                None => Err(Rejection::MissingLayer),
            }
        }
    }
}
