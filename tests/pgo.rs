//! `softstep pgo` and `export --format llvm`, judged by LLVM's own tools.

use std::fs;
use std::os::unix::process::ExitStatusExt;

use rustix::process::Signal;

use crate::support::*;

/// Debian's default and its newest, by the suffix of their programs.
const LLVMS: [&str; 2] = ["-14", "-22"];
const FRONT_END: &str = "-fprofile-instr-generate";
const IR: &str = "-fprofile-generate";

fn llvm_tools() -> Result<(), String> {
    let tools = ["clang", "llvm-profdata", "llvm-cov"];
    let mut all = LLVMS.iter().flat_map(|llvm| tools.map(|tool| format!("{tool}{llvm}")));
    all.try_for_each(|tool| installed(&tool))
}

fn build(name: &str, llvm: &str, flags: &str) -> String {
    program_with(name, &format!("clang{llvm} {flags}"))
}

fn pgo(folder: &Folder, flags: &[&str], command: &[&str]) -> Finished {
    folder.softstep(&[&["pgo", "-o", "out.profdata"], flags, &["--"], command].concat())
}

/// All that a profile says, with the lines sorted where their order is arbitrary.
fn contents(folder: &Folder, llvm: &str, file: &str) -> (Vec<String>, String) {
    let tool = format!("llvm-profdata{llvm}");
    let text = folder.run(&[&tool, "merge", "--text", file, "-o", "-"]).success().stdout;
    let summary = folder.run(&[&tool, "show", "--detailed-summary", file]).success().stdout;
    let functions = text.split("\n\n").map(|function| {
        let (counts, values) = function.split_once("# Num Value Kinds").unwrap_or((function, ""));
        let mut values = Vec::from_iter(values.lines());
        values.sort_unstable();
        format!("{counts}{values:?}")
    });
    (functions.collect(), summary)
}

/// How often each of these functions, which have no branch, was called.
#[track_caller]
fn calls<const N: usize>(folder: &Folder, functions: [&str; N]) -> [u64; N] {
    let text = folder.run(&["llvm-profdata-22", "merge", "--text", "out.profdata", "-o", "-"]);
    let text = text.success().stdout;
    functions.map(|name| {
        let (_, rest) = text.split_once(&format!("{name}\n# Func Hash")).expect(name);
        let (_, counts) = rest.split_once("# Counter Values:\n").unwrap();
        counts.lines().next().unwrap().parse().unwrap()
    })
}

fn keepers(folder: &Folder) -> usize {
    tasks_named(folder, "softstep-keeper").len()
}

#[test]
fn killed_workers_are_counted_exactly() {
    need!(llvm_tools());
    for (llvm, kind) in LLVMS.into_iter().flat_map(|llvm| [(llvm, FRONT_END), (llvm, IR)]) {
        let (folder, program) = (Folder::new(), build("endings", llvm, kind));
        for _ in 0..sized(2, 100) {
            let run = pgo(&folder, &[], &[&program, "kill"]);
            assert_eq!(keepers(&folder), 0);
            assert_eq!(run.status.signal(), Some(9));
            assert!(!run.warned() && run.stderr.contains("5 processes"), "{}", run.stderr);
            assert_eq!(calls(&folder, ["before", "work", "never"]), [1000, 20000, 0]);
            fs::remove_file(folder.path("out.profdata")).unwrap();
        }
    }
}

#[test]
fn every_ending_is_exact_for_an_ordinary_user_and_an_unloaded_library() {
    need!(llvm_tools());
    let endings = [
        ("exit", "5 exited with status 0"),
        ("_exit", "5 exited with status 0"),
        ("exec", "5 ran another program"),
        ("long-exec", "5 ran another program"),
        ("crash", "5 killed by signal 11"),
        ("kill", "killed by signal 9"),
    ];
    let folder = Folder::new();
    let launcher = folder.launcher(Setup::Ordinary);
    for (llvm, kind) in LLVMS.into_iter().zip([FRONT_END, IR]) {
        let program = build("endings", llvm, kind);
        let library = build("endings", llvm, &format!("{kind} -DLIBRARY -shared -fPIC"));
        for (how, fate) in endings.repeat(sized(1, 100)) {
            let words = ["pgo", "-o", "out.profdata", "--", &program, how, &library];
            let run = folder.run(&[launcher.clone(), words.map(str::to_owned).into()].concat());
            assert!(!run.warned() && run.stderr.contains(fate), "{how}: {}", run.stderr);
            let counts = calls(&folder, ["before", "work", "plugin"]);
            assert_eq!(counts, [1000, 20000, 21000], "{how}");
            fs::remove_file(folder.path("out.profdata")).unwrap();
        }
    }
    assert!(!folder.path("default.profraw").exists());
}

