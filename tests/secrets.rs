//! Credentials in command lines are masked before they are stored, whoever reads the command line.

use std::fs;

use rustix::process::Signal;

use crate::support::*;

const SECRET: &str = "FAKEPW";

/// Every command line in a profile.
fn commands(folder: &Folder, file: &str) -> String {
    folder.softstep(&["info", file, "--json"]).success().stdout
}

#[track_caller]
fn assert_masked(text: &str, kept: &[&str]) {
    assert!(!text.contains(SECRET) && kept.iter().all(|it| text.contains(it)), "{text}");
}

#[test]
fn every_descendant_s_credentials_are_masked_unless_asked_otherwise() {
    let folder = Folder::new();
    let lonely = program_with("work", "gcc -static");
    let script = format!(
        "/bin/true -H \"Authorization: Bearer FAKEPW\" everyday; {lonely} alpha:50 say:--token=FAKEPW"
    );
    let record = |flags: &[&str]| {
        let run = folder.record(flags, &["env", "DB_PASSWORD=FAKEPW", "sh", "-c", &script]);
        run.success().stderr + &commands(&folder, "out.softstep")
    };
    let kept = ["\"Authorization: ***\"", "\"everyday\"", "DB_PASSWORD=***", "\"say:--token=***\""];
    assert_masked(&record(&["--engine", "agent"]), &kept);
    assert_masked(&record(&[]), &kept);
    assert!(record(&["--arguments", "full"]).contains("\"Authorization: Bearer FAKEPW\""));
    let bare = record(&["--arguments", "none"]);
    assert_masked(&bare, &["\"/bin/true\""]);
    assert!(!bare.contains("everyday") && !bare.contains("alpha:50"), "{bare}");
}

#[test]
fn they_are_masked_from_outside_too() {
    need!(perf_events());
    let (folder, work) = (Folder::new(), program("work"));
    let command = [&work, "say:db://bob:FAKEPW@host", "say:ready", "await:never"];
    let target = folder.start(&command);
    target.await_line("ready");
    folder
        .softstep(&["record", "--pid", &target.pid().to_string(), "--duration", "100ms"])
        .success();
    assert_masked(&commands(&folder, "out.softstep"), &["bob:***@host"]);
    let script = format!("{work} say:--token=FAKEPW alpha:200; :");
    folder.record(&["--engine", "outside"], &["sh", "-c", &script]).success();
    assert_masked(&commands(&folder, "out.softstep"), &["\"say:--token=***\""]);
}

#[test]
fn the_spool_of_a_killed_recorder_holds_none_and_its_recovery_keeps_to_the_option() {
    for (keep, is_everyday_kept) in [("masked", true), ("none", false)] {
        let folder = Folder::new();
        let script = "echo ready; while [ ! -e go ]; do sleep 0.01; done; \
                      /bin/true --password FAKEPW everyday; cp $SOFTSTEP_SPOOL copy; echo done";
        folder.write("script", script);
        let recording =
            folder.start_recording(Setup::Plain, &["--arguments", keep], &["sh", "script"]);
        recording.await_line("ready");
        wait_until("the first block", || (!folder.read("out.softstep").is_empty()).then_some(()));
        send(recording.pid(), Signal::KILL);
        recording.wait();
        folder.write("go", "");
        recording.await_line("done");
        let spool = fs::read(folder.path("copy")).unwrap();
        let holds = |text: &str| spool.windows(text.len()).any(|bytes| bytes == text.as_bytes());
        assert!(holds("/bin/true") && !holds(SECRET));
        let recovered = wait_until("the recovery", || {
            Some(commands(&folder, "out.softstep")).filter(|text| text.contains("\"cp\""))
        });
        assert_masked(&recovered, &["/bin/true"]);
        assert_eq!(recovered.contains("\"everyday\""), is_everyday_kept, "{recovered}");
    }
}
