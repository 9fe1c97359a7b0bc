//! Node.js: real versions with known answers, source maps, V8's own profiler, and a site with PHP.

mod compiler;

use std::collections::BTreeSet;
use std::fs;
use std::os::unix::process::ExitStatusExt;
use std::time::Duration;

use serde_json::Value;
use softstep_profile::file::event::Tier;

use crate::attach::{attach, await_attached};
use crate::support::fpm::{self, PhpSite};
use crate::support::*;

const SYSTEM: &str = "/usr/bin/node";
const DENIED: Setup = Setup::PerfRefused(1);

fn version(major: u32) -> Option<String> {
    Some(format!("{SOURCES}/../target/nodes/{major}/bin/node"))
        .filter(|it| satisfied(installed(it)))
}

/// The oldest and the newest; at full size each that can be installed, and those in `SOFTSTEP_TEST_NODES`.
fn nodes() -> impl Iterator<Item = String> {
    let more = std::env::var("SOFTSTEP_TEST_NODES").unwrap_or_default();
    let listed =
        sized(&[18, 26][..], &[18, 20, 22, 24, 25, 26]).iter().filter_map(|&it| version(it));
    let all = Vec::from_iter(listed.chain(more.split_whitespace().map(String::from)));
    all.into_iter().inspect(|node| eprintln!("{node}"))
}

/// A program from npm.
fn peer(path: &str) -> String {
    format!("{SOURCES}/../target/node-peers/node_modules/{path}")
}

fn folder_with_programs() -> Folder {
    Folder::with_programs("node")
}

/// The number of the line in one of the programs that ends so.
fn line_of(program: &str, end: &str) -> u32 {
    let source = fs::read_to_string(format!("{SOURCES}/programs/node/{program}")).unwrap();
    source.lines().position(|line| line.ends_with(end)).unwrap() as u32 + 1
}

/// A frame as the file has it.
#[derive(Debug)]
struct Frame {
    name: String,
    file: String,
    first_line: u32,
    line: u32,
    tier: Option<Tier>,
}

/// The frames of JavaScript in each stack, root first, with its milliseconds.
fn detailed_stacks(folder: &Folder) -> Vec<(Vec<Frame>, f64)> {
    let stored = softstep_profile::file::read(&folder.read("out.softstep")).unwrap();
    let profile = softstep_profile::Profile::from_stored(stored);
    let sampled = profile.sums().by_stack.iter().filter(|&(_, &ns)| ns != 0);
    let stacks = sampled.map(|(leaf, &ns)| {
        let stacks = std::iter::successors(Some(leaf), |&it| profile.stacks[it].caller);
        let lines = stacks.flat_map(|it| &profile.locations[profile.stacks[it].location].lines);
        let mut frames = Vec::from_iter(lines.filter_map(|line| {
            let function = &profile.functions[line.function];
            function.language.filter(|it| it.name() == "javascript").map(|_| Frame {
                name: function.name.clone(),
                file: profile.path_of(function.declared_in).unwrap_or("").into(),
                first_line: function.first_line,
                line: line.line,
                tier: line.tier,
            })
        }));
        frames.reverse();
        (frames, ns as f64 / 1e6)
    });
    stacks.collect()
}

fn ms_in(stacks: &[(Vec<Frame>, f64)], accept: impl Fn(&Frame) -> bool) -> f64 {
    stacks.iter().filter(|(frames, _)| frames.iter().any(&accept)).map(|(_, ms)| ms).sum()
}

#[track_caller]
fn assert_whole(profile: &Profile) {
    let is_flawed = |stack: &[String]| {
        stack[0].starts_with('[') || stack.iter().any(|it| it.starts_with("[unreadable"))
    };
    let share = 1.0 - profile.ms_where(is_flawed) / profile.ms_under(&[]);
    eprintln!("whole: {:.2}%", 100.0 * share);
    assert!(share > 0.98, "{}", profile.heaviest(is_flawed));
}

