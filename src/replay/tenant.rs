//! Whom a request is for: the community that scopes its key, and how its URL must begin.

use alloc::sync::Arc;
use core::fmt;
use core::str::FromStr;

use nostr::types::{RelayUrl, Url};

/// One site among those that a server hosts. Cloning it copies no text.
///
/// It comes from the server's own configuration, never from forwarded headers.
#[derive(Clone, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[non_exhaustive]
pub struct Tenant {
    /// Scopes the tenant's keys and its share of the pending claims.
    pub community: CommunityId,
    /// Where clients reach it, whatever proxies stand in between.
    pub origin: Origin,
    /// The path at which a proxy mounts it, and which the proxy strips from each request.
    #[cfg_attr(feature = "serde", serde(default, skip_serializing_if = "MountPath::is_root"))]
    pub mount: MountPath,
    /// It is a relay, whose URL a token may name with `ws` for `http` (NIP-86). Its one resource is the
    /// mount path itself, with or without a `/` at its end.
    #[cfg_attr(feature = "serde", serde(default, skip_serializing_if = "core::ops::Not::not"))]
    pub is_relay: bool,
}

impl Tenant {
    /// A community served at an origin. One community may have several.
    pub fn new(community: CommunityId, origin: Origin) -> Self {
        Self { community, origin, mount: MountPath::default(), is_relay: false }
    }

    /// A community served at a public URL, such as `https://acme.example` or, behind a proxy that
    /// strips `/api`, `https://acme.example/api`.
    ///
    /// # Errors
    ///
    /// If the URL is not HTTP, or has more than an origin and a path.
    pub fn at(community: CommunityId, public_url: &str) -> Result<Self, TenantError> {
        let url = Url::parse(public_url).map_err(|_| TenantError::PublicUrl)?;
        let origin = url.origin().ascii_serialization();
        // A URL with credentials does not begin with its origin.
        let path = url.as_str().strip_prefix(&origin).ok_or(TenantError::PublicUrl)?;
        match (origin.parse(), path.parse()) {
            (Ok(origin), Ok(mount)) => Ok(Self { mount, ..Self::new(community, origin) }),
            _ => Err(TenantError::PublicUrl),
        }
    }

    /// A community that manages the relay at a URL. Any login or query in it plays no part.
    ///
    /// # Errors
    ///
    /// If the URL has no plain host or path.
    pub fn of_relay(community: CommunityId, relay: &RelayUrl) -> Result<Self, TenantError> {
        let url: &Url = relay.into();
        let origin = url.origin().ascii_serialization().replacen("ws", "http", 1).parse()?;
        Ok(Self { community, origin, mount: url.path().parse()?, is_relay: true })
    }

    /// Whether `url` is what a client asks for so that this tenant gets exactly `target`.
    pub(super) fn has_url(&self, url: &str, target: &str) -> bool {
        if self.is_relay {
            let as_http = url.strip_prefix("ws").map_or(url.into(), |rest| ["http", rest].concat());
            let path = self.origin.path_of(&as_http);
            return path.is_some_and(|path| path.trim_end_matches('/') == self.mount.as_str());
        }
        let Some(path) = self.origin.path_of(url) else { return false };
        if self.mount.is_root() {
            return path == target;
        }
        match path.strip_prefix(self.mount.as_str()) {
            Some(rest) if rest.starts_with('/') => rest == target,
            // A proxy passes `/api` on as `/`, just as it does `/api/`.
            Some(rest) if rest.is_empty() || rest.starts_with('?') => {
                target.strip_prefix('/') == Some(rest)
            }
            _ => false,
        }
    }
}

