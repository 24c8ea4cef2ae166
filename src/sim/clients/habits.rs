//! The ways in which real relays differ from NIP-01, and from each other.

use alloc::vec::Vec;
use core::time::Duration;

use nostr::event::Kind;
use nostr::key::PublicKey;

/// How a simulated [`Relay`](super::Relay) behaves. The default keeps NIP-01 and has no limits.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Habits {
    /// It hangs up on a longer message.
    pub max_message: Option<usize>,
    /// It refuses a further `REQ` on one connection.
    pub max_subscriptions: Option<usize>,
    /// It refuses a `REQ` with more filters.
    pub max_filters: Option<usize>,
    /// It refuses a larger `limit`.
    pub max_limit: Option<usize>,
    /// It lowers a larger `limit` without a word.
    pub cap: Option<usize>,
    /// It lists only so many of its newest events in a sync, without a word.
    pub max_listed: Option<usize>,
    /// It answers a filter with more kinds with a `NOTICE`, and then goes on to `EOSE`.
    pub max_kinds: Option<usize>,
    /// It answers this many messages in any minute, of all its clients together.
    pub per_minute: Option<usize>,
    /// It takes this many events in any minute, and does not limit reads.
    pub writes_per_minute: Option<usize>,
    /// It works on each event for this long, and on nothing else meanwhile. Only a world has a clock
    /// for that.
    pub time_per_write: Duration,
    /// It refuses an event or a filter with one of these kinds.
    pub banned_kinds: Vec<Kind>,
    /// It fails one write in so many with `error:`, as when its database is busy.
    pub fails_one_write_in: Option<usize>,
    /// It stores one event in so many without an `OK`.
    pub loses_one_ok_in: Option<usize>,
    /// It refuses a `REQ` with a `NOTICE`, and not with `CLOSED`.
    pub uses_notices: bool,
    /// It gives no reason for refusing a `limit`.
    pub is_terse: bool,
    /// It has a NIP-11 document.
    pub states_limits: bool,
    /// Its `EOSE` says whether there is more (NIP-67).
    pub gives_hints: bool,
    /// It applies the last filter's `limit` to the whole `REQ`.
    pub shares_limit: bool,
    /// It leaves out the very second of `until`.
    pub excludes_until: bool,
    /// It sends each answer's events in reverse.
    pub sends_oldest_first: bool,
    /// It drops gift wraps from an answer after applying the limit.
    pub hides_wraps: bool,
    /// Each answer has an event with a bad signature.
    pub sends_junk: bool,
    /// It answers `COUNT` (NIP-45) as it does any message that it does not know.
    pub lacks_count: bool,
    /// Its `guard` is for gift wraps too.
    pub guards_wraps: bool,
    /// Who may publish. Unless that is anyone, it sends a challenge on connecting (NIP-42).
    pub writers: Writers,
    /// When it sends `EOSE`.
    pub eose: Eose,
    /// How it keeps direct messages (kind 4) from strangers.
    pub guard: Guard,
    /// What it does with `NEG-OPEN`.
    pub sync: Negentropy,
}

/// When a relay ends the stored events with `EOSE`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Eose {
    /// As NIP-01 says.
    #[default]
    Always,
    /// Not if every filter has a `limit` of 0.
    NotForLimitZero,
    /// It stays silent.
    Never,
}

/// How a relay guards direct messages. All but the first send a challenge on connecting (NIP-42).
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Guard {
    /// Anybody may read them.
    #[default]
    None,
    /// It says `auth-required:`.
    Refuses,
    /// It leaves them out, and hints `auth`.
    Hints,
    /// It leaves them out without a word.
    Silent,
}

/// Whose events a relay takes.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Writers {
    /// It asks for no `AUTH`.
    #[default]
    Anyone,
    /// Whoever has authenticated, with any key. It tells others `auth-required:`.
    Authenticated,
    /// Whoever has authenticated as one of these. It tells all others `restricted:`.
    Members(Vec<PublicKey>),
}

/// What a relay makes of NIP-77.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Negentropy {
    /// It answers with a `NOTICE`, as to any message that it does not know.
    #[default]
    Notice,
    /// It answers with `NEG-ERR`.
    Refuses,
    /// It answers with `NEG-ERROR`, as khatru does.
    Errs,
    /// It does not answer.
    Silent,
    /// It reconciles.
    Speaks,
}
