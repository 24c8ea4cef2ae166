//! The two requests that we make of a relay: the WebSocket handshake, and the call for NIP-11.

use bytes::Bytes;
use http_body_util::{BodyExt, Empty, Limited};
use hyper::body::Incoming;
use hyper::client::conn::http1;
use hyper::header::{self, HeaderName};
use hyper::{Request, Response, StatusCode};
use hyper_util::rt::TokioIo;
use nostr::types::{RelayUrl, Url};
use nostr_sansio::nip65::is_public;
use tokio::net::{TcpStream, lookup_host};
use tokio_tungstenite::tungstenite::handshake::client::generate_key;
use tokio_tungstenite::tungstenite::handshake::derive_accept_key;

use crate::net::{Io, tcp};

/// Some front ends refuse a request that has none.
const USER_AGENT: &str = concat!("nostr-sansio/", env!("CARGO_PKG_VERSION"));
const MAX_HEAD_BYTES: usize = 64 << 10;
const MAX_DOCUMENT_BYTES: usize = 256 << 10;

/// It is only ever logged.
pub(crate) type Failure = Box<dyn std::error::Error + Send + Sync>;

/// A relay's address, and whether it must turn out to be on the open internet.
#[derive(Clone)]
pub(crate) struct Target {
    pub(crate) url: RelayUrl,
    pub(crate) public_only: bool,
}

pub(crate) async fn open(relay: &Target) -> Result<Box<dyn Io>, Failure> {
    let key = generate_key();
    let headers = [
        (header::CONNECTION, "Upgrade"),
        (header::UPGRADE, "websocket"),
        (header::SEC_WEBSOCKET_VERSION, "13"),
        (header::SEC_WEBSOCKET_KEY, &key),
    ];
    get(relay, &headers, StatusCode::SWITCHING_PROTOCOLS, async |response| {
        let proof = response.headers().get(header::SEC_WEBSOCKET_ACCEPT);
        if proof.is_none_or(|proof| *proof != derive_accept_key(key.as_bytes())) {
            return Err("the answer is not a WebSocket handshake".into());
        }
        Ok(Box::new(TokioIo::new(hyper::upgrade::on(response).await?)) as Box<dyn Io>)
    })
    .await
}

/// The relay's NIP-11 document.
pub(crate) async fn information(relay: &Target) -> Result<Bytes, Failure> {
    let headers = [(header::ACCEPT, "application/nostr+json")];
    get(relay, &headers, StatusCode::OK, async |response| {
        Ok(Limited::new(response.into_body(), MAX_DOCUMENT_BYTES).collect().await?.to_bytes())
    })
    .await
}

/// One request on a connection of its own, which ends when the future is dropped.
async fn get<T, F: Future<Output = Result<T, Failure>>>(
    relay: &Target,
    headers: &[(HeaderName, &str)],
    expected: StatusCode,
    read: impl FnOnce(Response<Incoming>) -> F,
) -> Result<T, Failure> {
    let url = <&Url>::from(&relay.url);
    let host = url.host_str().ok_or("the URL has no host")?;
    let target = url.query().map_or(url.path().into(), |query| format!("{}?{query}", url.path()));
    let authority = url.port().map_or(host.into(), |port| format!("{host}:{port}"));
    let mut request =
        Request::get(target).header(header::HOST, authority).header(header::USER_AGENT, USER_AGENT);
    for (name, value) in headers {
        request = request.header(name, *value);
    }
    let request = request.body(Empty::<Bytes>::new())?;

    let host = host.trim_matches(['[', ']']);
    let port = url.port_or_known_default().ok_or("the URL has no port")?;
    // The name is resolved once, so the addresses that are checked are those that are dialled.
    let mut addresses = Vec::from_iter(lookup_host((host, port)).await?);
    addresses.retain(|address| !relay.public_only || is_public(address.ip()));
    if addresses.is_empty() {
        return Err("it has no public address".into());
    }
    let stream = tcp::connect(addresses.as_slice()).await?;
    let stream = if url.scheme() == "wss" { secure(host, stream).await? } else { Box::new(stream) };
    let mut http = http1::Builder::new();
    http.title_case_headers(true).max_buf_size(MAX_HEAD_BYTES);
    let (mut sender, connection) = http.handshake(TokioIo::new(stream)).await?;
    let exchange = async {
        let response = sender.send_request(request).await?;
        if response.status() != expected {
            return Err(format!("HTTP error: {}", response.status()).into());
        }
        read(response).await
    };
    let mut exchange = std::pin::pin!(exchange);
    tokio::select! {
        outcome = &mut exchange => outcome,
        // Whatever ended the connection reaches the exchange too.
        _ = connection.with_upgrades() => exchange.await,
    }
}

#[cfg(feature = "tls")]
async fn secure(host: &str, stream: TcpStream) -> Result<Box<dyn Io>, Failure> {
    use std::sync::Arc;

    use tokio_rustls::TlsConnector;
    use tokio_rustls::rustls::{ClientConfig, RootCertStore, crypto};

    // Naming the provider keeps this working in a program that links a second one.
    #[allow(deprecated, reason = "the other provider takes minutes to build")]
    let config = ClientConfig::builder_with_provider(Arc::new(crypto::ring::default_provider()))
        .with_safe_default_protocol_versions()?
        .with_root_certificates(RootCertStore { roots: webpki_roots::TLS_SERVER_ROOTS.to_vec() })
        .with_no_client_auth();
    let connector = TlsConnector::from(Arc::new(config));
    Ok(Box::new(connector.connect(host.to_owned().try_into()?, stream).await?))
}

#[cfg(not(feature = "tls"))]
async fn secure(_: &str, _: TcpStream) -> Result<Box<dyn Io>, Failure> {
    Err("`wss://` needs the feature `tls`".into())
}
