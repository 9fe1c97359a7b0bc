//! Who was waited for, in programs that measure each link of their own chain of waits.

use std::ops::RangeInclusive;

use serde_json::Value;

use crate::python::cpythons;
use crate::ruby::for_each_ruby;
use crate::support::java::{DEBIAN, java_class, jdks};
use crate::support::*;

const ACCESS: i32 = rustix::io::Errno::ACCESS.raw_os_error();
/// As an ordinary user, and as the tests' own, without perf events.
pub const DENIED: Setup = Setup::OrdinaryRefused(ACCESS);
pub const NO_PERF: Setup = Setup::PerfRefused(ACCESS);
const PYTHON: &str = "/usr/bin/python3";

/// A wall recording, with what its program printed.
pub struct Recorded {
    pub folder: Folder,
    pub printed: String,
}

/// A folder that has the scripts, where any user can read them.
pub fn folder_with_scripts() -> Folder {
    let folder = Folder::new();
    for name in ["kinds.py", "kinds.rb", "site_tree.py"] {
        folder.write(name, std::fs::read(source(name)).unwrap());
    }
    folder
}

fn source(name: &str) -> String {
    format!("{SOURCES}/programs/wakers/{name}")
}

impl Recorded {
    #[track_caller]
    pub fn of(setup: Setup, command: &[impl AsRef<str>]) -> Self {
        Self::in_folder(folder_with_scripts(), setup, command)
    }

    #[track_caller]
    pub fn in_folder(folder: Folder, setup: Setup, command: &[impl AsRef<str>]) -> Self {
        let command = Vec::from_iter(command.iter().map(AsRef::as_ref));
        let run = folder.start_recording(setup, &["--mode", "wall"], &command).wait().success();
        Self { folder, printed: run.stdout }
    }

    /// What the program printed as `NAME LEAST_MS MOST_MS`.
    #[track_caller]
    pub fn truth_ms(&self, name: &str) -> RangeInclusive<f64> {
        let line = self.printed.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(' '));
        let (least, most) = line.and_then(|it| it.split_once(' ')).expect(&self.printed);
        // A waiter that is held up itself may begin to wait after the work has begun.
        let [least_ms, most_ms] = [least, most].map(|it| it.parse::<f64>().unwrap());
        least_ms.min(most_ms)..=most_ms
    }

    pub fn report(&self, options: &[&str]) -> String {
        self.folder.softstep(&[&["report"], options].concat()).success().stdout
    }

    pub fn json(&self, options: &[&str]) -> Value {
        serde_json::from_str(&self.report(&[options, &["--json"]].concat())).unwrap()
    }

    pub fn path(&self, filters: &[&str]) -> Profile {
        Profile::filtered(&self.folder, "out.softstep", &[&["--critical-path"], filters].concat())
    }

    /// Checks the path's time in stacks whose frames have these texts, in this order from the root.
    #[track_caller]
    fn assert_on_path(&self, path: &Profile, texts: &[&str], truth_ms: RangeInclusive<f64>) {
        let what = format!("{}{}\n{texts:?}", self.printed, self.report(&["--critical-path"]));
        assert_between(&what, ms_through(path, texts), truth_ms, 10.0);
    }

    /// For a program that waits in `on_KIND` for a thread in `for_KIND`. Each kind has what its wait is said to be for.
    #[track_caller]
    fn assert_kinds(&self, kinds: &[(&str, &str)]) {
        let path = self.path(&[]);
        for (kind, awaited) in kinds {
            let texts =
                [format!("on_{kind}"), format!("[waits for {awaited}"), format!("for_{kind}")];
            self.assert_on_path(&path, &texts.each_ref().map(String::as_str), self.truth_ms(kind));
        }
    }

    /// The path's steps that the root has started, each with its milliseconds.
    fn steps(&self) -> Vec<(String, f64)> {
        let report = self.json(&["--critical-path"]);
        let steps = report["steps"].as_array().unwrap().iter().filter(|step| step["depth"] == 1);
        let words = |step: &Value| {
            Vec::from_iter(step["command"].as_array().unwrap().iter().flat_map(Value::as_str))
                .join(" ")
        };
        steps.map(|step| (words(step), step["total"].as_f64().unwrap() / 1e6)).collect()
    }
}

pub fn ms_through(path: &Profile, texts: &[&str]) -> f64 {
    path.ms_where(|stack| {
        let mut frames = stack.iter();
        texts.iter().all(|text| frames.any(|frame| frame.contains(text)))
    })
}

