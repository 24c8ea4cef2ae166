//! The mesh's settings.

use alloc::collections::BTreeSet;
use alloc::vec;
use alloc::vec::Vec;
use core::time::Duration;

use nostr::event::Kind;
use nostr::filter::Filter;
use nostr::key::PublicKey;

use crate::bounded::Rate;
use crate::error::ConfigError;
use crate::filter::SubscriptionLimits;
use crate::wire::envelope;

/// The settings of a [`Mesh`](super::Mesh). Start from the default and set what you need.
#[derive(Clone, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize), serde(default))]
#[non_exhaustive]
pub struct Config {
    /// The node's standing subscription. A node fetches, delivers and relays only what this or an
    /// [`Input::Subscribe`](super::Input::Subscribe) matches. Default: everything.
    pub filters: Vec<Filter>,
    /// The kinds that may be published or offered. Offering another is an invalid message.
    /// Default: `None`, which allows all.
    pub allowed_kinds: Option<BTreeSet<Kind>>,
    /// The largest event, as canonical JSON. A larger publish is refused, and a larger offer or push is
    /// charged. Default: 1 MiB.
    pub max_event_bytes: usize,
    /// The hop budget of what we publish, and the cap on what peers announce. Default: 16.
    pub max_hops: u8,
    /// The protocol name, version and record limit of envelope links.
    pub envelope: envelope::Codec,
    /// Whether links move to the compact dialect when the peer speaks it too. Default: yes.
    pub upgrade: bool,
    /// Who checks signatures. Default: the mesh.
    pub admission: Admission,
    /// How long a delegated frame waits for its verdict. Then there is a `Gap`, and the next provider is
    /// asked. Default: 10 s.
    pub verdict_timeout: Duration,

    /// How many interested peers hear of an event at once. Default: 8.
    pub fanout: usize,
    /// How many of those places are kept for peers with too little evidence. Default: 1.
    pub unknown_peer_reserve: usize,
    /// How much later the other interested peers hear. Default: 250 ms.
    pub fanout_delay: Duration,

    /// How long a peer whose response time is not yet known has to answer. Default: 500 ms.
    pub request_timeout: Duration,
    /// The longest that any request holds up a route. Then the next provider is asked. Default: 8 s.
    pub max_request_timeout: Duration,
    /// How long an offer waits to be asked, and a request to be answered. Then the offer expires with a
    /// `Gap`, and the request is charged as unserved. Default: 120 s.
    pub route_ttl: Duration,
    /// How many routes, of up to three providers each, one event may use. `Some(1)` is the strict
    /// rule of three providers in all, under which three silent peers can cost an event.
    /// Default: `None`, no limit.
    pub max_routes_per_event: Option<u32>,
    /// Unanswered WANTs on one link. Deployed clients drop records past 74. On a compact link it
    /// grows to eight times this while the peer answers in time. Default: 64.
    pub max_wants_in_flight: usize,
    /// Offers of one peer that wait to be asked. Past it that peer's oldest goes, with a `Gap`. Default:
    /// 16,384.
    pub max_offers_per_peer: usize,
    /// Once all peers' waiting offers number this many, each peer's quota falls to an equal share
    /// of it. Default: 131,072.
    pub offer_pool: usize,
    /// Pushed bytes that one peer may have us verify. A push past that counts as an offer.
    /// Default: 1 MiB, and 256 KiB a second.
    pub push_budget: Rate,
    /// Bytes that one peer may have us send a second time. Past it a repeated WANT goes unanswered.
    /// Default: 2 MiB, and 64 KiB a second.
    pub repeat_budget: Rate,

    /// Authors whose events go before all others', and are shed last, when links or the cache cannot
    /// take everything. Default: none.
    pub favoured_authors: BTreeSet<PublicKey>,

    /// Whether what we publish names a tree of this node's, on which it is pushed whoever its author
    /// is. That lets anyone tell which events entered here, so a node that relays nothing never does.
    /// Default: yes.
    pub own_tree: bool,
    /// Authors and trees whose events we ask to have pushed, and that one peer may ask that of us for.
    /// Zero turns leases off. Past it ours goes that has been idle for longest, if that is 10 minutes, and
    /// the peer's oldest goes. Default: 1,024.
    pub max_leases: usize,
    /// How long a lease, and the name of this node's tree, last without an event. Default: a day.
    pub lease_ttl: Duration,
    /// How long after another peer's offer a leased push is waited for. Default: 100 ms.
    pub lease_patience: Duration,

    /// Events kept for peers to fetch. The unpinned one that was offered longest ago goes first, of the
    /// heaviest classes. If too many are pinned, a publish waits and fetching slows. Default: 16,384.
    pub max_cached_events: usize,
    /// Their summed size. Default: 16 MiB.
    pub max_cached_bytes: usize,
    /// How long they are kept. Default: 10 min.
    pub cache_ttl: Duration,
    /// IDs remembered so that no event is delivered twice. The oldest goes first, and `delivered_window`
    /// shows the span in force. Default: 262,144.
    pub max_delivered_ids: usize,
    /// How long they are remembered. Default: 1 h.
    pub delivered_ttl: Duration,

    /// A peer that leaves offers unanswered this long pins nothing until it asks again.
    /// Default: 2 s.
    pub pin_timeout: Duration,
    /// While every subscribed peer has offers outstanding, how long they keep their pins without
    /// fetching anything. `Publish` waits meanwhile, where it would otherwise let their events be
    /// evicted after `pin_timeout`. Set it on a node that must lose nothing that it publishes to a
    /// peer's pause. Default: zero, which is off.
    pub publish_patience: Duration,
    /// Offers, and also answers, that wait for one slow link. The oldest of the heaviest class goes
    /// first, with a `Gap`. Default: 16,384.
    pub max_backlog: usize,

