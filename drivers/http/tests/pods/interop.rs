//! Headers cross between us and other implementations.

use std::process::Command;

use nostr::key::Keys;
use nostr::nips::nip98::{HttpData, HttpMethod, Sha256Hash, verify_auth_header};
use nostr::types::Url;
use nostr_sansio::Timestamp;
use nostr_sansio::replay::BodyHash;
use sha2::{Digest, Sha256};

use common::pods::*;
use common::tokens::*;
use common::{self, process::project_root};

const URL: &str = "https://acme.example/items?page=2";
const BODY: &str = r#"{"name":"pen ✒"}"#;

fn assert_admitted_then_refused(pod: &Pod, method: &str, header: &str, body: &str, key: &str) {
    let headers = [("Host", HOST), ("Authorization", header)];
    let send = || pod.connect().send(&format!("{method} /items?page=2"), &headers, body);
    send().assert(200, key);
    send().assert(401, "already used");
}

#[test]
#[ignore = "needs redis-server; tests/run runs it"]
fn the_nostr_crate() {
    let redis = Redis::start("");
    let pod = Pod::on(&redis, PATIENT);
    let (keys, url) = (Keys::new(common::keypair(3).secret_key().into()), Url::parse(URL).unwrap());
    let payload = Sha256Hash::from_byte_array(Sha256::digest(BODY).into());
    for (data, body) in [
        (HttpData::new(url.clone(), HttpMethod::GET), ""),
        (HttpData::new(url.clone(), HttpMethod::POST).payload(payload), BODY),
    ] {
        let method = data.method.to_string();
        let header = futures_util::FutureExt::now_or_never(data.to_authorization(&keys));
        let header = header.unwrap().unwrap();
        assert_admitted_then_refused(&pod, &method, &header, body, &keys.public_key().to_hex());
    }

    let ours = sign(token("POST", URL, unix_now()).with_body(BodyHash::of(BODY)));
    let now = Timestamp::from_secs(unix_now());
    let author = verify_auth_header(&ours, &url, HttpMethod::POST, now, Some(BODY.as_bytes()));
    assert_eq!(author.unwrap(), common::public_key(1));
}

fn nostr_tools(arguments: &[&str]) -> Result<String, String> {
    let script = project_root().join("tests/js/nip98.mjs");
    let output = Command::new("node").arg(script).args(arguments).output().unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap().trim_end().to_owned();
    if output.status.success() { Ok(text(output.stdout)) } else { Err(text(output.stderr)) }
}

#[test]
#[ignore = "needs redis-server and node; tests/run runs it"]
fn the_npm_package_nostr_tools() {
    let redis = Redis::start("");
    let pod = Pod::on(&redis, PATIENT);
    for (method, body) in [("get", ""), ("post", BODY)] {
        let output = nostr_tools(&["sign", method, URL, body]).unwrap();
        let (key, header) = output.split_once('\n').unwrap();
        assert_admitted_then_refused(&pod, &method.to_uppercase(), header, body, key);
    }

    let ours = sign(token("POST", URL, unix_now()).with_body(BodyHash::of(BODY)));
    let author = nostr_tools(&["verify", "POST", URL, BODY, &ours]);
    assert_eq!(author, Ok(common::public_key(1).to_hex()));
    let error = nostr_tools(&["verify", "POST", URL, r#"{"name":"ink"}"#, &ours]).unwrap_err();
    assert!(error.contains("payload tag does not match"), "{error}");
}
