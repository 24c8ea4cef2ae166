//! Outbox routing (NIP-65).

use std::collections::BTreeSet;

use nostr_sansio::nip65::{self, RelayList, is_public};
use nostr_sansio::provider::{Action, Input, Provider};
use nostr_sansio::relay::client;
use nostr_sansio::router::{Query, Reach};
use nostr_sansio::sim::clients::{Condition, Guard, Negentropy};
use nostr_sansio::{Kind, Machine, PublicKey, RelayUrl, Seed};

use crate::rig::*;
use common::{EPOCH, at_ms, event, keypair, note, public_key};

/// Whose notes a relay is being asked for.
fn asked(app: &App, relay: u64) -> BTreeSet<PublicKey> {
    let filters = app.world.relay(&url(relay)).subscriptions().flatten();
    let notes =
        filters.filter(|filter| filter.kinds.iter().flatten().any(|kind| *kind == Kind::TextNote));
    notes.flat_map(|filter| filter.authors.clone().unwrap()).collect()
}

fn keys<const N: usize>(authors: [u64; N]) -> BTreeSet<PublicKey> {
    authors.map(public_key).into()
}

fn uncovered(app: &App) -> Vec<PublicKey> {
    let latest = app.news.iter().rev().find_map(|action| match action {
        Action::Uncovered { authors, .. } => Some(authors.clone()),
        _ => None,
    });
    latest.unwrap_or_default()
}

#[test]
fn each_relay_is_asked_only_for_its_authors() {
    let mut app = App::new(routed([0]));
    let reader = relay_list(3, EPOCH, &[(4, "read"), (3, "write")]);
    app.stock(0, [writes_at(1, &[1, 2]), writes_at(2, &[2]), reader, old_note(4, 0)]);
    app.stock(1, [old_note(1, 0)]);
    app.stock(2, [old_note(1, 1), old_note(2, 0)]);
    app.stock(3, [old_note(3, 0)]);
    app.follow(notes_of(1..=4));
    app.wait(5);
    assert_eq!((app.delivered().len(), app.report().unwrap().is_complete()), (5, true));
    let expected = [keys([4]), keys([1]), keys([1, 2]), keys([3]), keys([])];
    assert_eq!([0, 1, 2, 3, 4].map(|relay| asked(&app, relay)), expected);

    // The lists were kept, so the relay that had them is no longer needed.
    app.restart();
    app.world.set_condition(&url(0), Condition::Down);
    app.stock(3, [old_note(3, 1)]);
    app.follow(notes_of(1..=3));
    app.wait(5);
    assert_eq!(app.delivered().len(), 5);
    app.input(Input::Cancel { request: FEED });
    app.wait(1);
    assert_eq!(app.world.provider(app.node).config().client.relays.len(), 1);
}

#[test]
fn without_the_setting_no_listed_relay_is_dialled() {
    let mut app = App::new(config([0]));
    app.stock(0, [writes_at(0, &[1])]);
    app.follow(nostr_sansio::Filter::new().author(public_key(0)));
    app.wait(5);
    app.publish(&note(1));
    assert!(app.world.connections(app.node).eq([url(0)]));
}

#[test]
fn every_author_is_covered_once_before_any_twice_and_never_with_more_connections() {
    let mut config = routed([0]);
    config.nip65.as_mut().unwrap().max_connections = 4;
    let mut app = App::new(config);
    app.stock(
        0,
        (1..=5).map(|author| writes_at(author, &[1, 2, 3, 4])).chain([writes_at(6, &[5])]),
    );
    app.follow(notes_of(1..=6));
    for step in 0..400 {
        if step == 200 {
            let copies = (1..=5).map(|relay| asked(&app, relay).len());
            assert_eq!((copies.sum::<usize>(), asked(&app, 5)), (11, keys([6])));
            let used = (1..=4).find(|&relay| !asked(&app, relay).is_empty()).unwrap();
            app.world.set_condition(&url(used), Condition::Down);
        }
        app.wait_ms(20);
        assert!(app.world.connections(app.node).count() <= 4);
    }
    assert_eq!((uncovered(&app), asked(&app, 5)), (vec![], keys([6])));
}

