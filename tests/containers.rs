//! Servers that are running already, where perf events are denied and in other namespaces.

use std::fs;
use std::time::Duration;

use rustix::process::Signal;

use crate::attach::{attach, await_attached};
use crate::python::{cpythons, folder_with_programs};
use crate::ruby::for_each_ruby;
use crate::support::java::{DEBIAN, java, jdks};
use crate::support::site::{JAVA, Server, Site, confined, has};
use crate::support::*;

const EPERM: i32 = 1;
const CONFINED: Setup = Setup::OrdinaryRefused(EPERM);
const NO_PERF: Setup = Setup::PerfRefused(EPERM);
const NO_STACK: &str = "[no stack: running, without perf events]";

fn run_as(folder: &Folder, setup: Setup, words: &[&str]) -> Finished {
    folder.run(&[folder.launcher(setup), words.iter().map(|it| it.to_string()).collect()].concat())
}

fn begin_recording(site: &Site, setup: Setup, flags: &[&str]) -> Running {
    let _ = fs::remove_file(site.folder.path("out.softstep"));
    let recording = attach(&site.folder, setup, site.server.pid(), flags);
    await_attached(&site.folder);
    recording
}

fn assert_is_read(site: &Site, setup: Setup, mode: &str) {
    site.assert_is_read_by(&begin_recording(site, setup, &["--mode", mode]));
    if mode == "wall" {
        let profile = site.folder.profile();
        let threads = profile.ms_under(&[]) / profile.figure_ms("duration_ns");
        assert!(
            threads > 2.4 && profile.ms_where(|stack| stack[0].starts_with("[not")) == 0.0,
            "{}",
            profile.overview()
        );
    }
}

fn is_read_by_an_ordinary_user_without_perf_events(server: Server) {
    let Some(site) = Site::start(server, &confined()) else { return };
    let pid = site.server.pid();
    for mode in ["cpu", "wall"] {
        assert_is_read(&site, CONFINED, mode);
    }
    let shows_handler = |words: &[&str]| {
        let text = run_as(&site.folder, CONFINED, &[words, &["--pid", &pid.to_string()]].concat())
            .success()
            .stdout;
        (text.contains("heavy") || text.contains("light")).then_some(())
    };
    wait_until("a dump within a request", || shows_handler(&["dump"]));
    assert!(shows_handler(&["top", "--duration", "1s", "--limit", "99"]).is_some());
}

#[test]
fn gunicorn_is_read_by_an_ordinary_user_without_perf_events() {
    is_read_by_an_ordinary_user_without_perf_events(Server::Gunicorn);
}

#[test]
fn puma_is_read_by_an_ordinary_user_without_perf_events() {
    is_read_by_an_ordinary_user_without_perf_events(Server::Puma);
}

#[test]
fn java_is_read_by_an_ordinary_user_without_perf_events() {
    is_read_by_an_ordinary_user_without_perf_events(JAVA);
}

#[test]
fn puma_has_ruby_frames_with_perf_events_too() {
    need!(perf_events());
    let Some(site) = Site::start(Server::Puma, &[]) else { return };
    assert_is_read(&site, Setup::Plain, "cpu");
}

/// As from the host into a container: other namespaces, a `/tmp` and `/dev/shm` of its own, and another user.
#[test]
fn root_reads_another_user_in_other_namespaces() {
    need!(is_root(), mount_namespaces());
    for server in [Server::Gunicorn, Server::Puma, JAVA] {
        let Some(site) = Site::start(server, &site::in_container()) else { continue };
        assert_is_read(&site, NO_PERF, "wall");
    }
}

fn serves_through_attaches_that_end_or_are_killed(server: Server) {
    let Some(site) = Site::start(server, &confined()) else { return };
    let (pid, launcher) = (site.server.pid(), site.folder.launcher(CONFINED));
    let mut random = fastrand::Rng::with_seed(23);
    for round in 0..sized(12, 200) {
        let (mode, duration) = (["cpu", "wall"][round / 2 % 2], ["99s", "50ms"][round % 2]);
        let words = format!("record --pid {pid} --mode {mode} --duration {duration}");
        let recording = site
            .folder
            .start(&[launcher.clone(), words.split(' ').map(String::from).collect()].concat());
        if round % 2 == 0 {
            std::thread::sleep(Duration::from_millis(random.u64(0..400)));
            send(recording.pid(), Signal::KILL);
            recording.wait();
        } else {
            let run = recording.wait().success();
            assert!(!run.stderr.contains("JVM have no stacks"), "{run:?}");
        }
        site.assert_serves(2);
    }
    // A JVM would print its threads for a signal that it had not expected.
    assert!(!site.server.output().contains("Full thread dump"));
    let read = |name| fs::read_to_string(format!("/proc/{pid}/{name}")).unwrap();
    assert!(read("status").contains("TracerPid:\t0"));
    wait_until("the agent to let go", || {
        (!read("timers").contains(&format!("signal: {}/", Signal::URG.as_raw()))
            && !read("maps").contains("softstep-spool"))
        .then_some(())
    });
}

