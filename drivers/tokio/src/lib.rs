//! Runs the machines of [`nostr_sansio`] on tokio.
//!
//! | To | Use |
//! |---|---|
//! | publish, query and subscribe across a store, mesh peers and relays, or be a relay | [`Node`] |
//! | run a bare [`Mesh`](nostr_sansio::mesh::Mesh), and see its every action | [`MeshDriver`] |
//! | test an application on a simulated network | `Simulated`, with the feature `sim` |
//! | drive any other machine | [`Clock`] and [`random_seed`] |
//!
//! ```
//! use nostr_sansio_tokio::prelude::*;
//!
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! let alice = Node::builder().listen("127.0.0.1:0").start().await?;
//! let bob = Node::builder().peer(alice.mesh_address().unwrap().to_string()).start().await?;
//!
//! let mut notes = bob.subscribe([Filter::new().kind(Kind::TextNote)]);
//! alice.publish(EventBuilder::new(Kind::TextNote, "hello").finalize(&Keys::generate())?).await?;
//! while let Some(update) = notes.next().await {
//!     if let Update::Event { event, .. } = update {
//!         println!("{}", event.as_json());
//!         break;
//!     }
//! }
//! # Ok(())
//! # }
//! ```
//!
//! The features are `join`, `relays` (`ws://`) and `tls` (`wss://`), which are on by default, `disk`, `lan`, `metrics`,
//! `postgres`, `server`, `sim` and `trace`. The crate logs through [`tracing`], with a [`Throttle`] on whatever a stranger can cause.
//!
//! # Connections
//!
//! | Matter | Rule |
//! |---|---|
//! | A vanished host | TCP probes end a mesh link or a relay connection within 36 s (on Linux; elsewhere the system's retransmission timeout applies once something is written). |
//! | Redialling, pings and unfinished messages | The machines see to them: [`net`](nostr_sansio::net) for the mesh, and the two ends of [`relay`](nostr_sansio::relay). |
//! | A request's head | 10 s and 16 KiB. With 4,096 unfinished, or no descriptor left, the oldest is dropped. |
//! | A WebSocket's end | A Close frame: 1009 for a message over 4 MiB, 1007 for bad UTF-8, 1002 for a bad frame, 1008 for a missed deadline, a slow reader or a blocked address, 1013 for overload, 1001 at shutdown. |
//! | Fairness | Connections are read in turns, of 64 messages or one 64 KiB read. |

#![forbid(unsafe_code)]
#![warn(missing_docs, unnameable_types, unreachable_pub)]
#![warn(clippy::exhaustive_enums, clippy::missing_errors_doc)]

#[macro_use]
mod throttle;

mod arguments;
mod clock;
#[cfg(any(feature = "join", feature = "trace"))]
mod files;
#[cfg(feature = "join")]
mod join;
mod mesh;
mod net;
mod node;
pub mod prelude;
#[cfg(feature = "trace")]
mod traced;
mod verifiers;
#[cfg(any(feature = "relays", feature = "server"))]
mod websocket;

pub use nostr;
pub use nostr_sansio;
pub use nostr_sansio::net::Traffic;
#[cfg(feature = "disk")]
pub use nostr_sansio_disk;
#[cfg(feature = "postgres")]
pub use nostr_sansio_postgres;

#[cfg(feature = "join")]
pub use self::arguments::ContactText;
pub use self::arguments::{AddressText, UrlText};
pub use self::clock::{Clock, random_seed};
#[cfg(feature = "join")]
pub use self::join::{JoinError, Joined, Joining};
pub use self::mesh::{MeshDriver, Peers};
#[cfg(feature = "sim")]
pub use self::node::Simulated;
pub use self::node::{
    Answers, Builder, Done, Edit, Error, IntoTarget, Node, Signer, Source, StartError, Status,
    Subscription, Update,
};
pub use self::throttle::Throttle;
#[cfg(feature = "trace")]
pub use self::traced::{TraceError, Traced};
// For the `step` and `simulate` examples.
#[cfg(feature = "trace")]
#[doc(hidden)]
pub use self::traced::{TRACE_PART_FORMAT, create_private, earlier_trace_part};

/// The guide's code is compiled and run with the doctests.
#[cfg(all(doctest, feature = "disk", feature = "relays"))]
#[doc = include_str!("../../../docs/local-first.md")]
mod local_first {}

#[cfg(all(doctest, feature = "join"))]
#[doc = include_str!("../../../docs/guide-mesh.md")]
mod guide_mesh {}

#[cfg(all(doctest, feature = "disk", feature = "relays"))]
#[doc = include_str!("../../../docs/guide-app.md")]
mod guide_app {}

#[cfg(all(doctest, feature = "sim"))]
#[doc = include_str!("../../../docs/simulating.md")]
mod simulating {}
