//! The client end of NIP-01 links: one machine for several relays, so that an event that many of
//! them send has its signature checked once.
//!
//! The owner fetches, subscribes, publishes and syncs. The client decides when to connect, keeps within
//! each relay's limits, pages through capped answers, authenticates on demand, and carries
//! subscriptions across reconnects without losing or repeating an event. Each request is whole, or
//! says that it is not. `docs/relay-links.md` gives the rules.
//!
//! ```
//! use nostr_sansio::relay::client::{Action, Client, Config, FetchOutcome, Input, RelayConfig};
//! use nostr_sansio::{Filter, Machine, Now, RequestId, Seed, SourceId};
//! # let now = Now::new(Default::default(), Default::default());
//! # let empty_relay = |req: &str| {
//! #     let id = req.strip_prefix(r#"["REQ","#)?.split(',').next()?;
//! #     Some(format!(r#"["EOSE",{id}]"#).into())
//! # };
//!
//! let relay = SourceId(1);
//! let mut config = Config::default();
//! config.relays.push(RelayConfig::new(relay, "ws://127.0.0.1:7777".parse()?));
//! let mut client = Client::new(config, Seed::insecure(1))?;
//!
//! let filters = vec![Filter::new().limit(20)];
//! let mut inputs = vec![Input::Fetch { relay, request: RequestId(1), filters }];
//! let mut result = None;
//! while let Some(input) = inputs.pop() {
//!     for action in client.handle_input(now, input) {
//!         match action {
//!             Action::Connect { link, .. } => inputs.push(Input::LinkUp { link }),
//!             Action::Send { link, message, .. } => {
//!                 inputs.extend(empty_relay(&message).map(|message| Input::Received { link, message }))
//!             }
//!             Action::Fetched { outcome, .. } => result = Some(outcome),
//!             _ => {}
//!         }
//!     }
//! }
//! assert_eq!(result, Some(FetchOutcome::Complete));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod api;
mod auth;
mod challenge;
mod comparison;
mod complaint;
mod config;
mod feed;
mod id_lists;
mod information;
mod ledger;
mod link;
mod live;
mod machine;
mod pacer;
mod pack;
mod profile;
mod publishes;
mod reading;
mod reads;
mod receive;
mod refusals;
mod relay;
mod request;
mod retries;
mod send;
mod shape;
mod step;
mod strand;
mod transfer;

pub use self::api::{
    Action, Direction, DisconnectReason, Failure, Fault, FetchOutcome, Input, PublishOutcome,
    RetainedState, SyncReport,
};
pub use self::challenge::Challenge;
pub use self::config::{Config, Limits, RelayConfig};
pub use self::machine::Client;
