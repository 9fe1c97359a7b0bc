//! Why a request got no answer, and what to do about it.

use std::io;

use rustls::CertificateError;

/// Why a request got no answer. The text repeats no password.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{reason}")]
pub struct Error {
    reason: String,
    is_transient: bool,
}

impl Error {
    /// Whether trying again could help.
    pub fn is_transient(&self) -> bool {
        self.is_transient
    }

    pub(crate) fn permanent(reason: impl Into<String>) -> Self {
        Self { reason: reason.into(), is_transient: false }
    }

    /// `proxy_variable` names the proxy that the request went through.
    pub(crate) fn from_ureq(error: &ureq::Error, proxy_variable: Option<&str>) -> Self {
        use ureq::Error::*;
        let (reason, is_transient) = match error {
            Io(cause) => match cause.get_ref().and_then(|inner| inner.downcast_ref()) {
                Some(cause) => (describe_tls(cause), false),
                None => (cause.to_string(), cause.kind() != io::ErrorKind::InvalidData),
            },
            Timeout(_) | HostNotFound | ConnectionFailed | ConnectProxyFailed(_) | Protocol(_) => {
                (error.to_string(), true)
            }
            Other(cause) => (cause.to_string(), false),
            _ => (error.to_string(), false),
        };
        let route = proxy_variable.map(|name| format!(" (through the proxy in {name})"));
        Self { reason: reason + &route.unwrap_or_default(), is_transient }
    }
}

fn describe_tls(error: &rustls::Error) -> String {
    match error {
        rustls::Error::InvalidCertificate(CertificateError::UnknownIssuer) => {
            "its certificate is from no trusted authority; add the authority to the system's \
             certificates, or name its file in SSL_CERT_FILE"
                .into()
        }
        rustls::Error::InvalidCertificate(CertificateError::Expired) => {
            "its certificate has expired".into()
        }
        rustls::Error::InvalidCertificate(CertificateError::Other(cause)) => {
            format!("its certificate is not accepted: {cause}")
        }
        rustls::Error::InvalidCertificate(cause) => {
            format!("its certificate is not accepted: {cause}")
        }
        rustls::Error::InvalidMessage(_) => "it does not speak TLS; try http://".into(),
        _ => format!("TLS failed: {error}"),
    }
}
