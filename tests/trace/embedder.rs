//! A machine that is not ours.

use std::collections::BTreeMap;
use std::error::Error;
use std::panic::{AssertUnwindSafe, catch_unwind};

use nostr_sansio::trace::{self, Trace, TraceError, Traceable};
use nostr_sansio::{Instant, Machine, Now, Seed};
use serde::{Deserialize, Serialize};

use crate::scenes::Recording;
use common::at_ms;
use step::replay::replay;

struct Divider(f64);

#[derive(Serialize, Deserialize)]
enum Input {
    By(f64),
    ByAll(BTreeMap<(u8, u8), f64>),
}

impl Machine for Divider {
    type Input = Input;
    type Action = f64;

    fn handle_input_into(&mut self, _: Now, input: Input, out: &mut Vec<f64>) {
        let divisor = match input {
            Input::By(divisor) => divisor,
            Input::ByAll(divisors) => divisors.values().product(),
        };
        assert!(divisor != 0.0, "division by zero");
        self.0 /= divisor;
        out.push(self.0);
    }

    fn next_deadline(&self) -> Option<Instant> {
        None
    }
}

impl Traceable for Divider {
    const NAME: &'static str = "divider";
    type Config = f64;
    type State = f64;

    fn build(start: f64, _: Seed) -> Result<Self, Box<dyn Error + Send + Sync>> {
        Ok(Self(start))
    }

    fn state(&self) -> f64 {
        self.0
    }
}

#[test]
fn floats_replay_to_the_last_bit() {
    let mut divider = Recording::<Divider>::new(1.0 / 3.0);
    (1..500).for_each(|n| drop(divider.input(Input::By(f64::from(n).sqrt() / 13.0))));
    let replayed = Trace::<Divider>::open(divider.text.as_bytes()).unwrap().replay().unwrap();
    assert_eq!(replayed.0.to_bits(), divider.machine.0.to_bits());
}

#[test]
fn a_trace_ends_with_the_input_that_crashed_the_machine() {
    let mut divider = Recording::<Divider>::new(8.0);
    divider.input(Input::By(2.0));
    assert!(catch_unwind(AssertUnwindSafe(|| divider.input(Input::By(0.0)))).is_err());

    let timeline = replay::<Divider>(divider.text.as_bytes()).unwrap();
    assert_eq!(timeline.steps[0].changes[0].to, "4.0");
    assert_eq!(timeline.steps[1].input.line(), "By 0.0");
    let notes = [
        "step 2 panics: division by zero",
        "from step 2 on it is shown as recorded, with no replay",
        "no outcome was recorded for 1 step",
    ];
    assert_eq!(timeline.summary[1..], notes);
}

#[test]
fn the_steps_after_one_at_which_only_the_replay_panics_are_shown_as_recorded() {
    let mut divider = Recording::<Divider>::new(8.0);
    for divisor in [2.0, 5.0, 4.0] {
        divider.input(Input::By(divisor));
    }
    let timeline = replay::<Divider>(divider.text.replace("5.0", "0.0").as_bytes()).unwrap();
    let shown = timeline.steps.iter().map(|step| (step.actions[0].line(), step.is_as_recorded));
    let expected = [("value 4.0", false), ("value 0.8", true), ("value 0.2", true)];
    assert_eq!(Vec::from_iter(shown), expected.map(|(line, flag)| (line.to_owned(), flag)));
}

#[test]
fn an_input_that_json_cannot_hold_is_still_handled() {
    let (input, mut out) = (Input::ByAll([((1, 2), 4.0)].into()), Vec::new());
    let result =
        trace::record(&mut Divider(8.0), at_ms(0), input, &mut out, |line| panic!("{line}"));
    assert!(matches!(result, Err(TraceError::Unwritable(_))));
    assert_eq!(out, [2.0]);
}
