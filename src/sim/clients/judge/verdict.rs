//! What a judge has found.

use alloc::string::String;
use alloc::vec::Vec;
use core::ops::AddAssign;

/// How many findings are described.
const MAX_FINDINGS: usize = 32;

/// What the judge of a [`World`](crate::sim::clients::World) has counted. Answers that needed no relay
/// and no peer are checked, and not counted.
#[derive(Clone, Debug, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[non_exhaustive]
pub struct Verdict {
    /// Reports that were complete, and times that a feed became active.
    pub claims: u64,
    /// Those of them that lacked an event, and publishes that a source was wrongly said to have taken.
    pub false_claims: u64,
    /// Reports in a healthy world that were whole, and did not say so.
    pub needless_doubts: u64,
    /// The reports of publishes.
    pub publishes: u64,
    /// Events that have reached someone who may not have them.
    pub leaks: u64,
    /// Feeds and publishes that still lacked something when all was demanded to be whole.
    pub unhealed: u64,
    /// The first few of those faults and doubts, in words.
    pub findings: Vec<String>,
}

impl Verdict {
    /// Whether there was no false claim, no leak and nothing unhealed.
    pub fn is_clean(&self) -> bool {
        self.false_claims + self.leaks + self.unhealed == 0
    }

    pub(super) fn describe(&mut self, finding: String) {
        self.findings.extend((self.findings.len() < MAX_FINDINGS).then_some(finding));
    }
}

impl AddAssign for Verdict {
    fn add_assign(&mut self, other: Self) {
        self.claims += other.claims;
        self.false_claims += other.false_claims;
        self.needless_doubts += other.needless_doubts;
        self.publishes += other.publishes;
        self.leaks += other.leaks;
        self.unhealed += other.unhealed;
        for finding in other.findings {
            self.describe(finding);
        }
    }
}
