//! Python's frames under `record`, and the two packages. `.ci/run` installs the interpreters.

use std::fs;
use std::net::{TcpListener, TcpStream};

use rustix::io::Errno;
use rustix::process::Signal;

use crate::support::*;

const FILE: &str = "out.softstep";
pub const SYSTEM: &str = "/usr/bin/python3";
const PYPY: &str = "/usr/bin/pypy3";
const UNREADABLE: &str = "[unreadable Python frames]";

fn peer(name: &str) -> String {
    format!("{SOURCES}/../target/python-peers/bin/{name}")
}

/// The machine's CPython and those of conda-forge, where `t` is for free threading.
pub fn cpythons() -> Vec<String> {
    let all = &["3.9", "3.10", "3.12", "3.13", "3.13t", "3.14", "3.14t", "3.15"][..];
    let versions = sized(&["3.9", "3.15"][..], all).iter();
    let paths = versions.map(|version| format!("{SOURCES}/../target/pythons/{version}/bin/python"));
    paths.chain([SYSTEM.into()]).filter(|path| satisfied(installed(path))).collect()
}

fn with_pypy(mut pythons: Vec<String>) -> Vec<String> {
    pythons.extend(satisfied(installed(PYPY)).then(|| PYPY.into()));
    pythons
}

pub fn folder_with_programs() -> Folder {
    Folder::with_programs("python")
}

/// The number that a program printed after a name.
fn printed(run: &Finished, name: &str) -> f64 {
    let value = run.stdout.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(' '));
    value.unwrap_or_else(|| panic!("no {name} in {run:?}")).parse().unwrap()
}

/// Time in functions of this name, which from 3.11 on have their class before it.
fn ms_in(profile: &Profile, name: &str) -> f64 {
    profile.ms_where(|stack| stack.iter().any(|frame| frame.rsplit('.').next() == Some(name)))
}

fn check_tree(python: &str, setup: Setup) {
    let (folder, is_pypy) = (folder_with_programs(), python == PYPY);
    let run = folder.start_recording(setup, &[], &[python, "tree.py"]).wait().success();
    let profile = folder.profile();
    let works =
        "in_parent in_thread in_fork in_spawn in_forkserver compressing sorting short_lived";
    for work in works.split(' ') {
        let (what, percent) = (format!("{python}: {work}"), if is_pypy { 15.0 } else { 10.0 });
        assert_near(&what, profile.ms_under(&["measured", work]), printed(&run, work), percent);
    }
    assert!(profile.ms_under(&["<module>", "compressing", "deflate"]) > 100.0, "{python}");
    assert!(profile.ms_under(&["in_parent", "burn", "step"]) > 10.0, "{python}");
    assert!(ms_in(&profile, "計算") > 100.0, "{python}");
    assert!(profile.ms_under(&[UNREADABLE]) <= profile.ms_under(&[]) / 100.0, "{python}");
    for name in (0..5).map(|index| format!("made_{index}")) {
        assert_near(
            &format!("{python}: {name}"),
            profile.ms_under(&[&name]),
            printed(&run, &name),
            15.0,
        );
    }
    if is_pypy {
        return;
    }
    let called_back = profile.ms_under(&["sorting", "ffi_call", "qsort_r", "burn"]);
    assert_near(python, called_back, ms_in(&profile, "計算"), 3.0);

    let source = fs::read_to_string(folder.path("tree.py")).unwrap();
    let line = 1 + source.lines().position(|line| line.contains("the test looks for")).unwrap();
    let lines = folder.softstep(&["export", "--format", "vmprof", "-o", "tree.prof"]).success();
    let script = "import vmprof
def show(node):
    if '計算' in node.name: print(node.name, max(node.lines, key=node.lines.get))
vmprof.read_profile('tree.prof').get_tree().walk(show)";
    let path = format!("PYTHONPATH={}", library("vmprof"));
    let shown = folder.run(&["env", &path, SYSTEM, "-c", script]).success().stdout;
    assert!(shown.contains(&format!("計算:{}:", line - 1)), "{python}: {shown} {lines:?}");
    assert!(shown.ends_with(&format!("tree.py {line}\n")), "{python}: {shown}");
}

