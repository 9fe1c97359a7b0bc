use std::time::Duration;

use softstep_symbols::{Binary, Identity};

use crate::support::*;

const BUILD_IDS: [&str; 2] = ["-Wl,--build-id", "-Wl,--build-id=none"];

/// `app`, an address in it, and `other`, which has another name there.
fn two_builds(flag: &str) -> (Build, u64) {
    let build = Build::new(&format!(
        "gcc -O2 -g {flag} $S/sample.c -o app; gcc -O2 -g {flag} -Dhidden=an_impostor $S/sample.c -o other"
    ));
    let address = call_to(&build.path("app"), "<rand");
    (build, address)
}

fn assert_refused(binary: &Binary, address: u64, reason: &str) {
    let named = name(binary, &[address]);
    assert_eq!(names(&named.frames[0]), [format!("app+{address:#x}")]);
    assert!(named.advice.as_ref().unwrap().contains(reason), "{named:?}");
}

#[test]
fn a_file_deleted_or_renamed_over_after_opening_keeps_its_names() {
    for flag in BUILD_IDS {
        let (build, address) = two_builds(flag);
        let binary = build.open();
        build.run("mv other app; rm app");
        assert_call_to_rand(&name(&binary, &[address]).frames[0]);
    }
}

#[test]
fn a_file_overwritten_or_truncated_after_opening_lends_no_names() {
    for flag in BUILD_IDS {
        for change in ["cat other > app", "truncate -s 100 app"] {
            let (build, address) = two_builds(flag);
            let binary = build.open();
            build.run(change);
            assert_refused(&binary, address, "rebuilt");
        }
    }
}

#[test]
fn a_file_replaced_before_opening_lends_no_names() {
    for flag in BUILD_IDS {
        let (build, address) = two_builds(flag);
        let ran = identity(&build.path("app"));
        // File times advance only with the kernel's tick.
        std::thread::sleep(Duration::from_millis(30));
        build.run("mv other app");
        let binary = Binary::open(&ran, None);
        assert!(binary.file().is_none());
        assert_refused(&binary, address, "rebuilt");
    }
}

#[test]
fn a_missing_file_a_fifo_and_a_folder_are_gone() {
    let (build, address) = two_builds(BUILD_IDS[0]);
    let ran = identity(&build.path("app"));
    for change in ["rm app", "mkfifo app", "rm app; mkdir app"] {
        build.run(change);
        assert_refused(&Binary::open(&ran, None), address, "gone");
    }
}

#[test]
fn a_path_is_looked_up_under_the_program_s_root() {
    let (build, address) = two_builds(BUILD_IDS[0]);
    let inside = Identity { path: "/app".into(), ..identity(&build.path("app")) };
    let binary = Binary::open(&inside, Some(&build.path("")));
    assert_call_to_rand(&name(&binary, &[address]).frames[0]);
}
