//! The event store and the subscription index, each against a list that is scanned.

use std::collections::BTreeMap;

use arbitrary::{Result, Unstructured};
use nostr_sansio::filter::{CompiledFilter, SubscriptionLimits, SubscriptionStore};
use nostr_sansio::store::{Config, EventStore};
use nostr_sansio::{Filter, PeerId, Seed, SubscriptionId, Timestamp, VerifiedEvent};

use super::events::has_empty_list;
use super::universe;
use crate::EPOCH;
use crate::naive::{self, Model, UNIVERSE, VERIFIED};

pub fn store(u: &mut Unstructured<'_>) -> Result<()> {
    let mut bound =
        || Ok((*u.choose(&[3, 1, 12, usize::MAX])?, *u.choose(&[usize::MAX, 1_000, 4_000])?));
    let mut model = Model::new([bound()?, bound()?, bound()?]);
    let mut config = Config::default();
    model.configure(&mut config);
    // The model takes any date, even when the clock has jumped to 1970.
    config.future_tolerance = std::time::Duration::MAX;
    let (mut store, mut now) = (EventStore::new(config, Seed::insecure(1)).unwrap(), EPOCH);
    while !u.is_empty() {
        let (n, time) = (u.choose_index(UNIVERSE.len())?, Timestamp::from_secs(now));
        match u.int_in_range(0..=15)? {
            0..=9 => {
                assert_eq!(
                    store.insert_marked(time, VERIFIED[n].clone(), naive::mark(&UNIVERSE[n])),
                    model.insert(now, &UNIVERSE[n])
                );
            }
            10 => {
                let at = model.held.iter().position(|held| held.id == UNIVERSE[n].id);
                let removed = store.remove(&UNIVERSE[n].id).map(|event| event.id());
                assert_eq!(removed, at.map(|at| model.held.remove(at).id));
            }
            11 => {
                now = *u.choose(&[now.saturating_add(5), EPOCH + 9, EPOCH, 0, u64::MAX])?;
                // Before an insert sweeps out what has just expired.
                compare(&store, &model, now, vec![Filter::new()], None);
            }
            _ => {
                let filters = universe::filters(u)?.into_iter().map(with_known_ids).collect();
                compare(
                    &store,
                    &model,
                    now,
                    filters,
                    u.arbitrary::<Option<u8>>()?.map(usize::from),
                );
            }
        }
        store.check_invariants();
    }
    compare(&store, &model, now, vec![Filter::new()], None);
    Ok(())
}

fn with_known_ids(mut filter: Filter) -> Filter {
    let known = |byte: u8| UNIVERSE[usize::from(byte) % UNIVERSE.len()].id;
    filter.ids = filter.ids.map(|ids| ids.iter().map(|id| known(id.as_bytes()[0])).collect());
    filter
}

fn compare(
    store: &EventStore,
    model: &Model,
    now: u64,
    mut filters: Vec<Filter>,
    limit: Option<usize>,
) {
    let answer = store.query(Timestamp::from_secs(now), &filters, limit);
    let mut current = model.held.clone();
    current.retain(|event| !naive::is_expired(event, now));
    filters.retain(|filter| !has_empty_list(filter));
    let found: Vec<_> = answer.events.iter().map(VerifiedEvent::id).collect();
    let expected: Vec<_> = naive::scan(&current, &filters, limit).iter().map(|e| e.id).collect();
    assert_eq!(found, expected);
    model.check_claim(now, &filters, limit, answer.is_complete);
}

type Subscriptions = BTreeMap<(PeerId, SubscriptionId), Vec<Filter>>;

pub fn subscriptions(u: &mut Unstructured<'_>) -> Result<()> {
    let mut limits = SubscriptionLimits::default();
    limits.max_subscriptions_per_peer = 2;
    (limits.max_filters_per_subscription, limits.max_id_bytes) = (2, 1);
    limits.max_cost_per_peer = *u.choose(&[16, 3_000, usize::MAX])?;
    let mut index = SubscriptionStore::new(MAX_PEERS, limits.clone(), Seed::insecure(1)).unwrap();
    let mut model = Subscriptions::new();
    while !u.is_empty() {
        let (peer, id) = (u.arbitrary()?, SubscriptionId::new(*u.choose(&["a", "b", "", "long"])?));
        match u.int_in_range(0..=7)? {
            0..=3 => {
                let (filters, mut next) = (universe::filters(u)?, model.clone());
                let is_open = index.subscribe(peer, id.clone(), &filters).is_ok();
                next.insert((peer, id), filters);
                assert_eq!(is_open, fits(&next, &limits));
                model = if is_open { next } else { model };
            }
            4 => assert_eq!(index.unsubscribe(peer, &id), model.remove(&(peer, id)).is_some()),
            5 => {
                index.remove_peer(peer);
                model.retain(|key, _| key.0 != peer);
            }
            _ => {
                let event = u.arbitrary()?;
                let matching = model.iter().filter(|(_, f)| universe::matches_any(*f, &event));
                let expected: Vec<_> = matching.map(|((peer, id), _)| (*peer, id)).collect();
                assert_eq!(index.matches(&event), expected);
                let of_peer = expected.iter().filter(|found| found.0 == peer).map(|found| found.1);
                assert!(index.peer_matches(peer, &event).eq(of_peer));
            }
        }
        let (stats, filters) = (index.stats(), || model.values().flatten());
        let expected = (model.len(), filters().count(), filters().map(cost).sum());
        assert_eq!((stats.subscriptions, stats.filters, stats.cost), expected);
    }
    Ok(())
}

fn cost(filter: &Filter) -> usize {
    CompiledFilter::new(filter).cost()
}

const MAX_PEERS: usize = 3;

fn fits(model: &Subscriptions, limits: &SubscriptionLimits) -> bool {
    let all = Vec::from_iter(model);
    let peers = || all.chunk_by(|a, b| a.0.0 == b.0.0);
    peers().count() <= MAX_PEERS
        && peers().all(|own| {
            own.len() <= limits.max_subscriptions_per_peer
                && own.iter().flat_map(|s| s.1).map(cost).sum::<usize>() <= limits.max_cost_per_peer
        })
        && model.iter().all(|((_, id), filters)| {
            id.as_str().len() <= limits.max_id_bytes
                && filters.len() <= limits.max_filters_per_subscription
        })
}
