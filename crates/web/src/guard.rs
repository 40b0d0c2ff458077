//! Where a fetch may go. Nothing here does I/O.

use std::net::IpAddr;

use url::{Host, Url};

use crate::address::is_public;

const MAX_URL_BYTES: usize = 4096;

/// Reads a URL as a browser would, so that every spelling of an address comes out as that address.
pub(crate) fn parse(text: &str, base: Option<&Url>) -> Result<Url, String> {
    let too_long = || format!("the URL is longer than {MAX_URL_BYTES} bytes");
    if text.len() > MAX_URL_BYTES {
        return Err(too_long());
    }
    let url = Url::options().base_url(base).parse(text);
    let url = url.map_err(|cause| format!("the URL is not valid ({cause}); write it in full, from https://"))?;
    if !matches!(url.scheme(), "http" | "https") {
        return Err("only http and https URLs can be fetched".into());
    }
    if !url.username().is_empty() || url.password().is_some() {
        return Err("a URL with a user name or password cannot be fetched".into());
    }
    if url.as_str().len() > MAX_URL_BYTES { Err(too_long()) } else { Ok(url) }
}

/// A host that need not be public, on one port or on all.
#[derive(Debug)]
pub(crate) struct AllowedHost {
    host: Host,
    port: Option<u16>,
}

impl AllowedHost {
    pub(crate) fn parse(entry: &str) -> Option<Self> {
        let (host, port) = match entry.rsplit_once(':') {
            Some((host, port)) if !entry.ends_with(']') => (host, Some(port.parse().ok()?)),
            _ => (entry, None),
        };
        let host = Host::parse(host).ok().filter(|_| !host.contains('*'))?;
        Some(Self { host, port })
    }

    fn covers(&self, url: &Url) -> bool {
        url.host().is_some_and(|host| host == self.host)
            && self.port.is_none_or(|port| url.port_or_known_default() == Some(port))
    }
}

/// Whether `url` may be fetched from `addresses`. One bad address refuses all: a name with both kinds is a trick.
pub(crate) fn admit(url: &Url, addresses: &[IpAddr], allowed: &[AllowedHost]) -> Result<(), String> {
    let host = url.host_str().unwrap_or_default();
    if addresses.is_empty() {
        return Err(format!("{host} has no address"));
    }
    if addresses.iter().copied().all(is_public) || allowed.iter().any(|allowed| allowed.covers(url)) {
        return Ok(());
    }
    // The address is left out, so that the tool is no way to map a private network.
    Err(format!("{host} is not at a public address; only the option `web.allow_hosts` can open it"))
}

/// The address that `url` gives in place of a name.
pub(crate) fn literal(url: &Url) -> Option<IpAddr> {
    match url.host()? {
        Host::Ipv4(address) => Some(address.into()),
        Host::Ipv6(address) => Some(address.into()),
        Host::Domain(_) => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn admits(url: &str, addresses: &[&str], allowed: &[&str]) -> bool {
        let addresses: Vec<_> = addresses.iter().map(|address| address.parse().unwrap()).collect();
        let allowed: Vec<_> = allowed.iter().map(|entry| AllowedHost::parse(entry).unwrap()).collect();
        admit(&parse(url, None).unwrap(), &addresses, &allowed).is_ok()
    }

    #[test]
    fn every_spelling_of_an_address_is_that_address() {
        let spellings = "2130706433 0x7f000001 017700000001 0177.0.0.1 127.1 0x7F.0.1 127.0.0.1. %31%32%37.0.0.1 \
                         １２７。０。０。１ [::ffff:7f00:1] [0:0:0:0:0:FFFF:127.0.0.1]";
        for host in spellings.split_whitespace() {
            let address = literal(&parse(&format!("http://{host}/"), None).unwrap());
            assert_eq!(address.map(|address| address.to_canonical()), Some([127, 0, 0, 1].into()), "{host}");
        }
    }

    #[test]
    fn name_is_admitted_only_if_all_its_addresses_are_public() {
        assert!(admits("http://a.test", &["11.0.0.1", "2a00::1"], &[]));
        assert!(!admits("http://a.test", &["11.0.0.1", "10.0.0.1"], &[]));
        assert!(!admits("http://a.test", &[], &["a.test"]));
    }

    #[test]
    fn allowance_covers_exactly_its_host_and_port() {
        let private = |url, allowed| admits(url, &["10.0.0.1"], &[allowed]);
        assert!(private("http://WIKI.corp:81/", "Wiki.Corp"));
        assert!(private("https://wiki.corp/", "wiki.corp:443"));
        assert!(private("http://[fd00::1]:81/", "[fd00::1]"));
        for url in ["http://wiki.corp/", "https://a.wiki.corp/", "https://wiki.corp.test/", "https://10.0.0.1/"] {
            assert!(!private(url, "wiki.corp:443"), "{url}");
        }
    }

    #[test]
    fn other_schemes_credentials_and_long_urls_are_refused() {
        let long = format!("http://a.test/{}", "é".repeat(1000));
        for url in ["file:///x", "ftp://a.test", "data:,x", "a.test", "http://wiki.corp@a.test", "http://", &long] {
            assert!(parse(url, None).is_err(), "{url}");
        }
    }
}
