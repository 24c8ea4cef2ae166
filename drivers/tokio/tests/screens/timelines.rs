//! Scrolling back, changing the filters, and events that leave the screen.

use nostr_sansio::sim::clients::{Condition, Negentropy};
use nostr_sansio_tokio::prelude::*;

use crate::rig::{DAY, Rig, Screen, ids, key, named, notes_of, wait};

/// A hundred notes of persons 1 and 2, newest first.
fn history(rig: &Rig) -> Vec<VerifiedEvent> {
    (0..100).map(|n| rig.note(1 + n % 2, DAY + 600 * n)).collect()
}

#[tokio::test(start_paused = true)]
async fn each_page_is_whole_and_the_last_says_so() {
    for sync in [Negentropy::Notice, Negentropy::Speaks] {
        let rig = Rig::new();
        let notes = history(&rig);
        // One relay is dense and the other sparse, so their own pages end at different dates.
        for (n, note) in notes.iter().enumerate() {
            rig.stock(u64::from(n % 10 == 0), [note.clone()]);
        }
        [0, 1].into_iter().for_each(|relay| rig.habits(relay, |habits| habits.sync = sync));
        let mut screen = Screen::new(&rig.node([0, 1]).await, notes_of([1, 2]).limit(20));
        for depth in [20, 40, 60, 80] {
            let since = screen.caught_up().await.whole_since().unwrap();
            let whole = ids(notes.iter().filter(|note| note.created_at() >= since));
            assert!(whole.len() >= depth - 1 && screen.ids().is_superset(&whole), "{depth}");
            screen.feed.load_more(20);
        }
        screen.caught_up().await;
        screen.feed.load_more(20);
        assert_eq!(screen.caught_up().await.whole_since(), Some(Timestamp::zero()));
        assert_eq!(screen.ids(), ids(&notes));
        assert!(screen.shown.values().all(|is_live| !is_live));
    }
}

#[tokio::test(start_paused = true)]
async fn a_page_asks_only_for_older_notes_and_a_new_follow_only_for_that_author() {
    let rig = Rig::new();
    let (notes, friends) = (history(&rig), [rig.note(3, DAY + 1), rig.note(3, DAY + 600 * 35)]);
    rig.stock(0, notes.iter().chain(&friends).cloned());
    let mut screen = Screen::new(&rig.node([0]).await, notes_of([1, 2]).limit(20));
    screen.caught_up().await;
    screen.watch(30).await;
    let reads_of_notes = || {
        let mut filters = rig.reqs(0).concat();
        filters.retain(|it| it.limit != Some(0) && it.kinds == Some([Kind::TextNote].into()));
        assert_ne!(filters, []);
        filters
    };
    reads_of_notes();

    screen.feed.load_more(20);
    screen.caught_up().await;
    for filter in reads_of_notes() {
        assert!(filter.until.unwrap() <= notes[18].created_at(), "{filter:?}");
    }

    screen.feed.set_filters([notes_of([1, 2, 3]).limit(20)]);
    assert!(screen.caught_up().await.whole_since().unwrap() <= notes[38].created_at());
    assert!(screen.ids().is_superset(&ids(&friends)));
    for filter in reads_of_notes() {
        assert_eq!(filter.authors, Some([key(3)].into()));
    }

    screen.feed.set_filters([notes_of([1, 2]).limit(20)]);
    screen.caught_up().await;
    screen.removed.sort_by_key(|(id, _)| *id);
    assert_eq!(
        screen.removed,
        Vec::from_iter(ids(&friends).into_iter().map(|id| (id, Removal::Unmatched)))
    );
    rig.post(0, &rig.fresh(3, EventBuilder::new(Kind::TextNote, "unfollowed")));
    let before = screen.ids();
    screen.watch(5).await;
    assert_eq!(screen.ids(), before);
}

#[tokio::test(start_paused = true)]
async fn a_page_that_a_relay_has_missed_is_not_whole_until_that_is_back() {
    let rig = Rig::new();
    let notes = history(&rig);
    notes.iter().zip([0, 1].into_iter().cycle()).for_each(|(it, at)| rig.stock(at, [it.clone()]));
    let mut screen = Screen::new(&rig.node([0, 1]).await, notes_of([1, 2]).limit(10));
    screen.caught_up().await;
    rig.set(1, Condition::Down);
    screen.feed.load_more(40);
    assert!(!screen.caught_up().await.is_complete());
    rig.set(1, Condition::Up);
    screen.watch(120).await;
    assert!(screen.ids().is_superset(&ids(&notes[..50])));
}

#[tokio::test(start_paused = true)]
async fn a_note_leaves_the_screen_with_its_reason() {
    for filter in [Filter::new().author(key(1)), Filter::new()] {
        let rig = Rig::new();
        let (note, profile) = (rig.note(1, DAY), rig.old(1, DAY, named("old")));
        let expires = Tag::expiration(rig.world.now() + 100);
        let brief = rig.old(1, 5, EventBuilder::new(Kind::TextNote, "brief").tag(expires));
        rig.stock(0, [note.clone(), profile.clone(), brief.clone()]);
        let filter = filter.kinds([Kind::TextNote, Kind::Metadata]);
        let mut screen = Screen::new(&rig.node([0]).await, filter);
        screen.caught_up().await;
        screen.watch(10).await;

        rig.post(0, &rig.fresh(2, EventDeletionRequest::new().id(note.id()).into_event_builder()));
        screen.watch(5).await;
        assert_eq!(screen.removed, [], "only its author can delete it");
        let newer = rig.fresh(1, named("new"));
        rig.post(0, &rig.fresh(1, EventDeletionRequest::new().id(note.id()).into_event_builder()));
        screen.watch(5).await;
        rig.post(0, &newer);
        screen.watch(120).await;
        let removed = [note, profile, brief].map(|event| event.id());
        let reasons = [Removal::Deleted, Removal::Replaced, Removal::Expired];
        assert_eq!(screen.removed, Vec::from_iter(removed.into_iter().zip(reasons)));
        assert_eq!(screen.shown, [(newer.id(), true)].into());
    }
}

