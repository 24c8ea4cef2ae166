//! Finding out that an event which is stored here has been deleted.
//!
//! A relay only stops serving it, and the deletion request (NIP-09) has another kind. So that has to be
//! asked for.

use alloc::collections::BTreeSet;
use alloc::vec::Vec;

use nostr::event::Kind;
use nostr::filter::Filter;
use nostr::key::PublicKey;
use nostr::types::Timestamp;

use crate::event::VerifiedEvent;
use crate::filter::{is_ephemeral, is_private};

const MAX_AUTHORS: usize = 500;

/// Stored events that may have been deleted since.
#[derive(Clone, Debug, Default)]
pub(super) struct MaybeDeleted {
    /// Those of the first ones.
    authors: BTreeSet<PublicKey>,
    oldest: Option<Timestamp>,
}

impl MaybeDeleted {
    /// Returns whether its author is new.
    pub(super) fn add(&mut self, event: &VerifiedEvent) -> bool {
        if !may_ask_about(event.kind()) {
            return false;
        }
        self.oldest = self.oldest.into_iter().chain([event.created_at()]).min();
        self.authors.len() < MAX_AUTHORS && self.authors.insert(event.author())
    }

    pub(super) fn filter(&self) -> Option<Filter> {
        Some(
            Filter::new()
                .kind(Kind::EventDeletion)
                .authors(self.authors.clone())
                .since(self.oldest?),
        )
    }

    /// Makes a feed's filters bring the deletions too: all those of the authors that they name, and
    /// otherwise those of the suspects' authors.
    pub(super) fn follow(&self, filters: &mut Vec<Filter>) {
        let mut companions = Vec::new();
        for filter in &mut *filters {
            if !may_be_deleted(filter) {
                continue;
            }
            let is_plain = filter.ids.is_none()
                && filter.generic_tags.is_empty()
                && filter.until.is_none()
                && filter.limit.is_none_or(|limit| limit == 0);
            match &filter.authors {
                // That costs no second list of authors.
                Some(_) if is_plain => {
                    if let Some(kinds) = &mut filter.kinds {
                        kinds.insert(Kind::EventDeletion);
                    }
                }
                Some(authors) => {
                    let all = Filter::new().kind(Kind::EventDeletion).authors(authors.clone());
                    companions.push(self.oldest.map_or(all.clone().limit(0), |at| all.since(at)));
                }
                None => companions.extend(self.filter()),
            }
        }
        for companion in companions {
            if !filters.contains(&companion) {
                filters.push(companion);
            }
        }
    }
}

/// To ask about a private event would tell the relay with whom we talk.
pub(crate) fn may_ask_about(kind: Kind) -> bool {
    !is_private(kind) && !is_ephemeral(kind) && kind != Kind::EventDeletion
}

fn may_be_deleted(filter: &Filter) -> bool {
    let has_a_kind = |kinds: &BTreeSet<Kind>| kinds.iter().copied().any(may_ask_about);
    filter.search.is_none() && filter.kinds.as_ref().is_none_or(has_a_kind)
}

/// Whether only a filter's events can show whose deletion requests matter.
pub(super) fn has_unnamed_authors(filter: &Filter) -> bool {
    filter.authors.is_none() && may_be_deleted(filter)
}
