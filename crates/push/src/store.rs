//! HTTP to one store, with the retries that its protocol allows.

use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant, SystemTime};

use ureq::http::header::{CONTENT_ENCODING, CONTENT_TYPE, RETRY_AFTER};
use ureq::http::{HeaderMap, HeaderName, HeaderValue, Uri};
use ureq::tls::{PemItem, RootCerts, TlsConfig};

use crate::{Protocol, Request};

const OTLP_HTTP_PORT: u16 = 4318;
const ATTEMPT_TIME: Duration = Duration::from_secs(30);
const FIRST_PAUSE: Duration = Duration::from_millis(250);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);
/// As OTLP recommends.
const MAX_ANSWER_BYTES: u64 = 4 << 20;

/// Why a store cannot be addressed. None of these repeats what may be a secret.
#[derive(Debug, thiserror::Error)]
pub enum SettingError {
    /// The URL is none.
    #[error("the store's URL must look like http://host:4040 or https://host/path")]
    Url,
    /// A header is none.
    #[error("header number {0} must look like 'Name: value', on one line")]
    Header(usize),
    /// The file of certificates has none.
    #[error("the file of --cacert holds no certificate in PEM")]
    Certificates,
}

/// Why a request did not arrive.
#[derive(Debug, thiserror::Error)]
#[error("{reason}")]
pub struct Failure {
    reason: String,
    /// If it may be sent again, how soon.
    pub(crate) retry_after: Option<Duration>,
}

impl Failure {
    fn for_good(reason: String) -> Self {
        Self { reason, retry_after: None }
    }
}

/// Where profiles go.
pub struct Store {
    /// How it is talked to.
    pub protocol: Protocol,
    /// Its URL without the password or query, for messages.
    pub name: String,
    url: String,
    headers: HeaderMap,
    agent: ureq::Agent,
}

impl Store {
    /// Without a `protocol`, OTLP's path or port means OTLP, and anything else Pyroscope.
    /// `certificates`, in PEM, replace the usual authorities.
    pub fn new(
        url: &str,
        protocol: Option<Protocol>,
        headers: &[String],
        certificates: Option<&[u8]>,
    ) -> Result<Self, SettingError> {
        let uri: Uri = url.parse().map_err(|_| SettingError::Url)?;
        let (Some(scheme @ ("http" | "https")), Some(authority)) =
            (uri.scheme_str(), uri.authority())
        else {
            return Err(SettingError::Url);
        };
        let base = uri.path().trim_end_matches('/');
        let is_otlp =
            base.ends_with(Protocol::Otlp.path()) || uri.port_u16() == Some(OTLP_HTTP_PORT);
        let protocol =
            protocol.unwrap_or(if is_otlp { Protocol::Otlp } else { Protocol::Pyroscope });
        let path = base.strip_suffix(protocol.path()).unwrap_or(base).to_owned() + protocol.path();
        let query = uri.query().map(|query| format!("?{query}")).unwrap_or_default();
        let host = authority.as_str().rsplit('@').next().unwrap_or_default();

        let mut all = HeaderMap::new();
        for (index, line) in headers.iter().enumerate() {
            let (name, value) = parse_header(line).ok_or(SettingError::Header(index + 1))?;
            all.append(name, value);
        }
        all.insert(CONTENT_TYPE, HeaderValue::from_static(protocol.content_type()));
        all.insert(CONTENT_ENCODING, HeaderValue::from_static("gzip"));
        Ok(Self {
            protocol,
            name: format!("{scheme}://{host}{path}"),
            url: format!("{scheme}://{authority}{path}{query}"),
            headers: all,
            agent: agent(certificates)?,
        })
    }

    /// Sends a request, again and again for up to `patience` while that may help. Returns the
    /// store's warning, if it gave one.
    pub fn deliver(
        &self,
        request: &Request,
        patience: Duration,
    ) -> Result<Option<String>, Failure> {
        let started = Instant::now();
        let mut backoff = Backoff::default();
        loop {
            let left = patience.saturating_sub(started.elapsed());
            let failure = match self.attempt(request, left.max(FIRST_PAUSE * 4)) {
                Err(failure) => failure,
                delivered => return delivered,
            };
            let pause = failure.retry_after.map(|asked| backoff.next(asked));
            match pause.filter(|&pause| pause < patience.saturating_sub(started.elapsed())) {
                Some(pause) => thread::sleep(pause),
                None => return Err(failure),
            }
        }
    }

