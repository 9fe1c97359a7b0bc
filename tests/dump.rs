//! `softstep dump`, on programs that were not started under softstep.

use serde_json::Value;

use crate::critical_path::{DENIED, NO_PERF, folder_with_scripts};
use crate::python::cpythons;
use crate::ruby::for_each_ruby;
use crate::support::java::{java_class, jdks};
use crate::support::*;

const PYTHON: &str = "/usr/bin/python3";

/// A running program, and the words that look at it.
struct Target {
    folder: Folder,
    running: Running,
    dump: Vec<String>,
}

impl Target {
    fn start(setup: Setup, command: &[impl AsRef<str>]) -> Self {
        let (folder, command) =
            (folder_with_scripts(), Vec::from_iter(command.iter().map(AsRef::as_ref)));
        let running = match setup {
            Setup::OrdinaryRefused(_) => folder.start(&Folder::as_ordinary_user(&command)),
            _ => folder.start(&command),
        };
        let dump = [
            folder.launcher(setup),
            vec!["dump".into(), format!("--pid={}", running.program_pid())],
        ];
        Self { folder, running, dump: dump.concat() }
    }

    fn text(&self, options: &[&str]) -> String {
        let words = Vec::from_iter(self.dump.iter().map(String::as_str));
        self.folder.run(&[&words, options].concat()).success().stdout
    }

    /// The first dump for which the program has come far enough.
    fn json_once(&self, is_ready: impl Fn(&Value) -> bool) -> Value {
        wait_until("the threads", || {
            Some(serde_json::from_str(&self.text(&["--json"])).unwrap()).filter(&is_ready)
        })
    }

    fn deadlocked(&self) -> Value {
        self.json_once(|dump| dump["deadlocks"][0].is_object())
    }
}

fn threads(dump: &Value) -> impl Iterator<Item = &Value> {
    dump["processes"].as_array().unwrap().iter().flat_map(|it| it["threads"].as_array().unwrap())
}

fn thread<'a>(dump: &'a Value, name: &str) -> &'a Value {
    threads(dump).find(|thread| thread["name"] == name).unwrap_or(&Value::Null)
}

/// Whether a thread is in a function, at the line of this program that has a remark about it.
fn is_at_its_line(dump: &Value, name: &str, function: &str, program: &str) -> bool {
    let source = std::fs::read_to_string(format!("{SOURCES}/programs/{program}")).unwrap();
    let line =
        source.lines().position(|line| line.ends_with(&format!("the {name} stops here"))).unwrap()
            + 1;
    let mut frames = thread(dump, name)["frames"].as_array().into_iter().flatten();
    frames.any(|it| it["function"].as_str().unwrap().ends_with(function) && it["line"] == line)
}

/// Checks that the teller and the auditor wait for these, each of which the other holds.
#[track_caller]
fn assert_cycle(dump: &Value, awaited: [&str; 2]) {
    let [deadlock] = &dump["deadlocks"].as_array().unwrap()[..] else { panic!("{dump:#}") };
    assert!(deadlock["is_certain"] == true && deadlock["threads"].as_array().unwrap().len() == 2);
    let pair = ["teller", "auditor"].map(|name| thread(dump, name));
    for (own, text) in awaited.into_iter().enumerate() {
        let wait = &pair[own]["waits_for"];
        assert_eq!(
            (&wait["text"], &wait["holders"][0]["tid"]),
            (&text.into(), &pair[1 - own]["tid"]),
            "{dump:#}"
        );
    }
}

