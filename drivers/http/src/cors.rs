//! Requests from web pages. Before one with a token, a browser sends a preflight, which has none.

use bytes::Bytes;
use http::header::{
    ACCESS_CONTROL_ALLOW_HEADERS, ACCESS_CONTROL_ALLOW_METHODS, ACCESS_CONTROL_ALLOW_ORIGIN,
    ACCESS_CONTROL_EXPOSE_HEADERS, ACCESS_CONTROL_MAX_AGE, ACCESS_CONTROL_REQUEST_HEADERS,
    ACCESS_CONTROL_REQUEST_METHOD, AUTHORIZATION, ORIGIN,
};
use http::request::Parts;
use http::{HeaderMap, HeaderValue, Method, Response, StatusCode};
use http_body_util::Full;
use nostr_sansio_tokio::Throttle;

const PREFLIGHT_MAX_AGE_SECS: u32 = 7_200;

/// What the layer does for web pages of other origins.
///
/// For a finer policy, put tower-http's `CorsLayer` outside this layer. It then answers the
/// preflights, and lets pages read the refusals too.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Cors {
    /// A preflight gets a 204 that allows nothing, and reaches no handler.
    #[default]
    SameOrigin,
    /// Any page may send requests, without cookies, and read the responses and refusals. A preflight
    /// reaches no handler.
    AnyOrigin,
    /// A preflight goes to the inner service, with no [`Caller`](crate::Caller) and no body. This
    /// is for a `CorsLayer` inside: without one, anybody can run a handler that takes `OPTIONS` and
    /// asks for no `Caller`.
    Forward,
}

/// An `OPTIONS` request with a token is an ordinary request.
pub(crate) fn is_preflight(head: &Parts) -> bool {
    head.method == Method::OPTIONS
        && head.headers.contains_key(ORIGIN)
        && head.headers.contains_key(ACCESS_CONTROL_REQUEST_METHOD)
        && !head.headers.contains_key(AUTHORIZATION)
}

impl Cors {
    /// The response to a preflight, unless that is left to the inner service.
    pub(crate) fn answer(self, preflight: &Parts) -> Option<Response<Full<Bytes>>> {
        let mut response = Response::<Full<Bytes>>::default();
        *response.status_mut() = StatusCode::NO_CONTENT;
        match self {
            Self::Forward => return None,
            Self::AnyOrigin => allow_what_is_asked(&preflight.headers, response.headers_mut()),
            Self::SameOrigin => {
                static DENIALS: Throttle = Throttle::new();
                if DENIALS.allows() {
                    tracing::info!(
                        "a CORS preflight was denied: set `Builder::cors`, or put a CORS layer \
                         outside the NIP-98 layer"
                    );
                }
            }
        }
        Some(response)
    }

    /// Lets pages read a response, if they may. What a handler has set stands.
    pub(crate) fn share(self, headers: &mut HeaderMap) {
        if self == Self::AnyOrigin {
            for name in [ACCESS_CONTROL_ALLOW_ORIGIN, ACCESS_CONTROL_EXPOSE_HEADERS] {
                headers.entry(name).or_insert(HeaderValue::from_static("*"));
            }
        }
    }
}

/// By name, because a wildcard does not cover `Authorization`.
fn allow_what_is_asked(asked: &HeaderMap, answer: &mut HeaderMap) {
    for (question, grant) in [
        (ACCESS_CONTROL_REQUEST_METHOD, ACCESS_CONTROL_ALLOW_METHODS),
        (ACCESS_CONTROL_REQUEST_HEADERS, ACCESS_CONTROL_ALLOW_HEADERS),
    ] {
        for value in asked.get_all(question) {
            answer.append(&grant, value.clone());
        }
    }
    answer.insert(ACCESS_CONTROL_MAX_AGE, PREFLIGHT_MAX_AGE_SECS.into());
}
