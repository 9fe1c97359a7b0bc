//! A profile store on loopback that answers as it is told, and keeps what it is sent.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::process::Command;
use std::sync::{Arc, Mutex};
use std::time::Instant;

use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::{ServerConfig, ServerConnection, StreamOwned};
use serde_json::Value;

use crate::support::{Scratch, in_repository};

/// Where `.ci/run` installs pyroscope-io and opentelemetry-proto.
pub const PYTHON: &str = "target/push-peers/bin/python";

#[derive(Clone, Debug)]
pub struct Received {
    pub at: Instant,
    /// Such as `POST /path HTTP/1.1`.
    pub line: String,
    pub headers: std::collections::BTreeMap<String, String>,
    pub body: Vec<u8>,
}

/// A status with any more header lines, and a body. An empty status hangs up.
pub type Answer = (&'static str, &'static [u8]);

pub struct Store {
    pub url: String,
    received: Arc<Mutex<Vec<Received>>>,
}

const OK: Answer = ("200 OK", b"");

impl Store {
    /// Gives these answers in turn, and then `200 OK` for ever.
    pub fn new(answers: &[Answer]) -> Self {
        let mut answers = Vec::from(answers).into_iter();
        Self::answering(move |_| answers.next().unwrap_or(OK))
    }

    pub fn answering(mut answer: impl FnMut(&Received) -> Answer + Send + 'static) -> Self {
        Self::serving(move |stream, received| exchange(stream, received, &mut answer))
    }

    /// Answers with `refusal` whenever it is sent the first request that it saw.
    pub fn refusing_its_first(refusal: Answer) -> Self {
        let mut first = None;
        Self::answering(move |request| {
            if *first.get_or_insert(request.body.clone()) == request.body { refusal } else { OK }
        })
    }

    /// Speaks TLS as `localhost`. The key is in the file of the same stem, with `.key`.
    pub fn with_certificate(scratch: &Scratch, chain: &str) -> Self {
        let config = tls_config(scratch, chain);
        let store =
            Self::serving(move |stream, received| exchange_in_tls(stream, received, &config));
        Self { url: store.url.replace("http://127.0.0.1", "https://localhost"), ..store }
    }

    /// A proxy that answers in the store's place, inside a tunnel too.
    pub fn as_proxy(scratch: &Scratch, chain: &str) -> Self {
        let config = tls_config(scratch, chain);
        Self::serving(move |stream, received| {
            exchange(&stream, received, |_| OK)?;
            // Unless it has asked for a tunnel, the client hangs up here.
            exchange_in_tls(stream, received, &config)
        })
    }

    fn serving(
        mut serve: impl FnMut(TcpStream, &Mutex<Vec<Received>>) -> io::Result<()> + Send + 'static,
    ) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let store = Self { url, received: Arc::default() };
        let received = store.received.clone();
        std::thread::spawn(move || {
            // A client that hangs up shows in what was received.
            listener.incoming().flatten().for_each(|stream| _ = serve(stream, &received));
        });
        store
    }

    pub fn received(&self) -> Vec<Received> {
        self.received.lock().unwrap().clone()
    }

    /// What was received since the last call.
    pub fn take(&self) -> Vec<Received> {
        std::mem::take(&mut self.received.lock().unwrap())
    }
}

fn tls_config(scratch: &Scratch, chain: &str) -> Arc<ServerConfig> {
    #[allow(deprecated, reason = "softstep itself uses ring")]
    let provider = rustls::crypto::ring::default_provider();
    let key = PrivateKeyDer::from_pem_file(scratch.path(chain).with_extension("key")).unwrap();
    let chain = CertificateDer::pem_file_iter(scratch.path(chain)).unwrap().flatten().collect();
    let identity = CertifiedKey::new(chain, provider.key_provider.load_private_key(key).unwrap());
    let builder = ServerConfig::builder_with_provider(provider.into());
    let builder = builder.with_safe_default_protocol_versions().unwrap().with_no_client_auth();
    builder.with_cert_resolver(Arc::new(SingleCertAndKey::from(identity))).into()
}

fn exchange_in_tls(
    stream: TcpStream,
    received: &Mutex<Vec<Received>>,
    config: &Arc<ServerConfig>,
) -> io::Result<()> {
    let session = ServerConnection::new(config.clone()).unwrap();
    exchange(StreamOwned::new(session, stream), received, |_| OK)
}

fn exchange(
    mut stream: impl Read + Write,
    received: &Mutex<Vec<Received>>,
    answer: impl FnOnce(&Received) -> Answer,
) -> io::Result<()> {
    let request = receive(&mut stream)?;
    let (status, body) = answer(&request);
    received.lock().unwrap().push(request);
    if status.is_empty() {
        return Ok(());
    }
    let length = body.len();
    let head =
        format!("HTTP/1.1 {status}\r\nConnection: close\r\nContent-Length: {length}\r\n\r\n");
    stream.write_all(&[head.as_bytes(), body].concat())?;
    stream.flush()
}

fn receive(stream: impl Read) -> io::Result<Received> {
    let mut reader = BufReader::new(stream);
    let mut lines = reader.by_ref().lines().map_while(Result::ok).take_while(|it| !it.is_empty());
    let line = lines.next().ok_or(io::ErrorKind::UnexpectedEof)?;
    let headers = std::collections::BTreeMap::from_iter(lines.map(|line| {
        let (name, value) = line.split_once(": ").unwrap();
        (name.to_lowercase(), value.to_owned())
    }));
    let mut body = vec![0; headers.get("content-length").map_or(0, |it| it.parse().unwrap())];
    reader.read_exact(&mut body)?;
    Ok(Received { at: Instant::now(), line, headers, body })
}

pub fn peer(scratch: &Scratch, arguments: &[&str]) -> String {
    let script = in_repository("crates/cli/tests/reading/programs/peers.py");
    scratch.run(Command::new(in_repository(PYTHON)).arg(script).args(arguments)).text()
}

/// What the official definitions find in these requests.
pub fn decode(scratch: &Scratch, protocol: &str, requests: &[Received]) -> Vec<Value> {
    let names = Vec::from_iter((0..requests.len()).map(|index| format!("request-{index}")));
    names.iter().zip(requests).for_each(|(name, request)| scratch.write(name, &request.body));
    let arguments = Vec::from_iter([protocol].into_iter().chain(names.iter().map(String::as_str)));
    peer(scratch, &arguments).lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}
