//! Which sources a request may use.

use alloc::string::String;
use alloc::vec::Vec;
use core::time::Duration;

use nostr::key::PublicKey;

use super::{Config, Role, Route, SourceKind};
use crate::filter::{Decision, EventPolicy};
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
    pub capability: Option<String>,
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
    pub fn with_capability(self, capability: impl Into<String>) -> Self {
        Self { capability: Some(capability.into()), ..self }
    }

    /// Sets [`author`](Self::author).
    #[must_use]
    pub fn with_author(self, author: PublicKey) -> Self {
        Self { author: Some(author), ..self }
    }

    fn applies(&self, route: &Route, context: &Context) -> bool {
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
    pub capabilities: Option<Vec<String>>,
}

/// A route that a request may use.
#[derive(Clone, Debug)]
pub(super) struct Choice {
    pub(super) source: SourceId,
    /// The route's and the decision's together.
    pub(super) priority: i32,
    pub(super) decision: Decision,
    pub(super) timeout: Duration,
}

impl Config {
    /// In configured order.
    pub(super) fn choices(
        &self,
        role: Role,
        context: &Context,
    ) -> impl Iterator<Item = (&Route, Choice)> {
        self.routes.iter().filter_map(move |route| Some((route, self.judge(route, role, context)?)))
    }

    pub(super) fn allows(&self, source: SourceId, role: Role, context: &Context) -> bool {
        let route = self.routes.iter().find(|route| route.source == source);
        route.and_then(|route| self.judge(route, role, context)).is_some()
    }

    fn judge(&self, route: &Route, role: Role, context: &Context) -> Option<Choice> {
        if !route.roles.contains(&role) || context.source.is_some_and(|only| only != route.source) {
            return None;
        }
        let rule = self.policy.sources.iter().find(|rule| rule.applies(route, context));
        let decision = rule.map(|rule| rule.decision.clone()).unwrap_or_default();
        Some(Choice {
            source: route.source,
            priority: route.priority.saturating_add(decision.priority()?),
            decision,
            timeout: route.timeout.unwrap_or(self.attempt_timeout),
        })
    }
}