#[test]
fn a_chain_through_two_processes_reads_right_at_each_link() {
    for setup in [DENIED, Setup::Plain] {
        let run = Recorded::of(setup, &[program("wakers/chain")]);
        let path = run.path(&[]);
        let links = [
            ("on_pipe", "[waits for a pipe]", "before_write"),
            ("on_join", "[waits for a thread to end]", "before_end"),
            ("on_mutex", "[waits for mutex table_lock]", "before_unlock"),
            ("on_condition", "[waits for a wake-up on condition]", "before_signal"),
        ];
        let mut waits = vec!["main"];
        for (waiter, awaited, work) in links {
            waits.extend([waiter, awaited]);
            run.assert_on_path(&path, &[&waits[..], &[work]].concat(), run.truth_ms(work));
        }
        run.assert_on_path(&path, &["main", "before_exit"], run.truth_ms("before_exit"));
        // It is waited for at the very end, until it has had a CPU.
        let all_ms = path.ms_where(|_| true);
        assert!(path.ms_under(&["bystander"]) < all_ms / 20.0, "{}", path.overview());
        let process = &path.processes()[0];
        let lived_ms =
            (process["end_ns"].as_f64().unwrap() - process["start_ns"].as_f64().unwrap()) / 1e6;
        assert_between("the total", all_ms, *run.truth_ms("main").start()..=lived_ms, 1.0);
    }
}

#[test]
fn each_of_the_c_library_s_ways_to_wait_leads_to_its_waker() {
    Recorded::of(DENIED, &[program("wakers/kinds")]).assert_kinds(&[
        ("mutex", "mutex mutex]"),
        ("writer", "read-write lock written]"),
        ("reader", "read-write lock read_lock]"),
        ("semaphore", "a wake-up on semaphore]"),
        ("barrier", "a wake-up on barrier]"),
        ("eventfd", "another thread]"),
        ("connection", "a connection to 127.0.0.1:"),
        ("shared_semaphore", "a wake-up]"),
        ("pipe", "a pipe]"),
        ("full_pipe", "a pipe]"),
        ("poll", "a pipe]"),
        ("unix_socket", "a socket]"),
        ("tcp", "a socket]"),
        ("file_lock", "the lock on /"),
        ("child", "a child process]"),
        ("signal", "a signal]"),
    ]);
}

#[test]
fn rust_s_locks_and_channels_lead_to_their_wakers() {
    let folder = Folder::new();
    folder.run(&["rustc", "-O", "-g", "--edition=2024", &source("kinds.rs")]).success();
    Recorded::in_folder(folder, DENIED, &["./kinds"]).assert_kinds(&[
        ("mutex", "lock kinds::TABLE]"),
        ("rwlock", "a lock]"),
        ("channel", "a wake-up]"),
        ("condvar", "a wake-up]"),
    ]);
}

#[test]
fn python_s_locks_queues_and_futures_lead_to_their_wakers() {
    for python in cpythons() {
        let run = Recorded::of(Setup::Plain, &[&python, "kinds.py", "kinds"]);
        run.assert_kinds(&[
            ("lock", "a lock]"),
            ("event", ""),
            ("queue", ""),
            ("join", ""),
            ("future", ""),
        ]);
        if !python.ends_with("t/bin/python") {
            let run = Recorded::of(Setup::Plain, &[&python, "kinds.py", "gil"]);
            let texts = ["on_gil", "[waits for the interpreter lock]", "hog"];
            run.assert_on_path(&run.path(&[]), &texts, run.truth_ms("gil"));
        }
    }
}

#[test]
fn ruby_s_locks_queues_and_gvl_lead_to_their_wakers() {
    for_each_ruby(|ruby| {
        let run = Recorded::of(Setup::Plain, &[ruby, &["kinds.rb"]].concat());
        run.assert_kinds(&[
            ("mutex", "a lock]"),
            ("queue", ""),
            ("join", ""),
            ("gvl", "the interpreter lock]"),
        ]);
    });
}

#[test]
fn java_s_monitors_and_locks_lead_to_their_wakers() {
    for home in jdks() {
        Recorded::of(Setup::Plain, &java_class(&home, &[], "Waits", &["kinds"])).assert_kinds(&[
            ("monitor", "the monitor of a Waits$Accounts]"),
            ("lock", "lock java.util.concurrent.locks.ReentrantLock$NonfairSync]"),
            ("notify", ""),
            ("queue", ""),
            ("future", ""),
        ]);
    }
}

