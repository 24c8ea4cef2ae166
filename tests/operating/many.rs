//! Several gateways on one PostgreSQL are one relay.

use std::collections::HashSet;
use std::net::TcpStream;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::thread;
use std::time::Duration;

use nostr_sansio::router::DeliveryStatus;
use nostr_sansio::store::{self, EventStore};
use nostr_sansio::{Filter, Seed, VerifiedEvent};
use nostr_sansio_postgres::{Config, Postgres};
use nostr_sansio_tokio::{Node, Subscription, Update};
use serde_json::{Value, json};

use crate::server::{Server, sql};
use common::gateway::{Client, Gateway, event_in, now};
use common::nodes::{ANY_PORT, addressed, dead_url, fresh, next_event, sorted, start, until};
use common::operator::*;
use common::process::{PATIENCE, Process, example};
use common::{event, public_key};

#[test]
#[ignore = "needs PostgreSQL"]
fn what_one_takes_the_others_find_and_deliver_to_those_who_may_see_it() {
    let server = Server::start();
    let (url, name) = (server.database(), "wss://relay.example");
    let [one, other] = [(); 2].map(|()| Gateway::managed(&url, &["--url", name]));
    let (mut writer, mut reader) = (one.client(), other.client());
    let [mut stranger, mut recipient, mut here] = [other.client(), other.client(), one.client()];
    recipient.log_in(2, name);
    for client in [&mut stranger, &mut recipient, &mut here] {
        client.subscribe(json!({}));
    }
    let large = "x".repeat(60_000);
    let public = [fresh(1, 1, &large), fresh(1, 20_001, &large), fresh(1, 1, "last")];
    let private = [addressed(4, 2), addressed(21_059, 2)];
    for event in private.iter().chain(&public) {
        writer.publish(event).unwrap();
    }
    for event in private.iter().chain(&public) {
        assert_eq!(recipient.next_event(), *event);
    }
    for event in &public {
        assert_eq!([stranger.next_event(), here.next_event()], [event.clone(), event.clone()]);
    }
    for n in 0..50 {
        let note = fresh(3, 1, n);
        writer.publish(&note).unwrap();
        assert_eq!(here.next_event(), note, "each comes once");
        assert_eq!(reader.ask(json!({ "ids": [note.id()] })).0, [note]);
    }

    let call =
        |at: &Gateway, headers: &str, body: &str| http(&at.address, "POST /", headers, body).status;
    let ban = json!({ "method": "banpubkey", "params": [hex(3)] }).to_string();
    let token = signed(ADMIN, name, &ban);
    assert_eq!([call(&one, &token, &ban), call(&other, &token, &ban)], [200, 401]);
    assert_eq!(reader.ask(json!({ "authors": [hex(3)] })).0, []);
    assert!(reader.publish(&fresh(3, 1, "")).is_err());
    let rename = json!({ "method": "changerelayname", "params": ["Both"] }).to_string();
    assert_eq!(call(&one, &signed(ADMIN, name, &rename), &rename), 200);
    until(|| other.information()["name"] == "Both");
}

