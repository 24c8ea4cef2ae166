//! The layer and the extractor in axum apps, with no sockets and on a paused clock.

use std::convert::Infallible;
use std::sync::Mutex;
use std::time::Duration;

use axum::Router;
use axum::body::Body;
use axum::routing::{any, get, post};
use bytes::Bytes;
use futures_util::{StreamExt, stream};
use http::{HeaderValue, Request, Response};
use http_body_util::{BodyExt, Full};
use nostr_sansio::replay::{BodyHash, Claim, Mark, MemorySeenSet, Refusal, Tenant};
use nostr_sansio_http::{Builder, Caller, Cors, Nip98Layer, Rejection, SharedSeenSet};
use tokio::time::{Instant, sleep};
use tower_http::cors::CorsLayer;
use tower_layer::Layer;
use tower_service::Service;

use common::tokens::{HOST, sign, token, unix_now};

fn acme() -> Builder {
    Nip98Layer::builder().tenant("acme", "https://acme.example")
}

/// A store that no earlier run can have used.
fn new_set() -> Mutex<MemorySeenSet> {
    Mutex::new(MemorySeenSet::new(1_000, 0.into()))
}

async fn who(caller: Caller) -> String {
    format!("{} at {}", caller.key(), caller.tenant().community)
}

fn app(builder: Builder) -> Router {
    let echo = post(|_: Caller, body: Bytes| async { body });
    Router::new().route("/me", any(who)).route("/echo", echo).layer(builder.on(new_set()).unwrap())
}

/// Its handler takes no notice of a body's error, and pauses after the first bytes if asked to.
fn streaming_app(max_bytes: usize) -> Router {
    let count = post(async |_: Caller, request: Request<Body>| {
        let mut pause = request.headers().contains_key("pause").then(|| Duration::from_secs(60));
        let (mut body, mut bytes) = (request.into_body(), 0);
        while let Some(Ok(frame)) = body.frame().await {
            bytes += frame.data_ref().unwrap().len();
            if let Some(pause) = pause.take() {
                sleep(pause).await;
            }
        }
        format!("{bytes} bytes")
    });
    Router::new().route("/echo", count).layer(acme().on(new_set()).unwrap().streaming(max_bytes))
}

/// A request to `acme`, with a token for `body`.
fn signed(method: &str, target: &str, body: &str) -> Request<Body> {
    let url = format!("https://{HOST}{target}");
    let header = sign(token(method, &url, unix_now()).with_body(BodyHash::of(body)));
    let head = Request::builder().method(method).uri(target).header("host", HOST);
    head.header("authorization", header).body(body.to_owned().into()).unwrap()
}

fn with_header(mut request: Request<Body>, name: &'static str, value: &str) -> Request<Body> {
    request.headers_mut().insert(name, value.parse().unwrap());
    request
}

/// A signed upload of unknown length, in chunks that each come after a pause.
fn upload(chunks: usize, chunk_bytes: usize, pause: Duration) -> Request<Body> {
    let chunks = stream::iter(0..chunks).then(move |_| async move {
        sleep(pause).await;
        Ok::<_, Infallible>("x".repeat(chunk_bytes))
    });
    let whole = "x".repeat(futures_util::Stream::size_hint(&chunks).0 * chunk_bytes);
    signed("POST", "/echo", &whole).map(|_| Body::from_stream(chunks))
}

async fn send(app: &Router, request: Request<Body>) -> Response<String> {
    let (head, body) = app.clone().call(request).await.unwrap().into_parts();
    let body = body.collect().await.unwrap().to_bytes();
    Response::from_parts(head, String::from_utf8(body.into()).unwrap())
}

#[track_caller]
fn assert_reply(reply: &Response<String>, status: u16, text: &str) {
    assert!(reply.status() == status && reply.body().contains(text), "{reply:?}");
}

#[tokio::test]
async fn a_handler_gets_the_key_once_and_a_replay_gets_a_refusal() {
    let (app, first) = (app(acme()), signed("GET", "/me", ""));
    let header = first.headers()["authorization"].to_str().unwrap().to_owned();
    assert_eq!(*send(&app, first).await.body(), format!("{} at acme", common::public_key(1)));

    let replay = send(&app, with_header(signed("GET", "/me", ""), "authorization", &header)).await;
    assert_reply(&replay, 401, "already used");
    assert_eq!(replay.headers()["www-authenticate"], "Nostr");
    assert_eq!(replay.headers()["content-type"], "text/plain; charset=utf-8");
    assert_eq!(replay.extensions().get(), Some(&Rejection::Token(Refusal::Replayed)));
}

