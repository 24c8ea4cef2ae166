//! Where a client is, behind the proxies that the operator trusts.

use std::net::{IpAddr, SocketAddr};
use std::sync::Once;

use hyper::HeaderMap;
use hyper::header::HeaderName;
use ipnet::IpNet;
use nostr_sansio::Excerpt;

use crate::node::error::StartError;

pub(super) struct Proxies {
    header: Option<HeaderName>,
    trusted: Vec<IpNet>,
    has_warned: Once,
}

/// A trusted proxy has sent the header, with something else than an address at its end.
#[derive(Debug, thiserror::Error)]
#[error("the last value of the header {0} is not an IP address")]
pub(super) struct NoAddress(HeaderName);

impl Proxies {
    pub(super) fn new(header: Option<&str>, trusted: &[String]) -> Result<Self, StartError> {
        let refuse = |text: &str, what| {
            StartError::Serving(Excerpt::new(format_args!("{text:?} is not {what}")))
        };
        let header = header.map(|name| name.parse().map_err(|_| refuse(name, "a header's name")));
        let network = |text: &String| {
            let network = text.parse().or_else(|_| text.parse::<IpAddr>().map(IpNet::from));
            network.map_err(|_| refuse(text, "a proxy's IP address, or a range such as 10.0.0.0/8"))
        };
        let trusted = trusted.iter().map(network).collect::<Result<_, _>>()?;
        Ok(Self { header: header.transpose()?, trusted, has_warned: Once::new() })
    }

    /// Only the last value counts. A proxy appends what it has seen to whatever the client has sent.
    pub(super) fn client(&self, peer: IpAddr, headers: &HeaderMap) -> Result<IpAddr, NoAddress> {
        let peer = peer.to_canonical();
        let Some(name) = &self.header else { return Ok(peer) };
        let Some(line) = headers.get_all(name).iter().next_back() else { return Ok(peer) };
        if !peer.is_loopback() && !self.trusted.iter().any(|network| network.contains(&peer)) {
            self.has_warned.call_once(|| {
                tracing::warn!(
                    "the header {name} is not believed from {peer}, which is no trusted proxy"
                );
            });
            return Ok(peer);
        }
        let last = line.as_bytes().rsplit(|byte| *byte == b',').next().unwrap_or_default();
        let text = str::from_utf8(last.trim_ascii()).unwrap_or_default();
        let address = text.parse().or_else(|_| text.parse::<SocketAddr>().map(|it| it.ip()));
        address.map(|it| it.to_canonical()).map_err(|_| NoAddress(name.clone()))
    }
}
