//! The cache and the delivered IDs, carried across a restart.

use alloc::string::String;
use alloc::vec::Vec;

use nostr::event::EventId;

use crate::error::Excerpt;
use crate::event::VerifiedEvent;
use crate::json::{self, Raw, WriteJson};

/// What [`Mesh::export`](super::Mesh::export) gives and [`Input::Restore`](super::Input::Restore) takes.
///
/// Store it with [`encode`](Self::encode), whose format is versioned. To seed a node from a
/// database instead, collect its events into one.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub struct Snapshot {
    /// Both oldest first.
    pub(super) delivered: Vec<EventId>,
    pub(super) events: Vec<(VerifiedEvent, u8)>,
}

/// Why a stored [`Snapshot`], or one line of it, cannot be read.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum SnapshotError {
    /// The first line is not a snapshot's header.
    #[error("not a mesh snapshot")]
    NotASnapshot,
    /// A later release wrote it.
    #[error("snapshot version {0} is not one that this release reads")]
    UnknownVersion(u64),
    /// One entry is damaged.
    #[error("line {line}: {cause}")]
    #[non_exhaustive]
    BadLine {
        /// Counted from 1.
        line: usize,
        /// What is wrong with it.
        cause: Excerpt,
    },
}

const FORMAT: &str = "nostr-sansio/mesh";
const VERSION: u64 = 1;

impl Snapshot {
    /// JSON Lines: a header with the version, then one line for each ID and each event.
    pub fn encode(&self) -> String {
        let mut out = String::new();
        out.raw(r#"{"format":"#).string(FORMAT).raw(r#","version":"#).number(VERSION).raw("}\n");
        for id in &self.delivered {
            out.raw(r#"{"delivered":"#).hex(id.as_bytes()).raw("}\n");
        }
        for (event, hops) in &self.events {
            out.raw(r#"{"hops":"#)
                .number(*hops)
                .raw(r#","event":"#)
                .raw(event.as_json())
                .raw("}\n");
        }
        out
    }

    /// Reads what [`encode`](Self::encode) wrote, and verifies every event again. A damaged line
    /// loses only itself, and is returned beside the rest.
    ///
    /// # Errors
    ///
    /// If it is not a snapshot, or is of a later version. A bad line is returned beside the rest.
    pub fn decode(stored: &[u8]) -> Result<(Self, Vec<SnapshotError>), SnapshotError> {
        let stored = stored.strip_prefix("\u{feff}".as_bytes()).unwrap_or(stored);
        let lines = (1..).zip(stored.split(|&byte| byte == b'\n'));
        let mut lines = lines.filter(|(_, text)| !text.trim_ascii().is_empty());
        let header = lines.next().and_then(|(_, text)| members(text, ["format", "version"]));
        let [format, version] = header.ok_or(SnapshotError::NotASnapshot)?;
        match (format.and_then(Raw::string).as_deref(), version.and_then(Raw::scalar)) {
            (Some(FORMAT), Some(VERSION)) => {}
            (Some(FORMAT), Some(other)) => return Err(SnapshotError::UnknownVersion(other)),
            _ => return Err(SnapshotError::NotASnapshot),
        }
        let (mut snapshot, mut skipped) = (Self::default(), Vec::new());
        for (line, text) in lines {
            if let Err(cause) = snapshot.read_entry(text) {
                skipped.push(SnapshotError::BadLine { line, cause });
            }
        }
        Ok((snapshot, skipped))
    }

    fn read_entry(&mut self, text: &[u8]) -> Result<(), Excerpt> {
        let [id, hops, event] = members(text, ["delivered", "hops", "event"]).unwrap_or_default();
        match (id.and_then(Raw::hex), hops.and_then(Raw::scalar), event) {
            (Some(id), None, None) => self.delivered.push(EventId::from_byte_array(id)),
            (None, Some(hops), Some(event)) => {
                self.events
                    .push((VerifiedEvent::from_json(event.text()).map_err(Excerpt::new)?, hops));
            }
            _ => return Err(Excerpt::new("neither a delivered ID nor an event")),
        }
        Ok(())
    }
}

fn members<'a, const N: usize>(line: &'a [u8], names: [&str; N]) -> Option<[Option<Raw<'a>>; N]> {
    json::members(core::str::from_utf8(line).ok()?, names).ok()
}

/// Events to be offered to late peers with the full hop budget.
impl FromIterator<VerifiedEvent> for Snapshot {
    fn from_iter<I: IntoIterator<Item = VerifiedEvent>>(events: I) -> Self {
        let events = events.into_iter().map(|event| (event, u8::MAX)).collect();
        Self { delivered: Vec::new(), events }
    }
}
