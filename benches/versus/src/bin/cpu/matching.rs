//! Matching one event against 10,000 peers' subscriptions.
//!
//! Each peer follows 300 of 50,000 authors in three kinds, its own mentions, and 5 of 2,000 topics.
//! Each event is by one of those authors, mentions one peer and has two topics.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use nostr_pubsub::{PubsubPeerSubscriptionStore, PubsubSubscriptionLimits, SourceId};
use nostr_sansio::filter::{SubscriptionLimits, SubscriptionStore};
use nostr_sansio::{Filter, Kind, PeerId, Seed, SubscriptionId};
use nostr44::JsonUtil;

use crate::meter::{Goal, Meter, Table};
use crate::theirs::convert;
use common::mesh_rig::{Traffic, Wire};
use common::{EPOCH, event, public_key};

const PEERS: u64 = 10_000;
const AUTHORS: u64 = 50_000;
const TOPICS: u64 = 2_000;
const EVENTS_PER_ROUND: u64 = 10;

fn pick(what: &str, who: u64, nth: u64, among: u64) -> u64 {
    BuildHasherDefault::<DefaultHasher>::default().hash_one((what, who, nth)) % among
}

pub fn run(table: &mut Table, rounds: u64) {
    let keys = Vec::from_iter((0..AUTHORS).map(public_key));
    let topic = |what, who, nth| format!("topic{}", pick(what, who, nth, TOPICS));
    let limits = SubscriptionLimits::default();
    let mut ours = SubscriptionStore::new(PEERS as usize, limits, Seed::insecure(1)).unwrap();
    let limits = PubsubSubscriptionLimits { max_peers: PEERS as usize, ..Default::default() };
    let mut theirs = PubsubPeerSubscriptionStore::new(limits);
    for peer in 0..PEERS {
        let followed = (0..300).map(|nth| keys[pick("follows", peer, nth, AUTHORS) as usize]);
        let filters = [
            Filter::new().authors(followed).kinds([1, 6, 7].map(Kind::from_u16)),
            Filter::new().pubkey(keys[peer as usize]),
            Filter::new().hashtags((0..5).map(|nth| topic("likes", peer, nth))),
        ];
        ours.subscribe(PeerId(peer), SubscriptionId::new("feed"), &filters).unwrap();
        let filters = filters.map(|filter| nostr44::Filter::from_json(filter.as_json()).unwrap());
        theirs.upsert_filters(SourceId::new(peer.to_string()), "feed", filters.into()).unwrap();
    }

    let mut meter = Meter::default();
    for round in 0..rounds {
        let note = |n| {
            let mention = keys[pick("mentions", n, 0, PEERS) as usize].to_hex();
            let tags: [&[&str]; 3] =
                [&["p", &mention], &["t", &topic("about", n, 0)], &["t", &topic("about", n, 1)]];
            Traffic::new(
                Wire::Envelope,
                event(pick("by", n, 0, AUTHORS), 1, EPOCH, &tags, "a note"),
            )
        };
        let batch =
            Vec::from_iter((round * EVENTS_PER_ROUND..).take(EVENTS_PER_ROUND as usize).map(note));
        let converted = Vec::from_iter(batch.iter().map(|traffic| convert(&traffic.event)));
        let (mut we_found, mut they_found) = (0, 0);
        meter.floor(&batch);
        meter.ours(&batch, |traffic| we_found += ours.matches(&traffic.event).len());
        meter.theirs(&converted, |event| they_found += theirs.interested_peers(event).len());
        meter.end_round();
        assert_eq!(we_found, they_found);
    }
    table.row("match one event against 10,000 peers", &meter, Goal::TimesFaster(500.0));
}
