//! The client against PyPI's `nostr-relay`, on loopback. `tests/run` installs it.
//!
//! That relay leaves out the second of `until`, gives a whole `REQ` one limit, refuses a subscription
//! too many with a `NOTICE`, and ignores `NEG-OPEN`.

use std::collections::BTreeSet;
use std::net::{Ipv4Addr, TcpStream};
use std::process::Command;
use std::time::{Duration, Instant};

use nostr_sansio::relay::client::{Action, Direction, FetchOutcome, Input};
use nostr_sansio::{Filter, RequestId};

use crate::driver::{Driver, RELAY};
use crate::{CAP, catch_up, expect_live, fetch, ids, notes, publish, reserve_port, sync};
use common::process::{PATIENCE, Process, project_root};

struct Relay {
    _process: Process,
    _directory: tempfile::TempDir,
    port: u16,
}

impl Relay {
    fn start() -> Self {
        let (directory, reservation) = (tempfile::tempdir().unwrap(), reserve_port());
        let port = reservation.local_addr().unwrap().port();
        // JSON is YAML.
        let config = serde_json::json!({
            "storage": {
                "sqlalchemy.url": "sqlite+aiosqlite:///nostr.sqlite3",
                "validators": ["nostr_relay.validators.is_signed"],
            },
            "gunicorn": { "bind": format!("127.0.0.1:{port}"), "workers": 1 },
            "authentication": { "enabled": false },
            "subscription_limit": 4,
            "max_limit": CAP,
        });
        std::fs::write(directory.path().join("config.yaml"), config.to_string()).unwrap();
        let mut command = Command::new(project_root().join("tests/python/venv/bin/nostr-relay"));
        command.current_dir(&directory).args(["--config", "config.yaml", "serve", "--use-uvicorn"]);
        let (process, start) = (Process::spawn(&mut command), Instant::now());
        while TcpStream::connect((Ipv4Addr::LOCALHOST, port)).is_err() {
            assert!(start.elapsed() < PATIENCE, "{:#?}", Vec::from_iter(process.stderr.try_iter()));
            std::thread::sleep(Duration::from_millis(100));
        }
        Self { _process: process, _directory: directory, port }
    }
}

#[tokio::test]
#[ignore = "needs nostr-relay in tests/python/venv"]
async fn fetching_paging_live_events_and_sync_work_against_nostr_relay() {
    let relay = Relay::start();
    let (mut writer, mut reader) = (Driver::new(relay.port, false), Driver::new(relay.port, false));
    // Three to a second, so that every page ends inside one.
    let events = notes((0..45).map(|n| 10 + n / 3));
    publish(&mut writer, &events).await;
    // To a filter with no condition, this relay answers that it has nothing.
    let (text, second) = (Filter::new().kind(1.into()), events[3].created_at());
    for (filter, expected) in [
        (text.clone(), &events[..]),
        (text.clone().limit(24), &events[..24]),
        (Filter::new().since(second).until(second), &events[3..6]),
        (Filter::new().ids(ids(&events[..25])), &events[..25]),
        (Filter::new().kind(7.into()), &[]),
    ] {
        assert_eq!(fetch(&mut reader, filter).await, (ids(expected), FetchOutcome::Complete));
    }

    let only_ours = notes(30..35);
    let local = [&events[5..], &only_ours].concat();
    let (received, report) = sync(&mut reader, &local, Direction::Both).await;
    assert_eq!((received, report.outcome), (ids(&events[..5]), FetchOutcome::Complete));
    assert_eq!((report.is_reconciled, report.sent), (false, 5));

    let filters = vec![text];
    reader.input(Input::Subscribe {
        relay: RELAY,
        request: RequestId(0),
        filters,
        reads_history: false,
    });
    assert_eq!(catch_up(&mut reader).await, []);
    expect_live(&mut reader, &mut writer, 0).await;
    expect_live(&mut reader, &mut writer, 1_200).await;

    // Twelve subscriptions, where the relay allows four.
    let mut crowd = Driver::new(relay.port, false);
    let live: Vec<_> = (0..12).map(|_| notes([0]).remove(0)).collect();
    for (n, event) in (0..).zip(&live) {
        let filters = vec![Filter::new().author(event.author())];
        crowd.input(Input::Subscribe {
            relay: RELAY,
            request: RequestId(n),
            filters,
            reads_history: false,
        });
        // One at a time, so that each of the first takes a subscription of its own.
        while !matches!(crowd.next().await, Action::CaughtUp { request, has_gap: false, .. } if request.0 == n)
        {
        }
    }
    publish(&mut writer, &live).await;
    let mut served = BTreeSet::new();
    while served.len() < live.len() {
        if let Action::Deliver { request, event, .. } = crowd.next().await {
            assert!(event == live[request.0 as usize] && served.insert(request));
        }
    }
    assert_eq!(crowd.client.limits(RELAY).unwrap().max_subscriptions, Some(4));
}
