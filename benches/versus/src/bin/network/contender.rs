//! What the honest nodes of a run can be.

use clap::ValueEnum;
use nostr_sansio::mesh::Dialect;
use nostr_sansio::sim::{Error, Report, Scenario, Simulation};
use versus::rival::{self, Tuning};

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Contender {
    /// This crate, upgrading to its own dialect
    Compact,
    /// This crate, in the dialect that `nostr-pubsub`'s mesh speaks
    Envelope,
    /// `nostr-pubsub` with its defaults
    Defaults,
    /// `nostr-pubsub` with its fanout set to the degree
    Fanout,
    /// `nostr-pubsub`, given eight random peers in each call
    Random,
    /// Every other node is this crate, ready to upgrade, and the rest are `fanout`
    Mixed,
}

impl Contender {
    pub fn label(self) -> &'static str {
        match self {
            Self::Compact => "ours, compact",
            Self::Envelope => "ours, envelope",
            Self::Defaults => "nostr-pubsub, defaults",
            Self::Fanout => "nostr-pubsub, fanout = degree",
            Self::Random => "nostr-pubsub, 8 random peers",
            Self::Mixed => "half ours, half fanout = degree",
        }
    }

    pub fn run(self, scenario: &Scenario) -> Result<Report, Error> {
        let mut scenario = scenario.clone();
        scenario.dialect = if self == Self::Compact { Dialect::Array } else { Dialect::Envelope };
        scenario.config.upgrade = matches!(self, Self::Compact | Self::Mixed);
        let is_ours = matches!(self, Self::Compact | Self::Envelope);
        // `nostr-pubsub` charges whoever contradicts the first offer, even if that was a lie.
        scenario.allow_false_charges = !is_ours && !scenario.hostile.is_empty();
        match self {
            Self::Compact | Self::Envelope => Simulation::new(&scenario).run(),
            Self::Defaults => rival::simulate(&scenario, Tuning::Defaults, |_| true),
            Self::Fanout => rival::simulate(&scenario, Tuning::FanoutIsDegree, |_| true),
            Self::Random => rival::simulate(&scenario, Tuning::EightRandomPeers, |_| true),
            Self::Mixed => rival::simulate(&scenario, Tuning::FanoutIsDegree, |node| node % 2 == 1),
        }
    }
}
