//! Java frames on each JDK.

use std::fs;

use rustix::process::Signal;

use crate::attach::attach;
use crate::support::java::*;
use crate::support::*;

fn start(folder: &Folder, setup: Setup, flags: &[&str], command: &[String]) -> Running {
    folder.start_recording(setup, flags, &Vec::from_iter(command.iter().map(String::as_str)))
}

fn record(folder: &Folder, flags: &[&str], command: &[String]) -> Profile {
    let run =
        start(folder, Setup::Plain, &[flags, &["--quiet"]].concat(), command).wait().success();
    assert_eq!(run.stderr, "");
    folder.profile()
}

/// The part of the time under a frame that has a failed or broken walk, in percent.
fn failed_percent(profile: &Profile) -> f64 {
    let has_failed = |stack: &[String]| {
        stack.iter().any(|frame| frame.starts_with("[failed walk") || frame == "[generated code]")
    };
    // Before there is any Java, the JVM runs `cpuid` in generated code. Under a hypervisor that
    // takes up to 1% of a short run.
    let is_early = |stack: &[String]| stack.iter().any(|frame| frame.starts_with("VM_Version::"));
    let is_java = |stack: &[String]| {
        has_failed(stack) && !is_early(stack)
            || stack.iter().any(|frame| frame.starts_with("Work.") || frame.starts_with("com.sun."))
    };
    let percent = 100.0
        * profile
            .ms_where(|stack| is_java(stack) && (has_failed(stack) || stack[0].starts_with('[')))
        / profile.ms_where(is_java);
    eprintln!("{percent:.2}% of the walks failed");
    percent
}

#[test]
fn known_time_reads_right_in_threads_an_inlined_callee_and_a_python_child() {
    need!(installed(DEBIAN), installed("/usr/bin/python3"));
    let script = "python:0:import time\ndef in_python():\n  while time.process_time() < 0.4: sum(range(9999))\nin_python()";
    for (home, setup) in
        jdks().iter().zip([Setup::Clock("timer"), Setup::Plain].into_iter().cycle())
    {
        let folder = Folder::new();
        let run = start(
            &folder,
            setup,
            &["--quiet"],
            &java(home, &[], &["main:800", "thread:800", script]),
        )
        .wait()
        .success();
        assert_eq!(run.stderr, "");
        let profile = folder.profile();
        profile.assert_ms(&["start_thread", "Work.main", "Work.inMain", "Work.burn"], 800.0);
        profile.assert_ms(&["java.lang.Thread.run", "Work.inThread", "Work.burn"], 800.0);
        assert!(profile.ms_under(&["Work.inThread", "Work.batch", "Work.inlinedCallee"]) > 640.0);
        assert!(profile.ms_under(&["in_python"]) > 300.0);
        assert!(failed_percent(&profile) < 2.0);

        Profile::filtered(&folder, "out.softstep", &["--thread", "a worker with a long name"])
            .assert_ms(&["Work.inThread"], 800.0);
        let threads = folder.softstep(&["report", "--by", "thread"]).success().stdout;
        assert!(threads.contains(" main ") && threads.contains("Compiler"), "{threads}");
        let source = fs::read_to_string(format!("{SOURCES}/programs/java/Work.java")).unwrap();
        let hot_line = source.lines().position(|line| line.contains("the hot line")).unwrap() + 1;
        let lines = folder.softstep(&["report", "--by", "line", "--limit", "1"]).success().stdout;
        assert!(lines.contains(&format!("Work.java:{hot_line}")), "{lines}");
    }
}

#[test]
fn the_interpreter_and_intrinsics_are_walked() {
    need!(installed(DEBIAN));
    for home in jdks() {
        for (flag, step, function) in
            [("-Xint", "main:400", "Work.inMain"), ("-Xmixed", "copy:600", "Work.copying")]
        {
            let profile = record(&Folder::new(), &[], &java(&home, &[flag], &[step]));
            profile.assert_ms(&["Work.main", function], step[5..].parse().unwrap());
            assert!(failed_percent(&profile) < 2.0, "{home} {step}");
        }
    }
}

#[test]
fn a_sample_in_a_prologue_or_an_epilogue_skips_no_caller() {
    need!(installed(DEBIAN));
    let flags = ["-XX:CompileCommand=quiet", "-XX:CompileCommand=dontinline,Work::*"];
    for home in jdks() {
        let profile = record(&Folder::new(), &[], &java(&home, &flags, &["call:500"]));
        let whole = ["Work.main", "Work.calling", "Work.caller", "Work.notInlined"];
        let all = profile.ms_under(&["Work.notInlined"]);
        assert!(all > 50.0, "{home}: {all} ms");
        assert_near(&home, profile.ms_under(&whole), all, 1.0);
        assert!(failed_percent(&profile) < 2.0, "{home}");
    }
}

