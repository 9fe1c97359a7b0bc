//! The stand-in for async-profiler: its options, its Java API, and a start after the launch.

use crate::memory_runtimes::JVM_FLAGS;
use crate::support::java::*;
use crate::support::*;

fn agent_flag(options: &str) -> String {
    format!("-agentpath:{}={options}", library("async-profiler"))
}

fn with_agent(folder: &Folder, home: &str, options: &str, steps: &[&str]) -> Finished {
    folder.run(&java(home, &[&agent_flag(options)], steps))
}

fn collapsed(folder: &Folder, file: &str) -> Profile {
    Profile::of_folded(folder, &String::from_utf8(folder.read(file)).unwrap())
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
    // A count may be some periods off, so each that is checked is of 200 or more.
    run("event=cpu,file=a.collapsed", "thread:2000");
    let profile = collapsed(&folder, "a.collapsed").with_period_ms(10.0);
    profile.assert_ms(&["java/lang/Thread.run", "Work.inThread"], 2000.0);
    assert_eq!(profile.ms_under(&["start_thread", "Work.inThread"]), 0.0);

    run(
        "event=itimer,interval=2ms,collapsed,file=b,threads,total,simple,sig,ann,include=*inThread*",
        "thread:500",
    );
    let profile = collapsed(&folder, "b");
    profile.overrun.assert_ms("nanoseconds", profile.ms_where(|_| true) / 1e6, 500.0, 10.0);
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

    // A class's initialiser is called by the JVM, so native frames lie between Java ones.
    for (options, has_native_caller) in [("cstack=vm", false), ("cstack=vmx", true)] {
        run(&format!("{options},file=f.folded"), "initialise");
        let profile = collapsed(&folder, "f.folded");
        let direct = profile.ms_where(|stack| {
            stack.windows(2).any(|pair| pair == ["Work.main", "Work$Slow.<clinit>"])
        });
        let all = profile.ms_under(&["Work.main", "Work$Slow.<clinit>"]);
        assert!(all > 0.0 && direct == if has_native_caller { 0.0 } else { all }, "{options}");
    }

    run("interval=1ms,jstackdepth=5/2,cstack=no,file=g.folded", "main:300");
    let truncated = ["[truncated]", "Work.batch", "Work.inlinedCallee"];
    assert!(collapsed(&folder, "g.folded").ms_where(|stack| stack == truncated) > 200.0);

    run("event=ctimer,file=d.html,title=<Mine>", "main:300");
    let page = String::from_utf8(folder.read("d.html")).unwrap();
    assert!(
        page.contains("Work.inlinedCallee")
            && page.contains("&lt;Mine")
            && !page.contains("<Mine>")
    );

    run("interval=2ms,file=e.jfr", "main:600");
    let events = jfr_events(&folder, DEBIAN, "e.jfr", "Work.inMain(int)");
    folder.overrun().assert_ms("events", 2.0 * events, 600.0, 10.0);

    let text = run("flat=1", "main:300");
    assert!(
        text.starts_with("--- Execution profile ---") && text.ends_with("  Work.inlinedCallee\n"),
        "{text}"
    );
}

