//! `step --html`.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use nostr_sansio::mesh::Dialect;

use crate::scenes::{self, hostile_event};
use common::process::project_root;
use common::stepper::{Run, run};

fn write_page(directory: &Path, trace: &str, name: &str) -> (Run, PathBuf) {
    let [file, page] = ["trace", name].map(|name| directory.join(name));
    fs::write(&file, trace).unwrap();
    (run(&[&file, Path::new("--html"), &page], ""), page)
}

fn assert_passes(command: &mut Command) {
    let output = command.current_dir(project_root()).output().unwrap();
    let report = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    assert!(output.status.success(), "{report}");
}

#[test]
fn event_text_adds_no_markup_and_the_page_is_private() {
    let directory = tempfile::tempdir().unwrap();
    let markup = |trace: String| {
        let (run, page) = write_page(directory.path(), &trace, "page.html");
        assert_eq!(run.status, 0, "{run:?}");
        #[cfg(unix)]
        assert_eq!(std::os::unix::fs::MetadataExt::mode(&page.metadata().unwrap()) & 0o777, 0o600);
        fs::read_to_string(page).unwrap().matches('<').count()
    };
    assert_eq!(markup(scenes::mesh().text), markup(scenes::router().text));
}

#[test]
fn the_page_never_takes_the_place_of_the_trace() {
    let (directory, trace) = (tempfile::tempdir().unwrap(), scenes::mesh().text);
    let (run, file) = write_page(directory.path(), &trace, "./trace");
    assert_eq!((run.status, &*run.errors), (1, "error: --html would overwrite the trace\n"));
    assert_eq!(fs::read_to_string(&file).unwrap(), trace);

    // As when the page's name is forgotten before two traces.
    let other = directory.path().join("other");
    fs::write(&other, &trace).unwrap();
    assert_eq!(common::stepper::run(&[Path::new("--html"), &other, &file], "").status, 1);
    assert_eq!(fs::read_to_string(other).unwrap(), trace);
}

#[test]
#[ignore = "needs node; tests/run runs it"]
fn the_script_type_checks() {
    let options = "--noEmit --strict --checkJs --noUncheckedIndexedAccess --noUnusedLocals \
                   --target es2022 --lib es2022,dom --moduleDetection force";
    let mut tsc = Command::new(project_root().join("tests/js/node_modules/.bin/tsc"));
    assert_passes(tsc.args(options.split(' ')).arg("examples/step/page.js"));
}

#[test]
#[ignore = "needs node and chromium; tests/run runs it"]
fn the_page_steps_and_filters_in_a_browser() {
    // Long enough for a second page of steps, with a peer ID that no JavaScript number can hold.
    let (mut mesh, peer) = (scenes::mesh(), u64::MAX - 100);
    mesh.connect(peer, Dialect::Array);
    (0..285).for_each(|_| drop(mesh.receive(peer, r#"["CLOSE","none"]"#)));
    let directory = tempfile::tempdir().unwrap();
    let differing = mesh.text.replace("\"timed_out\"", "\"<b>timed_in\"");
    let pages = [(&mesh.text, "exact.html"), (&differing, "differs.html")]
        .map(|(trace, name)| write_page(directory.path(), trace, name).1);
    let chain = crate::network::b_wants_only_reactions().publish(directory.path());
    let joined = directory.path().join("joined.html");
    run(&[&chain[0], &chain[1], &chain[2], Path::new("--html"), &joined], "");
    let id = hostile_event().id().to_hex();
    let mut node = Command::new("node");
    assert_passes(node.arg("tests/js/step.mjs").args(pages).arg(joined).arg(id));
}
