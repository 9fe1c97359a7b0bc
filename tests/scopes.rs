//! Scopes and labels, through the C library.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::os::unix::fs::{FileTypeExt, MetadataExt};

use crate::support::*;

fn linked(name: &str) -> String {
    program_linked_to(name, "c", "softstep")
}

/// Sends two overlapping requests, checks each one's own file, and returns their latencies.
fn check_requests(folder: &Folder, server: &Running) -> [(&'static str, f64); 2] {
    let port: u16 = server.await_line("port ").parse().unwrap();
    // Each sleep is long beside one wait for a CPU, which a poll may put on either side of its end.
    let requests =
        [("cart", 1000, 300), ("checkout", 1200, 100)].map(|(route, sleep_ms, work_ms)| {
            let mut stream = TcpStream::connect(("127.0.0.1", port)).unwrap();
            stream.write_all(format!("{route} {sleep_ms} {work_ms}\n").as_bytes()).unwrap();
            (route, stream)
        });
    requests.map(|(route, mut stream)| {
        let mut answer = String::new();
        stream.read_to_string(&mut answer).unwrap();
        let (latency, waited) = answer.split_once(' ').unwrap();
        let (latency, profile) = (latency.parse().unwrap(), Profile::read(folder, route));
        assert_near(route, profile.figure_ms("sampled_ns"), latency, 10.0);
        // Longer than was asked for, by the wait for a CPU that ends the sleep.
        profile.assert_ms(&["worker", "waiting"], waited.parse().unwrap());
        (route, latency)
    })
}

#[test]
fn overlapping_requests_each_get_their_own_time_with_no_recorder_in_front() {
    let (folder, server) = (Folder::new(), linked("server"));
    let server = folder.start(&Folder::as_ordinary_user(&[&server]));
    check_requests(&folder, &server);
    assert_eq!(server.wait().success().stderr, "");
}

#[test]
fn under_record_they_are_scoped_and_labelled_at_once() {
    let folder = Folder::new();
    let server = folder.start_recording(Setup::Plain, &["--mode", "wall"], &[&linked("server")]);
    let latencies = check_requests(&folder, &server);
    server.wait().success();
    for (route, latency) in latencies {
        let labelled =
            Profile::filtered(&folder, "out.softstep", &["--label", &format!("route={route}")]);
        assert_near(route, labelled.ms_where(|_| true), latency, 10.0);
    }
    let report = folder.softstep(&["report", "--by", "label:route"]).success().stdout;
    assert!(report.contains("cart") && report.contains("checkout"), "{report}");
}

#[test]
fn a_wall_scope_adds_no_waits_to_a_cpu_recording() {
    let folder = Folder::new();
    let server = folder.start_recording(Setup::Clock("timer"), &[], &[&linked("server")]);
    check_requests(&folder, &server);
    server.wait().success();
    Profile::filtered(&folder, "out.softstep", &["--label", "route=cart"])
        .assert_ms(&["worker"], 300.0);
}

#[test]
fn scopes_at_different_rates_overlap_and_one_left_open_is_written_at_exit() {
    let folder = Folder::new();
    folder.run(&[&linked("scoped"), "overlap"]).success();
    for (file, period_ms, first, second) in
        [("slow", 10.0, 700.0, 900.0), ("fast", 1.0, 700.0, 900.0), ("own", 1.0, 0.0, 900.0)]
    {
        let profile = Profile::read(&folder, file).with_period_ms(period_ms);
        profile.assert_ms(&["main", "first"], first);
        profile.assert_ms(&["main", "second"], second);
    }
    assert_eq!(folder.files("").len(), 3);
}

#[test]
fn bad_requests_are_refused_with_the_reason_and_a_device_is_never_replaced() {
    Folder::new().run(&[&linked("scoped"), "refusals"]).success();
    assert!(std::fs::metadata("/dev/null").unwrap().file_type().is_char_device());
}

#[test]
fn the_program_cannot_notice_its_recorder() {
    Folder::new().run(&[&linked("scoped"), "unnoticed"]).success();
}

#[test]
fn root_s_recorder_writes_for_an_ordinary_user_only_where_that_user_may() {
    need!(is_root());
    let (folder, scoped) = (Folder::new(), linked("scoped"));
    folder.run(&["mkdir", "-m", "755", "roots"]).success();
    folder.record(&[], &[&NOBODY[..], &[&scoped, "forbidden"]].concat()).success();
    assert_eq!(folder.path("mine").metadata().unwrap().uid(), 65534);
}

#[test]
fn the_example_runs() {
    let folder = Folder::new();
    let run = folder.run(&[linked("../../bindings/c/example")]).success();
    assert_eq!(run.stdout.lines().count(), 2);
    for (route, latency) in run.stdout.lines().map(|line| line.split_once(' ').unwrap()) {
        let profile = Profile::read(&folder, &format!("{}.softstep", &route[1..]));
        assert_near(route, profile.figure_ms("sampled_ns"), latency.parse().unwrap(), 10.0);
    }
}
