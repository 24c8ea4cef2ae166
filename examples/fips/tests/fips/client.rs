//! Against `nostr-pubsub-fips` with its default options.

use std::time::{Duration, Instant};

use nostr_sansio::mesh::Input;

use crate::notes;
use crate::rig::{Rig, Smaller, has_all};

#[tokio::test]
async fn after_500_events_each_way_the_client_has_not_dropped_or_charged_us() {
    let mut rig = Rig::start(Smaller::Ours).await;
    rig.subscribe_client().await;
    let link = rig.link();
    rig.exchange(&notes(500, 200), &notes(500, 200)).await;
    eprintln!("{}", rig.state());

    // The client charges for an offer only when its last retry has run out, after 31.5 s, and it
    // checks its timers only when there is traffic.
    let started_at = Instant::now();
    while started_at.elapsed() < Duration::from_secs(33) {
        rig.exchange(&notes(1, 10), &notes(1, 10)).await;
        let paused_at = Instant::now();
        rig.until("a pause", |_| paused_at.elapsed() > Duration::from_millis(250)).await;
    }
    assert_eq!(rig.link(), link, "the stream was replaced");
    let evidence = rig.driver.mesh().observation(rig.peer).unwrap();
    assert!(evidence.score > 0, "{evidence:?}");
}

#[tokio::test]
async fn a_client_that_stalls_in_a_burst_is_not_flooded_afterwards() {
    let mut rig = Rig::start(Smaller::Ours).await;
    rig.subscribe_client().await;
    let (link, burst) = (rig.link(), notes(300, 200));
    rig.we_publish(&burst);
    // The client shares this thread, so it sees nothing while the mesh's timers run on.
    for _ in 0..20 {
        std::thread::sleep(Duration::from_millis(100));
        rig.driver.handle(Input::Tick);
    }
    rig.until("the burst", |rig| has_all(&rig.they_got, &burst)).await;
    assert_eq!(rig.link(), link, "the stream was replaced");
}

#[tokio::test]
async fn large_events_cross_a_congested_stream() {
    let mut rig = Rig::start(Smaller::Theirs).await;
    rig.subscribe_client().await;
    let link = rig.link();
    rig.exchange(&notes(24, 60_000), &notes(4, 60_000)).await;
    assert_eq!(rig.link(), link, "the stream was replaced");
}

#[tokio::test]
async fn a_late_subscriber_gets_its_replay_on_either_side() {
    let mut rig = Rig::start(Smaller::Theirs).await;
    let (ours, theirs) = (notes(8, 10), notes(8, 10));
    rig.we_publish(&ours);
    rig.subscribe_client().await;
    rig.until("our replay", |rig| has_all(&rig.they_got, &ours)).await;

    // Without a stream we have no subscription, so only a replay can bring these.
    rig.driver.disconnect(rig.peer);
    rig.they_publish(&theirs).await;
    rig.until("the client's replay", |rig| has_all(&rig.we_got, &theirs)).await;
}

async fn recover_from_resets(smaller: Smaller) {
    let mut rig = Rig::start(smaller).await;
    rig.subscribe_client().await;
    rig.exchange(&notes(3, 10), &notes(3, 10)).await;

    // We reset the stream while offers are on their way.
    let (first_link, in_flight) = (rig.link().unwrap(), notes(8, 10));
    rig.we_publish(&in_flight);
    rig.driver.disconnect(rig.peer);
    rig.until("what was in flight", |rig| has_all(&rig.they_got, &in_flight)).await;
    rig.settle().await;
    rig.exchange(&notes(3, 10), &notes(3, 10)).await;

    // The client goes away without a word, and a new one takes its place.
    let second_link = rig.link();
    assert_ne!(second_link, Some(first_link));
    rig.restart_client().await;
    rig.until("a third stream", |rig| rig.link() != second_link).await;
    rig.settle().await;
    rig.they_got.clear();
    rig.subscribe_client().await;
    rig.exchange(&notes(3, 10), &notes(3, 10)).await;
    let evidence = rig.driver.mesh().observation(rig.peer).unwrap();
    assert_eq!(evidence.valid_frames, 9, "one npub has one record across streams");
}

#[tokio::test]
async fn a_reset_stream_recovers_when_our_npub_is_smaller() {
    recover_from_resets(Smaller::Ours).await;
}

#[tokio::test]
async fn a_reset_stream_recovers_when_their_npub_is_smaller() {
    recover_from_resets(Smaller::Theirs).await;
}
