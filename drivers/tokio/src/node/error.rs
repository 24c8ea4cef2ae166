//! What can go wrong for a node's user.

use std::convert::Infallible;
use std::io;

use nostr_sansio::event::EventError;
use nostr_sansio::pasted::PasteError;
use nostr_sansio::router::{PublishReport, Refusal};
use nostr_sansio::{ConfigError, Excerpt, RelayUrl};

/// Why a request has failed. What went wrong at only some of its sources is in its report.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The event's ID or signature is wrong.
    #[error(transparent)]
    Invalid(#[from] EventError),
    /// The request was not started.
    #[error(transparent)]
    Refused(#[from] Refusal),
    /// No source took the event, or it was meant to leave this node and no relay or peer has it or
    /// will get it. A local index may have kept it.
    #[error("the event was not published: {0}")]
    NotPublished(PublishReport),
    /// No reply has come to a request. The report says what became of it at each source.
    #[error("no reply has come: {0}")]
    NoReply(PublishReport),
    /// A text does not name an event.
    #[error(transparent)]
    Pasted(#[from] PasteError),
    /// The signer has failed or declined, in these words.
    #[error("cannot sign: {0}")]
    Signer(Excerpt),
    /// The node does not have this relay.
    #[error("the node has no such relay")]
    NoSuchRelay,
    /// A source was not added or removed, or a target is no URL, for this reason.
    #[error("{0}")]
    Source(Excerpt),
    /// A ban or another such change was not stored, for this reason.
    #[error("the change was not stored: {0}")]
    NotStored(Excerpt),
    /// The node has been shut down.
    #[error("the node has stopped")]
    Stopped,
}

pub(super) fn parse_url(text: &str) -> Result<RelayUrl, StartError> {
    RelayUrl::parse(text).map_err(|error| StartError::RelayUrl {
        // What comes before an `@` may be a password.
        url: Excerpt::new(text.rsplit('@').next().unwrap_or(text)),
        reason: Excerpt::new(error),
    })
}

impl From<Infallible> for Error {
    fn from(never: Infallible) -> Self {
        match never {}
    }
}

/// Why a node did not start.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum StartError {
    /// A setting is out of range.
    #[error(transparent)]
    Config(#[from] ConfigError),
    /// A relay's address is not a `ws://` or `wss://` URL.
    #[error("`{url}` is not a relay's URL: {reason}")]
    #[non_exhaustive]
    RelayUrl {
        /// What was given.
        url: Excerpt,
        /// What is wrong with it.
        reason: Excerpt,
    },
    /// The proxy's address is not an `http://` or `socks5://` URL.
    #[error("the proxy is not an http:// or socks5:// URL")]
    Proxy,
    /// The root certificates cannot be read.
    #[error("cannot read the root certificates: {0}")]
    Certificates(Excerpt),
    /// The config needs this Cargo feature of the crate.
    #[error("the config needs the feature `{0}` of nostr-sansio-tokio")]
    Feature(&'static str),
    /// An address cannot be resolved or bound.
    #[error("cannot listen on {0:?}")]
    Listen(String, #[source] io::Error),
    /// The outbox of the last run cannot be read.
    #[error("cannot read the outbox")]
    Outbox(#[source] io::Error),
    /// The stored bans and allow lists cannot be read.
    #[error("cannot read the bans")]
    Moderation(#[source] io::Error),
    /// What was said of administrators or proxies cannot work, for this reason.
    #[error("{0}")]
    Serving(Excerpt),
    /// The node cannot begin to join.
    #[cfg(feature = "join")]
    #[error(transparent)]
    Join(#[from] crate::join::JoinError),
    /// The trace cannot be started.
    #[cfg(feature = "trace")]
    #[error(transparent)]
    Trace(#[from] crate::traced::TraceError),
}
