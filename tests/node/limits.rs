//! The drivers when memory, descriptors, the log or a peer's host give out.
#![cfg(target_os = "linux")]

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::process::{Command, Stdio};

use serde_json::json;

use crate::sockets::close_code;
use crate::{expect_exactly, lines, node};
use common::gateway::Gateway;
use common::process::{PATIENCE, Process, example, project_root};
use common::{note, sized_note};

fn with_descriptors(limit: usize, name: &str, args: &[&str]) -> Process {
    let mut shell = Command::new("sh");
    shell.arg("-c").arg(format!(r#"ulimit -n {limit} && exec "$0" "$@""#));
    Process::spawn(shell.arg(example(name).get_program()).args(args))
}

fn peak_mib(process: &Process) -> usize {
    let status = std::fs::read_to_string(format!("/proc/{}/status", process.id())).unwrap();
    let line = status.lines().find(|line| line.starts_with("VmHWM")).unwrap();
    line.split_whitespace().nth(1).unwrap().parse::<usize>().unwrap() >> 10
}

#[test]
fn unfinished_messages_share_a_cap_and_finished_ones_leave_nothing_behind() {
    let gateway = Gateway::start(&["--mesh-listen", "0"]);
    let (mesh, idle) = (gateway.mesh_address(), peak_mib(&gateway.process));
    // A masked binary frame of 3 MiB, with a mask of zeros.
    let frame = [&[0x82, 0xff][..], &(3u64 << 20).to_be_bytes(), &vec![0; 4 + (3 << 20)]].concat();
    let record = [&(1u32 << 20).to_be_bytes()[..], &vec![b' '; 1_000_000]].concat();
    let (mut stalled, mut finished, mut peers) = (Vec::new(), Vec::new(), Vec::new());
    for _ in 0..60 {
        stalled.push(gateway.client());
        stalled.last_mut().unwrap().0.get_mut().write_all(&frame[..frame.len() - 1]).unwrap();
        let mut client = gateway.client();
        client.0.get_mut().write_all(&frame).unwrap();
        assert_eq!(client.next()[0], "NOTICE");
        finished.push(client);
        for _ in 0..3 {
            peers.push(TcpStream::connect(&mesh).unwrap());
            peers.last_mut().unwrap().write_all(&record).unwrap();
        }
    }
    assert_eq!(close_code(&mut stalled[0]), 1013);
    assert_eq!(gateway.client().publish(&sized_note(1, 500_000)), Ok(()));
    assert_eq!(finished[0].subscribe(json!({})).len(), 1);
    // Each of the three kinds has sent about 180 MiB.
    let grown = peak_mib(&gateway.process) - idle;
    assert!(grown < 150, "{grown} MiB");
}

#[test]
fn unfinished_requests_do_not_keep_clients_out() {
    let process = with_descriptors(128, "gateway", &["--listen", "0"]);
    let gateway = Gateway { address: process.wait_for("listening on ws://"), process };
    let mut stalled = Vec::from_iter((0..130).map(|_| gateway.stream()));
    stalled.iter_mut().for_each(|stream| _ = stream.write_all(b"GET / HT"));
    assert_eq!(gateway.client().publish(&note(1)), Ok(()));
    // The newest was not needed to make room, so this waits for its deadline.
    assert_eq!(stalled[129].read(&mut [0]).unwrap(), 0);
}

#[test]
fn the_blocking_driver_refuses_a_peer_that_it_has_no_descriptor_for() {
    let mut blocking = with_descriptors(16, "blocking", &[]);
    let address = blocking.wait_for("listening on ");
    blocking.stdin().write_all(note(1).as_json().as_bytes()).unwrap();
    let mut peers = Vec::from_iter((0..20).map(|_| TcpStream::connect(&address).unwrap()));
    peers[19].set_read_timeout(Some(PATIENCE)).unwrap();
    assert_eq!(peers[19].read(&mut [0]).unwrap(), 0);
    blocking.wait_for("a peer is refused: ");
    drop(peers);
    expect_exactly(node(&["--connect", &address]).0, &lines(&[note(1)]));
}

#[test]
fn a_log_that_cannot_be_written_ends_nothing() {
    let mut child = example("node").stderr(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    let first = BufReader::new(child.stderr.take().unwrap()).lines().next().unwrap().unwrap();
    let address = first.strip_prefix("listening on ").unwrap();
    let (mut sender, _) = node(&["--connect", address, "--publish", "-"]);
    sender.stdin().write_all(note(1).as_json().as_bytes()).unwrap();
    let printed = BufReader::new(child.stdout.take().unwrap()).lines().next();
    child.kill().unwrap();
    child.wait().unwrap();
    assert_eq!(printed.unwrap().unwrap(), note(1).as_json());
}

/// In a network namespace of their own, taking loopback down drops every packet without a word.
#[test]
#[ignore = "needs unshare and ip, and waits for about 20 s"]
fn a_host_that_vanishes_is_noticed_and_dialled_again() {
    let mut command = Command::new("unshare");
    command
        .args(["--net", "--map-root-user", "bash"])
        .arg(project_root().join("tests/node/vanish"));
    let output = command.arg(example("gateway").get_program()).output().unwrap();
    assert!(output.status.success(), "{output:?}");
}