#[test]
fn an_instrumented_library_in_a_plain_program_is_saved() {
    need!(llvm_tools());
    let folder = Folder::new();
    let library = build("endings", "-22", &format!("{IR} -DLIBRARY -shared -fPIC -s"));
    let program = program("endings");
    for command in [&[&program, "kill", &library][..], &[&program, "_exit", &library, "deep"]] {
        assert!(!pgo(&folder, &[], command).warned());
        assert_eq!(calls(&folder, ["plugin"]), [21000]);
        fs::remove_file(folder.path("out.profdata")).unwrap();
    }
}

#[test]
fn a_normal_exit_gives_what_stock_llvm_gives_and_clang_takes_it() {
    need!(llvm_tools());
    let values = format!("{FRONT_END} -mllvm -enable-value-profiling");
    let builds = [&values, IR, "-fprofile-generate -s", "-fprofile-instr-generate -s -no-pie"];
    let newer = ["-fprofile-generate -mllvm -pgo-block-coverage", "-fcs-profile-generate"];
    let all = LLVMS.into_iter().flat_map(|llvm| builds.map(|flags| (llvm, flags)));
    for (llvm, flags) in all.chain(newer.map(|flags| ("-22", flags))) {
        let (folder, program) = (Folder::new(), build("values", llvm, flags));
        folder.run(&["env", "LLVM_PROFILE_FILE=stock.profraw", &program]).success();
        let tool = format!("llvm-profdata{llvm}");
        folder.run(&[&tool, "merge", "stock.profraw", "-o", "stock.profdata"]).success();
        let run = pgo(&folder, &[], &[&program]).success();
        assert!(!run.warned(), "{llvm} {flags}: {}", run.stderr);
        let stock = contents(&folder, llvm, "stock.profdata");
        assert_eq!(contents(&folder, llvm, "out.profdata"), stock, "{llvm} {flags}");

        let compile = |profile: &str| {
            let (clang, source) = (format!("clang{llvm}"), format!("{SOURCES}/programs/values.c"));
            let flags = ["-O2", "-Werror", "-S", "-o", "-", &format!("-fprofile-use={profile}")];
            folder.run(&[&[&clang[..], &source], &flags[..]].concat()).success().stdout
        };
        assert!(compile("out.profdata") == compile("stock.profdata"), "{llvm} {flags}");
    }
}

#[test]
fn value_profiles_survive_a_kill_and_are_not_doubled_by_fork() {
    need!(llvm_tools());
    let folder = Folder::new();
    pgo(&folder, &[], &[&build("values", "-22", IR), "fork"]);
    let (functions, _) = contents(&folder, "-22", "out.profdata");
    let mix = functions.iter().find(|function| function.contains("mix\n")).unwrap();
    assert!(
        ["add:1200", "subtract:400", "multiply:400"].iter().all(|it| mix.contains(it)),
        "{mix}"
    );
}

#[test]
fn rustc_takes_the_profile_of_a_program_that_aborted() {
    need!(llvm_tools());
    let (folder, source) = (Folder::new(), format!("{SOURCES}/programs/killed.rs"));
    folder.run(&["rustc", "-O", "-Cprofile-generate", "-Cstrip=symbols", &source]).success();
    let run = pgo(&folder, &[], &["./killed", "abort"]);
    assert!(!run.warned() && run.stderr.contains("1 killed by signal 6"), "{}", run.stderr);
    let profile = format!("-Cprofile-use={}", folder.path("out.profdata").display());
    let built = folder.run(&["rustc", "-O", &profile, "--emit=llvm-ir=-", &source]).success();
    assert_eq!(built.stderr, "");
    assert!(built.stdout.contains("\"function_entry_count\", i64 700"));
}

