//! The cases of `docs/joining.md`, on networks that are small enough for every test run.

use nostr_sansio::sim::joining::{Case, Trial};

fn meets_its_goals(case: Case, nodes: usize) {
    let figures = Trial::new(case, nodes, 1).run().unwrap();
    assert!(figures.iter().all(|figure| figure.is_met()), "{case:?}: {figures:#?}");
}

#[test]
fn a_newcomer_soon_receives() {
    meets_its_goals(Case::Join, 10);
}

#[test]
fn the_survivors_of_a_crash_find_each_other() {
    meets_its_goals(Case::Crash { percent: 60 }, 60);
}

#[test]
fn nodes_that_cannot_be_dialled_get_everything() {
    meets_its_goals(Case::Undiallable, 24);
}

#[test]
fn two_halves_that_have_all_their_links_merge() {
    meets_its_goals(Case::Partition, 48);
}

#[test]
fn a_small_network_is_quiet_too() {
    meets_its_goals(Case::Idle, 16);
}

#[test]
fn sybils_get_about_the_share_of_their_groups() {
    let figures = Trial::new(Case::Sybils { groups: 2 }, 20, 1).run().unwrap();
    // They have nine keys in ten, and two of a node's eight places at most.
    assert!((5.0..=25.0).contains(&figures[0].value), "{figures:#?}");
    assert!(figures[1..].iter().all(|figure| figure.is_met()), "{figures:#?}");
}

#[test]
fn the_shortcuts_change_no_figure() {
    for case in [Case::Idle, Case::Join] {
        let mut trial = Trial::new(case, 5, 2);
        let quick = trial.run();
        trial.real_crypto = true;
        assert_eq!(trial.run(), quick);
    }
}