#[test]
fn known_cpu_time_has_its_names_through_workers_children_addons_collections_and_a_kill() {
    let addon = fs::read(program_with("node/addon", "gcc -shared -fPIC")).unwrap();
    let system = satisfied(installed(SYSTEM)).then(|| (SYSTEM.into(), Setup::OrdinaryRefused(1)));
    for (node, setup) in nodes().map(|node| (node, DENIED)).chain(system) {
        let folder = folder_with_programs();
        folder.write("addon.node", &addon);
        folder.write("in 100% a module.mjs", folder.read("module.mjs"));
        let command = [&node, "--expose-gc", "tree.cjs", "./addon.node"];
        let finished = folder.start_recording(setup, &[], &command).wait();
        assert_eq!(finished.status.signal(), Some(9), "{}", finished.stderr);
        let profile = folder.profile();
        for path in [
            &["_start", "(top level)", "main", "größe", "burn"][..],
            &["main", "callsAddon", "burn_and_call", "in_addon"],
            &["main", "callsAddon", "burn_and_call", "napi_call_function", "calledBack", "burn"],
            &["start_thread", "inWorker", "burn"],
            &["inCluster", "burn"],
            &["inModule", "burn"],
            &["main", "lastBeforeKill", "burn"],
        ] {
            eprintln!("{path:?}: {} of 300 ms", profile.ms_under(path));
            profile.assert_ms(path, 300.0);
        }
        assert_whole(&profile);

        let collected = finished.stdout.split(' ').nth(1).unwrap().parse().unwrap();
        let plain = Profile::filtered(&folder, "out.softstep", &["--frames", "program"]);
        plain.assert_ms(&["collects"], collected);
        let collecting = plain.ms_under(&["collects", "[garbage collection]"]);
        assert!(collecting > 0.8 * collected, "{}", plain.overview());
        assert_eq!(plain.ms_where(|stack| stack.iter().any(|it| it.starts_with("v8::"))), 0.0);

        let module = folder.path("in 100% a module.mjs").canonicalize().unwrap();
        let is_in_module =
            |it: &Frame| it.name == "inModule" && module == *it.file && it.first_line == 5;
        assert!(ms_in(&detailed_stacks(&folder), is_in_module) > 250.0);
    }
}

#[test]
fn each_tier_has_its_lines_and_inlined_functions_are_shown() {
    let lines = [" first", " second"].map(|mark| line_of("lines.cjs", mark));
    for node in nodes() {
        // Node.js 18 has neither Maglev nor this flag.
        let has_limit = Folder::new().run(&[&node, "--max-opt=1", "-e", ""]).status.success();
        let baseline = ["--always-sparkplug", if has_limit { "--max-opt=1" } else { "--no-opt" }];
        for (flags, tiers) in [
            (&["--jitless"][..], [Tier::Interpreted; 2]),
            (&baseline, [Tier::Baseline; 2]),
            (&[], [Tier::Optimised, Tier::Inlined]),
        ] {
            let folder = folder_with_programs();
            assert_whole(
                &folder.profile_of(Setup::Plain, &[&[&*node], flags, &["lines.cjs"]].concat()),
            );
            let stacks = detailed_stacks(&folder);
            let all = ms_in(&stacks, |it| it.name == "work");
            let found =
                lines.map(|line| ms_in(&stacks, |it| it.name == "work" && it.line == line) / all);
            let in_tier =
                |name, tier| ms_in(&stacks, |it| it.name == name && it.tier == Some(tier)) / all;
            let step = ms_in(&stacks, |it| it.name == "step" && it.line == 7) / all;
            eprintln!("{flags:?}: {found:.3?} of {all:.0} ms, {step:.2} in step");
            assert!(all > 600.0 && found[0] + found[1] > 0.95, "{flags:?}: {found:?} of {all} ms");
            assert_near("the second line", found[1], 2.0 / 3.0, 12.0);
            // The caller of `work` may have it inlined too.
            assert!(in_tier("work", tiers[0]) + in_tier("work", Tier::Inlined) > 0.8, "{flags:?}");
            assert!(in_tier("step", tiers[1]) > 0.3 && step > 0.3, "{flags:?}: {step}");
        }
    }
}