#[test]
fn a_jfr_file_of_both_events_has_cpu_samples_beside_those_of_wall_time() {
    need!(installed(DEBIAN));
    let folder = Folder::new();
    with_agent(
        &folder,
        DEBIAN,
        "start,event=cpu,interval=4ms,wall=50ms,file=a.jfr",
        &["thread:1000", "park:500"],
    )
    .success();
    let printed = jfr_print(&folder, DEBIAN, "a.jfr");
    let count = |kind, frame, state| count_events(&printed, &[kind, frame, state]);
    let events = count("ExecutionSample", "Work.inThread", "STATE_DEFAULT");
    folder.overrun().assert_ms("CPU", 4.0 * events, 1000.0, 10.0);
    assert_eq!(count("ExecutionSample", "", "STATE_RUNNABLE"), 0.0);
    assert!(count("ExecutionSample", "Work.parked", "") < 12.0);
    assert!(count("WallClockSample", "Work.inThread", "STATE_RUNNABLE") > 225.0);
    assert!(count("WallClockSample", "Work.parked", "STATE_SLEEPING") > 112.0);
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
    let files = folder.files("");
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
fn what_cannot_be_served_is_named_and_the_jvm_runs() {
    need!(installed(DEBIAN));
    let folder = Folder::new();
    let run = |options: &str| with_agent(&folder, DEBIAN, options, &["main:300", "say"]).success();

    let as_in_intellij = "start,event=cpu,jfrsync=profile,log=log.txt,logLevel=DEBUG,file=a.jfr";
    folder.write("log.txt", "an earlier run\n");
    let quiet = run(as_in_intellij);
    assert_eq!((&*quiet.stdout, &*quiet.stderr), ("ready\n", ""));
    let log = String::from_utf8(folder.read("log.txt")).unwrap();
    assert!(log.starts_with("[WARN] softstep: jfrsync=profile: ") && log.lines().count() == 1);
    assert!(jfr_events(&folder, DEBIAN, "a.jfr", "Work.inMain(int)") > 20.0);

    let warned = run("start,cpu,alluser,svg=samples,minwidth=1,lock=1ms,nonsense,file=b.svg");
    let named = warned.stderr.lines().map(|line| line.split(": ").nth(1).unwrap());
    assert_eq!(Vec::from_iter(named), ["minwidth=1", "nonsense", "lock=1ms"]);
    let picture = String::from_utf8(folder.read("b.svg")).unwrap();
    assert!(picture.contains("<svg") && picture.contains("Work.inMain"));

    // CPU time must not pass for another event.
    assert!(run("start,event=cycles,file=c.folded").stderr.contains("event=cycles: "));
    assert_eq!(folder.read("c.folded"), b"");
    for file in ["d.html", "d.svg"] {
        assert_eq!(run(&format!("start,event=cycles,loglevel=error,file={file}")).stderr, "");
        assert!(String::from_utf8(folder.read(file)).unwrap().contains("Nothing was recorded"));
    }

    for (options, cause) in [
        ("start,file=missing/a.html", "[ERROR] softstep: missing/a.html: No such file"),
        ("start,jfr", "jfr needs file=PATH"),
        ("file=e.html", "give it the option start"),
    ] {
        let failed = run(options);
        assert!(failed.stderr.contains(cause) && failed.stdout == "ready\n", "{failed:?}");
    }
}

#[test]
fn a_wrong_value_keeps_the_jvm_from_starting_as_it_does_with_async_profiler() {
    need!(installed(DEBIAN));
    let run = with_agent(&Folder::new(), DEBIAN, "start,interval=fast", &["say"]);
    assert!(!run.status.success() && run.stderr.contains("interval=fast: expected"), "{run:?}");
}

#[test]
fn a_profile_reaches_a_stream_and_a_folder_that_is_made_later() {
    need!(installed(DEBIAN));
    let folder = Folder::new();
    let run = with_agent(
        &folder,
        DEBIAN,
        "start,interval=1ms,collapsed,file=/dev/stdout",
        &["say", "main:300"],
    );
    let printed = run.success().stdout;
    Profile::of_folded(&folder, printed.strip_prefix("ready\n").unwrap())
        .assert_ms(&["Work.inMain"], 300.0);

    let agent = agent_flag("start,interval=1ms,file=later/a.folded,loglevel=error");
    with_api(&folder, DEBIAN, &[&agent], &["mkdir:later", "main:300"]);
    collapsed(&folder, "later/a.folded").assert_ms(&["Work.inMain"], 300.0);
}

#[test]
fn a_timeout_may_be_a_time_of_day() {
    need!(installed(DEBIAN));
    let folder = Folder::new();
    // The program and the library are built before the time is chosen.
    with_agent(&folder, DEBIAN, "", &[]).success();
    let unix_time = || std::time::UNIX_EPOCH.elapsed().unwrap().as_secs_f64();
    // Two hours east of Greenwich, and far enough ahead for a slow start.
    let end = unix_time() as u64 + 4;
    let local = end + 2 * 3600;
    let time = format!("{:02}:{:02}:{:02}", local / 3600 % 24, local / 60 % 60, local % 60);
    let agent = agent_flag(&format!("start,timeout={time},file=a.folded"));
    let command = java(DEBIAN, &[&agent], &["sleep:99000"]);
    let _running = folder.start(&[&["env".into(), "TZ=EAST-2".into()], &command[..]].concat());
    folder.await_file("a.folded");
    assert!(unix_time() >= end as f64);
}

/// The lines that `Api` prints for these steps. The JVM checks each call of JNI.
fn with_api(folder: &Folder, home: &str, flags: &[&str], steps: &[&str]) -> Vec<String> {
    let flags = [flags, &["-Xcheck:jni"]].concat();
    // That check reports an ignored SIGINT, which a job in the background has.
    let mut command = folder.command(&["env", "--default-signal"]);
    command.args(java_class(home, &flags, "Api", steps));
    command.env("TMPDIR", folder.path("")).env("LC_ALL", "C.UTF-8");
    let run = Running::start(command).wait().success();
    // From JDK 24 on, the JVM warns of any native method that it has not been told of.
    assert!(
        run.stderr.lines().all(|line| line.is_empty() || line.starts_with("WARNING: ")),
        "{run:?}"
    );
    // JDK 8 finds fault with its own management library, in a call that the drop-in never makes.
    let own = run.stdout.lines().filter(|line| !line.ends_with("from CallStaticObjectMethod"));
    own.map(str::to_owned).collect()
}

fn load_step() -> String {
    format!("load:{}", library("async-profiler"))
}

#[test]
fn a_class_of_any_name_can_load_the_library_and_dump_one_profile_in_many_ways() {
    need!(installed(DEBIAN));
    for home in jdks() {
        let folder = Folder::new();
        let steps = [
            &load_step(),
            "execute:version",
            "execute:start,event=cpu",
            "copy:100",
            "execute:stop,quiet",
            "execute:start,interval=2ms,threads",
            "thread:400",
            "stop",
            "main:100",
            "execute:collapsed,file=𝒳.folded",
            "execute:flamegraph,reverse,file=reversed.svg",
            "execute:tree,file=tree.html",
            "execute:dump,jfr,file=a.jfr",
            "execute:status",
        ];
        let replies = ["4.5", "Profiling started", "", "Profiling started", "OK", "OK", "OK", "OK"];
        assert_eq!(
            with_api(&folder, &home, &[], &steps),
            [&replies[..], &["Profiler is not active"]].concat()
        );
        let profile = collapsed(&folder, "𝒳.folded");
        profile.assert_ms(&["java/lang/Thread.run", "Work.inThread"], 200.0);
        assert!(profile.ms_under(&["Work.inThread", "Work.inlinedCallee"]) > 150.0, "{home}");
        assert!(profile.stacks.iter().all(|(stack, _)| stack[0].contains(" tid=")));
        assert_eq!(profile.ms_under(&["Work.copying"]) + profile.ms_under(&["Work.inMain"]), 0.0);
        assert!(
            String::from_utf8(folder.read("tree.html")).unwrap().contains("Work.inlinedCallee")
        );
        assert!(jfr_events(&folder, DEBIAN, "a.jfr", "Work.inThread(int)") > 150.0);

        // The picture has its root at the top.
        let picture = String::from_utf8(folder.read("reversed.svg")).unwrap();
        let highest = |name: &str| {
            let title = format!("<title>{name} (");
            let y = |text: &str| text.split(" y=\"").nth(1)?.split('"').next()?.parse::<u32>().ok();
            picture.split(&title).skip(1).filter_map(y).min().unwrap()
        };
        assert!(highest("Work.inlinedCallee") < highest("Work.inThread"));
    }
}

#[test]
fn the_java_api_starts_an_agent_that_was_only_loaded_and_resumes_it() {
    need!(installed(DEBIAN));
    let folder = Folder::new();
    let steps = [
        "samples",
        "main:300",
        "start:cpu",
        "main:400",
        "execute:collapsed,file=running.folded",
        "stop",
        "copy:100",
        "resume:itimer",
        "names:100",
        "stop",
        "samples",
        "bytes:otlp",
        "execute:collapsed",
    ];
    let lines = with_api(&folder, DEBIAN, &[&agent_flag("")], &steps);
    assert_eq!(lines[..2], ["0", "OK"]);
    let running = collapsed(&folder, "running.folded");
    running.assert_ms(&["Work.inMain"], 200.0);
    // That method was compiled before the start.
    assert!(running.ms_under(&["Work.inMain", "Work.inlinedCallee"]) > 160.0);
    let whole = Profile::of_folded(&folder, &lines[3..].join("\n"));
    whole.assert_ms(&["Work.inMain"], 200.0);
    whole.assert_ms(&["Work.𝒳named"], 150.0);
    assert_eq!(whole.ms_under(&["Work.copying"]), 0.0);
    assert_near("samples", lines[2].parse().unwrap(), whole.ms_where(|_| true), 1.0);
    assert!(String::from_utf8_lossy(&folder.read("bytes")).contains("Work.inMain"));
    let names = Vec::from_iter(folder.files("").into_iter().filter(|name| name.contains("text")));
    assert_eq!(names, [""; 0]);
}

#[test]
fn the_java_api_throws_as_async_profilers_does() {
    need!(installed(DEBIAN));
    let steps = [
        &load_step(),
        "stop",
        "execute:collapsed",
        "execute:start,interval=0",
        "start:cpu",
        "start:wall",
        "execute:dump",
        "execute:collapsed,file=missing/a",
        "execute:status",
    ];
    let expected = [
        "java.lang.IllegalStateException: Profiler is not active",
        "java.lang.IllegalStateException: Profiler has not started",
        "java.lang.IllegalArgumentException: interval=0: ",
        "java.lang.IllegalStateException: Profiler already started",
        "java.lang.IllegalStateException: No output format selected",
        "java.io.IOException: missing/a: No such file",
        "Profiling is running for ",
    ];
    let lines = with_api(&Folder::new(), DEBIAN, &[], &steps);
    let agrees = lines.iter().zip(expected).all(|(line, start)| line.starts_with(start));
    assert!(agrees && lines.len() == expected.len(), "{lines:#?}");
}

#[test]
fn a_filter_keeps_wall_time_to_the_threads_that_are_chosen_while_they_are() {
    need!(installed(DEBIAN));
    for home in [8, 25].into_iter().filter_map(jdk) {
        let folder = Folder::new();
        let agent = agent_flag("start,event=wall,interval=1ms,filter,threads,file=a.folded");
        let chosen_ms = with_api(&folder, &home, &[&agent], &["choose:300"])[0].parse().unwrap();
        let profile = collapsed(&folder, "a.folded");
        let of_thread = |name| profile.ms_where(|stack| stack[0].starts_with(name));
        assert_near("the sleeper", of_thread("[chosen "), chosen_ms, 10.0);
        assert_near("the caller", of_thread("[main "), chosen_ms, 10.0);
        assert_eq!(of_thread("[chosen ") + of_thread("[main "), profile.ms_where(|_| true));
    }
}

#[test]
fn a_running_jvm_is_profiled_through_its_attach_interface() {
    need!(installed(DEBIAN));
    let folder = Folder::new();
    let flags = ["-XX:+StartAttachListener"];
    let target = folder.start(&java(DEBIAN, &flags, &["say", "thread:99000"]));
    target.await_line("ready");
    let (jcmd, pid) = (format!("{DEBIAN}/bin/jcmd"), target.pid().to_string());
    let load = |options: &str| {
        let (library, options) = (library("async-profiler"), format!("\"{options},log=log\""));
        let reply = folder.run(&[&jcmd, &pid, "JVMTI.agent_load", &library, &options]).success();
        (reply.stdout.contains("return code: 0"), String::from_utf8(folder.read("log")).unwrap())
    };
    assert_eq!(load("start,file=unused.html"), (true, "Profiling started\n".into()));
    assert_eq!(load("start"), (false, "[ERROR] softstep: Profiler already started\n".into()));
    assert_eq!(load("status,file=status"), (true, String::new()));
    assert!(folder.read("status").starts_with(b"Profiling is running for "));
    assert_eq!(load("stop,file=a.folded"), (true, String::new()));
    assert!(
        collapsed(&folder, "a.folded").ms_under(&["java/lang/Thread.run", "Work.inThread"]) > 0.0
    );
    assert_eq!(folder.files(""), ["a.folded", "log", "status"]);
}

#[test]
fn the_java_api_works_inside_a_recording() {
    need!(installed(DEBIAN));
    let folder = Folder::new();
    let steps = [&load_step(), "start:cpu", "main:400", "execute:stop,file=a.folded", "thread:300"];
    let command = java_class(DEBIAN, &[], "Api", &steps);
    folder.record(&[], &Vec::from_iter(command.iter().map(String::as_str))).success();
    collapsed(&folder, "a.folded").assert_ms(&["Work.inMain"], 200.0);
    folder.profile().assert_ms(&["Work.inThread"], 300.0);
}

/// Runs the program that has known allocations. Its least amount has an error of 2.6% at 32 KiB.
fn run_heap(folder: &Folder, home: &str, options: &str) -> Finished {
    let flag = agent_flag(options);
    folder.run(&java_class(home, &[&JVM_FLAGS[..], &[&flag]].concat(), "Heap", &[])).success()
}

#[test]
fn the_drop_in_samples_objects_live_ones_and_native_memory() {
    need!(installed(DEBIAN));
    let (folder, jdks) = (Folder::new(), jdks_from(11));
    let mut homes = jdks.iter().cycle();
    let mut run = |options: &str| {
        let run = run_heap(&folder, homes.next().unwrap(), &format!("start,{options}"));
        assert_eq!(run.stderr, "");
        run.stdout
    };
    let under = |profile: &Profile, method| {
        profile.ms_where(|stack| {
            stack == ["Heap.main", method, "Heap.chain", "java.lang.Object[]_[i]"]
        })
    };
    let counts = Profile::of_folded(&folder, &run("event=alloc,interval=32k,collapsed"));
    assert_near("samples", under(&counts, "Heap.churn"), 8192.0, 15.0);
    assert!(counts.stacks.iter().all(|(stack, _)| stack.last().unwrap().ends_with("_[i]")));

    let live = Profile::of_folded(&folder, &run("alloc=32k,live,total,collapsed"));
    assert_near("the leak", under(&live, "Heap.leak"), 48.0 * MIB, 15.0);
    assert!(under(&live, "Heap.churn") + under(&live, "Heap.spike") < MIB);

    let native = Profile::of_folded(&folder, &run("nativemem=32k,total,collapsed"));
    assert_near("buffers", native.ms_under(&["Heap.main", "Heap.direct"]), 64.0 * MIB, 15.0);
    assert_eq!(native.ms_under(&["java.lang.Object[]_[i]"]), 0.0);

    let text = run("alloc=32k,flat=1");
    let top = Vec::from_iter(text.lines().last().unwrap().split_whitespace());
    assert!(text.contains("bytes  percent") && top[3] == "java.lang.Object[]", "{text}");
    assert_near("bytes", top[0].parse().unwrap(), 448.0 * MIB, 15.0);

    run("alloc,file=a.html");
    assert!(String::from_utf8(folder.read("a.html")).unwrap().contains("MiB allocated"));
}

#[test]
fn a_jfr_file_holds_allocations_beside_time() {
    need!(installed(DEBIAN));
    let folder = Folder::new();
    run_heap(&folder, DEBIAN, "start,event=cpu,interval=1ms,alloc=32k,nativemem,live,file=a.jfr");
    assert!(Profile::read(&folder, "a.jfr").ms_under(&["Heap.main"]) > 0.0);
    for (measure, method, mib) in
        [("allocations", "Heap.churn", 256.0), ("native allocations", "Heap.direct", 64.0)]
    {
        let profile = Profile::of_measure(&folder, "a.jfr", measure);
        assert_near(measure, profile.ms_under(&["Heap.main", method]), mib * MIB, 15.0);
    }
    let jfr = format!("{DEBIAN}/bin/jfr");
    let print = [&jfr, "print", "--events", "profiler.LiveObject,profiler.Free", "a.jfr"];
    let printed = folder.run(&print).success().stdout;
    let live = |method| count_events(&printed, &["objectClass = java.lang.Object[]", method]);
    assert_near("live objects", live("Heap.leak"), 1536.0, 15.0);
    assert!(live("Heap.spike") < 30.0 && count_events(&printed, &["profiler.Free {"]) > 0.0);
}

#[test]
fn java_8_is_told_that_it_has_no_objects_to_sample() {
    let Some(home) = jdk(8) else { return };
    let run = run_heap(&Folder::new(), &home, "start,event=alloc,collapsed");
    assert!(run.stdout.is_empty() && run.stderr.contains("JDK 11 or later"), "{run:?}");
}
