//! Bodies that are slow or large, on real sockets.

use axum::Router;
use axum::body::Body;
use http_body_util::BodyExt;
use nostr_sansio::replay::BodyHash;
use nostr_sansio_http::{Caller, Nip98Layer};
use sha2::{Digest, Sha256};

use common::pods::*;
use common::process::Process;
use common::tokens::*;

pub fn upload_header(body: BodyHash, created_at: u64) -> String {
    sign(token("PUT", "https://acme.example/q", created_at).with_body(body))
}

pub fn upload_head(header: &str, length: usize) -> String {
    let headers = format!("Host: {HOST}\r\nAuthorization: {header}\r\nExpect: 100-continue");
    format!("PUT /q HTTP/1.1\r\n{headers}\r\nContent-Length: {length}\r\n\r\n")
}

#[test]
#[ignore = "needs redis-server; tests/run runs it"]
fn a_token_is_claimed_before_100_continue_and_its_body_may_outlast_it() {
    let redis = Redis::start("");
    let pod = Pod::on(&redis, PATIENT);
    // It has 5 s left, which spares the test the rest of a minute.
    let (body, created_at) = (vec![7; 1_500_000], unix_now() - 55);
    let header = upload_header(BodyHash::of(&body), created_at);
    let start = |header| {
        let mut client = pod.connect();
        client.write(upload_head(header, body.len()).as_bytes());
        (client.reply(true), client)
    };
    let (reply, mut client) = start(&header);
    assert_eq!(reply.status, 100);
    let key = crate::redis_store::key("acme", &header);
    assert_eq!(redis.query::<u64>(&format!("EXISTS {key}")), 1);
    start(&header).0.assert(401, "already used");

    // 20 kB/s, until the token has expired.
    let mut chunks = body.chunks(1_000);
    wait_until("the token is too old", || {
        client.write(chunks.next().unwrap());
        unix_now() > created_at + 61
    });
    start(&header).0.assert(401, "too old");
    for chunk in chunks {
        client.write(chunk);
    }
    assert_eq!(client.reply(true).status, 200);
}

/// The server of the next test, in a process of its own so that its memory can be measured.
async fn serve_uploads(redis_url: &str) {
    let auth = Nip98Layer::builder().tenant("acme", "https://acme.example");
    let auth = auth.on_redis(redis::Client::open(redis_url).unwrap()).await.unwrap();
    let count = async |_: Caller, mut body: Body| {
        let mut bytes = 0;
        while let Some(Ok(frame)) = body.frame().await {
            bytes += frame.data_ref().unwrap().len();
        }
        format!("{bytes} bytes")
    };
    let app = Router::new().fallback(count).layer(auth.streaming(1 << 30));
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    eprintln!("listening on {}", listener.local_addr().unwrap());
    nostr_sansio_http::serve(listener, app).await;
}

#[cfg(target_os = "linux")]
#[test]
#[ignore = "needs redis-server; tests/run runs it"]
fn a_handler_gets_200_mib_in_constant_memory_and_a_wrong_last_byte_fails() {
    if let Ok(redis_url) = std::env::var("SERVE_UPLOADS_ON") {
        return tokio::runtime::Runtime::new().unwrap().block_on(serve_uploads(&redis_url));
    }
    let redis = Redis::start("");
    redis.declare_new();
    let mut this_test = std::process::Command::new(std::env::current_exe().unwrap());
    this_test.args(["a_handler_gets_200_mib", "--ignored", "--nocapture"]);
    let pod = Pod::listening(Process::spawn(this_test.env("SERVE_UPLOADS_ON", redis.url())));
    let peak_kib = || -> u64 {
        let status = std::fs::read_to_string(format!("/proc/{}/status", pod.process.id())).unwrap();
        let mut words = status.split_once("VmHWM:").unwrap().1.split_whitespace();
        words.next().unwrap().parse().unwrap()
    };
    let mebibyte = vec![7; 1 << 20];
    let upload = |mebibytes: usize, last_byte: u8| {
        let mut hasher = Sha256::new();
        for _ in 0..mebibytes {
            hasher.update(&mebibyte);
        }
        let hash = BodyHash::from_sha256(hasher.finalize().into());
        let mut client = pod.connect();
        client.write(upload_head(&upload_header(hash, unix_now()), mebibytes << 20).as_bytes());
        assert_eq!(client.reply(true).status, 100);
        for _ in 1..mebibytes {
            client.write(&mebibyte);
        }
        client.write(&[&mebibyte[1..], &[last_byte]].concat());
        client.reply(true)
    };
    upload(1, 7).assert(200, "1048576 bytes");
    let before = peak_kib();
    upload(200, 7).assert(200, "209715200 bytes");
    upload(200, 8).assert(401, "`payload` tag does not match");
    let after = peak_kib();
    println!("peak memory: {before} KiB after 1 MiB, and {after} KiB after 200 MiB");
    assert!(after < before + 4_096, "{before} KiB, then {after} KiB");
}