#[test]
fn builtins_regular_expressions_webassembly_and_discarded_code_lie_under_their_callers() {
    for node in nodes() {
        let folder = folder_with_programs();
        // This one's Maglev keeps no positions.
        let flags = if node.contains("/nodes/24/") { &["--no-maglev"][..] } else { &[] };
        let profile = folder.profile_of(Setup::Plain, &[&[&*node], flags, &["kinds.cjs"]].concat());
        assert_whole(&profile);
        for [caller, callee] in [
            ["parses", "parse"],
            ["matches", "[regular expression]"],
            ["runsWasm", "[WebAssembly]"],
            ["loops", "loads"],
        ] {
            let found = profile.ms_under(&["(top level)", caller, callee]);
            assert!(found > 230.0, "{callee}: {found} ms\n{}", profile.overview());
        }
        let is_in_builtin = |stack: &[String]| matches!(stack, [.., caller, leaf] if caller == "loads" && leaf.starts_with("Builtins_LoadIC"));
        assert!(profile.ms_where(is_in_builtin) > 60.0, "{}", profile.overview());
        profile.assert_ms(&["outer", "invalidates", "burn"], 300.0);

        let stacks = detailed_stacks(&folder);
        let is_evaluated = |it: &Frame| {
            (&*it.name, &*it.file, it.first_line, it.line) == ("evaluated", "made-up.js", 41, 42)
        };
        assert!(ms_in(&stacks, is_evaluated) > 270.0);
        for (frames, _) in stacks.iter().filter(|it| it.0.iter().any(|it| it.name == "invalidates"))
        {
            let names =
                Vec::from_iter(frames.iter().map(|it| &*it.name).skip_while(|&it| it != "outer"));
            assert!(names.starts_with(&["outer", "middle", "invalidates"]), "{frames:?}");
        }
    }
}

#[test]
fn a_perf_map_or_a_jit_dump_names_webassembly() {
    need!(installed(SYSTEM));
    for (clock, flag) in [("perf", "--perf-basic-prof"), ("timer", "--perf-prof")] {
        let (folder, setup) = (folder_with_programs(), Setup::Clock(clock));
        let main = "require('./wasm.cjs').runsWasm(); console.log(`/tmp/perf-${process.pid}.map`)";
        if clock == "perf" && !satisfied(perf_events()) {
            continue;
        }
        let run = folder.start_recording(setup, &[], &[SYSTEM, flag, "-e", main]).wait().success();
        let _ = fs::remove_file(run.stdout.trim());
        let profile = folder.profile();
        let is_named = |stack: &[String]| matches!(stack, [.., remark, leaf] if remark == "[WebAssembly]" && leaf.contains("wasm-function[0]"));
        assert!(profile.ms_where(is_named) > 230.0, "{flag}: {}", profile.overview());
        profile.assert_covers_cpu_time();
    }
}

#[test]
fn nginx_fpm_and_a_cluster_under_load_are_one_profile() {
    need!(fpm::is_installed(), installed(SYSTEM), installed("wrk"));
    let site = PhpSite::new("location /api { proxy_pass http://unix:node.sock; }");
    site.folder.write("backend.cjs", folder_with_programs().read("backend.cjs"));
    let script = PhpSite::script(&[&PhpSite::fpm(""), &format!("{SYSTEM} backend.cjs node.sock")]);
    let recording = site.folder.start_recording(DENIED, &[], &["sh", "-c", &script]);
    site.await_ready();
    wait_until("Node.js to answer", || site.get("/api"));
    let duration = format!("-d{}s", sized(3, 30));
    let clients = ["/api", "/aaa/1?ms=2"].map(|path| {
        let url = format!("http://127.0.0.1:{}{path}", site.port);
        site.folder.start(&["wrk", "-t1", "-c8", "--timeout=30s", &duration, &url])
    });
    for client in clients {
        let report = client.wait().success().stdout;
        eprintln!("{report}");
        assert!(!report.contains("Non-2xx") && !report.contains("Socket errors"), "{report}");
    }
    assert!(!site.stop(&recording).warned());

    let whole = site.folder.profile();
    assert_eq!(whole.unfollowed(), [""; 0]);
    assert_whole(&whole);
    let each = Vec::from_iter(whole.processes().iter().map(|process| {
        Profile::filtered(&site.folder, "out.softstep", &["--process", &process["pid"].to_string()])
    }));
    let workers = |path: &[&str]| each.iter().filter(|it| it.ms_under(path) > 10.0).count();
    let found = [
        &["respond", "stringify"][..],
        &["{main}", "page_aaa"],
        &["ngx_process_events_and_timers"],
    ];
    assert_eq!(found.map(workers), [2, fpm::WORKERS, 1], "{}", whole.overview());
}

