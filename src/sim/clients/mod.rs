//! Whole nodes and relays on a virtual clock, to test what an application does on a real network.
//!
//! A [`World`] has nodes and [`Relay`]s with the [`Habits`] of real ones. A node is the
//! [`Net`](crate::net::Net) that drivers run, around a [provider](crate::provider) or a bare mesh. Its
//! [`Device`] can have a disk that survives a crash, join a mesh, and be a relay for the others. You give
//! the nodes inputs, break things, let time pass, and read what the nodes have said. The same seed and calls
//! give the same run. The tokio driver's `Simulated` runs an application's own `Node` in a world.
//!
//! ```
//! use std::time::Duration;
//! use nostr_sansio::provider::{Config, Input};
//! use nostr_sansio::relay::client::RelayConfig;
//! use nostr_sansio::sim::clients::{Condition, Habits, World};
//! use nostr_sansio::{RelayUrl, RequestId, SecretKey, SourceId, VerifiedEvent};
//!
//! let (mut world, url) = (World::new(1), RelayUrl::parse("wss://relay.example.com")?);
//! world.add_relay(url.clone(), Habits::default());
//! world.set_condition(&url, Condition::Down);
//!
//! let mut config = Config::default();
//! config.client.relays.push(RelayConfig::new(SourceId(2), url.clone()));
//! let phone = world.add_node(config)?;
//!
//! let key = SecretKey::from_slice(&[1; 32])?;
//! let note = VerifiedEvent::sign(&key, world.now().unix, 1.into(), [], "hello")?;
//! world.input(phone, Input::publish(RequestId(1), note.clone()));
//! world.run_for(Duration::from_secs(1));
//! world.restart(phone);
//! world.set_condition(&url, Condition::Up);
//! world.run_for(Duration::from_secs(60));
//! assert_eq!(world.relay(&url).stored, [note]);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod device;
mod disk;
mod habits;
mod host;
mod id;
mod judge;
mod node;
mod relay;
mod software;
mod wiring;
mod world;

pub use self::device::Device;
pub use self::habits::{Eose, Guard, Habits, Negentropy, Writers};
pub use self::id::NodeId;
pub use self::judge::Verdict;
pub use self::relay::Relay;
pub use self::world::{ClientId, Condition, World};
