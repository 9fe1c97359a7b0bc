//! Frames are named after the code that really ran.

use std::fs;

use crate::support::*;

#[test]
fn libraries_loaded_in_turn_at_one_address_keep_their_own_names() {
    for flag in ["-Wl,--build-id", "-Wl,--build-id=none"] {
        let [first, other] = ["in_first", "in_other"].map(|name| {
            program_with("plugins", &format!("gcc -shared -fPIC {flag} -DPLUGIN={name}"))
        });
        let profile =
            Folder::new().profile_of(Setup::Plain, &[&program("plugins"), &first, &other, &first]);
        profile.assert_ms(&["main", "run", "in_first"], 800.0);
        profile.assert_ms(&["main", "run", "in_other"], 400.0);
    }
}

#[test]
fn each_image_of_a_process_has_its_own_addresses() {
    let [first, second] = ["gcc -no-pie", "gcc -no-pie -Dalpha=gamma_"]
        .map(|compiler| program_with("work", compiler));
    let profile = Folder::new()
        .profile_of(Setup::Plain, &[&first, "alpha:400", "exec", &second, "alpha:400"]);
    profile.assert_ms(&["alpha"], 400.0);
    profile.assert_ms(&["gamma_"], 400.0);
}

#[test]
fn a_binary_that_is_written_over_keeps_its_own_names() {
    for flag in ["-Wl,--build-id", "-Wl,--build-id=none"] {
        let old = program_with("work", &format!("gcc {flag}"));
        let new = program_with("work", &format!("gcc {flag} -Dalpha=impostor"));
        let folder = Folder::new();
        let script = format!("cp {old} app; ./app alpha:400; cat {new} > app");
        let profile = folder.profile_of(Setup::Plain, &["sh", "-c", &script]);
        assert_eq!(profile.ms_under(&["impostor"]), 0.0);
        assert_near("the time", profile.ms_where(|_| true), 400.0, 15.0);
        profile.assert_ms(&["alpha"], 400.0);
    }
}

#[test]
fn a_binary_deleted_before_the_end_is_still_named() {
    let script = format!("cp {} app; ./app alpha:400 system:'sleep 1'; rm app", program("work"));
    Folder::new()
        .profile_of(Setup::Plain, &["sh", "-c", &script])
        .assert_ms(&["main", "alpha"], 400.0);
}

#[test]
fn a_stripped_function_is_one_frame_and_comes_with_advice() {
    let folder = Folder::new();
    folder.run(&["strip", &program("work"), "-o", "app"]).success();
    let symbols = folder.run(&["nm", &program("work")]).success().stdout;
    let alpha = symbols.lines().find_map(|line| line.strip_suffix(" t alpha")).unwrap();
    let summary = folder.record(&[], &["./app", "alpha:400"]).success().stderr;
    folder.profile().assert_ms(&[&format!("app+0x{}", alpha.trim_start_matches('0'))], 400.0);
    assert!(summary.contains("-g"), "{summary}");
}

#[test]
fn inlined_functions_are_frames() {
    let profile = Folder::new().profile_of(Setup::Plain, &[&program("work"), "alpha:400"]);
    assert!(profile.ms_under(&["main", "alpha", "burn", "spin"]) > 300.0);
}

#[test]
fn generated_code_is_named_by_its_perf_map() {
    let folder = Folder::new();
    let map = folder.record(&[], &[&program("jit")]).success().stdout;
    fs::remove_file(map.trim()).unwrap();
    folder.profile().assert_ms(&["JS:*count down.js:1"], 400.0);
}

#[test]
fn a_library_with_no_file_left_keeps_its_static_functions_and_lines() {
    let cases = [
        ("unlink", "--build-id", Setup::Ordinary),
        ("memfd", "--build-id", Setup::OrdinaryRefused(1)),
        ("memfd", "--build-id=none", Setup::Ordinary),
    ];
    for (how, flag, setup) in cases {
        let library =
            program_with("plugins", &format!("gcc -shared -fPIC -Wl,{flag} -DPLUGIN=hidden"));
        let folder = Folder::new();
        let profile = folder.profile_of(setup, &[&program("vanishing"), how, &library]);
        profile.assert_ms(&["main", "run", "hidden", "burn"], 400.0);
        assert!(folder.softstep(&["report", "--by", "line"]).success().stdout.contains("burn.h:"));
    }
}

