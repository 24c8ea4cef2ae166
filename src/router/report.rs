//! How queries and publishes ended.

use alloc::string::String;
use alloc::vec::Vec;
use core::fmt;

use nostr::types::{RelayUrl, Timestamp};

use super::hole::Hole;
use super::route::{Route, SourceKind};
use crate::error::Excerpt;
use crate::event::VerifiedEvent;
use crate::filter::{Decision, Loss};
use crate::id::SourceId;
use crate::store;

/// The result of a query.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[non_exhaustive]
pub struct QueryReport {
    /// Each once, in [`standard_order`](crate::filter::standard_order). Those of a search are in the
    /// relays' order.
    pub events: Vec<Found>,
    /// Ordered by their best routes.
    pub datasets: Vec<DatasetReport>,
    /// The relays that ought to have been asked and were not, and events that our clock holds back.
    #[cfg_attr(feature = "serde", serde(default, skip_serializing_if = "Vec::is_empty"))]
    pub holes: Vec<Hole>,
    /// The date before which a `limit` may have cut events off.
    #[cfg_attr(feature = "serde", serde(default, skip_serializing_if = "Option::is_none"))]
    pub(crate) cut_at: Option<Timestamp>,
}

impl QueryReport {
    /// Whether it has every event, within the limits, that the sources which ought to hold it held when
    /// they were asked: every dataset has answered in full, and there is no hole.
    pub fn is_complete(&self) -> bool {
        self.holes.is_empty() && self.datasets.iter().all(DatasetReport::is_complete)
    }

    /// The date from which no event is missing. It is 0 unless a `limit` was met, and `None` unless the
    /// report is complete. A feed may also have delivered older events, with gaps among them.
    pub fn whole_since(&self) -> Option<Timestamp> {
        self.is_complete().then(|| self.cut_at.unwrap_or(Timestamp::zero()))
    }

    /// Every fetch, dataset by dataset.
    pub fn fetches(&self) -> impl Iterator<Item = &FetchReport> {
        self.datasets.iter().flat_map(|dataset| &dataset.fetches)
    }

    /// The fetches that are why the report is not complete, beside its [`holes`](Self::holes).
    pub fn missing(&self) -> impl Iterator<Item = &FetchReport> {
        let incomplete = self.datasets.iter().filter(|dataset| !dataset.is_complete());
        incomplete.flat_map(|d| &d.fetches).filter(|f| f.outcome != FetchOutcome::Complete)
    }
}

/// `complete`, or one line of what is missing, such as `wss://relay.example.com: timed out`.
impl fmt::Display for QueryReport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.is_complete() {
            return f.write_str("complete");
        }
        let mut separator = "";
        for fetch in self.missing() {
            f.write_str(separator)?;
            write_name(f, fetch.source, fetch.url.as_ref(), fetch.kind)?;
            write!(f, ": {}", fetch.outcome)?;
            separator = "; ";
        }
        for hole in &self.holes {
            write!(f, "{separator}{hole}")?;
            separator = "; ";
        }
        Ok(())
    }
}

/// The result of a count.
#[derive(Clone, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[non_exhaustive]
pub struct CountReport {
    /// The largest of the relays' numbers and of the events that are known here. Numbers cannot be added,
    /// since the same event is in many places.
    pub count: u64,
    /// It is exact only if no relay was asked, and every other source has answered in full.
    pub is_approximate: bool,
    /// How the sources that are not local have answered. A relay's number is its `received`.
    pub elsewhere: QueryReport,
}

/// An event, and where it was.
#[derive(Clone, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[non_exhaustive]
pub struct Found {
    /// The event.
    pub event: VerifiedEvent,
    /// Each source that returned it, in the order of [`QueryReport::fetches`].
    pub provenance: Vec<Provenance>,
}

/// A source that had an event.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[non_exhaustive]
pub struct Provenance {
    /// The source.
    pub source: SourceId,
    /// Its route's priority, plus what policy adds for the source and for the event.
    pub priority: i32,
}

