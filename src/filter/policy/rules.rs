//! The embedder's policy on events, as data.

use alloc::boxed::Box;
use alloc::vec::Vec;

use nostr::filter::Filter;

use crate::error::Excerpt;
use crate::event::VerifiedEvent;
use crate::filter::{CompiledFilter, Probe};
use crate::id::SourceId;

/// What a policy says about an event or a source. The default allows, at priority 0.
#[derive(Clone, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[cfg_attr(feature = "serde", serde(rename_all = "snake_case"))]
#[non_exhaustive]
pub enum Decision {
    /// Admit it.
    Allow {
        /// Added to the route's priority.
        priority: i32,
    },
    /// Admit it, and say why it ranks where it does. No rate is limited.
    Throttle {
        /// Added to the route's priority, so usually negative.
        priority: i32,
        /// Repeated in reports.
        reason: Excerpt,
    },
    /// Leave it out.
    Drop {
        /// Repeated when a publish is refused.
        reason: Excerpt,
    },
}

impl Default for Decision {
    fn default() -> Self {
        Self::Allow { priority: 0 }
    }
}

impl Decision {
    /// The priority that it adds, or `None` if it drops.
    pub fn priority(&self) -> Option<i32> {
        match self {
            Self::Allow { priority } | Self::Throttle { priority, .. } => Some(*priority),
            Self::Drop { .. } => None,
        }
    }
}

/// Judges events by the first rule that applies. The default allows everything.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize), serde(default))]
#[non_exhaustive]
pub struct EventPolicy {
    /// Tried in order. Default: none.
    pub rules: Vec<EventRule>,
    /// For an event that no rule applies to. Default: allow.
    pub otherwise: Decision,
}

/// One rule of an [`EventPolicy`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[non_exhaustive]
pub struct EventRule {
    /// The events that it applies to.
    pub filter: Filter,
    /// If set, it applies only to events that came from this source.
    pub source: Option<SourceId>,
    /// What it says about them.
    pub decision: Decision,
}

impl EventRule {
    /// A rule for matching events, wherever they come from.
    pub fn new(filter: Filter, decision: Decision) -> Self {
        Self { filter, source: None, decision }
    }

    /// Narrows the rule to events from one source.
    #[must_use]
    pub fn with_source(self, source: SourceId) -> Self {
        Self { source: Some(source), ..self }
    }
}

/// An [`EventPolicy`] that is ready to judge.
#[derive(Clone, Debug)]
pub(crate) struct CompiledPolicy {
    rules: Box<[(Option<SourceId>, CompiledFilter, Decision)]>,
    otherwise: Decision,
}

impl CompiledPolicy {
    pub(crate) fn new(policy: &EventPolicy) -> Self {
        let compile =
            |r: &EventRule| (r.source, CompiledFilter::new(&r.filter), r.decision.clone());
        Self {
            rules: policy.rules.iter().map(compile).collect(),
            otherwise: policy.otherwise.clone(),
        }
    }

    pub(crate) fn judge(&self, event: &VerifiedEvent, from: Option<SourceId>) -> &Decision {
        let probe = Probe::new(event);
        self.rules
            .iter()
            .find(|(source, filter, _)| {
                (source.is_none() || *source == from) && probe.matches(filter)
            })
            .map_or(&self.otherwise, |(_, _, decision)| decision)
    }
}