#[test]
fn llvm_cov_reads_a_coverage_build_that_was_killed() {
    need!(llvm_tools());
    for llvm in LLVMS {
        let folder = Folder::new();
        let program = build("endings", llvm, &format!("{FRONT_END} -fcoverage-mapping"));
        pgo(&folder, &[], &[&program, "kill"]);
        let cov = |verb: &str| {
            let tool = format!("llvm-cov{llvm}");
            folder.run(&[&tool[..], verb, &program, "-instr-profile=out.profdata"]).success()
        };
        let report = cov("report");
        assert!(report.stdout.contains("TOTAL") && report.stderr.is_empty(), "{report:?}");
        let show = cov("show");
        assert!(show.stdout.contains("20.0k|__attribute__((noinline)) void work"), "{show:?}");
    }
}

#[test]
fn children_of_every_kind_are_counted_once_or_named() {
    need!(llvm_tools(), mount_namespaces());
    let program = build("odd_children", "-14", FRONT_END);
    let cases = [
        ("fork", 200, None),
        ("vfork", 200, None),
        ("_Fork crash", 200, None),
        ("syscall crash", 200, None),
        ("namespace", 200, None),
        ("namespace crash", 100, Some("PID namespace")),
        ("raw", 100, Some("raw clone")),
        ("raw crash", 100, Some("raw clone")),
        ("daemon", 200, Some("--wait-all")),
    ];
    for (how, expected, warning) in cases {
        let folder = Folder::new();
        let run = pgo(&folder, &[], &[&program, how]).success();
        assert_eq!(keepers(&folder), 0);
        assert_eq!(run.warned(), warning.is_some(), "{how}: {}", run.stderr);
        assert!(run.stderr.contains(warning.unwrap_or("")), "{how}: {}", run.stderr);
        assert_eq!(calls(&folder, ["work"]), [expected], "{how}");
    }
    let folder = Folder::new();
    assert!(!pgo(&folder, &["--wait-all"], &[&program, "daemon"]).success().warned());
    assert_eq!(calls(&folder, ["work"]), [300]);
}

#[test]
fn what_cannot_be_saved_is_said_and_the_old_file_stays() {
    need!(llvm_tools());
    let folder = Folder::new();
    pgo(&folder, &[], &[&build("values", "-14", IR)]).success();
    let precious = folder.read("out.profdata");
    folder.write("notes", "precious");
    // The word that holds the format's version is weak, so a program can claim any.
    folder.write("future.c", "const long __llvm_profile_raw_version = 1L << 56 | 29;");
    let values = format!("{SOURCES}/programs/values.c");
    folder.run(&["clang-22", FRONT_END, "future.c", &values, "-o", "future"]).success();
    let cases = [
        (build("values", "-14", &format!("{IR} -static")), "statically linked"),
        (program("values"), "-fprofile-generate"),
        ("./future".to_owned(), "raw format 29"),
    ];
    for (program, warning) in cases {
        let run = pgo(&folder, &[], &["sh", "-c", "\"$0\"; :", &program]);
        assert!(run.status.code() == Some(125) && run.stderr.contains(warning), "{run:?}");
        assert_eq!(run.stderr.contains("must be built with"), warning == IR, "{run:?}");
        assert_eq!(folder.read("out.profdata"), precious);
    }
    for flags in [&["--append", "-o", "notes"][..], &["-o", "missing/out.profdata"]] {
        let run = folder.softstep(&[&["pgo"], flags, &["--", "touch", "ran"]].concat());
        assert_eq!((run.status.code(), run.stderr.lines().count()), (Some(125), 1));
        assert!(!folder.path("ran").exists());
    }
    let [first, second] = [FRONT_END, IR].map(|kind| build("values", "-14", kind));
    let run = pgo(&folder, &[], &["sh", "-c", "\"$0\"; env -i \"$1\"", &first, &second]);
    assert!(run.warned() && run.stderr.contains("same flags"), "{}", run.stderr);
}

#[test]
fn many_runs_append_at_once_even_to_a_file_from_llvm() {
    need!(llvm_tools());
    let (folder, program) = (Folder::new(), build("endings", "-14", IR));
    pgo(&folder, &[], &[&program, "kill"]);
    folder.run(&["llvm-profdata-22", "merge", "out.profdata", "-o", "out.profdata"]).success();
    let words = [SOFTSTEP, "pgo", "--append", "-o", "out.profdata", "--", &program, "_exit"];
    for run in Vec::from_iter((0..9).map(|_| folder.start(&words))) {
        run.wait().success();
    }
    assert_eq!(calls(&folder, ["before", "work"]), [10_000, 200_000]);
}