/// One dataset's part in a query.
#[derive(Clone, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[non_exhaustive]
pub struct DatasetReport {
    /// `None` for a route that names no dataset.
    pub name: Option<String>,
    /// In the order that they were made. A source appears again if it was asked for more, to make
    /// up for events that were dropped.
    pub fetches: Vec<FetchReport>,
}

impl DatasetReport {
    /// Whether its last fetch was complete.
    pub fn is_complete(&self) -> bool {
        self.fetches.last().is_some_and(|fetch| fetch.outcome == FetchOutcome::Complete)
    }
}

/// One attempt to fetch from one source.
#[derive(Clone, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[non_exhaustive]
pub struct FetchReport {
    /// Who was asked.
    pub source: SourceId,
    /// Its address, if it is one of a provider's relays.
    #[cfg_attr(feature = "serde", serde(default, skip_serializing_if = "Option::is_none"))]
    pub url: Option<RelayUrl>,
    /// What sort of source it is.
    #[cfg_attr(feature = "serde", serde(default, skip_serializing_if = "Option::is_none"))]
    pub kind: Option<SourceKind>,
    /// What policy said about the source.
    pub decision: Decision,
    /// How it ended. Events that came before a failure still count.
    pub outcome: FetchOutcome,
    /// The distinct matching events that it returned, before policy and limits.
    pub received: usize,
    /// The date of the oldest of those.
    pub oldest: Option<Timestamp>,
    /// What it returned that is not in the report, apart from what limits cut off.
    pub dropped: Dropped,
}

/// How a fetch ended.
#[derive(Clone, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[cfg_attr(feature = "serde", serde(rename_all = "snake_case"))]
#[non_exhaustive]
pub enum FetchOutcome {
    /// The source returned all that it has, up to the filters' limits.
    Complete,
    /// It stopped at a cap, and may have more.
    CutShort,
    /// It cannot tell when it is done, like a mesh peer that sends no `EOSE`, so it was given a
    /// window of time.
    WindowEnded,
    /// It reported an error.
    Failed(Excerpt),
    /// It had not finished by the deadline.
    TimedOut,
    /// The router stopped waiting early, as when the route went away.
    Interrupted,
    /// A local index returned all that it has, but may have given up matches for lack of room. If
    /// those were only copies and the request asks a relay too, the router counts it as complete.
    Evicted(Loss),
}

impl From<Result<store::Insertion, store::Refusal>> for PublishOutcome {
    fn from(verdict: Result<store::Insertion, store::Refusal>) -> Self {
        match verdict {
            Ok(store::Insertion::Duplicate) => Self::Duplicate,
            Ok(_) => Self::Accepted,
            Err(refusal) => Self::Refused(Excerpt::new(refusal)),
        }
    }
}

impl FetchOutcome {
    /// How a fetch ends that a store has answered, given those fields of its `Answer`.
    pub fn of_store(is_complete: bool, evicted: Option<Loss>) -> Self {
        match evicted {
            Some(loss) => Self::Evicted(loss),
            None if is_complete => Self::Complete,
            None => Self::CutShort,
        }
    }

    /// Whether the source returned all that it holds now, whatever it has held before.
    pub(crate) fn has_all_that_is_held(&self) -> bool {
        matches!(self, Self::Complete | Self::Evicted(_))
    }
}

impl fmt::Display for FetchOutcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Complete => f.write_str("complete"),
            Self::CutShort => f.write_str("cut short"),
            Self::WindowEnded => f.write_str("ended on a time window"),
            Self::Failed(reason) => write!(f, "failed: {reason}"),
            Self::TimedOut => f.write_str("timed out"),
            Self::Interrupted => f.write_str("interrupted"),
            Self::Evicted(_) => f.write_str("events were evicted for lack of room"),
        }
    }
}

/// Events of one source that were not passed on.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[non_exhaustive]
pub struct Dropped {
    /// The ID or the signature was wrong.
    pub invalid: u64,
    /// No filter asked for them.
    pub unmatched: u64,
    /// Event policy dropped them.
    pub by_policy: u64,
    /// They had expired, were replaced or deleted, or were not for the asker.
    pub obsolete: u64,
}

