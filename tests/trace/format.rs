//! The stored form: what replays, what still opens and what is refused.

use std::fmt::Debug;

use nostr_sansio::mesh::{Dialect, Input, Mesh};
use nostr_sansio::provider::Provider;
use nostr_sansio::relay::{client::Client, server::Server};
use nostr_sansio::replay::ReplayGuard;
use nostr_sansio::trace::{self, Divergence, Trace, TraceError, Traceable};
use nostr_sansio::{Now, RequestId};
use proptest::prelude::*;
use serde_json::{Value, json};

use crate::scenes::{self, Recording};
use common::stepper::step;
use common::{at_ms, seeded, sized_note};

fn replay(text: impl AsRef<[u8]>) -> Result<Mesh, TraceError> {
    Trace::<Mesh>::open(text.as_ref())?.replay()
}

/// The same trace with one setting changed in its header.
fn configured(text: &str, field: &str, value: Value) -> String {
    let (header, steps) = text.split_once('\n').unwrap();
    let mut header: Value = serde_json::from_str(header).unwrap();
    header["config"][field] = value;
    format!("{header}\n{steps}")
}

fn divergence(text: String) -> Divergence {
    match replay(text) {
        Err(TraceError::Diverged(divergence)) => divergence,
        other => panic!("{:?}", other.map(drop)),
    }
}

#[test]
fn every_machine_replays_exactly() {
    fn check<M: Traceable<State: PartialEq + Debug>>(
        Recording { machine, text, .. }: Recording<M>,
    ) {
        assert_eq!(trace::machine_name(text.as_bytes()).unwrap(), M::NAME);
        let trace = Trace::<M>::open(text.as_bytes()).unwrap();
        assert!(trace.steps().all(|step| step.unwrap().has_outcome()));
        assert_eq!(trace.replay().unwrap().state(), machine.state());
    }
    check(scenes::mesh());
    check(scenes::provider());
    check(scenes::router());
    check(scenes::guard());
    check(scenes::relay_client());
    check(scenes::relay_server());
}

/// These files are never written again. A later release may answer their inputs otherwise, but it
/// has to read them.
#[test]
fn traces_of_version_1_open_and_step() {
    fn check<M: Traceable>(file: &[u8], steps: usize) -> (Now, M::Input) {
        let trace = Trace::<M>::open(file).unwrap();
        let mut machine = trace.start().unwrap();
        for step in trace.steps().map(Result::unwrap) {
            assert!(step.has_outcome());
            let result = step.replay(&mut machine, &mut Vec::new());
            assert!(matches!(result, Ok(()) | Err(TraceError::Diverged(_))), "{result:?}");
        }
        assert_eq!(step(file, "").steps(), Vec::from_iter(1..=steps));
        trace.steps().last().unwrap().map(|last| (last.now, last.input)).unwrap()
    }
    let last = check::<Mesh>(include_bytes!("v1/mesh.jsonl"), 14);
    assert_eq!(last, (at_ms(516), Input::LinkDown { link: nostr_sansio::LinkId(102) }));
    check::<Provider>(include_bytes!("v1/provider.jsonl"), 6);
    // Its inputs have changed, so it is shown as it was recorded.
    assert_eq!(step(include_bytes!("v1/router.jsonl"), "").steps(), [1, 2, 3, 4]);
    check::<ReplayGuard>(include_bytes!("v1/replay_guard.jsonl"), 4);
    check::<Client>(include_bytes!("v1/relay_client.jsonl"), 3);
    check::<Server>(include_bytes!("v1/relay_server.jsonl"), 3);
}

