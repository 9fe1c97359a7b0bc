//! What differs between the two protocols: paths, bodies, answers, and what may be retried.

use prost::Message;
use softstep_formats::{Part, otlp, pprof};
use uuid::Uuid;

/// How to talk to a store.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Protocol {
    /// Pyroscope's push API: pprof, inside a Connect request.
    Pyroscope,
    /// OTLP over HTTP, in binary.
    Otlp,
}

impl Protocol {
    pub(crate) fn path(self) -> &'static str {
        match self {
            Self::Pyroscope => "/push.v1.PusherService/Push",
            Self::Otlp => "/v1development/profiles",
        }
    }

    pub(crate) fn content_type(self) -> &'static str {
        match self {
            Self::Pyroscope => "application/proto",
            Self::Otlp => "application/x-protobuf",
        }
    }

    /// OTLP names these four and forbids the rest. Connect maps `resource_exhausted`,
    /// `unavailable` and `deadline_exceeded` onto them, and Pyroscope's passing faults onto 500.
    pub(crate) fn may_retry(self, status: u16) -> bool {
        matches!((self, status), (_, 429 | 502 | 503 | 504) | (Self::Pyroscope, 408 | 500))
    }

    /// A request's body, before compression. A tag takes the place of a label of the same name.
    pub(crate) fn encode(
        self,
        part: &Part<'_>,
        service: &str,
        tags: &[(String, String)],
    ) -> Vec<u8> {
        let id = uuid::Builder::from_random_bytes(fastrand::u128(..).to_ne_bytes()).into_uuid();
        let labels = |own: &[(&str, &str)]| {
            let own = own.iter().map(|&(key, value)| (key.to_owned(), value.to_owned()));
            Vec::from_iter(std::collections::BTreeMap::from_iter(own.chain(tags.iter().cloned())))
        };
        match self {
            Self::Otlp => {
                otlp::request(part, &labels(&[("service.name", service)]), id.into_bytes())
            }
            Self::Pyroscope => {
                let name = match part.heap {
                    Some(_) => "memory",
                    None if part.profile.is_wall() => "wall",
                    None => "process_cpu",
                };
                let labels = labels(&[
                    ("__name__", name),
                    ("service_name", service),
                    ("otel.scope.name", "softstep"),
                    ("otel.scope.version", env!("CARGO_PKG_VERSION")),
                ]);
                push_request(part, labels, id)
            }
        }
    }

    /// What the body of a success says beside that: whether anything was rejected, and why.
    pub(crate) fn reservation(self, body: &[u8]) -> Option<(bool, String)> {
        let partial = OtlpResponse::decode(body).ok().filter(|_| self == Self::Otlp)?.partial?;
        let is_rejected = partial.rejected_profiles > 0;
        (is_rejected || !partial.message.is_empty()).then_some((is_rejected, partial.message))
    }

    /// The reason in the body of a failure.
    pub(crate) fn reason(self, body: &[u8]) -> String {
        let message = match self {
            Self::Otlp => Status::decode(body)
                .ok()
                .map(|status| status.message)
                .filter(|text| !text.is_empty()),
            Self::Pyroscope => serde_json::from_slice::<serde_json::Value>(body)
                .ok()
                .and_then(|error| Some(error.get("message")?.as_str()?.into())),
        };
        // A proxy answers in plain text, and so does Pyroscope over OTLP.
        let message = message.unwrap_or_else(|| String::from_utf8_lossy(body).into());
        format!("{:.500}", message.trim())
    }
}

fn push_request(part: &Part<'_>, labels: Vec<(String, String)>, id: Uuid) -> Vec<u8> {
    let labels = labels.into_iter().map(|(name, value)| Label { name, value }).collect();
    let samples = vec![RawSample { pprof: pprof::for_store(part), id: id.to_string() }];
    PushRequest { series: vec![Series { labels, samples }] }.encode_to_vec()
}

#[derive(Message)]
struct PushRequest {
    #[prost(message, repeated, tag = "1")]
    series: Vec<Series>,
}

#[derive(Message)]
struct Series {
    #[prost(message, repeated, tag = "1")]
    labels: Vec<Label>,
    #[prost(message, repeated, tag = "2")]
    samples: Vec<RawSample>,
}

#[derive(Message)]
struct Label {
    #[prost(string, tag = "1")]
    name: String,
    #[prost(string, tag = "2")]
    value: String,
}

#[derive(Message)]
struct RawSample {
    #[prost(bytes, tag = "1")]
    pprof: Vec<u8>,
    #[prost(string, tag = "2")]
    id: String,
}

#[derive(Message)]
struct OtlpResponse {
    #[prost(message, optional, tag = "1")]
    partial: Option<PartialSuccess>,
}

#[derive(Message)]
struct PartialSuccess {
    #[prost(int64, tag = "1")]
    rejected_profiles: i64,
    #[prost(string, tag = "2")]
    message: String,
}

/// `google.rpc.Status`.
#[derive(Message)]
struct Status {
    #[prost(string, tag = "2")]
    message: String,
}
