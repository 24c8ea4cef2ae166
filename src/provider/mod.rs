//! What an application holds: one machine to publish, query and subscribe through.
//!
//! A [`Provider`] joins a [store](crate::store), a [mesh](crate::mesh), [relays](crate::relay::client)
//! and the embedder's own sources behind a [router](crate::router), and can
//! [serve](crate::relay::server) the result to Nostr clients. Its [`Config`] says which
//! parts it has, and its [`Mode`] says which it may have. `docs/provider.md` gives the rules.
//!
//! ```
//! use std::time::Duration;
//! use nostr_sansio::provider::{Action, Config, Input, Provider};
//! use nostr_sansio::router::Query;
//! use nostr_sansio::{Filter, Machine, Now, RequestId, Seed, VerifiedEvent};
//!
//! # let key = nostr_sansio::SecretKey::from_slice(&[1; 32])?;
//! # let event = VerifiedEvent::sign(&key, 1_790_000_000.into(), 1.into(), [], "hello")?;
//! let mut provider = Provider::new(Config::default(), Seed::insecure(1))?;
//!
//! let now = Now::new(Duration::ZERO, Duration::from_secs(1_800_000_000));
//! let query = Query::new([Filter::new().author(event.author())]);
//! let mut delivered = Vec::new();
//! for input in [
//!     Input::Subscribe { request: RequestId(1), query },
//!     Input::publish(RequestId(2), event.clone()),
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
//! use nostr_sansio::router::{Answer, Ask, FetchOutcome, Query, Role, Route, SourceKind};
//! use nostr_sansio::{Filter, Machine, Now, RequestId, Seed, SourceId};
//!
//! let archive = Route::new(SourceId(2), SourceKind::LocalIndex).with_roles([Role::Query]);
//! let mut provider = Provider::new(Config::default().with_source(archive), Seed::insecure(1))?;
//!
//! let now = Now::new(Duration::ZERO, Duration::from_secs(1_800_000_000));
//! let query = Input::Query { request: RequestId(1), query: Query::new([Filter::new()]) };
//! let asked = provider.handle_input(now, query);
//! let [Action::Source(Ask::Fetch { attempt, .. })] = asked[..] else { panic!() };
//!
//! let found = Answer::Events { attempt, events: vec![] };
//! let done = Answer::Fetched { attempt, outcome: FetchOutcome::Complete };
//! let [_, answered] = [found, done].map(|input| provider.handle_input(now, Input::Source(input)));
//! assert!(matches!(&answered[..], [Action::QueryDone { report, .. }] if report.is_complete()));
//! # Ok::<(), nostr_sansio::ConfigError>(())
//! ```
//!
//! # Fixed limits
//!
//! | Limit | Value | Past it | Memory, at most |
//! |---|---|---|---|
//! | the index of what the mesh has carried | as the mesh's cache | the first to arrive goes | 16 × `max_cached_bytes` |
//! | IDs of events taken in | 4,096 | the oldest goes | 128 B each |
//! | events that no peer has asked for, for [`Provider::unsent`] | 1,024 and 16 MiB, of the application and of clients | the oldest goes | their size |
//! | events that wait for a local index | 1,024 | the mesh pauses fetching | |
//! | events that wait to be vetted | twice `max_fetch_bytes` for each source | not passed on; a `Gap`, or the fetch fails | twice the bytes |
//! | events that have been looked up lately | 16,384 | the oldest goes, and is asked for again | 1 KiB each |
//! | lookups that share their queries | 250, of 4 kinds; 64 such batches | another batch; what is stored is not refreshed | their events |
//! | accounts | 64 | the oldest is removed | |
//! | sources added at run time | 1,024 in all | refused | |
//! | a catch-up | one turn as asker and one lookup as supplier, of 16,384 IDs each; one waiting request for each peer | the dates are halved; a newer request replaces the older | 40 B for each ID, and a record for each peer |
//!
//! # What a driver handles
//!
//! | For | It carries out | It sends |
//! |---|---|---|
//! | the mesh, unless a [`Net`](crate::net::Net) does | `Mesh`: `Send`, `Disconnect` | `Mesh` |
//! | relays | `Client`: `Connect`, `Send`, `Ping`, `Disconnect`, `FetchInformation`, `Sign` | `Client`, `Information`, `Signed` |
//! | Nostr clients | `Server`: `Send`, `Ping`, `Disconnect` | `Server` |
//! | an outbox that is `durable` | `Outbox`: `Save`, `Erase` | `RestoreOutbox` at the start, and `Saved` |
//! | a source of its own | `Source` | `Source` |
//!
//! A link to a mesh or a server that the provider lacks is answered with `Disconnect`.
//!
//! Any route in `config.router.routes` that is not a part is a source of your own. A local index, such as
//! `nostr-sansio-disk`, needs to answer only `Fetch` and `Publish`. What it `Accepted` is delivered to
//! subscribers, so answer `Duplicate` for an event that it had. Give its route `Route::VET` so that what it
//! knows to be deleted is hidden everywhere, and `Route::LIST` so that a sync need not read whole events. On a
//! node that serves or shares, it is given confined events only if it has `Route::MARKS`. It
//! gets `Cancel` when whoever asked has left, be that the application, a client or a mesh peer.
//!
//! # Subscriptions at mesh peers
//!
//! Unless the mesh's `filters` cover everything, a subscription goes to the peers as each filter twice: once
//! for all that comes live, and once for what is dated from its start on, which a link that comes up later
//! offers from its cache. That start is two days earlier if the filter lists kind 1059. Any other event that
//! is dated before the start, and reaches the peers while we have no link to them, is missed. A subscription
//! that a peer refuses becomes `Lagged`, and the driver gets the mesh's `Refused`.
//!
//! A peer takes 64 `REQ`s. So only the first 24 subscriptions have their own, and clients' only the first 16,
//! if they are small. The others share one, whose filters match all that theirs do and may match more. A query
//! that finds no room waits for it.
//!
//! An author's events wait in order for a busy mesh, up to `attempt_timeout`. Fetching from peers pauses while 1,024
//! events wait for a local index.

mod action;
mod app;
mod billing;
mod bridge;
mod changes;
mod client_write;
mod clients;
mod config;
mod indexes;
mod information;
mod input;
mod links;
mod logins;
mod machine;
mod memory;
mod mesh_index;
mod mode;
mod parts;
mod peers;
mod relays;
mod requests;
mod state;
mod step;
mod unoffered;
mod updates;
mod vanishing;

pub use self::action::{Action, Lookup};
pub use self::client_write::ClientWrite;
pub use self::config::{Bridge, Config};
pub use self::input::Input;
pub use self::links::{LinkEvent, MeshInput, NotForProviders};
pub use self::machine::Provider;
pub use self::mode::{Mode, ParseModeError};
pub use self::state::RetainedState;
pub use self::updates::{Update, UpdateQueue};
