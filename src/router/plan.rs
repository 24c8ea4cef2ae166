//! The plan of one request: who ought to hold each filter's events, and so what each relay is asked.

use alloc::collections::BTreeSet;
use alloc::vec::Vec;

use nostr::filter::Filter;
use nostr::key::PublicKey;

use super::hole::{Hole, HoleCause};
use super::setup::Setup;
use super::{Context, Query, Role};
use crate::nip65::{Party, normalise};

/// A filter's place in its request, and one of its keys, or `None` for all of the filter.
pub(super) type Piece = (usize, Option<PublicKey>);

#[derive(Clone, Debug, Default)]
pub(super) struct Plan {
    /// For each filter. One that has none is for the configured sources alone.
    by_filter: Vec<Vec<Party>>,
    pub(super) parties: BTreeSet<Party>,
    /// The hints that cannot be followed.
    pub(super) holes: Vec<Hole>,
}

impl Plan {
    /// It is empty unless outbox routing is on, and the request names no sources.
    pub(super) fn new(setup: &Setup, query: &Query) -> Self {
        let is_routed = setup.provider_settings.nip65.is_some() && !query.context.names_sources();
        let (mut hints, mut holes) = (Vec::new(), Vec::new());
        if !query.context.names_sources() {
            for hint in &query.hints {
                if is_routed && let Some(url) = normalise(hint.as_str()) {
                    hints.push(Party::Hint(url.into()));
                } else if setup.configured_at(hint).is_none() {
                    holes.push(Hole::new(HoleCause::NotAllowed, Some(hint)));
                }
            }
        }
        let parties_of = |filter: &Filter| {
            let mut parties = if query.is_for_hints { Vec::new() } else { Party::all_of(filter) };
            if filter.search.is_none() {
                parties.extend(hints.iter().cloned());
            }
            parties.into_iter().collect()
        };
        let by_filter =
            if is_routed { query.filters.iter().map(parties_of).collect() } else { Vec::new() };
        Self { parties: by_filter.iter().flatten().cloned().collect(), by_filter, holes }
    }

    /// What a relay is asked that serves the parties for which this holds.
    pub(super) fn pieces(&self, is_here: impl Fn(&Party) -> bool) -> BTreeSet<Piece> {
        let mut pieces = BTreeSet::new();
        for (at, parties) in self.by_filter.iter().enumerate() {
            let keys = Vec::from_iter(parties.iter().filter(|it| is_here(it)).map(Party::key));
            if keys.contains(&None) {
                pieces.insert((at, None));
            } else {
                pieces.extend(keys.into_iter().map(|key| (at, key)));
            }
        }
        pieces
    }

    /// Whether a filter is read at its authors' relays.
    pub(super) fn goes_by_author(&self, filter: usize) -> bool {
        matches!(self.by_filter.get(filter).and_then(|it| it.first()), Some(Party::Author(_)))
    }
}

/// The filters that ask for these pieces, each with its place in the request.
pub(super) fn filters_for(filters: &[Filter], pieces: &BTreeSet<Piece>) -> Vec<(usize, Filter)> {
    let part = |(at, filter): (usize, &Filter)| {
        let mut keys = pieces.range((at, None)..(at + 1, None)).map(|(_, key)| *key).peekable();
        Some(match keys.peek()? {
            None => (at, filter.clone()),
            Some(_) => (at, Party::narrow(filter, keys.flatten())),
        })
    };
    filters.iter().enumerate().filter_map(part).collect()
}

/// The sources that a request names, and that it cannot use in any of these roles.
pub(super) fn unknown_sources(setup: &Setup, context: &Context, roles: &[Role]) -> Vec<Hole> {
    let named = context.source.iter().chain(context.sources.iter().flatten());
    let unknown =
        named.filter(|source| !roles.iter().any(|role| setup.uses_for(**source, *role, context)));
    unknown.map(|source| Hole::new(HoleCause::UnknownSource(*source), None)).collect()
}
