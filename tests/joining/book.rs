//! What gets into the address book, what comes out, and what it makes a node dial.

use nostr_sansio::event::EventError;
use nostr_sansio::membership::{
    Advert, AdvertError, Contact, ContactError, Input, Reason, Snapshot, SnapshotError,
};

use crate::node::*;
use common::{EPOCH, event};

fn signed(n: u64, kind: u16, expiry: u64, more: &[&[&str]]) -> String {
    let (expiry, address) = (expiry.to_string(), contact(n).address.to_string());
    let tags: [&[&str]; 3] =
        [&["d", "nostr-sansio/advert/1"], &["expiration", &expiry], &["addr", &address]];
    event(n, kind, EPOCH, &[&tags, more].concat(), "").as_json().into()
}

#[test]
fn a_forged_or_oversized_advert_costs_its_source_the_link_and_its_whole_answer() {
    let good = signed(3, 30_078, EPOCH + 60, &[]);
    let other_signature = |json: &str| json[json.len() - 130..].to_owned();
    let stolen = good.replace(&other_signature(&good), &other_signature(&signed(4, 1, 0, &[])));
    let address: &[&str] = &["addr", "50.0.0.1:1"];
    let cases = [
        (good.replace("11.3.0.1", "11.9.0.1"), EventError::WrongId.into()),
        (stolen, EventError::BadSignature.into()),
        (signed(3, 30_078, EPOCH + 60, &[&["x", &"y".repeat(2_000)]]), AdvertError::TooLarge),
        (signed(3, 1, EPOCH + 60, &[]), AdvertError::NotAnAdvert),
        (signed(3, 30_078, EPOCH + 60, &[address; 4]), AdvertError::NotAnAdvert),
    ];
    for (bad, error) in cases {
        let (mut node, first) = Node::joined_through(contact(1));
        node.hear(first, ANSWER, &[node.adverts([2]).remove(0), bad]);
        assert_eq!(node.closed, [(first, Reason::BadAdvert(error))]);
        assert_eq!((node.known(), node.refuse_until(60_000)), (vec![contact(1)], vec![]));
    }
}

#[test]
fn an_advert_out_of_its_time_is_refused_alone() {
    for (expiry, error) in
        [(EPOCH, AdvertError::Expired), (EPOCH + 4_201, AdvertError::TooLongLived)]
    {
        let (mut node, first) = Node::joined_through(contact(1));
        node.hear(
            first,
            ANSWER,
            &[signed(2, 30_078, expiry, &[]), signed(3, 30_078, EPOCH + 1, &[])],
        );
        assert_eq!((node.known(), node.refused), (vec![contact(1), contact(3)], vec![error]));
        assert_eq!(node.closed, []);
    }
}

#[test]
fn a_peer_cannot_give_anothers_advert_as_its_own() {
    let mut node = Node::new(0, |_| {});
    let link = node.accept(contact(1));
    node.hear(link, JOIN, &node.adverts([2]));
    assert_eq!(node.closed, [(link, Reason::BadAdvert(AdvertError::WrongAuthor))]);
    assert_eq!(node.dials, []);
}

#[test]
fn only_nodes_that_were_reached_are_passed_on_whole_and_only_until_they_expire() {
    let mut node = Node::new(0, |_| {});
    let later = signed(1, 30_078, EPOCH + 60, &[&["lane", "t", "rust"], &["addr", "x.onion:1"]]);
    let link = node.accept(at(1, "60.0.0.1:50000"));
    node.hear(link, JOIN, std::slice::from_ref(&later));
    assert_eq!(node.answer(contact(9)), []);

    let (check, dialled) = node.dials.remove(0);
    assert_eq!(dialled, contact(1));
    node.open(check, std::slice::from_ref(&later));
    assert_eq!(node.closed, [(check, Reason::Done)]);
    assert_eq!(node.answer(contact(9)), [Advert::from_json(later.as_bytes()).unwrap()]);
    node.ms = 60_000;
    assert_eq!(node.answer(contact(9)), []);

    let (mut node, first) = Node::joined_through(contact(1));
    node.hear(first, ANSWER, &node.adverts(2..20));
    assert_eq!(node.answer(contact(99)), []);
}

