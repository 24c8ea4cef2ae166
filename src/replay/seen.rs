//! The shared store, as the guard needs it.

use core::fmt;

use nostr::types::Timestamp;

use super::Claim;

/// A store's answer to a [`Claim`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[cfg_attr(feature = "serde", serde(rename_all = "snake_case"))]
#[non_exhaustive]
pub enum Mark {
    /// The key was absent, and this very claim set it.
    Fresh {
        /// The store has lost no key that was set after this time: its last restart or failover,
        /// by this pod's clock. It is zero for a store that has never lost one.
        remembers_since: Timestamp,
    },
    /// The key was there already.
    Seen,
}

/// The set of tokens that have been used, which all pods share.
///
/// # The caller's contract
///
/// [`ReplayGuard`](super::ReplayGuard) keeps the first two rules for you.
///
/// - **Verify first, then mark.** An ID does not cover the signature, so marking an unverified
///   token lets a forgery lock out the real one.
/// - **Fail closed.** An error or a late answer is never "fresh".
/// - **Share the set.** A set inside one process proves nothing across pods.
///
/// A closure from `&Claim` to a result is a set that answers at once. That is how a
/// [`MemorySeenSet`](super::MemorySeenSet) is given its lock and its clock.
pub trait SeenSet {
    /// Why the store could not answer.
    type Error: fmt::Display;

    /// Sets the claim's key for its TTL if it is absent, as one atomic step: of any number of
    /// claims on a key, from any pods, at most one is fresh. In Redis that is `SET key 1 NX EX ttl`.
    ///
    /// The store must never drop a key early to make room, and a reply that is not understood is an
    /// error. Do not retry or reconnect unseen: the server that answers next may have forgotten,
    /// which [`Mark::Fresh`] has to say. The future is dropped when the claim times out.
    fn try_mark(&self, claim: &Claim) -> impl Future<Output = Result<Mark, Self::Error>>;
}

impl<F: Fn(&Claim) -> Result<Mark, E>, E: fmt::Display> SeenSet for F {
    type Error = E;

    async fn try_mark(&self, claim: &Claim) -> Result<Mark, E> {
        self(claim)
    }
}
