//! Reading a relay list, which is a stranger's text.

use alloc::vec::Vec;
use core::net::{IpAddr, Ipv4Addr, SocketAddr};

use nostr::event::Kind;
use nostr::types::RelayUrl;
use nostr::types::url::{Host, Url};

use super::config::Config;
use crate::event::VerifiedEvent;
use crate::scope::Scope;

const MAX_URL_BYTES: usize = 256;
/// No list that is meant well has more, and each costs a parse.
const MAX_TAGS: usize = 256;
const MAX_BARRED: usize = 8;
/// Names that no public resolver answers for.
const PRIVATE_DOMAINS: [&str; 6] = ["localhost", "local", "internal", "lan", "home.arpa", "onion"];

/// A relay list (kind 10002), or a list of inboxes or of blocked relays, which count as both sorts.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[non_exhaustive]
pub struct RelayList {
    /// Where its author publishes.
    pub write: Vec<RelayUrl>,
    /// Where its author looks for mentions.
    pub read: Vec<RelayUrl>,
    /// Whether it names a write relay that was left out as malformed or private.
    pub has_unusable: bool,
    /// The first few write relays, and read relays, that were left out as private or as too many.
    #[cfg_attr(feature = "serde", serde(skip))]
    pub(crate) barred: [Vec<RelayUrl>; 2],
}

impl RelayList {
    /// Reads the `r` or `relay` tags. Each URL is brought to one spelling and kept once. One that is malformed,
    /// has a user name, is private and not allowed, or comes after `max_relays_per_list`, is left out.
    pub fn new(event: &VerifiedEvent, config: &Config) -> Self {
        let name = if event.kind() == Kind::RelayList { "r" } else { "relay" };
        let most =
            if event.kind() == Kind::BlockedRelays { MAX_TAGS } else { config.max_relays_per_list };
        let mut list = Self::default();
        for tag in event.tags().filter(|tag| tag.escaped_name() == name).take(MAX_TAGS) {
            let mut items = tag.items().skip(1);
            let url = items.next().and_then(|text| normalise(&text));
            let marker =
                if name == "r" { items.next().unwrap_or_default() } else { Default::default() };
            let is_allowed =
                url.as_ref().is_some_and(|url| config.allow_private || may_be_public(url));
            list.has_unusable |= !is_allowed && marker != "read";
            let Some(url) = url else { continue };
            let [barred_write, barred_read] = &mut list.barred;
            for (relays, barred, excluded_by) in
                [(&mut list.write, barred_write, "read"), (&mut list.read, barred_read, "write")]
            {
                if marker == excluded_by || relays.contains(&url) || barred.contains(&url) {
                    continue;
                } else if is_allowed && relays.len() < most {
                    relays.push(url.clone());
                } else if barred.len() < MAX_BARRED {
                    barred.push(url.clone());
                }
            }
        }
        list
    }
}

/// A path stays as it is, since a server may tell `/inbox/` from `/inbox`.
pub(crate) fn normalise(text: &str) -> Option<RelayUrl> {
    let text = Some(text.trim()).filter(|text| text.len() <= MAX_URL_BYTES)?;
    let mut url = Url::from(RelayUrl::parse(text).ok()?);
    if !url.username().is_empty() || url.password().is_some() || url.port() == Some(0) {
        return None;
    }
    let plain = url.clone();
    if let Some(domain) = plain.domain() {
        url.set_host(Some(domain.trim_end_matches('.'))).ok()?;
    }
    url.set_fragment(None);
    if !plain.path().trim_end_matches('/').is_empty() {
        return RelayUrl::parse(url.as_str()).ok();
    }
    url.set_path("");
    RelayUrl::parse(url.as_str().trim_end_matches('/')).ok()
}

/// Whether a URL names no private address and no local name. A name can still resolve to anything,
/// which a driver checks with [`is_public`].
pub fn may_be_public(url: &RelayUrl) -> bool {
    match url.host() {
        Some(Host::Ipv4(ip)) => is_public(ip.into()),
        Some(Host::Ipv6(ip)) => is_public(ip.into()),
        Some(Host::Domain(name)) => {
            let name = name.trim_end_matches('.');
            let is_under = |domain| name.strip_suffix(domain).is_some_and(|n| n.ends_with('.'));
            name.contains('.') && !PRIVATE_DOMAINS.into_iter().any(is_under)
        }
        None => false,
    }
}

/// Whether an address is on the open internet. A driver checks what a name has resolved to with it,
/// when a [`Connect`](crate::relay::client::Action::Connect) has `public_only`.
pub fn is_public(ip: IpAddr) -> bool {
    let ipv4 = |high: u16, low: u16| Ipv4Addr::from(u32::from(high) << 16 | u32::from(low)).into();
    let ip = match ip {
        // NAT64 and 6to4 lead to the IPv4 address that they hold.
        IpAddr::V6(ip) => match ip.segments() {
            [0x64, 0xff9b, 0, 0, 0, 0, high, low] | [0x2002, high, low, ..] => ipv4(high, low),
            _ => ip.into(),
        },
        ip => ip,
    };
    Scope::of(SocketAddr::new(ip, 1)) == Some(Scope::Public)
}
