//! Taking events out of a database and putting them in, as JSON Lines.

use alloc::format;
use alloc::string::String;
use alloc::vec::Vec;

use nostr::filter::Filter;

use super::DeleteFilter;
use crate::error::Excerpt;
use crate::event::{EventError, VerifiedEvent};
use crate::filter::{Mark, Origin, is_private};
use crate::json;
use crate::store::backend::Record;
use crate::store::{Insertion, Refusal};

/// The member that holds an event's mark, and the version of its form.
const MEMBER: &str = "sansio";
const VERSION: u64 = 1;
/// The mark of a line without that member, as other relays export them.
const PLAIN: Mark = Mark::new(Origin::Client);

/// A database as its operator sees it. Each call blocks, and none holds more than a batch in memory.
#[expect(clippy::missing_errors_doc, reason = "each fails if the database does")]
pub trait Archive {
    /// How it fails.
    type Error;

    /// Visits the matches as they are at one moment, newest first, until `visit` returns false. It fails
    /// at the end if it has had to pass over a damaged one.
    fn export(
        &self,
        filter: &Filter,
        visit: impl FnMut(&Record) -> bool + Send,
    ) -> Result<(), Self::Error>;

    /// Inserts events by the store's rules, and returns their verdicts once they are durable.
    fn import(
        &self,
        events: &[(VerifiedEvent, Mark)],
    ) -> Result<Vec<Result<Insertion, Refusal>>, Self::Error>;

    /// Removes the matches, also from the outbox, and tells `progress` how many more have gone. Nothing
    /// keeps them from being published again.
    fn delete(
        &self,
        filter: &DeleteFilter,
        progress: impl FnMut(usize) + Send,
    ) -> Result<(), Self::Error>;
}

/// Why a line of an export cannot be imported.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum LineError {
    /// It is not a valid event.
    #[error(transparent)]
    Event(#[from] EventError),
    /// How far the event may go is not known.
    #[error("its `{MEMBER}` member is damaged, or is of a later release: {0}")]
    Mark(Excerpt),
}

#[derive(serde::Deserialize)]
struct Member {
    version: u64,
    mark: u8,
}

/// An event's JSON, without a line break. Unless anyone may have the event, it has a further member
/// with its mark. So has one of the application's, which outlasts the others in a full store.
pub fn write_line(event: &VerifiedEvent, mark: Mark) -> String {
    let is_restricted = mark.is_confined || is_private(event.kind()) || event.is_protected();
    let json = event.as_json();
    if is_restricted || mark.names_this_relay || mark.origin == Origin::Application {
        let (members, mark) = (&json[..json.len() - 1], mark.to_byte());
        format!(r#"{members},"{MEMBER}":{{"version":{VERSION},"mark":{mark}}}}}"#)
    } else {
        json.into()
    }
}

/// Reads and verifies what [`write_line`] or another relay wrote.
///
/// # Errors
///
/// If the event is invalid, or its mark cannot be read.
pub fn read_line(line: &[u8]) -> Result<(VerifiedEvent, Mark), LineError> {
    let event = VerifiedEvent::from_json(line)?;
    let unreadable = |why: &dyn core::fmt::Display| LineError::Mark(Excerpt::new(why));
    let text = str::from_utf8(line).map_err(|error| unreadable(&error))?;
    let [member] = json::members(text, [MEMBER]).map_err(|_| unreadable(&"it is repeated"))?;
    let Some(member) = member else { return Ok((event, PLAIN)) };
    match serde_json::from_str(member.text()).map_err(|error| unreadable(&error))? {
        Member { version: VERSION, mark } => Ok((event, Mark::from_byte(mark))),
        Member { version, .. } => Err(unreadable(&format_args!("it has version {version}"))),
    }
}
