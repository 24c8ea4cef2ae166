//! The embedder's policy on events, as data.

use alloc::boxed::Box;
use alloc::vec::Vec;

use nostr::event::{EventId, Kind};
use nostr::filter::Filter;
use nostr::key::PublicKey;
use nostr::types::Timestamp;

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

    fn drops(&self) -> bool {
        matches!(self, Self::Drop { .. })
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

impl EventPolicy {
    /// Whether it drops an event of which only this much is known, whatever the rest is.
    pub(crate) fn surely_drops(
        &self,
        id: EventId,
        author: Option<PublicKey>,
        kind: Kind,
        date: Timestamp,
    ) -> bool {
        for EventRule { filter, source, decision } in &self.rules {
            let is_ruled_out = filter.ids.as_ref().is_some_and(|ids| !ids.contains(&id))
                || filter.authors.as_ref().zip(author).is_some_and(|(all, it)| !all.contains(&it))
                || filter.kinds.as_ref().is_some_and(|kinds| !kinds.contains(&kind))
                || filter.since.is_some_and(|since| date < since)
                || filter.until.is_some_and(|until| date > until);
            let is_sure = source.is_none()
                && filter.generic_tags.is_empty()
                && filter.search.is_none()
                && (author.is_some() || filter.authors.is_none());
            if !is_ruled_out && (is_sure || !decision.drops()) {
                return decision.drops();
            }
        }
        self.otherwise.drops()
    }

    /// Whether it may let in an event that an earlier policy has dropped.
    pub(crate) fn may_allow_more_than(&self, earlier: &Self) -> bool {
        let leading = self.rules.iter().take_while(|rule| rule.decision.drops());
        let leading =
            Vec::from_iter(leading.map(|it| (it.source, CompiledFilter::new(&it.filter))));
        let is_kept = |rule: &EventRule| {
            let filter = CompiledFilter::new(&rule.filter);
            leading.iter().any(|(source, own)| *source == rule.source && own.includes(&filter))
        };
        let mut dropping = earlier.rules.iter().filter(|rule| rule.decision.drops());
        self != earlier && (earlier.otherwise.drops() || !dropping.all(is_kept))
    }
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
            |r: &EventRule| (r.source, CompiledFilter::new(&in_hex(&r.filter)), r.decision.clone());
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

/// A value that cannot be read matches nothing either way.
fn in_hex(filter: &Filter) -> Filter {
    let mut filter = filter.clone();
    _ = crate::pasted::spell_in_hex(&mut filter);
    filter
}
