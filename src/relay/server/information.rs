//! What a relay says of itself (NIP-11).

use alloc::string::String;
use alloc::vec::Vec;
use core::time::Duration;

use super::config::{Config, MAX_ID_CHARS};
use crate::moderation::Moderation;

const BASE_NIPS: &[u16] = &[1, 40, 67, 70];

/// A relay information document. It serialises with or without the `serde` feature.
#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize)]
#[non_exhaustive]
#[expect(missing_docs, reason = "NIP-11 defines each field")]
pub struct Information {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub description: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub icon: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub software: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub version: Option<String>,
    pub supported_nips: Vec<u16>,
    pub limitation: Limitation,
}

/// The `limitation` member of a NIP-11 document. It serialises with or without the `serde` feature.
///
/// The fields from `max_event_bytes` on are limits that NIP-11 has no name for. A client ignores those
/// that it does not know.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize)]
#[non_exhaustive]
#[expect(missing_docs, reason = "NIP-11 or `Config` defines each field")]
pub struct Limitation {
    pub max_message_length: usize,
    pub max_subscriptions: usize,
    pub max_filters: usize,
    pub max_limit: usize,
    pub default_limit: usize,
    pub max_subid_length: usize,
    pub max_event_tags: usize,
    pub max_content_length: usize,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub created_at_upper_limit: Option<u64>,
    pub auth_required: bool,
    pub payment_required: bool,
    pub restricted_writes: bool,

    pub max_event_bytes: usize,
    pub max_filter_cost: usize,
    pub max_answer_bytes: usize,
    pub max_pending_publishes: usize,
    pub max_requests_at_once: u32,
    pub max_requests_per_second: u32,
    pub max_syncs: usize,
    pub max_sync_items: usize,
}

/// What surrounds an event in a client's message.
const FRAMING_BYTES: usize = r#"["EVENT",]"#.len();
/// The JSON of an event with a one-digit kind, today's date, and no tags or content.
const BARE_EVENT_BYTES: usize = 342;

impl Config {
    /// These limits, as the `limitation` member of a NIP-11 document.
    pub fn limitation(&self) -> Limitation {
        let max_event_bytes = self.max_message_bytes.saturating_sub(FRAMING_BYTES);
        Limitation {
            max_message_length: self.max_message_bytes,
            max_subscriptions: self.max_subscriptions,
            max_filters: self.max_filters,
            max_limit: self.max_limit,
            default_limit: self.default_limit,
            max_subid_length: MAX_ID_CHARS,
            max_event_tags: self.max_event_tags,
            max_content_length: max_event_bytes.saturating_sub(BARE_EVENT_BYTES),
            created_at_upper_limit: None,
            auth_required: false,
            payment_required: false,
            restricted_writes: false,
            max_event_bytes,
            max_filter_cost: self.max_filter_cost,
            max_answer_bytes: self.max_answer_bytes,
            max_pending_publishes: self.max_pending_publishes,
            max_requests_at_once: self.request_rate.burst,
            max_requests_per_second: self.request_rate.per_second,
            max_syncs: if self.offers_sync() { self.max_syncs } else { 0 },
            max_sync_items: self.max_sync_items,
        }
    }

    /// The NIP-11 document of the server alone, to which its owner adds a name and its own limits.
    /// A provider's config has the whole of it.
    pub fn information(&self) -> Information {
        let mut information = Information {
            name: None,
            description: None,
            icon: None,
            software: None,
            version: None,
            supported_nips: BASE_NIPS.into(),
            limitation: self.limitation(),
        };
        information.set_supported(11, true);
        information.set_supported(42, self.auth_url.is_some());
        information.set_supported(45, self.counts);
        information.set_supported(67, self.eose_hints);
        information.set_supported(77, self.offers_sync());
        information
    }
}

impl Information {
    /// Adds the limits of a store that every event must pass, where they are tighter.
    #[must_use]
    pub fn with_store_limits(mut self, max_event_bytes: usize, future_tolerance: Duration) -> Self {
        self.limit_event_bytes(max_event_bytes);
        let (stated, secs) =
            (&mut self.limitation.created_at_upper_limit, future_tolerance.as_secs());
        *stated = Some(stated.map_or(secs, |stated| stated.min(secs)));
        self
    }

    /// Adds what the operator has set, and whether only some keys or kinds are taken.
    #[must_use]
    pub(crate) fn moderated(mut self, moderation: &Moderation) -> Self {
        self.name = moderation.name.clone().or(self.name);
        self.description = moderation.description.clone().or(self.description);
        self.icon = moderation.icon.clone().or(self.icon);
        self.limitation.restricted_writes |= moderation.restricts_writes();
        self
    }

    /// Clients take `max_message_length` as the limit on an event, so it is lowered too.
    pub(crate) fn limit_event_bytes(&mut self, max_bytes: usize) {
        let limits = &mut self.limitation;
        if max_bytes < limits.max_event_bytes {
            limits.max_event_bytes = max_bytes;
            limits.max_message_length = max_bytes + FRAMING_BYTES;
            limits.max_content_length = max_bytes.saturating_sub(BARE_EVENT_BYTES);
        }
    }

    /// Lists a NIP in `supported_nips`, or takes it off.
    pub fn set_supported(&mut self, nip: u16, is_supported: bool) {
        self.supported_nips.retain(|listed| *listed != nip);
        self.supported_nips.extend(is_supported.then_some(nip));
        self.supported_nips.sort_unstable();
    }
}