#[test]
fn a_program_that_is_deleted_at_once_is_saved() {
    need!(llvm_tools());
    let (folder, program) = (Folder::new(), build("endings", "-14", IR));
    let script = "for n in 1 2 3; do cp \"$0\" $n; ./$n _exit; rm $n; done";
    assert!(!pgo(&folder, &[], &["sh", "-c", script, &program]).success().warned());
    assert_eq!(calls(&folder, ["before", "work"]), [3000, 60000]);
}

/// The processes of this name that work in this folder or below it.
fn tasks_named(folder: &Folder, name: &str) -> Vec<u32> {
    let tasks = fs::read_dir("/proc").unwrap().flatten().map(|entry| entry.path());
    let is_it = |task: &std::path::PathBuf| {
        fs::read_link(task.join("cwd")).is_ok_and(|at| at.starts_with(folder.path("")))
            && fs::read_to_string(task.join("comm")).is_ok_and(|comm| comm.trim_end() == name)
    };
    tasks.filter(is_it).filter_map(|task| task.file_name()?.to_str()?.parse().ok()).collect()
}

fn await_collector_s_end(folder: &Folder) {
    wait_until("the collector to go", || {
        tasks_named(folder, "pgo-collector").is_empty().then_some(())
    });
}

#[test]
fn a_kill_of_the_whole_group_loses_no_count() {
    need!(llvm_tools());
    let (folder, program) = (Folder::new(), build("endings", "-14", IR));
    let running = folder.start(&[SOFTSTEP, "pgo", "-o", "out.profdata", "--", &program, "hang"]);
    running.program_pid();
    let session = |pid: u32| {
        let stat = fs::read_to_string(format!("/proc/{pid}/stat")).unwrap();
        stat.rsplit_once(") ").unwrap().1.split(' ').nth(3).unwrap().to_owned()
    };
    assert_ne!(session(tasks_named(&folder, "pgo-collector")[0]), session(running.pid()));
    drop(running);
    await_collector_s_end(&folder);
    assert_eq!(calls(&folder, ["before", "work"]), [1000, 20000]);
}

#[test]
fn a_program_that_outlives_softstep_is_still_saved() {
    need!(llvm_tools());
    let (folder, program) = (Folder::new(), build("endings", "-14", IR));
    let running = folder.start(&[SOFTSTEP, "pgo", "-o", "out.profdata", "--", &program, "hang"]);
    let pid = running.program_pid();
    send(running.pid(), Signal::KILL);
    running.wait();
    assert_eq!(keepers(&folder), 5);
    send(pid, Signal::KILL);
    await_collector_s_end(&folder);
    assert_eq!(calls(&folder, ["before", "work"]), [1000, 20000]);
}

#[test]
fn keepers_go_when_the_collector_is_killed_and_the_program_stays() {
    need!(llvm_tools());
    let (folder, program) = (Folder::new(), build("endings", "-14", IR));
    let running = folder.start(&[SOFTSTEP, "pgo", "--", &program, "hang"]);
    let pid = running.program_pid();
    assert_eq!(keepers(&folder), 5);
    send(tasks_named(&folder, "pgo-collector")[0], Signal::KILL);
    wait_until("the keepers to go", || (keepers(&folder) == 0).then_some(()));
    send(pid, Signal::TERM);
    assert!(running.wait().stderr.contains("was not written"));
}

