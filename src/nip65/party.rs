//! Whose relays a filter is read at.

use alloc::boxed::Box;
use alloc::collections::BTreeSet;
use alloc::vec::Vec;

use nostr::event::Kind;
use nostr::filter::{Filter, SingleLetterTag};
use nostr::key::PublicKey;
use nostr::types::RelayUrl;

/// Someone who has relays, and what for.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[cfg_attr(feature = "serde", serde(rename_all = "snake_case"))]
#[non_exhaustive]
pub enum Party {
    /// Their read relays.
    Mentioned(PublicKey),
    /// Their relays for gift wraps (kind 10050).
    Recipient(PublicKey),
    /// A relay that a request names itself.
    Hint(Box<RelayUrl>),
    /// Their write relays.
    #[cfg_attr(feature = "serde", serde(untagged))]
    Author(PublicKey),
}

impl From<PublicKey> for Party {
    fn from(author: PublicKey) -> Self {
        Self::Author(author)
    }
}

impl Party {
    /// Those who ought to hold a filter's events. A search has none, since a list does not say who can search.
    pub(crate) fn all_of(filter: &Filter) -> Vec<Self> {
        if filter.search.is_some() {
            return Vec::new();
        } else if let Some(authors) = Self::routing_authors(filter) {
            return authors.iter().copied().map(Self::Author).collect();
        }
        let kinds = filter.kinds.as_ref();
        let has_wraps = kinds.is_none_or(|kinds| kinds.contains(&Kind::GiftWrap));
        let has_others = kinds.is_none_or(|kinds| kinds.iter().any(|kind| *kind != Kind::GiftWrap));
        let tagged = filter.generic_tags.get(&SingleLetterTag::LOWERCASE_P).into_iter().flatten();
        let keys = tagged.filter_map(|value| PublicKey::from_hex(value).ok());
        let roles = |key| {
            [has_others.then_some(Self::Mentioned(key)), has_wraps.then_some(Self::Recipient(key))]
        };
        keys.flat_map(roles).flatten().collect()
    }

    /// The part of a filter that is about these keys of its parties.
    pub(crate) fn narrow(filter: &Filter, keys: impl Iterator<Item = PublicKey>) -> Filter {
        let mut part = filter.clone();
        if Self::routing_authors(filter).is_some() {
            part.authors = Some(keys.collect());
        } else {
            let values = keys.map(|key| key.to_hex()).collect();
            part.generic_tags.insert(SingleLetterTag::LOWERCASE_P, values);
        }
        part
    }

    pub(crate) fn key(&self) -> Option<PublicKey> {
        match self {
            Self::Author(key) | Self::Mentioned(key) | Self::Recipient(key) => Some(*key),
            Self::Hint(_) => None,
        }
    }

    /// A gift wrap's author is a key that is used once, and has no relays.
    pub(crate) fn routing_authors(filter: &Filter) -> Option<&BTreeSet<PublicKey>> {
        let is_for_wraps = filter.kinds.as_ref().is_some_and(|it| it.iter().eq([&Kind::GiftWrap]));
        if is_for_wraps { None } else { filter.authors.as_ref() }
    }
}
