//! Traces, and the parts of one that was capped.

use std::fs;

use nostr_sansio::nip65::Planner;
use nostr_sansio::outbox::Outbox;
use nostr_sansio::relay::client::Client;
use nostr_sansio::replay::ReplayGuard;
use nostr_sansio::trace::{self, Trace, TraceError, Traceable};
use serde_json::{Value, json};

use crate::data::{B9C5FD8, RELEASES, Release, covers};
use common::stepper;

/// For a machine whose settings and inputs are still those of the release. Corrected behaviour may
/// answer an input otherwise.
fn check_traces<M: Traceable>(release: Release) {
    let mut count = 0;
    for file in release.path("traces").read_dir().unwrap() {
        let file = file.unwrap().path();
        let text = fs::read_to_string(&file).unwrap();
        if trace::machine_name(text.as_bytes()).unwrap() != M::NAME {
            continue;
        }
        count += 1;
        let lines = Vec::from_iter(text.lines().map(|line| line.parse::<Value>().unwrap()));
        let config: M::Config = serde_json::from_value(lines[0]["config"].clone()).unwrap();
        assert!(covers(&json!(config), &lines[0]["config"]), "{file:?}: {}", json!(config));

        let trace = Trace::<M>::open(text.as_bytes()).unwrap();
        let mut machine = trace.start().unwrap_or_else(|error| panic!("{file:?}: {error}"));
        let inputs = Vec::from_iter(lines.iter().filter_map(|line| line.get("input")));
        assert_eq!(trace.steps().map(Result::unwrap).count(), inputs.len());
        for (step, recorded) in trace.steps().map(Result::unwrap).zip(&inputs) {
            assert!(covers(&json!(step.input), recorded), "{file:?}: {}", json!(step.input));
            let result = step.replay(&mut machine, &mut Vec::new());
            assert!(matches!(result, Ok(()) | Err(TraceError::Diverged(_))), "{result:?}");
        }
        let shown = stepper::run(&[&file], "");
        assert_eq!(shown.steps(), Vec::from_iter(1..=inputs.len()), "{file:?}: {}", shown.errors);
    }
    assert_ne!(count, 0);
}

#[test]
fn traces_of_unchanged_machines_replay_whole() {
    for release in RELEASES {
        check_traces::<ReplayGuard>(release);
        check_traces::<Client>(release);
    }
    check_traces::<Outbox>(B9C5FD8);
    check_traces::<Planner>(B9C5FD8);
}

/// The name of an enum's variant, or of the one that the provider has wrapped in it.
fn variant(value: &Value) -> String {
    match value {
        Value::String(name) => name.clone(),
        Value::Object(tagged) if tagged.len() == 1 => {
            let (name, body) = tagged.iter().next().unwrap();
            let wraps = ["mesh", "client", "server", "source", "outbox"].contains(&&**name);
            if wraps { format!("{name} {}", variant(body)) } else { name.clone() }
        }
        // The planner's action is no enum.
        _ => "value".into(),
    }
}

/// It names none of today's types, so it holds whatever becomes of them.
#[test]
fn step_shows_every_input_and_action_that_a_release_recorded() {
    for file in RELEASES.iter().flat_map(|release| release.path("traces").read_dir().unwrap()) {
        let file = file.unwrap().path();
        let text = fs::read_to_string(&file).unwrap();
        let mut recorded = Vec::new();
        for line in text.lines().skip(1).map(|line| line.parse::<Value>().unwrap()) {
            recorded.extend(line.get("input").map(|input| format!("  in    {} ", variant(input))));
            let actions = line["actions"].as_array().into_iter().flatten();
            recorded.extend(actions.map(|action| format!("  out   {} ", variant(action))));
        }
        // As it is, and as if its first input or its machine were gone.
        let first_gone = text.replacen('\n', "\n{\"at\":0,\"unix\":0,\"input\":\"gone\"}\n", 1);
        let machine_gone = text.replacen(r#""machine":""#, r#""machine":"gone_"#, 1);
        for (text, added) in [(&text, 0), (&first_gone, 1), (&machine_gone, 0)] {
            let run = stepper::step(text, "");
            let is_item = |line: &&str| line.starts_with("  in ") || line.starts_with("  out ");
            let shown = Vec::from_iter(run.out.lines().filter(is_item).skip(added));
            assert_eq!(shown.len(), recorded.len(), "{file:?}: {}", run.errors);
            for (shown, recorded) in shown.iter().zip(&recorded) {
                assert!(format!("{shown} ").starts_with(recorded), "{file:?}: {shown}");
            }
            let says_so = run.status == 3 && run.out.contains("as recorded, with ");
            assert!(run.status == 0 || says_so, "{file:?}: {}", run.errors);
        }
    }
}

#[test]
fn the_parts_of_a_capped_trace_show_every_step_that_they_hold() {
    let shown = stepper::run(&[&B9C5FD8.path("trace-part.jsonl")], "");
    assert_eq!(shown.steps(), [1, 2, 3, 4, 5], "{shown:?}");
    shown.assert_shows(&["5 earlier steps gone", r#""note 6""#, r#""note 10""#]);
}
