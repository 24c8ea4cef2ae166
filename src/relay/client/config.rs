//! The client's relays and limits.

use alloc::collections::BTreeSet;
use alloc::vec::Vec;
use core::time::Duration;

use nostr::key::PublicKey;
use nostr::types::RelayUrl;

use crate::error::ConfigError;
use crate::id::SourceId;

/// A relay that a [`Client`](super::Client) may use.
#[derive(Clone, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[non_exhaustive]
pub struct RelayConfig {
    /// Its name in inputs and actions.
    pub id: SourceId,
    /// Its `ws://` or `wss://` address.
    pub url: RelayUrl,
    /// Whether to authenticate if it demands that. The embedder must then answer
    /// [`Action::Sign`](super::Action::Sign), and the relay learns its key. That key's protected
    /// events (NIP-70) can then be published here. Default: false.
    #[cfg_attr(feature = "serde", serde(default))]
    pub authenticate: bool,
    /// The key to authenticate with, if that is known. A signature by any other declines. Default: none.
    #[cfg_attr(feature = "serde", serde(default, skip_serializing_if = "Option::is_none"))]
    pub account: Option<PublicKey>,
    /// Whether a challenge alone counts as that demand, for a relay that hides events from strangers
    /// without a word. It needs `authenticate`. Default: false.
    #[cfg_attr(feature = "serde", serde(default))]
    pub authenticate_on_challenge: bool,
    /// What the relay is known to allow. Each limit that is set overrides its NIP-11 document, and
    /// gives way only to a refusal. Default: none.
    #[cfg_attr(feature = "serde", serde(default))]
    pub limits: Limits,
    /// Whether the driver must refuse an address that is not on the open internet, as for a URL
    /// from a stranger. Default: false.
    #[cfg_attr(feature = "serde", serde(default, skip_serializing_if = "core::ops::Not::not"))]
    pub public_only: bool,
}

/// What a relay allows on one connection. `None` means unknown.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize), serde(default))]
#[non_exhaustive]
pub struct Limits {
    /// The length of a message to the relay.
    pub max_message_bytes: Option<usize>,
    /// `REQ`s that are open at once.
    pub max_subscriptions: Option<usize>,
    /// Filters in one `REQ`.
    pub max_filters: Option<usize>,
    /// A filter's `limit`.
    pub max_limit: Option<usize>,
    /// Messages of any kind. A quarter of them may go at once, and the rest are spaced evenly.
    pub messages_per_minute: Option<usize>,
}

impl RelayConfig {
    /// A relay to which the client does not authenticate.
    pub fn new(id: SourceId, url: RelayUrl) -> Self {
        let (authenticate, authenticate_on_challenge, limits, public_only) = Default::default();
        Self {
            id,
            url,
            authenticate,
            account: None,
            authenticate_on_challenge,
            limits,
            public_only,
        }
    }

    fn validate(&self) -> Result<(), ConfigError> {
        let limits = self.limits;
        ConfigError::refuse_zeros(&[
            ("limits.max_message_bytes", limits.max_message_bytes == Some(0)),
            ("limits.max_subscriptions", limits.max_subscriptions == Some(0)),
            ("limits.max_filters", limits.max_filters == Some(0)),
            ("limits.max_limit", limits.max_limit == Some(0)),
            ("limits.messages_per_minute", limits.messages_per_minute == Some(0)),
        ])?;
        let holds = self.authenticate || !self.authenticate_on_challenge;
        ConfigError::require(holds, "authenticate_on_challenge", "needs `authenticate`")
    }
}

