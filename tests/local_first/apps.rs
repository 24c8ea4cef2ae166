//! The scenario `apps`. `simulate --scenario apps --seeds 1000` runs many more seeds.

use std::ops::Range;

use nostr_sansio::sim::apps;
use nostr_sansio::sim::clients::Verdict;

fn check(seeds: Range<u64>) -> Verdict {
    let mut all = Verdict::default();
    for seed in seeds {
        let verdict = apps::run(seed);
        assert!(verdict.is_clean(), "seed {seed}: {:#?}", verdict.findings);
        all += verdict;
    }
    assert!(all.claims > 0 && all.publishes > 0);
    all
}

#[test]
fn no_claim_is_false_and_nothing_leaks() {
    check(1..3);
}

/// A clock that is set back before a feed, during a query and before a list is read, a feed of new
/// events with an outage, a gap during a feed's first reading, a listing that is capped within a second,
/// and a timeline that loses authors.
#[test]
#[ignore = "it takes a minute"]
fn seeds_that_have_shown_faults_are_clean() {
    [191, 234, 403, 77, 1_100, 22, 246, 697].into_iter().for_each(|seed| _ = check(seed..seed + 1));
}

#[test]
#[ignore = "it takes a minute"]
fn few_doubts_are_needless() {
    let all = check(3..27);
    assert!(all.needless_doubts * 100 < all.claims, "{all:#?}");
}
