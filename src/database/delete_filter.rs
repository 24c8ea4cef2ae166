//! What an operator asks a database to delete.

use nostr::filter::Filter;

use crate::error::Excerpt;
use crate::filter::is_extension;

/// In seconds, this is after the year 5000.
const FIRST_DATE_IN_MILLISECONDS: u64 = 100_000_000_000;

/// A filter that is fit to [delete](super::Archive::delete) by. A query lets some slips pass, since
/// they only make its answer larger. Here they would delete events that nobody meant.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Removal(Filter);

/// Why a filter would match more than it seems to.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum RemovalError {
    /// It matches every event.
    #[error(r#"it has no condition. {{"since":0}} deletes everything"#)]
    NoCondition,
    /// Its `search` matches every event.
    #[error("`search` has no value")]
    BlankSearch,
    /// Its `search` has a term of the form `key:value`, which NIP-50 has a relay skip.
    #[error("a search skips the term `{0}`, so put a space for its colon")]
    SkippedTerm(Excerpt),
    /// Its `until` is later than any event.
    #[error("`until` counts seconds, not milliseconds")]
    Milliseconds,
}

impl Removal {
    /// The removal of a filter's matches.
    ///
    /// # Errors
    ///
    /// If the filter has no condition, or one that would be without effect.
    pub fn of(filter: Filter) -> Result<Self, RemovalError> {
        if filter == Filter::new() {
            return Err(RemovalError::NoCondition);
        }
        if let Some(search) = &filter.search {
            if search.trim().is_empty() {
                return Err(RemovalError::BlankSearch);
            }
            if let Some(term) = search.split_whitespace().find(|term| is_extension(term)) {
                return Err(RemovalError::SkippedTerm(Excerpt::new(term)));
            }
        }
        if filter.until.is_some_and(|date| date.as_secs() >= FIRST_DATE_IN_MILLISECONDS) {
            return Err(RemovalError::Milliseconds);
        }
        Ok(Self(filter))
    }

    /// The events that go are those that match this.
    pub fn filter(&self) -> &Filter {
        &self.0
    }
}