#[tokio::test(start_paused = true)]
async fn a_mute_clears_the_screen_and_its_end_brings_the_notes_back() {
    let rig = Rig::new();
    let (kept, muted) = (rig.note(1, DAY), rig.note(2, DAY));
    rig.stock(0, [kept.clone(), muted.clone()]);
    let node = rig.node([0]).await;
    let mut screen = Screen::new(&node, notes_of([1, 2]));
    screen.caught_up().await;

    node.change_policy(|policy| policy.set_muted([key(2)]));
    wait(1).await;
    let meanwhile = rig.fresh(2, EventBuilder::new(Kind::TextNote, "unheard"));
    rig.post(0, &meanwhile);
    screen.watch(5).await;
    assert_eq!(
        (screen.ids(), &screen.removed[..]),
        (ids([&kept]), &[(muted.id(), Removal::Muted)][..])
    );
    assert_eq!(node.query([notes_of([2])]).await.unwrap().events, []);

    node.change_policy(|policy| policy.set_muted([]));
    screen.watch(30).await;
    assert_eq!(screen.ids(), ids([&kept, &muted, &meanwhile]));
}

#[tokio::test(start_paused = true)]
async fn a_timeline_is_as_it_was_once_a_mute_has_ended() {
    for more in [0, 15, 1_000] {
        let rig = Rig::new();
        rig.stock(0, history(&rig));
        let node = rig.node([0]).await;
        let mut screen = Screen::new(&node, notes_of([1, 2]).limit(10));
        screen.caught_up().await;
        screen.feed.load_more(more);
        let since = screen.caught_up().await.whole_since().unwrap();
        let before = screen.ids();

        node.change_policy(|policy| policy.set_muted([key(2)]));
        screen.watch(5).await;
        assert!(screen.ids().len() < before.len());
        node.change_policy(|policy| policy.set_muted([]));
        assert!(screen.caught_up().await.whole_since().unwrap() <= since, "{more}");
        assert!(screen.ids().is_superset(&before), "{more}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_timeline_says_how_far_back_it_is_whole_after_a_mute_has_ended() {
    let rig = Rig::new();
    let notes = history(&rig);
    rig.stock(0, notes.clone());
    let node = rig.node([0]).await;
    node.change_policy(|policy| policy.set_muted([key(2)]));
    let mut screen = Screen::new(&node, notes_of([1, 2]).limit(10));
    screen.caught_up().await;
    screen.feed.load_more(200);
    assert_eq!(screen.caught_up().await.whole_since(), Some(Timestamp::zero()));

    node.change_policy(|policy| policy.set_muted([]));
    let since = screen.caught_up().await.whole_since().unwrap();
    assert!(screen.ids().is_superset(&ids(notes.iter().filter(|it| it.created_at() >= since))));
    screen.feed.load_more(200);
    screen.caught_up().await;
    assert_eq!(screen.ids(), ids(&notes));
}

#[tokio::test(start_paused = true)]
async fn a_search_keeps_its_relays_order() {
    let rig = Rig::new();
    let note = |age| rig.old(1, age, EventBuilder::new(Kind::TextNote, "a word"));
    let ranked = [note(300), note(200), note(100)];
    rig.stock(0, ranked.clone());
    rig.habits(0, |habits| habits.sends_oldest_first = true);
    let report = rig.node([0]).await.query([Filter::new().search("word").limit(5)]).await.unwrap();
    assert_eq!(Vec::from_iter(report.events.into_iter().map(|it| it.event)), ranked);
}

#[tokio::test(start_paused = true)]
async fn an_npub_in_a_tag_filter_matches_or_is_refused() {
    let rig = Rig::new();
    let mention =
        rig.old(1, DAY, EventBuilder::new(Kind::TextNote, "").tag(Tag::public_key(key(2))));
    rig.stock(0, [mention.clone()]);
    let node = rig.node([0]).await;
    let tagged = |text: &str| [Filter::new().custom_tag(SingleLetterTag::LOWERCASE_P, text)];
    let npub = key(2).to_bech32().unwrap();
    for text in
        [&npub, &npub.to_uppercase(), &format!("nostr:{npub}"), &key(2).to_hex().to_uppercase()]
    {
        assert_eq!(node.query(tagged(text)).await.unwrap().events[0].event, mention, "{text}");
    }
    let error = node.query(tagged(&npub[..npub.len() - 1])).await.unwrap_err();
    assert!(error.to_string().contains("a value of #p or #e"), "{error}");
}

#[tokio::test(start_paused = true)]
async fn what_a_mesh_peer_has_cached_is_not_live() {
    let rig = Rig::new();
    let alice = rig.builder([]).listen("10.0.0.1:7368").start().await.unwrap();
    let old = rig.fresh(1, EventBuilder::new(Kind::TextNote, "old"));
    alice.publish(old.clone()).await.unwrap();
    wait(130).await;
    let bob = rig.builder([]).peer("10.0.0.1:7368").start().await.unwrap();
    let mut screen = Screen::new(&bob, notes_of([1]));
    screen.caught_up().await;
    let new = rig.fresh(1, EventBuilder::new(Kind::TextNote, "new"));
    alice.publish(new.clone()).await.unwrap();
    screen.watch(5).await;
    assert_eq!(screen.shown, [(old.id(), false), (new.id(), true)].into());
}
