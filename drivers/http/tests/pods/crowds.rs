//! More unfinished requests than a pod has room for.

use std::io::{ErrorKind, Read, Write};
use std::net::TcpStream;
use std::process::Command;

use nostr_sansio::replay::BodyHash;

use common::pods::*;
use common::process::{PATIENCE, Process, example};
use common::tokens::*;

const HALF_A_HEAD: &str = "GET /q HTTP/1.1\r\nHost: acme.ex";

fn half_a_body() -> String {
    let token = token("PUT", "https://acme.example/q", unix_now());
    let header = sign(token.with_body(BodyHash::of("half more")));
    let headers = format!("Host: {HOST}\r\nAuthorization: {header}\r\nContent-Length: 9");
    format!("PUT /q HTTP/1.1\r\n{headers}\r\n\r\nhalf")
}

fn pod_with_descriptors(limit: usize) -> Pod {
    let mut shell = Command::new("sh");
    shell.args(["-c", &format!(r#"ulimit -n {limit} && exec "$0" "$@""#)]);
    shell.arg(example("http_auth").get_program()).args(ACME).args(PATIENT.split(' '));
    Pod::on_new_file(|seen| Process::spawn(shell.args(seen.split(' '))))
}

fn crowd(pod: &Pod, count: usize, opening: impl Fn() -> String) -> Vec<TcpStream> {
    let open = |_| {
        let mut stream = TcpStream::connect(&pod.address).unwrap();
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        stream.write_all(opening().as_bytes()).unwrap();
        stream
    };
    (0..count).map(open).collect()
}

fn is_open(mut stream: &TcpStream) -> bool {
    stream.set_nonblocking(true).unwrap();
    stream.read_to_end(&mut Vec::new()).is_err_and(|error| error.kind() == ErrorKind::WouldBlock)
}

#[test]
fn out_of_descriptors_the_oldest_unfinished_head_makes_room() {
    let second_head = format!("GET /q HTTP/1.1\r\n\r\n{HALF_A_HEAD}");
    for opening in ["", HALF_A_HEAD, &second_head] {
        let pod = pod_with_descriptors(128);
        let crowd = crowd(&pod, 130, || opening.into());
        assert_eq!(pod.get(&new_header()).status, 200);
        pod.process.wait_for("cannot accept a connection");
        assert_eq!([is_open(&crowd[0]), is_open(&crowd[100])], [false, true], "{opening}");
    }
}

#[test]
#[ignore = "takes 10 s; tests/run runs it"]
fn out_of_descriptors_unfinished_bodies_run_out_of_time() {
    let pod = pod_with_descriptors(128);
    let mut crowd = crowd(&pod, 130, half_a_body);
    assert_eq!(pod.get(&new_header()).status, 200);
    let mut reply = String::new();
    crowd[100].read_to_string(&mut reply).unwrap();
    assert!(reply.starts_with("HTTP/1.1 408"), "{reply}");
}

#[test]
#[ignore = "needs 1,100 descriptors; tests/run runs it"]
fn with_descriptors_to_spare_it_still_holds_only_1024_connections() {
    let pod = pod_with_descriptors(2_048);
    let crowd = crowd(&pod, 1_050, || HALF_A_HEAD.into());
    assert_eq!(pod.get(&new_header()).status, 200);
    assert!(crowd.iter().filter(|stream| is_open(stream)).count() < 1_024);
    assert!(is_open(&crowd[900]));
}
