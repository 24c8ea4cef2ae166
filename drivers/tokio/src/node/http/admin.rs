//! Management calls (NIP-86), behind the replay guard.

use std::fmt::Display;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use http_body_util::{BodyExt, Limited};
use hyper::body::Incoming;
use hyper::header::{self, HeaderValue};
use hyper::{Request, StatusCode};
use nostr::types::Url;
use nostr_sansio::database::Write;
use nostr_sansio::moderation::{Call, Reply};
use nostr_sansio::replay::{
    self, AuthTag, BodyHash, Mark, Refusal, ReplayGuard, Tenant, UnreadBody,
};
use nostr_sansio::{Excerpt, Machine, PublicKey, RelayUrl, RequestId, Timestamp};
use tokio::time::{sleep, timeout};

use super::{Response, respond};
use crate::clock::{Clock, random_seed};
use crate::node::error::{Error, StartError};
use crate::node::handle::{Node, WeakNode};

const MAX_BODY_BYTES: usize = 64 << 10;
const BODY_TIMEOUT: Duration = Duration::from_secs(10);

pub(super) struct Admin {
    keys: Vec<PublicKey>,
    /// One for each URL that a token may name.
    tenants: Vec<Tenant>,
    config: replay::Config,
    guard: Mutex<ReplayGuard>,
    clock: Clock,
    last_request: AtomicU64,
}

impl Admin {
    pub(super) fn new(keys: Vec<PublicKey>, names: &[&RelayUrl]) -> Result<Self, StartError> {
        let mut tenants = Vec::new();
        for name in names.iter().flat_map(|name| spellings(name)) {
            let tenant = "relay".parse().and_then(|community| Tenant::of_relay(community, &name));
            tenants.push(tenant.map_err(|error| StartError::Serving(Excerpt::new(error)))?);
        }
        let mut config = replay::Config::default();
        // The claim waits behind the relay's writes.
        config.claim_timeout = Duration::from_secs(10);
        let guard = ReplayGuard::new(config.clone(), random_seed())?.into();
        Ok(Self { keys, tenants, config, guard, clock: Clock::start(), last_request: 0.into() })
    }

    pub(super) async fn answer(
        &self,
        node: &WeakNode,
        request: Request<Incoming>,
    ) -> Result<Response, Error> {
        let node = node.upgrade()?;
        let (admin, call) = match self.admit(&node, request).await {
            Ok(admitted) => admitted,
            Err(refusal) => return Ok(*refusal),
        };
        let body = match node.read(|provider| call.reply(provider.moderation())).await? {
            Reply::Now(body) => body,
            Reply::AfterStoring(changes) => {
                for change in changes {
                    let record = change.to_record();
                    if let Err(error) = node.moderate(change).await {
                        return Ok(refuse(StatusCode::SERVICE_UNAVAILABLE, error));
                    }
                    tracing::info!("the administrator {admin} has stored {record}");
                }
                Reply::DONE.into()
            }
        };
        Ok(respond(StatusCode::OK, "application/json", body))
    }

    async fn admit(
        &self,
        node: &Node,
        request: Request<Incoming>,
    ) -> Result<(PublicKey, Call), Box<Response>> {
        let (head, body) = request.into_parts();
        let token = head.headers.get(header::AUTHORIZATION).map_or(&[][..], HeaderValue::as_bytes);
        // A stranger's request is not read on, and leaves no claim in the database.
        let (admin, tenant) = self.check(token)?;
        let reading = timeout(BODY_TIMEOUT, Limited::new(body, MAX_BODY_BYTES).collect()).await;
        let Ok(Ok(body)) = reading.map(|body| body.map(|body| body.to_bytes())) else {
            let why = "the body must arrive in 10 s, and have at most 64 KiB";
            return Err(refuse(StatusCode::BAD_REQUEST, why).into());
        };
        let request = replay::Request::new(tenant, "POST", "/", token, BodyHash::of(&body));
        let id = RequestId(self.last_request.fetch_add(1, Ordering::Relaxed));
        let step = |input| {
            let mut guard = self.guard.lock().unwrap_or_else(PoisonError::into_inner);
            guard.handle_input(self.clock.now(), input)
        };
        let try_mark = |claim| async move {
            let is_new = node.write_moderation(Write::Claim(claim)).await?;
            let fresh = Mark::Fresh { remembers_since: Timestamp::zero() };
            Ok::<_, Error>(if is_new { fresh } else { Mark::Seen })
        };
        replay::authenticate(id, request, step, try_mark, sleep).await.map_err(refuse_token)?;
        let call = Call::parse(&body).map_err(|error| refuse(StatusCode::BAD_REQUEST, error))?;
        Ok((admin, call))
    }

    /// The administrator whose token it is, and the URL that it is for.
    fn check(&self, token: &[u8]) -> Result<(PublicKey, Tenant), Box<Response>> {
        for tenant in &self.tenants {
            let head = replay::Request::from_head(
                tenant.clone(),
                "POST",
                "/",
                token,
                UnreadBody::NotEmpty,
            );
            match replay::verify(&self.config, &head, self.clock.now().unix) {
                Ok(token) if self.keys.contains(&token.author()) => {
                    return Ok((token.author(), head.tenant));
                }
                Ok(_) => return Err(unauthorized("this key is not an administrator's")),
                Err(Refusal::Mismatch(AuthTag::Url)) => {}
                Err(refusal) => return Err(refuse_token(refusal)),
            }
        }
        let own = self.tenants.first().map(|it| format!("{}{}", it.origin, it.mount));
        let own = own.unwrap_or_default();
        Err(unauthorized(format_args!("the token's `u` tag must be this relay's URL, {own}")))
    }
}

/// Any name for loopback stands for any other, as it does for NIP-42.
fn spellings(name: &RelayUrl) -> Vec<RelayUrl> {
    let mut names = vec![name.clone()];
    if name.is_localhost() {
        for host in ["localhost", "127.0.0.1", "[::1]"] {
            let mut url = <&Url>::from(name).clone();
            if url.set_host(Some(host)).is_ok() {
                names.extend(RelayUrl::parse(url.as_str()));
            }
        }
    }
    names
}

fn refuse(status: StatusCode, why: impl Display) -> Response {
    throttled!(warn, "a management call is refused: {why}");
    respond(status, "application/json", Reply::error(why))
}

fn unauthorized(why: impl Display) -> Box<Response> {
    let mut response = refuse(StatusCode::UNAUTHORIZED, why);
    response.headers_mut().insert(header::WWW_AUTHENTICATE, HeaderValue::from_static("Nostr"));
    response.into()
}

fn refuse_token(refusal: Refusal) -> Box<Response> {
    let Some(secs) = refusal.retry_after_secs() else { return unauthorized(refusal) };
    let mut response = refuse(
        StatusCode::SERVICE_UNAVAILABLE,
        format_args!("the database cannot note the token: {refusal}"),
    );
    response.headers_mut().insert(header::RETRY_AFTER, secs.into());
    response.into()
}
