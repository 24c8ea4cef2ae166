//! What the router knows about a source.

use alloc::string::String;
use alloc::vec;
use alloc::vec::Vec;
use core::time::Duration;

use super::capability::{Capability, Sort};
use crate::id::SourceId;

/// What sort of place a source is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[cfg_attr(feature = "serde", serde(rename_all = "snake_case"))]
#[non_exhaustive]
pub enum SourceKind {
    /// A store, a database or a Hashtree index on this node.
    LocalIndex,
    /// A FIPS endpoint.
    FipsEndpoint,
    /// A mesh, or one of its peers.
    Peer,
    /// A NIP-01 relay.
    Relay,
}

impl SourceKind {
    /// 300 for a local index, 200 for a FIPS endpoint, 100 for a peer and −100 for a relay.
    pub const fn default_priority(self) -> i32 {
        match self {
            Self::LocalIndex => 300,
            Self::FipsEndpoint => 200,
            Self::Peer => 100,
            Self::Relay => -100,
        }
    }
}

/// Something that a source is used for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[cfg_attr(feature = "serde", serde(rename_all = "snake_case"))]
#[non_exhaustive]
pub enum Role {
    /// Fetching stored events.
    Query,
    /// Taking published events.
    Publish,
    /// Feeding subscriptions.
    Live,
}

/// One source, and how to use it.
#[derive(Clone, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[non_exhaustive]
pub struct Route {
    /// Names it in actions and reports. No two routes have the same.
    pub source: SourceId,
    /// What sort of place it is.
    pub kind: SourceKind,
    /// Routes that name one dataset are replicas, and a query stops at the first that answers in
    /// full. Default: none, which makes it a dataset of its own.
    pub dataset: Option<String>,
    /// The highest goes first. Default: [`SourceKind::default_priority`].
    pub priority: i32,
    /// Default: all three.
    pub roles: Vec<Role>,
    /// What a [`SourceRule`](super::SourceRule) can select it by, and what it can be asked beyond
    /// its roles. Default: none.
    pub capabilities: Vec<Capability>,
    /// Why it is there, for people. Default: none.
    pub reason: Option<String>,
    /// Takes the place of [`Config::attempt_timeout`](super::Config::attempt_timeout). Default:
    /// none.
    pub timeout: Option<Duration>,
}

impl Route {
    /// The capability of a source that can fetch Hashtree content.
    pub const HASHTREE_FETCH: Capability = Capability(Sort::HashtreeFetch);
    /// The capability of a source that answers [`Vet`](super::Ask::Vet).
    pub const VET: Capability = Capability(Sort::Vet);
    /// The capability of a local index that answers [`List`](super::Ask::List).
    pub const LIST: Capability = Capability(Sort::List);
    /// The capability of a local index that keeps each event's [`Mark`](crate::filter::Mark), and
    /// applies an [`Audience`](crate::filter::Audience) by it. The router then takes its word.
    pub const MARKS: Capability = Capability(Sort::Marks);
    /// The capability of a local index that other nodes write to as well. It tells of their events with
    /// [`Stored`](super::Answer::Stored), and answers [`Subscribe`](super::Ask::Subscribe) to say whether it can.
    pub const SHARED: Capability = Capability(Sort::Shared);
    /// The capability of a source that is used only by a request which names it.
    pub const ON_REQUEST: Capability = Capability(Sort::OnRequest);

    /// A route with every default.
    pub fn new(source: SourceId, kind: SourceKind) -> Self {
        Self {
            source,
            kind,
            dataset: None,
            priority: kind.default_priority(),
            roles: vec![Role::Query, Role::Publish, Role::Live],
            capabilities: Vec::new(),
            reason: None,
            timeout: None,
        }
    }

    /// The route of one of a provider's relays. Their client knows how slow a link is, and ends or
    /// interrupts each request by that, so the timeout here is only a last resort.
    pub(crate) fn of_relay(source: SourceId) -> Self {
        Self::new(source, SourceKind::Relay).with_timeout(Duration::from_secs(3_600))
    }

    /// Whether it has a capability.
    pub fn can(&self, capability: Capability) -> bool {
        self.capabilities.contains(&capability)
    }

    /// Whether it is a local index that takes events.
    pub(crate) fn keeps_events(&self) -> bool {
        self.kind == SourceKind::LocalIndex && self.roles.contains(&Role::Publish)
    }

    /// Whether it spreads what it is given to nodes that nobody chose.
    pub(crate) fn is_mesh(&self) -> bool {
        matches!(self.kind, SourceKind::Peer | SourceKind::FipsEndpoint)
    }

    /// Sets [`dataset`](Self::dataset).
    #[must_use]
    pub fn with_dataset(self, dataset: impl Into<String>) -> Self {
        Self { dataset: Some(dataset.into()), ..self }
    }

    /// Sets [`priority`](Self::priority).
    #[must_use]
    pub fn with_priority(self, priority: i32) -> Self {
        Self { priority, ..self }
    }

    /// Sets [`roles`](Self::roles).
    #[must_use]
    pub fn with_roles(self, roles: impl IntoIterator<Item = Role>) -> Self {
        Self { roles: roles.into_iter().collect(), ..self }
    }

    /// Adds to [`capabilities`](Self::capabilities).
    #[must_use]
    pub fn with_capability(mut self, capability: Capability) -> Self {
        self.capabilities.push(capability);
        self
    }

    /// Sets [`reason`](Self::reason).
    #[must_use]
    pub fn with_reason(self, reason: impl Into<String>) -> Self {
        Self { reason: Some(reason.into()), ..self }
    }

    /// Sets [`timeout`](Self::timeout).
    #[must_use]
    pub fn with_timeout(self, timeout: Duration) -> Self {
        Self { timeout: Some(timeout), ..self }
    }
}