#[test]
fn a_dead_relay_is_tried_ever_more_seldom_and_its_authors_are_reported() {
    let mut app = App::new(routed([0]));
    app.stock(0, [writes_at(1, &[1]), old_note(1, 0)]);
    app.stock(1, [old_note(1, 1)]);
    app.world.set_condition(&url(1), Condition::Down);
    app.follow(notes_of([1]));
    app.wait(3_600);
    let dials =
        app.news.iter().filter(|action| matches!(action, Action::SourceAdded { .. })).count();
    assert!((8..=20).contains(&dials), "{dials} in an hour");
    assert_eq!((app.delivered(), uncovered(&app)), (vec![old_note(1, 0)], vec![public_key(1)]));
    assert!(!app.report().unwrap().is_complete());
    app.world.set_condition(&url(1), Condition::Up);
    app.wait(610);
    assert_eq!((app.delivered().len(), uncovered(&app), asked(&app, 0)), (2, vec![], keys([])));
}

#[test]
fn an_author_whose_relays_may_not_be_used_is_uncovered_and_one_without_any_is_not() {
    let mut app = App::new(routed([0]));
    // Its silence makes the lookup outlast `lookup_timeout`.
    app.world.add_relay(url(0), with_habits(|habits| habits.sync = Negentropy::Silent));
    app.follow(notes_of([3]));
    app.wait(8);
    assert!(app.report().unwrap().is_complete());

    let list = |author, tag: &[&str]| event(author, 10_002, EPOCH, &[tag], "");
    app.stock(0, [list(1, &["r", "ws://10.0.0.1"]), list(2, &["r", "junk", "read"])]);
    app.restart();
    app.follow(notes_of(1..=3));
    app.wait(15);
    assert_eq!((uncovered(&app), asked(&app, 0)), (vec![public_key(1)], keys([1, 2, 3])));
    assert!(!app.report().unwrap().is_complete());
}

#[test]
fn a_changed_list_is_followed_wherever_it_appears() {
    for announced_at in [0, 1] {
        let mut app = App::new(routed([0]));
        app.stock(0, [writes_at(1, &[1])]);
        app.stock(2, [old_note(1, 0)]);
        app.follow(notes_of([1]));
        app.wait(5);
        app.world.post(&url(announced_at), relay_list(1, EPOCH, &[(2, "")]));
        app.wait(5);
        assert_eq!(app.delivered(), [old_note(1, 0)]);
        assert!(app.world.connections(app.node).eq([url(0), url(2)]));
    }
}

#[test]
fn an_event_goes_to_its_authors_write_relays_and_the_tagged_users_read_relays() {
    let (friend, stranger) = (public_key(1).to_hex(), public_key(2).to_hex());
    let reply = event(0, 1, EPOCH, &[&["p", &friend], &["p", &stranger], &["p", "junk"]], "hi");
    let follows = event(0, 3, EPOCH, &[&["p", &friend]], "");
    for is_online in [true, false] {
        let mut config = routed([0]);
        config.nip65.as_mut().unwrap().max_publish_connections = 1;
        let mut app = App::new(config);
        let own = relay_list(0, EPOCH, &[(1, "write"), (2, "read")]);
        app.stock(0, [own, relay_list(1, EPOCH, &[(3, "write"), (4, "read"), (5, "")])]);
        app.set_online(is_online);
        let report = app.publish(&reply);
        let expected = if is_online { (Reach::Relay, 5) } else { (Reach::Here, 2) };
        assert_eq!((report.reach(), report.sources.len()), expected, "{report}");
        app.publish(&follows);
        app.restart();
        app.set_online(true);
        app.wait(120);
        let holders = |event: &nostr_sansio::VerifiedEvent| {
            Vec::from_iter((0..10).filter(|&relay| app.at(relay).contains(&event.id())))
        };
        assert_eq!((holders(&reply), holders(&follows)), (vec![0, 1, 4, 5], vec![0, 1]));
        assert_eq!(app.unsent(), 0);
        assert!(app.world.connections(app.node).all(|relay| relay == url(0)));
    }
}

