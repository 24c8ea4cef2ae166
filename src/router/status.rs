//! How a subscription stands.

use alloc::vec::Vec;

use nostr::types::{RelayUrl, Timestamp};

use super::{Dropped, Hole};
use crate::id::SourceId;

/// Whether a source is delivering.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[cfg_attr(feature = "serde", serde(rename_all = "snake_case"))]
#[non_exhaustive]
pub enum DeliveryStatus {
    /// It has not confirmed yet, or is being backfilled.
    Unreported,
    /// It is delivering, and has lost nothing.
    Active,
    /// It is delivering, but its backfill has failed or was cut short, it has had a
    /// [`Gap`](super::Action::Gap), or some of its events are ahead of our clock.
    Lagged,
    /// It has failed, and will be tried again while its route lasts.
    Closed,
}

impl DeliveryStatus {
    /// How several parts stand together. One that is closed is missing from the whole.
    pub(super) fn overall(parts: impl Iterator<Item = Self>) -> Self {
        let weight = |status: &Self| match status {
            Self::Active => 0,
            Self::Unreported => 1,
            Self::Lagged | Self::Closed => 2,
        };
        match parts.max_by_key(weight) {
            Some(Self::Closed) => Self::Lagged,
            status => status.unwrap_or(Self::Unreported),
        }
    }
}

/// The answer of [`Router::status`](super::Router::status).
#[derive(Clone, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[non_exhaustive]
pub struct SubscriptionStatus {
    /// Active only while nothing is missing. Closed if all sources are, apart from the local indexes.
    /// Otherwise lagged if a source is lagged or closed or there is a hole, and else unreported.
    pub overall: DeliveryStatus,
    /// While it is active, the date from which no event is missing: 0 unless a filter has a `limit`.
    #[cfg_attr(feature = "serde", serde(default))]
    pub whole_since: Option<Timestamp>,
    /// As in a [report](super::QueryReport::holes).
    #[cfg_attr(feature = "serde", serde(default))]
    pub holes: Vec<Hole>,
    /// The sources in use, by ID.
    pub sources: Vec<SourceStatus>,
}

/// One source's part in a subscription.
#[derive(Clone, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[non_exhaustive]
pub struct SourceStatus {
    /// The source.
    pub source: SourceId,
    /// Its address, if it is one of a provider's relays.
    #[cfg_attr(feature = "serde", serde(default, skip_serializing_if = "Option::is_none"))]
    pub url: Option<RelayUrl>,
    /// Whether it is delivering.
    pub status: DeliveryStatus,
    /// What it sent that was not delivered, apart from repeats.
    pub dropped: Dropped,
}