impl core::ops::Add for Dropped {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self {
            invalid: self.invalid + other.invalid,
            unmatched: self.unmatched + other.unmatched,
            by_policy: self.by_policy + other.by_policy,
            obsolete: self.obsolete + other.obsolete,
        }
    }
}

/// The result of a publish.
#[derive(Clone, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[non_exhaustive]
pub struct PublishReport {
    /// What event policy said about the event.
    pub decision: Decision,
    /// In configured order. It is empty if no route was selected.
    pub sources: Vec<SourceOutcome>,
    #[cfg_attr(feature = "serde", serde(default))]
    pub(crate) is_stranded: bool,
    /// For a gift wrap that has no relay.
    #[cfg_attr(feature = "serde", serde(default, skip_serializing_if = "Option::is_none"))]
    pub(crate) no_inbox: Option<NoInbox>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[cfg_attr(feature = "serde", serde(rename_all = "snake_case"))]
pub(crate) enum NoInbox {
    LookingUp,
    NotFound,
}

impl PublishReport {
    pub(crate) fn new(decision: Decision, sources: Vec<SourceOutcome>) -> Self {
        Self { decision, sources, is_stranded: false, no_inbox: None }
    }

    /// Whether any source accepted the event, be it only a store, and the publish has not
    /// [failed](Self::has_failed). See [`reach`](Self::reach).
    pub fn is_accepted(&self) -> bool {
        self.priority().is_some() && !self.is_stranded
    }

    /// Whether no source has the event, or it was meant to leave this node and no relay or
    /// peer has it or will get it.
    pub fn has_failed(&self) -> bool {
        self.is_stranded || self.reach() == Reach::Nowhere
    }

    /// How far the event is known to have got.
    pub fn reach(&self) -> Reach {
        self.sources.iter().map(SourceOutcome::reach).max().unwrap_or_default()
    }

    /// Whether it waits in the outbox for a relay.
    pub fn is_queued(&self) -> bool {
        self.no_inbox == Some(NoInbox::LookingUp)
            || self.sources.iter().any(|source| source.outcome == PublishOutcome::Queued)
    }

    /// The highest priority among the sources that accepted.
    pub fn priority(&self) -> Option<i32> {
        let accepted = self.sources.iter().filter(|s| s.outcome.is_accepted());
        accepted.map(|source| source.priority).max()
    }
}

/// One line, such as `store: accepted; wss://relay.example.com: refused: blocked: not a member`.
impl fmt::Display for PublishReport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.no_inbox {
            Some(NoInbox::LookingUp) => {
                f.write_str("the recipient's inbox is being looked up; ")?
            }
            Some(NoInbox::NotFound) => {
                f.write_str("the recipient lists no inbox (kind 10050) that may be used; ")?
            }
            None => {}
        }
        if self.sources.is_empty() {
            return f.write_str("no route was selected");
        }
        let separators = core::iter::once("").chain(core::iter::repeat("; "));
        separators
            .zip(&self.sources)
            .try_for_each(|(separator, each)| write!(f, "{separator}{each}"))
    }
}

/// One source's part in a publish.
#[derive(Clone, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[non_exhaustive]
pub struct SourceOutcome {
    /// The source.
    pub source: SourceId,
    /// Its address, if it is one of a provider's relays.
    #[cfg_attr(feature = "serde", serde(default, skip_serializing_if = "Option::is_none"))]
    pub url: Option<RelayUrl>,
    /// Its route's priority, plus what policy adds for the source and for the event.
    pub priority: i32,
    /// What became of the event there.
    pub outcome: PublishOutcome,
    /// If the event is queued after a refusal, the relay's words.
    #[cfg_attr(feature = "serde", serde(default, skip_serializing_if = "Option::is_none"))]
    pub refusal: Option<Excerpt>,
    #[cfg_attr(feature = "serde", serde(default, skip_serializing_if = "Option::is_none"))]
    kind: Option<SourceKind>,
    /// What it proves if the source accepts.
    #[cfg_attr(feature = "serde", serde(default = "least_proof"))]
    pub(crate) proves: Reach,
}

