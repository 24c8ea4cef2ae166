//! NIP-98 HTTP auth, with a guard against replays that holds across pods.
//!
//! A NIP-98 token stays valid for about two minutes, and whoever sees it can send it again. Any pod
//! may get any request, so only state that all pods share can prove a token fresh.
//!
//! - [`ReplayGuard`] is the machine. It verifies a [`Request`], asks its driver to make a [`Claim`]
//!   in the shared [`SeenSet`], and admits the request only on a timely "fresh".
//! - [`authenticate`] drives the machine for one request, on any async runtime.
//! - [`verify`] is the stateless half by itself, which stops no replay.
//! - [`Token`] makes the header on the client's side.

mod authenticate;
mod claim;
mod config;
mod guard;
mod memory;
mod protocol;
mod refusal;
mod request;
mod seen;
mod tenant;
mod token;
mod verify;

pub use self::authenticate::{authenticate, authenticate_blocking};
pub use self::claim::{Claim, DEFAULT_REPLAY_TTL_SECS, MAX_REPLAY_TTL_SECS, nip98_replay_key};
pub use self::config::Config;
pub use self::guard::{ReplayGuard, RetainedState};
pub use self::memory::{MemorySeenSet, SeenSetFull};
pub use self::protocol::{Action, Input, Ticket};
pub use self::refusal::{AuthTag, Refusal};
pub use self::request::{BodyHash, Request};
pub use self::seen::{Mark, SeenSet};
pub use self::tenant::{CommunityId, Origin, Tenant, TenantError};
pub use self::token::{Token, authorization_header};
pub use self::verify::verify;
