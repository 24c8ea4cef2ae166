//! What a driver reports of a provider's links.

use core::ops::Deref;

use core::net::IpAddr;

use bytes::Bytes;

use super::step::Step;
use crate::event::VerifiedEvent;
use crate::id::LinkId;
use crate::mesh;
use crate::relay::{client, server};
use crate::wire::nip01::Peek;

/// What a WebSocket has done, be it to a relay or from a Nostr client. One that names a link which has
/// ended changes nothing.
#[derive(Clone, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[cfg_attr(feature = "serde", serde(rename_all = "snake_case"))]
#[non_exhaustive]
pub enum LinkEvent {
    /// It is open.
    LinkUp {
        /// The link of the relay's `Connect`, or the driver's own name for a client's.
        link: LinkId,
    },
    /// A client's is open, from an address that is known. It takes the place of `LinkUp`.
    Accepted {
        /// The driver's own name for it.
        link: LinkId,
        /// Where the client is, behind any proxy.
        address: IpAddr,
    },
    /// A message has come.
    Received {
        /// The connection.
        link: LinkId,
        /// The whole message.
        #[cfg_attr(feature = "serde", serde(with = "crate::serde_bytes"))]
        message: Bytes,
    },
    /// A message has come whose event the driver has verified already, say on another thread.
    Verified {
        /// The connection.
        link: LinkId,
        /// The whole message.
        #[cfg_attr(feature = "serde", serde(with = "crate::serde_bytes"))]
        message: Bytes,
        /// Its event. If the message has any other, that is checked as usual.
        event: VerifiedEvent,
    },
    /// Bytes have been read that are no whole message: a pong, or a part of one. A driver that sees
    /// only whole messages leaves this out.
    Arriving {
        /// The connection.
        link: LinkId,
        /// How many bytes.
        read: usize,
        /// How much of a message is now held while the rest has yet to come. Report it also once it
        /// is zero again.
        held: usize,
    },
    /// The driver's queue is full. A client is sent nothing until it has [`Drained`](Self::Drained).
    Congested {
        /// The connection.
        link: LinkId,
    },
    /// The driver's queue has room again.
    Drained {
        /// The connection.
        link: LinkId,
    },
    /// It has ended, or could not be opened.
    LinkDown {
        /// The connection.
        link: LinkId,
    },
}

impl LinkEvent {
    /// The driver's or the store's copy of a message's event, which spares checking that again.
    pub(super) fn verified_copy(&self, step: &Step<'_>) -> Option<VerifiedEvent> {
        match self {
            Self::Verified { event, .. } => Some(event.clone()),
            Self::Received { message, .. } => {
                step.indexes.store.as_ref()?.get(step.now.unix, &Peek::of(message)?.id).cloned()
            }
            _ => None,
        }
    }

    pub(super) fn for_server(self) -> server::Input {
        use server::Input as I;
        match self {
            Self::LinkUp { link } => I::LinkUp { link },
            Self::Accepted { link, address } => I::Accepted { link, address },
            Self::Received { link, message } | Self::Verified { link, message, .. } => {
                I::Received { link, message }
            }
            Self::Arriving { link, read, held } => I::Arriving { link, read, held },
            Self::Congested { link } => I::Congested { link },
            Self::Drained { link } => I::Drained { link },
            Self::LinkDown { link } => I::LinkDown { link },
        }
    }

    /// A relay link paces itself by the relay's answers, and not by the queue.
    pub(super) fn for_client(self) -> Option<client::Input> {
        use client::Input as I;
        match self {
            Self::LinkUp { link } | Self::Accepted { link, .. } => Some(I::LinkUp { link }),
            Self::Received { link, message } | Self::Verified { link, message, .. } => {
                Some(I::Received { link, message })
            }
            Self::Arriving { link, read, held } => Some(I::Arriving { link, read, held }),
            Self::Congested { .. } | Self::Drained { .. } => None,
            Self::LinkDown { link } => Some(I::LinkDown { link }),
        }
    }
}

/// An input of the mesh's that is no request: news of a link, a verdict, or a setting.
#[derive(Clone, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[cfg_attr(feature = "serde", serde(try_from = "mesh::Input"))]
pub struct MeshInput(pub(super) mesh::Input);

/// A provider makes its mesh's requests itself.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("a provider's mesh takes no requests: use the provider's own")]
#[non_exhaustive]
pub struct NotForProviders;

impl TryFrom<mesh::Input> for MeshInput {
    type Error = NotForProviders;

    fn try_from(input: mesh::Input) -> Result<Self, NotForProviders> {
        use mesh::Input as I;
        match input {
            I::Tick
            | I::Publish { .. }
            | I::Replay { .. }
            | I::Subscribe { .. }
            | I::Query { .. }
            | I::Cancel { .. }
            | I::Aside { .. }
            | I::LiftPublishLimit => Err(NotForProviders),
            input => Ok(Self(input)),
        }
    }
}

impl Deref for MeshInput {
    type Target = mesh::Input;

    fn deref(&self) -> &mesh::Input {
        &self.0
    }
}