#[test]
fn a_deadlock_in_c_is_named_with_like_threads_grouped_and_children_too() {
    let target = Target::start(DENIED, &[program("wakers/deadlock")]);
    let is_asleep = |thread: &Value| thread["waits_for"].is_object();
    let dump =
        target.json_once(|dump| dump["deadlocks"][0].is_object() && threads(dump).all(is_asleep));
    assert_cycle(&dump, ["mutex audit_lock", "mutex accounts_lock"]);
    assert!(is_at_its_line(&dump, "teller", "transfer", "wakers/deadlock.c"), "{dump:#}");
    assert!(is_at_its_line(&dump, "auditor", "review", "wakers/deadlock.c"), "{dump:#}");
    let child = &dump["processes"][1]["threads"][0]["waits_for"];
    assert_eq!(
        (&child["kind"], &child["holders"][0]["pid"]),
        (&"pipe".into(), &target.running.pid().into())
    );

    // No thread has been woken, even for a moment.
    let switches = || {
        let status = |tid| std::fs::read_to_string(format!("/proc/{tid}/schedstat")).unwrap();
        Vec::from_iter(threads(&dump).map(|thread| status(&thread["tid"])))
    };
    let (before, text) = (switches(), target.text(&[]));
    assert_eq!(switches(), before);
    assert!(text.starts_with("Deadlock: 2 threads wait for each other\n"), "{text}");
    for part in [
        "waits for mutex audit_lock, held by auditor (tid ",
        "3 threads, idle (tid ",
        "await_orders",
    ] {
        assert!(text.contains(part), "{text}");
    }
    assert!(!target.text(&["--no-children"]).contains("await_orders"));
}

#[test]
fn a_deadlock_in_java_is_named() {
    for home in jdks() {
        let command = java_class(&home, &[], "Waits", &["deadlock"]);
        let dump = Target::start(NO_PERF, &command).deadlocked();
        assert_cycle(
            &dump,
            [
                "lock java.util.concurrent.locks.ReentrantLock$NonfairSync",
                "the monitor of a Waits$Accounts",
            ],
        );
        assert!(is_at_its_line(&dump, "teller", "Waits.transfer", "java/Waits.java"), "{dump:#}");
        assert!(thread(&dump, "Reference Handler").is_object(), "{dump:#}");
    }
}

#[test]
fn both_stacks_of_a_deadlock_in_python_are_shown() {
    for python in cpythons() {
        let target = Target::start(NO_PERF, &[&python, "kinds.py", "deadlock"]);
        let dump = target.json_once(|dump| {
            let waits = |name| thread(dump, name)["waits_for"]["text"] == "a lock";
            [("teller", "transfer"), ("auditor", "review")].iter().all(|&(name, function)| {
                waits(name) && is_at_its_line(dump, name, function, "wakers/kinds.py")
            })
        });
        // Any thread may release such a lock, so no cycle can be known.
        assert_eq!(dump["deadlocks"], Value::Array(Vec::new()));
    }
}

#[test]
fn a_running_thread_has_what_stack_can_be_read() {
    need!(installed(PYTHON), perf_events());
    let has = |function: &'static str| {
        move |dump: &Value| {
            let main = &dump["processes"][0]["threads"][0];
            main["state"] == "running" && main["frames"].to_string().contains(function)
        }
    };
    let script = "import kinds, os; print('pid', os.getpid(), flush=True); kinds.hog([])";
    for setup in [Setup::Plain, NO_PERF] {
        Target::start(setup, &[PYTHON, "-c", script]).json_once(has("\"hog\""));
    }
    let native =
        ["sh", "-c", &format!("echo pid $$; exec {} spinning 600000", program("wakers/step"))];
    Target::start(Setup::Plain, &native).json_once(has("\"work_for\""));
    let target = Target::start(NO_PERF, &native);
    wait_until("a stack", || {
        target.text(&[]).contains("[no stack: only perf events").then_some(())
    });
}

#[test]
fn ruby_s_threads_have_their_states() {
    for_each_ruby(|ruby| {
        let script = "Thread.new { Thread.current.name = 'napper'; sleep }; puts \"pid #{$$}\"; $stdout.flush; sleep";
        let target = Target::start(Setup::Plain, &[ruby, &["-e", script]].concat());
        target.json_once(|dump| thread(dump, "napper")["state"] == "blocked");
    });
}

#[test]
fn a_process_that_is_gone_or_another_user_s_gets_a_remedy() {
    let folder = Folder::new();
    let gone = folder.softstep(&["dump", "--pid", "2147483647"]);
    assert!(!gone.status.success() && gone.stderr.contains("2147483647"), "{gone:?}");

    need!(is_root());
    let own = folder.start(&["sleep", "100"]);
    let words =
        [folder.launcher(Setup::Ordinary), vec!["dump".into(), format!("--pid={}", own.pid())]];
    let refused = folder.run(&words.concat());
    assert!(
        !refused.status.success() && refused.stderr.contains("run softstep as root"),
        "{refused:?}"
    );
}
