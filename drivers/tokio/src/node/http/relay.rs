//! The one request of a connection to the relay: a WebSocket handshake, NIP-11, or a management call.

use std::collections::BTreeSet;
use std::net::IpAddr;
use std::sync::Arc;

use http_body_util::Full;
use hyper::body::Incoming;
use hyper::header::{self, HeaderValue};
use hyper::{Method, Request, StatusCode};
use hyper_util::rt::TokioIo;
use nostr::types::Url;
use nostr_sansio::provider::Provider;
use nostr_sansio::{RelayUrl, store};
use tokio::net::TcpListener;
use tokio_tungstenite::tungstenite::handshake::server::create_response_with_body;

use super::admin::Admin;
use super::proxies::Proxies;
use super::{Response, listen, respond, respond_in_words};
use crate::node::clients::ClientSender;
use crate::node::error::Error;
use crate::node::handle::WeakNode;

const NIP_11: &str = "application/nostr+json";

pub(super) struct Relay {
    /// Those of its URLs, without a `/` at the end. The root is always one, since a proxy may strip a path.
    paths: BTreeSet<String>,
    proxies: Proxies,
    admin: Option<Admin>,
    /// Those of its database.
    rules: Option<store::Config>,
}

impl Relay {
    pub(super) fn new(
        names: &[&RelayUrl],
        proxies: Proxies,
        admin: Option<Admin>,
        rules: Option<store::Config>,
    ) -> Self {
        let paths = names.iter().map(|name| <&Url>::from(*name).path().trim_end_matches('/'));
        Self { paths: paths.chain([""]).map(String::from).collect(), proxies, admin, rules }
    }

    pub(super) fn start(self, listener: TcpListener, node: WeakNode, client_sender: ClientSender) {
        let (tasks, shared) = (client_sender.tasks.clone(), Arc::new((self, node, client_sender)));
        listen::start(listener, &tasks, move |peer, request| {
            let shared = shared.clone();
            async move {
                let (relay, node, client_sender) = &*shared;
                relay.answer(node, client_sender, peer.ip(), request).await
            }
        });
    }

    async fn answer(
        &self,
        node: &WeakNode,
        client_sender: &ClientSender,
        peer: IpAddr,
        request: Request<Incoming>,
    ) -> Response {
        if !self.paths.contains(request.uri().path().trim_end_matches('/')) {
            return respond_in_words(StatusCode::NOT_FOUND, "there is no relay at this path");
        }
        // An offer of any other protocol, such as `h2c`, may be ignored.
        let mut offers = request.headers().get_all(header::UPGRADE).iter();
        if offers.any(|offer| offer.as_bytes().eq_ignore_ascii_case(b"websocket")) {
            return self.upgrade(client_sender, peer, request);
        }
        let answered = match (request.method(), &self.admin) {
            (&Method::GET | &Method::HEAD, _) => self.information(node).await,
            (&Method::OPTIONS, _) => Ok(respond(StatusCode::OK, NIP_11, "")),
            (&Method::POST, Some(admin)) => admin.answer(node, request).await,
            _ => Ok(respond_in_words(StatusCode::BAD_REQUEST, "this relay takes no such request")),
        };
        let unavailable = |error| respond_in_words(StatusCode::SERVICE_UNAVAILABLE, error);
        let mut response = answered.unwrap_or_else(unavailable);
        for (name, value) in [
            (header::ACCESS_CONTROL_ALLOW_ORIGIN, "*"),
            // A browser does not count `Authorization` under the wildcard.
            (header::ACCESS_CONTROL_ALLOW_HEADERS, "Authorization, *"),
            (header::ACCESS_CONTROL_ALLOW_METHODS, "GET, POST, OPTIONS"),
        ] {
            response.headers_mut().insert(name, HeaderValue::from_static(value));
        }
        response
    }

    fn upgrade(
        &self,
        client_sender: &ClientSender,
        peer: IpAddr,
        request: Request<Incoming>,
    ) -> Response {
        let address = match self.proxies.client(peer, request.headers()) {
            Ok(address) => address,
            Err(error) => {
                throttled!(warn, "a client of the proxy {peer} is refused: {error}");
                return respond_in_words(StatusCode::BAD_REQUEST, error);
            }
        };
        let Ok(response) = create_response_with_body(&request, Full::default) else {
            return respond_in_words(StatusCode::BAD_REQUEST, "not a WebSocket handshake");
        };
        let opened = client_sender.opened.clone();
        client_sender.tasks.spawn(async move {
            if let Ok(socket) = hyper::upgrade::on(request).await {
                _ = opened.send((Box::new(TokioIo::new(socket)), address));
            }
        });
        response
    }

    async fn information(&self, node: &WeakNode) -> Result<Response, Error> {
        let information = node.upgrade()?.read(Provider::relay_information).await?;
        let Some(mut information) = information else {
            return Ok(respond_in_words(StatusCode::NOT_FOUND, "this node serves no clients"));
        };
        if let Some(rules) = &self.rules {
            information =
                information.with_store_limits(rules.max_event_bytes, rules.future_tolerance);
        }
        information.set_supported(86, self.admin.is_some());
        information.name.get_or_insert_with(|| "nostr-sansio gateway".into());
        information.version = Some(env!("CARGO_PKG_VERSION").into());
        let document = serde_json::to_string(&information).expect("it is plain data");
        Ok(respond(StatusCode::OK, NIP_11, document))
    }
}
