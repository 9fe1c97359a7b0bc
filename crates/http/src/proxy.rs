//! Which proxy a URL goes through, by curl's rules for the environment.

use std::net::IpAddr;

use ipnet::IpNet;
use ureq::http::Uri;
use ureq::{Proxy, ProxyProtocol};

use crate::Error;
use crate::url::bare_host;

/// curl's port for a proxy that has none, unless the proxy itself speaks TLS.
const DEFAULT_PORT: u16 = 1080;

/// The proxy for a URL, and the variable that names it.
pub fn for_url(url: &Uri) -> Result<Option<(&'static str, Proxy)>, Error> {
    // `HTTP_PROXY` is left out because a CGI program gets it from a header of the request.
    let names: &[_] = match url.scheme_str() {
        Some("https") => &["https_proxy", "HTTPS_PROXY", "all_proxy", "ALL_PROXY"],
        _ => &["http_proxy", "all_proxy", "ALL_PROXY"],
    };
    let Some((name, value)) = first_set(names) else { return Ok(None) };
    if first_set(&["no_proxy", "NO_PROXY"]).is_some_and(|(_, list)| lists(&list, bare_host(url))) {
        return Ok(None);
    }
    let proxy = parse(&value).ok_or_else(|| {
        Error::permanent(format!(
            "{name} must look like http://host:3128 or socks5://host:1080, with any special \
             character of a password percent-encoded"
        ))
    })?;
    Ok(Some((name, proxy)))
}

fn first_set(names: &[&'static str]) -> Option<(&'static str, String)> {
    names.iter().find_map(|&name| {
        let value = std::env::var_os(name).filter(|value| !value.is_empty())?;
        Some((name, value.to_string_lossy().into()))
    })
}

fn parse(text: &str) -> Option<Proxy> {
    let (scheme, rest) = text.split_once("://").unwrap_or(("http", text));
    let authority = rest.split('/').next()?;
    let proxy = Proxy::new(&format!("{scheme}://{authority}")).ok()?;
    if proxy.uri().port().is_some() || proxy.protocol() == ProxyProtocol::Https {
        return Some(proxy);
    }
    Proxy::new(&format!("{scheme}://{authority}:{DEFAULT_PORT}")).ok()
}

/// Whether a `no_proxy` list covers a host. A name is never resolved to compare it with a range.
fn lists(no_proxy: &str, host: &str) -> bool {
    let mut entries = no_proxy.split([',', ' ', '\t']).filter(|entry| !entry.is_empty());
    no_proxy == "*"
        || match host.parse::<IpAddr>() {
            Ok(address) => entries.any(|entry| {
                entry.parse() == Ok(address)
                    || entry.parse::<IpNet>().is_ok_and(|range| range.contains(&address))
            }),
            Err(_) => {
                let dotted = |name: &str| format!(".{}", name.trim_matches('.').to_lowercase());
                entries.any(|entry| dotted(host).ends_with(&dotted(entry)))
            }
        }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_proxy_covers_domains_and_ranges() {
        for (list, host, is_covered) in [
            ("*", "a.test", true),
            ("b.test,*", "a.test", false),
            ("*.test", "a.test", false),
            ("b.test, A.test", "a.TEST", true),
            ("b.test a.test", "a.test", true),
            ("a.test", "www.a.test.", true),
            (".a.test.", "a.test", true),
            ("a.test", "data.test", false),
            (".,,", "a.test", false),
            ("10.0.0.0/8", "10.200.0.1", true),
            ("10.9.9.9/9", "10.127.0.1", true),
            ("10.0.0.0/9", "10.128.0.1", false),
            ("0.0.1", "10.0.0.1", false),
            ("10.0.0.0/33", "10.0.0.0", false),
            ("0:0::1", "::1", true),
            ("fd00::/8", "fd12::1", true),
            ("fd00::/8", "fe80::1", false),
        ] {
            assert_eq!(lists(list, host), is_covered, "{host} in {list}");
        }
    }

    #[test]
    fn a_proxy_has_curl_s_default_scheme_and_port() {
        let parsed = |text| parse(text).map(|proxy| (proxy.protocol(), proxy.port()));
        assert_eq!(parsed("proxy:3128/"), Some((ProxyProtocol::Http, 3128)));
        assert_eq!(parsed("http://me:a%2Fb@[::1]/"), Some((ProxyProtocol::Http, 1080)));
        assert_eq!(parsed("https://proxy"), Some((ProxyProtocol::Https, 443)));
        assert_eq!(parsed("socks5h://proxy"), Some((ProxyProtocol::Socks5h, 1080)));
        for bad in ["ftp://proxy", "http://", "http://me:a/b@proxy", "proxy:port", "a b"] {
            assert_eq!(parsed(bad), None, "{bad}");
        }
    }
}
