//! Opening a TCP connection: directly, or through the proxy that the user has set.

use std::error::Error;
use std::io;
use std::net::IpAddr;
use std::sync::Arc;

use hyper::Uri;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::client::legacy::connect::dns::Name;
use hyper_util::client::proxy::matcher::{Intercept, Matcher};
use nostr_sansio::nip65::is_public;
use tokio::net::{TcpStream, lookup_host};
use tower::{ServiceExt, service_fn};

use super::{proxy, tcp};

/// Where to connect to.
pub(crate) struct Destination {
    /// With a port. Its scheme says which proxy it would rather have.
    uri: Uri,
    /// Whether it must turn out to be on the open internet.
    public_only: bool,
}

impl Destination {
    /// `address` is `host:port`.
    pub(crate) fn new(address: &str, is_tls: bool, public_only: bool) -> io::Result<Self> {
        let scheme = if is_tls { "https" } else { "http" };
        let uri = Uri::builder().scheme(scheme).authority(address).path_and_query("/").build();
        let uri = uri.ok().filter(|uri| uri.port().is_some());
        Ok(Self { uri: uri.ok_or_else(|| io::Error::other("it is not `host:port`"))?, public_only })
    }

    fn is_under(&self, domain: &str) -> bool {
        let host = self.uri.host().unwrap_or_default().trim_end_matches('.');
        host.rsplit('.').next().is_some_and(|last| last.eq_ignore_ascii_case(domain))
    }

    fn is_loopback(&self) -> bool {
        let ip = self.uri.host().unwrap_or_default().trim_matches(['[', ']']).parse();
        ip.is_ok_and(|ip: IpAddr| ip.to_canonical().is_loopback()) || self.is_under("localhost")
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Dialler {
    proxies: Arc<Matcher>,
    /// A variable whose value is no proxy's URL. To ignore it would be to dial directly.
    unusable: Option<&'static str>,
}

impl Dialler {
    pub(crate) fn from_environment() -> Self {
        let read = |name: &str| {
            let values = [name, &name.to_lowercase()].map(std::env::var_os).into_iter().flatten();
            values.map(|value| value.to_string_lossy().trim().to_owned()).find(|it| !it.is_empty())
        };
        let names = ["ALL_PROXY", "HTTP_PROXY", "HTTPS_PROXY"];
        let is_unusable = |name: &&str| read(name).is_some_and(|url| Self::through(&url).is_none());
        let [all, http, https] = names.map(|name| read(name).unwrap_or_default());
        let proxies = Matcher::builder().all(all).http(http).https(https);
        let proxies = proxies.no(read("NO_PROXY").unwrap_or_default()).build_lossy();
        Self { proxies: proxies.into(), unusable: names.into_iter().find(is_unusable) }
    }

    /// `None` if that is not the URL of a proxy that we can use.
    pub(crate) fn through(url: &str) -> Option<Self> {
        let proxies = Matcher::builder().all(url).build_lossy();
        let proxy = proxies.intercept(&Uri::from_static("http://any"))?;
        proxy::is_supported(&proxy).then(|| Self { proxies: proxies.into(), unusable: None })
    }

    pub(crate) fn direct() -> Self {
        Self { proxies: Matcher::builder().build_lossy().into(), unusable: None }
    }

    /// The connection notices when the other host vanishes.
    pub(crate) async fn connect(&self, to: &Destination) -> io::Result<TcpStream> {
        let stream = match self.proxy_for(to)? {
            Some(proxy) => proxy::connect(&proxy, to.uri.clone()).await.map_err(|error| {
                io::Error::other(format!("proxy {}: {}", proxy.uri(), explain(&*error)))
            })?,
            // A resolver is not to learn of the name (RFC 7686).
            None if to.is_under("onion") => return Err(io::Error::other("`.onion` needs a proxy")),
            None => connect_directly(to).await?,
        };
        tcp::watch(&stream)?;
        Ok(stream)
    }

    /// Whether a dial to the open internet would go through one.
    #[cfg(feature = "join")]
    pub(crate) fn has_proxy(&self) -> bool {
        let anywhere = Destination { uri: Uri::from_static("http://any:1"), public_only: false };
        !matches!(self.proxy_for(&anywhere), Ok(None))
    }

    pub(crate) fn proxy_for(&self, to: &Destination) -> io::Result<Option<Intercept>> {
        if to.is_loopback() {
            return Ok(None);
        }
        if let Some(name) = self.unusable {
            return Err(io::Error::other(format!("{name} is not an http:// or socks5:// URL")));
        }
        // A WebSocket or a mesh link needs a tunnel, which the proxy for HTTPS gives too (RFC 6455).
        let mut as_tls = to.uri.clone().into_parts();
        as_tls.scheme = Some(hyper::http::uri::Scheme::HTTPS);
        let as_tls = Uri::from_parts(as_tls).map_err(io::Error::other)?;
        Ok(self.proxies.intercept(&to.uri).or_else(|| self.proxies.intercept(&as_tls)))
    }
}

/// It tries IPv6 and IPv4 side by side.
async fn connect_directly(to: &Destination) -> io::Result<TcpStream> {
    let public_only = to.public_only;
    // The name is resolved once, so the addresses that are checked are those that are dialled.
    let resolver = service_fn(move |name: Name| async move {
        let mut addresses = Vec::from_iter(lookup_host((name.as_str(), 0)).await?);
        addresses.retain(|address| !public_only || is_public(address.ip()));
        if addresses.is_empty() {
            return Err(io::Error::other("it has no public address"));
        }
        Ok(addresses.into_iter())
    });
    let mut connector = HttpConnector::new_with_resolver(resolver);
    connector.enforce_http(false);
    match connector.oneshot(to.uri.clone()).await {
        Ok(stream) => Ok(stream.into_inner()),
        Err(error) => Err(io::Error::other(explain(error.source().unwrap_or(&error)))),
    }
}

fn explain(error: &dyn Error) -> String {
    let causes = std::iter::successors(Some(error), |&error| error.source());
    Vec::from_iter(causes.map(ToString::to_string)).join(": ")
}
