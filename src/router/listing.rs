//! What a sync (NIP-77) needs to know of a local index.

use nostr::filter::Filter;

use crate::filter::Audience;

/// Asks for the date and ID of each event that a fetch of one filter would return.
#[derive(Clone, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[non_exhaustive]
pub struct Listing {
    /// Its `limit` holds, across all indexes together.
    pub filter: Filter,
    /// What they may not see is left out before the limit. Default: sees everything.
    #[cfg_attr(feature = "serde", serde(default))]
    pub audience: Audience,
    /// With more matches than this, the answer is not complete.
    pub max_items: usize,
}

impl Listing {
    /// For an asker who may see everything.
    pub fn new(filter: Filter, max_items: usize) -> Self {
        Self { filter, audience: Audience::default(), max_items }
    }

    /// Sets [`audience`](Self::audience).
    #[must_use]
    pub fn with_audience(self, audience: Audience) -> Self {
        Self { audience, ..self }
    }
}
