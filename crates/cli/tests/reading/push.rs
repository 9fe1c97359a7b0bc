use std::net::TcpListener;
use std::process::Command;
use std::time::Duration;

use serde_json::{Value, json};
use softstep_profile::file::event::{Ending, Event, Mode, Sample, State};

use crate::imports::assert_agrees_with_go;
use crate::script::{HOSTILE_NAMES, Script};
use crate::store::{PYTHON, Store, decode, peer};
use crate::support::*;

pub fn total_ns(otlp: &Value) -> u64 {
    otlp["samples"].as_array().unwrap().iter().map(|sample| sample["ns"].as_u64().unwrap()).sum()
}

#[test]
fn a_pyroscope_request_is_shaped_like_that_of_its_own_client() {
    if lacks(&[PYTHON, "go"]) {
        return;
    }
    let (scratch, store) = (Scratch::new(), Store::new(&[]));
    scratch.write("in", "main;a 30\nmain;b 10\n");
    scratch.write("headers", "\r\nX-Scope-OrgID: team\r\n");
    let url = store.url.replace("//", "//user:secret@");
    let run = scratch
        .softstep(&format!("push in --to {url}/base --service shop --tag env=test -H @headers"));
    assert!(run.code == Some(0) && !run.stderr.contains("secret"), "{run:?}");
    peer(&scratch, &["client", &format!("{}/base", store.url)]);

    let mut requests = store.received();
    for request in &mut requests {
        request.headers.retain(|name, _| !["user-agent", "content-length"].contains(&&**name));
    }
    assert_eq!(requests[0].line, requests[1].line);
    assert_eq!(requests[0].headers, requests[1].headers);
    let [ours, theirs] = &decode(&scratch, "pyroscope", &requests[..2])[..] else { panic!() };
    for key in ["fields", "types"] {
        assert_eq!(ours[key], theirs[key]);
    }
    let labels = |request: &Value| {
        let mut labels = request["labels"].as_object().unwrap().clone();
        // A tree of processes has no one runtime, and each client gives its own name.
        labels.retain(|key, _| !key.starts_with("process.runtime."));
        labels
            .iter_mut()
            .filter(|(key, _)| key.starts_with("otel."))
            .for_each(|(_, value)| _ = value.take());
        labels
    };
    assert_eq!(labels(ours), labels(theirs));
    assert_agrees_with_go(&scratch, "in", "request-0.pprof");
}

#[test]
fn an_otlp_request_decodes_with_opentelemetry_s_classes() {
    if lacks(&[PYTHON]) {
        return;
    }
    let (scratch, store) = (Scratch::new(), Store::new(&[]));
    let url = &store.url;
    scratch.softstep(&format!("push shop --to {url}/v1development/profiles --tag env=test")).text();
    scratch.softstep(&format!("push hostile --to {url} --protocol otlp --until 4ms")).text();
    let requests = store.received();
    for request in &requests {
        assert_eq!(request.line, "POST /v1development/profiles HTTP/1.1");
        assert_eq!(request.headers["content-type"], "application/x-protobuf");
    }

    let [shop, hostile] = &decode(&scratch, "otlp", &requests)[..] else { panic!() };
    assert_eq!(shop["resource"], json!({"service.name": "sh", "env": "test"}));
    assert_eq!(shop["type"], "wall:nanoseconds:wall:nanoseconds");
    assert_eq!(shop["time_ns"], 1_700_000_000_000_000_000u64);
    assert_eq!(total_ns(shop), 1_900_000_000);
    assert!(shop["samples"].as_array().unwrap().contains(&json!({
        "stack": "main;serve;pack;deflate",
        "labels": {"process.executable.name": "python3", "state": "running", "route": "/cart"},
        "ns": 300_000_000,
    })));
    for (sample, name) in hostile["samples"].as_array().unwrap().iter().zip(HOSTILE_NAMES) {
        assert_eq!(json!([sample["stack"], sample["labels"]["key"]]), json!([name, name]));
    }
    assert_eq!(total_ns(hostile), 7 * 4_000_000);
}

/// Pyroscope knows this one type as `process_cpu`, and multiplies its counts by the period.
#[test]
fn over_otlp_cpu_time_is_a_count_of_periods() {
    if lacks(&[PYTHON]) {
        return;
    }
    let (scratch, store) = (Scratch::new(), Store::new(&[]));
    for (name, odd_ns) in [("even", 0), ("odd", 1_600_001)] {
        let mut script = Script::new("server", Mode::Cpu);
        script.process(1, 0, "server", (0, 100), Ending::Exited(0));
        script.run(1, (0, 30), "main;a", &[]);
        script.run(1, (30, 40), "main;b", &[]);
        if odd_ns > 0 {
            let (time_ns, state) = (50_000_000, State::Running);
            let sample = Sample { time_ns, thread: 1, value: odd_ns, state, ..Sample::default() };
            script.push(Event::Sample(sample));
        }
        scratch.write(name, script.finish());
        scratch.softstep(&format!("push {name} --to {} --protocol otlp", store.url)).text();
    }
    let found = decode(&scratch, "otlp", &store.received());
    assert!(found.iter().all(|request| request["type"] == "samples:count:cpu:nanoseconds"));
    let figures = found.iter().map(|request| json!([request["period"], total_ns(request)]));
    assert_eq!(
        Value::from_iter(figures),
        json!([[1_000_000, 40_000_000], [1_000_000, 42_000_000]])
    );
}

