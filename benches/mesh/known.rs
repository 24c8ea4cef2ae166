//! A new event from a known author, in the mesh alone and through a provider with its store.

use std::time::Duration;

use nostr_sansio::mesh::Config;
use nostr_sansio::provider::{self, Input, Provider};
use nostr_sansio::router::Query;
use nostr_sansio::{Filter, Machine, RequestId, Seed, VerifiedEvent};

use crate::{BATCH, BATCHES, print_ratio, time};
use common::mesh_rig::{Rig, Subject, Traffic, Wire};
use common::{EPOCH, at_ms, event};

const AUTHORS: u64 = 200;

pub fn measure() {
    let mut mesh = Rig::new(Wire::Compact, Config::default(), 8, 8).filled();
    print_ratio("known author", ratios(&mut mesh));

    let mut config = provider::Config::default();
    config.mesh = Some(Config::default());
    let provider = Provider::new(config, Seed::insecure(1)).unwrap();
    let mut rig =
        Rig::around(provider, Wire::Compact, 8, 8).filled_to(Config::default().max_delivered_ids);
    let (request, query) = (RequestId(1), Query::new([Filter::new()]));
    _ = rig.mesh.handle_input(at_ms(1_000), Input::Subscribe { request, query });
    print_ratio("known author, through a provider", ratios(&mut rig));
    // The store also has what the subscription found in the mesh's cache.
    let store = rig.mesh.store().unwrap();
    assert!((0..101 * BATCHES * BATCH).all(|n| store.get(EPOCH.into(), &note(n).id()).is_some()));
}

fn note(n: u64) -> VerifiedEvent {
    event(n % AUTHORS, 1, EPOCH, &[], &format!("{n:>158}"))
}

fn ratios<M: Subject>(rig: &mut Rig<M>) -> Vec<f64> {
    let mut notes = (0..).map(note);
    let mut round = || {
        let (mut bare, mut new) = (Duration::ZERO, Duration::ZERO);
        for _ in 0..BATCHES {
            let notes = notes.by_ref().take(BATCH as usize);
            let batch = Vec::from_iter(notes.map(|note| Traffic::new(Wire::Compact, note)));
            bare += time(&batch, Traffic::check_signature);
            new += time(&batch, |traffic| rig.take_in(traffic));
            rig.settle(&batch);
        }
        new.div_duration_f64(bare)
    };
    (0..101).map(|_| round()).collect()
}