    /// Sends a request once, and waits for the answer no longer than `limit`.
    pub(crate) fn attempt(
        &self,
        request: &Request,
        limit: Duration,
    ) -> Result<Option<String>, Failure> {
        let mut post = self.agent.post(&self.url);
        for (name, value) in &self.headers {
            post = post.header(name, value);
        }
        let post = post.config().timeout_global(Some(limit.min(ATTEMPT_TIME))).build();
        let mut answer = post.send(&request.body).map_err(|error| Failure {
            retry_after: is_passing(&error).then_some(Duration::ZERO),
            reason: format!("cannot reach {}: {error}", self.name),
        })?;

        let status = answer.status();
        let body = answer.body_mut().with_config().limit(MAX_ANSWER_BYTES).read_to_vec();
        let answered = format!("{} answered {status}", self.name);
        if status.is_success() {
            let body =
                body.map_err(|error| Failure::for_good(format!("{answered}, then: {error}")))?;
            return match self.protocol.reservation(&body) {
                Some((true, why)) => Err(Failure::for_good(format!(
                    "{} rejected the profile: {why:.500}",
                    self.name
                ))),
                warning => Ok(warning.map(|(_, text)| format!("{} says: {text:.500}", self.name))),
            };
        }
        let asked = answer.headers().get(RETRY_AFTER).and_then(retry_after).unwrap_or_default();
        let why = self.protocol.reason(&body.unwrap_or_default());
        let remedy = match status.as_u16() {
            300..=399 => "; softstep follows no redirect, so give the final URL",
            401 | 403 => "; check the credentials in the URL or in --header",
            404 | 405 | 415 => "; check the URL and --protocol",
            _ => "",
        };
        Err(Failure {
            reason: format!("{answered}{}{why}{remedy}", if why.is_empty() { "" } else { ": " }),
            retry_after: self.protocol.may_retry(status.as_u16()).then_some(asked),
        })
    }
}

fn agent(certificates: Option<&[u8]>) -> Result<ureq::Agent, SettingError> {
    #[allow(deprecated, reason = "ring lacks only post-quantum key exchange, and builds anywhere")]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let mut tls = TlsConfig::builder().unversioned_rustls_crypto_provider(provider);
    if let Some(pem) = certificates {
        let roots = Vec::from_iter(ureq::tls::parse_pem(pem).filter_map(|item| match item {
            Ok(PemItem::Certificate(certificate)) => Some(certificate),
            _ => None,
        }));
        if roots.is_empty() {
            return Err(SettingError::Certificates);
        }
        tls = tls.root_certs(RootCerts::new_with_certs(&roots));
    }
    let config = ureq::Agent::config_builder()
        .tls_config(tls.build())
        .user_agent(concat!("softstep/", env!("CARGO_PKG_VERSION")))
        .http_status_as_error(false)
        // A redirect would turn the POST into a GET, or carry the credentials elsewhere.
        .max_redirects(0);
    Ok(config.build().into())
}

fn parse_header(line: &str) -> Option<(HeaderName, HeaderValue)> {
    let (name, value) = line.split_once(':')?;
    Some((name.trim().parse().ok()?, value.trim().parse().ok()?))
}

/// Whether trying again could help. It cannot with a bad certificate, which arrives as bad data.
fn is_passing(error: &ureq::Error) -> bool {
    use ureq::Error::{ConnectProxyFailed, ConnectionFailed, HostNotFound, Io, Protocol, Timeout};
    match error {
        Io(cause) => cause.kind() != std::io::ErrorKind::InvalidData,
        Timeout(_) | HostNotFound | ConnectionFailed | ConnectProxyFailed(_) | Protocol(_) => true,
        _ => false,
    }
}

fn retry_after(value: &HeaderValue) -> Option<Duration> {
    let text = value.to_str().ok()?.trim();
    let date = || httpdate::parse_http_date(text).ok()?.duration_since(SystemTime::now()).ok();
    text.parse().ok().map(Duration::from_secs).or_else(date)
}

/// Pauses that double, with jitter so that a fleet does not return all at once.
#[derive(Default)]
pub(crate) struct Backoff(Duration);

impl Backoff {
    /// The next pause, which is no shorter than the store `asked` for.
    pub fn next(&mut self, asked: Duration) -> Duration {
        self.0 = (self.0 * 2).clamp(FIRST_PAUSE, LONGEST_PAUSE);
        self.0.mul_f64(0.5 + fastrand::f64() / 2.0).max(asked)
    }
}
