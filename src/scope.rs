//! Which addresses are on the open internet.

use core::net::{IpAddr, Ipv6Addr, SocketAddr};

/// The first of the addresses that one subscriber has: an IPv4 address, or an IPv6 /64.
pub(crate) fn subscriber_of(address: IpAddr) -> IpAddr {
    match address.to_canonical() {
        IpAddr::V6(ip) if !ip.is_loopback() => Ipv6Addr::from_bits(ip.to_bits() >> 64 << 64).into(),
        ip => ip,
    }
}

/// From how far away an address means the same machine.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Scope {
    Loopback,
    LinkLocal,
    Private,
    Public,
}

impl Scope {
    /// `None` for what names no one listener: a wildcard, a multicast address or port 0.
    pub(crate) fn of(address: SocketAddr) -> Option<Self> {
        let ip = address.ip().to_canonical();
        if address.port() == 0 || ip.is_unspecified() || ip.is_multicast() {
            return None;
        }
        Some(match ip {
            _ if ip.is_loopback() => Self::Loopback,
            IpAddr::V4(ip) => match ip.octets() {
                [0 | 240.., ..] => return None,
                _ if ip.is_link_local() => Self::LinkLocal,
                _ if ip.is_private() => Self::Private,
                // Carrier-grade NAT, protocol assignments and benchmarking.
                [100, 64..128, ..] | [192, 0, 0, _] | [198, 18 | 19, ..] => Self::Private,
                _ => Self::Public,
            },
            IpAddr::V6(ip) => match ip.segments()[0] {
                _ if ip.is_unicast_link_local() => Self::LinkLocal,
                0x2000..0x4000 => Self::Public,
                // Unique local addresses, and all else that is not global unicast, such as NAT64.
                _ => Self::Private,
            },
        })
    }

    /// Whether an address of this scope means the same to us and to a peer at `peer`.
    #[cfg(feature = "link")]
    pub(crate) fn is_shared_with(self, peer: SocketAddr) -> bool {
        self == Self::Public || Self::of(peer).is_some_and(|peer| peer <= self)
    }
}
