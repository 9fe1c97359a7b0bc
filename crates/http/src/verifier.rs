//! Checks a server's certificate. rustls does the work, but alone it refuses two things that curl
//! accepts, and `openssl req -x509` makes both: an authority's own certificate on a server, and a
//! host that is named only in the common name.

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{CertificateError, DigitallySignedStruct, Error, OtherError, SignatureScheme};
use x509_cert::der::Decode;
use x509_cert::der::oid::db::rfc5280::ID_KP_SERVER_AUTH;
use x509_cert::ext::pkix::name::GeneralName;
use x509_cert::ext::pkix::{ExtendedKeyUsage, NameConstraints, SubjectAltName};
use x509_cert::{Certificate, TbsCertificate, Version};

use crate::Roots;

#[derive(Debug)]
pub struct Verifier {
    pub roots: Roots,
    pub algorithms: WebPkiSupportedAlgorithms,
}

impl Verifier {
    fn check_chain(
        &self,
        certificate: &ParsedCertificate<'_>,
        intermediates: &[CertificateDer<'_>],
        has_only_common_name: bool,
        now: UnixTime,
    ) -> Result<(), Error> {
        let (mut roots, mut intermediates) =
            (self.roots.authorities.clone(), intermediates.to_vec());
        if has_only_common_name {
            // rustls does not hold a common name against the limits on an authority's names, so an
            // authority that has such limits cannot vouch for one.
            roots.roots.retain(|root| root.name_constraints.is_none());
            intermediates.retain(|der| {
                Certificate::from_der(der).is_ok_and(|issuer| {
                    matches!(issuer.tbs_certificate().get_extension::<NameConstraints>(), Ok(None))
                })
            });
        }
        let algorithms = self.algorithms.all;
        verify_server_cert_signed_by_trust_anchor(
            certificate,
            &roots,
            &intermediates,
            now,
            algorithms,
        )
    }
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        presented: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        host: &ServerName<'_>,
        _ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        // Only the exceptions need this second parser, so it cannot refuse what rustls accepts.
        let decoded = Certificate::from_der(presented).ok();
        let fields = decoded.as_ref().map(Certificate::tbs_certificate);
        if fields.is_some_and(|fields| fields.version() != Version::V3) {
            let advice = "it is older than X.509 version 3; issue it again with a subjectAltName";
            let cause = OtherError(std::sync::Arc::new(crate::Error::permanent(advice)));
            return Err(CertificateError::Other(cause).into());
        }
        let parsed = ParsedCertificate::try_from(presented)?;
        let common_name = fields.and_then(sole_common_name);
        match fields {
            Some(fields) if self.roots.certificates.contains(presented) => check_use(fields, now)?,
            _ => self.check_chain(&parsed, intermediates, common_name.is_some(), now).map_err(
                |error| match fields {
                    // rustls would complain that it is an authority, which hides the remedy.
                    Some(it) if it.subject() == it.issuer() => {
                        CertificateError::UnknownIssuer.into()
                    }
                    _ => error,
                },
            )?,
        }
        match common_name {
            Some(name) if covers(&name, host) => {}
            Some(name) => Err(CertificateError::NotValidForNameContext {
                expected: host.to_owned(),
                presented: vec![name],
            })?,
            None => verify_server_name(&parsed, host)?,
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls12_signature(message, certificate, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls13_signature(message, certificate, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}

/// A certificate that is itself trusted needs no issuer, but must be current and meant for servers.
fn check_use(fields: &TbsCertificate, now: UnixTime) -> Result<(), CertificateError> {
    let [not_before, not_after] = [fields.validity().not_before, fields.validity().not_after]
        .map(|time| UnixTime::since_unix_epoch(time.to_unix_duration()));
    if now < not_before {
        return Err(CertificateError::NotValidYetContext { time: now, not_before });
    }
    if now > not_after {
        return Err(CertificateError::ExpiredContext { time: now, not_after });
    }
    match fields.get_extension::<ExtendedKeyUsage>() {
        Ok(None) => Ok(()),
        Ok(Some((_, purposes))) if purposes.0.contains(&ID_KP_SERVER_AUTH) => Ok(()),
        _ => Err(CertificateError::InvalidPurpose),
    }
}

/// The common name, if no alternative name is a host's.
fn sole_common_name(fields: &TbsCertificate) -> Option<String> {
    let is_host = |name: &_| matches!(name, GeneralName::DnsName(_) | GeneralName::IpAddress(_));
    let alternatives = fields.get_extension::<SubjectAltName>().ok()?;
    if alternatives.is_some_and(|(_, names)| names.0.iter().any(is_host)) {
        return None;
    }
    Some(fields.subject().common_name().ok()??.value().into())
}

/// A wildcard stands for the first label of a name, and needs two more after it.
fn covers(common_name: &str, host: &ServerName<'_>) -> bool {
    let text = host.to_str();
    let text = text.trim_end_matches('.');
    match (common_name.strip_prefix("*."), host) {
        (Some(domain), ServerName::DnsName(_)) if domain.contains('.') => {
            text.split_once('.').is_some_and(|(_, rest)| rest.eq_ignore_ascii_case(domain))
        }
        _ => common_name.eq_ignore_ascii_case(text),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_wildcard_covers_one_label_of_a_name() {
        for (common_name, host, is_covered) in [
            ("A.b.test", "a.B.test.", true),
            ("*.b.test", "a.b.test", true),
            ("*.b.test", "b.test", false),
            ("*.b.test", "a.a.b.test", false),
            ("*.test", "b.test", false),
            ("*.0.0.1", "127.0.0.1", false),
        ] {
            assert_eq!(covers(common_name, &host.try_into().unwrap()), is_covered, "{host}");
        }
    }
}
