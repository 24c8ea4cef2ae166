//! Which sources a request may use.

use alloc::vec::Vec;

use nostr::filter::Filter;
use nostr::key::PublicKey;
use nostr::types::RelayUrl;

use super::{Capability, Route, SourceKind};
use crate::error::Excerpt;
use crate::filter::{Decision, EventPolicy, EventRule};
use crate::id::SourceId;

/// The embedder's judgement of events and sources. The default allows everything.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize), serde(default))]
#[non_exhaustive]
pub struct Policy {
    /// Applies to what is published, fetched and delivered live.
    pub events: EventPolicy,
    /// The first rule that applies decides. A source that none applies to is allowed.
    pub sources: Vec<SourceRule>,
    /// Whom a provider authenticates as (NIP-42). The first rule that applies decides. Without one it is
    /// the account at configured relays and at those in its own lists, a throwaway key to leave a gift
    /// wrap at any other, and nobody for the rest.
    #[cfg_attr(feature = "serde", serde(skip_serializing_if = "Vec::is_empty"))]
    pub auth: Vec<AuthRule>,
}

impl Policy {
    /// Drops the events of these authors, wherever they come from, in place of those who were muted.
    pub fn set_muted(&mut self, authors: impl IntoIterator<Item = PublicKey>) {
        let filter = Filter { authors: Some(authors.into_iter().collect()), ..Filter::new() };
        let muted = Decision::Drop { reason: Excerpt::new("the author is muted") };
        self.events.rules.retain(|rule| rule.decision != muted);
        self.events.rules.insert(0, EventRule::new(filter, muted));
    }

    pub(super) fn identity_at(&self, relay: &RelayUrl) -> Option<Identity> {
        let applies = |rule: &&AuthRule| rule.relay.as_ref().is_none_or(|only| only == relay);
        self.auth.iter().find(applies).map(|rule| rule.identity)
    }
}

/// Whom to authenticate as, at a relay that demands it.
#[derive(Clone, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[non_exhaustive]
pub struct AuthRule {
    /// Only at this relay.
    pub relay: Option<RelayUrl>,
    /// As whom.
    pub identity: Identity,
}

impl AuthRule {
    /// A rule for every relay.
    pub fn new(identity: Identity) -> Self {
        Self { relay: None, identity }
    }

    /// Sets [`relay`](Self::relay).
    #[must_use]
    pub fn with_relay(self, relay: RelayUrl) -> Self {
        Self { relay: Some(relay), ..self }
    }
}

/// What a relay learns when it demands `AUTH`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[cfg_attr(feature = "serde", serde(rename_all = "snake_case"))]
#[non_exhaustive]
pub enum Identity {
    /// The user's key.
    Account,
    /// A key that is made up for the connection.
    Throwaway,
    /// Nothing: the demand goes unanswered.
    Nobody,
}

/// A decision about the sources that meet every condition that is set.
#[derive(Clone, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[non_exhaustive]
pub struct SourceRule {
    /// Only this source.
    pub source: Option<SourceId>,
    /// Only sources of this kind.
    pub kind: Option<SourceKind>,
    /// Only sources with this capability.
    pub capability: Option<Capability>,
    /// Only when the request's [`Context`] names this author, or an event of theirs is published.
    pub author: Option<PublicKey>,
    /// What it says about them.
    pub decision: Decision,
}

impl SourceRule {
    /// A rule for every source.
    pub fn new(decision: Decision) -> Self {
        Self { source: None, kind: None, capability: None, author: None, decision }
    }

    /// Sets [`source`](Self::source).
    #[must_use]
    pub fn with_source(self, source: SourceId) -> Self {
        Self { source: Some(source), ..self }
    }

    /// Sets [`kind`](Self::kind).
    #[must_use]
    pub fn with_kind(self, kind: SourceKind) -> Self {
        Self { kind: Some(kind), ..self }
    }

    /// Sets [`capability`](Self::capability).
    #[must_use]
    pub fn with_capability(self, capability: Capability) -> Self {
        Self { capability: Some(capability), ..self }
    }

    /// Sets [`author`](Self::author).
    #[must_use]
    pub fn with_author(self, author: PublicKey) -> Self {
        Self { author: Some(author), ..self }
    }

    pub(super) fn applies(&self, route: &Route, context: &Context) -> bool {
        let capabilities = context.capabilities.as_ref().unwrap_or(&route.capabilities);
        self.source.is_none_or(|source| source == route.source)
            && self.kind.is_none_or(|kind| kind == route.kind)
            && self.capability.as_ref().is_none_or(|wanted| capabilities.contains(wanted))
            && self.author.is_none_or(|author| Some(author) == context.author)
    }
}

/// What a request says about its choice of sources. The default says nothing.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize), serde(default))]
#[non_exhaustive]
pub struct Context {
    /// Use this source and no other.
    pub source: Option<SourceId>,
    /// Whose events it is about, for [`SourceRule::author`].
    pub author: Option<PublicKey>,
    /// Takes the place of each route's own list when rules are tried.
    pub capabilities: Option<Vec<Capability>>,
    /// Use these sources and no other.
    #[cfg_attr(feature = "serde", serde(skip_serializing_if = "Option::is_none"))]
    pub sources: Option<Vec<SourceId>>,
}

impl Context {
    pub(crate) fn names_sources(&self) -> bool {
        self.source.is_some() || self.sources.is_some()
    }

    pub(super) fn permits(&self, route: &Route) -> bool {
        let source = route.source;
        (self.names_sources() || !route.can(Route::ON_REQUEST))
            && self.source.is_none_or(|only| only == source)
            && self.sources.as_ref().is_none_or(|only| only.contains(&source))
    }
}