#[test]
fn known_work_reads_true_in_every_worker_on_every_version() {
    with_pypy(cpythons()).iter().for_each(|python| check_tree(python, Setup::Plain));
}

#[test]
fn the_same_for_an_ordinary_user_with_perf_events_denied() {
    need!(installed(SYSTEM));
    check_tree(SYSTEM, Setup::OrdinaryRefused(Errno::PERM.raw_os_error()));
}

#[test]
fn an_interpreter_that_is_loaded_late_shares_the_profile_with_other_threads() {
    const LIBRARY: &str = "/usr/lib/x86_64-linux-gnu/libpython3.11.so.1.0";
    need!(installed(LIBRARY));
    let source = "import sys; sys.path.append('.'); import burning; burning.burn(200)";
    let profile = folder_with_programs()
        .profile_of(Setup::Plain, &[&program("python_host"), LIBRARY, source]);
    profile.assert_ms(&["main", "PyRun_SimpleStringFlags", "<module>", "burn"], 205.0);
    profile.assert_ms(&["never_python"], 200.0);
}

#[test]
fn generators_that_are_thrown_into_and_subinterpreters_keep_their_callers() {
    need!(perf_events());
    for (python, engine) in cpythons().iter().flat_map(|it| [(it, "agent"), (it, "outside")]) {
        eprintln!("{python} {engine}");
        let folder = folder_with_programs();
        folder.record(&["--engine", engine], &[python, "resumed.py"]).success();
        let profile = Profile::filtered(&folder, FILE, &["--frames", "runtime"]);
        for (path, ms) in [
            (&["<module>", "thrower", "outer", "inner", "burn"][..], 200.0),
            (&["<module>", "closer", "inner", "burn"], 200.0),
            (&["<module>", "canceller", "awaiter", "inner", "burn"], 200.0),
            (&["<module>", "runner", "in_second", "burn"], 400.0),
            (&["<module>", "runner", "in_second", "in_third", "burn"], 200.0),
        ] {
            // In 3.9 the interpreter itself does not know who has thrown.
            if python.contains("3.9") && ["thrower", "canceller"].contains(&path[1]) {
                profile.assert_ms(&["[incomplete stack]", "inner", "burn"], 400.0);
            } else {
                profile.assert_ms(path, ms);
            }
        }
    }
}

#[test]
fn an_interpreter_that_takes_the_place_of_another_has_its_own_names() {
    for python in cpythons() {
        let profile = folder_with_programs().profile_of(Setup::Plain, &[&python, "successors.py"]);
        for name in (10..22).map(|index| format!("work_{index}")) {
            assert!(profile.ms_under(&[&name]) > 20.0, "{python} {name}: {}", profile.overview());
        }
    }
}