#[test]
fn local_addresses_are_dialled_only_from_within() {
    let (loopback, private, link_local) = ("127.0.0.1:2", "10.1.2.3:2", "169.254.1.1:2");
    let never = ["0.0.0.0:2", "224.0.0.1:2", "255.255.255.255:2", "50.0.0.1:0", "[ff02::1]:2"];
    let local = [
        loopback,
        private,
        link_local,
        "[::1]:2",
        "[::ffff:127.0.0.2]:2",
        "[fd00::1]:2",
        "[fe80::1]:2",
        "100.64.0.1:2",
    ];
    let cases: [(_, _, &[usize]); 5] = [
        ("0.0.0.0:1", "50.0.0.1:1", &[]),
        // A stranger on the internet cannot know what listens on this machine.
        ("127.0.0.1:1", "50.0.0.1:1", &[]),
        ("0.0.0.0:1", "127.0.0.1:1", &[0, 3, 4]),
        ("0.0.0.0:1", "192.168.0.1:1", &[1, 5, 7]),
        ("10.0.0.9:1", "127.0.0.1:1", &[0, 1, 3, 4, 5, 7]),
    ];
    for (listen, first, expected) in cases {
        let mut node = Node::new(0, |config| {
            (config.listen, config.join) = (listen.parse().ok(), vec![at(1, first)]);
        });
        let (link, _) = node.dials.remove(0);
        node.open(link, &[]);
        let named = (2..).zip(local.iter().chain(&never));
        let adverts: Vec<_> =
            named.map(|(n, address)| node.advert(n, address.parse().unwrap())).collect();
        node.hear(link, ANSWER, &adverts);
        let is_dialled =
            |n: &usize| node.dials.iter().any(|(_, c)| *c == at(*n as u64 + 2, local[*n]));
        assert_eq!(
            (0..local.len()).filter(is_dialled).collect::<Vec<_>>(),
            expected,
            "{listen} {first}"
        );
        assert_eq!(
            (node.dials.len(), node.refused),
            (expected.len(), vec![AdvertError::NoAddress])
        );
    }
}

#[test]
fn local_addresses_are_not_told_to_the_internet() {
    let mut node = Node::new(0, |config| {
        (config.listen, config.join) = ("10.0.0.9:1".parse().ok(), vec![at(1, "10.0.0.1:1")]);
    });
    node.welcome_all();
    assert_eq!(node.answer(at(2, "10.0.0.2:1")).len(), 1);
    node.sent.clear();
    assert_eq!(node.answer(contact(3)), []);
    assert!(node.sent.iter().all(|(_, bytes)| bytes.len() == 1), "nor its own");
}

#[test]
fn one_source_holds_one_answer_in_the_book() {
    let (mut node, first) = Node::joined_through(contact(1));
    for round in 0..5 {
        node.hear(first, ANSWER, &node.adverts(2 + round * 32..34 + round * 32));
        assert_eq!(node.known().len(), 1 + 32);
        node.sent.clear();
        while !node.has_sent(first, ASK) {
            node.refuse_until(node.ms + 1_000);
        }
    }
    node.hear(first, ANSWER, &node.adverts(200..233));
    assert_eq!(node.closed.last(), Some(&(first, Reason::Violation)));
}

#[test]
fn ever_new_adverts_cannot_keep_a_node_dialling_one_victim() {
    let (mut node, first) = Node::joined_through(contact(1));
    let (mut keys, mut dials) = (2.., 0);
    let mut aimed = |node: &Node| {
        let n = keys.next().unwrap();
        (n, node.advert(n, format!("50.1.0.{}:{n}", n % 256).parse().unwrap()))
    };
    for second in (10..=3_600).step_by(10) {
        if node.has_sent(first, ASK) {
            node.sent.clear();
            node.hear(first, ANSWER, &[aimed(&node).1, aimed(&node).1, aimed(&node).1]);
        }
        let (n, advert) = aimed(&node);
        let link = node.accept(contact(n));
        node.hear(link, JOIN, &[advert]);
        node.tell(Input::Closed { link });
        dials += node.refuse_until(second * 1_000).len();
    }
    assert!((5..=10).contains(&dials), "{dials} dials in an hour");
}

#[test]
fn keys_that_dial_in_from_few_groups_do_not_flush_the_tried() {
    let (mut node, first) = Node::joined_through(contact(1));
    node.hear(first, ANSWER, &node.adverts(2..9));
    node.welcome_all();
    for n in 100..500 {
        node.ms += 250;
        let sybil = at(n, &format!("50.{}.0.{}:1", n % 80, n / 80));
        let link = node.accept(sybil);
        node.hear(link, JOIN, &[node.advert(n, sybil.address)]);
        node.tell(Input::Closed { link });
        while let Some((link, dialled)) = node.dials.pop() {
            if dialled == sybil {
                node.open(link, &[node.advert(n, sybil.address)]);
            }
            node.tell(Input::Closed { link });
        }
    }
    assert_eq!(node.known().len(), 256 + 7);
    let answer = node.answer(contact(99));
    let honest =
        answer.iter().filter(|advert| advert.addresses()[0].to_string().starts_with("11."));
    assert_eq!((answer.len(), honest.count()), (32, 7));
}

