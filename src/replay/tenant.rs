//! Whom a request is for: the community that scopes its key, and the origin that its URL must have.

use alloc::sync::Arc;
use core::fmt;
use core::str::FromStr;

use nostr::types::Url;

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
}

impl Tenant {
    /// A community served at an origin. One community may have several.
    pub fn new(community: CommunityId, origin: Origin) -> Self {
        Self { community, origin }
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

    /// Whether `url` is this origin followed by exactly `target`.
    pub(super) fn has_url(&self, url: &str, target: &str) -> bool {
        let Some((scheme, rest)) = url.split_once("://") else { return false };
        let (host, path) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
        scheme.eq_ignore_ascii_case(self.split().0) && self.has_host(host) && path == target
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

validated_text!(CommunityId, Origin);