#[test]
fn kernel_time_is_sampled_although_the_event_loop_uses_io_uring() {
    let Some(node) = version(26) else { return };
    let folder = folder_with_programs();
    let profile = folder.profile_of(DENIED, &[&node, "kernel.cjs"]);
    profile.assert_ms(&["reads"], 400.0);
    assert!(profile.ms_under(&["reads", "readSync", "read"]) > 300.0, "{}", profile.overview());
}

#[test]
fn a_source_map_gives_a_minified_bundle_its_names_files_and_lines() {
    let esbuild = peer("esbuild/bin/esbuild");
    need!(installed(SYSTEM), installed(&esbuild));
    let (hot, first) = (line_of("shapes.ts", "// hot"), line_of("shapes.ts", "): number {"));
    for kind in ["linked", "inline", "external"] {
        let (folder, map) = (folder_with_programs(), format!("--sourcemap={kind}"));
        let flags = ["--bundle", "--minify", "--platform=node", "--outfile=dist/app.cjs", &map];
        folder.run(&[&[&*esbuild, "shapes.ts"], &flags[..]].concat()).success();
        let profile = folder.profile_of(Setup::Plain, &[SYSTEM, "dist/app.cjs"]);
        profile.assert_ms(&["(top level)", "repeat"], 400.0);
        assert!(
            profile.ms_under(&["repeat", "drawAll", "measureArea"]) > 320.0,
            "{}",
            profile.overview()
        );
        let source = folder.path("shapes.ts").canonicalize().unwrap();
        let is_hot = |it: &Frame| source == *it.file && (it.first_line, it.line) == (first, hot);
        assert!(ms_in(&detailed_stacks(&folder), is_hot) > 320.0);
        let listing = folder.softstep(&["annotate", "measureArea"]).success().stdout;
        let marked = listing.lines().find(|line| line.contains("% > "));
        assert!(marked.is_some_and(|line| line.ends_with("// hot")), "{listing}");

        if kind == "linked" {
            folder.write("dist/app.cjs.map", "{");
            let run = folder.record(&[], &[SYSTEM, "dist/app.cjs"]).success();
            assert_eq!(run.stderr.matches("its source map cannot be read").count(), 1, "{run:?}");
            let is_generated = |it: &Frame| it.file.ends_with("/dist/app.cjs") && it.line != 0;
            assert!(ms_in(&detailed_stacks(&folder), is_generated) > 350.0);
        }
    }
}

#[test]
fn a_running_process_is_dumped_and_recorded_from_outside() {
    need!(perf_events());
    let line = line_of("waits.cjs", "stops here");
    for node in nodes() {
        let folder = folder_with_programs();
        let target = folder.start(&[&node, "waits.cjs"]);
        let pid = target.program_pid();
        wait_until("both threads to be shown", || {
            let dump = folder.softstep(&["dump", "--json", "--pid", &pid.to_string()]).success();
            let dump: Value = serde_json::from_str(&dump.stdout).unwrap();
            let threads = dump["processes"][0]["threads"].as_array().unwrap();
            let frames = || threads.iter().filter_map(|it| it["frames"].as_array()).flatten();
            frames().find(|it| it["function"] == "works")?;
            frames().find(|it| it["function"] == "sleeps" && it["line"] == line).map(drop)
        });
        let recording = attach(&folder, Setup::Plain, pid, &["--mode", "wall", "--duration", "1s"]);
        await_attached(&folder);
        recording.wait().success();
        let profile = folder.profile();
        assert_near(
            "sleeps",
            profile.ms_under(&["sleeps", "wait"]),
            profile.figure_ms("duration_ns"),
            10.0,
        );
        let running = Profile::filtered(&folder, "out.softstep", &["--state", "running"]);
        assert_whole(&running);
        let working = running.ms_under(&["_start", "works", "burn"]);
        assert!(working > 0.85 * running.ms_under(&[]), "{}", running.overview());
    }
}

