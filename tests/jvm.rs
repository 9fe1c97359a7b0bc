//! Java frames on each JDK, and the stand-in for async-profiler.

use std::fs;
use std::sync::OnceLock;

use rustix::process::Signal;

use crate::attach::attach;
use crate::support::*;

const DEBIAN: &str = "/usr/lib/jvm/java-17-openjdk-amd64";

/// The homes of the JDKs that are here: Debian's, and those that `.ci/run` installs.
fn jdks() -> Vec<String> {
    let others = [21, 25].map(|version| format!("{SOURCES}/../target/peers/jdk{version}/lib/jvm"));
    let homes = [DEBIAN.to_owned()].into_iter().chain(others);
    homes.filter(|home| satisfied(installed(&format!("{home}/bin/javac")))).collect()
}

/// The folder of `Work.class`.
fn classes() -> &'static str {
    static FOLDER: OnceLock<String> = OnceLock::new();
    FOLDER.get_or_init(|| {
        let folder = format!("{}/java-classes", env!("CARGO_TARGET_TMPDIR"));
        let source = format!("{SOURCES}/programs/java/Work.java");
        Folder::new()
            .run(&[&format!("{DEBIAN}/bin/javac"), "-Xlint:all", "-Werror", "-d", &folder, &source])
            .success();
        folder
    })
}

