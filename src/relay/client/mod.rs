//! The client end of NIP-01 links: one machine for several relays, so that an event that many of
//! them send has its signature checked once.
//!
//! The owner fetches, counts, subscribes, publishes and syncs. The client decides when to connect, keeps within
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
//!
//! # Fixed limits
//!
//! | Limit | Value | Past it | Memory, at most |
//! |---|---|---|---|
//! | a NIP-11 document; the parts of a split request | 256 KiB; 4,096, or 1,024 of a subscription | ignored and reported; what does not fit fails as too large | |
//!
//! # Connections
//!
//! The first request opens the connection. After 15 s with no byte the client pings it. After 5 s with no pong, or
//! 60 s with no message, it probes it with a `REQ` that must be answered within 10 s of leaving. One that nothing needs is
//! closed instead. An unfinished message may stall for 30 s, and all together take 32 MiB at most.
//! A new connection asks for the NIP-11 document, unless one has come within the hour or was asked for within the minute.
//! Reconnects back off from 500 ms to 30
//! s, less a random part of up to half. `Input::NetworkUp` ends every backoff and probes the open
//! connections. Publishes and subscriptions wait for the next connection. So does a fetch or a sync, unless
//! an attempt to connect fails: then it fails at once as `Unreachable`.
//!
//! # A relay's limits
//!
//! | Limit | If unknown | Kept by | Learnt from |
//! |---|---|---|---|
//! | message length | filters are split at 128 KiB | splitting a filter at its longest list; what cannot be split fails alone as `TooLarge` | "too large", or a hang-up with a message over 8 KiB unanswered |
//! | subscriptions | merging starts at 15 live `REQ`s | sharing, merging and queueing; a quarter of the room, at most 8, is kept for pages | "too many subscriptions" and the like |
//! | filters in a `REQ` | 10 | more `REQ`s | "too many filters" |
//! | `limit` | 500, more within one second | smaller pages | the number in the refusal, or else half; 100 if it gives no reason |
//! | messages a minute | no pacing | pacing, and retries after 1 to 8 s | `rate-limited:`, which slows writes, or else reads, to 4 a second or fewer for a minute |
//!
//! Each part of a split filter has the whole `limit`, so a fetch can bring more than was asked. A router cuts
//! the answer.
//!
//! A `NOTICE` names no request. If its words name a limit, the unanswered message that strains that limit
//! most is sent again, lighter. Otherwise a `REQ` that stays unanswered for a second after it is tried once
//! more, and then fails with the notice as its reason. When a `REQ` with several filters is refused, each is
//! tried alone, so only the one at fault fails.
//!
//! After a hang-up, events of an untried size go last and one at a time. One that is hung up on again ends as
//! `Unknown`, and any as large fails as `TooLarge` without being sent.
//!
//! # Paging
//!
//! - A request's filters share each `REQ`. Those that match the same event go on alone.
//! - Some relays leave out the very second of `until` or `since`. Until a relay has shown that it does not,
//!   it is asked for a second more at each end.
//! - A list of IDs is asked for until no more of them come, and so is a list of authors for one replaceable kind.
//! - A relay's `search` is trusted: the other conditions are checked, and the text is not. Hits that come
//!   ranked cannot be paged by date, so they must fit one page.
//! - At a relay that has never sent `EOSE`, 2 s of silence after some events ends a page.
//!
//! # Sharing subscriptions
//!
//! Subscriptions with the same filter share it. While the relay has room, a new filter gets a live `REQ` of
//! its own. After that it joins an open one, which is replaced before it is closed; filters that differ in
//! one list become one. A search shares with no other filter. A subscription that finds no room waits, and
//! says `Interrupted` after 10 s. Live `REQ`s have `limit: 1`, since for `limit: 0` some relays send no
//! `EOSE` and others send everything. A relay that never sends `EOSE` delivers its live events, and
//! `CaughtUp` has `has_gap`.
//!
//! # Protected events
//!
//! A protected event (NIP-70) is sent only if its author is the signer. If the config names no
//! `account` and the client has not yet authenticated, it learns the key from a `Sign` with an empty challenge, whose answer it does not send. In
//! a provider, set `router.forward_protected` as well.

mod api;
mod auth;
mod challenge;
mod comparison;
mod complaint;
mod config;
mod cursor;
mod deadlines;
mod downloads;
mod flow;
mod history;
mod id_lists;
mod information;
mod ledger;
mod link;
mod listing;
mod live;
mod machine;
mod owed;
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
mod sharing;
mod step;
mod transfer;
mod window;

pub use self::api::{
    Action, Direction, DisconnectReason, Failure, Fault, FetchOutcome, Input, PublishOutcome,
    RetainedState, SyncReport,
};
pub use self::challenge::Challenge;
pub use self::config::{Config, Limits, RelayConfig};
pub use self::machine::Client;
