//! The driver on a real server.

use std::thread;
use std::time::Instant;

use nostr_sansio::router::FetchOutcome;
use nostr_sansio::store::{self, EventStore, RetentionPolicy};
use nostr_sansio::{Filter, Kind, Seed, VerifiedEvent};
use nostr_sansio_postgres::{Config, Error, Postgres};
use proptest::test_runner::TestRunner;

use crate::server::{Server, sql};
use common::database;
use common::databases::{any_case, check};
use common::process::{PATIENCE, example};
use common::{EPOCH, event, note, public_key, seeded, sized_note};

type Rig = database::Rig<Postgres>;

fn with_rules(rules: store::Config) -> Config {
    let mut config = Config::default();
    config.store = rules;
    config
}

fn open(url: &str, config: Config, now: u64) -> Rig {
    Rig::with_clock(now, |clock| Postgres::open_with_clock(url, config, clock).unwrap())
}

#[test]
#[ignore = "needs PostgreSQL"]
fn postgres_memory_and_a_scan_agree_across_reopening() {
    let server = Server::start();
    let checked = TestRunner::new(seeded(32)).run(&any_case(), |case| {
        let url = server.database();
        check(case, |rules, now| open(&url, with_rules(rules), now));
        Ok(())
    });
    checked.unwrap();
}

/// The model's answers fit on a page, and its lists are too few and too short to be read in two steps.
#[test]
#[ignore = "needs PostgreSQL"]
fn long_answers_many_lists_and_vanishing_agree_with_memory() {
    let server = Server::start();
    let mut rig = open(&server.database(), Config::default(), EPOCH);
    let mut memory = EventStore::new(Config::default().store, Seed::insecure(1)).unwrap();
    let mut events = Vec::new();
    for n in 0..4_000_u64 {
        let (author, topics) = (n * n % 61 * (n % 3), [n % 40, n % 7].map(|it| it.to_string()));
        let recipient = public_key(n % 5).to_hex();
        let tags: [&[&str]; 3] = [&["t", &topics[0]], &["t", &topics[1]], &["p", &recipient]];
        let (kind, content) =
            ([1, 1, 6, 7, 1_059, 1, 1][n as usize % 7], format!("{n} {:900}", n % 10));
        events.push(event(author, kind, EPOCH - n * 7 % 600, &tags, &content));
        if n % 1_000 == 500 {
            events.push(event(n / 1_000, 62, EPOCH - 300, &[&["relay", "ALL_RELAYS"]], ""));
        }
    }
    let insert = |event: &VerifiedEvent| memory.insert(EPOCH.into(), event.clone()).into();
    assert_eq!(rig.publish(&events), Vec::from_iter(events.iter().map(insert)));

    let (all, kinds) = (Filter::new, [1, 6, 7, 8, 9].map(Kind::from));
    let (authors, topics) = (|n| (0..n).map(public_key), || (0..40).map(|n| n.to_string()));
    for filter in [
        all(),
        all().kinds(kinds),
        all().authors(authors(120)),
        all().authors(authors(120)).kinds(kinds),
        all().authors(authors(900)).kinds(kinds),
        all().hashtags(topics()).kind(Kind::TextNote),
        all().hashtags(topics()).pubkey(public_key(4)).authors(authors(30)),
        all().hashtags(topics()).search("77"),
    ] {
        for limit in [1, 7, 100, 1_500, 5_000] {
            let dated = filter.clone().since((EPOCH - 400).into()).until((EPOCH - 90).into());
            let filters = [filter.clone().limit(limit), dated.limit(limit)];
            for filters in [&filters[..1], &filters[1..], &filters] {
                let expected = memory.query(EPOCH.into(), filters, None).events;
                assert!(
                    rig.fetch(filters.to_vec()) == (expected, FetchOutcome::Complete),
                    "{filters:?}"
                );
            }
        }
    }
}

#[test]
#[ignore = "needs PostgreSQL"]
fn nodes_that_start_together_make_one_schema_and_refuse_a_later_one() {
    let server = Server::start();
    let url = server.database();
    thread::scope(|scope| {
        for _ in 0..6 {
            scope.spawn(|| Postgres::open(&url, Config::default()).unwrap());
        }
    });
    assert_eq!(sql(&url, "SELECT version FROM nostr_state"), "1");
    let mut running = open(&url, Config::default(), EPOCH);
    sql(&url, "UPDATE nostr_state SET version = 2");
    assert!(matches!(Postgres::open(&url, Config::default()), Err(Error::UnknownSchema(2))));
    assert!(running.publish([&note(1)])[0].to_string().contains("schema 2"));
    assert_eq!(
        sql(&url, "SELECT version, (SELECT count(*) FROM nostr_events) FROM nostr_state"),
        "2|0"
    );
}

