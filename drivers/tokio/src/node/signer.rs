//! What signs for an account.

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use nostr::prelude::{AsyncGetPublicKey, AsyncSignEvent, UnsignedEvent};
use nostr_sansio::{Excerpt, PublicKey, VerifiedEvent};

use super::error::Error;

/// The `nostr` crate's `Keys`, or any other of its signers.
pub trait Signer: AsyncGetPublicKey + AsyncSignEvent + Send + Sync + 'static {}

impl<S: AsyncGetPublicKey + AsyncSignEvent + Send + Sync + 'static> Signer for S {}

/// A [`Signer`] of any type.
pub(super) trait AnySigner: Send + Sync {
    fn key(&self) -> BoxFuture<'_, Result<PublicKey, Error>>;

    fn sign(&self, event: UnsignedEvent) -> BoxFuture<'_, Result<VerifiedEvent, Error>>;
}

impl<S: Signer> AnySigner for S {
    fn key(&self) -> BoxFuture<'_, Result<PublicKey, Error>> {
        self.get_public_key_async().map(|key| key.map_err(failed)).boxed()
    }

    fn sign(&self, event: UnsignedEvent) -> BoxFuture<'_, Result<VerifiedEvent, Error>> {
        self.sign_event_async(event).map(|event| Ok(event.map_err(failed)?.try_into()?)).boxed()
    }
}

fn failed(error: impl std::fmt::Display) -> Error {
    Error::Signer(Excerpt::new(error))
}
