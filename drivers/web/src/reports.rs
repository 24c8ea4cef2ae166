//! The provider's reports as plain objects, in which sources have names.

use nostr_sansio::provider::{self, Provider};
use nostr_sansio::relay::client;
use nostr_sansio::router::{self, DeliveryStatus, Refusal, Removal};
use nostr_sansio::{RelayUrl, SourceId, Timestamp, VerifiedEvent, outbox};
use serde::Serialize;
use serde_json::value::RawValue;
use tsify::Tsify;

use crate::database::Database;
use crate::protocol::{ErrorCode, Failure};

#[derive(Serialize, Tsify)]
#[serde(transparent)]
pub struct EventJson(#[tsify(type = "NostrEvent")] Box<RawValue>);

impl From<VerifiedEvent> for EventJson {
    fn from(event: VerifiedEvent) -> Self {
        Self(RawValue::from_string(event.as_json().into()).expect("it is canonical JSON"))
    }
}

fn name(source: SourceId, url: Option<&RelayUrl>) -> String {
    match (url, source) {
        (Some(url), _) => url.to_string(),
        (None, Provider::MESH) => "mesh".into(),
        (None, Provider::STORE | Database::SOURCE) => "store".into(),
        (None, _) => "a relay".into(),
    }
}

#[derive(Serialize, Tsify)]
#[serde(transparent)]
pub struct Status(#[tsify(type = "'unreported' | 'active' | 'lagged' | 'closed'")] DeliveryStatus);

/// Whether every source that ought to hold matches has answered in full.
#[derive(Serialize, Tsify)]
#[serde(rename_all = "camelCase")]
pub struct QueryReport {
    /// Newest first, or for a search in its relays' order. A subscription's report has none.
    events: Vec<EventJson>,
    is_complete: bool,
    /// If it is complete, the date from which no match is missing: 0, unless a `limit` was reached.
    #[tsify(type = "number | null")]
    whole_since: Option<u64>,
    /// Why it is not complete, a sentence for each cause.
    missing: Vec<String>,
}

impl From<router::QueryReport> for QueryReport {
    fn from(report: router::QueryReport) -> Self {
        let failed = |it: &router::FetchReport| {
            format!("{}: {}", name(it.source, it.url.as_ref()), it.outcome)
        };
        let holes = report.holes.iter().map(ToString::to_string);
        Self {
            is_complete: report.is_complete(),
            whole_since: report.whole_since().map(|date| date.as_secs()),
            missing: report.missing().map(failed).chain(holes).collect(),
            events: report.events.into_iter().map(|found| found.event.into()).collect(),
        }
    }
}

/// How far an event has got.
#[derive(Serialize, Tsify)]
#[serde(rename_all = "camelCase")]
pub struct PublishReport {
    /// `here` is this device, `offered` a mesh peer that asks for such events, and `relay` a relay's `OK`.
    #[tsify(type = "'nowhere' | 'here' | 'offered' | 'relay'")]
    reach: router::Reach,
    /// Whether the outbox goes on trying some relay.
    is_queued: bool,
    sources: Vec<SourceOutcome>,
}

/// What has become of an event at one source.
#[derive(Serialize, Tsify)]
#[serde(rename_all = "camelCase")]
pub struct SourceOutcome {
    /// A relay's URL, `store` or `mesh`.
    source: String,
    is_accepted: bool,
    /// In words, such as `queued` or `refused: blocked: not a member`.
    outcome: String,
}

impl SourceOutcome {
    fn new(
        source: String,
        is_accepted: bool,
        outcome: impl ToString,
        refusal: Option<impl ToString>,
    ) -> Self {
        let words = refusal.map(|words| format!(", since the relay says: {}", words.to_string()));
        Self { source, is_accepted, outcome: outcome.to_string() + &words.unwrap_or_default() }
    }
}

impl From<router::PublishReport> for PublishReport {
    fn from(report: router::PublishReport) -> Self {
        let source = |it: &router::SourceOutcome| {
            let source = name(it.source, it.url.as_ref());
            if it.source == Provider::MESH
                && it.outcome.is_accepted()
                && report.reach() == router::Reach::Here
            {
                return SourceOutcome::new(
                    source,
                    false,
                    "kept until a peer asks for it",
                    None::<&str>,
                );
            }
            SourceOutcome::new(source, it.outcome.is_accepted(), &it.outcome, it.refusal.as_ref())
        };
        let sources = report.sources.iter().map(source).collect();
        Self { reach: report.reach(), is_queued: report.is_queued(), sources }
    }
}

impl Failure {
    pub fn of_publish(code: ErrorCode, what: &str, report: router::PublishReport) -> Self {
        let failure = Self::new(code, format!("{what}: {report}"));
        Self { report: Some(Box::new(report.into())), ..failure }
    }
}

impl From<Refusal> for Failure {
    fn from(refusal: Refusal) -> Self {
        let message = refusal.to_string();
        match refusal {
            Refusal::Unproved(_) => Self::new(ErrorCode::Unproved, message),
            Refusal::Outdated(newer) => {
                Self { newer: Some(newer.into()), ..Self::new(ErrorCode::Outdated, message) }
            }
            _ => Self::new(ErrorCode::Refused, message),
        }
    }
}

/// An event of the outbox, and how it stands at each of its relays.
#[derive(Serialize, Tsify)]
pub struct OutboxEntry {
    event: EventJson,
    relays: Vec<SourceOutcome>,
    /// Why it has left the outbox, if it has.
    #[tsify(type = "'settled' | 'replaced' | 'deleted' | 'expired' | 'withdrawn' | null")]
    end: Option<outbox::End>,
}

impl OutboxEntry {
    pub fn new(entry: &outbox::Entry, end: Option<outbox::End>) -> Self {
        let relay = |(url, to): (&RelayUrl, &outbox::Delivery)| {
            SourceOutcome::new(
                url.to_string(),
                to.state == outbox::State::Accepted,
                &to.state,
                to.refusal.as_ref(),
            )
        };
        Self {
            event: entry.event.clone().into(),
            relays: entry.relays.iter().map(relay).collect(),
            end,
        }
    }
}

/// One event, or the newest version that is known.
#[derive(Serialize, Tsify)]
#[serde(rename_all = "camelCase")]
pub struct Lookup {
    #[tsify(type = "NostrEvent | null")]
    event: Option<EventJson>,
    /// If not, there may be a newer version, or one where none was found.
    is_complete: bool,
}

impl From<provider::Lookup> for Lookup {
    fn from(lookup: provider::Lookup) -> Self {
        Self { event: lookup.event.map(Into::into), is_complete: lookup.is_complete }
    }
}

/// The largest of the relays' numbers and of the events that are known here.
#[derive(Serialize, Tsify)]
#[serde(rename_all = "camelCase")]
pub struct CountReport {
    count: u64,
    is_approximate: bool,
    /// The sources that have not counted, and why.
    missing: Vec<String>,
}

impl From<router::CountReport> for CountReport {
    fn from(report: router::CountReport) -> Self {
        let missing = QueryReport::from(report.elsewhere).missing;
        Self { count: report.count, is_approximate: report.is_approximate, missing }
    }
}

/// What a sync has carried across.
#[derive(Serialize, Tsify)]
#[serde(rename_all = "camelCase")]
pub struct SyncReport {
    is_complete: bool,
    /// Why the relay has failed, if it has.
    #[tsify(type = "string | null")]
    failure: Option<String>,
    received: usize,
    sent: usize,
    unsent: usize,
}

impl From<client::SyncReport> for SyncReport {
    fn from(
        client::SyncReport { outcome, received, sent, unsent, .. }: client::SyncReport,
    ) -> Self {
        let is_complete = outcome == client::FetchOutcome::Complete;
        let failure = match outcome {
            client::FetchOutcome::Failed(failure) => Some(failure.to_string()),
            _ => None,
        };
        Self { is_complete, failure, received, sent, unsent }
    }
}

/// How a subscription stands now.
#[derive(Serialize, Tsify)]
#[serde(rename_all = "camelCase")]
pub struct FeedStatus {
    /// It is `active` only while nothing is missing.
    overall: Status,
    /// While it is active, the date from which it is whole.
    #[tsify(type = "number | null")]
    whole_since: Option<u64>,
    /// Why it is not, a sentence for each cause.
    missing: Vec<String>,
}

impl From<router::SubscriptionStatus> for FeedStatus {
    fn from(status: router::SubscriptionStatus) -> Self {
        let trouble = |it: &router::SourceStatus| {
            let why = match it.status {
                DeliveryStatus::Active => return None,
                DeliveryStatus::Unreported => "is still being read",
                DeliveryStatus::Lagged => "may have left a gap",
                _ => "is out of reach",
            };
            Some(format!("{} {why}", name(it.source, it.url.as_ref())))
        };
        let holes = status.holes.iter().map(ToString::to_string);
        let is_whole = status.overall == DeliveryStatus::Active;
        let missing = status.sources.iter().filter_map(trouble).chain(holes);
        Self {
            overall: Status(status.overall),
            whole_since: status.whole_since.map(|date| date.as_secs()),
            missing: if is_whole { Vec::new() } else { missing.collect() },
        }
    }
}

/// Who is connected.
#[derive(Serialize, Tsify)]
pub struct NodeStatus {
    pub relays: Vec<String>,
    /// The number of mesh links.
    pub peers: usize,
}

/// What a subscription yields. Events may be missing only where a report, a `status`, a `gap`, an
/// `uncovered` or a `lagged` says so.
#[derive(Serialize, Tsify)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum Update {
    /// First those of the database, newest first, and then any source's as they come.
    Event {
        event: EventJson,
        /// Whether it has only now been published.
        #[serde(rename = "isLive")]
        is_live: bool,
    },
    /// An event is to leave the screen.
    Removed {
        id: String,
        #[tsify(type = "'deleted' | 'replaced' | 'expired' | 'muted' | 'unmatched'")]
        reason: Removal,
    },
    /// Every source has sent its stored events, has failed or has had its time.
    CaughtUp { report: QueryReport },
    /// A source is up and read, has lagged or has gone down.
    Status {
        source: String,
        status: Status,
        overall: Status,
        #[tsify(type = "string | null")]
        reason: Option<String>,
    },
    /// Events of one source may be missing, from this date or earlier.
    Gap { source: String, since: u64 },
    /// The authors whom none of their own relays is serving.
    Uncovered { authors: Vec<String> },
    /// The reader was 16 MiB behind, so this many events were dropped. Query for them.
    Lagged { events: u64, since: u64 },
}

impl Update {
    /// An update that ends its subscription is an error.
    pub fn new(update: provider::Update) -> Result<Self, Failure> {
        use provider::Update as U;
        let secs = |date: Timestamp| date.as_secs();
        Ok(match update {
            U::Event { event, is_live, .. } => Self::Event { event: event.into(), is_live },
            U::Removed { event_id, reason, .. } => Self::Removed { id: event_id.to_hex(), reason },
            U::CaughtUp { report, .. } => Self::CaughtUp { report: report.into() },
            U::Status { source, url, status, overall, reason, .. } => Self::Status {
                source: name(source, url.as_ref()),
                status: Status(status),
                overall: Status(overall),
                reason: reason.map(|reason| reason.to_string()),
            },
            U::Gap { source, url, since, .. } => {
                Self::Gap { source: name(source, url.as_ref()), since: secs(since) }
            }
            U::Uncovered { authors, .. } => {
                Self::Uncovered { authors: authors.iter().map(|key| key.to_hex()).collect() }
            }
            U::Lagged { events, since, .. } => Self::Lagged { events, since: secs(since) },
            U::TimedOut { report, .. } => {
                return Err(Failure::of_publish(ErrorCode::NoReply, "no reply has come", report));
            }
            U::Refused { reason, .. } => return Err(reason.into()),
            other => {
                return Err(Failure::new(
                    ErrorCode::Refused,
                    format!("an unknown update: {other:?}"),
                ));
            }
        })
    }
}
