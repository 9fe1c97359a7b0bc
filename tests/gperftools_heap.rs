//! The stand-in for gperftools' heap profiler, read by its real readers.

use crate::support::*;

const REAL: &str = "/usr/lib/x86_64-linux-gnu/libtcmalloc.so.4";

fn run(folder: &Folder, preload: &str, variable: &str, arguments: &[&str]) -> Finished {
    let words =
        ["env", &format!("LD_PRELOAD={preload}"), variable, &program("memory/heap_profiler")];
    folder.run(&[&words, arguments].concat()).success()
}

/// The MiB in use under `kept` and allocated under `dropped`, by softstep's own reader.
fn figures(folder: &Folder, file: &str) -> [f64; 2] {
    [("inuse_space", "kept"), ("alloc_space", "dropped")].map(|(measure, function)| {
        (Profile::of_measure(folder, file, measure).ms_under(&[function]) / MIB).round()
    })
}

#[test]
fn the_variable_gives_numbered_files_like_those_of_the_real_library() {
    need!(installed(REAL), installed("google-pprof"), installed("go"));
    let folder = Folder::new();
    assert_eq!(run(&folder, &library("gperftools"), "HEAPPROFILE=own", &[]).stderr, "");
    let files = folder.files("own");
    assert_eq!(files[..3], ["own.0001.heap", "own.0002.heap", "own.0003.heap"]);
    assert!(files.len() == 4 && files[3].starts_with("own_") && files[3].ends_with(".0001.heap"));
    let found = Vec::from_iter(files.iter().map(|file| figures(&folder, file)));
    assert_eq!(found, [[104.0, 40.0], [208.0, 40.0], [240.0, 40.0], [32.0, 0.0]]);

    run(&folder, REAL, "HEAPPROFILE=real", &[]);
    assert_eq!(figures(&folder, folder.files("real.").last().unwrap()), found[2]);

    let binary = program("memory/heap_profiler");
    let readers = [&["google-pprof", "--text"][..], &["go", "tool", "pprof", "-top", "-unit=MB"]];
    for (reader, (flag, function, mib)) in readers
        .into_iter()
        .zip([("--inuse_space", "kept", "240"), ("--alloc_space", "dropped", "40")])
    {
        let text = folder.run(&[reader, &[flag, &binary, &files[2]]].concat()).success().stdout;
        let row = text.lines().find(|line| line.contains(&format!(" {function}")));
        assert!(row.is_some_and(|row| row.trim_start().starts_with(mib)), "{text}");
    }
}

#[test]
fn the_functions_start_dump_and_stop_also_beside_tcmalloc() {
    need!(installed(REAL));
    for preload in [library("gperftools"), format!("{}:{REAL}", library("gperftools"))] {
        let folder = Folder::new();
        folder.write("text", run(&folder, &preload, "A=1", &["heap"]).stdout);
        assert_eq!(folder.files("heap"), ["heap.0001.heap"]);
        assert_eq!(
            [figures(&folder, "heap.0001.heap"), figures(&folder, "text")],
            [[80.0, 40.0], [96.0, 40.0]]
        );
    }
}
