//! Sending requests, and following redirects.

use std::time::{Duration, Instant};

use ureq::AsSendBody;
use ureq::http::header::{AUTHORIZATION, COOKIE, LOCATION};
use ureq::http::{HeaderMap, HeaderName, HeaderValue, Method, Request, Uri};
use ureq::unversioned::resolver::DefaultResolver;
use ureq::unversioned::transport::{
    ConnectProxyConnector, Connector, SocksConnector, TcpConnector,
};

use crate::tls::TlsConnector;
use crate::url::{redirect_target, split_credentials};
use crate::{Error, Roots, proxy};

const MAX_REDIRECTS: usize = 30;

/// An answer with any status, whose body is still to be read.
pub type Response = ureq::http::Response<ureq::Body>;

/// How long a request may take.
#[derive(Clone, Copy, Debug)]
pub struct Timeouts {
    /// For each of resolving, connecting, and the start of the answer.
    pub step: Duration,
    /// For everything, to the end of the body.
    pub total: Duration,
}

/// Sends requests. It starts no thread that outlives one.
pub struct Client(ureq::Agent);

impl Client {
    /// Trusts these `roots`, or else those of the system and the environment.
    pub fn new(roots: Option<Roots>) -> Self {
        let config = ureq::Agent::config_builder()
            .user_agent(concat!("softstep/", env!("CARGO_PKG_VERSION")))
            .http_status_as_error(false)
            // ureq would keep one proxy for all the hosts and schemes that redirects lead to.
            .max_redirects(0)
            .proxy(None);
        let connector = SocksConnector::default()
            .chain(ConnectProxyConnector::default())
            .chain(TcpConnector::default())
            .chain(TlsConnector::new(roots));
        Self(ureq::Agent::with_parts(config.build(), connector, DefaultResolver::default()))
    }

    /// The variable that names a proxy for this URL, if one does.
    pub fn proxy_variable(url: &Uri) -> Result<Option<&'static str>, Error> {
        Ok(proxy::for_url(url)?.map(|(variable, _)| variable))
    }

    /// Follows no redirect, which would turn the POST into a GET.
    pub fn post(
        &self,
        url: &Uri,
        headers: &HeaderMap,
        body: &[u8],
        limit: Duration,
    ) -> Result<Response, Error> {
        let (mut url, mut headers) = (url.clone(), headers.clone());
        move_credentials(&mut url, &mut headers);
        self.send(Method::POST, &url, &headers, body, Timeouts { step: limit, total: limit })
    }

    /// Follows redirects. Credentials and cookies go only to the server that they are for.
    pub fn get(
        &self,
        url: &Uri,
        headers: &HeaderMap,
        timeouts: Timeouts,
    ) -> Result<Response, Error> {
        let (mut url, mut headers, started) = (url.clone(), headers.clone(), Instant::now());
        for _ in 0..=MAX_REDIRECTS {
            move_credentials(&mut url, &mut headers);
            let total = timeouts.total.saturating_sub(started.elapsed());
            let answer =
                self.send(Method::GET, &url, &headers, (), Timeouts { total, ..timeouts })?;
            let location = answer.headers().get(LOCATION);
            let Some(location) = location.filter(|_| answer.status().is_redirection()) else {
                return Ok(answer);
            };
            let target = redirect_target(&url, location.as_bytes())
                .ok_or_else(|| Error::permanent("it redirects to what is no HTTP URL"))?;
            if (target.scheme(), target.authority()) != (url.scheme(), url.authority()) {
                headers.remove(AUTHORIZATION);
                headers.remove(COOKIE);
            }
            url = target;
        }
        Err(Error::permanent(format!("it redirects more than {MAX_REDIRECTS} times")))
    }

    fn send(
        &self,
        method: Method,
        url: &Uri,
        headers: &HeaderMap,
        body: impl AsSendBody,
        timeouts: Timeouts,
    ) -> Result<Response, Error> {
        let (variable, proxy) = proxy::for_url(url)?.unzip();
        let mut request = Request::new(body);
        *request.method_mut() = method;
        *request.uri_mut() = url.clone();
        *request.headers_mut() = headers.clone();
        let request = (self.0.configure_request(request).proxy(proxy))
            .timeout_resolve(Some(timeouts.step))
            .timeout_connect(Some(timeouts.step))
            .timeout_recv_response(Some(timeouts.step))
            .timeout_recv_body(Some(timeouts.total))
            .timeout_global(Some(timeouts.total));
        self.0.run(request.build()).map_err(|error| Error::from_ureq(&error, variable))
    }
}

/// ureq would send a URL's password without decoding it. A header that was given wins.
fn move_credentials(url: &mut Uri, headers: &mut HeaderMap) {
    if let Some((bare, credentials)) = split_credentials(url) {
        *url = bare;
        headers.entry(AUTHORIZATION).or_insert(credentials);
    }
}

/// Parses `Name: value`.
pub fn parse_header(line: &str) -> Option<(HeaderName, HeaderValue)> {
    let (name, value) = line.split_once(':')?;
    Some((name.trim().parse().ok()?, value.trim().parse().ok()?))
}
