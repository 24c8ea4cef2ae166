//! A mesh or a provider on byte streams, as one machine whose driver only moves bytes.
//!
//! [`Net`] does all that lies between a socket and a mesh: framing, send queues, congestion,
//! redialling and deadlines, and with an [overlay](Net::set_overlay) secure links and membership. A
//! driver opens, reads, writes and closes sockets, and keeps no timer but the machine's.
//!
//! ```
//! use std::time::Duration;
//! use nostr_sansio::mesh::{Config, Mesh};
//! use nostr_sansio::net::{Action, Input, Net, Peer, Socket};
//! use nostr_sansio::{Machine, Now, PeerId, Seed};
//!
//! let mesh = Mesh::new(Config::default(), Seed::insecure(1))?;
//! let mut net = Net::new(mesh, Seed::insecure(2));
//! let now = Now::new(Duration::ZERO, Duration::from_secs(1_800_000_000));
//!
//! let mut inputs = vec![Input::Dial { peer: Peer::new(PeerId(1)), address: "example.com:7368".into() }];
//! let mut sent = Vec::new();
//! while let Some(input) = inputs.pop() {
//!     for action in net.handle_input(now, input) {
//!         match action {
//!             Action::Dial { link, .. } => inputs.push(Socket::Connected { link }.into()),
//!             Action::Write { link, bytes, .. } => {
//!                 sent.extend_from_slice(&bytes);
//!                 inputs.push(Socket::Written { link, bytes: bytes.len() }.into());
//!             }
//!             Action::Log(news) => println!("{news}"),
//!             _ => {}
//!         }
//!     }
//! }
//! assert!(sent.windows(5).any(|bytes| bytes == br#""REQ""#));
//! # Ok::<(), nostr_sansio::ConfigError>(())
//! ```
//!
//! # Rules
//!
//! | Matter | Rule |
//! |---|---|
//! | Dialling | An attempt has 10 s. The next follows after 0.1 s, and then up to every 10 s. |
//! | Writing | A link has one `Write` of the mesh's under way, and what gathers meanwhile is the next. It is closed once nothing has been written for 60 s, or about 16 MiB wait. |
//! | An unfinished record | It may stall for 30 s, and after its first 30 s must average 4 KiB a second. |
//! | Their memory | 32 MiB for all links. Past that, the link with the oldest large one is closed. |
//! | Shutting down | It runs on until publishes have ended and nothing has been written for 0.5 s, and for 10 s at most. |
//!
//! Never stop reading a socket, since the answers that the mesh waits for share the stream. Turn
//! Nagle's algorithm off.
//!
//! To record a trace, wrap the inner machine. `Net` may hold keys, so it is neither traced nor `Clone`.

mod api;
mod dialler;
mod inner;
mod links;
mod machine;
mod news;
#[cfg(feature = "link")]
mod secure;
mod stopping;

pub use self::api::{Action, Input, Peer, Socket, Traffic, literal_address};
pub use self::inner::HasMesh;
pub use self::machine::Net;
pub use self::news::{News, Reason};
