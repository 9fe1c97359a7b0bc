//! A profile store on loopback that answers as it is told, and keeps what it is sent.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::process::Command;
use std::sync::{Arc, Mutex};
use std::time::Instant;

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

impl Store {
    /// Gives these answers in turn, and then `200 OK` for ever.
    pub fn new(answers: &[Answer]) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let store = Self { url, received: Arc::default() };
        let (received, answers) = (store.received.clone(), answers.to_vec());
        std::thread::spawn(move || {
            let answers = answers.into_iter().chain(std::iter::repeat(("200 OK", &[][..])));
            for (mut stream, (status, body)) in listener.incoming().flatten().zip(answers) {
                let request = receive(&stream);
                received.lock().unwrap().push(request);
                if !status.is_empty() {
                    let length = format!("Content-Length: {}", body.len());
                    write!(stream, "HTTP/1.1 {status}\r\nConnection: close\r\n{length}\r\n\r\n")
                        .unwrap();
                    stream.write_all(body).unwrap();
                }
            }
        });
        store
    }

    pub fn received(&self) -> Vec<Received> {
        self.received.lock().unwrap().clone()
    }
}

fn receive(stream: &TcpStream) -> Received {
    let mut reader = BufReader::new(stream);
    let mut lines = reader.by_ref().lines().map(Result::unwrap).take_while(|line| !line.is_empty());
    let line = lines.next().unwrap();
    let headers = std::collections::BTreeMap::from_iter(lines.map(|line| {
        let (name, value) = line.split_once(": ").unwrap();
        (name.to_lowercase(), value.to_owned())
    }));
    let mut body = vec![0; headers["content-length"].parse().unwrap()];
    reader.read_exact(&mut body).unwrap();
    Received { at: Instant::now(), line, headers, body }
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