#[test]
fn gunicorn_serves_through_attaches_that_end_or_are_killed() {
    serves_through_attaches_that_end_or_are_killed(Server::Gunicorn);
}

#[test]
fn puma_serves_through_attaches_that_end_or_are_killed() {
    serves_through_attaches_that_end_or_are_killed(Server::Puma);
}

#[test]
fn java_serves_through_attaches_that_end_or_are_killed() {
    serves_through_attaches_that_end_or_are_killed(JAVA);
}

#[test]
fn each_jdk_takes_the_agent_again_and_again() {
    for home in jdks() {
        let folder = Folder::new();
        let target = folder.start(&java(&home, &[], &["main:200", "say", "thread:99000"]));
        target.await_line("ready");
        for _ in 0..2 {
            attach(&folder, NO_PERF, target.pid(), &["--duration", "500ms"]).wait().success();
            let profile = folder.profile();
            let own = profile.ms_under(&["Work.inThread", "Work.burn"]);
            assert!(own > profile.ms_under(&[]) / 2.0, "{home}\n{}", profile.overview());
        }
    }
}

/// Each has a spool of another size, and asprof has a copy of the agent of its own.
#[test]
fn one_jvm_serves_dump_record_and_asprof_in_turn() {
    need!(installed(DEBIAN));
    let folder = Folder::new();
    let target = folder.start(&java(DEBIAN, &[], &["main:200", "say", "thread:99000"]));
    target.await_line("ready");
    let pid = target.pid().to_string();
    for _ in 0..2 {
        let dump = || run_as(&folder, NO_PERF, &["dump", "--pid", &pid]).success();
        let run = wait_until("the worker's stack", || {
            Some(dump()).filter(|it| it.warned() || it.stdout.contains("Work.burn"))
        });
        assert!(!run.warned(), "{run:?}");
        attach(&folder, NO_PERF, target.pid(), &["--mode", "wall", "--duration", "500ms"])
            .wait()
            .success();
        let profile = Profile::filtered(&folder, "out.softstep", &["--state", "running"]);
        assert!(profile.ms_under(&["Work.inThread", "Work.burn"]) > 0.0, "{}", profile.overview());
        let run = folder.softstep(&["asprof", "-d", "500ms", "-o", "collapsed", &pid]).success();
        assert!(
            Profile::of_folded(&folder, &run.stdout).ms_under(&["Work.inThread", "Work.burn"])
                > 0.0,
            "{run:?}"
        );
    }
}

#[test]
fn a_running_jvm_has_its_allocations_sampled() {
    let Some(site) = Site::start(JAVA, &[]) else { return };
    for _ in 0..2 {
        let recording = begin_recording(&site, Setup::Plain, &["--memory"]);
        site.assert_serves(50);
        send(recording.pid(), Signal::INT);
        recording.wait().success();
        let allocated = site.folder.measure("allocated");
        assert!(
            allocated.ms_under(&["BusySite.render"]) > allocated.ms_under(&[]) / 2.0,
            "{}",
            allocated.overview()
        );
    }
    let other = site.folder.start(&["sleep", "99"]);
    let run = attach(&site.folder, Setup::Plain, other.pid(), &["--memory"]).wait();
    assert!(run.status.code() == Some(125) && run.stderr.contains("only a JVM"), "{run:?}");
}

#[test]
fn a_jvm_gets_no_signal_that_it_would_not_take_as_meant() {
    need!(installed(DEBIAN));
    let with = |flag| java(DEBIAN, &[flag], &["say", "thread:99000"]);
    let hosted = [java::host(), "Spin".into(), format!("-Djava.class.path={}", java::classes())];
    for (command, reason) in [
        (with("-XX:+DisableAttachMechanism"), "DisableAttachMechanism"),
        // It listens from the start, and would die of the signal.
        (with("-Xrs"), "has been deleted"),
        (hosted.into(), "another program hosts it"),
    ] {
        let folder = Folder::new();
        let target = folder.start(&command);
        target.await_line("ready");
        let _ = fs::remove_file(format!("/tmp/.java_pid{}", target.pid()));
        let run = attach(&folder, NO_PERF, target.pid(), &["--duration", "500ms"]).wait().success();
        assert!(run.warned() && run.stderr.contains(reason), "{run:?}");
        assert!(folder.profile().ms_under(&[NO_STACK]) > 0.0);
        let top = run_as(
            &folder,
            NO_PERF,
            &["top", "--pid", &target.pid().to_string(), "--duration", "500ms"],
        );
        assert!(top.stdout.contains(reason), "{top:?}");
        assert_eq!(target.output(), "ready\n");
        assert!(
            !fs::read_to_string(format!("/proc/{}/stat", target.pid())).unwrap().contains(") Z ")
        );
    }
}