#[test]
fn a_python_process_pool_waits_for_its_one_slow_task() {
    need!(installed(PYTHON));
    let run = Recorded::of(DENIED, &[PYTHON, "kinds.py", "pool"]);
    let path = run.path(&[]);
    run.assert_on_path(
        &path,
        &["on_results", "[waits for a pipe", "slow_task"],
        run.truth_ms("slow_task"),
    );
    assert!(path.ms_under(&["quick_task"]) < 50.0, "{}", path.overview());
}

#[test]
fn a_java_executor_waits_for_the_holder_of_its_monitor() {
    need!(installed(DEBIAN));
    let run = Recorded::of(NO_PERF, &java_class(DEBIAN, &[], "Waits", &["executor"]));
    let path = run.path(&[]);
    run.assert_on_path(
        &path,
        &["Waits.on_results", "Waits.postInTurn", "Waits.post"],
        run.truth_ms("post"),
    );
    // Which thread gets the monitor next is the machine's choice, but the last has had to wait.
    let texts =
        ["Waits.on_results", "[waits for the monitor of a Waits$Accounts]", "Waits.workFor"];
    assert!(ms_through(&path, &texts) > 135.0, "{}", run.report(&["--critical-path"]));

    let lock = &run.json(&["--by", "lock"])["locks"][0];
    assert_eq!(lock["name"], "monitor Waits$Accounts");
    assert_between("lost", lock["total"].as_f64().unwrap() / 1e6, run.truth_ms("lost"), 10.0);
}

#[test]
fn a_client_waits_through_nginx_for_its_application_server() {
    let gunicorn = format!("{SOURCES}/../target/python-peers/bin/gunicorn");
    need!(installed(PYTHON), installed("/usr/sbin/nginx"), installed(&gunicorn));
    let run = Recorded::of(NO_PERF, &[PYTHON, "site_tree.py", &gunicorn, "12", "150"]);
    let texts = [
        "on_pages",
        "[waits for a socket",
        "ngx_single_process_cycle",
        "[waits for a socket",
        "render",
    ];
    run.assert_on_path(&run.path(&[]), &texts, run.truth_ms("render"));
}

#[test]
fn a_label_or_a_range_gives_the_path_of_one_request() {
    need!(installed(PYTHON));
    let folder = folder_with_scripts();
    let package = format!("PYTHONPATH={}", library("python"));
    let run = Recorded::in_folder(
        folder,
        Setup::Plain,
        &["env", &package, PYTHON, "-B", "kinds.py", "requests"],
    );
    for (request, own, other) in
        [("cart", "for_lock", "for_queue"), ("search", "for_queue", "for_lock")]
    {
        let path = run.path(&["--label", &format!("request={request}")]);
        run.assert_on_path(&path, &["serve", "[waits for", own], run.truth_ms(request));
        run.assert_on_path(&path, &[], run.truth_ms(request));
        assert_eq!(path.ms_under(&[other]), 0.0);
    }
    let total_ns = &run.json(&["--critical-path", "--from", "200ms", "--to", "450ms"])["total"];
    assert_near("the range", total_ns.as_f64().unwrap() / 1e6, 250.0, 2.0);
}

#[test]
fn a_wait_for_something_outside_the_tree_names_it() {
    need!(installed(PYTHON));
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    let peer = std::thread::spawn(move || {
        let _connection = listener.accept().unwrap();
        std::thread::sleep(std::time::Duration::from_millis(300));
    });
    let run = Recorded::of(DENIED, &[PYTHON, "kinds.py", "outside", &address.port().to_string()]);
    peer.join().unwrap();
    let path = run.path(&[]);
    run.assert_on_path(&path, &["on_timer", "[waits for a timer]"], run.truth_ms("timer"));
    run.assert_on_path(
        &path,
        &["on_peer", &format!("[waits for peer {address}]")],
        run.truth_ms("peer"),
    );
}

#[test]
fn the_waker_in_a_program_without_the_agent_is_marked_as_a_guess() {
    need!(perf_events());
    let run = Recorded::of(Setup::Plain, &[program_with("wakers/kinds", "gcc -static")]);
    let path = run.path(&[]);
    let texts = ["on_semaphore", "waker guessed]", "for_semaphore"];
    run.assert_on_path(&path, &texts, run.truth_ms("semaphore"));
    run.assert_kinds(&[("mutex", "mutex mutex]")]);

    // The agent enters the child of such a program.
    let command = [
        program_with("wakers/step", "gcc -static"),
        program("wakers/step"),
        "child".into(),
        "300".into(),
    ];
    let run = Recorded::of(Setup::Plain, &command);
    let path = run.path(&[]);
    let truth_ms = *run.truth_ms("child").start()..=path.ms_where(|_| true);
    run.assert_on_path(&path, &["[waits for a child process]", "work_for"], truth_ms);
}