    /// Connected peers. One more is disconnected. Default: 1,024.
    pub max_peers: usize,
    /// Disconnected peers whose evidence is kept, oldest out. Default: 4,096.
    pub max_departed_peers: usize,
    /// What each of them may subscribe to.
    pub subscriptions: SubscriptionLimits,
}

/// Who decides whether a received event is let in.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[cfg_attr(feature = "serde", serde(rename_all = "snake_case"))]
#[non_exhaustive]
pub enum Admission {
    /// The mesh checks the signature while it handles the record.
    #[default]
    Inline,
    /// The mesh emits [`Action::Admit`](super::Action::Admit) with the signature unchecked, and waits for
    /// a verdict. Use it to verify on other threads, or to dismiss events without paying for that.
    Delegated,
    /// The mesh checks the signature, emits [`Action::Admit`](super::Action::Admit) and waits for
    /// a verdict. Use it to apply a policy of your own without reading the event again.
    Reviewed,
}

const KIB: u32 = 1 << 10;
const MIB: u32 = 1 << 20;

impl Default for Config {
    fn default() -> Self {
        Self {
            filters: vec![Filter::new()],
            allowed_kinds: None,
            max_event_bytes: MIB as usize,
            max_hops: 16,
            envelope: envelope::Codec::default(),
            upgrade: true,
            admission: Admission::Inline,
            verdict_timeout: Duration::from_secs(10),
            fanout: 8,
            unknown_peer_reserve: 1,
            fanout_delay: Duration::from_millis(250),
            request_timeout: Duration::from_millis(500),
            max_request_timeout: Duration::from_secs(8),
            route_ttl: Duration::from_secs(120),
            max_routes_per_event: None,
            max_wants_in_flight: 64,
            max_offers_per_peer: 16_384,
            offer_pool: 131_072,
            push_budget: Rate { burst: MIB, per_second: 256 * KIB },
            repeat_budget: Rate { burst: 2 * MIB, per_second: 64 * KIB },
            favoured_authors: BTreeSet::new(),
            own_tree: true,
            max_leases: 1_024,
            lease_ttl: Duration::from_secs(86_400),
            lease_patience: Duration::from_millis(100),
            max_cached_events: 16_384,
            max_cached_bytes: 16 * MIB as usize,
            cache_ttl: Duration::from_secs(600),
            max_delivered_ids: 262_144,
            delivered_ttl: Duration::from_secs(3_600),
            pin_timeout: Duration::from_secs(2),
            publish_patience: Duration::ZERO,
            max_backlog: 16_384,
            max_peers: 1_024,
            max_departed_peers: 4_096,
            subscriptions: SubscriptionLimits::default(),
        }
    }
}

impl Config {
    pub(super) fn validate(&self) -> Result<(), ConfigError> {
        ConfigError::refuse_zeros(&[
            ("max_event_bytes", self.max_event_bytes == 0),
            ("max_hops", self.max_hops == 0),
            ("verdict_timeout", self.verdict_timeout.is_zero()),
            ("fanout", self.fanout == 0),
            ("fanout_delay", self.fanout_delay.is_zero()),
            ("request_timeout", self.request_timeout.is_zero()),
            ("max_routes_per_event", self.max_routes_per_event == Some(0)),
            ("max_wants_in_flight", self.max_wants_in_flight == 0),
            ("max_offers_per_peer", self.max_offers_per_peer == 0),
            ("offer_pool", self.offer_pool == 0),
            ("max_cached_events", self.max_cached_events == 0),
            ("lease_ttl", self.lease_ttl.as_secs() == 0),
            ("cache_ttl", self.cache_ttl.is_zero()),
            ("pin_timeout", self.pin_timeout.is_zero()),
            ("max_backlog", self.max_backlog == 0),
            ("max_peers", self.max_peers == 0),
        ])?;
        macro_rules! at_least {
            ($($larger:ident >= $smaller:ident),+) => {$(
                ConfigError::require(
                    self.$larger >= self.$smaller,
                    stringify!($larger),
                    concat!("must be at least `", stringify!($smaller), "`"),
                )?;
            )+};
        }
        at_least!(
            fanout >= unknown_peer_reserve,
            max_request_timeout >= request_timeout,
            route_ttl >= max_request_timeout,
            max_cached_bytes >= max_event_bytes,
            max_delivered_ids >= max_cached_events,
            delivered_ttl >= cache_ttl
        );
        ConfigError::require(
            self.publish_patience.is_zero() || self.publish_patience >= self.pin_timeout,
            "publish_patience",
            "must be zero or at least `pin_timeout`",
        )?;
        ConfigError::require(
            self.max_event_bytes <= 1 << 30,
            "max_event_bytes",
            "must be at most 1 GiB",
        )?;
        ConfigError::require(
            self.envelope.frame_bytes(512) <= self.envelope.max_record_bytes(),
            "envelope",
            "must allow a record that holds a 512-byte event",
        )
    }

    /// The summed size of the published events that may wait for room in the cache. Any one fits.
    pub(super) fn max_waiting_bytes(&self) -> usize {
        (self.max_cached_bytes / 16).max(self.max_event_bytes)
    }

    pub(super) fn allows(&self, kind: Kind) -> bool {
        self.allowed_kinds.as_ref().is_none_or(|kinds| kinds.contains(&kind))
    }
}
