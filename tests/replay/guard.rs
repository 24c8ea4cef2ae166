//! The machine, one input at a time, and the in-memory set.

use std::time::Duration;

use nostr_sansio::replay::{
    Action, Claim, Config, DEFAULT_REPLAY_TTL_SECS, Input, Mark, MemorySeenSet, Refusal,
    ReplayGuard, Request, Ticket,
};
use nostr_sansio::{Excerpt, Machine, Now, RequestId, Seed, Timestamp};

use common::replay_fixtures::*;
use common::{EPOCH, at_ms};

type Verdict = (u64, Result<(), Refusal>);

fn verdicts(guard: &mut ReplayGuard, now: Now, input: Input) -> Vec<Verdict> {
    let actions = guard.handle_input(now, input);
    guard.check_invariants();
    let verdict = |action| match action {
        Action::Admit { request: id, .. } => (id.0, Ok(())),
        Action::Reject { request: id, reason, .. } => (id.0, Err(reason)),
        other => panic!("not a verdict: {other:?}"),
    };
    actions.into_iter().map(verdict).collect()
}

fn submit(
    guard: &mut ReplayGuard,
    ms: u64,
    id: u64,
    request: Request,
) -> Result<(Ticket, Claim), Refusal> {
    let actions =
        guard.handle_input(at_ms(ms), Input::Request { request: RequestId(id), http: request });
    guard.check_invariants();
    match <[Action; 1]>::try_from(actions).unwrap() {
        [Action::Claim { ticket, claim, .. }] => Ok((ticket, claim)),
        [Action::Reject { reason, .. }] => Err(reason),
        other => panic!("no claim came first: {other:?}"),
    }
}

fn ticket(guard: &mut ReplayGuard, ms: u64, id: u64) -> Ticket {
    submit(guard, ms, id, signed_get(id.into(), EPOCH)).unwrap().0
}

fn answer(guard: &mut ReplayGuard, ms: u64, ticket: Ticket, mark: Mark) -> Vec<Verdict> {
    verdicts(guard, at_ms(ms), Input::Answer { ticket, result: Ok(mark) })
}

#[test]
fn only_a_fresh_answer_admits_and_only_once() {
    let mut guard = guard(Config::default());
    let [fresh, seen, failed] = [1, 2, 3].map(|id| ticket(&mut guard, 0, id));
    assert_eq!(answer(&mut guard, 1, seen, Mark::Seen), [(2, Err(Refusal::Replayed))]);
    assert_eq!(answer(&mut guard, 1, fresh, FRESH), [(1, Ok(()))]);
    let error = Excerpt::new("redis.internal is down");
    let input = Input::Answer { ticket: failed, result: Err(error.clone()) };
    let refusal = Refusal::StoreFailed(error);
    assert_eq!(verdicts(&mut guard, at_ms(1), input), [(3, Err(refusal.clone()))]);
    assert_eq!(refusal.http_status(), 503);
    assert_eq!(refusal.to_string(), "the replay store is unavailable");
    for settled in [fresh, seen, failed] {
        assert_eq!(answer(&mut guard, 2, settled, FRESH), []);
    }
    assert_eq!((guard.retained_state(), guard.next_deadline()), Default::default());
}

#[test]
fn a_late_answer_fails_closed_with_or_without_a_tick() {
    let mut guard = guard(Config::default());
    let [timely, late] = [1, 2].map(|id| ticket(&mut guard, 0, id));
    let unanswered = ticket(&mut guard, 500, 3);
    assert_eq!(guard.next_deadline(), Some(at_ms(2_000).monotonic));
    assert_eq!(answer(&mut guard, 1_999, timely, FRESH), [(1, Ok(()))]);
    assert_eq!(answer(&mut guard, 2_000, late, FRESH), [(2, Err(Refusal::TimedOut))]);
    assert_eq!(verdicts(&mut guard, at_ms(2_500), Input::Tick), [(3, Err(Refusal::TimedOut))]);
    assert_eq!(guard.next_deadline(), None);

    // The request's ID is used again, and the old answer must not stand for the new claim.
    ticket(&mut guard, 2_500, 3);
    assert_eq!(answer(&mut guard, 2_501, unanswered, FRESH), []);
}

#[test]
fn an_answer_for_another_guard_admits_nothing() {
    let mut ours = guard(Config::default());
    let mut theirs = ReplayGuard::new(Config::default(), Seed::insecure(2)).unwrap();
    ticket(&mut ours, 0, 1);
    assert_eq!(answer(&mut ours, 1, ticket(&mut theirs, 0, 1), FRESH), []);
}

#[test]
fn an_answer_after_the_host_was_suspended_is_late() {
    for (unix_ms, verdict) in [(62_999, Ok(())), (63_000, Err(Refusal::TimedOut))] {
        let mut guard = guard(Config::default());
        let input = Input::Answer { ticket: ticket(&mut guard, 0, 1), result: Ok(FRESH) };
        let resumed = Now { unix: at_ms(unix_ms).unix, ..at_ms(1) };
        assert_eq!(verdicts(&mut guard, resumed, input), [(1, verdict)]);
    }
}

