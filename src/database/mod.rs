//! What the drivers of all databases share, beside the [store's rules](crate::store::backend).
//!
//! A database is a source on its [`route`]. It gives each publish to the rules, and every other ask to a
//! [`Job`]. One that keeps a relay's moderation also takes each [`Write`], and one that an operator
//! maintains is an [`Archive`].

mod archive;
mod delete_filter;
mod job;
mod write;

pub use self::archive::{Archive, LineError, read_line, write_line};
pub use self::delete_filter::{DeleteFilter, DeleteFilterError};
pub use self::job::{Job, Limits};
pub use self::write::{Write, Written};
use crate::id::SourceId;
use crate::router::{Route, SourceKind};

/// The route to a database under the store's rules. By it, what the database knows to be deleted,
/// replaced or banned is hidden in the answers of every other source.
pub fn route(source: SourceId) -> Route {
    let route = Route::new(source, SourceKind::LocalIndex);
    route.with_capability(Route::VET).with_capability(Route::LIST).with_capability(Route::MARKS)
}
