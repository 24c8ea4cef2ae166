//! How a node shows that it speaks the dialect, in a way that deployed peers ignore.

use core::fmt;

const PREFIX: &str = "nostr-sansio ";

/// The text that opens a stream, such as `nostr-sansio compact=1 max=1048576`.
///
/// In the array dialect it is the ID of a `CLOSE`. In the envelope dialect it is the `upgrade` key
/// of a `want` for the all-zero ID.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Marker {
    /// The largest event that its sender takes, as canonical JSON.
    pub max_event_bytes: u32,
    /// Whether its sender speaks version 2 as well as version 1.
    pub has_version_2: bool,
}

impl Marker {
    /// The marker of a node that speaks version 1, and takes events of up to this size.
    pub fn new(max_event_bytes: u32) -> Self {
        Self { max_event_bytes, has_version_2: false }
    }

    /// The same for a node that speaks version 2 as well, as a [`Mesh`](crate::mesh::Mesh) does.
    #[must_use]
    pub fn with_version_2(self) -> Self {
        Self { has_version_2: true, ..self }
    }

    /// `None` unless the text is a marker that lists version 1. Unknown words are skipped.
    pub fn parse(text: &str) -> Option<Self> {
        let words = text.strip_prefix(PREFIX)?.split(' ').filter_map(|word| word.split_once('='));
        let value = |key| words.clone().find(|(name, _)| *name == key).map(|(_, value)| value);
        let (versions, max_event_bytes) = (value("compact")?, value("max")?.parse().ok()?);
        let lists = |version| versions.split(',').any(|listed| listed == version);
        lists("1").then(|| Self { max_event_bytes, has_version_2: lists("2") })
    }
}

impl fmt::Display for Marker {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let versions = if self.has_version_2 { "1,2" } else { "1" };
        write!(f, "{PREFIX}compact={versions} max={}", self.max_event_bytes)
    }
}
