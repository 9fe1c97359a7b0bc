//! When room runs out, samples are dropped, counted and reported, and the program never notices.

use std::thread;
use std::time::Duration;

use rustix::process::Signal;

use crate::support::*;

#[track_caller]
fn assert_unharmed_and_told(run: &Finished) {
    assert_eq!((run.status.code(), &*run.stdout), (Some(7), "done\n"), "{}", run.stderr);
    let mut warnings = run.stderr.lines().filter(|line| line.starts_with("warning:"));
    assert!(warnings.any(|line| line.contains("dropped")), "{}", run.stderr);
}

#[test]
fn a_full_spool() {
    let folder = Folder::new();
    let command =
        [&program("work"), "touch:started", "await:go", "wander:2000", "say:done", "exit:7"];
    let recording = folder.start_recording(Setup::Plain, &["--spool-size", "1048576"], &command);
    folder.await_file("started");
    send(recording.pid(), Signal::STOP);
    folder.write("go", "");
    recording.await_line("done");
    send(recording.pid(), Signal::CONT);
    assert_unharmed_and_told(&recording.wait());
    let profile = folder.profile();
    assert!(profile.figure_ms("dropped_ns") > 0.0 && profile.ms_under(&["main", "wander"]) > 0.0);
    let accounted = profile.figure_ms("sampled_ns") + profile.figure_ms("dropped_ns");
    profile.overrun.assert_ms("kept and dropped", accounted, 2000.0, 10.0);
}

#[test]
fn a_file_size_limit() {
    let (folder, work) = (Folder::new(), program("work"));
    // The limit also bounds the spool, so the file must be near it before anything is dropped there.
    folder.record(&[], &[&work, "wander:2000"]).success();
    let before_ms = folder.profile().figure_ms("sampled_ns");
    let bytes = folder.path("out.softstep").metadata().unwrap().len();
    let limit = format!("--fsize={}", bytes + 32_768);
    let record = ["prlimit", &limit, SOFTSTEP, "record", "--append", "--"];
    let run = folder.run(&[&record[..], &[&work, "wander:2500", "say:done", "exit:7"]].concat());
    assert_unharmed_and_told(&run);
    assert!(run.stderr.contains("cannot write all of out.softstep"), "{}", run.stderr);
    assert!(folder.profile().figure_ms("sampled_ns") > before_ms);
}

/// Runs a script with a small file system of its own at `disk`.
fn with_small_disk(folder: &Folder, script: &str) -> Finished {
    let script = format!("mkdir disk && mount -t tmpfs -o size=128k none disk && {script}");
    // Root stays itself, and so keeps its own folders.
    let user = if is_root().is_ok() { "--mount" } else { "--map-current-user" };
    folder.run(&["unshare", user, "--keep-caps", "--mount", "sh", "-c", &script])
}

#[test]
fn a_disk_that_fills_up() {
    need!(mount_namespaces());
    let folder = Folder::new();
    let record = format!(
        "{SOFTSTEP} record -o disk/out -- {} alpha:200 wander:4000 say:done exit:7",
        program("work")
    );
    let run = with_small_disk(
        &folder,
        &format!("{record}; status=$?; cp disk/out out.softstep; exit $status"),
    );
    assert_unharmed_and_told(&run);
    assert!(folder.profile().figure_ms("sampled_ns") > 0.0);
}

#[test]
fn no_room_in_shared_memory() {
    need!(mount_namespaces());
    let folder = Folder::new();
    let record = format!("{SOFTSTEP} record -- {} alpha:400", program("work"));
    with_small_disk(&folder, &format!("mount --bind disk /dev/shm && {record}")).success();
    folder.profile().assert_ms(&["main", "alpha"], 400.0);
}

#[test]
fn memory_is_flat_under_a_busy_forking_server() {
    let folder = Folder::new();
    let recording = folder.start_recording(Setup::Plain, &[], &[&program("forking_server")]);
    let server = recording.program_pid();
    let gauges = [(recording.pid(), "RssAnon"), (server, "RssAnon"), (server, "VmSize")];
    let peaks_over = |seconds: u32| {
        (0..seconds * 10).fold([0.0; 3], |peaks, _| {
            thread::sleep(Duration::from_millis(100));
            std::array::from_fn(|i| status_kib(gauges[i].0, gauges[i].1).max(peaks[i]))
        })
    };
    let (early, late) = (peaks_over(sized(4, 120)), peaks_over(sized(4, 480)));
    folder.write("stop", "");
    recording.wait().success();
    for ((gauge, early), late) in gauges.iter().zip(early).zip(late) {
        assert!(late <= early + 2048.0, "{gauge:?} grew from {early} to {late} KiB");
    }
    assert_eq!(folder.profile().figure_ms("dropped_ns"), 0.0);
}