#[test]
fn pypy_marks_a_stack_that_lacks_compiled_callers() {
    need!(installed(PYPY));
    let folder = folder_with_programs();
    let source = "import sys, time; sys.path.append('.'); sys.setrecursionlimit(9999)
from burning import burn
def deep(depth): return deep(depth - 1) if depth else burn(300)
def nap(index): time.sleep(0.3 * (index // 19999))
def looping():
    for index in range(20000): nap(index)
deep(700)
for _ in range(2): looping()";
    folder.record(&["--mode", "wall"], &[PYPY, "-c", source]).success();
    let in_state = |state| Profile::filtered(&folder, FILE, &["--state", state]);
    let (running, blocked) = (in_state("running"), in_state("blocked"));
    let is_whole = |stack: &[String]| !stack[0].starts_with('[');
    assert_eq!(running.ms_where(|stack| is_whole(stack) && stack[0] == "deep"), 0.0);
    assert!(running.ms_under(&["<module>", "deep", "burn"]) > 250.0, "{:?}", running.stacks);
    let lacks_nap =
        |stack: &[String]| stack.contains(&"looping".into()) && !stack.contains(&"nap".into());
    assert!(blocked.ms_where(lacks_nap) > 500.0, "{:?}", blocked.stacks);
    assert_eq!(blocked.ms_where(|stack| lacks_nap(stack) && is_whole(stack)), 0.0);
}

#[test]
fn an_unknown_version_has_native_stacks_and_one_notice() {
    let folder = Folder::new();
    let run = folder.record(&[], &[&program_with("future_python", "gcc -rdynamic")]).success();
    assert_eq!(run.stderr.matches("native stacks only").count(), 1, "{}", run.stderr);
    folder.profile().assert_ms(&["main", "PyEval_EvalFrameEx"], 400.0);
}

#[test]
fn names_outlive_a_kill_of_the_whole_tree_and_the_recorder() {
    for python in with_pypy(vec![SYSTEM.into()]) {
        let folder = folder_with_programs();
        let recording = folder.start_recording(Setup::Plain, &[], &[&python, "killed.py"]);
        recording.await_line("parent done");
        recording.await_line("child done");
        drop(recording);
        let profile = wait_until("both processes' samples", || {
            Some(folder.profile()).filter(|profile| {
                ["in_parent", "in_child"]
                    .iter()
                    .all(|work| profile.ms_under(&["<module>", work, "burn"]) > 75.0)
            })
        });
        assert_eq!(profile.ms_under(&["[unnamed runtime function]"]), 0.0, "{python}");
    }
}

#[test]
fn gunicorn_with_a_worker_replaced_under_load() {
    need!(installed(&peer("gunicorn")), installed("wrk"));
    let folder = folder_with_programs();
    let address = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().to_string();
    let server =
        [&peer("gunicorn"), "-w4", "-b", &address, "-p", "pid", "--no-control-socket", "site_app"];
    let recording = folder.start_recording(Setup::Plain, &[], &server);
    wait_until("gunicorn to listen", || TcpStream::connect(&address).ok());
    let master: u32 =
        wait_until("its id", || fs::read_to_string(folder.path("pid")).ok()?.trim().parse().ok());
    let await_workers = |without: u32| {
        wait_until("four workers", || {
            let children =
                fs::read_to_string(format!("/proc/{master}/task/{master}/children")).unwrap();
            let pids: Vec<u32> = children.split_whitespace().flat_map(str::parse).collect();
            (pids.len() == 4 && !pids.contains(&without)).then_some(pids)
        })
    };
    let url = format!("http://{address}/");
    let start_load = || folder.start(&["wrk", "-t1", "-c16", "-d2s", "--timeout", "60s", &url]);
    let mut workers = await_workers(0);
    let mut loads = vec![start_load().wait()];
    let load = start_load();
    send(workers[0], Signal::TERM);
    workers.extend(await_workers(workers[0]));
    loads.extend([load.wait(), start_load().wait()]);
    for load in loads.into_iter().map(|load| load.success().stdout) {
        assert!(!load.contains("Non-2xx") && !load.contains("Socket errors"), "{load}");
    }
    send(master, Signal::TERM);
    recording.wait().success();

    workers.sort();
    workers.dedup();
    assert_eq!(workers.len(), 5);
    for pid in workers {
        let own = Profile::filtered(&folder, FILE, &["--process", &pid.to_string()]);
        assert!(own.ms_under(&["application", "burn"]) > 0.0, "worker {pid}");
    }
}

/// A thread that waits for a CPU may hold the GIL, so on a busy machine only running time and
/// waits for the lock can be compared.
#[test]
fn spinning_threads_wait_for_the_gil_as_long_as_the_other_runs() {
    for python in with_pypy(cpythons()) {
        let folder = folder_with_programs();
        folder.record(&["--mode", "wall"], &[&python, "waits.py"]).success();
        let [running, queued, locked, blocked] =
            ["running", "queued", "interpreter-lock", "blocked"]
                .map(|state| Profile::filtered(&folder, FILE, &["--state", state]));
        folder.overrun().assert_ms(&python, blocked.ms_under(&["sleeper"]), 1200.0, 10.0);
        assert!(locked.ms_under(&["sleeper"]) < 30.0, "{python}");
        for (own, other) in [("first", "second"), ("second", "first")] {
            let (waited, other_ran) = (locked.ms_under(&[own, "spin"]), running.ms_under(&[other]));
            let slack = 100.0 + queued.ms_under(&[own]).max(queued.ms_under(&[other]));
            let is_right = match python.contains("t/bin") {
                true => waited == 0.0,
                false => waited > 10.0 && (waited - other_ran).abs() < slack,
            };
            assert!(is_right, "{python}: {own} waited {waited} ms, {other} ran {other_ran} ms");
            assert!(blocked.ms_under(&[own]) < 100.0, "{python}");
        }
    }
}

#[test]
fn cpythons_own_tests_pass_at_5000_hz_and_few_walks_fail() {
    need!(installed("/usr/lib/python3.11/test/test_generators.py"));
    let quick = "generators coroutines exceptions code frame sys_settrace";
    let more = "asyncgen class descr gc weakref json re pickle threading sys compile types";
    let names = quick.split(' ').chain(more.split(' ').take(sized(0, usize::MAX)));
    let modules: Vec<String> = names.map(|name| format!("test_{name}")).collect();
    // One of them needs SIGINT, which a job in the background ignores.
    let suite = ["env", "--default-signal", SYSTEM, "-m", "test"];
    let command: Vec<&str> = suite.into_iter().chain(modules.iter().map(String::as_str)).collect();
    let folder = Folder::new();
    folder.record(&["--rate", "5000"], &command).success();
    let profile = folder.profile();
    let (failed, all) = (profile.ms_under(&[UNREADABLE]), profile.ms_under(&["<module>"]));
    assert!(all > 0.0 && failed < all / 100.0, "{failed} of {all}");
}

#[test]
fn the_package_profiles_blocks_threads_and_requests() {
    let path = format!("PYTHONPATH={}", library("python"));
    let recorded = [SOFTSTEP, "record", "--", SYSTEM];
    for python in [&[SYSTEM][..], &[PYPY], &recorded] {
        need!(installed(python[0]));
        let folder = folder_with_programs();
        let run = folder.run(&[&["env", &path], python, &["with_package.py"]].concat()).success();
        let with_label = |file, label| Profile::filtered(&folder, file, &["--label", label]);

        let process = Profile::read(&folder, "process.softstep");
        assert!(process.ms_under(&["bystander"]) > 100.0 && process.ms_under(&["outside"]) == 0.0);
        with_label("process.softstep", "job=größe").assert_ms(&["burn"], printed(&run, "labelled"));
        let thread = Profile::read(&folder, "thread.softstep");
        assert!(
            thread.ms_under(&["decorated", "burn"]) > 75.0
                && thread.ms_under(&["bystander"]) == 0.0
        );
        assert!(with_label("wsgi.softstep", "method=GET").ms_under(&["body", "burn"]) > 75.0);
        let request = with_label("asgi.softstep", "path=/a");
        assert!(request.ms_under(&["for_a"]) > 75.0 && request.ms_under(&["for_b"]) == 0.0);
        let unfiltered = Profile::read(&folder, "asgi.softstep");
        assert_eq!(unfiltered.ms_under(&["for_b"]) > 0.0, python == [PYPY]);
    }
}

#[test]
fn the_real_vmprofshow_reads_a_parents_file_and_its_childs() {
    need!(installed(&peer("vmprofshow")));
    let path = format!("PYTHONPATH={}", library("vmprof"));
    for python in with_pypy(vec![SYSTEM.into()]) {
        let folder = folder_with_programs();
        let run = folder.run(&["env", &path, &python, "with_vmprof.py"]).success();
        let childs = format!("out.prof.{}", printed(&run, "child"));
        folder.await_file(&childs);
        for (file, own, other) in
            [("out.prof", "in_parent", "in_child"), (&childs, "in_child", "in_parent")]
        {
            let tree = folder.run(&[&peer("vmprofshow"), file, "tree"]).success().stdout;
            assert!(tree.contains(own) && !tree.contains(other), "{python}: {tree}");
            assert_eq!(tree.contains("before_fork"), own == "in_parent", "{python}: {tree}");
            assert_near(
                &python,
                Profile::read(&folder, file).ms_under(&[own]),
                printed(&run, own),
                15.0,
            );
        }
    }
}

/// The resident size of a file's last sample, less that of its first, as the real vmprof reads them.
fn growth_kib(folder: &Folder, file: &str) -> f64 {
    let read = "import sys, vmprof
samples = vmprof.read_profile(sys.argv[1]).profiles
print('first', samples[0][3])
print('last', samples[-1][3])";
    let run = folder.run(&[&peer("python"), "-c", read, file]).success();
    assert!(printed(&run, "first") > 1024.0, "{run:?}");
    printed(&run, "last") - printed(&run, "first")
}

#[test]
fn the_real_vmprof_reads_the_resident_size_of_each_sample() {
    need!(installed(&peer("vmprofshow")));
    let (folder, path) = (folder_with_programs(), format!("PYTHONPATH={}", library("vmprof")));
    // A global of the script would be freed before the profile ends, and the last samples may show that.
    let source = "import burning
burning.burn(50)
burning.held = b'x' * (64 << 20)
burning.burn(600)";
    folder.write("main.py", source);
    folder
        .run(&["env", &path, SYSTEM, "-m", "vmprof", "--mem", "-o", "out.prof", "main.py"])
        .success();
    assert_near("growth", growth_kib(&folder, "out.prof"), 65536.0, 10.0);
}

/// The recorder hears of a profile some time after it has begun, and here only once it has grown.
#[test]
fn a_vmprof_file_begins_with_the_resident_size_at_its_start() {
    need!(installed(&peer("vmprofshow")));
    let (folder, path) = (folder_with_programs(), format!("PYTHONPATH={}", library("vmprof")));
    let command = ["env", &path, SYSTEM, "grows_unobserved.py"];
    let running = folder.start_recording(Setup::Plain, &[], &command);
    folder.await_file("ready");
    send(running.pid(), Signal::STOP);
    folder.write("go-on", "");
    folder.await_file("grown");
    send(running.pid(), Signal::CONT);
    folder.write("resumed", "");
    let child = printed(&running.wait().success(), "child");
    for file in ["out.prof".into(), format!("out.prof.{child}")] {
        assert_near(&file, growth_kib(&folder, &file), 65536.0, 10.0);
    }
}

#[test]
fn vmprofs_classes_give_known_answers_as_the_real_ones_do() {
    need!(installed(&peer("vmprofshow")));
    let (folder, path) = (folder_with_programs(), format!("PYTHONPATH={}", library("vmprof")));
    folder.run(&[&peer("python"), "vmprof_classes.py"]).success();
    for python in with_pypy(vec![SYSTEM.into()]) {
        folder.run(&["env", &path, &python, "vmprof_classes.py"]).success();
    }
}

#[test]
fn python_m_vmprof_prints_a_table_or_saves_lines_as_the_real_one_does() {
    need!(installed(&peer("vmprofshow")));
    let (folder, path) = (folder_with_programs(), format!("PYTHONPATH={}", library("vmprof")));
    folder.write("main.py", "import burning, sys\nburning.burn(int(sys.argv[1]))\n");
    let table =
        folder.run(&["env", &path, SYSTEM, "-m", "vmprof", "main.py", "100"]).success().stdout;
    let source = fs::read_to_string(folder.path("burning.py")).unwrap();
    let before = source.lines().take_while(|line| !line.starts_with("def burn(")).count();
    let place = format!("burning.py:{}", before + 1);
    assert!(table.lines().any(|line| line.contains(" burn ") && line.ends_with(&place)), "{table}");

    // The first is softstep's, and the second the real one.
    for prefix in [["env", &path], ["env", "--"]] {
        let record =
            [&peer("python"), "-m", "vmprof", "--lines", "-o", "out.prof", "main.py", "300"];
        folder.run(&[&prefix[..], &record].concat()).success();
        let show = [&peer("vmprofshow"), "out.prof", "lines"];
        let lines = folder.run(&[&prefix[..], &show].concat()).success().stdout;
        assert!(lines.contains("total += step(number)"), "{lines}");
        let profile = Profile::read(&folder, "out.prof");
        folder.overrun().assert_ms("burn", profile.ms_under(&["<module>", "burn"]), 305.0, 15.0);
    }
    let whole = folder.read("out.prof");
    folder.write("cut.prof", &whole[..whole.len() - 5]);
    let report = folder.softstep(&["report", "cut.prof"]).success();
    assert!(report.warned() && report.stdout.contains("step"), "{report:?}");
}

#[test]
fn pypy_needs_no_site_and_gives_its_own_profiler_up_on_request() {
    need!(installed(PYPY));
    let folder = folder_with_programs();
    let source = "import sys; sys.path.append('.')
import _vmprof, burning
burning.burn(200)
assert not _vmprof.is_enabled()
with open('own.prof', 'w+b') as file:
    _vmprof.enable(file.fileno(), 0.004, 0, 0, 0, 0)
    burning.burn(200)
    _vmprof.disable()";
    let profile = folder.profile_of(Setup::Plain, &[PYPY, "-I", "-S", "-c", source]);
    profile.assert_ms(&["<module>", "burn"], 400.0);
    assert!(Profile::read(&folder, "own.prof").ms_under(&["<module>", "burn"]) > 0.0);
}

#[test]
fn threads_have_their_names_from_threading() {
    let (cpu, wall) = (["--mode", "cpu"], ["--mode", "wall"]);
    let mut cases = Vec::from_iter(cpythons().into_iter().map(|it| (it, Setup::Plain, cpu)));
    cases.push((SYSTEM.into(), Setup::OrdinaryRefused(Errno::PERM.raw_os_error()), wall));
    if satisfied(perf_events()) {
        cases.push((SYSTEM.into(), Setup::Plain, ["--engine", "outside"]));
    }
    for (python, setup, flags) in cases {
        let folder = folder_with_programs();
        folder.start_recording(setup, &flags, &[&python, "named_threads.py"]).wait().success();
        for name in ["a name of más than 15 bytes", "exposed", "crowded", "loader_0"] {
            let own = Profile::filtered(&folder, FILE, &["--thread", name, "--state", "running"]);
            let ms = own.ms_under(&["work", "burn"]);
            assert!(ms > 20.0, "{python} {flags:?}: {name} has {ms} ms");
        }
    }
}

#[test]
fn a_report_shows_who_sleeps_and_collects_in_python_s_own_terms() {
    let program = "import gc, time\n\
                   def nap(): time.sleep(0.2)\n\
                   def churn(): return [[] for _ in range(500_000)]\n\
                   nap(); churn()";
    for python in cpythons() {
        let folder = Folder::new();
        folder.record(&["--mode", "wall"], &[&python, "-c", program]).success();
        let profile = Profile::filtered(&folder, FILE, &["--frames", "program"]);
        let collecting_ms = profile.ms_under(&["churn", "[garbage collection]"]);
        assert!(collecting_ms > 0.0, "{python}: {}", profile.overview());
        // Before 3.11 it sleeps in `select`.
        let call =
            if python.contains("3.9") || python.contains("3.10") { "select" } else { "sleep" };
        let callers = folder.softstep(&["report", "--callers", call]).success().stdout;
        let first = callers.lines().skip_while(|line| !line.ends_with("when called from")).nth(1);
        assert!(first.is_some_and(|row| row.ends_with(" nap")), "{python}: {callers}");
    }
}
