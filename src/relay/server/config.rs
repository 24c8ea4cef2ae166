//! The server's limits.

use alloc::collections::BTreeSet;
use alloc::vec::Vec;
use core::time::Duration;

use nostr::event::Kind;
use nostr::filter::Filter;
use nostr::types::RelayUrl;

use crate::bounded::Rate;
use crate::error::ConfigError;
use crate::filter::{Audience, SubscriptionLimits, is_private, seeks_private};
use crate::relay::names_one_of;
use crate::wire::nip01::Codec;

/// NIP-01's limit on a subscription ID.
pub(super) const MAX_ID_CHARS: usize = 64;

/// The limits of a [`Server`](super::Server).
#[derive(Clone, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize), serde(default))]
#[non_exhaustive]
pub struct Config {
    /// Connections. One more is closed at once. Default: 16,384.
    pub max_clients: usize,
    /// Those of one address, or one IPv6 /64, but loopback. One more is closed at once. Default: 256.
    pub max_clients_per_address: usize,
    /// What all clients together may take up: their output, subscriptions, syncs and unanswered
    /// events, and what the owner gathers for them. A request waits until there is room for its
    /// answer, and past it the heaviest client gives way. A quarter is left for the driver and the
    /// allocator. Default: 256 MiB.
    pub max_memory_bytes: usize,
    /// The length of a client's message. A longer one gets a `NOTICE`. Reading one takes up to 16 times
    /// its size. Default: 1 MiB.
    pub max_message_bytes: usize,
    /// One client's subscriptions. One more gets `CLOSED`, as does an ID of over 64 characters. Default:
    /// 64.
    pub max_subscriptions: usize,
    /// Filters in one subscription, up to [`Codec::MAX_FILTERS`]. One with more gets `CLOSED`. Default:
    /// 16.
    pub max_filters: usize,
    /// The summed [cost](crate::filter::CompiledFilter::cost) of one client's filters. A subscription
    /// past it gets `CLOSED`. Default: 16,384.
    pub max_filter_cost: usize,
    /// The `limit` of a filter that has none. Default: 500.
    pub default_limit: usize,
    /// What a larger `limit` is lowered to. Default: 5,000.
    pub max_limit: usize,
    /// One client's events that await a verdict. One more gets `OK false`, as rate-limited. Default:
    /// 4,096.
    pub max_pending_publishes: usize,
    /// One address's `EVENT`, `REQ`, `AUTH`, `NEG-OPEN` and `NEG-MSG` messages. More are refused as
    /// rate-limited, before any signature is checked. Default: 4,096 at once, and 1,000 a second.
    pub request_rate: Rate,
    /// The stored events sent for one `REQ`. Older ones are left out, with the hint `more`. It also
    /// bounds the live events that wait for all of a client's queries. Default: 4 MiB.
    pub max_answer_bytes: usize,
    /// Output that waits for one client, which is closed if there is more. Stored events do not count,
    /// since its next requests wait until it has read them. Default: 16 MiB.
    pub max_backlog_bytes: usize,
    /// How much of a backlog is sent before the driver gets a millisecond to report congestion.
    /// Default: 256 KiB.
    pub burst_bytes: usize,
    /// How long the owner has to answer a query or to judge an event. Then the client gets `CLOSED` or
    /// `OK false`. Default: 30 s.
    pub answer_timeout: Duration,
    /// How many of the latest live events are recognised if they come again. Default: 65,536.
    pub max_remembered_events: usize,
    /// The tags of an event that a client publishes. Events that the owner has are served whatever their
    /// tags. An event that is published with more gets `OK false`. Default: 10,000.
    pub max_event_tags: usize,
    /// Whether an `EOSE` carries a hint (NIP-67), which some clients cannot read. Default: true.
    pub eose_hints: bool,
    /// The work that one address may cause, in units of about a microsecond. Past it, that address's
    /// requests wait. Default: 100,000 at once, and 500,000 a second.
    pub work_rate: Rate,
    /// One client's queries that the owner has yet to answer. More wait. Default: 16.
    pub max_open_queries: usize,
    /// The URL at which clients reach this relay. NIP-42 needs it, and so do protected events and
    /// reading private ones. Default: none.
    pub auth_url: Option<RelayUrl>,
    /// Further URLs at which clients reach it. They need `auth_url`. Default: none.
    pub aliases: Vec<RelayUrl>,
    /// Kinds that count as private, beside [those that always do](crate::filter::is_private). They
    /// are served only to their author and to the keys in their `p` tags, and a provider passes them
    /// on to no mesh peer, and from a client to no relay. It needs `auth_url`. Default: none.
    pub private_kinds: BTreeSet<Kind>,
    /// One client's syncs. One more gets `NEG-ERR`, and zero refuses all, for an owner that cannot list. Default: 8.
    pub max_syncs: usize,
    /// The events in all of one client's syncs, at 40 bytes each. Default: 500,000.
    pub max_sync_items: usize,
    /// Whether the owner answers [`Count`](super::Action::Count) (NIP-45). A provider does, and sets
    /// this itself. Default: false.
    #[cfg_attr(feature = "serde", serde(skip_serializing_if = "core::ops::Not::not"))]
    pub counts: bool,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            max_clients: 16_384,
            max_clients_per_address: 256,
            max_memory_bytes: 256 << 20,
            max_message_bytes: 1 << 20,
            max_subscriptions: 64,
            max_filters: 16,
            max_filter_cost: 16_384,
            default_limit: 500,
            max_limit: 5_000,
            max_pending_publishes: 4_096,
            request_rate: Rate { burst: 4_096, per_second: 1_000 },
            max_answer_bytes: 4 << 20,
            max_backlog_bytes: 16 << 20,
            burst_bytes: 256 << 10,
            answer_timeout: Duration::from_secs(30),
            max_remembered_events: 65_536,
            max_event_tags: 10_000,
            eose_hints: true,
            work_rate: Rate { burst: 100_000, per_second: 500_000 },
            max_open_queries: 16,
            auth_url: None,
            aliases: Vec::new(),
            private_kinds: BTreeSet::new(),
            max_syncs: 8,
            max_sync_items: 500_000,
            counts: false,
        }
    }
}

