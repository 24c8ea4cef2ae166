//! The types that a call takes for an address, so that one of the wrong sort does not compile.
//!
//! ```compile_fail
//! # use nostr_sansio_tokio::prelude::*;
//! async fn wrong(node: &Node, relay: SourceId) {
//!     _ = node.sync(relay, Filter::new(), Direction::Down).await;
//! }
//! ```

use std::borrow::Cow;
use std::fmt::{Arguments, Display};
use std::net::{SocketAddr, SocketAddrV4, SocketAddrV6};
use std::sync::Arc;

use nostr::types::Url;
use nostr_sansio::RelayUrl;

/// A URL, as text or parsed.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a URL",
    label = "give text or a `RelayUrl`"
)]
pub trait UrlText: Display {}

/// A `host:port`, as text or parsed.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a `host:port`",
    label = "give text or a `SocketAddr`"
)]
pub trait AddressText: Display {}

/// An `npub1…@host:port`, as text or parsed.
#[cfg(feature = "join")]
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a contact",
    label = "give text or a `Contact`"
)]
pub trait ContactText: Display {}

macro_rules! text_or {
    ($name:ident: $($parsed:ty),+) => {
        impl<T: $name + ?Sized> $name for &T {}
        impl<T: $name + ?Sized> $name for Box<T> {}
        impl<T: $name + ?Sized> $name for Arc<T> {}
        impl $name for str {}
        impl $name for String {}
        impl $name for Cow<'_, str> {}
        impl $name for Arguments<'_> {}
        $(impl $name for $parsed {})+
    };
}

text_or!(UrlText: RelayUrl, Url);
text_or!(AddressText: SocketAddr, SocketAddrV4, SocketAddrV6);
#[cfg(feature = "join")]
text_or!(ContactText: nostr_sansio::membership::Contact);
