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
fn a_rebuilt_binary_never_lends_its_names() {
    for flag in ["-Wl,--build-id", "-Wl,--build-id=none"] {
        let old = program_with("work", &format!("gcc {flag}"));
        let new = program_with("work", &format!("gcc {flag} -Dalpha=impostor"));
        let folder = Folder::new();
        let script = format!("cp {old} app; ./app alpha:400; cat {new} > app");
        let profile = folder.profile_of(Setup::Plain, &["sh", "-c", &script]);
        assert_eq!(profile.ms_under(&["impostor"]), 0.0);
        assert_near("the time", profile.ms_where(|_| true), 400.0, 15.0);
        let told = folder.softstep(&["info"]).success();
        assert!(
            profile.ms_under(&["alpha"]) > 360.0
                || (told.stdout + &told.stderr).contains("rebuilt")
        );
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