#[test]
fn a_listed_relay_never_learns_who_we_are() {
    let mut config = routed([0]);
    (config.client.relays[0].authenticate, config.router.forward_protected) = (true, true);
    let mut app = App::new(config);
    app.world.set_key(
        app.node,
        nostr_sansio::SecretKey::from_slice(&keypair(0).secret_bytes()).unwrap(),
    );
    for relay in [0, 1] {
        app.world.add_relay(url(relay), with_habits(|habits| habits.guard = Guard::Refuses));
    }
    app.stock(0, [writes_at(0, &[1])]);
    app.follow(nostr_sansio::Filter::new().author(public_key(0)).kinds([1.into(), 4.into()]));
    app.publish(&event(0, 1, EPOCH, &[&["-"]], "protected"));
    for _ in 0..600 {
        app.wait_ms(50);
        assert_eq!(app.world.relay(&url(1)).users().count(), 0);
    }
    assert_eq!(
        (app.world.relay(&url(0)).users().count(), app.at(0).len(), app.unsent()),
        (1, 2, 0)
    );
}

fn write_relays(urls: &[&str], config: &nip65::Config) -> Vec<String> {
    let tags = Vec::from_iter(urls.iter().map(|url| ["r", url]));
    let list = event(0, 10_002, EPOCH, &Vec::from_iter(tags.iter().map(|tag| &tag[..])), "");
    RelayList::new(&list, config).write.iter().map(RelayUrl::to_string).collect()
}

#[test]
fn a_list_is_normalised_and_capped() {
    let config = nip65::Config::default();
    let spellings =
        ["wss://a.example", " WSS://A.Example:443/ ", "wss://a.example.//", "wss://a.example#x"];
    assert_eq!(write_relays(&spellings, &config), ["wss://a.example"]);
    let paths = ["wss://a.example/inbox/", "wss://a.example/inbox", "wss://a.example:8/?x=1"];
    assert_eq!(write_relays(&paths, &config), paths);
    let long = format!("wss://a.example/{}", "x".repeat(300));
    let junk = [
        "",
        "a.example",
        "https://a.example",
        "wss://",
        "wss://me:pw@a.example",
        "wss://a.example:0",
        &long,
    ];
    assert_eq!(write_relays(&junk, &config), [""; 0]);
    let many = Vec::from_iter((0..1_000).map(|relay| url(relay).to_string()));
    assert_eq!(write_relays(&Vec::from_iter(many.iter().map(String::as_str)), &config), many[..64]);
}

#[test]
fn private_addresses_are_refused_in_every_spelling_unless_allowed() {
    let hosts = [
        "localhost",
        "LOCALHOST.",
        "a.localhost",
        "printer",
        "nas.local",
        "x.home.arpa",
        "127.0.0.1",
        "127.1",
        "0x7f000001",
        "2130706433",
        "0.0.0.0",
        "10.0.0.1",
        "172.16.0.1",
        "192.168.1.1",
        "169.254.1.1",
        "100.64.0.1",
        "224.0.0.1",
        "[::1]",
        "[::]",
        "[fe80::1]",
        "[fd00::1]",
        "[::ffff:10.0.0.1]",
        "[64:ff9b::a00:1]",
        "[2002:7f00:1::]",
    ];
    let mut config = nip65::Config::default();
    for allow_private in [false, true] {
        config.allow_private = allow_private;
        for host in hosts {
            let kept = write_relays(&[&format!("ws://{host}:7777")], &config);
            assert_eq!(kept.len(), usize::from(allow_private), "{host}");
        }
    }
    let public = ["203.0.114.7", "2606:4700::1", "64:ff9b::cb00:7207"];
    assert!(public.iter().all(|ip| is_public(ip.parse().unwrap())));
}

#[test]
fn the_driver_is_told_to_check_what_a_listed_name_resolves_to() {
    let config = routed([0]);
    let mut provider = Provider::new(config, Seed::insecure(1)).unwrap();
    let (request, event, targets) = (FEED, writes_at(1, &[1]), vec![Provider::STORE]);
    let follow = Input::Subscribe { request, query: Query::new([notes_of([1])]) };
    let targets = Some(targets.into_iter().map(Into::into).collect());
    let inputs = [Input::Publish { request, event, targets }, follow, Input::Tick];
    let actions =
        (0..).zip(inputs).flat_map(|(n, input)| provider.handle_input(at_ms(n * 100), input));
    let dials = Vec::from_iter(actions.filter_map(|action| match action {
        Action::Client(client::Action::Connect { url, public_only, .. }) => {
            Some((url, public_only))
        }
        _ => None,
    }));
    assert_eq!(dials, [(url(0), false), (url(1), true)]);
}