fn java(home: &str, flags: &[&str], steps: &[&str]) -> Vec<String> {
    let words = [&[&*format!("{home}/bin/java"), "-cp", classes()], flags, &["Work"], steps]
        .map(|words| words.iter().map(|word| word.to_string()).collect::<Vec<_>>());
    words.concat()
}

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
    let is_java = |stack: &[String]| {
        has_failed(stack)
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
    for (home, setup) in jdks().iter().zip([Setup::Clock("timer"), Setup::Plain, Setup::Plain]) {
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
    for home in jdks().iter().skip(1) {
        let profile = record(&Folder::new(), &[], &java(home, &[], &["virtual:500"]));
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
        let folder = Folder::new();
        record(
            &folder,
            &["--mode", "wall"],
            &java(&home, &[], &["main:200", "sleep:500", "park:500"]),
        );
        let profile = Profile::filtered(&folder, "out.softstep", &["--state", "blocked"]);
        profile.assert_ms(&["Work.main", "Work.sleeping", "java.lang.Thread.sleep"], 500.0);
        profile.assert_ms(&["Work.main", "Work.parked", "jdk.internal.misc.Unsafe.park"], 500.0);
        let idle = Profile::filtered(&folder, "out.softstep", &["--thread", "Reference Handler"]);
        assert!(idle.ms_under(&["java.lang.ref.Reference.waitForReferencePendingList"]) > 900.0);
    }
}

#[test]
fn names_are_whole_in_any_script_with_either_engine() {
    need!(installed(DEBIAN), perf_events());
    let flags = ["-XX:-UseCompressedOops", "-XX:-CompactStrings", "-XX:+UseCompactObjectHeaders"];
    for (home, flag) in jdks().iter().zip(flags) {
        for (engine, flags) in [("agent", &[flag][..]), ("outside", &[])] {
            let folder = Folder::new();
            let profile =
                record(&folder, &["--engine", engine], &java(home, flags, &["names:300"]));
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
    let jdks = jdks();
    for (home, collector) in [(&jdks[0], "-XX:+UseG1GC"), (&jdks[jdks.len() - 1], "-XX:+UseZGC")] {
        let folder = Folder::new();
        let command = java(
            home,
            &[collector, "-Xmx256m", "-Xbatch", "-Xlog:class+unload,jit+compilation=debug:log"],
            &[&format!("churn:{seconds}"), "say", "sleep:99000"],
        );
        let recording = start(&folder, Setup::Plain, &[], &command);
        recording.await_line("ready");
        send(recording.pid(), Signal::KILL);
        drop(recording);
        let profile = folder.profile();
        let log = String::from_utf8(folder.read("log")).unwrap();
        let is_deoptimised = |line: &&str| line.contains(" 4  ") && line.contains("not entrant");
        assert!(log.contains("unloading class") && log.lines().filter(is_deoptimised).count() > 9);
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

fn jfr_events(folder: &Folder, home: &str, file: &str, frame: &str) -> f64 {
    let print = [&format!("{home}/bin/jfr"), "print", "--stack-depth", "64", file];
    let text = folder.run(&print).success().stdout;
    text.split("jdk.ExecutionSample {").filter(|event| event.contains(frame)).count() as f64
}

#[test]
fn each_jdk_prints_the_jfr_export() {
    need!(installed(DEBIAN));
    let folder = Folder::new();
    let profile = record(&folder, &["--rate", "200"], &java(DEBIAN, &[], &["thread:500"]));
    folder.softstep(&["export", "--format", "jfr", "-o", "out.jfr"]).success();
    for home in jdks() {
        let events = jfr_events(&folder, &home, "out.jfr", "Work.inThread(int) line: ");
        assert_near(&home, events, profile.ms_under(&["Work.inThread"]), 3.0);
        assert!(jfr_events(&folder, &home, "out.jfr", "a worker with a long name") > 0.0);
    }
}

fn with_agent(folder: &Folder, home: &str, options: &str, steps: &[&str]) -> Finished {
    folder.run(&java(
        home,
        &[&format!("-agentpath:{}={options}", library("async-profiler"))],
        steps,
    ))
}

fn collapsed(folder: &Folder, file: &str) -> Profile {
    Profile {
        stacks: Profile::parse_folded(&String::from_utf8(folder.read(file)).unwrap()),
        info: Default::default(),
    }
}

#[test]
fn the_drop_in_writes_each_output() {
    need!(installed(DEBIAN));
    let (folder, jdks) = (Folder::new(), jdks());
    let mut homes = jdks.iter().cycle();
    let mut run = |options: &str, step| {
        let run = with_agent(&folder, homes.next().unwrap(), &format!("start,{options}"), &[step])
            .success();
        assert_eq!(run.stderr, "");
        run.stdout
    };
    run("event=cpu,file=a.collapsed", "thread:1000");
    let profile = collapsed(&folder, "a.collapsed");
    profile.assert_ms(&["java/lang/Thread.run", "Work.inThread"], 100.0);
    assert_eq!(profile.ms_under(&["start_thread", "Work.inThread"]), 0.0);

    run(
        "event=itimer,interval=2ms,collapsed,file=b,threads,total,simple,sig,ann,include=*inThread*",
        "thread:500",
    );
    let profile = collapsed(&folder, "b");
    assert_near("nanoseconds", profile.ms_where(|_| true), 500e6, 10.0);
    assert!(
        profile
            .stacks
            .iter()
            .all(|(stack, _)| stack[0].starts_with("[a worker with a long name tid=")
                && stack[1].starts_with("Thread.run()V_["))
    );

    run(
        "event=wall,interval=5ms,file=c.folded,jstackdepth=2,dot,cstack=no,exclude=*Reference*",
        "park:500",
    );
    let parked =
        ["java.util.concurrent.locks.LockSupport.parkNanos", "jdk.internal.misc.Unsafe.park"];
    let profile = collapsed(&folder, "c.folded");
    assert!(profile.ms_where(|stack| stack == parked) > 90.0);
    assert_eq!(
        profile.ms_where(|stack| stack.iter().any(|frame| frame.contains("Reference"))),
        0.0
    );

    run("event=ctimer,file=d.html,title=<Mine>", "main:300");
    let page = String::from_utf8(folder.read("d.html")).unwrap();
    assert!(
        page.contains("Work.inlinedCallee")
            && page.contains("&lt;Mine")
            && !page.contains("<Mine>")
    );

    run("file=e.jfr", "main:1200");
    assert_near("events", jfr_events(&folder, DEBIAN, "e.jfr", "Work.inMain(int)"), 120.0, 10.0);

    let text = run("flat=1", "main:300");
    assert!(
        text.starts_with("--- Execution profile ---") && text.ends_with("  Work.inlinedCallee\n"),
        "{text}"
    );
}

#[test]
fn the_drop_in_loops_until_its_timeout_into_files_named_by_a_pattern() {
    need!(installed(DEBIAN));
    let folder = Folder::new();
    with_agent(
        &folder,
        DEBIAN,
        "start,event=wall,loop=1,timeout=2s,file=%n{5}-%p-%t%{NO_SUCH}.folded",
        &["sleep:3000"],
    )
    .success();
    let mut files = Vec::from_iter(
        fs::read_dir(folder.path(""))
            .unwrap()
            .map(|entry| entry.unwrap().file_name().into_string().unwrap()),
    );
    files.sort();
    assert_eq!(
        Vec::from_iter(files.iter().map(|file| (&file[..2], file.split('-').count()))),
        [("0-", 4), ("1-", 4)]
    );
    assert_near(
        "the second second",
        collapsed(&folder, &files[1]).ms_under(&["Work.main"]),
        20.0,
        25.0,
    );
}

#[test]
fn the_drop_in_refuses_by_name_what_it_cannot_do() {
    need!(installed(DEBIAN));
    for (options, name) in [
        ("start,event=alloc", "event=alloc"),
        ("start,lock=1ms", "lock=1ms"),
        ("start,file=missing/a.html", "missing/a.html"),
    ] {
        let run = with_agent(&Folder::new(), DEBIAN, options, &["say"]);
        assert!(
            !run.status.success() && run.stderr.contains(name) && !run.stdout.contains("ready"),
            "{run:?}"
        );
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
