//! Takes one request from its head and body to a verdict. All clones of a layer share one gate.

use std::fmt;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use bytes::Bytes;
use http::header::AUTHORIZATION;
use http::request::Parts;
use http_body::Body;
use nostr_sansio::replay::{
    Action, AuthTag, BodyHash, Config, Input, Refusal, Request, authenticate, verify,
};
use nostr_sansio::{Machine, RequestId, VerifiedEvent};
use nostr_sansio_tokio::Throttle;

use crate::body::{Limits, Reader};
use crate::caller::Caller;
use crate::clock::now;
use crate::rejection::Rejection;
use crate::store::Store;
use crate::tenants::{Tenants, target};

#[cfg(feature = "trace")]
pub(crate) type Guard = nostr_sansio_tokio::Traced<nostr_sansio::replay::ReplayGuard>;
#[cfg(not(feature = "trace"))]
pub(crate) type Guard = nostr_sansio::replay::ReplayGuard;

pub(crate) struct Gate {
    config: Config,
    guard: Mutex<Guard>,
    store: Store,
    tenants: Tenants,
    pub(crate) bodies: Reader,
    requests: AtomicU64,
    /// The last reset that the guard was told of, in Unix seconds.
    known_reset: AtomicU64,
}

impl Gate {
    pub(crate) fn new(guard: Guard, store: Store, tenants: Tenants, limits: Limits) -> Self {
        let config = guard.config().clone();
        let window = config.past_tolerance_secs + config.future_tolerance_secs + 1;
        let bodies = Reader::new(limits, Duration::from_secs(window));
        let (requests, known_reset) = Default::default();
        Self { config, guard: Mutex::new(guard), store, tenants, bodies, requests, known_reset }
    }

    pub(crate) async fn admit(
        &self,
        head: &Parts,
        body: impl Body,
    ) -> Result<(Caller, Bytes), Rejection> {
        let tenant = self.tenants.find(head).ok_or(Rejection::UnknownHost)?;
        let header = head.headers.get(AUTHORIZATION).map_or(&[][..], |value| value.as_bytes());
        let (method, target) = (head.method.as_str(), target(head));
        let mut request = Request::new(tenant.clone(), method, target, header, BodyHash::EMPTY);
        if self.bodies.would_buffer(&body) {
            self.check_head(&request)?;
        }
        let (hash, bytes) = self.bodies.read(body).await?;
        request.body = hash;
        let token = self.authenticate(request).await?;
        Ok((Caller { token, tenant }, bytes))
    }

    /// Refuses what no body could put right, before any memory is spent on one.
    fn check_head(&self, without_body: &Request) -> Result<(), Refusal> {
        match verify(&self.config, without_body, now().unix) {
            Ok(_) | Err(Refusal::Mismatch(AuthTag::Payload)) => Ok(()),
            Err(refusal) => Err(refusal),
        }
    }

    async fn authenticate(&self, request: Request) -> Result<VerifiedEvent, Refusal> {
        let at = self.store.0.last_reset();
        if self.known_reset.load(Ordering::Relaxed) < at.as_secs() {
            // The requests that a reset rejects find that out in their own `authenticate`.
            drop(self.step(Input::StoreReset { at }));
            self.known_reset.fetch_max(at.as_secs(), Ordering::Relaxed);
        }
        let id = RequestId(self.requests.fetch_add(1, Ordering::Relaxed));
        let step = |input| self.step(input);
        let verdict = authenticate(id, request, step, &self.store, tokio::time::sleep).await;
        static FAILURES: Throttle = Throttle::new();
        if let Err(Refusal::StoreFailed(error)) = &verdict
            && FAILURES.allows()
        {
            tracing::warn!("claim failed: {error}");
        }
        verdict
    }

    /// The clock is read under the lock, so that time follows the order of the inputs.
    fn step(&self, input: Input) -> Vec<Action> {
        let mut guard = self.guard.lock().unwrap_or_else(PoisonError::into_inner);
        guard.handle_input(now(), input)
    }
}

impl fmt::Debug for Gate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut gate = f.debug_struct("Gate");
        gate.field("config", &self.config).field("tenants", &self.tenants).finish_non_exhaustive()
    }
}