/// Why some text cannot be part of a [`Tenant`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum TenantError {
    /// It is not a [`CommunityId`].
    #[error("a community ID is 1 to 253 lowercase ASCII letters, digits, `-`, `_` or `.`")]
    Community,
    /// It is not an [`Origin`].
    #[error("an origin is `http://` or `https://`, a host and an optional port, with no path")]
    Origin,
    /// It is not a [`MountPath`].
    #[error("a mount path begins with `/`, and has no query or fragment")]
    MountPath,
    /// It is not an origin and a path.
    #[error("a public URL is `http://` or `https://`, a host, and an optional port and path")]
    PublicUrl,
}

/// The name of a community: 1 to 253 lowercase ASCII letters, digits, `-`, `_` or `.`, which fits a
/// UUID or a host name.
///
/// With one spelling and no `:`, a community has one key for an event, and shares it with no other.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct CommunityId(Arc<str>);

impl FromStr for CommunityId {
    type Err = TenantError;

    fn from_str(text: &str) -> Result<Self, TenantError> {
        let allowed = |byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-' | b'_' | b'.');
        let is_valid = (1..=253).contains(&text.len()) && text.bytes().all(allowed);
        is_valid.then(|| Self(text.into())).ok_or(TenantError::Community)
    }
}

/// A public origin such as `https://api.example.com`, kept in lowercase and without a default port.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Origin(Arc<str>);

impl Origin {
    /// The host, with the port unless that is the default.
    pub fn authority(&self) -> &str {
        self.split().1
    }

    /// Whether a `Host` header names this origin, in any case and with or without a default port.
    pub fn has_host(&self, host: &str) -> bool {
        let (scheme, authority) = self.split();
        let default_port = if scheme == "https" { ":443" } else { ":80" };
        host.strip_suffix(default_port).unwrap_or(host).eq_ignore_ascii_case(authority)
    }

    /// The path and query of `url`, if it is at this origin.
    fn path_of<'a>(&self, url: &'a str) -> Option<&'a str> {
        let (scheme, rest) = url.split_once("://")?;
        let (host, path) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
        (scheme.eq_ignore_ascii_case(self.split().0) && self.has_host(host)).then_some(path)
    }

    fn split(&self) -> (&str, &str) {
        self.0.split_once("://").expect("an origin has a scheme")
    }
}

impl FromStr for Origin {
    type Err = TenantError;

    fn from_str(text: &str) -> Result<Self, TenantError> {
        let url = Url::parse(text).map_err(|_| TenantError::Origin)?;
        let origin = url.origin().ascii_serialization();
        let is_bare = url.as_str().strip_suffix('/') == Some(&origin);
        let is_valid = is_bare && matches!(url.scheme(), "http" | "https");
        is_valid.then(|| Self(origin.into())).ok_or(TenantError::Origin)
    }
}

/// A path such as `/api`, kept without a `/` at its end. The default is the root, which is empty.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct MountPath(Arc<str>);

impl MountPath {
    fn is_root(&self) -> bool {
        self.0.is_empty()
    }
}

impl FromStr for MountPath {
    type Err = TenantError;

    fn from_str(text: &str) -> Result<Self, TenantError> {
        let path = text.trim_end_matches('/');
        let allowed = |byte: u8| byte.is_ascii_graphic() && !matches!(byte, b'?' | b'#');
        let is_valid = path.is_empty() || (path.starts_with('/') && path.bytes().all(allowed));
        is_valid.then(|| Self(path.into())).ok_or(TenantError::MountPath)
    }
}

macro_rules! validated_text {
    ($($name:ident),*) => {$(
        impl $name {
            /// The text.
            pub fn as_str(&self) -> &str {
                &self.0
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str(&self.0)
            }
        }

        #[cfg(feature = "serde")]
        impl serde::Serialize for $name {
            fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                serializer.serialize_str(&self.0)
            }
        }

        #[cfg(feature = "serde")]
        impl<'de> serde::Deserialize<'de> for $name {
            fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                let text = alloc::string::String::deserialize(deserializer)?;
                text.parse().map_err(serde::de::Error::custom)
            }
        }
    )*};
}

validated_text!(CommunityId, Origin, MountPath);
