//! One thread that is inside two runtimes at once shows both, whether it runs or sleeps.

use crate::python::folder_with_programs;
use crate::support::java::*;
use crate::support::*;

const LIBPYTHON: &str = "/usr/lib/x86_64-linux-gnu/libpython3.11.so.1.0";
const RUBY: &str = "/usr/bin/ruby";
/// How long each part of the programs works or sleeps.
const MS: f64 = 400.0;

fn guest_library() -> String {
    program_with("python_guest", "gcc -shared -fPIC")
}

/// The time that a command runs, and the time that it sleeps.
fn running_and_asleep(setup: Setup, command: &[&str]) -> [Profile; 2] {
    let folder = folder_with_programs();
    folder.start_recording(setup, &["--mode", "wall"], command).wait().success();
    ["running", "blocked"]
        .map(|state| Profile::filtered(&folder, "out.softstep", &["--state", state]))
}

/// Checks that a path has its time, in stacks that are not marked as guessed or cut.
#[track_caller]
fn assert_whole(profile: &Profile, path: &[&[&str]]) {
    let path = path.concat();
    profile.assert_ms(&path, MS);
    let is_marked = |stack: &[String]| stack[0].starts_with('[');
    let leaf = path[path.len() - 1].to_owned();
    let marked_ms = profile.ms_where(|stack| is_marked(stack) && stack.contains(&leaf));
    assert!(marked_ms <= MS / 50.0, "{marked_ms} ms of {path:?} are marked");
}

#[test]
fn python_under_ruby_and_ruby_under_that_show_each_language_in_its_place() {
    need!(installed(LIBPYTHON), installed(RUBY));
    let script = format!("{SOURCES}/programs/ruby/python_host.rb");
    for setup in [Setup::Plain, Setup::Clock("timer")] {
        let [running, asleep] = running_and_asleep(setup, &[RUBY, &script, &guest_library()]);
        let into_python = &["Object#python", "Fiddle::Function#call", "run_python", "<module>"];
        let direct = &["<main>", "Object#ruby_caller"];
        assert_whole(&running, &[direct, into_python, &["main", "py_burn"]]);
        assert_whole(&asleep, &[direct, into_python, &["main", "py_sleep"]]);
        let (around, back) = (&["<main>", "Object#called_back"], &["py_caller", "ffi_call"]);
        assert_whole(&running, &[around, into_python, back, &["Object#ruby_burn"]]);
        assert_whole(&asleep, &[around, into_python, back, &["Object#ruby_sleep"]]);
    }
}

#[test]
fn python_under_java_shows_both_languages() {
    need!(installed(LIBPYTHON), installed(DEBIAN));
    for home in [8, 17, 25].into_iter().filter_map(jdk) {
        let command = java_class(&home, &[], "PythonHost", &[&guest_library()]);
        let command = Vec::from_iter(command.iter().map(String::as_str));
        let [running, asleep] = running_and_asleep(Setup::Plain, &command);
        let java = &["PythonHost.main", "PythonHost.javaCaller", "PythonHost.runGuest"];
        let python = &["run_python", "<module>", "main"];
        assert_whole(&running, &[java, python, &["py_burn"]]);
        assert_whole(&asleep, &[java, python, &["py_sleep"]]);
    }
}
