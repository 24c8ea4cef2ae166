//! How a run can end without a report.

use core::time::Duration;

use nostr::event::EventId;

use super::Gauge;
use crate::error::{ConfigError, Excerpt};

/// Why a run gave no report.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The scenario, or a node's config, cannot be run.
    #[error(transparent)]
    Config(#[from] ConfigError),
    /// A node broke a rule.
    #[error(transparent)]
    Failed(#[from] Failure),
}

/// The first step at which a node broke a rule. The same scenario and seed fail in the same way.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("seed {seed}: at {at:?}, node {node} {violation}")]
#[non_exhaustive]
pub struct Failure {
    /// The scenario's seed.
    pub seed: u64,
    /// The node at fault.
    pub node: usize,
    /// The virtual time.
    pub at: Duration,
    /// What it did.
    pub violation: Violation,
}

/// A rule that is checked at every step.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Violation {
    /// It delivered something that is not a validly signed event.
    #[error("delivered an event that does not verify: {0}")]
    UnverifiedDelivery(Excerpt),
    /// It delivered an event that it had already delivered or published.
    #[error("delivered event {0} again")]
    RepeatedDelivery(EventId),
    /// It delivered an event that the scenario says it should drop.
    #[error("delivered event {0}, which its policy should drop")]
    UndroppedDelivery(EventId),
    /// One of its tables is over its limit.
    #[error("holds {} {}, and the limit is {}", .0.size, .0.name, .0.limit)]
    BoundExceeded(Gauge),
    /// It charged this honest node, for this reason: with an invalid message, or with not serving an
    /// offer although their link was sound.
    #[error("charged honest node {0}: {1}")]
    FalseCharge(usize, Excerpt),
    /// After a tick its deadline was not in the future, so a driver would spin.
    #[error("asked for another tick at once")]
    StuckDeadline,
    /// It panicked.
    #[error("panicked: {0}")]
    Panic(Excerpt),
}
