//! The `http_auth` example's HTTP and command line, without Redis.

use nostr_sansio::replay::{BodyHash, authorization_header};

use crate::uploads::{upload_head, upload_header};
use common::pods::*;
use common::replay_fixtures::encode;
use common::tokens::*;
use common::{self, process::example};

#[test]
fn like_requests_without_a_nonce_are_told_to_add_one() {
    let pod = Pod::alone(PATIENT);
    // Two like requests in one second, from a client that adds no nonce.
    let tags: &[&[&str]] = &[&["u", "https://acme.example/q"], &["method", "GET"]];
    let header = authorization_header(&common::event(7, 27235, unix_now(), tags, ""));
    assert_eq!(pod.get(&header).body, format!("{}\n", common::public_key(7)));
    let replay = pod.get(&header);
    replay.assert(401, "`nonce` tag");
    assert_eq!(replay.header("www-authenticate"), Some("nostr"));
}

#[test]
fn any_method_and_path_works_and_a_large_body_streams() {
    let pod = Pod::alone(PATIENT);
    let large = "x".repeat(8 << 20);
    for (method, target, body) in [
        ("HEAD", "/", ""),
        ("DELETE", "/a//b/../%7Ec/?d=%20&e", ""),
        ("PROPFIND", "/q?", r#"{ "a": 1 }"#),
        ("PUT", "/upload", &large),
    ] {
        let url = format!("https://{HOST}{target}");
        let send = |sent| {
            let header = sign(token(method, &url, unix_now()).with_body(BodyHash::of(body)));
            let headers = [("Host", "ACME.example:443"), ("Authorization", &header)];
            pod.connect().send(&format!("{method} {target}"), &headers, sent)
        };
        assert_eq!([send("other").status, send(body).status], [401, 200], "{method}");
    }
}

#[test]
fn only_the_configured_origin_counts_and_no_reply_repeats_or_reveals_text() {
    let pod = Pod::alone(PATIENT);
    let internal = sign(token("GET", &format!("http://{}/q", pod.address), unix_now()));
    let headers = [
        ("Host", HOST),
        ("X-Forwarded-Host", &pod.address),
        ("X-Forwarded-Proto", "http"),
        ("Forwarded", &format!("host=\"{}\";proto=http", pod.address)),
        ("Authorization", &internal),
    ];
    let reply = pod.connect().send("GET /q", &headers, "");
    assert_eq!(reply.body, "the token's `u` tag does not match the request\n");

    let headers = [("Host", "<b>"), ("X-Forwarded-Host", HOST), ("Authorization", &new_header())];
    let reply = pod.connect().send("GET /q", &headers, "");
    assert_eq!((reply.status, &*reply.body), (401, "no tenant is served at this Host\n"));

    assert_eq!(pod.get(&encode(r#""<b>\r\n""#)).body, "the token is not a JSON object\n");
    pod.get(&"x".repeat(20_000)).assert(401, "longer than 16384 bytes");
    pod.connect().send("GET /q", &[("Host", HOST)], "").assert(401, "missing");
    assert_eq!(Vec::from_iter(pod.process.stderr.try_iter()), [""; 0]);
}

#[test]
fn sign_prints_a_header_for_curl() {
    let pod = Pod::alone(PATIENT);
    let body = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&body, "hello\n").unwrap();
    let mut command = example("http_auth");
    command.args(["sign", "https://acme.example#top", "-X", "POST", "--body"]).arg(body.path());
    command.env("NOSTR_SECRET_KEY", common::keypair(5).display_secret().to_string());
    for _ in 0..2 {
        let line = String::from_utf8(command.output().unwrap().stdout).unwrap();
        let headers = [("Host", HOST), line.trim_end().split_once(": ").unwrap()];
        let reply = pod.connect().send("POST /", &headers, "hello\n");
        reply.assert(200, &common::public_key(5).to_hex());
    }
}

#[test]
fn bad_options_stop_it_with_the_cause() {
    for (options, cause) in [
        ("--tenant A:b=https://b.example", "a community ID is"),
        ("--tenant b=https://b.example/api?x", "a public URL is"),
        ("--tenant b=http://ACME.example", "more than one tenant has the host acme.example"),
        ("--future-tolerance 3600", "`future_tolerance_secs` is too large"),
        ("--redis nonsense", "not a Redis URL"),
        ("--sentinel main", "--redis <URL>"),
        ("--new-store", "unexpected argument"),
        ("--seen .", "not a regular file"),
    ] {
        let mut process = Pod::spawn(options);
        process.wait_for(cause);
        assert!(!process.wait().success());
    }
}

#[test]
fn sigterm_lets_an_upload_finish_and_then_ends_it() {
    let mut pod = Pod::alone(PATIENT);
    let (mut idle, mut uploading) = (pod.connect(), pod.connect());
    assert_eq!(idle.get(&new_header()).status, 200);
    uploading.write(upload_head(&upload_header(BodyHash::of("pen"), unix_now()), 3).as_bytes());
    assert_eq!(uploading.reply(true).status, 100);

    pod.process.signal("TERM");
    wait_until("it stops listening", || std::net::TcpStream::connect(&pod.address).is_err());
    uploading.write(b"pen");
    assert_eq!(uploading.reply(true).status, 200);
    assert!(pod.process.wait().success());
}
