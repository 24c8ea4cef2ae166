//! The mesh: signed events spread between peers by offer, request and answer.
//!
//! A node offers each new event to the peers that subscribe to it. A peer that lacks it asks one
//! provider at a time, so a payload crosses a link once, and a provider that lies or stays silent
//! costs time but never the event. `docs/mesh.md` gives every rule with its reason.
//!
//! [`Mesh`] only passes messages between parts that own their state: `link` (the dialects), `interest`
//! (what this node wants), `tracker` (whom to ask), `admit` (verifying) and `spread` (whom to tell).
//!
//! ```
//! use std::collections::VecDeque;
//! use std::time::Duration;
//! use nostr_sansio::mesh::{Action, Config, Dialect, Input, LinkPolicy, Mesh};
//! use nostr_sansio::{LinkId, Machine, Now, PeerId, RequestId, Seed, VerifiedEvent};
//!
//! # let key = nostr_sansio::SecretKey::from_slice(&[1; 32])?;
//! # let event = VerifiedEvent::sign(&key, 1_790_000_000.into(), 1.into(), [], "hello")?;
//! let mut nodes = [
//!     Mesh::new(Config::default(), Seed::insecure(0))?,
//!     Mesh::new(Config::default(), Seed::insecure(1))?,
//! ];
//! let link = LinkId(1);
//! let up = |peer| Input::LinkUp { link, peer, dialect: Dialect::Array, policy: LinkPolicy::default() };
//! let mut inputs = VecDeque::from([
//!     (0, up(PeerId(1))),
//!     (1, up(PeerId(0))),
//!     (0, Input::Publish { request: RequestId(1), event: event.clone() }),
//! ]);
//!
//! let now = Now::new(Duration::ZERO, Duration::from_secs(1_800_000_000));
//! let mut delivered = Vec::new();
//! while let Some((node, input)) = inputs.pop_front() {
//!     for action in nodes[node].handle_input(now, input) {
//!         match action {
//!             Action::Send { record, .. } => inputs.push_back((1 - node, Input::Record { link, record })),
//!             Action::Deliver { event, .. } => delivered.push((node, event)),
//!             _ => {}
//!         }
//!     }
//! }
//! assert_eq!(delivered, [(1, event)]);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod absence;
mod action;
mod admit;
mod budget;
mod clue;
mod config;
mod evidence;
mod exchange;
mod input;
mod interest;
mod link;
mod machine;
mod out;
mod peers;
mod publish_queue;
mod shares;
mod slot;
mod snapshot;
mod spread;
mod state;
mod step;
mod streams;
mod tracker;

pub use self::action::{Action, DisconnectReason, GapCause, Offence, PublishError};
pub use self::config::{Admission, Config};
pub use self::evidence::PeerBehaviorObservation;
pub use self::input::{Input, LinkPolicy, Verdict};
pub use self::link::Dialect;
pub use self::machine::Mesh;
pub use self::publish_queue::PublishQueue;
pub use self::snapshot::{Snapshot, SnapshotError};
pub use self::spread::{Candidate, select_peers};
pub use self::state::RetainedState;
pub use self::streams::{StreamAction, Streams};

#[cfg(test)]
mod testing;
