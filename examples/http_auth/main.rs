//! An HTTP server that admits each NIP-98 token once, across any number of pods on one Redis.
//!
//! ```sh
//! cargo run --example http_auth -- --tenant acme=http://127.0.0.1:3000
//! header=$(cargo run -q --example http_auth -- sign http://127.0.0.1:3000/me)
//! curl -H "$header" http://127.0.0.1:3000/me   # the caller's public key
//! curl -H "$header" http://127.0.0.1:3000/me   # 401: already used
//! ```

mod options;
mod redis_set;
mod sign;
mod survey;

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, LazyLock, Mutex};
use std::time::{Instant, UNIX_EPOCH};

use anyhow::{Context, Result};
use axum::body::Body;
use axum::extract::State;
use axum::http::header::{AUTHORIZATION, HOST, RETRY_AFTER, WWW_AUTHENTICATE};
use axum::http::request::Parts;
use axum::http::{HeaderName, StatusCode};
use axum::response::{IntoResponse, Response};
use clap::Parser;
use futures_util::TryStreamExt;
use nostr_sansio::replay::{
    Action, BodyHash, Claim, Input, Mark, MemorySeenSet, Refusal, ReplayGuard, Request, SeenSet,
    Tenant, authenticate,
};
use nostr_sansio::{Machine, Now, RequestId, Seed, Timestamp};
use sha2::{Digest, Sha256};
use tokio::net::TcpListener;

use self::options::{Command, Options};
use self::redis_set::RedisSeenSet;
use nostr_sansio_tokio::Traced;

const MEMORY_SET_KEYS: usize = 1 << 20;

#[tokio::main]
async fn main() -> Result<()> {
    let options = Options::parse();
    if let Some(Command::Sign(options)) = &options.command {
        return sign::run(options);
    }
    options.check_hosts()?;
    let guard = Traced::new(options.config(), Seed::new(random()?), options.trace.as_deref())?;
    let guard = SharedGuard(Arc::new(Mutex::new(guard)));
    let store = Store::open(&options, guard.clone()).await?;
    let app = App { tenants: options.tenants, guard, store, requests: AtomicU64::new(0) };

    let listener = (TcpListener::bind(options.listen).await)
        .with_context(|| format!("cannot listen on {}", options.listen))?;
    eprintln!("listening on {}", listener.local_addr()?);
    let router = axum::Router::new().fallback(handle).with_state(Arc::new(app));
    Ok(axum::serve(listener, router).await?)
}

struct App {
    tenants: Vec<Tenant>,
    guard: SharedGuard,
    store: Store,
    requests: AtomicU64,
}

async fn handle(State(app): State<Arc<App>>, head: Parts, body: Body) -> Response {
    let header = |name: HeaderName| head.headers.get(name).map_or(&[][..], |text| text.as_bytes());
    let host = String::from_utf8_lossy(header(HOST));
    let Some(tenant) = app.tenants.iter().find(|tenant| tenant.origin.has_host(&host)) else {
        return unauthorized("no tenant is served at this Host");
    };
    let Ok(body) = hash(body).await else {
        return (StatusCode::BAD_REQUEST, "the body could not be read\n").into_response();
    };
    let (method, target) = (head.method.as_str(), head.uri.path_and_query());
    let target = target.map_or("", |target| target.as_str());

    let id = RequestId(app.requests.fetch_add(1, Ordering::Relaxed));
    let request = Request::new(tenant.clone(), method, target, header(AUTHORIZATION), body);
    let step = |input| app.guard.step(input);
    match authenticate(id, request, step, &app.store, tokio::time::sleep).await {
        Ok(token) => format!("{}\n", token.author()).into_response(),
        Err(refusal) => refuse(&refusal),
    }
}

/// Hashes the body as it streams by, so that one of any size takes no memory.
async fn hash(body: Body) -> Result<BodyHash, axum::Error> {
    let (mut chunks, mut hasher) = (body.into_data_stream(), Sha256::new());
    while let Some(chunk) = chunks.try_next().await? {
        hasher.update(chunk);
    }
    Ok(BodyHash::from_sha256(hasher.finalize().into()))
}

fn refuse(refusal: &Refusal) -> Response {
    if let Refusal::StoreFailed(error) = refusal {
        eprintln!("claim failed: {error}");
    }
    let Some(secs) = refusal.retry_after_secs() else { return unauthorized(refusal) };
    (StatusCode::SERVICE_UNAVAILABLE, [(RETRY_AFTER, secs)], format!("{refusal}\n")).into_response()
}

fn unauthorized(reason: impl std::fmt::Display) -> Response {
    (StatusCode::UNAUTHORIZED, [(WWW_AUTHENTICATE, "Nostr")], format!("{reason}\n")).into_response()
}

#[derive(Clone)]
struct SharedGuard(Arc<Mutex<Traced<ReplayGuard>>>);

impl SharedGuard {
    /// Every input passes through here. The clock is read under the lock, so time follows order.
    fn step(&self, input: Input) -> Vec<Action> {
        self.0.lock().unwrap().handle_input(now(), input)
    }
}

enum Store {
    Redis(RedisSeenSet),
    Memory(Mutex<MemorySeenSet>),
}

impl Store {
    async fn open(options: &Options, guard: SharedGuard) -> Result<Self> {
        let Some(url) = options.redis.as_deref() else {
            eprintln!(
                "warning: without --redis, used tokens are kept in memory, so another pod or a \
                 restart admits them again"
            );
            let set = MemorySeenSet::new(MEMORY_SET_KEYS, Timestamp::from_secs(0));
            return Ok(Self::Memory(Mutex::new(set)));
        };
        let client = redis::Client::open(url).context("--redis is not a Redis URL")?;
        // The requests that a reset rejects find that out in their own `authenticate`.
        let on_reset = move |at| drop(guard.step(Input::StoreReset { at }));
        Ok(Self::Redis(RedisSeenSet::connect(client, options.new_store, on_reset).await?))
    }
}

impl SeenSet for Store {
    type Error = anyhow::Error;

    async fn try_mark(&self, claim: &Claim) -> Result<Mark> {
        match self {
            Self::Redis(set) => set.try_mark(claim).await,
            Self::Memory(set) => Ok(set.lock().unwrap().try_mark(now(), claim)?),
        }
    }
}

fn now() -> Now {
    static START: LazyLock<Instant> = LazyLock::new(Instant::now);
    Now::new(START.elapsed(), UNIX_EPOCH.elapsed().unwrap_or_default())
}

fn random<const N: usize>() -> Result<[u8; N]> {
    let mut bytes = [0; N];
    getrandom::fill(&mut bytes).map_err(anyhow::Error::msg)?;
    Ok(bytes)
}
