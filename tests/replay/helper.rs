//! The async helper, polled by hand so that no runtime or timing is involved.

use std::cell::{Cell, RefCell};
use std::future::{pending, poll_fn, ready};
use std::task::Poll;

use futures_util::FutureExt;
use nostr_sansio::replay::{
    Action, Claim, Config, Input, Mark, Refusal, ReplayGuard, authenticate, authenticate_blocking,
};
use nostr_sansio::{Machine, RequestId, VerifiedEvent};

use common::replay_fixtures::*;
use common::{EPOCH, at_ms};

/// A guard, a clock, and a store that answers only when the test says so.
struct Rig {
    guard: RefCell<ReplayGuard>,
    ms: Cell<u64>,
    answer: Cell<Option<Result<Mark, &'static str>>>,
    claims: Cell<usize>,
}

impl Rig {
    async fn try_mark(&self, _: Claim) -> Result<Mark, &'static str> {
        self.claims.update(|claims| claims + 1);
        poll_fn(|_| self.answer.get().map_or(Poll::Pending, Poll::Ready)).await
    }

    fn new(config: Config) -> Self {
        let (ms, answer, claims) = Default::default();
        Self { guard: guard(config).into(), ms, answer, claims }
    }

    fn step(&self, input: Input) -> Vec<Action> {
        self.guard.borrow_mut().handle_input(at_ms(self.ms.get()), input)
    }

    /// Starts a request, which must then be waiting for the store.
    fn start(&self, id: u64) -> impl Future<Output = Result<VerifiedEvent, Refusal>> {
        let (request, step) = (signed_get(id.into(), EPOCH), |input| self.step(input));
        let mut call = Box::pin(authenticate(
            RequestId(id),
            request,
            step,
            |claim| self.try_mark(claim),
            |_| pending::<()>(),
        ));
        assert_eq!(call.as_mut().now_or_never(), None);
        call
    }
}

fn finish(call: impl Future<Output = Result<VerifiedEvent, Refusal>>) -> Result<(), Refusal> {
    call.now_or_never().unwrap().map(drop)
}

#[test]
fn requests_wait_for_the_store_together_and_each_gets_its_own_verdict() {
    let rig = Rig::new(Config::default());
    let [first, second, third] = [1, 2, 3].map(|id| rig.start(id));
    assert_eq!(rig.claims.get(), 3);
    rig.answer.set(Some(Ok(Mark::Seen)));
    assert_eq!(finish(third), Err(Refusal::Replayed));
    rig.answer.set(Some(Err("down\r\n")));
    assert!(matches!(finish(first), Err(Refusal::StoreFailed(e)) if e.as_str() == r"down\r\n"));
    rig.answer.set(Some(Ok(FRESH)));
    assert_eq!(finish(second), Ok(()));
}

#[test]
fn a_refused_request_never_reaches_the_store_and_a_silent_store_times_out() {
    let rig = Rig::new(Config::default());
    let sleep = |timeout: std::time::Duration| {
        rig.ms.set(timeout.as_millis() as u64);
        ready(())
    };
    let call = |request| {
        finish(authenticate(
            RequestId(1),
            request,
            |i| rig.step(i),
            |claim| rig.try_mark(claim),
            sleep,
        ))
    };
    assert_eq!((call(get("Nostr !")), rig.claims.get()), (Err(Refusal::NotBase64), 0));
    assert_eq!((call(signed_get(0, EPOCH)), rig.ms.get()), (Err(Refusal::TimedOut), 2_000));
    assert_eq!(rig.guard.borrow().retained_state().pending_claims, 0);
}

#[test]
fn a_claim_that_another_input_failed_is_not_admitted() {
    let rig = Rig::new(Config::default());
    let call = rig.start(1);
    rig.step(Input::StoreReset { at: at_ms(0).unix });
    rig.answer.set(Some(Ok(FRESH)));
    assert_eq!(finish(call).unwrap_err().http_status(), 503);
}

#[test]
fn an_abandoned_request_frees_its_place() {
    let rig = Rig::new(config(|config| config.max_pending = 1));
    drop(rig.start(1));
    rig.ms.set(2_000);
    let next = rig.start(2);
    rig.answer.set(Some(Ok(FRESH)));
    assert_eq!(finish(next), Ok(()));
}

#[test]
fn the_blocking_form_admits_only_a_fresh_answer_in_time() {
    let (rig, fresh) = (Rig::new(Config::default()), Mark::Fresh { remembers_since: 0.into() });
    let check = |id: u64, takes_ms, answer: Result<Mark, &str>| {
        let (request, step) = (signed_get(id.into(), EPOCH), |input| rig.step(input));
        let try_mark = |_: &Claim| {
            rig.ms.update(|ms| ms + takes_ms);
            answer
        };
        authenticate_blocking(RequestId(id), request, step, try_mark).map(drop)
    };
    assert_eq!(check(1, 1_999, Ok(fresh)), Ok(()));
    assert_eq!(check(2, 0, Ok(Mark::Seen)), Err(Refusal::Replayed));
    assert!(matches!(check(3, 0, Err("down")), Err(Refusal::StoreFailed(_))));
    assert_eq!(check(4, 2_001, Ok(fresh)), Err(Refusal::TimedOut));
}
