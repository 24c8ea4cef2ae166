//! The replay guard, on a truthful seen-set that may be slow, fail or forget: a token is admitted
//! once, never unverified, and every request gets one verdict.

use std::collections::{BTreeMap, BTreeSet};

use arbitrary::{Result, Unstructured};
use nostr_sansio::replay::{
    Action, BodyHash, Claim, CommunityId, Config, Input, Mark, MemorySeenSet, ReplayGuard, Request,
    RetainedState, Ticket, UnreadBody,
};
use nostr_sansio::{EventId, Instant, Now, RequestId, Timestamp, VerifiedEvent};

use super::nip98::unwrap_header;
use super::rig::{Model, Rig, Step, recent};

pub struct Guard {
    store: MemorySeenSet,
    requests: u64,
    claims: Vec<(Ticket, Claim)>,
    /// The store's answers that have yet to reach the guard.
    answers: BTreeMap<Ticket, Mark>,
    pending: BTreeMap<RequestId, Pending>,
    admitted: BTreeSet<(CommunityId, EventId)>,
}

struct Pending {
    ticket: Ticket,
    deadline: Instant,
    community: CommunityId,
    token: VerifiedEvent,
}

impl Default for Guard {
    fn default() -> Self {
        let (claims, answers, pending, admitted) = Default::default();
        let store = MemorySeenSet::new(usize::MAX, Timestamp::from_secs(0));
        Self { store, requests: 0, claims, answers, pending, admitted }
    }
}

impl Model for Guard {
    type Machine = ReplayGuard;
    const TICK: Input = Input::Tick;

    fn config(_: &mut Unstructured<'_>) -> Result<Config> {
        let mut config = Config::default();
        (config.max_pending, config.max_pending_per_tenant) = (3, 2);
        Ok(config)
    }

    fn aim(&mut self, u: &mut Unstructured<'_>, now: Now, input: Input) -> Result<Input> {
        Ok(match input {
            Input::Request { http, .. } => {
                self.requests += 1;
                Input::Request { request: RequestId(self.requests), http }
            }
            Input::Answer { ticket, result } => {
                let Some((ticket, claim)) = recent(u, &self.claims)? else {
                    return Ok(Input::Answer { ticket, result });
                };
                let mark = self.answers.remove(ticket);
                let mark = mark.unwrap_or_else(|| self.store.try_mark(now, claim).unwrap());
                if u.ratio(3, 4)? {
                    Input::Answer { ticket: *ticket, result: result.and(Ok(mark)) }
                } else {
                    self.answers.insert(*ticket, mark);
                    Input::Tick
                }
            }
            Input::StoreReset { at } if u.arbitrary()? => Input::StoreReset { at },
            Input::StoreReset { .. } => {
                self.store = MemorySeenSet::new(usize::MAX, now.unix);
                if u.arbitrary()? { Input::StoreReset { at: now.unix } } else { Input::Tick }
            }
            other => other,
        })
    }

    fn check(&mut self, guard: &ReplayGuard, step: &Step<'_, Self>) {
        guard.check_invariants();
        let mut asking = match step.input {
            Input::Request { request: id, http: request } => Some((*id, request)),
            _ => None,
        };
        for action in step.actions {
            match action {
                Action::Claim { request: id, ticket, claim, timeout, .. } => {
                    let (_, request) = asking.take_if(|asking| asking.0 == *id).unwrap();
                    let token = valid_token(guard.config(), request, step.now);
                    let community = request.tenant.community.clone();
                    assert_eq!(claim.key(), format!("buzz:{community}:nip98:{}", token.id()));
                    let deadline = step.now.monotonic + *timeout;
                    self.pending
                        .insert(*id, Pending { ticket: *ticket, deadline, community, token });
                    self.claims.push((*ticket, claim.clone()));
                }
                Action::Admit { request: id, event, .. } => {
                    let pending = self.pending.remove(id).expect("admitted without a claim");
                    assert!(step.now.monotonic < pending.deadline, "admitted on a late answer");
                    assert!(
                        matches!(step.input, Input::Answer { ticket, result: Ok(Mark::Fresh { .. }) }
                        if *ticket == pending.ticket)
                    );
                    assert_eq!(event.as_json(), pending.token.as_json());
                    // No TTL can make up for a calendar that is set back.
                    let is_first = self.admitted.insert((pending.community, event.id()));
                    assert!(is_first || !step.is_steady, "admitted twice");
                }
                Action::Reject { request: id, .. } => {
                    let is_at_once = asking.take_if(|asking| asking.0 == *id).is_some();
                    assert!(is_at_once || self.pending.remove(id).is_some(), "a second verdict");
                }
                other => panic!("the model does not know {other:?}"),
            }
        }
        assert_eq!((asking, guard.retained_state().pending_claims), (None, self.pending.len()));
    }

    fn finish(rig: &mut Rig<Self>) {
        if rig.settle() {
            assert_eq!(rig.machine.retained_state(), RetainedState::default());
        }
    }
}

/// Every token of the universe is for a `GET` of `/` without a body.
fn valid_token(config: &Config, request: &Request, now: Now) -> VerifiedEvent {
    let token = VerifiedEvent::from_json(unwrap_header(&request.authorization)).unwrap();
    let age = i128::from(now.unix.as_secs()) - i128::from(token.created_at().as_secs());
    assert!(
        age <= config.past_tolerance_secs.into() && -age <= config.future_tolerance_secs.into()
    );
    assert_eq!((&*request.method, &*request.target, request.body), ("GET", "/", BodyHash::EMPTY));
    assert_ne!(request.unread, Some(UnreadBody::NotEmpty));
    token
}