#[test]
fn one_whose_first_page_was_changed_stays_so_and_keeps_its_exported_names() {
    let library =
        program_with("plugins", "gcc -shared -fPIC -Wl,--build-id=0x5eed -DPLUGIN=hidden");
    let command = [&program("vanishing"), "hooked", &library];
    let profile = Folder::new().profile_of(Setup::Ordinary, &command);
    profile.assert_ms(&["main", "run"], 400.0);
    let leaves = profile.stacks.iter().filter_map(|(stack, _)| stack.last());
    let unnamed =
        std::collections::BTreeSet::from_iter(leaves.filter(|it| it.starts_with("plugin.so+")));
    assert!((1..=2).contains(&unnamed.len()), "{unnamed:?}");
}

#[test]
fn brief_programs_that_are_deleted_or_written_over_at_once_keep_their_names() {
    let folder = Folder::new();
    let mut script = String::new();
    for (index, flag) in ["0x01", "0x02", "none"].iter().enumerate() {
        let built = program_with("work", &format!("gcc -Wl,--build-id={flag}"));
        script += &format!("cp {built} a{index}; ./a{index} alpha:12 raise:9; rm a{index}; ");
        script += &format!("cp {built} b; ./b alpha:12; cp /bin/true b; ");
    }
    let profile = folder.profile_of(Setup::Ordinary, &["sh", "-c", &script]);
    let is_ours =
        |frame: &String| ["a0+", "a1+", "a2+", "b+"].iter().any(|it| frame.starts_with(it));
    assert_eq!(profile.ms_where(|stack| stack.iter().any(is_ours)), 0.0);
    assert!(profile.ms_under(&["main", "alpha"]) > 36.0);
}

#[test]
fn a_debug_file_that_arrives_after_the_recording_names_it() {
    let folder = Folder::new();
    let work = program_with("work", "gcc -Wl,--build-id=0xabcdef01");
    folder.run(&["objcopy", "--only-keep-debug", &work, "later"]).success();
    folder.run(&["strip", &work, "-o", "app"]).success();
    assert_eq!(folder.profile_of(Setup::Plain, &["./app", "alpha:300"]).ms_under(&["alpha"]), 0.0);

    fs::copy(&work, folder.path("app")).unwrap();
    folder.profile().assert_ms(&["main", "alpha", "burn"], 300.0);

    fs::remove_file(folder.path("app")).unwrap();
    folder.run(&["install", "-D", "later", "debug/.build-id/ab/cdef01.debug"]).success();
    let report = folder.run(&["env", "SOFTSTEP_DEBUG_DIRS=debug", SOFTSTEP, "report"]).success();
    assert!(report.stdout.contains("  alpha\n") && !report.stdout.contains("note:"), "{report:?}");
}

#[test]
fn a_jit_dump_names_code_by_what_was_there_at_the_time() {
    let folder = Folder::new();
    let profile = folder.profile_of(Setup::Ordinary, &[&program("jit_dump")]);
    profile.assert_ms(&["first"], 200.0);
    profile.assert_ms(&["second"], 400.0);
    assert!(folder.softstep(&["report", "--by", "line"]).success().stdout.contains("toy.js:42"));
}

#[test]
fn node_s_jit_dump_gives_functions_and_lines() {
    need!(installed("node"));
    let folder = Folder::new();
    let hot = "function hot(n) {\n  let sum = 0;\n  for (let i = 0; i < n; i++) sum = (sum * 31 + i) | 0;\n  return sum;\n}\n";
    folder.write("hot.js", format!("{hot}while (process.cpuUsage().user < 700000) hot(1e6);\n"));
    // Node.js 20 writes a file's name intact only if it is a literal.
    let main = "vm.runInThisContext(fs.readFileSync('hot.js', 'utf8'), 'hot.js')";
    folder.record(&[], &["node", "--perf-prof", "-e", main]).success();
    let report = folder.softstep(&["report", "--by", "line", "-n", "1"]).success().stdout;
    assert!(report.contains("hot.js:3"), "{report}");
}