#[test]
fn javac_is_walked() {
    need!(installed(DEBIAN));
    let class = |n| {
        format!(
            "class C{n} {{ int f(java.util.List<String> l) {{ return l.stream().map(s -> s + {n}).mapToInt(String::length).sum(); }} }}\n"
        )
    };
    for home in jdks() {
        let folder = Folder::new();
        folder.write("Many.java", (0..sized(1200, 6000)).map(class).collect::<String>());
        let profile = record(&folder, &[], &[format!("{home}/bin/javac"), "Many.java".into()]);
        assert!(
            profile.ms_under(&[
                "com.sun.tools.javac.Main.main",
                "com.sun.tools.javac.comp.Attr.attribClass"
            ]) > 0.0
        );
        assert!(failed_percent(&profile) < 2.0, "{home}");
    }
}

#[test]
fn a_virtual_thread_is_walked_down_to_its_carrier() {
    need!(installed(DEBIAN));
    for home in jdks_from(21) {
        let profile = record(&Folder::new(), &[], &java(&home, &[], &["virtual:500"]));
        assert!(
            profile.ms_under(&[
                "java.util.concurrent.ForkJoinWorkerThread.run",
                "Work.inThread",
                "Work.batch"
            ]) > 0.0
        );
    }
}

#[test]
fn sleepers_have_java_stacks_and_names() {
    need!(installed(DEBIAN));
    for home in jdks() {
        let (park, await_references) = match jdk(8).as_ref() == Some(&home) {
            true => ("sun.misc.Unsafe.park", "java.lang.Object.wait"),
            false => (
                "jdk.internal.misc.Unsafe.park",
                "java.lang.ref.Reference.waitForReferencePendingList",
            ),
        };
        let folder = Folder::new();
        record(
            &folder,
            &["--mode", "wall"],
            &java(&home, &[], &["main:200", "sleep:500", "park:500"]),
        );
        let profile = Profile::filtered(&folder, "out.softstep", &["--state", "blocked"]);
        profile.assert_ms(&["Work.main", "Work.sleeping", "java.lang.Thread.sleep"], 500.0);
        let parked =
            ["Work.main", "Work.parked", "java.util.concurrent.locks.LockSupport.parkNanos", park];
        profile.assert_ms(&parked, 500.0);
        let idle = Profile::filtered(&folder, "out.softstep", &["--thread", "Reference Handler"]);
        let handler = ["java.lang.ref.Reference$ReferenceHandler.run", await_references];
        assert!(idle.ms_under(&handler) > 900.0);
    }
}

#[test]
fn names_are_whole_in_any_script_with_either_engine() {
    need!(installed(DEBIAN), perf_events());
    let layouts = [
        (8, "-XX:-UseCompressedOops"),
        (11, "-XX:-UseCompressedOops"),
        (17, "-XX:-UseCompressedOops"),
        (21, "-XX:-CompactStrings"),
        (25, "-XX:+UseCompactObjectHeaders"),
    ];
    for (home, flag) in
        layouts.into_iter().filter_map(|(version, flag)| Some((jdk(version)?, flag)))
    {
        for (engine, flags) in [("agent", &[flag][..]), ("outside", &[])] {
            let folder = Folder::new();
            let profile =
                record(&folder, &["--engine", engine], &java(&home, flags, &["names:300"]));
            let inlined = profile.ms_under(&["Work.𝒳named", "Work.batch", "Work.inlinedCallee"]);
            assert!(inlined > 650.0, "{home} {engine}: {inlined} ms");
            let threads = folder.softstep(&["report", "--by", "thread", "-n0"]).success().stdout;
            for name in ["работник-1", "Hintergrund-Prüfung", "worker-one-𝒳-1"] {
                assert!(threads.contains(name), "{home} {engine}: {threads}");
            }
            assert!(!threads.contains(char::REPLACEMENT_CHARACTER), "{threads}");
        }
    }
}

#[test]
fn an_attach_has_full_thread_names_and_says_if_inlined_methods_are_not_exact() {
    need!(installed(DEBIAN), perf_events());
    let exact = ["-XX:+UnlockDiagnosticVMOptions", "-XX:+DebugNonSafepoints"];
    for flags in [&[][..], &exact] {
        let folder = Folder::new();
        let target = folder.start(&java(DEBIAN, flags, &["main:300", "say", "thread:99000"]));
        target.await_line("ready");
        let run =
            attach(&folder, Setup::Plain, target.pid(), &["--duration", "700ms"]).wait().success();
        assert_eq!(run.stderr.contains("DebugNonSafepoints"), flags.is_empty(), "{}", run.stderr);
        let own =
            Profile::filtered(&folder, "out.softstep", &["--thread", "a worker with a long name"]);
        let (all, inlined) =
            (own.ms_under(&["Work.inThread"]), own.ms_under(&["Work.inlinedCallee"]));
        assert!(all > 0.0 && (flags.is_empty() || inlined > all * 0.8), "{inlined} of {all} ms");
    }
}

