//! Filters in a form that is quick to match, and the index that finds who wants an event.
//!
//! Matching follows NIP-01. The conditions of one filter must all hold, `since` and `until` are
//! inclusive, only a tag's first value counts, and `limit` plays no part. An empty list matches
//! nothing. `search` (NIP-50) matches an event that has each of its words, in any order and any case. The
//! last may be the start of a word. `docs/store.md` has the details.

mod audience;
mod compiled;
mod index;
mod interest;
mod json;
mod lanes;
mod mark;
mod pager;
mod policy;
mod probe;
mod search;
mod select;
mod subscriptions;
mod words;

pub use self::audience::{Audience, is_message, is_private};
pub(crate) use self::audience::{is_draft, seeks_private};
pub use self::compiled::CompiledFilter;
pub(crate) use self::compiled::{TagCondition, trusting_search};
pub use self::interest::{Delivery, Interest};
pub(crate) use self::json::write_filter;
pub use self::json::{FilterError, parse_filter};
pub(crate) use self::lanes::MAX_TOPICS;
pub use self::lanes::{LaneNews, LanePlan, Lanes, Shards, Topic};
pub use self::mark::{Loss, Mark, Origin};
pub(crate) use self::pager::{Page, Pager, ShortPage, Sizes, Turn};
pub use self::policy::*;
pub(crate) use self::probe::Probe;
pub(crate) use self::search::Search;
pub(crate) use self::select::{Match, Selection, Selector};
pub use self::subscriptions::{
    Applied, SubscribeError, SubscriptionLimits, SubscriptionStats, SubscriptionStore,
};
pub(crate) use self::words::{Words, is_run, is_separator, is_unspaced};
