//! What a gateway tells its clients is all that there is.

use serde_json::json;

use crate::upstream::Upstream;
use common::event;
use common::gateway::{Gateway, now};
use common::nodes::*;
use common::process::example;

#[test]
fn a_gateway_whose_only_peer_is_down_does_not_say_finish() {
    let gateway = Gateway::start(&["--connect", dead_url().trim_start_matches("ws://")]);
    assert_eq!(gateway.client().ask(json!({"kinds": [1]})).1, json!(["EOSE", "q"]));
}

#[test]
fn a_gateway_does_not_serve_what_was_deleted_upstream() {
    let upstream = Upstream::start();
    let (gateway, note) = (Gateway::start(&["--relay", &upstream.url]), fresh(1, 1, ""));
    gateway.client().publish(&note).unwrap();
    until(|| upstream.has(&note));
    upstream.state().events = vec![event(1, 5, now(), &[&["e", &note.id().to_hex()]], "")];
    let finished = json!(["EOSE", "q", ["finish"]]);
    assert_eq!(gateway.client().ask(json!({"kinds": [1]})), (vec![], finished));
}

#[test]
fn a_url_that_is_refused_is_not_repeated() {
    for program in ["feed", "gateway"] {
        let output = example(program).args(["--relay", "ws://al:hunter2@[::1]:99999"]).output();
        let error = String::from_utf8(output.unwrap().stderr).unwrap();
        assert!(
            error.contains("invalid value for '--relay") && !error.contains("hunter2"),
            "{error}"
        );
    }
}
