//! One published event, and who may have it.

use alloc::collections::BTreeSet;
use alloc::vec::Vec;

use nostr::event::Kind;
use nostr::key::PublicKey;
use nostr::types::RelayUrl;

use super::truth::{Truth, Use, configured};
use crate::event::VerifiedEvent;
use crate::filter::{is_draft, is_private};
use crate::provider::{Config, Provider};
use crate::router::Target;

#[derive(Debug)]
pub(super) struct Publication {
    pub(super) event: VerifiedEvent,
    /// The relays that it was published to outright.
    relays: BTreeSet<RelayUrl>,
    follows_lists: bool,
    pub(super) may_enter_mesh: bool,
    /// The relays that its report has said it will reach.
    pub(super) promised: BTreeSet<RelayUrl>,
}

impl Publication {
    pub(super) fn new(
        config: &Config,
        event: VerifiedEvent,
        targets: Option<&Vec<Target>>,
    ) -> Self {
        let follows_lists = targets.is_none() && config.nip65.is_some();
        let relays = match targets {
            Some(targets) => {
                let url = |target: &Target| match target {
                    Target::Source(source) => config.relay(*source).map(|it| it.url.clone()),
                    Target::Relay(url) => Some(url.clone()),
                };
                targets.iter().filter_map(url).collect()
            }
            None if follows_lists && event.kind() == Kind::GiftWrap => BTreeSet::new(),
            None => configured(config).cloned().collect(),
        };
        let may_enter_mesh =
            targets.map_or(!is_private(event.kind()), |it| it.contains(&Provider::MESH.into()));
        Self { event, relays, follows_lists, may_enter_mesh, promised: BTreeSet::new() }
    }

    /// The same event has been published again, and may go wherever either may.
    pub(super) fn widen(&mut self, earlier: Self) {
        self.relays.extend(earlier.relays);
        self.promised = earlier.promised;
        self.follows_lists |= earlier.follows_lists;
        self.may_enter_mesh |= earlier.may_enter_mesh;
    }

    pub(super) fn may_reach(&self, truth: &Truth, relay: &RelayUrl) -> bool {
        let (kind, author) = (self.event.kind(), self.event.author());
        let mut tagged = self.event.tags().filter(|tag| tag.escaped_name() == "p");
        if self.relays.contains(relay) {
            true
        } else if kind == Kind::GiftWrap {
            let is_their_inbox = |key| truth.ever_listed(key, Use::Inbox).contains(relay);
            let key = |value| PublicKey::from_hex(value).ok();
            self.follows_lists
                && tagged.any(|tag| tag.escaped_value().and_then(key).is_some_and(is_their_inbox))
        } else if is_draft(kind) || kind == Kind::ContactList || kind == Kind::MuteList {
            self.follows_lists && truth.ever_listed(author, Use::Write).contains(relay)
        } else {
            // Whoever has read a public event may pass it on.
            self.follows_lists || self.may_enter_mesh
        }
    }
}
