//! What an application holds: one machine to publish, query and subscribe through.
//!
//! A [`Provider`] joins a [store](crate::store), a [mesh](crate::mesh), [relays](crate::relay::client)
//! and the embedder's own sources behind a [router](crate::router), and can
//! [serve](crate::relay::server) the result to Nostr clients. It has only the parts that its
//! [`Config`] names, and its [`Mode`] says which it may have. `docs/provider.md` gives the rules.
//!
//! ```
//! use std::time::Duration;
//! use nostr_sansio::provider::{Action, Config, Input, Provider};
//! use nostr_sansio::router::Query;
//! use nostr_sansio::{Filter, Machine, Now, RequestId, Seed, VerifiedEvent, store};
//!
//! # let key = nostr_sansio::SecretKey::from_slice(&[1; 32])?;
//! # let event = VerifiedEvent::sign(&key, 1_790_000_000.into(), 1.into(), [], "hello")?;
//! let mut config = Config::new("local-only".parse()?);
//! config.store = Some(store::Config::default());
//! let mut provider = Provider::new(config, Seed::insecure(1))?;
//!
//! let now = Now::new(Duration::ZERO, Duration::from_secs(1_800_000_000));
//! let query = Query::new([Filter::new().author(event.author())]);
//! let mut delivered = Vec::new();
//! for input in [
//!     Input::Subscribe { request: RequestId(1), query, with_history: true },
//!     Input::Publish { request: RequestId(2), event: event.clone() },
//! ] {
//!     for action in provider.handle_input(now, input) {
//!         match action {
//!             Action::QueryDone { report, .. } => assert!(report.is_complete()),
//!             Action::Deliver { event, from, .. } => delivered.push((event, from.source)),
//!             _ => {} // With a mesh, relays or clients, there are bytes to send here.
//!         }
//!     }
//! }
//! assert_eq!(delivered, [(event, Provider::STORE)]);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! A source of your own is a route in the config, whose actions and answers travel as `Source`:
//!
//! ```
//! use std::time::Duration;
//! use nostr_sansio::provider::{Action, Config, Input, Provider};
//! use nostr_sansio::router::{self, FetchOutcome, Query, Role, Route, SourceKind};
//! use nostr_sansio::{Filter, Machine, Now, RequestId, Seed, SourceId, store};
//!
//! let mut config = Config::default();
//! config.store = Some(store::Config::default());
//! config.router.routes.push(Route::new(SourceId(2), SourceKind::LocalIndex).with_roles([Role::Query]));
//! let mut provider = Provider::new(config, Seed::insecure(1))?;
//!
//! let now = Now::new(Duration::ZERO, Duration::from_secs(1_800_000_000));
//! let query = Input::Query { request: RequestId(1), query: Query::new([Filter::new()]) };
//! let asked = provider.handle_input(now, query);
//! let [Action::Source(router::Action::Fetch { attempt, .. })] = asked[..] else { panic!() };
//!
//! let found = router::Input::Events { attempt, events: vec![] };
//! let done = router::Input::Fetched { attempt, outcome: FetchOutcome::Complete };
//! let [_, answered] = [found, done].map(|input| provider.handle_input(now, Input::Source(input)));
//! assert!(matches!(&answered[..], [Action::QueryDone { report, .. }] if report.is_complete()));
//! # Ok::<(), nostr_sansio::ConfigError>(())
//! ```

mod action;
mod admission;
mod application;
mod bridge;
mod changes;
mod clients;
mod config;
mod external;
mod feeds;
mod gate;
mod held;
mod information;
mod input;
mod keeper;
mod lists;
mod machine;
mod memory;
mod mode;
mod parts;
mod peers;
mod posts;
mod relays;
mod requests;
mod state;
mod step;
mod syncs;

pub use self::action::{Action, IgnoreReason};
pub use self::config::{Bridge, Config};
pub use self::input::Input;
pub use self::machine::Provider;
pub use self::mode::{Mode, ParseModeError};
pub use self::state::RetainedState;
