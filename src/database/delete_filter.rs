//! What an operator asks a database to delete.

use core::time::Duration;

use nostr::filter::Filter;
use nostr::types::Timestamp;

use crate::error::Excerpt;
use crate::filter::is_separator;

/// Leaves room for the end of today, in any time zone.
const MAX_UNTIL_AHEAD: Duration = Duration::from_secs(2 * 24 * 60 * 60);

/// A filter that is fit to [delete](super::Archive::delete) by. A query lets some slips pass, since
/// they only make its answer larger. Here they would delete events that nobody meant.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DeleteFilter(Filter);

/// Why a filter would match more than it seems to.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum DeleteFilterError {
    /// It matches every event. A `limit` is no condition.
    #[error(r#"it has no condition. {{"since":0}} deletes everything"#)]
    NoCondition,
    /// Its `search` has no word.
    #[error("`search` has no value")]
    BlankSearch,
    /// This term of its `search` is more than a word. A search reads `C++` as the start of a word, and
    /// skips `key:value` altogether.
    #[error(
        "a search skips the punctuation in `{0}`, so it would match more. Give plain words, or the \
         events' `ids`"
    )]
    Punctuation(Excerpt),
    /// Its `until` spares no event, as when it counts milliseconds or has a digit too many.
    #[error("`until` is in the future, so it would spare nothing. It counts seconds since 1970")]
    UntilInTheFuture,
}

impl DeleteFilter {
    /// Checks a filter.
    ///
    /// # Errors
    ///
    /// If it has no condition, or one that would not do what it says.
    pub fn new(filter: Filter, now: Timestamp) -> Result<Self, DeleteFilterError> {
        if filter.clone().remove_limit() == Filter::new() {
            return Err(DeleteFilterError::NoCondition);
        }
        if let Some(search) = &filter.search {
            if search.trim().is_empty() {
                return Err(DeleteFilterError::BlankSearch);
            }
            if let Some(term) = search.split_whitespace().find(|term| term.contains(is_separator)) {
                return Err(DeleteFilterError::Punctuation(Excerpt::new(term)));
            }
        }
        let latest = now.as_secs().saturating_add(MAX_UNTIL_AHEAD.as_secs());
        if filter.until.is_some_and(|until| until.as_secs() > latest) {
            return Err(DeleteFilterError::UntilInTheFuture);
        }
        Ok(Self(filter))
    }

    /// The events that go are those that match this.
    pub fn as_filter(&self) -> &Filter {
        &self.0
    }
}