#[test]
fn a_keeper_has_no_right_that_its_process_has_dropped() {
    need!(llvm_tools(), is_root());
    let program = build("drops_rights", "-14", FRONT_END);
    let rights = |pid: u32| {
        let status = fs::read_to_string(format!("/proc/{pid}/status")).unwrap();
        let is_right =
            |line: &&str| ["Uid", "Gid", "Groups", "Cap"].iter().any(|it| line.starts_with(it));
        let folders =
            ["root", "cwd"].map(|name| fs::read_link(format!("/proc/{pid}/{name}")).unwrap());
        (String::from_iter(status.lines().filter(is_right)), folders)
    };
    for how in ["user", "capabilities", "root", "past-libc"] {
        let folder = Folder::new();
        fs::create_dir(folder.path("jail")).unwrap();
        let running = folder.start(&[SOFTSTEP, "pgo", "-o", "out.profdata", "--", &program, how]);
        let pid = running.program_pid();
        if how == "past-libc" {
            wait_until("the keeper to go", || (keepers(&folder) == 0).then_some(()));
            send(pid, Signal::TERM);
        } else {
            let [keeper] = tasks_named(&folder, "softstep-keeper")[..] else { panic!("{how}") };
            assert_eq!(rights(keeper), rights(pid), "{how}");
            send(pid, Signal::KILL);
        }
        let run = running.wait();
        assert!(!run.warned(), "{how}: {}", run.stderr);
        assert_eq!(calls(&folder, ["work"]), [200], "{how}");
    }
}

#[test]
fn the_gauntlet_passes_when_instrumented() {
    need!(llvm_tools(), installed("python3"));
    let folder = Folder::new();
    let (runner, output) = (format!("{SOURCES}/gauntlet/run"), folder.path("out.profdata"));
    let compiler = format!("CC=clang-14 {IR}");
    let files = fs::read_dir(format!("{SOURCES}/gauntlet/cases")).unwrap().flatten();
    let all =
        files.filter_map(|file| Some(file.file_name().to_str()?.strip_suffix(".c")?.to_owned()));
    // That one's sandbox kills LLVM's own runtime as it starts, with or without softstep.
    let all = Vec::from_iter(all.filter(|case| case != "seccomp_exec_allow")).join(",");
    let cases =
        sized("wait_status,close_fds,daemonize,pid_namespace,seccomp_spawns,sigurg_ignored", &all);
    let start = ["env", &compiler, "python3", &runner, "--timeout", "60", "--only", cases];
    let wrapper = ["--", SOFTSTEP, "pgo", "--append", "-o", output.to_str().unwrap(), "--"];
    folder.run(&[&start[..], &wrapper].concat()).success();
    assert!(output.exists());
}

#[test]
fn a_sample_profile_joins_copies_and_clang_applies_it() {
    need!(llvm_tools());
    let flags = ["-gline-tables-only", "-fdebug-info-for-profiling"];
    for llvm in LLVMS {
        let (folder, program) = (Folder::new(), build("branchy", llvm, &flags.join(" ")));
        let profile = folder.profile_of(Setup::Plain, &["sh", "-c", "\"$0\"; \"$0\"", &program]);
        let export = folder.softstep(&["export", "out.softstep", "-f", "llvm", "-o", "app.prof"]);
        assert!(export.success().stderr.contains("too few"));
        let text = String::from_utf8(folder.read("app.prof")).unwrap();
        let totals = text.lines().filter_map(|line| line.strip_prefix("hot:")?.split(':').next());
        let [total_us] = Vec::from_iter(totals)[..] else { panic!("{text}") };
        let share = total_us.parse::<f64>().unwrap() / 1000.0 / profile.figure_ms("sampled_ns");
        assert!((0.8..=1.001).contains(&share), "{text}");
        assert!(text.contains("\n 2.2: scramble:") || text.contains("\n 2.3: scramble:"), "{text}");

        let (_, main) = text.split_once("\nmain:").expect(&text);
        assert!(
            main.lines().any(|line| line.starts_with(" 1") && line.contains(" hot:")),
            "{text}"
        );

        let (clang, source) = (format!("clang{llvm}"), format!("{SOURCES}/programs/branchy.c"));
        let using =
            ["-O2", "-c", "-fprofile-sample-use=app.prof", "-Rpass-analysis=sample-profile"];
        let built = folder.run(&[&[&clang[..], &source], &flags[..], &using].concat()).success();
        assert!(built.stderr.contains("samples from profile (offset: 1"), "{}", built.stderr);
    }
}

#[test]
fn a_sample_profile_with_no_lines_is_refused_with_the_flags_to_use() {
    let folder = Folder::new();
    folder.write("stacks", "main;work 5000\n");
    let run = folder.softstep(&["export", "stacks", "--format", "llvm"]);
    assert_eq!((run.status.code(), &run.stdout[..]), (Some(1), ""));
    assert!(run.stderr.contains("-fdebug-info-for-profiling"));
}
