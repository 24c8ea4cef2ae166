//! Which web pages may open a link. A browser lets any site dial loopback or the LAN, so a mesh that is
//! private by its address would otherwise be open to every page that its user visits.

use std::net::IpAddr;

use nostr_sansio::Excerpt;
use nostr_sansio::nip65::is_public;
use nostr_sansio::nostr::types::url::{Host, Url};

use super::error::JoinError;

/// The origins that the embedder has allowed, as a browser spells them.
#[derive(Clone, Debug, Default)]
pub(crate) struct Origins(Vec<String>);

/// How far away something is.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Distance {
    ThisMachine,
    PrivateNetwork,
    Internet,
}

impl Origins {
    /// Each is `*`, or the URL of any page of a site.
    pub(super) fn parse(sites: &[String]) -> Result<Self, JoinError> {
        let parse = |site: &String| match Url::parse(site) {
            _ if site == "*" => Ok(site.clone()),
            Ok(url) if is_web(&url) && !site.contains(['*', ',']) => {
                Ok(url.origin().ascii_serialization())
            }
            _ => Err(JoinError::Origin(Excerpt::new(site))),
        };
        sites.iter().map(parse).collect::<Result<_, _>>().map(Self)
    }

    /// A page may link if it is served from no further away than its browser is.
    pub(crate) fn allow(&self, origin: &str, browser: IpAddr) -> bool {
        self.0.iter().any(|own| own == "*" || own == origin)
            || of_page(origin) <= of_address(browser)
    }
}

fn is_web(url: &Url) -> bool {
    matches!(url.scheme(), "http" | "https")
}

fn of_page(origin: &str) -> Distance {
    // Any site can give a frame the origin `null`.
    let Ok(url) = Url::parse(origin) else { return Distance::Internet };
    match url.host() {
        // An extension or an app, which the user has installed.
        _ if !is_web(&url) => Distance::ThisMachine,
        Some(Host::Ipv4(ip)) => of_address(ip.into()),
        Some(Host::Ipv6(ip)) => of_address(ip.into()),
        Some(Host::Domain(name)) => match name.rsplit('.').next() {
            Some("localhost") => Distance::ThisMachine,
            Some("local") => Distance::PrivateNetwork,
            _ => Distance::Internet,
        },
        None => Distance::Internet,
    }
}

fn of_address(ip: IpAddr) -> Distance {
    if ip.to_canonical().is_loopback() {
        Distance::ThisMachine
    } else if is_public(ip) {
        Distance::Internet
    } else {
        Distance::PrivateNetwork
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_site_is_read_as_its_browser_names_it_or_is_refused() {
        let parse = |site: &str| Origins::parse(&[site.into()]).map(|origins| origins.0).ok();
        assert_eq!(
            parse("https://Bücher.example:443/chat").unwrap(),
            ["https://xn--bcher-kva.example"]
        );
        for site in
            ["", "app.example:443", "wss://app.example", "https://*.example", "https://a,https://b"]
        {
            assert_eq!(parse(site), None, "{site}");
        }
    }

    #[test]
    fn a_page_reaches_no_nearer_than_where_it_is_served() {
        let browsers = ["::ffff:127.0.0.1", "192.168.1.9", "8.8.4.4"].map(|ip| ip.parse().unwrap());
        for (origin, expected) in [
            ("http://localhost:5173", [true, true, true]),
            ("http://[::1]:80", [true, true, true]),
            ("moz-extension://6f0c", [true, true, true]),
            ("http://192.168.1.5:5173", [false, true, true]),
            ("http://laptop.local", [false, true, true]),
            ("https://localhost.example.com", [false, false, true]),
            ("null", [false, false, true]),
        ] {
            let allowed = browsers.map(|browser| Origins::default().allow(origin, browser));
            assert_eq!(allowed, expected, "{origin}");
        }
    }
}
