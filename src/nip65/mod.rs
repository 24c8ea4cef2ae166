//! Outbox routing (NIP-65): which relays to read some authors from.
//!
//! A [`RelayList`] is what can be trusted of an author's kind 10002 event. A [`Planner`] covers every
//! author once, and then twice, within a number of connections. A [provider](crate::provider) looks the
//! lists up and runs the planner for you; `docs/local-first.md` gives the rules.
//!
//! ```
//! use std::time::Duration;
//! use nostr_sansio::nip65::{Config, Input, Planner, RelayList};
//! use nostr_sansio::{Machine, Now, Seed, Tag, VerifiedEvent};
//!
//! let key = nostr_sansio::SecretKey::from_slice(&[1; 32])?;
//! let tags = [["r", "WSS://Relay.Example.com:443/"], ["r", "ws://192.168.0.1"]].map(Tag::parse);
//! let event = VerifiedEvent::sign(&key, 1.into(), 10_002.into(), tags.into_iter().flatten(), "")?;
//!
//! let mut planner = Planner::new(Config::default(), Seed::insecure(1))?;
//! let (author, list) = (event.author(), RelayList::new(&event, planner.config()));
//! let mut now = Now::new(Duration::ZERO, Duration::ZERO);
//! _ = planner.handle_input(now, Input::Follow { authors: [author].into() });
//! _ = planner.handle_input(now, Input::List { author, list });
//! now.monotonic = planner.next_deadline().unwrap();
//! let plan = planner.handle_input(now, Input::Tick).remove(0);
//! assert_eq!(plan.relays, [("wss://relay.example.com".parse()?, [author].into())].into());
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod api;
mod config;
mod cover;
mod list;
mod planner;
mod standing;

pub use self::api::{Input, Outcome, Plan, RetainedState};
pub use self::config::Config;
pub use self::list::{RelayList, is_public};
pub use self::planner::Planner;
