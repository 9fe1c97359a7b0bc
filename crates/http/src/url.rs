//! The parts of URLs that `Uri` leaves to its user.

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;

use base64::prelude::{BASE64_STANDARD, Engine};
use percent_encoding::{CONTROLS, percent_decode_str, percent_encode};
use ureq::http::{HeaderValue, Uri};

/// The path that a `file://` URL names on this machine.
pub fn file_path(url: &str) -> Option<PathBuf> {
    let (_, rest) =
        url.split_once(':').filter(|(scheme, _)| scheme.eq_ignore_ascii_case("file"))?;
    let prefixes = ["//localhost/", "//127.0.0.1/", "///", "/"];
    let path = prefixes.iter().find_map(|prefix| rest.strip_prefix(prefix));
    let path = path.filter(|path| !path.starts_with('/'))?;
    Some(PathBuf::from("/").join(OsString::from_vec(percent_decode_str(path).collect())))
}

/// The host, without the brackets of an IPv6 address.
pub(crate) fn bare_host(url: &Uri) -> &str {
    url.host().unwrap_or_default().trim_matches(['[', ']'])
}

/// Takes the user and password out of a URL, as the value of an `Authorization` header.
pub(crate) fn split_credentials(url: &Uri) -> Option<(Uri, HeaderValue)> {
    let (userinfo, host) = url.authority()?.as_str().rsplit_once('@')?;
    let (user, password) = userinfo.split_once(':').unwrap_or((userinfo, ""));
    let pair = Vec::from_iter(percent_decode_str(&format!("{user}:{password}")));
    let value = format!("Basic {}", BASE64_STANDARD.encode(pair)).parse().ok()?;
    let mut parts = url.clone().into_parts();
    parts.authority = Some(host.parse().ok()?);
    Some((Uri::from_parts(parts).ok()?, value))
}

/// Where a `Location` header leads from `base`, if that is an HTTP or HTTPS URL.
pub(crate) fn redirect_target(base: &Uri, location: &[u8]) -> Option<Uri> {
    let location = percent_encode(location, CONTROLS).to_string().replace(' ', "%20");
    let (scheme, authority, path) = (base.scheme_str()?, base.authority()?, base.path());
    let target = match location.find([':', '/', '?', '#']).map(|at| location.split_at(at)) {
        Some((_, rest)) if rest.starts_with(':') => location,
        Some(("", rest)) if rest.starts_with("//") => format!("{scheme}:{rest}"),
        Some(("", rest)) if rest.starts_with('/') => format!("{scheme}://{authority}{rest}"),
        Some(("", rest)) => format!("{scheme}://{authority}{path}{rest}"),
        _ => {
            let (mut folder, mut rest) = (path.rsplit_once('/')?.0, location.as_str());
            while let Some((dots @ ("." | ".."), after)) = rest.split_once('/') {
                if dots == ".." {
                    folder = folder.rsplit_once('/').unwrap_or_default().0;
                }
                rest = after;
            }
            format!("{scheme}://{authority}{folder}/{rest}")
        }
    };
    target.parse().ok().filter(|url: &Uri| matches!(url.scheme_str(), Some("http" | "https")))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_redirect_is_relative_to_the_request() {
        let base = Uri::from_static("https://a:8/b/c/d?q");
        for (location, target) in [
            ("http://e/f?g=h:i", Some("http://e/f?g=h:i")),
            ("//e/f", Some("https://e/f")),
            ("/e f", Some("https://a:8/e%20f")),
            ("?e", Some("https://a:8/b/c/d?e")),
            ("e", Some("https://a:8/b/c/e")),
            ("./../e/f:g", Some("https://a:8/b/e/f:g")),
            ("../../../e", Some("https://a:8/e")),
            ("file://localhost/e", None),
        ] {
            let found = redirect_target(&base, location.as_bytes()).map(|url| url.to_string());
            assert_eq!(found.as_deref(), target);
        }
    }

    #[test]
    fn a_file_url_names_a_local_path() {
        for url in ["file:///a%20b/c", "FILE://localhost/a b/c", "file:/a%20b/c"] {
            assert_eq!(file_path(url), Some("/a b/c".into()));
        }
        for url in ["file://elsewhere/a", "file:a", "http://localhost/a", "/a"] {
            assert_eq!(file_path(url), None);
        }
    }
}
