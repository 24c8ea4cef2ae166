//! The serving end of NIP-01 links: one machine for all of a relay's clients.
//!
//! The server stores nothing. It asks its owner for stored events and for verdicts, and takes each
//! live event from it once. Bad input is answered with `NOTICE`, `OK` or `CLOSED` and costs the client
//! nothing else. Only a client that does not read, or is the heaviest when memory is short, is closed. `docs/relay-server.md` gives the rules.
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
//!
//! # Fixed limits
//!
//! | Limit | Value | Past it | Memory, at most |
//! |---|---|---|---|
//! | live hits of an upstream's own search | 4,096 | the oldest goes | 128 B each |
//! | events in a `COUNT` | 100,000 | the count stops there, and is marked as approximate | 80 B each |
//!
//! # Owning a server
//!
//! Without a provider, you answer the server by token:
//!
//! | Action | Answer |
//! |---|---|
//! | `Subscribed`, `Unsubscribed` | none; give each new event once as `Live`, including those that clients publish |
//! | `Query` | `Stored`, or `End` to refuse. Apply its `audience` before the limits. |
//! | `Publish` | `Verdict`, which becomes the `OK` |
//! | `List`, unless `max_syncs` is zero | `Listed`, or `End` to refuse |
//! | `Count`, if `counts` is set | `Counted`, or `End` to refuse |
//! | `CancelList`, `CancelCount` | none |
//!
//! An owner that does not answer in 30 s causes a `CLOSED`, a `NEG-ERR` or an `OK false` with `error:`. To
//! make clients pay, send `Charge` for work that you have done, or `Working` and `Worked` around work on
//! another thread. Stored events are taken to match a `search`, so you may search in your own way, and give live
//! hits with `found_for`. Pass on
//! no protected event and no draft, and give the server no protected event that was published elsewhere.
//!
//! Memory is reserved for each `Query` and `List` until its answer. If that also waits for something slow, such
//! as another relay, send `Worked` once you have read what you store, and `Gathered` for the events that you hold.
//!
//! # Slow clients
//!
//! Report `Congested` when a socket's queue passes your mark, and `Drained` when it has room again. Meanwhile
//! that client's output waits in the server, which shares events instead of copying them. A client is closed
//! once 16 MiB that it has not asked for waits for it, or after 30 s of congestion. Large answers go out in bursts of 256 KiB, a
//! millisecond apart, so that the driver can report congestion in time.
//!
//! A client that has been silent for 50 s is pinged. A message that is still arriving may stall for 30 s, and
//! after its first 30 s must average 4 KiB a second. All such messages together take 32 MiB at most.
//!
//! # Taking turns
//!
//! Each client has a line of its own. A `REQ` or a round of a sync starts at once, unless one of these holds
//! it there:
//!
//! | It waits while | Setting |
//! |---|---|
//! | the client owes too much for earlier work | `work_rate`: 100,000 units at once, and 500,000 for each second of rest |
//! | a local index, such as the disk, is working on another of its requests | one at a time |
//! | it has yet to read more than a full answer | `max_answer_bytes`: 4 MiB |
//! | too many of its queries are unanswered, as when an upstream relay is slow | `max_open_queries`: 16 |
//! | there is no memory for its answer | `max_memory_bytes`: 256 MiB for all clients |
//!
//! Work is charged once it is done, since its size is not known before. The time that the work takes does not
//! count as rest, so a slow machine holds a greedy client back as a fast one does. A unit is about a
//! microsecond:
//!
//! | Work | Units |
//! |---|---|
//! | a query or a listing in memory | the store's own count, `Answer::work` |
//! | the same at a local index of the embedder's | its time in microseconds, up to half a second |
//! | asking another node to fetch or subscribe | 1,000, and 50 for each event fetched |
//! | a round of a sync | 1 for every 16 events in it and every 16 bytes of the message |
//!
//! Nothing is refused for waiting. A request in line has cost the sources nothing, and goes when the client
//! closes it or leaves. One that has started is cancelled at every source. Publishing is limited by
//! `request_rate` alone.
//!
//! Connections that come as `Accepted` from one address, or one IPv6 /64, share both rates, and count as
//! one when memory is short. One from loopback, or with no address, stands alone. The driver must read the
//! clock for each input, and must not let ticks keep inputs waiting.
//!
//! # Refused syncs
//!
//! | When | `NEG-ERR` |
//! |---|---|
//! | more than 500,000 events match, or the index cannot list them all | `blocked:` |
//! | the filter names a private kind or exceeds `max_filter_cost`, or there is no local index | `blocked:` |
//! | the client has 8 syncs, its syncs would hold over 500,000 events, or it holds the most when memory is short | `rate-limited:` |
//! | the filter or the message is malformed, or the last one has not been answered | `invalid:` |
//! | the client is silent for 60 s, or names a sync that is not open | `closed:` |

mod accounts;
mod answer;
mod api;
mod auth;
mod config;
mod connection;
mod counts;
mod information;
mod liveness;
mod machine;
mod memory;
mod publishes;
mod send_queue;
mod session;
mod step;
mod subscriptions;
mod syncs;
mod turns;

pub use self::api::{Action, DisconnectReason, Input, RetainedState, Totals};
pub use self::config::Config;
pub use self::information::{Information, Limitation};
pub use self::machine::Server;
pub(crate) use self::memory::size_of_event;