#[tokio::test]
async fn a_service_without_axum_finds_the_caller_among_the_extensions() {
    #[derive(Clone)]
    struct Plain;
    impl Service<Request<Full<Bytes>>> for Plain {
        type Response = Response<String>;
        type Error = Infallible;
        type Future = std::future::Ready<Result<Response<String>, Infallible>>;

        fn poll_ready(
            &mut self,
            _: &mut std::task::Context<'_>,
        ) -> std::task::Poll<Result<(), Infallible>> {
            Ok(()).into()
        }

        fn call(&mut self, request: Request<Full<Bytes>>) -> Self::Future {
            let caller: &Caller = request.extensions().get().unwrap();
            std::future::ready(Ok(Response::new(caller.key().to_hex())))
        }
    }
    let mut service = acme().on(new_set()).unwrap().layer(Plain);
    let reply = service.call(signed("PUT", "/", "pen")).await.unwrap().into_body();
    assert_eq!(reply.collect().await.unwrap().to_bytes(), common::public_key(1).to_hex());
}

#[tokio::test]
async fn a_nested_router_checks_the_whole_path() {
    let api = Router::new().nest("/v1", app(acme()));
    let site = Router::new().nest_service("/api", api).route("/", get("public"));
    assert_reply(&send(&site, signed("GET", "/api/v1/me?x=1", "")).await, 200, "at acme");
    assert_reply(&send(&site, Request::default()).await, 200, "public");

    let mut for_the_inner_path = signed("GET", "/me", "");
    *for_the_inner_path.uri_mut() = "/api/v1/me".parse().unwrap();
    assert_reply(&send(&site, for_the_inner_path).await, 401, "`u` tag");
}

#[tokio::test]
async fn one_layer_on_two_levels_is_no_replay_and_another_layer_judges_for_itself() {
    let auth = acme().on(new_set()).unwrap();
    let echo = Router::new().route("/echo", post(|_: Caller, body: Bytes| async { body }));
    let shop = Nip98Layer::builder().tenant("shop", "https://shop.example").on(new_set()).unwrap();
    let site = Router::new()
        .nest("/same", echo.clone().layer(auth.clone()))
        .nest("/other", echo.layer(shop))
        .layer(auth);
    assert_reply(&send(&site, signed("POST", "/same/echo", "pen")).await, 200, "pen");
    assert_reply(&send(&site, signed("POST", "/other/echo", "pen")).await, 401, "no tenant");
}

#[tokio::test]
async fn a_route_without_the_layer_has_no_caller() {
    let forgotten = Router::new().route("/me", get(who));
    assert_reply(&send(&forgotten, signed("GET", "/me", "")).await, 500, "no Nip98Layer");
}

#[tokio::test]
async fn the_host_picks_the_tenant_and_a_finder_gets_the_rest() {
    let behind_proxy =
        Tenant::new("blog".parse().unwrap(), "https://blog.example".parse().unwrap());
    let app = app(acme().tenant("shop", "https://shop.example").find_tenant(move |head| {
        (head.headers.get("host")? == "127.0.0.1:3001").then(|| behind_proxy.clone())
    }));
    let request = |signed_for: &str, host| {
        let header = sign(token("GET", &format!("https://{signed_for}/me"), unix_now()));
        with_header(with_header(signed("GET", "/me", ""), "host", host), "authorization", &header)
    };
    assert_reply(&send(&app, request("shop.example", "SHOP.example:443")).await, 200, "at shop");
    assert_reply(&send(&app, request("blog.example", "127.0.0.1:3001")).await, 200, "at blog");
    assert_reply(&send(&app, request("shop.example", HOST)).await, 401, "`u` tag");
    assert_reply(&send(&app, request("else.example", "else.example")).await, 401, "no tenant");

    // As HTTP/2 has it.
    let mut absolute = signed("GET", "/me", "");
    *absolute.uri_mut() = "https://acme.example/me".parse().unwrap();
    absolute.headers_mut().remove("host");
    assert_reply(&send(&app, absolute).await, 200, "at acme");
}