#[test]
#[ignore = "needs PostgreSQL"]
fn smaller_bounds_need_leave_and_a_damaged_event_is_no_complete_answer() {
    let server = Server::start();
    let url = server.database();
    open(&url, Config::default(), EPOCH)
        .store(&Vec::from_iter((0..20).map(|n| sized_note(n, 1_000))));
    let mut small = with_rules(store::Config::up_to(5_000));
    assert!(matches!(
        Postgres::open(&url, small.clone()),
        Err(Error::OverBounds { events: 20, .. })
    ));
    let mut other = Config::default();
    other.store.retention.insert(0, RetentionPolicy::new([Filter::new().kind(Kind::Metadata)], 9));
    assert!(matches!(Postgres::open(&url, other), Err(Error::OtherPolicies)));
    assert_eq!(open(&url, Config::default(), EPOCH).find("{}").len(), 20);

    small.allow_removal = true;
    let mut rig = open(&url, small, EPOCH);
    assert_eq!(rig.what_is_left().len(), 5);
    sql(
        &url,
        "UPDATE nostr_events SET record = record || 'x' WHERE id = (SELECT id FROM nostr_events LIMIT 1)",
    );
    let (events, outcome) = rig.fetch(vec![Filter::new()]);
    assert!(events.len() == 4 && matches!(outcome, FetchOutcome::Failed(_)));
}

#[test]
#[ignore = "needs PostgreSQL"]
fn tls_is_verified_and_no_error_repeats_the_password() {
    let mut server = Server::start();
    let url = server.database();
    Postgres::open(&url, Config::default()).unwrap();
    let url = url.replace("127.0.0.1", "localhost") + "?sslmode=require";
    sql(&server.database(), "ALTER USER relay PASSWORD 'hunter2'; SELECT 1");
    let made = rcgen::generate_simple_self_signed(["localhost".into()]).unwrap();
    server.crash();
    server.write("server.crt", &made.cert.pem());
    server.write("server.key", &made.signing_key.serialize_pem());
    server.write("postgresql.auto.conf", "ssl = on\n");
    server.write("pg_hba.conf", "hostssl all all 127.0.0.1/32 scram-sha-256\n");
    server.resume();
    let trusted = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&trusted, made.cert.pem()).unwrap();
    let export = |url: &str, is_trusted: bool| {
        let mut command = example("gateway");
        command.envs(is_trusted.then(|| ("SSL_CERT_FILE", trusted.path())));
        let output = command.env("PGPASSWORD", "hunter2").args(["export", "--db", url]).output();
        String::from_utf8(output.unwrap().stderr).unwrap()
    };
    assert!(export(&url, true).contains("exported 0 events"));
    assert!(export(&url.replace("require", "verify-full"), true).contains("exported 0 events"));
    let wrong = url.replace("relay@", "relay:hunter3@");
    for (said, why) in [
        (export(&url, false), "certificate"),
        (export(&wrong, true), "password authentication failed"),
        (export(&format!("{wrong}&nonsense=1"), true), "nonsense"),
    ] {
        assert!(said.contains(why) && !said.contains("hunter"), "{said}");
    }
}

#[test]
#[ignore = "needs PostgreSQL"]
fn an_export_only_reads_and_a_dump_over_other_tables_is_named() {
    let server = Server::start();
    let url = server.database();
    assert!(matches!(Postgres::open_existing(&url, Config::default()), Err(Error::NoTables)));
    open(&url, Config::default(), EPOCH).publish([&note(1)]);
    sql(
        &url,
        "DO $$ BEGIN EXECUTE format('ALTER DATABASE %I SET default_transaction_read_only = on', current_database()); END $$",
    );
    assert_eq!(common::operator::run_well(&["export", "--db", &url], "").stdout.lines().count(), 1);

    let url = server.database();
    Postgres::open(&url, Config::default()).unwrap();
    sql(&url, "INSERT INTO nostr_state SELECT * FROM nostr_state");
    assert!(matches!(Postgres::open(&url, Config::default()), Err(Error::BadRestore)));
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_rare_word_is_found_through_the_word_index() {
    let server = Server::start();
    let url = server.database();
    let mut rig = open(&url, Config::default(), EPOCH);
    let needle = event(1, 1, 1, &[], "needle");
    rig.store(Vec::from_iter((0..300).map(note)).iter().chain([&needle]));
    assert_eq!(rig.find(r#"{"kinds":[1],"search":"need","limit":1}"#), [needle]);

    // A session's statistics are sure to be counted only once it has ended.
    drop(rig);
    let scans = "SELECT idx_scan > 0 FROM pg_stat_user_indexes WHERE indexrelname LIKE '%by_word'";
    let deadline = Instant::now() + PATIENCE;
    while sql(&url, scans).trim() != "t" {
        assert!(Instant::now() < deadline, "the index was not read");
    }
}
