//! Published events that wait for room in the cache.

use nostr_sansio::mesh::{Action, Config, Input, PublishError};
use nostr_sansio::{Filter, RequestId, VerifiedEvent};

use crate::harness::config;
use crate::pair::Net;
use common::*;

fn heavy(n: u64) -> VerifiedEvent {
    event(1, 1, EPOCH, &[], &format!("{n} {}", ".".repeat(2_000)))
}

/// Node 0 pins 75 events for a peer that has paused. They had the tokens from 0 on.
fn stalled(change: fn(&mut Config)) -> Net {
    let small = config(|c| (c.max_cached_events = 100, change(c)).1);
    let mut net = Net::pair([small.clone(), small]);
    net.input(1, Input::PauseFetching);
    publish(&mut net, 0..75);
    assert_eq!(outcomes(&mut net), Vec::from_iter((0..75).map(|n| (n, Ok(())))));
    net
}

fn publish(net: &mut Net, numbers: std::ops::Range<u64>) {
    numbers.for_each(|n| net.input(0, Input::Publish { request: RequestId(n), event: heavy(n) }));
}

/// Those since the last call.
fn outcomes(net: &mut Net) -> Vec<(u64, Result<(), PublishError>)> {
    let taken = net.news.extract_if(.., |news| matches!(news.1, Action::Published { .. }));
    let outcome = |(_, action)| match action {
        Action::Published { request, result, .. } => (request.0, result),
        _ => unreachable!(),
    };
    taken.map(outcome).collect()
}

/// Lets the peer fetch, and returns the tokens of the events that are then published.
fn resume(net: &mut Net) -> Vec<u64> {
    net.input(1, Input::ResumeFetching);
    net.run(10_000);
    assert_eq!((net.waiting(0), net.trouble()), (0, vec![]));
    outcomes(net).into_iter().map(|(n, result)| result.map(|()| n).unwrap()).collect()
}

fn readies(net: &Net) -> usize {
    net.news.iter().filter(|news| **news == (0, Action::Ready)).count()
}

#[test]
fn only_its_author_s_events_wait_behind_one_and_they_keep_their_order() {
    let mut net = stalled(|_| {});
    publish(&mut net, 75..120);
    for (request, author) in [(120, 1), (121, 0)] {
        let event = event(author, 1, EPOCH, &[], "small");
        net.input(0, Input::Publish { request: RequestId(request), event });
    }
    assert_eq!((outcomes(&mut net), net.waiting(0)), (vec![(121, Ok(()))], 46));
    assert_eq!(resume(&mut net), Vec::from_iter(75..=120));
    assert_eq!((net.delivered(1).len(), readies(&net)), (122, 0));
}

#[test]
fn cancel_takes_one_back_unless_a_subscription_has_its_token() {
    let mut net = stalled(|_| {});
    publish(&mut net, 75..80);
    net.input(0, Input::Subscribe { request: RequestId(78), filters: vec![Filter::new()] });
    for n in [75, 77, 78] {
        net.input(0, Input::Cancel { request: RequestId(n) });
    }
    assert_eq!(resume(&mut net), [76, 78, 79]);
    assert_eq!(net.delivered(1).len(), 78);
}

#[test]
fn past_the_limit_in_events_or_in_bytes_it_is_busy_until_ready() {
    let few_bytes = |c: &mut Config| {
        (c.max_event_bytes, c.max_cached_bytes) = (10_000, 16 * 10 * heavy(100).size());
    };
    for (change, room) in [((|_| {}) as fn(&mut Config), 100), (few_bytes, 10)] {
        let (mut net, refused) = (stalled(change), 100 + room);
        publish(&mut net, 100..refused + 1);
        assert_eq!(outcomes(&mut net), [(refused, Err(PublishError::Busy))]);
        assert_eq!(readies(&net), 0);
        assert_eq!(resume(&mut net), Vec::from_iter(100..refused));
        assert_eq!(readies(&net), 1);
    }
}

#[test]
fn ready_comes_even_if_all_that_waited_were_taken_back() {
    let mut net = stalled(|_| {});
    publish(&mut net, 100..201);
    assert_eq!(outcomes(&mut net), [(200, Err(PublishError::Busy))]);
    (100..200).for_each(|n| net.input(0, Input::Cancel { request: RequestId(n) }));
    assert_eq!((resume(&mut net), readies(&net)), (vec![], 1));
}

#[test]
fn with_the_limit_lifted_any_number_wait() {
    let mut net = stalled(|_| {});
    net.input(0, Input::LiftPublishLimit);
    publish(&mut net, 75..400);
    assert_eq!(resume(&mut net), Vec::from_iter(75..400));
    assert_eq!(net.delivered(1).len(), 400);
}

#[test]
fn an_unfit_event_is_refused_at_once_and_one_that_expires_meanwhile_in_its_turn() {
    let mut net = stalled(|_| {});
    publish(&mut net, 75..76);
    for (request, expiry) in [(76, EPOCH), (77, EPOCH + 1)] {
        let event = event(1, 1, EPOCH, &[&["expiration", &expiry.to_string()]], "");
        net.input(0, Input::Publish { request: RequestId(request), event });
    }
    publish(&mut net, 78..79);
    assert_eq!(outcomes(&mut net), [(76, Err(PublishError::Expired))]);
    net.run(1_000);
    net.input(1, Input::ResumeFetching);
    net.run(5_000);
    assert_eq!(outcomes(&mut net), [(75, Ok(())), (77, Err(PublishError::Expired)), (78, Ok(()))]);
}