/// One attempt to publish. `None` if the gateway or the database is away.
fn try_publish(client: &mut Option<Client>, address: &str, event: &VerifiedEvent) -> Option<bool> {
    if client.is_none() {
        let stream = TcpStream::connect(address).ok()?;
        *client = Some(Client(tungstenite::client(format!("ws://{address}"), stream).ok()?.0));
    }
    let mut open = client.take()?;
    open.0.send(format!(r#"["EVENT",{}]"#, event.as_json()).into()).ok()?;
    let ok = open.try_next()?;
    *client = Some(open);
    (!ok[3].as_str().unwrap().starts_with("error:")).then(|| ok[2] == true)
}

/// Notes, versions of a few addresses in no order, deletions of another writer's notes, and spam.
fn raced(start: u64, writer: u64, n: u64) -> VerifiedEvent {
    let note = |writer: u64, n: u64| event(1, 1, start, &[], &format!("{writer} {n}"));
    match n % 5 {
        0 | 1 => note(writer, n),
        2 => event(
            n % 2,
            30_000,
            start - n * 37 % 101,
            &[&["d", &(n % 3).to_string()]],
            &format!("{writer}"),
        ),
        3 => event(1, 5, start, &[&["e", &note((writer + 1) % 6, n + 2).id().to_hex()]], ""),
        _ => event(7, 1, start, &[], &format!("spam {writer} {n}")),
    }
}

#[test]
#[ignore = "needs PostgreSQL"]
fn three_gateways_agree_and_lose_nothing_through_a_kill_and_a_crash_of_the_database() {
    let mut server = Server::start();
    let (url, began) = (server.database(), now());
    let mut gateways = Vec::from_iter((0..3).map(|_| Gateway::managed(&url, &[])));
    let addresses = Mutex::new(Vec::from_iter(gateways.iter().map(|it| it.address.clone())));
    let mut listeners = [gateways[1].client(), gateways[2].client()];
    for listener in &mut listeners {
        listener.subscribe(json!({ "authors": [hex(1)], "kinds": [1, 5] }));
    }
    let (answered, is_done, sent) =
        (AtomicUsize::new(0), AtomicBool::new(false), Mutex::new(Vec::new()));
    let write = |writer: u64| {
        let mut client = None;
        for n in (0..).take_while(|_| !is_done.load(Ordering::Relaxed)) {
            let (event, mut is_taken) = (raced(began, writer, n), None);
            until(|| {
                let address = addresses.lock().unwrap()[writer as usize % 3].clone();
                is_taken = try_publish(&mut client, &address, &event);
                is_taken.is_some()
            });
            sent.lock().unwrap().push((event, is_taken == Some(true)));
            answered.fetch_add(1, Ordering::Relaxed);
        }
    };
    let let_them_write = || {
        let goal = answered.load(Ordering::Relaxed) + 300;
        until(|| answered.load(Ordering::Relaxed) >= goal);
    };
    thread::scope(|scope| {
        for writer in 0..6 {
            scope.spawn(move || write(writer));
        }
        let_them_write();
        gateways[0].process.signal("KILL");
        let_them_write();
        gateways[0] = Gateway::managed(&url, &[]);
        addresses.lock().unwrap()[0] = gateways[0].address.clone();
        gateways[1].change("banpubkey", json!([hex(7)]));
        let_them_write();
        server.crash();
        gateways[2].process.wait_for("the database is away");
        server.resume();
        let_them_write();
        is_done.store(true, Ordering::Relaxed);
    });

    // What was refused would have been refused in any order, so all that was sent gives the right answer.
    let (sent, mut model) = (
        sent.into_inner().unwrap(),
        EventStore::new(store::Config::up_to(usize::MAX), Seed::insecure(1)).unwrap(),
    );
    for (event, _) in sent.iter().filter(|(event, _)| event.author() != public_key(7)) {
        _ = model.insert(now().into(), event.clone());
    }
    let expected = model.query(now().into(), &[Filter::new()], None).events;
    assert!(expected.len() > 400 && sent.iter().any(|(_, is_taken)| !is_taken));
    assert!(expected.iter().all(|event| sent.contains(&(event.clone(), true))));
    for gateway in &gateways {
        assert!(gateway.everything() == expected);
    }
    let counted = "SELECT count(*) = (SELECT sum(n) FROM nostr_state, unnest(pool_events) n) FROM nostr_events";
    assert_eq!(sql(&url, counted), "t");
    for listener in &mut listeners {
        let mut owed = HashSet::<_>::from_iter(
            expected.iter().filter(|it| it.kind().as_u16() < 9).map(|it| it.id()),
        );
        let mut seen = HashSet::new();
        while !owed.is_empty() {
            let message = listener.next();
            if message[0] != "NOTICE" {
                let id = event_in(&message).id();
                assert!(seen.insert(id), "an event came twice");
                owed.remove(&id);
            }
        }
    }
}

fn notice(message: Value) -> String {
    assert_eq!(message[0], "NOTICE", "{message}");
    message[1].as_str().unwrap().into()
}

#[test]
#[ignore = "needs PostgreSQL"]
fn while_the_database_is_away_nothing_is_taken_or_complete_and_then_nothing_is_missed() {
    let mut server = Server::start();
    let url = server.database();
    let (one, other) =
        (Gateway::start(&["--db", &url]), Gateway::managed(&url, &["--metrics", "0"]));
    let metrics = other.process.wait_for("metrics on http://").replace("/metrics", "");
    let health = || http(&metrics, "GET /health", "", "").status;
    let (mut listener, mut client) = (other.client(), other.client());
    listener.subscribe(json!({ "limit": 0 }));
    assert_eq!(health(), 200);

    server.crash();
    assert!(notice(listener.next()).starts_with("error: the database is unavailable"));
    for kind in [1, 20_001] {
        assert!(client.publish(&fresh(1, kind, "")).unwrap_err().starts_with("error:"));
    }
    assert_eq!(
        client.ask(json!({})).1,
        json!(["CLOSED", "q", "error: the stored events cannot be read"])
    );
    client.send(json!(["COUNT", "c", {}]));
    assert_eq!(client.next()[2]["approximate"], true);
    assert_eq!((health(), other.call("banpubkey", json!([hex(1)])).status), (503, 503));

    // It comes back while the listener's gateway is frozen, and the other takes events.
    other.process.signal("STOP");
    server.resume();
    let meanwhile = [fresh(1, 1, "meanwhile"), fresh(1, 20_001, "meanwhile")];
    assert_eq!(one.client().publish_all(&meanwhile).len(), 2);
    other.process.signal("CONT");
    assert_eq!([listener.next_event(), listener.next_event()], meanwhile);
    assert!(notice(listener.next()).starts_with("the database is available again"));
    assert_eq!(health(), 200);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL"]
async fn a_gateway_that_was_cut_off_for_too_long_tells_its_subscribers() {
    let server = Server::start();
    let url = server.database();
    let cut_off = Gateway::start(&["--db", &url]);
    let mut listener = cut_off.client();
    listener.subscribe(json!({}));
    cut_off.process.signal("STOP");
    let mut config = Config::default();
    config.live_window = Duration::from_millis(100);
    let node = start(Node::builder().postgres(Postgres::open(&url, config).unwrap())).await;
    node.publish(fresh(1, 20_001, "missed")).await.unwrap();
    until(|| sql(&url, "SELECT count(*), count(record) FROM nostr_changes") == "1|0");
    cut_off.process.signal("CONT");
    let closed =
        json!(["CLOSED", "s", "error: new events may have been missed, so subscribe again"]);
    assert_eq!(
        std::iter::repeat_with(|| listener.next()).find(|it| it[0] != "NOTICE").unwrap(),
        closed
    );

    listener.subscribe(json!({}));
    let later = fresh(1, 1, "later");
    node.publish(later.clone()).await.unwrap();
    assert_eq!(listener.next_event(), later);
}

async fn wait_for_status(feed: &mut Subscription, wanted: DeliveryStatus) {
    loop {
        let update = tokio::time::timeout(PATIENCE, feed.next()).await.unwrap().unwrap();
        if matches!(update, Update::Status { status, .. } if status == wanted) {
            return;
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL"]
async fn an_applications_feed_follows_other_nodes_and_their_confined_events_stay_confined() {
    let mut server = Server::start();
    let url = server.database();
    let node = || {
        start(
            Node::builder()
                .postgres(Postgres::open(&url, Config::default()).unwrap())
                .serve(ANY_PORT),
        )
    };
    let (one, other) = (node().await, node().await);
    let mut client = Client::connect(other.server_address().unwrap());
    client.subscribe(json!({}));
    let mut feed = other.subscribe([Filter::new()]);
    wait_for_status(&mut feed, DeliveryStatus::Active).await;
    let (confined, public) = (fresh(1, 1, "confined"), fresh(1, 1, "public"));
    one.publish_to(confined.clone(), one.local_indexes()).await.unwrap();
    one.publish(public.clone()).await.unwrap();
    assert_eq!(
        [next_event(&mut feed).await, next_event(&mut feed).await],
        [confined, public.clone()]
    );
    assert_eq!(client.next_event(), public);

    server.crash();
    wait_for_status(&mut feed, DeliveryStatus::Closed).await;
    assert!(!other.query([Filter::new()]).await.unwrap().is_complete());
    server.resume();
    wait_for_status(&mut feed, DeliveryStatus::Active).await;
}

#[test]
#[ignore = "needs PostgreSQL"]
fn the_outbox_of_a_gateway_that_was_killed_goes_to_the_next_that_starts() {
    let server = Server::start();
    let (url, upstream) = (server.database(), dead_url());
    let start = || Gateway::start(&["--db", &url, "--relay", &upstream]);
    let owners = || sql(&url, "SELECT count(DISTINCT owner) FROM nostr_outbox");
    let (killed, running, events) = (start(), start(), [fresh(1, 1, 1), fresh(1, 1, 2)]);
    killed.client().publish(&events[0]).unwrap();
    running.client().publish(&events[1]).unwrap();
    drop(killed);
    until(|| sql(&url, "SELECT count(*) FROM pg_locks WHERE locktype = 'advisory'") == "1");
    let _next = start();
    assert_eq!(owners(), "2");
    let process = Process::spawn(example("gateway").args(["--listen", &upstream["ws://".len()..]]));
    let relay = Gateway { address: process.wait_for("listening on ws://"), process };
    until(|| owners() == "0");
    assert_eq!(relay.everything(), sorted(events));
}
