//! The `simulate` example, run as a user would.

use std::fs;
use std::path::Path;

use nostr_sansio::mesh::Mesh;
use nostr_sansio::sim::Scenario;
use nostr_sansio::trace::Trace;
use serde_json::Value;

use common::note;
use common::process::example;

/// Whether it succeeded, and its two outputs.
fn simulate(directory: &Path, args: &str) -> (bool, String, String) {
    let output = example("simulate").current_dir(directory).args(args.split(' ')).output().unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    (output.status.success(), text(output.stdout), text(output.stderr))
}

#[test]
fn a_run_gives_the_same_json_twice_with_a_plot_and_a_trace() {
    let directory = tempfile::tempdir().unwrap();
    let args =
        "--scenario wrong-size --nodes 20 --degree 4 --dialect envelope --seed 3 --events 4 --json";
    let (is_ok, json, errors) = simulate(directory.path(), args);
    assert!(is_ok, "{errors}");
    let with_files = format!("{args} --plot run.svg --trace run.trace");
    assert_eq!(simulate(directory.path(), &with_files).1, json);

    let report: Value = serde_json::from_str(&json).unwrap();
    assert_eq!((&report["delivery"], &report["dialect"]), (&1.0.into(), &"envelope".into()));
    for key in ["copies", "wire_ratio", "latency_ratio"] {
        assert!(report[key].as_f64().unwrap() >= 1.0, "{key}");
    }
    let read = |name| fs::read_to_string(directory.path().join(name)).unwrap();
    assert!(read("run.svg").contains("wrong-size: 20 nodes, envelope dialect, seed 3"));
    let mesh = Trace::<Mesh>::open(read("run.trace").as_bytes()).unwrap().replay().unwrap();
    assert!(mesh.retained_state().links > 0);
}

#[test]
fn a_file_of_events_is_published_without_its_bad_lines() {
    let directory = tempfile::tempdir().unwrap();
    let lines = [note(1).as_json(), "nonsense", note(2).as_json()].join("\n");
    fs::write(directory.path().join("events.jsonl"), lines).unwrap();
    let (_, out, errors) =
        simulate(directory.path(), "--scenario clean --nodes 10 --workload events.jsonl");
    assert!(
        out.contains("\n\nreach     100% (18 of 18)\ndelivery  100% (18 of 18)"),
        "{out}{errors}"
    );
    assert!(errors.contains("skipped line 2"));
}

#[test]
fn the_list_has_every_scenario_and_bad_arguments_are_explained() {
    let here = Path::new(".");
    let list = simulate(here, "--list").1;
    let (apps, of_the_mesh): (Vec<_>, Vec<_>) = list.lines().partition(|it| it.starts_with("apps"));
    assert_eq!((apps.len(), of_the_mesh.len()), (1, Scenario::catalogue().count()));
    for (args, explanation) in [
        ("--scenario nope", "there is no scenario \"nope\""),
        ("--scenario clean --nodes 5", "`degree` must be"),
        ("--scenario clean --workload missing.jsonl", "cannot read \"missing.jsonl\""),
        ("--scenario clean --trace unwritten --trace-node 1000", "the node to trace"),
        ("--goals nope", "no scenario with a goal"),
    ] {
        let (is_ok, out, errors) = simulate(here, args);
        assert!(!is_ok && out.is_empty() && errors.contains(explanation), "{args}: {errors}");
    }
}

#[test]
fn the_table_of_goals_fails_on_a_miss() {
    let goals =
        |args| simulate(Path::new("."), &format!("--seeds 1 --dialect array --goals {args}"));
    let (is_ok, table, _) = goals("star --nodes 5");
    assert!(
        is_ok && table.contains("| star | array | 4 | 100% (≥ 100%) | 1.000 (≤ 1) |"),
        "{table}"
    );
    assert!(table.starts_with("Reach is 100% in every row.\n"), "{table}");
    // With two links each, a lost subscription leaves a node deaf on one side.
    let (is_ok, table, errors) = goals("loss --nodes 40 --degree 2");
    assert!(
        !is_ok && table.contains("misses ≥ 99.9%") && errors.contains("1 of 1 rows"),
        "{table}"
    );
}

#[test]
fn a_kept_report_stands_in_for_its_run() {
    let directory = tempfile::tempdir().unwrap();
    let goals = || {
        simulate(
            directory.path(),
            "--goals star --nodes 5 --seeds 1 --dialect array --reports kept",
        )
    };
    let (first, path) = (goals(), directory.path().join("kept/Array-star-5-8-1.json"));
    assert!(first.0 && goals() == first);
    fs::write(&path, r#"{"delivery":0.5}"#).unwrap();
    assert!(goals().1.contains("50% (misses"));
    // One that was cut off is run again.
    fs::write(&path, "{").unwrap();
    assert_eq!(goals(), first);
}
