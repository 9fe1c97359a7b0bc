//! Every recording has each process's resident size over time, and its own peak.

use softstep_profile::file;

use crate::support::*;

/// What a C program has beside the memory that it asks for, with the agent, at most.
const OVERHEAD_MIB: f64 = 8.0;

/// Records `resident` with these steps, in which `@` is that program and `@static` a static build.
fn start(folder: &Folder, flags: &[&str], steps: &str) -> Running {
    let (dynamic, fixed) = (program("resident"), program_with("resident", "gcc -static"));
    let words = steps.split(' ').map(|word| match word {
        "@" => &dynamic,
        "@static" => &fixed,
        other => other,
    });
    folder.start_recording(Setup::Plain, flags, &Vec::from_iter(words))
}

fn is_about(bytes: f64, mib: f64) -> bool {
    (mib - 1.0..mib + OVERHEAD_MIB).contains(&(bytes / MIB))
}

/// Checks the peak of each process, in the order in which they began.
#[track_caller]
fn assert_peaks(folder: &Folder, expected_mib: &[f64]) {
    let profile = folder.profile();
    let peaks = profile.processes().iter().map(|it| it["peak_resident_bytes"].as_f64());
    let peaks = Vec::from_iter(peaks);
    let is_right = |(peak, &mib): (&Option<f64>, &f64)| peak.is_some_and(|it| is_about(it, mib));
    assert!(
        peaks.len() == expected_mib.len() && peaks.iter().zip(expected_mib).all(is_right),
        "{peaks:?} bytes are not {expected_mib:?} MiB"
    );
}

#[test]
fn a_peak_is_neither_a_parents_nor_a_childs() {
    for (steps, expected) in [
        ("@ hold:64 fork @ , spawn @ , spawn @ spike:16 ,", &[64.0, 0.0, 0.0, 16.0][..]),
        ("@ spawn @ spike:64 ,", &[0.0, 64.0]),
        ("@ spike:64 exec @", &[64.0]),
    ] {
        let folder = Folder::new();
        start(&folder, &[], steps).wait().success();
        assert_peaks(&folder, expected);
    }
}

#[test]
fn a_brief_process_that_is_killed_or_has_no_agent_has_its_peak() {
    let folder = Folder::new();
    start(&folder, &[], "@ fork @ spike:32 die , spawn @static spike:48 , spike:64 die").wait();
    assert_peaks(&folder, &[64.0, 32.0, 48.0]);
    assert!(folder.softstep(&["info"]).success().stdout.contains("peak RSS"));
}

#[test]
fn a_killed_process_is_not_given_the_peak_of_its_parent_or_its_child() {
    let folder = Folder::new();
    start(&folder, &[], "@ spawn @ spike:64 die , die").wait();
    let with_child = folder.profile().processes()[0].clone();
    start(&folder, &[], "@ hold:64 spawn @ die ,").wait().success();
    for small in [with_child, folder.profile().processes()[1].clone()] {
        assert!(
            small["peak_resident_bytes"].as_f64().is_none_or(|it| is_about(it, 0.0)),
            "{small}"
        );
    }
}

/// The sizes that a file holds so far.
fn sizes(folder: &Folder, name: &str) -> Vec<f64> {
    let mut reader = file::Reader::default();
    reader.add_bytes(&std::fs::read(folder.path(name)).unwrap_or_default());
    let profile = reader.finish().map(softstep_profile::Profile::from_stored);
    profile.iter().flat_map(|it| it.resident()).map(|size| size.bytes as f64).collect()
}

fn await_size(folder: &Folder, mib: f64) {
    wait_until(&format!("a size of {mib} MiB"), || {
        sizes(folder, "out.softstep").last().filter(|&&bytes| is_about(bytes, mib)).map(drop)
    });
}

#[test]
fn the_size_is_followed_with_either_engine_and_kept_by_merge() {
    let outside = satisfied(perf_events()).then_some(&["--engine", "outside"][..]);
    for flags in [&[][..]].into_iter().chain(outside) {
        let folder = Folder::new();
        let running = start(&folder, flags, "@ spike:96 hold:48 wait drop wait");
        for mib in [48.0, 0.0] {
            await_size(&folder, mib);
            folder.write("go-on", "");
        }
        running.wait().success();
        assert_peaks(&folder, &[96.0]);
        let recorded = sizes(&folder, "out.softstep");
        assert!(recorded.windows(2).all(|pair| pair[0] != pair[1]), "{recorded:?}");
        folder.softstep(&["merge", "-o", "merged.softstep", "out.softstep"]).success();
        assert_eq!(sizes(&folder, "merged.softstep"), recorded);
    }
}

#[test]
fn a_successor_goes_on_with_the_size_and_the_peak() {
    let folder = Folder::new();
    let running = start(&folder, &[], "@ hold:16 wait spike:96 hold:32 wait die");
    await_size(&folder, 16.0);
    send(running.pid(), rustix::process::Signal::KILL);
    folder.write("go-on", "");
    await_size(&folder, 48.0);
    folder.write("go-on", "");
    wait_until("the end", || (folder.profile().info["finished"] == true).then_some(()));
    assert_peaks(&folder, &[112.0]);
}