#[test]
fn the_first_step_that_differs_is_named() {
    let text = scenes::mesh().text;
    let slower = divergence(configured(&text, "request_timeout", json!({ "secs": 1, "nanos": 0 })));
    assert_eq!((slower.step, slower.action), (5, None));
    assert!(slower.replayed.starts_with("a deadline at 10"), "{slower}");

    let blamed = divergence(text.replace(r#""peer":2}}"#, r#""peer":3}}"#));
    assert_eq!((blamed.step, blamed.action), (9, Some(0)));
    assert!(blamed.recorded.contains(r#""peer":3"#) && blamed.replayed.contains(r#""peer":2"#));

    let extra = divergence(text.replace(r#"{"actions":[],"#, r#"{"actions":["ready\u009b"],"#));
    assert_eq!([extra.recorded, extra.replayed], [r#""ready\u{9b}""#, "no further action"]);
}

#[test]
fn a_long_record_is_stored_once_and_its_last_byte_still_counts() {
    let mut mesh = Recording::<Mesh>::new(Default::default());
    let event = sized_note(1, 50_000);
    mesh.input(Input::Publish { request: RequestId(1), event: event.clone() });
    for peer in 1..=5 {
        mesh.connect(peer, Dialect::Array);
        mesh.receive(peer, r#"["REQ","all",{}]"#);
        let actions = mesh.receive(peer, format!(r#"["WANT","{}"]"#, event.id()));
        assert!(format!("{actions:?}").len() > 50_000);
    }
    assert!(mesh.text.len() < 60_000, "{}", mesh.text.len());

    // The same ID under another valid signature changes nothing but the end of each frame.
    let mut twin = nostr_sansio::Event::from(&event);
    let keys = common::keypair(0);
    let signature = common::SECP.sign_schnorr_with_aux_rand(twin.id.as_bytes(), &keys, &[1; 32]);
    let old = std::mem::replace(&mut twin.sig, signature.to_string().parse().unwrap());
    assert_eq!(divergence(mesh.text.replace(&old.to_string(), &twin.sig.to_string())).step, 4);
}

#[test]
fn a_trace_cut_off_at_any_byte_keeps_its_whole_lines() {
    let mut mesh = Recording::<Mesh>::new(Default::default());
    let header = mesh.text.len();
    mesh.connect(1, Dialect::Array);
    mesh.receive(1, r#"["REQ","é🦀",{}]"#);
    let bytes = mesh.text.as_bytes();
    assert!(matches!(replay(&bytes[..header - 2]), Err(TraceError::Damaged { line: 1, .. })));
    for end in header - 1..bytes.len() {
        let whole_lines = bytes[header..=end.max(header)].iter().filter(|&&b| b == b'\n').count();
        let trace = Trace::<Mesh>::open(&bytes[..end]).unwrap();
        assert_eq!(trace.steps().map(Result::unwrap).count(), whole_lines.div_ceil(2));
        assert_eq!(trace.is_cut_off(), !bytes[end - 1..=end].contains(&b'\n'));
        trace.replay().unwrap();
    }
}

#[test]
fn a_damaged_line_is_named_and_the_steps_before_it_are_kept() {
    let text = scenes::mesh().text;
    // Line 6 is the third input, and line 7 its outcome.
    for (number, junk, steps) in
        [(6, "{\"at\":", 2), (6, r#"{"at":1,"unix":1,"input":"tock"}"#, 2), (7, "\0\0", 3)]
    {
        let mut lines = Vec::from_iter(text.lines());
        lines[number - 1] = junk;
        let damaged = lines.join("\n");
        let mut read = Vec::from_iter(Trace::<Mesh>::open(damaged.as_bytes()).unwrap().steps());
        let error = read.pop().unwrap().unwrap_err();
        assert!(matches!(error, TraceError::Damaged { line, .. } if line == number), "{error}");
        assert_eq!(read.into_iter().map(Result::unwrap).count(), steps);
        assert_eq!(replay(&damaged).unwrap_err(), error);
    }
}

#[test]
fn other_files_are_refused_by_type() {
    let text = scenes::mesh().text;
    for other in
        ["", "hello", "{}", r#"{"format":"csv","version":1}"#, include_str!("../data/note.json")]
    {
        assert_eq!(replay(other).unwrap_err(), TraceError::NotATrace);
    }
    let newer = replay(r#"{"format":"nostr-sansio-trace","version":2,"else":[]}"#).unwrap_err();
    assert!(matches!(newer, TraceError::UnknownVersion(2)));
    let wrong = replay(scenes::router().text).unwrap_err();
    assert_eq!(wrong.to_string(), "the trace is of `router`, not of `mesh`");
    let refused = replay(configured(&text, "max_peers", json!(0))).unwrap_err();
    assert!(matches!(&refused, TraceError::Config(why) if why.as_str().contains("max_peers")));
    let seedless = replay(text.replace(r#""seed""#, r#""sown""#)).unwrap_err();
    assert_eq!(seedless.to_string(), "line 1 of the trace is damaged: missing field `seed`");
}

#[test]
fn blank_lines_crlf_and_unknown_members_change_nothing() {
    let mesh = scenes::mesh();
    let replayed = replay(mesh.text.replace("}\n", ",\"note\":1}\r\n\r\n")).unwrap();
    assert_eq!(replayed.retained_state(), mesh.machine.retained_state());
}

proptest! {
    #![proptest_config(seeded(64))]

    #[test]
    fn any_record_comes_back_as_it_went_in(
        record in prop_oneof![any::<Vec<u8>>(), "(?s).{0,400}".prop_map(String::into_bytes)],
    ) {
        let mut mesh = Recording::<Mesh>::new(Default::default());
        mesh.connect(1, Dialect::Array);
        mesh.receive(1, record.clone());
        let trace = Trace::<Mesh>::open(mesh.text.as_bytes()).unwrap();
        let input = trace.steps().last().unwrap().unwrap().input;
        let Input::Record { record: read, .. } = input else { panic!("{input:?}") };
        prop_assert_eq!(read, record);
        trace.replay().unwrap();
    }
}