#[test]
fn a_restored_book_is_enough_to_rejoin_a_day_later() {
    let (mut node, first) = Node::joined_through(contact(1));
    node.hear(first, ANSWER, &node.adverts(2..30));
    node.welcome_all();
    let snapshot = Snapshot::decode(node.membership.export().encode()).unwrap();

    let mut node = Node::new(0, |_| {});
    node.ms = 86_400_000;
    node.tell(Input::Restore(snapshot.clone()));
    assert_eq!(node.membership.export(), snapshot);
    node.welcome_all();
    assert_eq!(node.outbound().len(), 8);
}

#[test]
fn version_1_of_the_book_opens_and_other_files_say_why_not() {
    let (one, two) = (contact(1), at(2, "[2a00:1::1]:7368"));
    let file = format!(
        r#"{{"format":"nostr-sansio-peers","version":1,"tried":["{one}"],
            "answers":[{{"source":"11.1.0.1:7368","contacts":["{two}"]}}]}}"#
    );
    assert!(Snapshot::decode(&file).unwrap().contacts().eq(&[one, two]));
    let later = r#"{"format":"nostr-sansio-peers","version":2,"tried":7}"#;
    assert_eq!(Snapshot::decode(later), Err(SnapshotError::Version(2)));
    assert_eq!(Snapshot::decode(" ".repeat(2 << 20)), Err(SnapshotError::TooLarge));
    for damaged in [&file[..100], "{}", &file.replace("peers", "store"), &file.replace(":7368", "")]
    {
        assert!(matches!(Snapshot::decode(damaged), Err(SnapshotError::Malformed(_))));
    }
}

#[test]
fn a_contact_reads_as_it_is_written() {
    let text = contact(1).to_string();
    assert!(text.starts_with("npub1") && text.ends_with("@11.1.0.1:7368"));
    assert_eq!(format!(" {text}\r\n").parse(), Ok(contact(1)));
    let errors = [
        ("11.1.0.1:7368".into(), ContactError::Form),
        (text.replacen("npub1", "nsec1", 1), ContactError::Key),
        (text.replace(":7368", ""), ContactError::Address),
        (text.replace("11.1.0.1", "0.0.0.0"), ContactError::Address),
    ];
    for (text, error) in errors {
        assert_eq!(text.parse::<Contact>(), Err(error));
    }
}

#[test]
fn a_dull_answer_is_followed_by_a_question_to_a_node_that_was_news() {
    let mut node = Node::new(0, |config| (config.join, config.outbound) = (vec![contact(1)], 4));
    let (first, _) = node.dials.remove(0);
    node.open(first, &[]);
    node.hear(first, ANSWER, &node.adverts(2..30));
    node.hear(first, WELCOME, &[]);
    let (link, _) = node.dials.remove(0);
    node.open(link, &[]);
    let dials = node.dials.len();
    node.hear(link, ANSWER, &node.adverts(2..20));
    assert_eq!(node.dials.len(), dials + 1);
    let (lead, dialled) = node.dials[dials];
    assert!((20..30).any(|n| contact(n) == dialled), "two answers have named {dialled}");
    node.open(lead, &[]);
    assert!(node.has_sent(lead, ASK));
}

#[test]
fn a_newcomer_who_hears_nothing_new_asks_its_contact_again() {
    let mut node = Node::new(0, |config| config.join = vec![contact(1)]);
    let mut asked_again = 0;
    while node.ms < 60_000 {
        while let Some((link, dialled)) = node.dials.pop() {
            node.open(link, &[]);
            if node.has_sent(link, ASK) {
                asked_again += usize::from(dialled == contact(1) && node.ms > 0);
                node.hear(link, ANSWER, &node.adverts(2..34));
            }
            if node.has_sent(link, JOIN) {
                node.hear(link, if dialled == contact(1) { DECLINE } else { WELCOME }, &[]);
            }
        }
        node.step(60_000);
    }
    assert!((3..=6).contains(&asked_again), "{asked_again}");
}
