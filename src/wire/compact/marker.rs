//! How a node shows that it speaks the dialect, in a way that deployed peers ignore.

use core::fmt;

const PREFIX: &str = "nostr-sansio ";
const VERSION: &str = "1";

/// The text that opens a stream, such as `nostr-sansio compact=1 max=1048576`.
///
/// In the array dialect it is the ID of a `CLOSE`. In the envelope dialect it is the `upgrade` key
/// of a `want` for the all-zero ID.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Marker {
    /// The largest event that its sender takes, as canonical JSON.
    pub max_event_bytes: u32,
}

impl Marker {
    /// The marker of a node that takes events of up to this size.
    pub fn new(max_event_bytes: u32) -> Self {
        Self { max_event_bytes }
    }

    /// `None` unless the text is a marker that lists our version. Unknown words are skipped.
    pub fn parse(text: &str) -> Option<Self> {
        let words = text.strip_prefix(PREFIX)?.split(' ').filter_map(|word| word.split_once('='));
        let value = |key| words.clone().find(|(name, _)| *name == key).map(|(_, value)| value);
        value("compact")?.split(',').find(|version| *version == VERSION)?;
        value("max")?.parse().ok().map(Self::new)
    }
}

impl fmt::Display for Marker {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{PREFIX}compact={VERSION} max={}", self.max_event_bytes)
    }
}
