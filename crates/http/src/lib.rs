//! Internal to softstep: an HTTP client that treats proxies and certificates as curl does.
//!
//! ureq speaks HTTP and rustls speaks TLS. This crate decides which proxy a URL goes through, and
//! which certificates are trusted. libcurl is not used, since it would need OpenSSL to build.

mod client;
mod error;
mod proxy;
mod roots;
mod tls;
mod url;
mod verifier;

pub use client::{Client, Response, Timeouts, parse_header};
pub use error::Error;
pub use roots::Roots;
pub use ureq::http::{HeaderMap, HeaderValue, StatusCode, Uri, header};
pub use url::file_path;
