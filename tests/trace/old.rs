//! Traces that today's machines cannot replay, as a later release finds today's.

use std::fs;

use crate::network::Chain;
use crate::scenes::{self, hostile_event};
use common::note;
use common::stepper::{Run, run, step};

/// How many inputs and actions were shown.
fn items(run: &Run) -> usize {
    run.out.lines().filter(|it| it.starts_with("  in ") || it.starts_with("  out ")).count()
}

#[test]
fn from_an_input_whose_variant_is_gone_every_step_is_shown_as_recorded() {
    let text = scenes::mesh().text.replace("\"tick\"", "\"tock\"");
    let run = step(&text, "");
    assert_eq!((run.status, run.steps()), (3, Vec::from_iter(1..=14)));
    let id = &hostile_event().id().to_hex()[..8];
    run.assert_shows(&[
        "\nstep 7 cannot be replayed: unknown variant `tock`",
        "\nfrom step 7 on it is shown as recorded, with no replay\n",
        "\nstep 6 at 0.006000 s\n",
        &format!("s, as recorded\n  in    tock\n  out   timed_out [peer 1] {id}\n"),
    ]);
    assert_eq!(run.out.matches(", as recorded\n").count(), 8);
    assert!(run.errors.starts_with("error: step 7 cannot be replayed"), "{}", run.errors);
    assert_eq!(items(&run), items(&step(scenes::mesh().text, "")));

    step(&text, "goto 6\nstate").assert_shows(&["  waiting_offers 1\n"]);
    step(&text, "goto 9\nstate").assert_shows(&["  waiting_offers unknown\n"]);
    let why = step(&text, format!("why {id}"));
    why.assert_shows(&["timed out: peer 1 (step 7)", "delivered: peer 3 (step 10)"]);
}

#[test]
fn a_trace_whose_machine_cannot_be_built_is_shown_as_recorded() {
    let text = scenes::mesh().text;
    let all = items(&step(&text, ""));
    for (old, new, reason) in [
        (r#""machine":"mesh""#, r#""machine":"toaster""#, "step lacks that machine"),
        (r#""upgrade":false"#, r#""upgrade":"always""#, "its header cannot be read: invalid type"),
        (r#""max_peers":"#, r#""max_peers":0,"was":"#, "the recorded config is refused"),
    ] {
        let run = step(text.replacen(old, new, 1), "");
        run.assert_shows(&[
            &format!(
                " trace, 14 steps: as recorded, with no replay\nit cannot be replayed: {reason}"
            ),
            &format!("  in    record want [peer 4] {}", &hostile_event().id().to_hex()[..8]),
        ]);
        assert_eq!((run.status, run.steps().len(), items(&run)), (3, 14, all));
    }
}

#[test]
fn where_the_replay_differs_the_story_is_the_recorded_one() {
    // This mesh takes no notes, so its replay asks for none and delivers none.
    let text = scenes::mesh().text.replacen(r#""allowed_kinds":null"#, r#""allowed_kinds":[7]"#, 1);
    let run = step(&text, format!("list\nwhy {}", hostile_event().id()));
    assert_eq!(run.status, 3);
    run.assert_shows(&[
        "\nfrom step 5 on it is shown as recorded, with the state and `now` lines of the replay\n",
        "  now   misbehaved [peer 1]",
        "asked: peer 1 (step 5), peer 2 (step 7), peer 3 (step 9)\n",
        "blamed: peer 2 (step 9)\n",
        "delivered: peer 3 (step 10)\n",
    ]);
}

#[test]
fn a_field_of_an_input_that_is_gone_is_still_shown() {
    let text = scenes::mesh().text.replace(r#""link_down":{"#, r#""link_down":{"cause":"reset","#);
    let run = step(text, "goto end");
    assert_eq!(run.status, 0);
    run.assert_shows(&["cause=reset"]);
}

#[test]
fn links_are_joined_though_the_recording_has_abridged_what_they_sent() {
    let directory = tempfile::tempdir().unwrap();
    // An event's JSON is long enough to be abridged.
    let chain = Chain::new(|configs| configs.iter_mut().for_each(|config| config.upgrade = false));
    let paths = chain.publish(directory.path());
    for path in &paths {
        let text = fs::read_to_string(path).unwrap();
        fs::write(path, text.replacen(r#""machine":"mesh""#, r#""machine":"gone""#, 1)).unwrap();
    }
    let commands = format!("list\nwhy {}", note(1).id());
    let shown = run(&paths.each_ref().map(|path| &**path), commands);
    shown.assert_shows(&["2 links joined", "abridged=", "delivered: peer 1 = b"]);
}
