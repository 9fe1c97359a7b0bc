//! A stack reaches its root, or is marked. Python, Ruby and Java have such tests of their own.

use rustix::io::Errno;

use crate::outside::go_compilers;
use crate::support::*;

/// Records with each engine.
fn each_way(command: &[&str], check: impl Fn(&Profile)) {
    let ways = [
        (Setup::Plain, "agent"),
        (Setup::OrdinaryRefused(Errno::PERM.raw_os_error()), "agent"),
        (Setup::Ordinary, "outside"),
    ];
    for (setup, engine) in ways {
        eprintln!("{setup:?} {engine}");
        let folder = Folder::new();
        folder.start_recording(setup, &["--engine", engine], command).wait().success();
        check(&folder.profile());
    }
}

#[test]
fn wrong_or_missing_unwind_rules_give_a_marked_guess_and_no_invented_frame() {
    need!(perf_events());
    each_way(&[&program("wrong_rules")], |profile| {
        for routine in ["pushes_zero", "pushes_pointer", "claims_root", "has_no_rules"] {
            let guessed = ["main", "start_thread"].map(|root| {
                profile.ms_where(|stack| {
                    stack[0] == "[guessed stack]"
                        && stack.contains(&root.into())
                        && stack.ends_with(&["calling".into(), routine.into()])
                })
            });
            assert!(guessed.iter().all(|&ms| ms > 50.0), "{routine}: {guessed:?}");
            assert_near(routine, guessed.iter().sum(), profile.ms_under(&[routine]), 2.0);
        }
        assert!(
            profile.ms_where(|stack| stack[0] == "in_coroutine") > 50.0,
            "{:?}",
            profile.stacks
        );
        assert_eq!(profile.ms_under(&["[generated code]"]), 0.0);
    });
}

#[test]
fn debug_frame_serves_where_there_is_no_eh_frame() {
    need!(perf_events(), installed("clang"));
    for compiler in ["gcc", "clang -Wno-unknown-attributes -fno-inline -no-pie"] {
        let work = program_with("work", &format!("{compiler} -fno-asynchronous-unwind-tables"));
        each_way(&[&work, "alpha:200", "thread:200"], |profile| {
            profile.assert_ms(&["_start", "main", "alpha"], 200.0);
            profile.assert_ms(&["start_thread", "in_named_thread"], 200.0);
            profile.assert_stacks_are_whole();
        });
    }
}

#[test]
fn frame_pointers_serve_where_there_are_no_unwind_tables() {
    need!(perf_events(), installed("clang"));
    for compiler in ["gcc", "clang -Wno-unknown-attributes -fno-inline"] {
        let flags = "-g0 -fno-asynchronous-unwind-tables -fno-omit-frame-pointer -mno-omit-leaf-frame-pointer";
        let work = program_with("work", &format!("{compiler} {flags}"));
        each_way(&[&work, "descend:20", "thread:200"], |profile| {
            profile.assert_ms(&["_start", "main", "descend", "alpha"], 400.0);
            profile.assert_ms(&["start_thread", "in_named_thread"], 200.0);
            profile.assert_stacks_are_whole();
        });
    }
}

/// Checks that a function has time, and that nearly all of it lies under these callers.
#[track_caller]
fn assert_called_by(profile: &Profile, callers: &[&str], function: &str) {
    let (all, right) =
        (profile.ms_under(&[function]), profile.ms_under(&[callers, &[function]].concat()));
    assert!(all > 0.0 && right >= all * 0.9, "{function}: {right} of {all} ms under {callers:?}");
}

#[test]
fn work_on_gos_system_stacks_lies_under_the_goroutine_that_it_is_for() {
    need!(perf_events());
    let source = format!("{SOURCES}/programs/system_stacks.go");
    for go in go_compilers() {
        // The first is static, and so sampled from outside. The second gets the agent.
        for flags in ["-ldflags=-s", "-ldflags=-linkmode=external"] {
            eprintln!("{go} {flags}");
            let folder = Folder::new();
            let build =
                ["env", "CC=gcc", "CGO_ENABLED=1", &go, "build", "-o", "gopher", flags, &source];
            folder.run(&build).success();
            let profile = folder.profile_of(Setup::Plain, &["./gopher"]);
            let asking = ["runtime.goexit", "main.asker", "runtime.callers", "runtime.systemstack"];
            assert_called_by(&profile, &asking, "runtime.callers.func1");
            let growing = ["runtime.goexit", "main.deepener", "main.grow", "runtime.morestack"];
            assert_called_by(&profile, &growing, "runtime.copystack");
            assert_called_by(&profile, &["runtime.mstart", "runtime.mcall"], "runtime.gosched_m");
            // Go blocks the agent's ticks while it handles a signal.
            if flags == "-ldflags=-s" {
                assert_called_by(&profile, &["runtime.goexit"], "runtime.sigtramp");
            }
            let is_rootless = |stack: &[String]| {
                let switches = ["systemstack", "morestack", "mcall", "asmcgocall", "sigtramp"];
                stack[0].strip_prefix("runtime.").is_some_and(|name| switches.contains(&name))
            };
            assert_eq!(profile.ms_where(is_rootless), 0.0);
        }
    }
}

#[test]
fn c_code_lies_under_the_goroutine_that_called_it() {
    need!(perf_events());
    let source = format!("{SOURCES}/programs/cgo.go");
    for go in go_compilers() {
        let folder = Folder::new();
        folder
            .run(&["env", "CC=gcc", "CGO_ENABLED=1", &go, "build", "-o", "gopher", &source])
            .success();
        for engine in ["agent", "outside"] {
            folder.record(&["--engine", engine], &["./gopher"]).success();
            let callers = ["runtime.goexit", "main.main", "runtime.cgocall", "runtime.asmcgocall"];
            assert_called_by(&folder.profile(), &callers, "in_c");
        }
    }
}
