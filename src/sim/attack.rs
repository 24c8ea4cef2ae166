//! Who is hostile, and in what way.

/// What a hostile node does.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Attack {
    /// Subscribes, and then never offers, asks or answers.
    Silent,
    /// Offers every event that it hears of, and serves none.
    NeverServe,
    /// The same, but it knows each ID from the instant of publication.
    NeverServeForewarned,
    /// Offers every event as one byte larger than it is, and serves the real one.
    WrongSize,
    /// Offers truthfully, and serves the event with a spoiled signature.
    BadSignature,
    /// Offers with a single hop, so that the event would stop at the receiver.
    LowHops,
    /// Behaves until the scenario's warm-up ends, and from then on never serves.
    Defect,
    /// Serves when asked, and so earns push leases, but withholds every push.
    WithholdPushes,
    /// Offers this many events a second that do not exist, spread over its links.
    InventoryFlood(u32),
    /// Sends this many WANTs a second, half for real events and half for made-up ones.
    WantFlood(u32),
    /// Opens or replaces this many subscriptions a second, each of which asks for the whole cache.
    SubscriptionFlood(u32),
    /// Whatever the node that you [build](super::Simulation::with_nodes) for it does.
    Custom,
    /// Offers on time, and sends each event two seconds late, whether asked for or pushed.
    ServeLate,
    /// Behaves until the scenario's warm-up ends, and so earns push leases. Then it serves late.
    DefectToLate,
}

/// Some nodes, picked at random, that share an attack.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Hostile {
    pub(super) attack: Attack,
    pub(super) share: f64,
}

impl Hostile {
    /// This share of all nodes, from 0 to 1, but at least one node.
    pub fn share(share: f64, attack: Attack) -> Self {
        Self { attack, share }
    }

    /// A single node.
    pub fn one(attack: Attack) -> Self {
        Self::share(0.0, attack)
    }

    pub(super) fn count(&self, nodes: usize) -> usize {
        portion(self.share, nodes).max(1)
    }
}

impl Attack {
    pub(super) fn lies_in_offers(self) -> bool {
        use Attack::{BadSignature, Defect, LowHops, NeverServe, NeverServeForewarned, WrongSize};
        matches!(
            self,
            NeverServe | NeverServeForewarned | WrongSize | BadSignature | LowHops | Defect
        )
    }

    pub(super) fn behaves_at_first(self) -> bool {
        matches!(self, Self::Defect | Self::DefectToLate)
    }

    pub(super) fn flood_rate(self) -> Option<u32> {
        use Attack::{InventoryFlood, SubscriptionFlood, WantFlood};
        match self {
            InventoryFlood(rate) | WantFlood(rate) | SubscriptionFlood(rate) => Some(rate),
            _ => None,
        }
    }
}

/// A share of a count, to the nearest whole.
pub(super) fn portion(share: f64, of: usize) -> usize {
    (share * of as f64).round() as usize
}
