//! `--trace` of the examples, on real sockets and in the simulator.

use std::fs;
use std::io::{Read, Write};
use std::net::TcpStream;
use std::path::Path;
use std::time::UNIX_EPOCH;

use nostr_sansio::mesh::Mesh;
use nostr_sansio::replay::authorization_header;
use nostr_sansio::trace::Trace;

use crate::scenes::token;
use common::gateway::Gateway;
use common::note;
use common::process::{PATIENCE, Process, example};
use common::stepper::run;

fn start(name: &str, trace: &Path, arguments: &[&str]) -> (Process, String) {
    let mut command = example(name);
    command.args(["--listen", "127.0.0.1:0", "--trace"]).arg(trace).args(arguments);
    let process = Process::spawn(&mut command);
    let address = process.wait_for("listening on ");
    (process, address)
}

#[test]
fn a_capped_trace_keeps_the_newest_steps_and_shows_them_as_recorded() {
    const CAP: usize = 40_000;
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("node.trace");
    let (subscriber, address) = start("node", &directory.path().join("other"), &[]);
    let cap = CAP.to_string();
    let arguments = ["--connect", &address, "--publish", "-", "--trace-max-bytes", &cap];
    let (mut publisher, _) = start("node", &path, &arguments);
    let mut stdin = publisher.stdin();
    for n in 0..200 {
        writeln!(stdin, "{}", note(n).as_json()).unwrap();
        subscriber.line();
    }
    drop((publisher, subscriber));

    let sizes = ["node.trace", "node.trace.1"].map(|name| fs::read(directory.path().join(name)));
    let bytes = sizes.map(|file| file.unwrap().len()).iter().sum::<usize>();
    assert!((CAP / 2..CAP + 5_000).contains(&bytes), "{bytes}");
    // However young the newest part is, these are in one of the two.
    let story = run(&[&path], format!("why {}\nwhy {}", note(198).id(), note(190).id()));
    story.assert_shows(&["as recorded, with no replay"]);
    assert_eq!((story.status, story.out.matches("sent to: link").count()), (0, 2), "{story:?}");
    let early = run(&[&path], format!("why {}", note(0).id()));
    early.assert_shows(&["not in the steps that remain"]);
    assert!(!early.out.contains("never heard of") && !early.out.contains("no subscription"));
}

#[test]
fn a_chain_of_nodes_that_are_killed_replays_exactly() {
    const EVENTS: usize = 200;
    let directory = tempfile::tempdir().unwrap();
    let paths = ["first", "middle", "last"].map(|name| directory.path().join(name));
    let (last, address) = start("node", &paths[2], &["--verify-threads", "1"]);
    let (middle, address) = start("node", &paths[1], &["--connect", &address]);
    middle.wait_for("subscribed");
    let (mut first, _) = start("node", &paths[0], &["--connect", &address, "--publish", "-"]);
    let lines = Vec::from_iter((0..EVENTS as u64).map(|n| note(n).as_json().to_owned()));
    first.stdin().write_all(lines.join("\n").as_bytes()).unwrap();
    lines.iter().for_each(|_| drop(last.line()));
    drop((first, middle, last));

    for path in &paths {
        let bytes = fs::read(path).unwrap();
        let trace = Trace::<Mesh>::open(&bytes).unwrap();
        assert!(trace.steps().filter(|step| step.as_ref().unwrap().has_outcome()).count() > EVENTS);
        assert_eq!(trace.replay().unwrap().retained_state().cached_events, EVENTS);
    }
    let story = run(&[&paths[1]], format!("why {}", note(7).id()));
    story.assert_shows(&["the replay matches", "sent by:", "delivered:", "sent to:"]);
    let story = run(&paths.each_ref().map(|path| &**path), format!("why {}", note(7).id()));
    story.assert_shows(&[
        "2 links joined",
        " = first (step ",
        " = middle (step ",
        " = last (step ",
    ]);
    run(&[&paths[2]], format!("why {}", note(7).id())).assert_shows(&[" admit ", " verdict "]);
}

