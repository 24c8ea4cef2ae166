//! Ask once, and get each event once, from wherever it is.
//!
//! A [`Router`] knows a source only by its [`Route`]. It asks sources to fetch, subscribe and
//! publish with an [`Ask`], and takes each [`Answer`] as an input, so a source can be a relay link, a
//! mesh, a store or a database of the embedder's. Each such attempt has an [`AttemptId`] and a
//! deadline, and whatever arrives for an attempt that is over is ignored. To join your sources
//! with this crate's store, mesh or relays, use a [`Provider`](crate::provider::Provider).
//!
//! ```
//! use std::time::Duration;
//! use nostr_sansio::router::{
//!     Action, Answer, Ask, Config, FetchOutcome, Input, Query, Route, Router, SourceKind,
//! };
//! use nostr_sansio::{Filter, Machine, Now, RequestId, Seed, SourceId};
//!
//! let (database, relay) = (SourceId(2), SourceId(3));
//! let mut config = Config::default();
//! config.routes =
//!     vec![Route::new(database, SourceKind::LocalIndex), Route::new(relay, SourceKind::Relay)];
//! let mut router = Router::new(config, Seed::insecure(1))?;
//!
//! let mut now = Now::new(Duration::ZERO, Duration::from_secs(1_790_000_000));
//! let query = Query::new([Filter::new().limit(10)]);
//! let mut inputs = vec![Input::Query { request: RequestId(1), query }];
//! let report = 'driver: loop {
//!     let input = inputs.pop().unwrap_or_else(|| {
//!         now.monotonic = router.next_deadline().unwrap(); // A real driver sleeps here.
//!         Input::Tick
//!     });
//!     for action in router.handle_input(now, input) {
//!         match action {
//!             Action::Ask(Ask::Fetch { attempt, source, .. }) if source == database => {
//!                 inputs.push(Answer::Fetched { attempt, outcome: FetchOutcome::Complete }.into());
//!             }
//!             Action::QueryDone { report, .. } => break 'driver report,
//!             _ => {} // The relay never answers.
//!         }
//!     }
//! };
//! let missing: Vec<_> = report.missing().map(|fetch| (fetch.source, &fetch.outcome)).collect();
//! assert_eq!(missing, [(relay, &FetchOutcome::TimedOut)]);
//! # Ok::<(), nostr_sansio::ConfigError>(())
//! ```
//!
//! # Sources that vet
//!
//! While a source has `Route::VET`, the events of all others wait, in order, until it has said which of them it
//! knows to be deleted or replaced. It must answer in the light of every `Publish` that it was given before.
//! One `Vet` of up to 1,024 events is open at a time, and each source has twice `max_fetch_bytes` (32 MiB) to
//! wait in. If that overflows, or the `Vet` fails or times out, the events are not passed on: the fetch ends as
//! `Failed`, and a subscription is backfilled or reports a `Gap`.
//!
//! # Listing
//!
//! `List` asks every local index, with a `Fetch` if it lacks `Route::LIST`. It ends in `ListDone`, with at most
//! `max_items` dates and IDs in ascending order, for a sync (NIP-77). Event policy plays no part.
//!
//! # Search
//!
//! What a source sends is tested against the filters again, but for a relay's `search`: each relay matches
//! that in its own way (NIP-50). Where a search stands beside other filters, only hits that contain its words
//! count toward its `limit`, since the rest cannot be told from the other filters' events. Those are all
//! kept. The answer to a search alone has the relays' hits first, in their order, and then the other sources' by date.
//!
//! # Paging
//!
//! A `HistoryCursor` pages back through one source for one filter. `begin` gives the next page's query. End
//! the page with `finish_with_report`, or, without a router, `observe` each event and call `finish`.
//!
//! NIP-01 pages by whole seconds, so each page starts at the oldest second of the last one. Some events
//! repeat, and the caller drops them by ID. While one second fills a page, the page doubles, up to
//! `max_page_size`. If you ask a relay yourself, add `doubting_short_pages()`: some relays apply the limit
//! first and then hide events. The relay client uses the same pager, and does that already.
//!
//! | Status | Next page |
//! |---|---|
//! | `Advanced` | older, or larger. A short page is not the end, since relays cap pages. |
//! | `Retry` | the same: this one was not answered in full |
//! | `Exhausted` | none |
//! | `Limited(second)` | none, unless you call `skip_second`: that second may hold more than a page can |
//! | `Stale` | unchanged: that was not the open page |
//!
//! A relay that caps pages without saying so is found out when older events follow a short page. One case
//! cannot be told from the true end: the relay gives no hint, no earlier page has shown its cap, and the
//! oldest second asked for holds more events than that cap.
//!
//! # Sources that track no subscriptions
//!
//! A source need not track subscriptions. It can confirm each one and report every new event once, with
//! `Heard`, and the router finds the subscribers in an inverted index.

mod accounts;
mod action;
mod answers;
mod attempts;
mod capability;
mod config;
mod counts;
mod cursor;
mod deletions;
mod feeds;
mod fetch;
mod gate;
mod hole;
mod input;
mod intake;
mod jobs;
mod listing;
mod listings;
mod lists;
mod logins;
mod machine;
mod merge;
mod outcomes;
mod output;
mod owner;
mod parts;
mod plan;
mod policy;
mod posts;
mod privacy;
mod publish;
mod query;
mod report;
mod requests;
mod route;
mod setup;
mod source;
mod status;
mod step;
mod syncs;
mod upkeep;
mod writes;

pub(crate) use self::accounts::{Login, Operation};
pub use self::action::{Action, Refusal, Removal};
pub use self::capability::Capability;
pub use self::config::Config;
pub use self::cursor::{HistoryCursor, PageReport, PageStatus};
pub(crate) use self::deletions::may_ask_about;
pub(crate) use self::gate::{Arrival, Inadmissible, Known};
pub use self::hole::{Hole, HoleCause};
pub use self::input::{Input, Query, Target};
pub use self::listing::Listing;
pub use self::machine::Router;
pub(crate) use self::output::Output;
pub(crate) use self::owner::{Asker, RequestInfo, Ticket};
pub use self::parts::RetainedState;
pub(crate) use self::parts::Session;
pub use self::policy::{AuthRule, Context, Identity, Policy, SourceRule};
pub(crate) use self::privacy::Privacy;
pub use self::report::{
    CountReport, DatasetReport, Dropped, FetchOutcome, FetchReport, Found, Provenance,
    PublishOutcome, PublishReport, QueryReport, Reach, SourceOutcome,
};
pub use self::route::{Role, Route, SourceKind};
pub(crate) use self::setup::{LISTED, ProviderSettings, Setup};
pub use self::source::{Answer, Ask, AttemptId};
pub use self::status::{DeliveryStatus, SourceStatus, SubscriptionStatus};
pub(crate) use self::writes::Write;
