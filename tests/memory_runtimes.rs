//! The objects of the JVM and of Ruby, under `record --memory`.

use std::os::unix::process::ExitStatusExt;

use rustix::process::Signal;

use crate::ruby::for_each_ruby;
use crate::support::java::*;
use crate::support::*;

/// The least amounts that are checked have an error of 2.6% at these intervals.
const FOR_JAVA: [&str; 3] = ["--memory", "--memory-interval", "32768"];
const FOR_RUBY: [&str; 3] = ["--memory", "--memory-interval", "16384"];
/// A small young generation keeps the garbage that awaits a collection small too.
pub const JVM_FLAGS: [&str; 2] = ["-Xmx512m", "-Xmn8m"];

/// Checks the four measures. Each row has a path, its objects' size, and the MiB that were allocated,
/// live at the end, and live at the peak.
#[track_caller]
fn assert_heap(folder: &Folder, rows: &[(&[&str], f64, [f64; 3])]) {
    for (measure, column) in [("allocated", 0), ("allocations", 0), ("live", 1), ("peak", 2)] {
        let mut profile = folder.measure(measure);
        // A collector's own tables lie under whatever has set it off.
        profile.stacks.retain(|(stack, _)| !stack.iter().any(|it| it == "(garbage collection)"));
        for &(path, size, mib) in rows {
            let unit = if measure == "allocations" { size } else { 1.0 };
            let found = profile.ms_under(path) * unit / MIB;
            let what = format!("{}\n{measure} in {path:?}", profile.overview());
            match mib[column] {
                0.0 => assert!(found < 0.05 * mib[0], "{what}: {found} MiB"),
                expected => assert_near(&what, found, expected, 15.0),
            }
        }
    }
}

#[track_caller]
fn assert_java_heap(folder: &Folder) {
    let path = |method| ["Heap.main", method, "Heap.chain", "new java.lang.Object[]"];
    assert_heap(
        folder,
        &[
            (&path("Heap.churn"), 256.0, [256.0, 0.0, 0.0]),
            (&path("Heap.leak"), 256.0, [48.0, 48.0, 48.0]),
            (&path("Heap.handOver"), 256.0, [48.0, 0.0, 0.0]),
            (&path("Heap.spike"), 256.0, [96.0, 0.0, 96.0]),
        ],
    );
    // The JVM takes a few tiny blocks as it links this method. A sample of one stands for over a
    // thousand allocations, beside 4,096 buffers, so only the bytes are known.
    for measure in ["allocated", "live", "peak"] {
        let path = ["Heap.direct", "jdk.internal.misc.Unsafe.allocateMemory0"];
        assert_near(measure, folder.measure(measure).ms_under(&path) / MIB, 64.0, 15.0);
    }
    folder.measure("allocated").assert_stacks_are_whole();
    assert_eq!(unseen(folder), [""; 0]);
}

/// The heaps that the profile says it lacks.
fn unseen(folder: &Folder) -> Vec<String> {
    let stored = softstep_profile::file::read(&folder.read("out.softstep")).unwrap();
    let events = stored.recordings.iter().flat_map(|recording| &recording.events);
    let heaps = events.filter_map(|event| match event {
        softstep_profile::file::event::Event::UnseenHeap { heap, .. } => {
            Some(heap.word().to_owned())
        }
        _ => None,
    });
    heaps.collect()
}

fn words(command: &[String]) -> Vec<&str> {
    command.iter().map(String::as_str).collect()
}

#[test]
fn java_objects_have_their_known_sizes_and_lives() {
    for home in sized(vec![11, 25], vec![11, 17, 21, 25]).into_iter().filter_map(jdk) {
        let (folder, command) = (Folder::new(), java_class(&home, &JVM_FLAGS, "Heap", &[]));
        let run =
            folder.record(&[&FOR_JAVA[..], &["--quiet"]].concat(), &words(&command)).success();
        assert_eq!((&*run.stdout, &*run.stderr), ("", ""), "{home}");
        assert_java_heap(&folder);
    }
}