/// The settings of a [`Client`](super::Client). Every cap is for one relay.
#[derive(Clone, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize), serde(default))]
#[non_exhaustive]
pub struct Config {
    /// The only relays that it connects to, unless [more are added](super::Input::AddRelay). Default: none.
    pub relays: Vec<RelayConfig>,
    /// The length of a message in either direction. A longer one of the relay's is dropped and reported,
    /// and one of ours fails as too large. Default: 1 MiB and 1 KiB.
    pub max_message_bytes: usize,
    /// Requests of any sort under way. One more is "busy". Default: 4,096.
    pub max_requests: usize,
    /// The size of the published events that await an `OK`. More is "busy". Default: 16 MiB.
    pub max_publish_bytes: usize,
    /// Filters in one request. A request with more fails as too large. Default: 16.
    pub max_filters: usize,
    /// New events to ask for in one `REQ`. Default: 500.
    pub page_size: usize,
    /// Pages under way at once, since relays limit subscriptions. Others wait. Default: 8.
    pub max_open_pages: usize,
    /// Where paging stops for one filter, with the report that more may exist. Default: 10,000.
    pub max_events_per_filter: usize,
    /// How long before an outage an event may be dated and still be recovered. Default: 1 hour.
    pub look_back: Duration,
    /// How much further back a gift wrap (kind 1059) may be dated. Default: 2 days, as in NIP-59.
    pub wrap_look_back: Duration,
    /// IDs that a subscription keeps from within the look-back, and as many again for gift wraps. With
    /// more, recovery reaches less far and says so. Default: 16,384.
    pub max_remembered_events: usize,
    /// Signatures remembered, for all relays together, so that each is checked once. Default: 16,384.
    pub verification_cache: usize,
    /// How long the relay may be silent about a request or about our `AUTH`. Time does not
    /// count that goes to sending it, or to the answers ahead of it. Default: 10 s.
    pub request_timeout: Duration,
    /// How long the embedder may take to answer a [`Sign`](super::Action::Sign), as when a person has to
    /// agree on another device. Requests that need it wait that long. Default: 5 minutes.
    pub signer_timeout: Duration,
    /// The time for a connection to open, or to answer a probe. Default: 10 s.
    pub connect_timeout: Duration,
    /// The silence after which a connection is probed, or closed if nothing needs it. Default: 60 s.
    pub idle_timeout: Duration,
    /// The first delay before reconnecting. It doubles each time, and a random part of up to half is
    /// taken off. Default: 500 ms.
    pub retry_delay: Duration,
    /// The longest delay, and how long a connection must last to reset the delay. Default: 30 s.
    pub max_retry_delay: Duration,
    /// How often a request is sent again after `auth-required:` on one connection. Then it fails. A
    /// challenge of over 1,024 bytes is dropped and reported. Default: 2.
    pub max_auth_retries: u8,
    /// How much longer than `request_timeout` a request may take while the relay's rate limit holds it
    /// back. Then it fails with the relay's refusal. Default: 90 s.
    pub rate_limit_patience: Duration,
    /// The events that a sync may start with, and may read. With more local ones it fails as too large,
    /// and with more of the relay's it is cut short. Each takes up to 256 bytes. Default: 1,000,000.
    pub max_sync_events: usize,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            relays: Vec::new(),
            max_message_bytes: (1 << 20) + 1_024,
            max_requests: 4_096,
            max_publish_bytes: 16 << 20,
            max_filters: 16,
            page_size: 500,
            max_open_pages: 8,
            max_events_per_filter: 10_000,
            look_back: Duration::from_secs(3_600),
            wrap_look_back: Duration::from_secs(2 * 86_400),
            max_remembered_events: 16_384,
            verification_cache: 16_384,
            request_timeout: Duration::from_secs(10),
            signer_timeout: Duration::from_secs(300),
            connect_timeout: Duration::from_secs(10),
            idle_timeout: Duration::from_secs(60),
            retry_delay: Duration::from_millis(500),
            max_retry_delay: Duration::from_secs(30),
            max_auth_retries: 2,
            rate_limit_patience: Duration::from_secs(90),
            max_sync_events: 1_000_000,
        }
    }
}

impl Config {
    pub(crate) fn validate(&self) -> Result<(), ConfigError> {
        ConfigError::refuse_zeros(&[
            ("max_requests", self.max_requests == 0),
            ("max_filters", self.max_filters == 0),
            ("page_size", self.page_size == 0),
            ("max_open_pages", self.max_open_pages == 0),
            ("max_events_per_filter", self.max_events_per_filter == 0),
            ("max_sync_events", self.max_sync_events == 0),
            ("max_remembered_events", self.max_remembered_events == 0),
            ("request_timeout", self.request_timeout.is_zero()),
            ("signer_timeout", self.signer_timeout.is_zero()),
            ("connect_timeout", self.connect_timeout.is_zero()),
            ("idle_timeout", self.idle_timeout.is_zero()),
            ("retry_delay", self.retry_delay.is_zero()),
        ])?;
        self.relays.iter().try_for_each(RelayConfig::validate).map_err(|e| e.within("relays"))?;
        let require = ConfigError::require;
        let ids: BTreeSet<SourceId> = self.relays.iter().map(|relay| relay.id).collect();
        require(ids.len() == self.relays.len(), "relays", "must not repeat an ID")?;
        require(self.max_message_bytes >= 1_024, "max_message_bytes", "must be at least 1,024")?;
        let holds = self.max_publish_bytes >= self.max_message_bytes;
        require(holds, "max_publish_bytes", "must be at least `max_message_bytes`")?;
        let holds = self.max_retry_delay >= self.retry_delay;
        require(holds, "max_retry_delay", "must be at least `retry_delay`")
    }
}
