//! The inputs and actions of a [`Net`](super::Net).

use alloc::string::String;

use bytes::Bytes;
use nostr::types::{RelayUrl, Url};

use super::news::News;
use crate::error::Excerpt;
use crate::id::{LinkId, PeerId};
use crate::mesh::{Dialect, LinkPolicy};

/// What can happen to a [`Net`](super::Net). `I` is the input of the machine within.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Input<I> {
    /// The deadline has come. It serves the machine within too.
    Tick,
    /// For the machine within: a request of the application's, or a source's answer.
    Inner(I),
    /// What a socket has done.
    Socket(Socket),
    /// Keep a plain link to a peer up from now on.
    Dial {
        /// Who is there. It takes the place of any earlier address of theirs.
        peer: Peer,
        /// What [`Action::Dial`] repeats, such as `host:port`.
        address: String,
    },
    /// Write what waits for a peer, and close its link. One that we dial is dialled again.
    Disconnect {
        /// Whose link.
        peer: PeerId,
    },
    /// The device is online again, so peers are dialled without waiting out their backoff.
    NetworkUp,
    /// Run on until what was published has got out. One [`Action::Stopped`] follows.
    ShutDown,
    /// Adds what an earlier run knew to the overlay's address book.
    #[cfg(feature = "link")]
    Restore(crate::membership::Snapshot),
    /// The host's interfaces now have these addresses, which an overlay on a wildcard advertises.
    #[cfg(feature = "link")]
    Interfaces(alloc::vec::Vec<core::net::IpAddr>),
    /// Someone on the LAN has announced this node. The overlay does not take that on trust.
    #[cfg(feature = "link")]
    Nearby(crate::membership::Contact),
}

impl<I> From<Socket> for Input<I> {
    fn from(socket: Socket) -> Self {
        Self::Socket(socket)
    }
}

/// What a socket has done. The driver numbers the connections that it has not been asked to dial,
/// each anew and below 2⁵¹. What names a link that has been closed is ignored.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Socket {
    /// A plain stream is open: one that a listener has accepted, or one of the embedder's own.
    Attached {
        /// The new connection.
        link: LinkId,
        /// Who is there. The link replaces any other to them.
        peer: Peer,
    },
    /// Someone has connected to the listener for secure links. Without an overlay it is closed.
    #[cfg(feature = "link")]
    Accepted {
        /// The new connection.
        link: LinkId,
        /// Where it comes from.
        from: core::net::SocketAddr,
    },
    /// A [`Dial`](Action::Dial) has led to this address. Say so before `Connected`, unless it went
    /// through a proxy. Without it, an overlay takes a name to lead onto the open internet.
    Resolved {
        /// The dial's link.
        link: LinkId,
        /// Where its socket is connected to.
        address: core::net::SocketAddr,
    },
    /// A [`Dial`](Action::Dial) has connected.
    Connected {
        /// The dial's link.
        link: LinkId,
    },
    /// Bytes were read, cut wherever the socket cut them.
    Read {
        /// Where they arrived.
        link: LinkId,
        /// The bytes.
        bytes: Bytes,
    },
    /// The socket has taken more of what it was given to [write](Action::Write).
    Written {
        /// The connection.
        link: LinkId,
        /// How many more bytes.
        bytes: usize,
    },
    /// A dial has failed, or a connection has ended.
    Closed {
        /// The connection.
        link: LinkId,
        /// The system's error, for the log.
        error: Option<Excerpt>,
    },
}

/// The other end of a plain link.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Peer {
    /// The mesh keeps its evidence under this. It must be below 2⁵².
    pub id: PeerId,
    /// What the link starts in. Default: the array dialect.
    pub dialect: Dialect,
    /// Default: that of [`LinkPolicy`].
    pub policy: LinkPolicy,
}

impl Peer {
    /// A peer with the default dialect and policy.
    pub fn new(id: PeerId) -> Self {
        Self { id, dialect: Dialect::default(), policy: LinkPolicy::default() }
    }
}

/// What a [`Net`](super::Net) asks of its driver. `A` is the action of the machine within.
#[derive(Clone, Debug, PartialEq, Eq)]
#[must_use = "the driver must carry out the action"]
#[non_exhaustive]
pub enum Action<A> {
    /// Connect, and answer with [`Socket::Connected`] or [`Socket::Closed`].
    #[non_exhaustive]
    Dial {
        /// The name of the new connection.
        link: LinkId,
        /// Where to: `host:port`, or a `ws://` or `wss://` URL whose binary messages carry the bytes.
        address: String,
    },
    /// Write these bytes after all earlier ones, and report them as [`Socket::Written`].
    #[non_exhaustive]
    Write {
        /// Where to.
        link: LinkId,
        /// What to write.
        bytes: Bytes,
    },
    /// Write what the socket takes at once and close it, or give up the dial. It comes once for
    /// every link, however that has ended.
    #[non_exhaustive]
    Close {
        /// The connection.
        link: LinkId,
    },
    /// A link has come or gone.
    Log(News),
    /// Close every socket, and drop the machine.
    Stopped,
    /// An action of the machine within that concerns no link.
    Inner(A),
}

/// The bytes that have crossed some links.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Traffic {
    /// From peers.
    pub bytes_read: u64,
    /// To peers.
    pub bytes_written: u64,
}

/// Where a WebSocket's URL leads, for [`Socket::Resolved`], if that needs no lookup.
pub fn literal_address(url: &RelayUrl) -> Option<core::net::SocketAddr> {
    let url = <&Url>::from(url);
    let ip = match url.host_str()? {
        "localhost" => core::net::Ipv4Addr::LOCALHOST.into(),
        host => host.trim_matches(['[', ']']).parse().ok()?,
    };
    Some(core::net::SocketAddr::new(ip, url.port_or_known_default()?))
}
