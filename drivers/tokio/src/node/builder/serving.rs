//! The builder's calls for a node that is a relay.

use std::fmt::Display;

use futures_util::FutureExt;
use nostr_sansio::PublicKey;
use nostr_sansio::provider::ClientWrite;
use nostr_sansio::wire::nip01::Reason;

use super::Builder;
use crate::arguments::AddressText;

impl Builder {
    /// Serves Nostr clients on WebSockets at `host:port`, from all the node's sources. If the
    /// config has no `auth_url`, that is this address. The relay is at `/` and at the paths of its URLs.
    /// Clients never use a link on which the signer authenticates.
    pub fn serve(self, address: impl AddressText) -> Self {
        Self { server_address: Some(address.to_string()), ..self }
    }

    /// Lets a key manage the relay over HTTP (NIP-86). The node needs a database for that.
    pub fn admin(mut self, key: PublicKey) -> Self {
        self.http.admins.push(key);
        self
    }

    /// Takes a client's address from the last value of a header such as `X-Forwarded-For`, if the
    /// connection is from loopback or a [`trusted_proxy`](Self::trusted_proxy).
    pub fn real_ip_header(mut self, name: impl Into<String>) -> Self {
        self.http.real_ip_header = Some(name.into());
        self
    }

    /// Believes that header from an IP address, or from a range such as `10.0.0.0/8`.
    pub fn trusted_proxy(mut self, address: impl Display) -> Self {
        self.http.trusted_proxies.push(address.to_string());
        self
    }

    /// Has the last word on each event of a client's that the bans and allow lists let through. An error
    /// is what the client's `OK` says, with `blocked:` before it unless it has a NIP-01 prefix.
    /// `auth-required:` also asks the client to prove its key.
    ///
    /// The futures run on the node's task, many at once, so they must not block.
    ///
    /// ```
    /// use nostr_sansio_tokio::Node;
    ///
    /// let relay = Node::builder().serve("127.0.0.1:0").judge_writes(|write| async move {
    ///     if write.keys().contains(&write.event().author()) {
    ///         Ok(())
    ///     } else {
    ///         Err("auth-required: publish your own events")
    ///     }
    /// });
    /// ```
    pub fn judge_writes<F, E>(self, judge: impl Fn(ClientWrite) -> F + Send + 'static) -> Self
    where
        F: Future<Output = Result<(), E>> + Send + 'static,
        E: Display,
    {
        let judge = move |write| judge(write).map(|it| it.map_err(Reason::from_text)).boxed();
        Self { judge: Some(Box::new(judge)), ..self }
    }

    /// Serves Prometheus metrics at `http://host:port/metrics`. Beside them, `/health` answers 200 while the
    /// node runs and its database answers a query, and otherwise 503. Neither asks who is calling.
    #[cfg(feature = "metrics")]
    pub fn metrics(mut self, address: impl AddressText) -> Self {
        self.http.metrics_address = Some(address.to_string());
        self
    }
}
