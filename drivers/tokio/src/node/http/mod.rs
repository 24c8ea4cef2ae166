//! What a node says over plain HTTP: handshakes and NIP-11 at the relay's address, management calls, and
//! metrics. It uses the node through a handle that does not keep it running.

mod admin;
mod listen;
#[cfg(feature = "metrics")]
mod metrics;
mod proxies;
mod relay;

use std::net::SocketAddr;

use bytes::Bytes;
use http_body_util::Full;
use hyper::{StatusCode, header};
use nostr_sansio::provider::Config;
use nostr_sansio::{Excerpt, PublicKey, store};
use tokio::net::TcpListener;

use self::admin::Admin;
use self::proxies::Proxies;
use self::relay::Relay;
use super::clients::ClientSender;
use super::error::StartError;
use super::handle::Node;

type Response = hyper::Response<Full<Bytes>>;

/// What the builder was told.
#[derive(Default)]
pub(super) struct Options {
    pub(super) admins: Vec<PublicKey>,
    pub(super) real_ip_header: Option<String>,
    pub(super) trusted_proxies: Vec<String>,
    #[cfg(feature = "metrics")]
    pub(super) metrics_address: Option<String>,
}

/// All that can fail has been done, and nothing is answered yet.
pub(super) struct Prepared {
    relay: Option<(TcpListener, Relay)>,
    #[cfg(feature = "metrics")]
    metrics: Option<(TcpListener, SocketAddr)>,
}

impl Options {
    /// `rules` are those of the node's database, and `keeps_moderation` whether a source can take bans.
    pub(super) async fn prepare(
        self,
        listener: Option<TcpListener>,
        config: &Config,
        rules: Option<store::Config>,
        keeps_moderation: bool,
    ) -> Result<Prepared, StartError> {
        let proxies = Proxies::new(self.real_ip_header.as_deref(), &self.trusted_proxies)?;
        let server = config.server.iter();
        let names = Vec::from_iter(server.flat_map(|it| it.auth_url.iter().chain(&it.aliases)));
        let mut admin = None;
        if !self.admins.is_empty() {
            if !keeps_moderation || listener.is_none() {
                let why = "administrators need `serve`, and a database in which bans last";
                return Err(StartError::Serving(Excerpt::new(why)));
            }
            admin = Some(Admin::new(self.admins, &names)?);
        }
        Ok(Prepared {
            relay: listener.zip(Some(Relay::new(&names, proxies, admin, rules))),
            #[cfg(feature = "metrics")]
            metrics: super::builder::bind(self.metrics_address.as_deref()).await?,
        })
    }
}

impl Prepared {
    pub(super) fn metrics_address(&self) -> Option<SocketAddr> {
        #[cfg(feature = "metrics")]
        return self.metrics.as_ref().map(|(_, address)| *address);
        #[cfg(not(feature = "metrics"))]
        None
    }

    pub(super) fn start(self, node: &Node, client_sender: ClientSender) {
        #[cfg(feature = "metrics")]
        if let Some((listener, _)) = self.metrics {
            metrics::start(listener, node.downgrade(), &client_sender.tasks);
        }
        if let Some((listener, relay)) = self.relay {
            relay.start(listener, node.downgrade(), client_sender);
        }
    }
}

/// The one response of a connection.
fn respond(status: StatusCode, content_type: &'static str, body: impl Into<Bytes>) -> Response {
    hyper::Response::builder()
        .status(status)
        .header(header::CONTENT_TYPE, content_type)
        .header(header::CONNECTION, "close")
        .body(Full::new(body.into()))
        .expect("the headers are valid")
}

fn respond_in_words(status: StatusCode, text: impl std::fmt::Display) -> Response {
    respond(status, "text/plain; charset=utf-8", format!("{text}\n"))
}