#[test]
fn a_sleeping_worker_has_its_stack_in_wall_mode_without_perf_events() {
    for node in nodes() {
        let folder = folder_with_programs();
        let recording = folder.start_recording(DENIED, &["--mode", "wall"], &[&node, "waits.cjs"]);
        recording.program_pid();
        std::thread::sleep(Duration::from_millis(600));
        folder.write("stop", "");
        recording.wait();
        let profile = folder.profile();
        let [sleeps, works] = ["sleeps", "works"].map(|it| profile.ms_under(&[it]));
        assert!(sleeps > 540.0 && works > 540.0, "{}", profile.overview());
    }
}

#[test]
fn heavy_collection_and_deoptimisation_leave_every_name_right() {
    let number = |text: &str, prefix: &str| text.strip_prefix(prefix)?.parse::<u32>().ok();
    for node in nodes() {
        let is_at_an_end = ["/18/", "/26/"].iter().any(|it| node.contains(it));
        let (folder, seconds) =
            (folder_with_programs(), sized("2", if is_at_an_end { "300" } else { "10" }));
        // Code is moved too, and bytecode is dropped as soon as it can be.
        let stress = [
            "--expose-gc",
            "--stress-compaction",
            "--stress-flush-code",
            "--deopt-every-n-times=20000",
        ];
        let command = [&[&*node], &stress[..], &["churn.cjs", seconds]].concat();
        let profile = folder.profile_of(Setup::Plain, &command);
        assert_whole(&profile);
        // That is what a fault in the agent leaves.
        assert_eq!(profile.ms_under(&["[cut: unreadable stack]"]), 0.0, "{}", profile.overview());
        let own = String::from_utf8(folder.read("churn.cjs")).unwrap();
        let mut seen = BTreeSet::new();
        for (frames, _) in detailed_stacks(&folder) {
            for (index, frame) in frames.iter().enumerate() {
                let Frame { name, file, first_line, line, .. } = frame;
                let is_printable = |text: &str| text.bytes().all(|it| (b' '..=b'~').contains(&it));
                assert!(is_printable(name) && is_printable(file) && !name.is_empty(), "{frame:?}");
                if let Some(made) = file.strip_suffix(".js").and_then(|it| number(it, "made")) {
                    let own_line = made % 100 + 1 + u32::from(name.starts_with("caller"));
                    let is_named =
                        [number(name, "callee"), number(name, "caller")].contains(&Some(made));
                    let is_placed = *first_line == own_line && [0, own_line].contains(line);
                    assert!(is_named && is_placed || name.starts_with('('), "{frame:?}");
                    let caller = &frames[index - 1];
                    let is_under_its_caller = caller.file == *file || caller.name.starts_with('[');
                    assert!(!name.starts_with("callee") || is_under_its_caller, "{frames:?}");
                    seen.insert(made);
                } else if file.ends_with("/churn.cjs") {
                    assert!(name.starts_with('(') || own.contains(name.as_str()), "{frame:?}");
                } else {
                    assert!(
                        ["", "v8/gc"].contains(&&**file) || file.starts_with("node:"),
                        "{frame:?}"
                    );
                }
            }
        }
        let deoptimising = profile.ms_where(|it| it.iter().any(|it| it.contains("Deoptimiz")));
        eprintln!(
            "{} samples, {} scripts, {deoptimising} ms deoptimising",
            profile.info["samples"],
            seen.len()
        );
        assert!(seen.len() > 3, "{}", profile.overview());
    }
}

#[test]
fn an_unknown_version_has_native_stacks_and_one_notice() {
    let (folder, future) = (Folder::new(), program_with("node/future", "gcc -rdynamic"));
    let run = folder.record(&[], &["sh", "-c", &format!("{future}; {future}")]).success();
    assert_eq!(run.stderr.matches("a Node.js is of a version").count(), 1, "{run:?}");
    folder.profile().assert_ms(&["main"], 600.0);
}
