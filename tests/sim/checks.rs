//! Each check catches a node that was built to break its rule.

use std::time::Duration;

use nostr_sansio::mesh::{Input, Mesh};
use nostr_sansio::sim::{
    Effect, Error, Failure, Gauge, Node, Partition, Publication, Report, Scenario, Setup,
    Simulation, Violation, Workload,
};
use nostr_sansio::trace::Trace;
use nostr_sansio::{Instant, Now};

use crate::{from_first_node, line};

#[derive(Clone, Copy, PartialEq)]
enum Bug {
    DeliversTwice,
    AltersEvents,
    SendsGarbage,
    Hoards,
    Spins,
    Panics,
    NeverServes,
}

struct Buggy(Box<dyn Node>, Bug);

impl Node for Buggy {
    fn handle(&mut self, now: Now, input: Input, out: &mut Vec<Effect>) {
        self.0.handle(now, input, out);
        for effect in std::mem::take(out) {
            match (self.1, effect) {
                (Bug::DeliversTwice, effect @ Effect::Deliver(_)) => {
                    out.extend([effect.clone(), effect]);
                }
                (Bug::AltersEvents, Effect::Deliver(json)) => {
                    out.push(Effect::Deliver(json.replace("..", ".!")));
                }
                (Bug::Panics, Effect::Deliver(_)) => panic!("a bug"),
                (Bug::SendsGarbage, Effect::Send(link, _)) => {
                    out.push(Effect::Send(link, "?".into()))
                }
                (Bug::NeverServes, Effect::Send(_, record)) if record.starts_with(b"[\"EVENT") => {}
                (_, effect) => out.push(effect),
            }
        }
    }

    fn next_deadline(&self) -> Option<Instant> {
        if self.1 == Bug::Spins { Some(Instant::ZERO) } else { self.0.next_deadline() }
    }

    fn keeps_its_offers(&self) -> bool {
        self.0.keeps_its_offers()
    }

    fn gauges(&self, out: &mut Vec<Gauge>) {
        out.push(Gauge { name: "things", size: 3 + usize::from(self.1 == Bug::Hoards), limit: 3 });
    }
}

/// A run in which node 1 has the bug.
fn with_bug(scenario: &Scenario, bug: Bug) -> Simulation<'_> {
    Simulation::new(scenario).with_nodes(move |setup: Setup| match setup.node {
        1 => Ok(Box::new(Buggy(setup.into_node()?, bug)) as Box<dyn Node>),
        _ => setup.into_node(),
    })
}

fn failure(outcome: Result<Report, Error>) -> Failure {
    match outcome {
        Err(Error::Failed(failure)) => failure,
        other => panic!("{other:?}"),
    }
}

fn violation(bug: Bug) -> (usize, Violation) {
    let failure = failure(with_bug(&line(2), bug).run());
    (failure.node, failure.violation)
}

#[test]
fn a_delivery_has_to_be_new_and_to_verify() {
    let id = common::sized_note(0, 500).id();
    assert_eq!(violation(Bug::DeliversTwice), (1, Violation::RepeatedDelivery(id)));
    assert!(matches!(violation(Bug::AltersEvents), (1, Violation::UnverifiedDelivery(_))));
}

#[test]
fn a_table_has_to_stay_within_its_limit_and_a_deadline_to_move() {
    let gauge = Gauge { name: "things", size: 4, limit: 3 };
    assert_eq!(violation(Bug::Hoards), (1, Violation::BoundExceeded(gauge)));
    assert_eq!(violation(Bug::Spins), (1, Violation::StuckDeadline));
}

#[test]
fn a_charge_against_an_honest_node_fails_the_run_or_is_counted() {
    assert!(matches!(violation(Bug::SendsGarbage), (0, Violation::FalseCharge(1, _))));
    let mut scenario = line(2);
    scenario.allow_false_charges = true;
    assert_eq!(with_bug(&scenario, Bug::SendsGarbage).run().unwrap().false_charges, 1);
}

#[test]
fn an_unserved_offer_fails_the_run_unless_its_link_was_at_fault() {
    let mut scenario = line(2);
    let publication = Publication { node: Some(1), ..from_first_node(0, 500) };
    scenario.workload = Workload::Script(vec![publication]);
    let failure = failure(with_bug(&scenario, Bug::NeverServes).run());
    assert!(matches!((failure.node, failure.violation), (0, Violation::FalseCharge(1, _))));

    let (at, lasts) = (Duration::from_millis(200), Duration::from_millis(1));
    scenario.partitions = vec![Partition { at, lasts, share: 0.5 }];
    let report = with_bug(&scenario, Bug::NeverServes).run().unwrap();
    assert_eq!((report.reach, report.honest_unserved, report.false_charges), (0.0, 1, 0));
}

#[test]
fn a_failure_names_its_seed_and_leaves_a_trace_that_replays() {
    let (mut scenario, mut trace) = (line(2), String::new());
    scenario.seed = 77;
    let failure = failure(with_bug(&scenario, Bug::Panics).with_trace(1, &mut trace).run());
    assert_eq!(failure.to_string(), "seed 77: at 1.15s, node 1 panicked: a bug");
    let replayed = Trace::<Mesh>::open(trace.as_bytes()).unwrap().replay().unwrap();
    assert_eq!(replayed.retained_state().cached_events, 1);
}
