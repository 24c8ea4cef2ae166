//! Who may have which event. `docs/provider.md` has the table.

use alloc::vec::Vec;

use nostr::event::Kind;
use nostr::filter::Filter;
use nostr::types::RelayUrl;

use super::Route;
use crate::event::VerifiedEvent;
use crate::filter::{self, Audience, Mark, relays_to_vanish_from};
use crate::relay::{may_forward, names_one_of};

/// What a node does for others, as far as that bears on who gets an event.
#[derive(Clone, Debug, Default)]
pub(crate) struct Privacy {
    pub(crate) serves: bool,
    pub(crate) shares: bool,
    pub(crate) bridges: bool,
    /// The kinds that the operator has named as staying on this node.
    pub(crate) private_kinds: Vec<Kind>,
    /// The URLs under which it serves.
    pub(crate) names: Vec<RelayUrl>,
}

impl Privacy {
    /// What mesh peers may have.
    pub(crate) fn for_peers(&self) -> Audience {
        Audience::peer(self.private_kinds.iter().copied(), self.shares)
    }

    /// What a sync may send to a relay.
    pub(super) fn for_relays(&self) -> Audience {
        Audience::relay(self.private_kinds.iter().copied())
    }

    pub(crate) fn keeps_here(&self, kind: Kind) -> bool {
        self.private_kinds.contains(&kind)
    }

    pub(crate) fn is_private(&self, kind: Kind) -> bool {
        filter::is_private(kind) || self.keeps_here(kind)
    }

    /// Whether others than the application can have this node talk to its relays.
    pub(crate) fn has_guests(&self) -> bool {
        self.serves || self.bridges
    }

    /// Whether the event of a client or a neighbour may go on to a source. A message does go to the
    /// relays, since that is where its recipient looks.
    pub(crate) fn may_pass_on(&self, event: &VerifiedEvent, route: &Route) -> bool {
        if !may_forward(event) {
            false
        } else if route.is_mesh() {
            self.for_peers().may_see(event)
        } else {
            self.relays_may_have(event.kind())
        }
    }

    /// Whether a client's or a neighbour's event of this kind goes on to the relays.
    pub(super) fn relays_may_have(&self, kind: Kind) -> bool {
        !filter::is_draft(kind) && !self.keeps_here(kind)
    }

    /// Whether the event is a request to vanish (NIP-62) that names this relay.
    pub(crate) fn is_asked_to_forget(&self, event: &VerifiedEvent) -> bool {
        relays_to_vanish_from(event).any(|url| names_one_of(&url, &self.names))
    }

    /// Whether a local index would hand the event to those who may not have it.
    pub(super) fn would_leak(&self, index: &Route, mark: Mark) -> bool {
        mark.is_confined && !index.can(Route::MARKS) && (self.serves || self.shares)
    }

    /// The part of a filter that strangers may read: no search, and no private kind.
    pub(crate) fn fit_for_strangers(&self, filter: &Filter) -> Option<Filter> {
        let mut filter = filter.clone();
        if let Some(kinds) = &mut filter.kinds {
            kinds.retain(|kind| !self.is_private(*kind));
        }
        let has_kinds = filter.kinds.as_ref().is_none_or(|kinds| !kinds.is_empty());
        (has_kinds && filter.search.is_none()).then_some(filter)
    }
}
