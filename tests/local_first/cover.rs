//! How many authors 20 connections reach, beside a greedy cover that knows which relays are dead.

use std::collections::{BTreeMap, BTreeSet};

use nostr_sansio::nip65::{Config, Input, Outcome, Plan, Planner, RelayList};
use nostr_sansio::{Machine, PublicKey, RelayUrl, Seed};
use proptest::prelude::RngExt;
use proptest::test_runner::{RngAlgorithm, TestRng};

use crate::rig::url;
use common::{at_ms, outside};

const RELAYS: usize = 500;
const CONNECTIONS: usize = 20;
/// A dead relay is found out only by `connect_timeout`, which is the worst case.
const FAILS_AFTER_MS: u64 = 10_000;
const ANSWERS_AFTER_MS: u64 = 500;

struct Network {
    urls: Vec<RelayUrl>,
    numbers: BTreeMap<RelayUrl, usize>,
    is_dead: Vec<bool>,
    lists: Vec<BTreeSet<usize>>,
}

impl Network {
    /// Each person lists 1 to 5 relays, of Zipf popularity. A fifth are dead, whatever their rank.
    fn draw(seed: u8, people: usize) -> Self {
        let mut rng = TestRng::from_seed(RngAlgorithm::ChaCha, &[seed; 32]);
        let sums = Vec::from_iter((1..=RELAYS).scan(0.0, |sum, rank| {
            *sum += 1.0 / rank as f64;
            Some(*sum)
        }));
        let mut is_dead = vec![false; RELAYS];
        while is_dead.iter().filter(|is| **is).count() < RELAYS / 5 {
            is_dead[rng.random_range(0..RELAYS)] = true;
        }
        let mut lists = vec![BTreeSet::new(); people];
        for list in &mut lists {
            let length = rng.random_range(1..=5);
            while list.len() < length {
                let point = rng.random_range(0.0..sums[RELAYS - 1]);
                list.insert(sums.partition_point(|sum| *sum < point));
            }
        }
        let urls = Vec::from_iter((0..RELAYS as u64).map(url));
        Self { numbers: urls.iter().cloned().zip(0..).collect(), urls, is_dead, lists }
    }

    fn reach_of_the_oracle(&self, follows: &[usize]) -> usize {
        let mut left = follows.to_vec();
        for _ in 0..CONNECTIONS {
            let mut gains = [0; RELAYS];
            left.iter()
                .flat_map(|&author| &self.lists[author])
                .for_each(|&relay| gains[relay] += 1);
            let live = (0..RELAYS).filter(|&relay| !self.is_dead[relay]);
            let best = live.max_by_key(|&relay| gains[relay]).unwrap();
            left.retain(|&author| !self.lists[author].contains(&best));
        }
        follows.len() - left.len()
    }

    /// The authors at live relays after a minute, while dead ones are still being tried.
    fn reach_of_the_planner(&self, follows: &[usize], seed: u64) -> usize {
        let mut planner = Planner::new(Config::default(), Seed::insecure(seed)).unwrap();
        let key = |person: usize| {
            PublicKey::from_slice(&person.to_be_bytes().repeat(8)[..32]).unwrap().into()
        };
        _ = planner.handle_input(
            at_ms(0),
            Input::Follow { authors: follows.iter().copied().map(key).collect() },
        );
        for &author in follows {
            let mut list = RelayList::default();
            list.write.extend(self.lists[author].iter().map(|&relay| self.urls[relay].clone()));
            _ = planner.handle_input(at_ms(0), Input::List { author: key(author), list });
        }
        let (mut plan, mut answers) = (Plan::default(), BTreeSet::<(u64, RelayUrl)>::new());
        loop {
            let tick =
                planner.next_deadline().map_or(u64::MAX, |at| at.as_micros().div_ceil(1_000));
            let ms = answers.first().map_or(tick, |(at, _)| tick.min(*at));
            if ms > 60_000 {
                break;
            }
            let input = match (ms < tick).then(|| answers.pop_first()).flatten() {
                Some((_, relay)) if self.is_dead[self.numbers[&relay]] => {
                    Input::Asked { relay, outcome: Outcome::Failed }
                }
                Some((_, relay)) => Input::Asked { relay, outcome: Outcome::Delivered },
                None => Input::Tick,
            };
            for next in planner.handle_input(at_ms(ms), input) {
                assert!(next.relays.len() <= CONNECTIONS);
                answers.retain(|(_, relay)| next.relays.contains_key(relay));
                for relay in next.relays.keys().filter(|relay| !plan.relays.contains_key(relay)) {
                    let wait = if self.is_dead[self.numbers[relay]] {
                        FAILS_AFTER_MS
                    } else {
                        ANSWERS_AFTER_MS
                    };
                    answers.insert((ms + wait, relay.clone()));
                }
                plan = next;
            }
        }
        let live = plan.relays.iter().filter(|(relay, _)| !self.is_dead[self.numbers[*relay]]);
        BTreeSet::from_iter(live.flat_map(|(_, authors)| authors)).len()
    }
}

/// Checks the share over all the lists and that of the worst, and prints them.
fn check(seed: u8, follow_lists: &[Vec<usize>]) {
    let network = Network::draw(seed, follow_lists.iter().flatten().max().unwrap() + 1);
    let (mut ours, mut best, mut worst) = (0, 0, 1.0_f64);
    for (number, follows) in (0..).zip(follow_lists) {
        let (reached, oracle) =
            (network.reach_of_the_planner(follows, number), network.reach_of_the_oracle(follows));
        (ours, best) = (ours + reached, best + oracle);
        worst = worst.min(reached as f64 / oracle as f64);
    }
    let (share, lists) = (ours as f64 / best as f64, follow_lists.len());
    println!(
        "seed {seed}, {lists} lists: {ours} of {best} authors, {share:.4}; the worst list {worst:.4}"
    );
    assert!(share >= 0.95, "{share}");
}

#[test]
fn twenty_connections_reach_nearly_all_whom_an_oracle_would() {
    check(1, &[Vec::from_iter(0..50), Vec::from_iter(50..350), Vec::from_iter(350..1_350)]);
}

#[test]
#[ignore = "needs the outside data"]
fn twenty_connections_reach_nearly_all_whom_an_oracle_would_in_the_outside_data() {
    let lists: BTreeMap<String, BTreeSet<usize>> =
        serde_json::from_str(&outside::text("follows.json")).unwrap();
    check(1, &Vec::from_iter(lists.into_values().map(Vec::from_iter)));
}