impl Config {
    /// The part of the budget that the server can count. The rest is for what it cannot see: the
    /// driver's buffers, and the allocator's slack.
    pub(super) fn countable_bytes(&self) -> usize {
        self.max_memory_bytes - self.max_memory_bytes / 4
    }

    pub(super) fn offers_sync(&self) -> bool {
        self.max_syncs > 0
    }

    pub(super) fn validate(&self) -> Result<(), ConfigError> {
        ConfigError::refuse_zeros(&[
            ("max_clients", self.max_clients == 0),
            ("max_clients_per_address", self.max_clients_per_address == 0),
            ("max_memory_bytes", self.max_memory_bytes == 0),
            ("max_message_bytes", self.max_message_bytes == 0),
            ("max_subscriptions", self.max_subscriptions == 0),
            ("max_filters", self.max_filters == 0),
            ("max_filter_cost", self.max_filter_cost == 0),
            ("default_limit", self.default_limit == 0),
            ("max_pending_publishes", self.max_pending_publishes == 0),
            ("request_rate", self.request_rate.burst == 0 || self.request_rate.per_second == 0),
            ("burst_bytes", self.burst_bytes == 0),
            ("answer_timeout", self.answer_timeout.is_zero()),
            ("max_remembered_events", self.max_remembered_events == 0),
            ("work_rate", self.work_rate.per_second == 0),
            ("max_open_queries", self.max_open_queries == 0),
        ])?;
        let require = ConfigError::require;
        let holds = self.private_kinds.is_empty() || self.auth_url.is_some();
        require(holds, "private_kinds", "must be empty without `auth_url`")?;
        let holds = self.aliases.is_empty() || self.auth_url.is_some();
        require(holds, "aliases", "must be empty without `auth_url`")?;
        require(self.max_filters <= Codec::MAX_FILTERS, "max_filters", "must be at most 256")?;
        let holds = self.max_limit >= self.default_limit;
        require(holds, "max_limit", "must be at least `default_limit`")?;
        let holds = self.max_answer_bytes >= self.max_message_bytes;
        require(holds, "max_answer_bytes", "must be at least `max_message_bytes`")?;
        let holds = self.max_backlog_bytes / 2 >= self.max_answer_bytes;
        require(holds, "max_backlog_bytes", "must be at least twice `max_answer_bytes`")
    }

    /// What someone who has proved no key may see.
    pub fn anonymous(&self) -> Audience {
        Audience::client(self.private_kinds.iter().copied(), [])
    }

    /// This relay's URLs.
    pub(crate) fn names(&self) -> impl Iterator<Item = &RelayUrl> {
        self.auth_url.iter().chain(&self.aliases)
    }

    pub(super) fn is_named_by(&self, url: &str) -> bool {
        names_one_of(url, self.names())
    }

    pub(super) fn is_private(&self, kind: Kind) -> bool {
        is_private(kind) || self.private_kinds.contains(&kind)
    }

    /// Whether a filter looks for private events, so that its client should be challenged. Any
    /// other has what its client may see, since a challenge makes many clients prompt their user.
    pub(super) fn seeks_private(&self, filter: &Filter) -> bool {
        let lists_added =
            filter.kinds.as_ref().is_some_and(|it| !it.is_disjoint(&self.private_kinds));
        lists_added || seeks_private(filter)
    }

    /// What the owner is taken to need for its answer to a query, until it knows better.
    pub(super) fn query_estimate(&self, filters: &[Filter]) -> usize {
        const EVENT_BYTES: usize = 8 << 10;
        let events =
            filters.iter().filter_map(|filter| filter.limit).fold(0, usize::saturating_add);
        events.saturating_mul(EVENT_BYTES).min(self.max_useful_bytes())
    }

    /// The most stored events that one answer has a use for: one more than fit shows that there
    /// are more.
    pub(crate) fn max_useful_bytes(&self) -> usize {
        self.max_answer_bytes.saturating_add(self.max_message_bytes)
    }

    pub(super) fn subscription_limits(&self) -> SubscriptionLimits {
        SubscriptionLimits {
            max_subscriptions_per_peer: self.max_subscriptions,
            max_filters_per_subscription: self.max_filters,
            max_cost_per_peer: self.max_filter_cost,
            max_id_bytes: 4 * MAX_ID_CHARS,
        }
    }
}
