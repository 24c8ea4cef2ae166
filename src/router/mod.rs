//! Ask once, and get each event once, from wherever it is.
//!
//! A [`Router`] knows a source only by its [`Route`]. It asks sources to fetch, subscribe and
//! publish through actions, and takes their answers as inputs, so a source can be a relay link, a
//! mesh, a store or a database of the embedder's. Each such attempt has an [`AttemptId`] and a
//! deadline, and whatever arrives for an attempt that is over is ignored. To join your sources
//! with this crate's store, mesh or relays, use a [`Provider`](crate::provider::Provider).
//!
//! ```
//! use std::time::Duration;
//! use nostr_sansio::router::{
//!     Action, Config, FetchOutcome, Input, Query, Route, Router, SourceKind,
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
//!             Action::Fetch { attempt, source, .. } if source == database => {
//!                 inputs.push(Input::Fetched { attempt, outcome: FetchOutcome::Complete });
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

mod action;
mod attempts;
mod config;
mod cursor;
mod fetch;
mod input;
mod listing;
mod live;
mod lookup;
mod machine;
mod merge;
mod policy;
mod publish;
mod query;
mod report;
mod requests;
mod route;
mod status;
mod step;

pub use self::action::{Action, AttemptId, Refusal};
pub use self::config::Config;
pub use self::cursor::{HistoryCursor, PageReport, PageStatus};
pub use self::input::{Input, Query};
pub use self::listing::Listing;
pub use self::machine::Router;
pub use self::policy::{Context, Policy, SourceRule};
pub use self::report::{
    DatasetReport, Dropped, FetchOutcome, FetchReport, Found, Provenance, PublishOutcome,
    PublishReport, QueryReport, Reach, SourceOutcome,
};
pub use self::requests::RetainedState;
pub use self::route::{Role, Route, SourceKind};
pub use self::status::{DeliveryStatus, SourceStatus, SubscriptionStatus};
