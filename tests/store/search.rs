//! What a search finds, through the index as by looking.

use std::slice;

use nostr_sansio::Filter;
use nostr_sansio::filter::{CompiledFilter, standard_order};
use nostr_sansio::store::EventStore;

use crate::{NOW, store_of, store_with};
use common::event;

#[test]
fn words_are_found_in_any_script_and_case() {
    let wordy = (0..5_000).map(|n| format!("n{n} ")).collect::<String>() + "finale";
    let contents = [
        (1, "Relays for NOSTR, don't you think?"),
        (1, "ПРИВЕТ, мир! Straße ΟΔΟΣ İstanbul Apple™ pie"),
        (1, "今日は東京でＢｉｔｃｏｉｎの話をしました🤙"),
        (1, "我们在北京见面。안녕하세요 नमस्ते"),
        (1, "วันนี้อากาศดี🇷🇺🇸🇪🎉"),
        (0, r#"{"name":"Zo\u00eb","about":"first\nsecond","picture":"https://img.example/a.png"}"#),
        (6, r#"{"kind":1,"content":"reposted words"}"#),
        (4, "ciphertext"),
        (1, &wordy),
        (1, "비트코인을 샀다, cafe\u{301} Đà Łódź bitcoin:bc1q مَرْحَبًا ﾋﾞｯﾄｺｲﾝ"),
    ];
    let events = Vec::from_iter(
        (0..).zip(contents).map(|(n, (kind, text))| event(n, kind, 99 - n, &[], text)),
    );
    let store = store_of(&events);
    let found: [&[&str]; 10] = [
        &["nostr rel", "Think", "don't", "for relays"],
        &["привет", "мир прив", "STRASSE", "οδος", "istanbul", "apple pie"],
        &["東京", "話をしま", "bitcoin 東京", "今", "た", "🤙"],
        &["北京", "见面 我们", "안녕", "नमस्ते"],
        &["อากาศ", "🇷🇺", "🇸🇪", "🇷🇺🇸🇪", "🇸🇪🎉"],
        &["zoë", "ZOË", "second"],
        &["reposted"],
        &[],
        &["finale", "n4999 n1"],
        &[
            "비트코인 샀다",
            "코인",
            "café",
            "CAFE",
            "da lodz",
            "Bitcoin:bc1q",
            "مرحبا",
            "ビットコイン",
        ],
    ];
    let mut cases = Vec::from_iter(
        ["ostr", "rel nostr", "東北", "京東", "🇺🇸", "picture", "img", "kind", "ciphertext"]
            .map(|it| (it, vec![])),
    );
    for (event, searches) in events.iter().zip(found) {
        cases.extend(searches.iter().map(|search| (*search, vec![event.clone()])));
    }
    for (search, expected) in cases {
        let filter = Filter::new().search(search);
        let looked = events.iter().filter(|event| CompiledFilter::new(&filter).matches(event));
        assert!(looked.eq(&expected), "{search}");
        let answer = store.query(NOW, &[filter], None);
        assert!(answer.is_complete && answer.events == expected, "{search}");
    }
}

#[test]
fn an_article_is_found_by_its_title() {
    let article = event(1, 30_023, 1, &[&["title", "Über Relays"], &["d", "slug"]], "text");
    let store = store_of(&[article]);
    let hits = |words| store.query(NOW, &[Filter::new().search(words)], None).events.len();
    assert_eq!(["uber text", "slug"].map(hits), [1, 0]);
}

#[test]
fn a_rare_word_costs_no_more_in_a_larger_store() {
    let work = [100, 2_000].map(|size| {
        let mut store = store_with(|_| {});
        store.insert(NOW, event(1, 1, 1, &[], "a needle")).unwrap();
        for n in 0..size {
            store.insert(NOW, event(1, 1, 2 + n, &[], &format!("a straw s{n}"))).unwrap();
        }
        let answer = store.query(NOW, &[Filter::new().search("a need")], None);
        assert_eq!(answer.events.len(), 1);
        answer.work
    });
    assert!(work[1] <= 2 * work[0], "{work:?}");
}

#[test]
fn events_whose_ids_start_alike_keep_the_words_that_they_share() {
    // The index knows an event by its second and the first 30 bits of its ID.
    const TWINS: [u32; 2] = [41_803, 57_268];
    let [first, second] = TWINS.map(|n| event(1, 1, 1, &[], &format!("shared w{n}")));
    assert_eq!(first.id().as_bytes()[..4], second.id().as_bytes()[..4]);
    let mut store = store_of(&[first.clone(), second.clone()]);
    let find = |store: &EventStore, words: String| {
        store.query(NOW, &[Filter::new().search(words)], None).events
    };
    assert_eq!(find(&store, "shared".into()).len(), 2);
    assert_eq!(find(&store, format!("w{}", TWINS[0])), slice::from_ref(&first));
    store.remove(&first.id());
    store.check_invariants();
    assert_eq!(find(&store, "shared".into()), [second]);
}

#[test]
fn a_word_of_many_events_is_found_in_order_as_they_come_and_go() {
    let note = |n: u64| event(1, 1, n * 37 % 401, &[], &format!("common group{} n{n}", n % 3));
    let mut events = Vec::from_iter((0..400).map(note));
    let mut store = store_of(&events);
    events.sort_by(standard_order);
    // Whole blocks go, at the end too, and then some of their events come back.
    let gone = events.split_off(250);
    for event in gone.iter().chain(&events[..80]) {
        store.remove(&event.id());
    }
    events.drain(..80);
    for event in gone.into_iter().step_by(7) {
        store.insert(NOW, event.clone()).unwrap();
        events.push(event);
    }
    store.check_invariants();
    for search in ["common", "gro", "group1 common", "common n1"] {
        let filter = Filter::new().search(search);
        let looked = events.iter().filter(|event| CompiledFilter::new(&filter).matches(event));
        assert!(looked.eq(&store.query(NOW, slice::from_ref(&filter), None).events), "{search}");
    }
}
