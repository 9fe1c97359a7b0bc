//! HTTP to one store, with the retries that its protocol allows.

use std::thread;
use std::time::{Duration, Instant, SystemTime};

use softstep_http::header::{CONTENT_ENCODING, CONTENT_TYPE, RETRY_AFTER};
use softstep_http::{Client, HeaderMap, HeaderValue, Roots, Uri, parse_header};

use crate::{Protocol, Request};

const OTLP_HTTP_PORT: u16 = 4318;
const ATTEMPT_TIME: Duration = Duration::from_secs(30);
const SHORTEST_ATTEMPT: Duration = Duration::from_secs(1);
const FIRST_PAUSE: Duration = Duration::from_millis(250);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);
/// As OTLP recommends.
const MAX_ANSWER_BYTES: u64 = 4 << 20;

/// Why a store cannot be addressed. None of these repeats what may be a secret.
#[derive(Debug, thiserror::Error)]
pub enum SettingError {
    /// The URL is malformed.
    #[error("the store's URL must look like http://host:4040 or https://host/path")]
    Url,
    /// A header is malformed.
    #[error("header number {0} must look like 'Name: value', on one line")]
    Header(usize),
    /// The file of certificates holds no certificate.
    #[error("the file of --cacert holds no certificate in PEM")]
    Certificates,
    /// The variable that names its proxy is malformed.
    #[error(transparent)]
    Proxy(softstep_http::Error),
}

/// Why a request did not arrive.
#[derive(Debug, thiserror::Error)]
#[error("{reason}")]
pub struct Failure {
    pub(crate) reason: String,
    /// If it may be sent again, how soon.
    pub(crate) retry_after: Option<Duration>,
    pub(crate) scope: Scope,
}

/// What a failure is about.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Scope {
    /// Perhaps only this request.
    Request,
    /// The store or the settings, so other requests would fail now too.
    Store,
}

impl Failure {
    fn for_good(reason: String) -> Self {
        Self { reason, retry_after: None, scope: Scope::Request }
    }
}

/// What came of sending a list of requests.
#[derive(Debug, Default)]
pub struct Delivery {
    /// What the store said of those that it took.
    pub warnings: Vec<String>,
    /// The indices of those that did not arrive, in order.
    pub missing: Vec<usize>,
    /// Why the first of them did not arrive.
    pub failure: Option<Failure>,
}

/// Where profiles go.
pub struct Store {
    /// How it is talked to.
    pub protocol: Protocol,
    /// Its URL without the password or query, for messages.
    pub name: String,
    url: Uri,
    headers: HeaderMap,
    /// Whether a proxy may answer in the store's place.
    is_forwarded: bool,
    client: Client,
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
        let url = format!("{scheme}://{authority}{path}{query}");
        let url = url.parse().map_err(|_| SettingError::Url)?;
        let proxy = Client::proxy_variable(&url).map_err(SettingError::Proxy)?;
        let roots = certificates.map(|pem| Roots::from_pem(pem).ok_or(SettingError::Certificates));
        Ok(Self {
            protocol,
            name: format!("{scheme}://{host}{path}"),
            url,
            headers: all,
            is_forwarded: proxy.is_some() && scheme == "http",
            client: Client::new(roots.transpose()?),
        })
    }

    /// Sends requests in order, each for up to `patience`. One that the store refuses does not
    /// stop the rest, but a store that cannot be used at all does.
    pub fn deliver(&self, requests: &[Request], patience: Duration) -> Delivery {
        let mut delivery = Delivery::default();
        // While the store refuses one after another, each is sent only once.
        let mut pause_after_refusal = None;
        for (index, request) in requests.iter().enumerate() {
            let outcome = match pause_after_refusal.take() {
                Some(pause) => {
                    thread::sleep(pause);
                    self.attempt(request, patience.max(SHORTEST_ATTEMPT))
                }
                None => self.attempt_repeatedly(request, patience),
            };
            let failure = match outcome {
                Ok(warning) => {
                    delivery.warnings.extend(warning);
                    continue;
                }
                Err(failure) => failure,
            };
            let asked = failure.retry_after.unwrap_or_default();
            let is_hopeless = failure.scope == Scope::Store || asked > patience;
            pause_after_refusal = failure.retry_after;
            delivery.failure.get_or_insert(failure);
            if is_hopeless {
                delivery.missing.extend(index..requests.len());
                break;
            }
            delivery.missing.push(index);
        }
        delivery
    }

    /// Sends a request, again and again for up to `patience` while that may help. Returns the
    /// store's warning, if it gave one.
    fn attempt_repeatedly(
        &self,
        request: &Request,
        patience: Duration,
    ) -> Result<Option<String>, Failure> {
        let started = Instant::now();
        let mut backoff = Backoff::default();
        loop {
            let left = patience.saturating_sub(started.elapsed());
            let failure = match self.attempt(request, left.max(SHORTEST_ATTEMPT)) {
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
        let sent =
            self.client.post(&self.url, &self.headers, &request.body, limit.min(ATTEMPT_TIME));
        let mut answer = sent.map_err(|error| Failure {
            reason: format!("cannot reach {}: {error}", self.name),
            retry_after: error.is_transient().then_some(Duration::ZERO),
            scope: Scope::Store,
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
            407 => "; check the credentials in the proxy's URL",
            _ => "",
        };
        // Some proxies answer 500 for a store that they cannot reach.
        let may_retry =
            self.protocol.may_retry(status.as_u16()) || (self.is_forwarded && status == 500);
        Err(Failure {
            reason: format!("{answered}{}{why}{remedy}", if why.is_empty() { "" } else { ": " }),
            retry_after: may_retry.then_some(asked),
            scope: if remedy.is_empty() { Scope::Request } else { Scope::Store },
        })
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
