//! Awkward input at a running gateway, with the in-memory store and with LMDB.

use nostr_sansio::VerifiedEvent;
use serde_json::{Value, json};
use tungstenite::Message;

use common::gateway::{Gateway, now};
use common::{event, note, public_key, sized_note};

/// A mesh's cache must not bring back what the store has dropped.
fn with_each_store(test: impl Fn(&Gateway)) {
    let directory = tempfile::tempdir().unwrap();
    let [first, second] = ["1", "2"].map(|name| directory.path().join(name));
    test(&Gateway::start(&["--mesh-listen", "0"]));
    test(&Gateway::start(&["--db", first.to_str().unwrap()]));
    test(&Gateway::start(&["--mesh-listen", "0", "--db", second.to_str().unwrap()]));
}

fn find(gateway: &Gateway, filter: Value) -> Vec<VerifiedEvent> {
    gateway.client().subscribe(filter)
}

#[test]
fn garbage_gets_a_notice_and_the_connection_stays() {
    let gateway = Gateway::start(&[]);
    let mut client = gateway.client();
    let texts = ["", "hello", "[]", "{}", r#"["EVENT"]"#, r#"["REQ"]"#, r#"["NOPE",1]"#];
    let long = ["[".repeat(100_000), " ".repeat(2 << 20)].map(Message::text);
    for message in texts.map(Message::text).into_iter().chain(long).chain([vec![0xff, 0].into()]) {
        client.0.send(message).unwrap();
        assert_eq!(client.next()[0], "NOTICE");
    }
    client.send(format!(r#"["EVENT",{}]"#, note(1).as_json().replace("note 1", "note 2")));
    assert!(client.next().to_string().contains(r#"false,"invalid: "#));
    assert_eq!(client.publish(&note(1)), Ok(()));
}

#[test]
fn a_client_that_never_reads_is_closed_while_the_others_go_on() {
    let gateway = Gateway::start(&[]);
    let (mut deaf, mut reader, mut writer) = (gateway.client(), gateway.client(), gateway.client());
    reader.subscribe(json!({}));
    for id in 0..64 {
        deaf.send(json!(["REQ", id.to_string(), {}]));
        assert_eq!(deaf.next()[0], "EOSE");
    }
    // 64 MiB for the deaf one, which is more than its backlog and the kernel's buffers together.
    for note in (0..64).map(|n| sized_note(n, 16 << 10)) {
        writer.publish(&note).unwrap();
        assert_eq!(reader.next_event(), note);
    }
    gateway.process.wait_for("closed: the client does not read fast enough");
    assert!(std::iter::from_fn(|| deaf.try_next()).count() < 64 * 32);
    writer.publish(&note(1)).unwrap();
    assert_eq!(reader.next_event(), note(1));
}

#[test]
fn filters_mean_what_nip01_says() {
    with_each_store(|gateway| {
        let id = note(0).id().to_hex();
        let tags: [&[&str]; 2] = [&["t", "Rust", "second"], &["E", &id]];
        let (tagged, mut writer) = (event(1, 1, 100, &tags, ""), gateway.client());
        writer.publish(&tagged).unwrap();
        for (filter, matches) in [
            (json!({ "authors": [] }), false),
            (json!({ "#e": [] }), false),
            (json!({ "since": 100, "until": 100 }), true),
            (json!({ "until": 0 }), false),
            (json!({ "#t": ["Rust"] }), true),
            (json!({ "#t": ["rust", "second"] }), false),
            (json!({ "#e": [id] }), false),
            (json!({ "#E": [id] }), true),
        ] {
            assert_eq!(find(gateway, filter.clone()).len(), usize::from(matches), "{filter}");
        }
        let mut reader = gateway.client();
        reader.send(json!(["REQ", "s", { "#word": ["x"] }]));
        assert_eq!(reader.next()[0], "CLOSED");
        assert_eq!(reader.subscribe(json!({ "limit": 0 })), []);
        let ephemeral = event(1, 20_001, now(), &[], "");
        writer.publish(&ephemeral).unwrap();
        assert_eq!(reader.next_event(), ephemeral);
        assert_eq!(find(gateway, json!({})), [tagged]);
    });
}

#[test]
fn replaced_deleted_and_expired_events_are_not_served() {
    with_each_store(|gateway| {
        let mut client = gateway.client();
        for (author, is_lower_first) in [(1, true), (2, false)] {
            let mut versions = ["a", "b"].map(|content| event(author, 0, 100, &[], content));
            versions.sort_by_key(VerifiedEvent::id);
            let winner = versions[0].clone();
            versions.rotate_left(usize::from(!is_lower_first));
            let taken = versions.map(|version| client.publish(&version).is_ok());
            assert_eq!(taken, [true, !is_lower_first]);
            assert_eq!(find(gateway, json!({ "authors": [public_key(author)] })), [winner]);
        }

        let article = |time| event(3, 30_023, time, &[&["d", "a:b"], &["d", "other"]], "");
        let address = format!("30023:{}:a:b", public_key(3));
        let deletion = |author| event(author, 5, 150, &[&["a", &address]], "");
        let articles = || find(gateway, json!({ "kinds": [30_023] }));
        client.publish(&article(100)).unwrap();
        let neighbour = event(3, 30_023, 90, &[&["d", "a"]], "");
        client.publish(&neighbour).unwrap();
        client.publish(&deletion(4)).unwrap();
        assert_eq!(articles(), [article(100), neighbour.clone()]);
        client.publish(&deletion(3)).unwrap();
        assert!(client.publish(&article(100)).unwrap_err().starts_with("blocked: "));
        assert_eq!(articles(), std::slice::from_ref(&neighbour));
        client.publish(&event(3, 5, 150, &[&["e", &neighbour.id().to_hex()]], "")).unwrap();
        assert!(client.publish(&neighbour).unwrap_err().starts_with("blocked: "));
        client.publish(&article(200)).unwrap();
        assert_eq!(articles(), [article(200)]);

        for refused in
            [event(5, 1, 1, &[&["expiration", "100"]], ""), event(5, 1, u32::MAX.into(), &[], "")]
        {
            assert!(client.publish(&refused).unwrap_err().starts_with("invalid: "));
        }
        assert_eq!(find(gateway, json!({ "kinds": [1] })), []);
    });
}

#[test]
fn auth_and_protected_events_do_not_leave_the_node() {
    let upstream = Gateway::start(&[]);
    let gateway = Gateway::start(&["--mesh-listen", "0", "--relay", &upstream.url()]);
    let peer = Gateway::start(&["--connect", &gateway.mesh_address()]);
    let mut readers = [&upstream, &gateway, &peer].map(Gateway::client);
    readers.iter_mut().for_each(|reader| assert_eq!(reader.subscribe(json!({})), []));
    let mut writer = gateway.client();
    assert!(
        writer.publish(&event(1, 22_242, now(), &[], "")).unwrap_err().starts_with("blocked: ")
    );
    writer.send_event(&event(1, 1, now(), &[&["-"]], ""));
    assert_eq!(writer.next()[0], "AUTH");
    assert!(writer.next()[3].as_str().unwrap().starts_with("auth-required: "));
    writer.publish(&note(1)).unwrap();
    readers.iter_mut().for_each(|reader| assert_eq!(reader.next_event(), note(1)));
}
