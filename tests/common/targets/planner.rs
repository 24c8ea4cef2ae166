//! The planner: a plan keeps within the connections, asks a relay for just those who write there, and
//! accounts for every author.

use std::collections::{BTreeMap, BTreeSet};

use arbitrary::{Result, Unstructured};
use nostr_sansio::nip65::{Config, Input, Outcome, Party, Plan, Planner, RelayList};
use nostr_sansio::{Now, RelayUrl};

use super::rig::{Model, Rig, Step};

#[derive(Default)]
pub struct Planning {
    lists: BTreeMap<Party, RelayList>,
    configured: BTreeSet<RelayUrl>,
    /// Those that have failed, and have not answered since.
    failed: BTreeSet<RelayUrl>,
}

impl Model for Planning {
    type Machine = Planner;
    const TICK: Input = Input::Tick;

    fn config(u: &mut Unstructured<'_>) -> Result<Config> {
        let mut config = Config::default();
        (config.max_connections, config.max_relays_per_list) = (u.int_in_range(1..=5)?, 3);
        (config.max_authors, config.max_tagged) = (5, 1);
        Ok(config)
    }

    fn aim(&mut self, _: &mut Unstructured<'_>, _: Now, input: Input) -> Result<Input> {
        Ok(input)
    }

    fn check(&mut self, planner: &Planner, step: &Step<'_, Self>) {
        let config = planner.config();
        match step.input.clone() {
            Input::Follow { authors } => {
                let list = |author: Party| {
                    (author.clone(), self.lists.get(&author).cloned().unwrap_or_default())
                };
                self.lists = authors.into_iter().take(config.max_authors).map(list).collect();
            }
            Input::List { author, mut list } => {
                list.write.truncate(config.max_relays_per_list);
                self.lists.entry(author).and_modify(|known| *known = list);
            }
            Input::Configured { relays } => self.configured = relays.into_iter().collect(),
            Input::Asked { relay, outcome: Outcome::Failed } => _ = self.failed.insert(relay),
            Input::Asked { relay, .. } => _ = self.failed.remove(&relay),
            _ => {}
        }
        step.actions.iter().for_each(|plan| assert_eq!(Some(plan), planner.plan()));
        planner.plan().into_iter().for_each(|plan| self.check_plan(config, plan));
    }

    fn finish(rig: &mut Rig<Self>) {
        rig.send(Input::Follow { authors: BTreeSet::new() });
        rig.send(Input::Configured { relays: vec![] });
        if rig.settle() {
            assert_eq!(rig.machine.retained_state(), Default::default());
        }
    }
}

impl Planning {
    fn check_plan(&self, config: &Config, plan: &Plan) {
        let dialled = plan.relays.keys().filter(|relay| !self.configured.contains(relay)).count();
        let room = config.max_connections.saturating_sub(self.configured.len());
        assert!(dialled <= room);
        for (relay, authors) in &plan.relays {
            assert!(authors.iter().all(|author| self.lists[author].write.contains(relay)));
        }
        for (author, RelayList { write, has_unusable, .. }) in &self.lists {
            let is_unlisted = write.is_empty() && !has_unusable;
            let copies = plan.relays.values().filter(|authors| authors.contains(author)).count();
            let used = plan.relays.keys().filter(|relay| write.contains(relay)).count();
            assert!(copies == used && plan.unlisted.contains(author) == is_unlisted);
            assert!(copies > 0 || is_unlisted || plan.uncovered.contains(author));
            let has_a_sound_relay = write.iter().any(|relay| !self.failed.contains(relay));
            assert!(!plan.uncovered.contains(author) || !has_a_sound_relay || dialled == room);
        }
    }
}