/// For a report that was written without it.
#[cfg(feature = "serde")]
fn least_proof() -> Reach {
    Reach::Here
}

fn write_name(
    f: &mut fmt::Formatter<'_>,
    source: SourceId,
    url: Option<&RelayUrl>,
    kind: Option<SourceKind>,
) -> fmt::Result {
    match (url, kind) {
        (Some(url), _) => write!(f, "{url}"),
        (None, Some(SourceKind::LocalIndex)) => f.write_str("store"),
        (None, Some(SourceKind::Peer | SourceKind::FipsEndpoint)) => f.write_str("mesh"),
        (None, _) => write!(f, "source {source}"),
    }
}

impl fmt::Display for SourceOutcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write_name(f, self.source, self.url.as_ref(), self.kind)?;
        write!(f, ": {}", self.outcome)?;
        match &self.refusal {
            Some(words) => write!(f, ", since the relay says: {words}"),
            None => Ok(()),
        }
    }
}

impl SourceOutcome {
    pub(crate) fn new(
        route: &Route,
        url: Option<RelayUrl>,
        priority: i32,
        outcome: PublishOutcome,
    ) -> Self {
        let proves = match route.kind {
            SourceKind::LocalIndex => Reach::Here,
            SourceKind::FipsEndpoint | SourceKind::Peer => Reach::Offered,
            SourceKind::Relay => Reach::Relay,
        };
        let (source, kind) = (route.source, Some(route.kind));
        Self { source, url, priority, outcome, refusal: None, kind, proves }
    }

    fn reach(&self) -> Reach {
        match self.outcome {
            PublishOutcome::Accepted | PublishOutcome::Duplicate => self.proves,
            PublishOutcome::Queued => Reach::Here,
            _ => Reach::Nowhere,
        }
    }
}

/// How far a published event is known to have got, from the least to the most.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[cfg_attr(feature = "serde", serde(rename_all = "snake_case"))]
#[non_exhaustive]
pub enum Reach {
    /// No source has taken it.
    #[default]
    Nowhere,
    /// It is kept on this node: in a local index, in the outbox, or by a mesh whose peers have not asked for such events.
    Here,
    /// It is on offer to connected peers who have asked for such events, and do not say whether they take it.
    Offered,
    /// A relay has said that it has the event.
    Relay,
}

/// What became of a published event at one source.
#[derive(Clone, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[cfg_attr(feature = "serde", serde(rename_all = "snake_case"))]
#[non_exhaustive]
pub enum PublishOutcome {
    /// The source took it.
    Accepted,
    /// The source had it already.
    Duplicate,
    /// The source said no, or the event is larger than it takes.
    Refused(Excerpt),
    /// The source could not be asked, or broke.
    Failed(Excerpt),
    /// No answer came in time. The source may have the event or not.
    Unknown,
    /// It was not sent: it is protected (NIP-70) and the source is not local, or it is of a private
    /// kind and the source is a mesh that the publish did not name.
    Withheld,
    /// The relay has not taken it yet, and the [outbox](crate::outbox) goes on trying.
    Queued,
}

impl PublishOutcome {
    /// Whether the source took the event or had it already.
    pub fn is_accepted(&self) -> bool {
        matches!(self, Self::Accepted | Self::Duplicate)
    }
}

impl fmt::Display for PublishOutcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Accepted => f.write_str("accepted"),
            Self::Duplicate => f.write_str("held already"),
            Self::Refused(reason) => write!(f, "refused: {reason}"),
            Self::Failed(reason) => write!(f, "failed: {reason}"),
            Self::Unknown => f.write_str("unknown"),
            Self::Withheld => f.write_str("withheld"),
            Self::Queued => f.write_str("queued"),
        }
    }
}