#[test]
fn a_forgery_makes_no_claim() {
    let (mut guard, real) = (guard(Config::default()), signed_get(0, EPOCH));
    let forged = get(forge(&real.authorization, "sig", "11".repeat(64)));
    assert!(matches!(submit(&mut guard, 0, 1, forged), Err(Refusal::InvalidEvent(_))));
    assert_eq!(guard.retained_state().pending_claims, 0);
    assert!(submit(&mut guard, 0, 2, real).is_ok());
}

#[test]
fn pending_claims_are_capped_in_all_and_for_each_tenant() {
    let mut guard = guard(config(|c| (c.max_pending, c.max_pending_per_tenant) = (3, 2)));
    let send = |guard: &mut _, community| {
        let mut request = signed_get(0, EPOCH);
        request.tenant = tenant(community, ORIGIN);
        submit(guard, 0, 0, request).map(|(ticket, _)| ticket)
    };
    let outcomes = ["a", "a", "a", "b", "c"].map(|community| send(&mut guard, community));
    let refusals = outcomes.clone().map(Result::err);
    assert_eq!(refusals, [None, None, Some(Refusal::Busy), None, Some(Refusal::Busy)]);
    assert_eq!(guard.retained_state().waiting_tenants, 2);
    answer(&mut guard, 0, outcomes[0].clone().unwrap(), Mark::Seen);
    assert!(send(&mut guard, "a").is_ok());
}

#[test]
fn a_reset_fails_pending_claims_and_every_token_that_could_predate_it() {
    let mut guard = guard(Config::default());
    let pending = ticket(&mut guard, 0, 1);
    let wait = |retry_after_secs| Refusal::StoreReset { retry_after_secs };
    let reset = |at| Input::StoreReset { at: Timestamp::from_secs(at) };
    assert_eq!(verdicts(&mut guard, at_ms(0), reset(EPOCH)), [(1, Err(wait(90)))]);
    assert_eq!(answer(&mut guard, 1, pending, FRESH), []);

    // Word of an older reset shortens nothing.
    verdicts(&mut guard, at_ms(1), reset(EPOCH - 1_000));
    assert_eq!(submit(&mut guard, 40_000, 2, signed_get(2, EPOCH + 40)), Err(wait(50)));
    assert_eq!(submit(&mut guard, 100_000, 3, signed_get(3, EPOCH + 89)), Err(wait(1)));
    assert!(submit(&mut guard, 100_000, 4, signed_get(4, EPOCH + 90)).is_ok());
    assert_eq!((wait(50).http_status(), wait(50).retry_after_secs()), (503, Some(50)));

    // A reset dated in the future counts as now.
    assert_eq!(verdicts(&mut guard, at_ms(100_000), reset(u64::MAX)), [(4, Err(wait(100)))]);
}

#[test]
fn a_client_with_any_clock_is_told_the_shortest_wait_that_is_enough() {
    for (secs, skew) in [(10, 0), (10, 20), (10, -20), (95, -20), (109, -20), (140, -60)] {
        let mut guard = guard(Config::default());
        verdicts(&mut guard, at_ms(0), Input::StoreReset { at: Timestamp::from_secs(EPOCH) });
        let mut send = |secs: u64| {
            let date = (EPOCH + secs).saturating_add_signed(skew);
            submit(&mut guard, secs * 1_000, 1, signed_get(1, date))
        };
        let wait = send(secs).unwrap_err().retry_after_secs().unwrap();
        assert_eq!(send(secs + wait - 1), Err(Refusal::StoreReset { retry_after_secs: 1 }));
        assert!(send(secs + wait).is_ok(), "{secs} {skew}");
    }
}

#[test]
fn a_pending_claim_that_an_old_reset_fails_is_never_told_to_wait_0_s() {
    let mut guard = guard(Config::default());
    ticket(&mut guard, 0, 1);
    let reset = Input::StoreReset { at: Timestamp::from_secs(EPOCH - 1_000) };
    let refusal = Refusal::StoreReset { retry_after_secs: 1 };
    assert_eq!(verdicts(&mut guard, at_ms(0), reset), [(1, Err(refusal))]);
}

#[test]
fn an_answer_tells_of_a_reset() {
    let mut guard = guard(Config::default());
    let [first, second, third] = [1, 2, 3].map(|id| ticket(&mut guard, 0, id));
    let since = |secs| Mark::Fresh { remembers_since: Timestamp::from_secs(secs) };
    assert_eq!(answer(&mut guard, 0, first, since(EPOCH - 90)), [(1, Ok(()))]);
    let wait = Refusal::StoreReset { retry_after_secs: 1 };
    assert_eq!(answer(&mut guard, 0, second, since(EPOCH - 89)), [(2, Err(wait.clone()))]);
    assert_eq!(answer(&mut guard, 0, third, FRESH), [(3, Err(wait.clone()))]);
    assert_eq!(submit(&mut guard, 0, 4, signed_get(4, EPOCH)), Err(wait));
}