#[test]
fn http_auth_records_a_token_and_its_replay() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let directory = tempfile::tempdir().unwrap();
    let seen = directory.path().join("seen");
    let seen = seen.to_str().unwrap();
    assert!(example("http_auth").args(["init", "--seen", seen]).status().unwrap().success());
    let options =
        ["--seen", seen, "--claim-timeout", "25", "--tenant", "acme=https://acme.example"];
    let (server, address) = start("http_auth", file.path(), &options);
    let token = token(UNIX_EPOCH.elapsed().unwrap().as_secs());
    for status in ["HTTP/1.0 200", "HTTP/1.0 401"] {
        let (mut stream, mut reply) = (TcpStream::connect(&address).unwrap(), String::new());
        let head = format!("Host: acme.example\r\nAuthorization: {}", authorization_header(&token));
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        write!(stream, "GET /me HTTP/1.0\r\n{head}\r\n\r\n").unwrap();
        stream.read_to_string(&mut reply).unwrap();
        assert!(reply.starts_with(status), "{reply}");
    }
    drop(server);

    let story = run(&[file.path()], format!("why {}", token.id()));
    story.assert_shows(&["4 steps: the replay matches", "admitted: step 2", "rejected: step 4"]);
}

#[test]
fn a_gateway_tells_the_story_of_a_client_s_event() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let gateway = Gateway::start(&["--mesh-listen", "0", "--trace", file.path().to_str().unwrap()]);
    gateway.client().publish(&note(1)).unwrap();
    drop(gateway);
    let story = run(&[file.path()], format!("why {}", note(1).id()));
    story.assert_shows(&["the replay matches", "server received event", "server send ok"]);
}

#[test]
fn a_simulated_node_can_be_stepped_through() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let arguments = "--scenario wrong-size-50 --nodes 20 --events 3 --trace".split(' ');
    assert!(
        example("simulate").args(arguments).arg(file.path()).output().unwrap().status.success()
    );
    let mesh = Trace::<Mesh>::open(&fs::read(file.path()).unwrap()).unwrap().replay().unwrap();
    let story = run(&[file.path()], format!("why {}", mesh.cached_events().next().unwrap().id()));
    story.assert_shows(&["the replay matches", "offered by:", "delivered:"]);
}

#[test]
fn what_a_restarted_gateway_has_yet_to_send_is_seen_to_wait() {
    let directory = tempfile::tempdir().unwrap();
    let [db, trace] = ["db", "trace"].map(|name| directory.path().join(name));
    let frozen = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let relay = format!("ws://{}", frozen.local_addr().unwrap());
    let [db_path, trace_path] = [&db, &trace].map(|path| path.to_str().unwrap());
    for _ in 0..2 {
        let gateway = Gateway::start(&["--db", db_path, "--relay", &relay, "--trace", trace_path]);
        let mut client = gateway.client();
        client.publish(&note(1)).unwrap();
        drop(gateway);
        let story = run(&[&trace], format!("why {}", note(1).id()));
        story.assert_shows(&[&format!(r#"still waits in the outbox, for ["{relay}"]"#)]);
        assert!(!story.out.contains("invalid"), "{story:?}");
    }
}

#[test]
fn the_simulators_traces_of_several_nodes_join() {
    let directory = tempfile::tempdir().unwrap();
    let mut simulate = example("simulate");
    simulate.args("--scenario clean --nodes 4 --degree 3 --events 5 --trace-node 0,1,3".split(' '));
    let output = simulate.arg("--trace").arg(directory.path().join("n.trace")).output().unwrap();
    assert!(output.status.success(), "{output:?}");
    let paths = [0, 1, 3].map(|node| directory.path().join(format!("n.{node}.trace")));
    let shown = run(&paths.each_ref().map(|path| &**path), "");
    shown.assert_shows(&["3 links joined", r#"[peer 3 = "n.3"]"#]);
    assert!(!shown.out.contains("peer 2 ="));
}