#[test]
fn sleepers_are_named_while_other_threads_start_and_end() {
    need!(installed(DEBIAN));
    let folder = Folder::new();
    record(&folder, &["--mode", "wall"], &java(DEBIAN, &[], &["crowd:300", "sleep:1000"]));
    let threads = folder.softstep(&["report", "--by", "thread", "--limit", "0"]).success().stdout;
    assert_eq!(threads.matches("sleeper-with-a-long-name-").count(), 300, "{threads}");
}

#[test]
fn names_survive_deoptimising_unloading_and_a_kill() {
    need!(installed(DEBIAN));
    let seconds = std::env::var("SOFTSTEP_TEST_CHURN_SECONDS").unwrap_or(sized("2", "600").into());
    let log = "-Xlog:class+unload,jit+compilation=debug:log";
    let log_in_8 = "-XX:+UnlockDiagnosticVMOptions -XX:+PrintCompilation -XX:+TraceClassUnloading \
                    -XX:+LogVMOutput -XX:-DisplayVMOutput -XX:LogFile=log";
    let machines =
        [(8, "-XX:+UseParallelGC", log_in_8), (17, "-XX:+UseG1GC", log), (25, "-XX:+UseZGC", log)];
    for (version, collector, log) in machines {
        let Some(home) = jdk(version) else { continue };
        let folder = Folder::new();
        let command = java(
            &home,
            &Vec::from_iter([collector, "-Xmx256m", "-Xbatch"].into_iter().chain(log.split(' '))),
            &[&format!("churn:{seconds}"), "say", "sleep:99000"],
        );
        let recording = start(&folder, Setup::Plain, &[], &command);
        recording.await_line("ready");
        send(recording.pid(), Signal::KILL);
        drop(recording);
        let profile = folder.profile();
        let log = String::from_utf8(folder.read("log")).unwrap();
        let is_deoptimised = |line: &&str| line.contains(" 4  ") && line.contains("not entrant");
        assert!(log.contains("nloading class") && log.lines().filter(is_deoptimised).count() > 9);
        assert!(
            profile.ms_where(|stack| stack
                .iter()
                .any(|frame| frame.starts_with("Work$Doomed") && frame.ends_with(".applyAsLong")))
                > 0.0
        );
        assert_eq!(profile.ms_under(&["[unnamed runtime function]"]), 0.0);
        assert_eq!(profile.ms_under(&["[failed walk: in a stub]", "flush_icache_stub"]), 0.0);
        assert!(failed_percent(&profile) < 2.0);
    }
}

/// `benches/run jvm` has the speed, with a heap of 4 GB.
#[test]
fn every_way_to_start_a_process_finishes() {
    need!(installed(DEBIAN));
    let jni = format!("jni:0:{}", program_with("raw_clone_jni", "gcc -shared -fPIC"));
    for (mechanism, step) in [
        ("POSIX_SPAWN", "spawn:300:10"),
        ("VFORK", "spawn:300:10"),
        ("FORK", "spawn:300:10"),
        ("FORK", "clone:300:10"),
    ] {
        let flag = format!("-Djdk.lang.Process.launchMechanism={mechanism}");
        let profile = record(&Folder::new(), &[], &java(DEBIAN, &[&flag, "-Xmx1g"], &[&jni, step]));
        assert_eq!(profile.processes().len(), 11, "{mechanism} {step}");
    }
}

#[test]
fn each_jdk_prints_the_jfr_export() {
    need!(installed(DEBIAN));
    let folder = Folder::new();
    let profile = record(&folder, &["--rate", "200"], &java(DEBIAN, &[], &["thread:500"]));
    folder.softstep(&["export", "--format", "jfr", "-o", "out.jfr"]).success();
    for home in jdks_from(11) {
        let events = jfr_events(&folder, &home, "out.jfr", "Work.inThread(int) line: ");
        assert_near(&home, events, profile.ms_under(&["Work.inThread"]), 3.0);
        assert!(jfr_events(&folder, &home, "out.jfr", "a worker with a long name") > 0.0);
    }
}

/// It needs `pyspark` from PyPI in `target/peers/spark`, which is too large for every run.
#[test]
#[ignore = "run it with --ignored"]
fn a_spark_job_gives_the_same_result_and_shows_both_languages() {
    let python = format!("{SOURCES}/../target/peers/spark/bin/python");
    need!(installed(DEBIAN), installed(&python));
    let (folder, job) = (Folder::new(), format!("{SOURCES}/programs/spark_job.py"));
    let variables = [format!("JAVA_HOME={DEBIAN}"), format!("PYSPARK_PYTHON={python}")];
    let command = ["env", &variables[0], &variables[1], "SPARK_LOCAL_IP=127.0.0.1", &python, &job];
    let profiled = folder.record(&["--wait-all"], &command).success();
    assert_eq!(profiled.stdout, folder.run(&command).success().stdout);
    let profile = folder.profile();
    assert!(profile.ms_under(&["org.apache.spark.executor.Executor$TaskRunner.run"]) > 0.0);
    assert!(profile.ms_under(&["collatz_length"]) > 0.0);
}
