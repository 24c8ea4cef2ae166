//! The serving end of NIP-01 links: one machine for all of a relay's clients.
//!
//! The server stores nothing. It asks its owner for stored events and for verdicts, and takes each
//! live event from it once. Bad input is answered with `NOTICE`, `OK` or `CLOSED` and costs the client
//! nothing else. Only a client that does not read is closed. `docs/relay-server.md` gives the rules.
//!
//! ```
//! use nostr_sansio::relay::server::{Action, Config, Input, Server};
//! use nostr_sansio::wire::nip01::Hint;
//! use nostr_sansio::{LinkId, Machine, Now, Seed};
//! # let now = Now::new(Default::default(), Default::default());
//!
//! let mut server = Server::new(Config::default(), Seed::insecure(1))?;
//! let (link, message) = (LinkId(1), r#"["REQ","feed",{"kinds":[1]}]"#.into());
//! let mut inputs = vec![Input::Received { link, message }, Input::LinkUp { link }];
//! let mut socket = Vec::new();
//! while let Some(input) = inputs.pop() {
//!     for action in server.handle_input(now, input) {
//!         match action {
//!             Action::Query { request, .. } => {
//!                 inputs.push(Input::Stored { request, events: vec![], hint: Some(Hint::Finish) })
//!             }
//!             Action::Send { message, .. } => socket.push(message),
//!             _ => {}
//!         }
//!     }
//! }
//! assert_eq!(socket, [r#"["EOSE","feed",["finish"]]"#]);
//! # Ok::<(), nostr_sansio::ConfigError>(())
//! ```

mod answer;
mod api;
mod auth;
mod config;
mod connection;
mod information;
mod machine;
mod outbox;
mod publishes;
mod session;
mod step;
mod subscriptions;
mod syncs;
mod turns;

pub use self::api::{Action, DisconnectReason, Input, RetainedState};
pub use self::config::Config;
pub use self::information::{Information, Limitation};
pub use self::machine::Server;