#[test]
fn native_children_have_their_time_and_a_frame_that_says_why_there_is_no_stack() {
    let (folder, work) = (Folder::new(), program("work"));
    let script = format!(
        "{work} beta:200 pid await:go alpha:400 await:end & {work} await:go; {work} beta:400 touch:end; wait"
    );
    let target = folder.start(&["sh", "-c", &script]);
    target.program_pid();
    let recording = attach(&folder, NO_PERF, target.pid(), &[]);
    await_attached(&folder);
    folder.write("go", "");
    let run = recording.wait().success();
    assert!(run.stderr.contains("perf events would add"), "{run:?}");
    let profile = folder.profile();
    profile.overrun.assert_ms(&profile.overview(), profile.ms_under(&[NO_STACK]), 800.0, 20.0);
    assert_eq!((profile.processes().len(), &profile.info["clock"]), (4, &"poll".into()));
}

#[test]
fn polls_of_each_python_have_whole_stacks_of_one_moment() {
    for python in cpythons() {
        let folder = folder_with_programs();
        let target = folder.start(&[&python, "alternating.py", "python", "99"]);
        attach(&folder, NO_PERF, target.program_pid(), &["--duration", "1s"]).wait().success();
        assert_alternates(&folder.profile(), "<module>");
    }
}

#[test]
fn each_ruby_has_whole_stacks_of_one_moment_from_outside() {
    let script = "def x = 100.times { nil }\ndef y = 100.times { nil }\ndef a = x\ndef b = y
        def work = loop { a + b }\nputs \"pid #{$$}\"; $stdout.flush; Thread.new { work }.join";
    for_each_ruby(|ruby| {
        let folder = Folder::new();
        let target = folder.start(&[ruby, &["-e", script]].concat());
        let perf = satisfied(perf_events()).then_some(Setup::Plain);
        for setup in perf.into_iter().chain([NO_PERF]) {
            attach(&folder, setup, target.program_pid(), &["--duration", "1s"]).wait().success();
            assert_alternates(&folder.profile(), "work");
        }
    });
}

#[test]
fn a_ruby_thread_that_waits_for_the_gvl_is_told_from_one_that_sleeps() {
    let script = "def hog = loop { nil }\ndef nap = sleep
        napper = Thread.new { nap }; Thread.pass until napper.stop?
        Thread.new { $has_begun = true; hog }; Thread.pass until $has_begun
        puts \"pid #{$$}\"; $stdout.flush; hog";
    for_each_ruby(|ruby| {
        let folder = Folder::new();
        let target = folder.start(&[ruby, &["-e", script]].concat());
        attach(&folder, NO_PERF, target.program_pid(), &["--mode", "wall", "--duration", "1s"])
            .wait()
            .success();
        let waits = Profile::filtered(&folder, "out.softstep", &["--state", "interpreter-lock"]);
        let length = waits.figure_ms("duration_ns");
        assert_between(&waits.overview(), waits.ms_under(&["Object#hog"]), 700.0..=length, 15.0);
        assert_eq!(waits.ms_under(&["Object#nap"]), 0.0);
        let all = folder.profile();
        assert_between(&all.overview(), all.ms_under(&["Object#nap"]), 1000.0..=length, 10.0);
    });
}

#[track_caller]
fn assert_alternates(profile: &Profile, root: &str) {
    let under =
        |names: &[&str]| profile.ms_where(|stack| names.iter().all(|name| has(stack, name)));
    let (all, overview) = (profile.ms_under(&[]), profile.overview());
    assert!(under(&["a", "y"]) + under(&["b", "x"]) < all / 100.0, "{overview}");
    assert!(
        under(&[root]) > all * 0.8 && under(&["a", "x"]).min(under(&["b", "y"])) > all / 50.0,
        "{overview}"
    );
}

#[test]
fn a_missing_right_gives_one_line_with_the_remedy_for_the_place() {
    need!(is_root());
    let folder = Folder::new();
    let target = folder.start(&["sleep", "99"]);
    let (pid, mut words) = (target.pid().to_string(), folder.launcher(CONFINED));
    words.insert(words.len() - 1, "KUBERNETES_SERVICE_HOST=cluster".into());
    for command in ["record", "top", "dump", "asprof"] {
        let own =
            if command == "asprof" { vec![command, &pid] } else { vec![command, "--pid", &pid] };
        let run =
            folder.run(&[words.clone(), own.into_iter().map(String::from).collect()].concat());
        assert!(!run.status.success() && run.stderr.lines().count() == 1, "{run:?}");
        assert!(
            run.stderr.contains("another user's") && run.stderr.contains("kubectl debug"),
            "{run:?}"
        );
    }
    assert!(!folder.path("out.softstep").exists());
}