#[test]
fn the_ttl_is_never_under_the_floor_or_the_window() {
    assert_eq!(DEFAULT_REPLAY_TTL_SECS, 120);
    for (asked, tolerance, issued) in [
        (120, 60, 150),
        (0, 60, 150),
        (5, 10, 120),
        (600, 60, 600),
        (u64::MAX, 60, 3_600),
        (120, 1_785, 3_600),
    ] {
        let mut guard = guard(config(|c| {
            (c.ttl_secs, c.past_tolerance_secs, c.future_tolerance_secs) =
                (asked, tolerance, tolerance);
        }));
        let (_, claim) = submit(&mut guard, 0, 1, signed_get(0, EPOCH)).unwrap();
        assert_eq!(claim.ttl_secs(), issued, "asked for {asked} with ±{tolerance}");
    }
    assert_eq!([1, 9_999].map(|ttl| Claim::new("key", ttl).ttl_secs()), [120, 3_600]);
}

#[test]
fn the_prefix_can_be_changed() {
    let request = signed_get(0, EPOCH);
    let id = decode(&request.authorization)["id"].as_str().unwrap().to_owned();
    let mut guard = guard(config(|config| config.key_prefix = "eu:app".into()));
    let (_, claim) = submit(&mut guard, 0, 1, request).unwrap();
    assert_eq!(claim.key(), format!("eu:app:acme:nip98:{id}"));
}

#[test]
fn a_bad_config_names_its_field() {
    for (config, field) in [
        (config(|c| c.past_tolerance_secs = 3_511), "past_tolerance_secs"),
        (config(|c| c.future_tolerance_secs = u64::MAX), "future_tolerance_secs"),
        (config(|c| c.margin_secs = 2), "margin_secs"),
        (config(|c| c.claim_timeout = Duration::ZERO), "claim_timeout"),
        (config(|c| c.max_pending = 0), "max_pending"),
        (config(|c| c.max_pending_per_tenant = 0), "max_pending_per_tenant"),
        (config(|c| c.max_header_bytes = 0), "max_header_bytes"),
        (config(|c| c.key_prefix = String::new()), "key_prefix"),
        (config(|c| c.key_prefix = "{app}".into()), "key_prefix"),
    ] {
        assert_eq!(ReplayGuard::new(config, Seed::insecure(1)).unwrap_err().field(), field);
    }
}

#[cfg(feature = "serde")]
#[test]
fn a_recording_replays_and_deserialising_validates() {
    fn through_json<T: serde::Serialize + serde::de::DeserializeOwned>(value: &T) -> T {
        serde_json::from_str(&serde_json::to_string(value).unwrap()).unwrap()
    }
    let mut live = guard(Config::default());
    let mut replayed = guard(through_json(live.config()));
    let mut step = |input: Input| {
        let actions = replayed.handle_input(at_ms(0), through_json(&input));
        assert_eq!(through_json(&actions), live.handle_input(at_ms(0), input));
        actions
    };
    step(Input::Request { request: RequestId(1), http: get([0xff]) });
    let actions = step(Input::Request { request: RequestId(2), http: signed_get(0, EPOCH) });
    let [Action::Claim { ticket, .. }] = actions[..] else { panic!("{actions:?}") };
    assert!(matches!(
        step(Input::Answer { ticket, result: Ok(FRESH) })[..],
        [Action::Admit { .. }]
    ));

    let claim: Claim = serde_json::from_str(r#"{"key":"k","ttl_secs":1}"#).unwrap();
    assert_eq!(claim.ttl_secs(), 120);
    assert!(serde_json::from_str::<nostr_sansio::replay::CommunityId>(r#""a:b""#).is_err());
}

#[test]
fn a_full_memory_set_refuses_and_evicts_nothing() {
    let mut set = MemorySeenSet::new(2, Timestamp::from_secs(0));
    let mut mark = |ms, key, ttl| set.try_mark(at_ms(ms), &Claim::new(key, ttl)).ok();
    assert_eq!([mark(0, "long", 600), mark(0, "short", 120)], [Some(FRESH); 2]);
    assert_eq!(mark(119_999, "third", 120), None);
    assert_eq!([mark(119_999, "long", 600), mark(119_999, "short", 120)], [Some(Mark::Seen); 2]);
    assert_eq!(mark(120_000, "third", 120), Some(FRESH));
    assert_eq!(mark(120_000, "long", 600), Some(Mark::Seen));
}

#[test]
fn a_key_set_again_before_it_was_swept_gets_its_whole_ttl() {
    let mut set = MemorySeenSet::new(100, Timestamp::from_secs(0));
    let claims = Vec::from_iter((10..50).map(|n| Claim::new(n.to_string(), 120)));
    for claim in &claims {
        set.try_mark(at_ms(0), claim).unwrap();
    }
    assert_eq!(set.try_mark(at_ms(120_000), &claims[39]), Ok(FRESH));
    for _ in 0..10 {
        assert_eq!(set.try_mark(at_ms(239_999), &claims[39]), Ok(Mark::Seen));
    }
    assert_eq!(set.len(), 1);
}
