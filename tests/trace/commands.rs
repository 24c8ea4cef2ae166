//! Moving through a trace with `step`.

use std::path::Path;
use std::process::Stdio;

use crate::scenes::{self, hostile_event};
use common::note;
use common::process::{Process, example};
use common::stepper::{run, step};

fn visits(commands: &str) -> Vec<usize> {
    let run = step(scenes::mesh().text, commands.replace("; ", "\n"));
    assert_eq!((run.status, &*run.errors), (0, ""));
    run.steps()
}

#[test]
fn a_step_shows_its_decoded_input_its_actions_and_what_changed() {
    let id = &hostile_event().id().to_hex()[..8];
    let run = step(scenes::mesh().text, "goto 5\ngoto 11\ngoto 12\nshow");
    run.assert_shows(&[
        "mesh trace, 14 steps: the replay matches\nstep 5 at 0.005000 s\n",
        &format!("  in    record inv [peer 1] {id} bytes=480 hops=8 kind=1 subscriptions=[0]\n"),
        &format!("  out   send want [peer 1] {id}\n  state "),
        "routes 0 -> 1",
        &format!("  in    record want [peer 4] {id}\n  out   send frame [peer 4] {id} (kind 1, "),
        &format!("id: \"{}\"\n", note(1).id()),
    ]);
}

#[test]
fn next_back_and_goto_move_and_stop_at_the_ends() {
    assert_eq!(visits("next; n 2; back; goto 9; b 2"), [1, 2, 3, 2, 9, 8, 7]);
    assert_eq!(visits("back; goto 13; next 5; next; goto 2; back 9; next"), [13, 14, 2, 1, 1]);
    assert_eq!(visits("GOTO end; # a comment; ; quit; back"), [14]);
    assert_eq!(visits(""), Vec::from_iter(1..=14));
}

#[test]
fn breakpoints_stop_on_a_peer_an_event_or_a_kind() {
    assert_eq!(visits("break peer 3; c; c; c; c; reverse"), [3, 8, 9, 10, 9]);
    assert_eq!(visits(&format!("break event {}; continue", note(1).id())), [12]);
    assert_eq!(visits("break action TimedOut; break action deliver; c; c; c"), [7, 10, 14]);
    assert_eq!(visits("break action want; c; c; clear; break input want; c"), [5, 7, 11]);
    assert_eq!(visits("break peer 2; next 9"), [1, 2]);
    let run = step(scenes::mesh().text, "break peer 102\nbreak action timed_out\nbreak");
    run.assert_shows(&["peer 102: 0 steps; this trace has peer 1, peer 2, peer 3, peer 4\n"]);
    assert_eq!(run.out.matches("break on action timed_out: 1 step\n").count(), 2);
}

#[test]
fn state_is_the_same_from_either_direction() {
    let state = |commands: &str| {
        let run = step(scenes::mesh().text, format!("{commands}\nstate"));
        run.out.split_once("state after").unwrap().1.to_owned()
    };
    assert_eq!(state("next 6"), state("goto end\nback 8"));
    assert!(state("goto 6").contains("  cached_events 0\n"));
    assert!(state("goto 6").contains("  waiting_offers 1\n"));
    assert!(state("goto end").contains("  cached_events 2\n"));
}

#[test]
fn a_peers_text_cannot_reach_the_terminal_as_control_characters() {
    let why = format!("why {}", hostile_event().id());
    let run =
        step(scenes::mesh().text, format!("list\ngoto 10\nshow\ngoto 13\nshow\n{why}\n\x1b[2J"));
    run.assert_shows(&[r"\u{1b}[2J\u{9b}\u{202e}\r\n", r"\u001b[2J\u{9b}\u{202e}\r\n"]);
    let is_obeyed = |c: char| c.is_control() && c != '\n' || c == '\u{202e}';
    assert!(!(run.out + &run.errors).contains(is_obeyed));
}

#[test]
fn a_bad_command_is_named_and_the_others_run() {
    let run = step(scenes::mesh().text, b"jump\ngoto 15\nnext -1\nwhy ffff\n\xff\nnext");
    assert_eq!((run.status, run.steps()), (1, vec![1]));
    let expected = [
        "error: `jump` is not a command; `help` lists them",
        "error: there is no step 15: the last is 14",
        "error: `-1` is not a whole number",
        "error: no step of this trace names the event `ffff`",
        "error: `\u{fffd}` is not a command; `help` lists them",
    ];
    assert_eq!(Vec::from_iter(run.errors.lines()), expected);
}

#[test]
fn what_can_be_read_of_a_faulty_trace_is_shown() {
    let text = scenes::mesh().text;
    let cut = step(&text[..text.rfind("link_down").unwrap()], "");
    assert_eq!((cut.status, cut.steps().len()), (0, 13));
    cut.assert_shows(&["its last line was cut off"]);

    let damaged = step(text.replace("\"tick\"", "tick"), "");
    assert_eq!((damaged.status, damaged.steps().len()), (1, 6));
    damaged.assert_shows(&["line 14 of the trace is damaged; the steps before it are shown"]);
    assert!(damaged.errors.starts_with("error: line 14 of the trace is damaged"));

    let differs = step(text.replace("\"timed_out\"", "\"timed_in\""), "");
    assert_eq!((differs.status, differs.steps().len()), (3, 14));
    differs.assert_shows(&["the replay differs\nstep 7 differs", "  FAULT step 7 differs"]);
    differs.assert_shows(&["  out   timed_in [peer 1]", "  now   timed_out [peer 1]"]);
    assert_eq!(differs.out.matches("  now   ").count(), 2);
}

#[test]
fn a_file_that_cannot_be_opened_is_named_with_the_reason() {
    let text = scenes::mesh().text;
    for (run, reason) in [
        (run(&[Path::new("no-such.trace")], ""), "cannot open \"no-such.trace\""),
        (step("hello\n", ""), "not a trace"),
        (step(text.replacen("\"version\":1", "\"version\":2", 1), ""), "format version 2"),
    ] {
        assert_eq!((run.status, &*run.out), (1, ""));
        assert!(run.errors.contains(reason), "{}", run.errors);
    }
}

#[test]
fn text_from_windows_tools_reads_the_same() {
    let utf8 = |text: &str| format!("\u{feff}{}", text.replace('\n', "\r\n"));
    let utf16 = |text| Vec::from_iter(utf8(text).encode_utf16().flat_map(u16::to_le_bytes));
    let (text, commands) = (&*scenes::mesh().text, "goto 9\nnext\n");
    let plain = step(text, commands);
    assert_eq!(plain.steps(), [9, 10]);
    assert_eq!(step(utf8(text), utf8(commands)), plain);
    assert_eq!(step(utf16(text), commands), plain);
}

#[test]
fn a_program_at_the_other_end_of_a_pipe_gets_each_answer_at_once() {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, scenes::mesh().text).unwrap();
    let mut process = Process::spawn(example("step").arg(file.path()));
    let mut commands = process.stdin();
    assert!(process.line().starts_with("mesh trace"));
    std::io::Write::write_all(&mut commands, b"next\n").unwrap();
    assert_eq!(process.line(), "step 1 at 0.001000 s");

    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    let unread = example("step").arg(file.path()).stdin(Stdio::null()).stdout(writer).output();
    assert_eq!(unread.map(|it| (it.status.code(), it.stderr)).unwrap(), (Some(0), vec![]));
}
