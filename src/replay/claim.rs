//! What the guard asks a store to remember, and for how long.

use alloc::string::String;

use nostr::event::EventId;

use super::CommunityId;

/// The shortest TTL that a [`Claim`] can have. A smaller one is lifted to this.
pub const DEFAULT_REPLAY_TTL_SECS: u64 = 120;

/// The longest TTL that a [`Claim`] can have. A larger one is lowered to this.
pub const MAX_REPLAY_TTL_SECS: u64 = 3_600;

pub(super) const DEFAULT_KEY_PREFIX: &str = "buzz";

/// The seen-set key of a token under the default prefix: `buzz:{community}:nip98:{event_id_hex}`.
///
/// [`Config::key_prefix`](super::Config::key_prefix) changes the prefix of the guard's keys.
///
/// ```
/// # use nostr_sansio::{EventId, replay::nip98_replay_key};
/// let key = nip98_replay_key(&"acme".parse()?, &EventId::from_byte_array([0xab; 32]));
/// assert_eq!(key, format!("buzz:acme:nip98:{}", "ab".repeat(32)));
/// # Ok::<(), nostr_sansio::replay::TenantError>(())
/// ```
pub fn nip98_replay_key(tenant: &CommunityId, event_id: &EventId) -> String {
    prefixed_key(DEFAULT_KEY_PREFIX, tenant, event_id)
}

pub(super) fn prefixed_key(prefix: &str, tenant: &CommunityId, event_id: &EventId) -> String {
    let mut hex = const_hex::Buffer::<32>::new();
    [prefix, tenant.as_str(), "nip98", hex.format(event_id.as_bytes())].join(":")
}

pub(super) fn clamp_ttl(secs: u64) -> u64 {
    secs.clamp(DEFAULT_REPLAY_TTL_SECS, MAX_REPLAY_TTL_SECS)
}

/// A key to set if it is absent, and how long to keep it. No claim has a TTL under the floor.
#[derive(Clone, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub struct Claim {
    key: String,
    #[cfg_attr(feature = "serde", serde(deserialize_with = "deserialize_ttl"))]
    ttl_secs: u64,
}

impl Claim {
    /// A claim whose TTL is brought into the range from [`DEFAULT_REPLAY_TTL_SECS`] to
    /// [`MAX_REPLAY_TTL_SECS`]. The guard makes its own; this is for testing a store.
    pub fn new(key: impl Into<String>, ttl_secs: u64) -> Self {
        Self { key: key.into(), ttl_secs: clamp_ttl(ttl_secs) }
    }

    /// The key, which holds no text that a client chose.
    pub fn key(&self) -> &str {
        &self.key
    }

    /// How long the store must keep the key, counted from when it sets it.
    pub fn ttl_secs(&self) -> u64 {
        self.ttl_secs
    }
}

#[cfg(feature = "serde")]
fn deserialize_ttl<'de, D: serde::Deserializer<'de>>(deserializer: D) -> Result<u64, D::Error> {
    serde::Deserialize::deserialize(deserializer).map(clamp_ttl)
}