#[test]
fn a_jvm_that_is_killed_without_perf_events_leaves_what_it_held() {
    let Some(home) = jdk(21) else { return };
    let (folder, command) = (Folder::new(), java_class(&home, &JVM_FLAGS, "Heap", &["wait"]));
    let command = [&["sh", "-c", "echo pid $$; exec \"$@\"", "sh"][..], &words(&command)].concat();
    let running = folder.start_recording(Setup::PerfRefused(1), &FOR_JAVA, &command);
    running.await_line("waiting");
    // The JVM reports frees from a thread of its own, and does nothing else from here on.
    wait_until("the frees", || {
        let has_spike = folder.measure("allocated").ms_under(&["Heap.spike"]) > 80.0 * MIB;
        (has_spike && folder.measure("live").ms_under(&["Heap.spike"]) < MIB).then_some(())
    });
    send(running.program_pid(), Signal::KILL);
    assert_eq!(running.wait().status.signal(), Some(9));
    assert_java_heap(&folder);
}

#[test]
fn an_embedded_jvms_objects_are_sampled_too() {
    need!(installed(DEBIAN));
    let host = java::host();
    let (folder, class_path) = (Folder::new(), format!("-Djava.class.path={}", classes()));
    folder.record(&FOR_JAVA, &[&[&host, "Heap", &class_path][..], &JVM_FLAGS].concat()).success();
    assert_java_heap(&folder);
}

#[test]
fn the_heap_of_java_8_is_named_as_unseen() {
    let Some(home) = jdk(8) else { return };
    let folder = Folder::new();
    folder.record(&["--memory"], &[&format!("{home}/bin/java"), "-version"]).success();
    assert_eq!(unseen(&folder), ["java"]);
}

#[test]
fn ruby_objects_have_their_known_sizes_and_lives_through_compaction_a_fork_and_a_kill() {
    for_each_ruby(|ruby| {
        let (folder, script) = (Folder::new(), format!("{SOURCES}/programs/ruby/heap.rb"));
        let setup = if ruby[1] == "--yjit" { Setup::Plain } else { Setup::PerfRefused(1) };
        let run = folder.start_recording(setup, &FOR_RUBY, &[ruby, &[&script]].concat()).wait();
        assert_eq!(run.status.signal(), Some(9), "{}", run.stderr);
        assert_heap(
            &folder,
            &[
                (&["<main>", "Object#churn"], 40.0, [64.0, 0.0, 0.0]),
                (&["<main>", "Object#spike"], 40.0, [48.0, 0.0, 48.0]),
                (&["<main>", "Object#leak"], 40.0, [24.0, 24.0, 24.0]),
                (&["<main>", "Object#hand_over"], 40.0, [24.0, 0.0, 24.0]),
                (&["<main>", "Object#leak_in_child"], 40.0, [24.0, 24.0, 0.0]),
            ],
        );
        let strings = folder.measure("live").ms_under(&["Object#strings", "String#*"]);
        assert_near("strings", strings / MIB, 23.4, 15.0);
        assert_eq!(unseen(&folder), [""; 0]);
    });
}

#[test]
fn a_ractor_ends_the_sampling_of_objects_and_leaves_no_false_leak() {
    let source = "def early = Array.new(500_000) { Object.new }
        early
        done = Array.new(2) { Class.new(Ractor).new { 500_000.times { Object.new } } }
        done.each { _1.respond_to?(:value) ? _1.value : _1.take }";
    for_each_ruby(|ruby| {
        let folder = Folder::new();
        folder.record(&FOR_RUBY, &[ruby, &["-e", source]].concat()).success();
        // The objects take 19 MiB, and their array 4.
        assert!(folder.measure("allocated").ms_under(&["Object#early"]) > 19.0 * MIB);
        assert!(folder.measure("live").ms_under(&["Object#early"]) < 8.0 * MIB);
        assert_eq!(unseen(&folder), ["ruby"]);
    });
}
