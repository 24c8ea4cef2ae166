//! A peer's subscriptions whose replay we have yet to close.

use alloc::string::String;
use alloc::vec::Vec;

/// Refusals that wait for a congested link. A node of ours has no more subscriptions than this.
const MAX_REFUSALS: usize = 64;

/// At most one entry for each subscription.
#[derive(Clone, Debug, Default)]
pub(super) struct Ends(Vec<(String, End)>);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum End {
    /// The embedder may have more to offer.
    Held,
    AfterReplay,
    Refused,
}

impl Ends {
    pub(super) fn open(&mut self, subscription: &str, end: End) {
        self.cancel(subscription);
        let refusals = || self.0.iter().filter(|(_, end)| *end == End::Refused).count();
        if end != End::Refused || refusals() < MAX_REFUSALS {
            self.0.push((subscription.into(), end));
        }
    }

    pub(super) fn cancel(&mut self, subscription: &str) {
        self.0.retain(|(name, _)| name != subscription);
    }

    pub(super) fn release(&mut self, subscription: &str) {
        for (name, end) in &mut self.0 {
            if name == subscription && *end == End::Held {
                *end = End::AfterReplay;
            }
        }
    }

    pub(super) fn take_due(
        &mut self,
        has_replayed: impl Fn(&str) -> bool,
    ) -> impl Iterator<Item = (String, End)> {
        self.0.extract_if(.., move |(name, end)| match end {
            End::Held => false,
            End::AfterReplay => has_replayed(name),
            End::Refused => true,
        })
    }
}