#[test]
fn the_path_of_make_follows_its_dependencies() {
    need!(installed("make"));
    let folder = Folder::new();
    let rules = [
        ("link", "after second", 200),
        ("after", "slow", 300),
        ("slow", "generate", 1000),
        ("first", "generate", 150),
        ("second", "first", 150),
        ("generate", "", 250),
    ];
    let step = program("wakers/step");
    folder.write(
        "Makefile",
        rules.map(|(name, needs, ms)| format!("{name}: {needs}\n\t{step} {name} {ms}\n")).concat(),
    );
    let run = Recorded::in_folder(folder, DENIED, &["make", "-s", "-j2"]);
    let (mut steps, names) = (run.steps(), ["generate", "slow", "after", "link"]);
    // Under a tenth of the shortest step is within the error.
    steps.retain(|&(_, ms)| ms > 15.0);
    let found = Vec::from_iter(steps.iter().map(|(command, _)| command.split(' ').nth(1).unwrap()));
    assert_eq!(found, names, "{}", run.report(&["--critical-path"]));
    // What is left of the elapsed time is that of starting and ending the steps.
    let worked_ms: f64 = names.iter().map(|name| *run.truth_ms(name).start()).sum();
    let spare_ms = (run.path(&[]).ms_where(|_| true) - worked_ms).max(0.0);
    for (name, (_, ms)) in names.iter().zip(steps) {
        let least_ms = *run.truth_ms(name).start();
        assert_between(name, ms, least_ms..=least_ms + spare_ms, 10.0);
    }
    assert!(run.report(&["--critical-path"]).contains("    step slow 1000\n"));
}

#[test]
fn the_path_of_cargo_follows_its_dependencies() {
    let folder = Folder::new();
    let packages = [
        ("app", &["slow", "quick"][..], None),
        ("slow", &[], Some(4000)),
        ("quick", &[], Some(500)),
    ];
    for (name, needs, sleep_ms) in packages {
        std::fs::create_dir_all(folder.path(&format!("{name}/src"))).unwrap();
        let needs = String::from_iter(needs.iter().map(|it| format!("{it}.path = '../{it}'\n")));
        folder.write(
            &format!("{name}/Cargo.toml"),
            format!("[package]\nname = '{name}'\nedition = '2021'\n[dependencies]\n{needs}"),
        );
        folder.write(&format!("{name}/src/lib.rs"), "");
        if let Some(ms) = sleep_ms {
            let script = format!(
                "fn main() {{ std::thread::sleep(std::time::Duration::from_millis({ms})) }}"
            );
            folder.write(&format!("{name}/build.rs"), script);
        }
    }
    let build = "cargo build -j2 --offline --manifest-path app/Cargo.toml --target-dir target";
    let run = Recorded::in_folder(folder, Setup::Plain, &Vec::from_iter(build.split(' ')));
    let (mut steps, report) = (run.steps(), run.report(&["--critical-path", "-n0"]));
    let is_quick_script =
        |it: &str| it.contains("/build/quick-") && it.ends_with("/build-script-build");
    assert!(steps.extract_if(.., |it| is_quick_script(&it.0)).all(|(_, ms)| ms < 50.0), "{report}");
    let [.., (script, script_ms), (slow, _), (app, _)] = &steps[..] else { panic!("{report}") };
    assert!(script.contains("/build/slow-") && script.ends_with("/build-script-build"), "{report}");
    assert!(slow.contains("--crate-name slow ") && app.contains("--crate-name app "), "{report}");
    assert_near(&report, *script_ms, 4000.0, 10.0);
}

#[test]
fn only_a_wall_recording_has_a_path_and_offers_it() {
    let (folder, command) = (Folder::new(), ["sh", "-c", "sleep 0.3 | cat"]);
    let offer = "softstep report --critical-path";
    assert!(folder.record(&["--mode", "wall"], &command).success().stderr.contains(offer));
    assert!(!folder.record(&[], &command).success().stderr.contains(offer));
    for options in [&["--critical-path"][..], &["--by", "lock"]] {
        let refused = folder.softstep(&[&["report"], options].concat());
        assert!(!refused.status.success() && refused.stderr.contains("--mode wall"), "{refused:?}");
    }
}
