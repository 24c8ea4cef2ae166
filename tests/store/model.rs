//! The store against a list that is scanned.

use nostr_sansio::{Filter, Timestamp};
use proptest::collection::vec;
use proptest::prelude::*;

use crate::store_with;
use common::naive::{self, Model, UNIVERSE, VERIFIED};
use common::{EPOCH, seeded};

fn any_query() -> impl Strategy<Value = (Vec<Filter>, Option<usize>)> {
    (vec(naive::any_filter(), 1..4), proptest::option::weighted(0.3, 0..10_usize))
}

proptest! {
    #![proptest_config(seeded(64))]

    #[test]
    fn the_store_agrees_with_a_scan(
        bounds in proptest::array::uniform3((1..30_usize, 1_000..16_000_usize)),
        rounds in vec((vec(0..UNIVERSE.len(), 0..16), 0..4_u64, any_query()), 1..24),
    ) {
        let (mut model, mut now) = (Model::new(bounds), EPOCH);
        let mut store = store_with(|config| model.configure(config));
        for (inserts, wait, (filters, limit)) in rounds {
            for n in inserts {
                let result = store.insert_marked(Timestamp::from_secs(now), VERIFIED[n].clone(), naive::mark(&UNIVERSE[n]));
                prop_assert_eq!(result, model.insert(now, &UNIVERSE[n]));
            }
            store.check_invariants();
            now += wait;
            let mut current = model.held.clone();
            current.retain(|event| !naive::is_expired(event, now));
            for (filters, limit) in [(filters, limit), (vec![Filter::new()], None)] {
                let answer = store.query(Timestamp::from_secs(now), &filters, limit);
                model.check_claim(now, &filters, limit, answer.is_complete);
                let found = answer.events;
                let expected = naive::scan(&current, &filters, limit);
                prop_assert!(found.iter().map(|e| e.id()).eq(expected.iter().map(|e| e.id)));
            }
        }
    }
}
