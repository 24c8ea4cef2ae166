//! What a search finds, through the index as by looking.

use nostr_sansio::Filter;
use nostr_sansio::filter::CompiledFilter;

use crate::common::event;
use crate::{NOW, store_of, store_with};

#[test]
fn words_are_found_in_any_script_and_case() {
    let wordy = (0..5_000).map(|n| format!("n{n} ")).collect::<String>() + "finale";
    let contents = [
        (1, "Relays for NOSTR, don't you think?"),
        (1, "ПРИВЕТ, мир! Straße ΟΔΟΣ İstanbul"),
        (1, "今日は東京でＢｉｔｃｏｉｎの話をしました🤙"),
        (1, "我们在北京见面。안녕하세요 नमस्ते"),
        (1, "วันนี้อากาศดี"),
        (0, r#"{"name":"Zo\u00eb","about":"first\nsecond","picture":"https://img.example/a.png"}"#),
        (6, r#"{"kind":1,"content":"reposted words"}"#),
        (4, "ciphertext"),
        (1, &wordy),
    ];
    let events = Vec::from_iter(
        (0..).zip(contents).map(|(n, (kind, text))| event(n, kind, 99 - n, &[], text)),
    );
    let store = store_of(&events);
    let found: [&[&str]; 9] = [
        &["nostr rel", "Think", "don't", "for relays"],
        &["привет", "мир прив", "STRASSE", "οδος", "istanbul"],
        &["東京", "話をしま", "bitcoin 東京", "今", "た", "🤙"],
        &["北京", "见面 我们", "안녕", "नमस्ते"],
        &["อากาศ"],
        &["zoë", "ZOË", "second"],
        &["reposted"],
        &[],
        &["finale", "n4999 n1"],
    ];
    let mut cases = Vec::from_iter(
        ["ostr", "rel nostr", "東北", "京東", "picture", "img", "kind", "ciphertext"]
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
