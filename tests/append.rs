//! Many recordings in one file.

use rustix::process::Signal;

use crate::support::*;

#[test]
fn six_recorders_append_at_once_and_a_seventh_is_killed() {
    let (folder, work) = (Folder::new(), program("work"));
    let start = |steps: &[&str]| {
        folder.start_recording(Setup::Plain, &["--append"], &[&[&*work], steps].concat())
    };
    let doomed = start(&["wander:100", "pid", "wander:60000"]);
    let six = [(); 6].map(|()| start(&["alpha:300"]));
    let pid = doomed.program_pid();
    send(doomed.pid(), Signal::KILL);
    send(pid, Signal::KILL);
    for recording in six {
        recording.wait().success();
    }
    let profile = folder.profile();
    profile.overrun.assert_ms("the sum", profile.ms_under(&["main", "alpha"]), 1800.0, 5.0);
    assert_eq!(profile.processes().len(), 7);
}

#[test]
fn a_write_torn_at_any_point_harms_no_other_recording() {
    let (folder, work) = (Folder::new(), program("work"));
    folder.record(&[], &[&work, "alpha:200"]).success();
    let (whole, alpha_ms) =
        (folder.read("out.softstep").len(), folder.profile().ms_under(&["alpha"]));
    folder.record(&["--append"], &[&work, "clock:50"]).success();
    let both = folder.read("out.softstep");
    for cut in [whole + 1, whole + 13, whole.midpoint(both.len()), both.len() - 1] {
        folder.write("out.softstep", &both[..cut]);
        folder.record(&["--append"], &[&work, "beta:300"]).success();
        assert_eq!(folder.read("out.softstep")[..whole], both[..whole]);
        let profile = folder.profile();
        assert_near("the earlier recording", profile.ms_under(&["alpha"]), alpha_ms, 2.0);
        profile.assert_ms(&["beta"], 300.0);
    }
}

#[test]
fn a_file_that_is_no_profile_is_not_appended_to() {
    let folder = Folder::new();
    folder.write("out.softstep", "precious notes, of some length\n");
    assert_eq!(folder.record(&["--append"], &["true"]).status.code(), Some(125));
    assert_eq!(folder.read("out.softstep"), b"precious notes, of some length\n");
}

#[test]
fn merge_adds_up_even_into_one_of_its_inputs() {
    let (folder, work) = (Folder::new(), program("work"));
    folder.record(&["-o", "a"], &[&work, "alpha:100"]).success();
    folder.record(&["-o", "b"], &[&work, "beta:100"]).success();
    let sampled_ms = |file| Profile::read(&folder, file).figure_ms("sampled_ns");
    let sum = sampled_ms("a") + sampled_ms("b");
    for output in ["both", "a"] {
        folder.softstep(&["merge", "a", "b", "-o", output]).success();
        assert_near(output, sampled_ms(output), sum, 0.001);
    }
}

#[test]
fn a_file_of_version_1_is_appended_to_and_left_as_it_was() {
    let (folder, old) =
        (Folder::new(), include_bytes!("../crates/profile/tests/version-1.softstep"));
    folder.write("out.softstep", old);
    folder.record(&["--append"], &[&program("work"), "alpha:300"]).success();
    assert!(folder.read("out.softstep").starts_with(old));
    let profile = folder.profile();
    profile.assert_ms(&["main", "alpha"], 300.0);
    let of_old = Profile::filtered(&folder, "out.softstep", &["--process", "burn"]);
    assert_eq!(of_old.ms_where(|stack| stack.last().unwrap() == "burn"), 59.0);
}