#[test]
fn bad_settings_are_named() {
    let mut config = nostr_sansio::replay::Config::default();
    config.max_pending = 0;
    for (builder, cause) in [
        (Nip98Layer::builder(), "there is no tenant"),
        (acme().tenant("A:b", "https://b.example"), "`A:b` cannot be part of a tenant"),
        (acme().tenant("b", "b.example"), "`b.example` cannot be part of a tenant"),
        (acme().tenant("b", "http://ACME.example"), "more than one tenant has the host"),
        (acme().max_body_bytes(65 << 20), "must not be over `max_buffered_bytes`"),
        (acme().config(config), "max_pending"),
    ] {
        let error = builder.in_memory().unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_body_reaches_the_handler_up_to_the_limit_and_only_if_it_was_signed() {
    let app = app(acme().max_body_bytes(1_000));
    let (largest, over) = ("x".repeat(1_000), "x".repeat(1_001));
    assert_eq!(*send(&app, signed("POST", "/echo", &largest)).await.body(), largest);
    assert_eq!(*send(&app, upload(10, 100, Duration::ZERO)).await.body(), largest);
    assert_reply(&send(&app, signed("POST", "/echo", &over)).await, 413, "longer than 1000");
    assert_reply(&send(&app, upload(7, 143, Duration::ZERO)).await, 413, "longer than 1000");

    let swapped = signed("POST", "/echo", "a pen").map(|_| "a yacht".into());
    assert_reply(&send(&app, swapped).await, 401, "`payload` tag does not match");
    let broken = Body::from_stream(stream::iter([Ok("a"), Err("reset")]));
    assert_reply(&send(&app, signed("POST", "/echo", "a").map(|_| broken)).await, 400, "be read");
}

#[tokio::test(start_paused = true)]
async fn a_bad_token_is_refused_without_waiting_for_its_body() {
    let (request, start) = (upload(1, 1, Duration::from_secs(5)), Instant::now());
    let reply = send(&app(acme()), with_header(request, "authorization", "Basic x")).await;
    assert_reply(&reply, 401, "must be `Nostr`");
    assert_eq!(start.elapsed(), Duration::ZERO);
}

#[tokio::test(start_paused = true)]
async fn the_pause_that_a_body_may_make_is_a_setting() {
    let app = app(acme().body_timeout(Duration::from_secs(20)));
    assert_eq!(send(&app, upload(2, 100_000, Duration::from_secs(11))).await.status(), 200);
}

#[tokio::test(start_paused = true)]
async fn a_body_may_not_stall_or_trickle_but_may_outlast_its_token() {
    for (chunks, chunk_bytes, pause, status, secs) in [
        (6, 10_000, 9, 200, 54),
        (2, 100_000, 11, 408, 10),
        (100, 1, 3, 408, 10),
        (100, 10_000, 7, 200, 700),
    ] {
        for app in [app(acme()), app(acme().discard_bodies()), streaming_app(usize::MAX)] {
            let (request, start) =
                (upload(chunks, chunk_bytes, Duration::from_secs(pause)), Instant::now());
            let reply = send(&app, request).await;
            assert_eq!((reply.status().as_u16(), start.elapsed().as_secs()), (status, secs));
        }
    }
}

#[tokio::test(start_paused = true)]
async fn unfinished_bodies_and_those_in_handlers_share_one_cap() {
    let hold = post(|body: Bytes| async move {
        sleep(Duration::from_secs(20)).await;
        body.len().to_string()
    });
    let auth = acme().max_body_bytes(2_000).max_buffered_bytes(2_000).on(new_set()).unwrap();
    let app = Router::new().route("/hold", hold).route("/echo", post("ok")).layer(auth);
    let spawn = |request| {
        let app = app.clone();
        tokio::spawn(async move { send(&app, request).await.status() })
    };
    let kilobyte = "x".repeat(1_000);
    let half = stream::iter([Ok::<_, Infallible>(kilobyte.clone())]).chain(stream::pending());
    let unfinished = spawn(signed("POST", "/echo", "").map(|_| Body::from_stream(half)));
    let held = spawn(signed("POST", "/hold", &kilobyte));
    sleep(Duration::from_secs(1)).await;

    let refused = send(&app, signed("POST", "/echo", "x")).await;
    assert_reply(&refused, 503, "too many bodies");
    assert_eq!(refused.headers()["retry-after"], "1");
    assert_reply(&send(&app, signed("POST", "/echo", "")).await, 200, "ok");

    assert_eq!(unfinished.await.unwrap(), 408);
    assert_eq!(spawn(signed("POST", "/echo", &kilobyte)).await.unwrap(), 200);
    assert_eq!(spawn(signed("POST", "/echo", &kilobyte.repeat(2))).await.unwrap(), 503);
    assert_eq!(held.await.unwrap(), 200);
    assert_eq!(spawn(signed("POST", "/echo", &kilobyte.repeat(2))).await.unwrap(), 200);
}

#[tokio::test(start_paused = true)]
async fn a_store_that_fails_or_hangs_admits_nothing() {
    struct Faulty(Duration);
    impl SharedSeenSet for Faulty {
        type Error = &'static str;

        async fn claim(&self, _: &Claim) -> Result<Mark, &'static str> {
            sleep(self.0).await;
            Err("a secret address")
        }
    }
    for (secs, text) in [(0, "is unavailable\n"), (60, "in time\n")] {
        let auth = acme().on(Faulty(Duration::from_secs(secs))).unwrap();
        let reply = send(&Router::new().fallback(who).layer(auth), signed("GET", "/", "")).await;
        assert_reply(&reply, 503, text);
        assert_eq!(reply.headers()["retry-after"], "1");
    }
}

#[tokio::test(start_paused = true)]
async fn a_streamed_body_that_fails_is_refused_whatever_its_handler_says() {
    let app = streaming_app(1_000);
    assert_reply(&send(&app, upload(10, 100, Duration::ZERO)).await, 200, "1000 bytes");
    assert_reply(&send(&app, signed("POST", "/echo", "")).await, 200, "0 bytes");
    assert_reply(&send(&app, upload(7, 143, Duration::ZERO)).await, 413, "longer than 1000");
    let swapped = signed("POST", "/echo", "a pen").map(|_| "a yacht".into());
    assert_reply(&send(&app, swapped).await, 401, "`payload` tag does not match");
    let broken = Body::from_stream(stream::iter([Ok("a"), Err("reset")]));
    assert_reply(&send(&app, signed("POST", "/echo", "a").map(|_| broken)).await, 400, "be read");

    // The time that a handler takes is not held against the sender.
    let slow_handler = with_header(upload(5, 100, Duration::from_secs(1)), "pause", "yes");
    assert_reply(&send(&app, slow_handler).await, 200, "500 bytes");
}

#[tokio::test]
async fn a_handler_never_gets_the_whole_of_a_wrong_body_nor_a_clean_end() {
    let (frames, seen) = std::sync::mpsc::channel();
    let handler = post(async move |mut body: Body| {
        for _ in 0..4 {
            let frame = body.frame().await.map(|it| it.ok().map(|it| it.into_data().unwrap()));
            frames.send(frame).unwrap();
        }
    });
    let app = Router::new().fallback(handler).layer(acme().on(new_set()).unwrap().streaming(9));
    let wrong = Body::from_stream(stream::iter(["a ", "big ", "pen"]).map(Ok::<_, Infallible>));
    assert_eq!(send(&app, signed("POST", "/", "a red pen").map(|_| wrong)).await.status(), 401);
    let expected = [Some("a ".into()), Some("big ".into()), None, None].map(Some);
    assert_eq!(Vec::from_iter(seen.try_iter()), expected);
}

#[tokio::test]
async fn a_body_that_is_declared_too_long_does_not_use_up_its_token() {
    let app = app(acme().max_body_bytes(3));
    let request = signed("POST", "/echo", "pen");
    let header = request.headers()["authorization"].to_str().unwrap();
    let too_long = with_header(signed("POST", "/echo", "yacht"), "authorization", header);
    assert_eq!(send(&app, too_long).await.status(), 413);
    assert_reply(&send(&app, request).await, 200, "pen");
}

const PAGE: &str = "https://page.example";

fn preflight() -> Request<Body> {
    let request = Request::options("/me").header("host", HOST).header("origin", PAGE);
    let request = request.header("access-control-request-method", "PUT");
    request.header("access-control-request-headers", "authorization").body("x".into()).unwrap()
}

fn allowed_origin(reply: &Response<String>) -> Option<&str> {
    reply.headers().get("access-control-allow-origin").map(|value| value.to_str().unwrap())
}

#[tokio::test]
async fn a_preflight_is_answered_and_reaches_no_handler() {
    for (cors, origin) in [(Cors::SameOrigin, None), (Cors::AnyOrigin, Some("*"))] {
        let app =
            Router::new().fallback("a secret").layer(acme().cors(cors).on(new_set()).unwrap());
        let reply = send(&app, preflight()).await;
        assert_eq!((reply.status().as_u16(), &**reply.body()), (204, ""));
        assert_eq!(allowed_origin(&reply), origin);
        if origin.is_some() {
            assert_eq!(reply.headers()["access-control-allow-methods"], "PUT");
            assert_eq!(reply.headers()["access-control-allow-headers"], "authorization");
        }

        let mut plain_options = preflight();
        plain_options.headers_mut().remove("access-control-request-method");
        let refused = send(&app, plain_options).await;
        let admitted = send(&app, signed("OPTIONS", "/me", "")).await;
        assert_reply(&refused, 401, "missing");
        assert_reply(&admitted, 200, "a secret");
        assert_eq!([allowed_origin(&refused), allowed_origin(&admitted)], [origin; 2]);
    }
}

#[tokio::test]
async fn a_cors_layer_works_outside_and_with_forward_inside() {
    let policy = CorsLayer::new().allow_origin(HeaderValue::from_static(PAGE));
    let forward = acme().cors(Cors::Forward).on(new_set()).unwrap();
    let outside = app(acme()).layer(policy.clone());
    let inside = Router::new().route("/me", get(who)).layer(policy).layer(forward);
    for app in [outside, inside] {
        for request in [preflight(), with_header(signed("GET", "/me", ""), "origin", PAGE)] {
            let reply = send(&app, request).await;
            assert_eq!((reply.status().as_u16(), allowed_origin(&reply)), (200, Some(PAGE)));
        }
    }
    assert_reply(&send(&app(acme().cors(Cors::Forward)), preflight()).await, 401, "missing");
}
