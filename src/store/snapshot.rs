//! A store's events as one JSON document.

use alloc::string::String;
use alloc::vec::Vec;

use nostr::types::Timestamp;
use serde_json::value::RawValue;

use super::events::EventStore;
use super::verdict::Insertion;
use crate::error::Excerpt;
use crate::event::VerifiedEvent;
use crate::filter::standard_order;
use crate::json::WriteJson;

const VERSION: u64 = 1;

/// What [`EventStore::restore`] did with the events of a document.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[non_exhaustive]
pub struct Restored {
    /// Those that it stored.
    pub stored: usize,
    /// Valid ones that it did not, such as duplicates and those that have expired since.
    pub skipped: usize,
    /// Those that do not parse or verify.
    pub invalid: usize,
}

/// Why a document cannot be restored at all. The store is unchanged.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[cfg_attr(feature = "serde", serde(rename_all = "snake_case"))]
#[non_exhaustive]
pub enum RestoreError {
    /// It is not what [`EventStore::export`] writes.
    #[error("not an exported event store: {0}")]
    Syntax(Excerpt),
    /// It has a format that this release does not know.
    #[error("the exported event store has version {0}, and only version {VERSION} can be read")]
    UnknownVersion(u64),
    /// It was given to a provider that has no store.
    #[error("there is no store to restore into")]
    NoStore,
}

#[derive(serde::Deserialize)]
struct Header {
    version: u64,
}

#[derive(serde::Deserialize)]
struct Body<'a> {
    #[serde(borrow)]
    events: Vec<&'a RawValue>,
}

impl EventStore {
    /// Everything held, as `{"version":1,"events":[…]}` in standard order.
    pub fn export(&self) -> String {
        let mut events: Vec<_> = self.events().collect();
        events.sort_unstable_by(|a, b| standard_order(a, b));
        let mut json = String::with_capacity(self.retained_state().bytes + events.len() + 32);
        json.raw(r#"{"version":"#).number(VERSION).raw(r#","events":"#);
        json.array(events, |json, event| json.raw(event.as_json())).raw("}");
        json
    }

    /// Verifies and inserts each event of an exported document. A bad event costs only itself.
    ///
    /// # Errors
    ///
    /// If it is not an export, or is of a later version.
    pub fn restore(
        &mut self,
        now: Timestamp,
        json: impl AsRef<[u8]>,
    ) -> Result<Restored, RestoreError> {
        let syntax = |error| RestoreError::Syntax(Excerpt::new(error));
        // The version is read alone, because another version may have any other fields.
        let Header { version } = serde_json::from_slice(json.as_ref()).map_err(syntax)?;
        if version != VERSION {
            return Err(RestoreError::UnknownVersion(version));
        }
        let Body { events } = serde_json::from_slice(json.as_ref()).map_err(syntax)?;
        let mut restored = Restored::default();
        for event in events {
            match VerifiedEvent::from_json(event.get()).map(|event| self.insert(now, event)) {
                Ok(Ok(Insertion::Stored)) => restored.stored += 1,
                Ok(_) => restored.skipped += 1,
                Err(_) => restored.invalid += 1,
            }
        }
        Ok(restored)
    }
}