#[test]
fn a_refused_request_does_not_stop_the_rest_but_bad_credentials_do() {
    let mut script = Script::new("server", Mode::Cpu);
    script.process(1, 0, "server", (0, 30_000), Ending::Exited(0));
    for start_ms in [0, 10_000, 20_000] {
        script.run(1, (start_ms, start_ms + 5), "main", &[]);
    }
    let scratch = Scratch::new();
    scratch.write("long", script.finish());
    let push =
        |store: &Store| scratch.softstep(&format!("push long --to {} --timeout 0", store.url));
    for status in ["429 Too Many Requests", "400 Bad Request"] {
        let store = Store::refusing_its_first((status, b"series limit"));
        push(&store).fails_with(
            "series limit; 2 of 3 requests arrived, with all but the time from 0s to 10s",
        );
        assert_eq!(store.received().len(), 3);
    }
    let store = Store::new(&[("200 OK", b""), ("401 Unauthorized", b"")]);
    push(&store).fails_with("1 of 3 requests arrived, with all but the time from 10s to 30s");
    assert_eq!(store.received().len(), 2);
}

#[test]
fn a_long_or_large_profile_is_sent_in_parts_within_pyroscope_s_limits() {
    if lacks(&[PYTHON]) {
        return;
    }
    let mut script = Script::new("server", Mode::Cpu);
    script.process(1, 0, "server", (0, 25_000), Ending::Exited(0));
    for n in 0..20_000 {
        let (at, name) = (n % 9_000, format!("{n:0>250}"));
        script.sample(1, (at, at + 1), &[&name], State::Running, &[]);
    }
    script.run(1, (24_000, 24_005), "late", &[]);
    let (scratch, store) = (Scratch::new(), Store::new(&[]));
    scratch.write("long", script.finish());
    scratch.softstep(&format!("push long --to {}", store.url)).text();

    let parts = decode(&scratch, "pyroscope", &store.received());
    let column = |key: &str| Vec::from_iter(parts.iter().map(|part| part[key].as_u64().unwrap()));
    assert_eq!(column("samples").iter().sum::<u64>(), 20_001);
    assert!(column("samples").iter().all(|&samples| samples <= 16_000));
    assert!(column("bytes").iter().all(|&bytes| bytes <= 2_000_000));
    let times = column("time_ns");
    assert!(times.is_sorted_by(|a, b| b - a >= 1_000_000));
    assert_eq!(times[times.len() - 1] - times[0], 20_000_000_000);
}

#[test]
fn only_what_each_protocol_allows_is_retried() {
    let scratch = Scratch::new();
    for (status, on_pyroscope, on_otlp) in [
        ("", true, true),
        ("429 Too Many Requests", true, true),
        ("502 Bad Gateway", true, true),
        ("503 Service Unavailable", true, true),
        ("504 Gateway Timeout", true, true),
        ("408 Request Timeout", true, false),
        ("500 Internal Server Error", true, false),
        ("400 Bad Request", false, false),
        ("401 Unauthorized", false, false),
        ("413 Payload Too Large", false, false),
        ("501 Not Implemented", false, false),
        ("302 Found\r\nLocation: /login", false, false),
    ] {
        for (protocol, is_retried) in [("pyroscope", on_pyroscope), ("otlp", on_otlp)] {
            let store = Store::new(&[(status, b"")]);
            let run =
                scratch.softstep(&format!("push shop --to {} --protocol {protocol}", store.url));
            let received = store.received();
            assert_eq!(run.code == Some(0), is_retried, "{status} {protocol}: {run:?}");
            assert_eq!(received.len(), 1 + usize::from(is_retried), "{status} {protocol}");
            assert!(received.iter().all(|request| request.body == received[0].body));
        }
    }
}

#[test]
fn the_store_s_pause_is_kept_and_its_reasons_are_passed_on() {
    let scratch = Scratch::new();
    let push = |answer, protocol: &str| {
        let store = Store::new(&[answer]);
        (
            scratch.softstep(&format!("push shop --to {} --protocol {protocol}", store.url)),
            store.received(),
        )
    };
    let (_, received) = push(("429 Busy\r\nRetry-After: 1", b""), "otlp");
    assert!(received[1].at - received[0].at >= Duration::from_secs(1));
    push(("503 Away\r\nRetry-After: Fri, 01 Jan 2100 00:00:00 GMT", b""), "otlp")
        .0
        .fails_with("503");
    push(("400 Bad", br#"{"code":"invalid_argument","message":"too old"}"#), "pyroscope")
        .0
        .fails_with(": too old");
    push(("400 Bad", b"\x12\x07too old"), "otlp").0.fails_with(": too old");

    let (rejected, received) = push(("200 OK", b"\x0a\x08\x08\x01\x12\x04full"), "otlp");
    rejected.fails_with("rejected the profile: full");
    assert_eq!(received.len(), 1);
    let (advised, _) = push(("200 OK", b"\x0a\x06\x12\x04hint"), "otlp");
    assert!(advised.code == Some(0) && advised.stderr.contains("says: hint"), "{advised:?}");
}

#[test]
fn a_silent_store_and_bad_settings_are_errors() {
    let scratch = Scratch::new();
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", silent.local_addr().unwrap());
    scratch.softstep(&format!("push shop --to {url} --timeout 0")).fails_with("cannot reach");
    scratch.softstep("push shop --to localhost:4040").fails_with("must look like http://");
    scratch.softstep(&format!("push shop --to {url} -H A:b\r\nC:d")).fails_with("on one line");
    scratch.softstep(&format!("push shop --to {url} --cacert shop")).fails_with("no certificate");
    let mut help = Command::new(SOFTSTEP);
    assert!(scratch.run(help.args(["push", "--help"])).text().contains("--until"));
}
