//! Testing a policy, and tracing a node of one's own.

use nostr_sansio::mesh::{Input, Mesh, Verdict};
use nostr_sansio::sim::{
    Effect, Error, Node, Publication, Recorder, Scenario, Simulation, Violation, Workload,
};
use nostr_sansio::trace::Trace;
use nostr_sansio::{Filter, Instant, Kind, Now, Seed, VerifiedEvent};

use common::{EPOCH, event};

/// Drops reactions.
struct Picky(Box<dyn Node>);

impl Node for Picky {
    fn handle(&mut self, now: Now, input: Input, out: &mut Vec<Effect>) {
        let mut effects = Vec::new();
        self.0.handle(now, input, &mut effects);
        for effect in effects {
            let Effect::Admit(request, _, json) = effect else {
                out.push(effect);
                continue;
            };
            let verdict = match VerifiedEvent::from_json(json) {
                Ok(event) if event.kind() == Kind::Reaction => Verdict::Dismissed,
                checked => checked.into(),
            };
            self.handle(now, Input::Verdict { request, verdict }, out);
        }
    }

    fn next_deadline(&self) -> Option<Instant> {
        self.0.next_deadline()
    }
}

fn scenario() -> Scenario {
    let mut scenario = Scenario::default();
    let publication = |kind| Publication {
        at: std::time::Duration::from_secs(2),
        node: Some(0),
        event: event(0, kind, EPOCH, &[], ""),
    };
    (scenario.nodes, scenario.degree) = (10, 3);
    scenario.workload = Workload::Script([1, 7].map(publication).into());
    scenario
}

#[test]
fn a_scenario_says_what_a_policy_should_drop() {
    let run = |scenario: &Scenario| {
        Simulation::new(scenario)
            .with_nodes(|setup| Ok(Box::new(Picky(setup.into_delegating_node()?))))
            .run()
    };
    let mut scenario = scenario();
    assert_eq!(run(&scenario).unwrap().delivery, 0.5);
    scenario.dropped = vec![Filter::new().kind(Kind::Reaction)];
    assert_eq!(run(&scenario).unwrap().delivery, 1.0);
    let Err(Error::Failed(failure)) = Simulation::new(&scenario).run() else { panic!() };
    assert!(matches!(failure.violation, Violation::UndroppedDelivery(_)));
}

/// Listens, and never answers.
struct Recorded(Mesh, Recorder);

impl Node for Recorded {
    fn handle(&mut self, now: Now, input: Input, _: &mut Vec<Effect>) {
        self.1.handle(&mut self.0, now, input, &mut Vec::new());
    }
}

#[test]
fn a_node_of_ones_own_is_traced() {
    let (scenario, mut text) = (scenario(), String::new());
    let simulation = Simulation::new(&scenario).with_trace(7, &mut text).with_nodes(|setup| {
        let (recorder, seed) = (setup.recorder(), Seed::insecure(setup.seed));
        recorder.start::<Mesh>(&setup.config, seed);
        Ok(Box::new(Recorded(Mesh::new(setup.config, seed)?, recorder)))
    });
    simulation.run().unwrap();
    let trace = Trace::<Mesh>::open(text.as_bytes()).unwrap();
    let mut mesh = trace.start().unwrap();
    let steps = trace.steps().map(|step| step.unwrap().replay(&mut mesh, &mut Vec::new()).unwrap());
    assert!(steps.count() >= 3);
}
