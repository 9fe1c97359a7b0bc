//! Finding the certificates to trust, where curl looks for them.

use std::path::{Path, PathBuf};
use std::{env, fs};

use rustls::RootCertStore;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;

use crate::Error;

/// The certificates to trust.
#[derive(Debug)]
pub struct Roots {
    pub(crate) authorities: RootCertStore,
    /// The same ones whole, since a server may present one of them as its own.
    pub(crate) certificates: Vec<CertificateDer<'static>>,
}

impl Roots {
    /// The certificates in a PEM file, if it has any.
    pub fn from_pem(pem: &[u8]) -> Option<Self> {
        Some(Self::new(parse(pem))).filter(|roots| !roots.authorities.is_empty())
    }

    /// One bundle and some folders. A variable replaces the system's bundle, or its folders.
    pub(crate) fn from_environment() -> Result<Self, Error> {
        let variable = |name| Some((name, env::var_os(name).filter(|value| !value.is_empty())?));
        let curl_bundle = variable("CURL_CA_BUNDLE");
        let named_folders = variable("SSL_CERT_DIR").filter(|_| curl_bundle.is_none());
        let mut certificates = match curl_bundle.or_else(|| variable("SSL_CERT_FILE")) {
            Some((name, path)) => read_named_bundle(name, path.as_ref())?,
            None => openssl_probe::probe().cert_file.map(read).unwrap_or_default(),
        };
        let has_bundle = !certificates.is_empty();
        let folders: Vec<PathBuf> = match named_folders {
            Some((_, list)) => env::split_paths(&list).collect(),
            None => openssl_probe::candidate_cert_dirs().map(Into::into).collect(),
        };
        let entries = folders.iter().flat_map(fs::read_dir).flatten().flatten();
        let files = entries.map(|entry| entry.path()).filter(|path| has_hashed_name(path));
        certificates.extend(files.flat_map(read));

        let mut roots = Self::new(certificates);
        if !has_bundle {
            // A minimal container has no certificates, and can still reach public servers.
            roots.authorities.extend(webpki_roots::TLS_SERVER_ROOTS.iter().cloned());
        }
        Ok(roots)
    }

    fn new(certificates: Vec<CertificateDer<'static>>) -> Self {
        let mut authorities = RootCertStore::empty();
        authorities.add_parsable_certificates(certificates.iter().cloned());
        Self { authorities, certificates }
    }
}

fn parse(pem: &[u8]) -> Vec<CertificateDer<'static>> {
    CertificateDer::pem_slice_iter(pem).flatten().collect()
}

fn read(path: PathBuf) -> Vec<CertificateDer<'static>> {
    parse(&fs::read(path).unwrap_or_default())
}

fn read_named_bundle(variable: &str, path: &Path) -> Result<Vec<CertificateDer<'static>>, Error> {
    let problem = match fs::read(path).map(|pem| Roots::from_pem(&pem)) {
        Ok(Some(roots)) => return Ok(roots.certificates),
        Ok(None) => "holds no certificate in PEM".into(),
        Err(error) => format!("cannot be read: {error}"),
    };
    Err(Error::permanent(format!("{variable} names {}, which {problem}", path.display())))
}

/// OpenSSL sees only the files that `openssl rehash` names, such as `4a6481c9.0`.
fn has_hashed_name(path: &Path) -> bool {
    let parts = path.file_name().and_then(|name| name.to_str()?.split_once('.'));
    parts.is_some_and(|(hash, number)| {
        hash.len() == 8 && u32::from_str_radix(hash, 16).is_ok() && number.parse::<u32>().is_ok()
    })
}
