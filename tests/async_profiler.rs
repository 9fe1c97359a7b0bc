//! The stand-in for async-profiler: its options, its Java API, and a start after the launch.

use std::fs;

use crate::support::java::*;
use crate::support::*;

fn with_agent(folder: &Folder, home: &str, options: &str, steps: &[&str]) -> Finished {
    folder.run(&java(
        home,
        &[&format!("-agentpath:{}={options}", library("async-profiler"))],
        steps,
    ))
}

fn collapsed(folder: &Folder, file: &str) -> Profile {
    Profile {
        stacks: Profile::parse_folded(&String::from_utf8(folder.read(file)).unwrap()),
        info: Default::default(),
    }
}

#[test]
fn the_drop_in_writes_each_output() {
    need!(installed(DEBIAN));
    let (folder, jdks) = (Folder::new(), jdks());
    let mut homes = jdks.iter().cycle();
    let mut run = |options: &str, step| {
        let run = with_agent(&folder, homes.next().unwrap(), &format!("start,{options}"), &[step])
            .success();
        assert_eq!(run.stderr, "");
        run.stdout
    };
    run("event=cpu,file=a.collapsed", "thread:1000");
    let profile = collapsed(&folder, "a.collapsed");
    profile.assert_ms(&["java/lang/Thread.run", "Work.inThread"], 100.0);
    assert_eq!(profile.ms_under(&["start_thread", "Work.inThread"]), 0.0);

    run(
        "event=itimer,interval=2ms,collapsed,file=b,threads,total,simple,sig,ann,include=*inThread*",
        "thread:500",
    );
    let profile = collapsed(&folder, "b");
    assert_near("nanoseconds", profile.ms_where(|_| true), 500e6, 10.0);
    assert!(
        profile
            .stacks
            .iter()
            .all(|(stack, _)| stack[0].starts_with("[a worker with a long name tid=")
                && stack[1].starts_with("Thread.run()V_["))
    );

    run(
        "event=wall,interval=5ms,file=c.folded,jstackdepth=2,dot,cstack=no,exclude=*Reference*",
        "park:500",
    );
    let parked =
        ["java.util.concurrent.locks.LockSupport.parkNanos", "jdk.internal.misc.Unsafe.park"];
    let profile = collapsed(&folder, "c.folded");
    assert!(profile.ms_where(|stack| stack == parked) > 90.0);
    assert_eq!(
        profile.ms_where(|stack| stack.iter().any(|frame| frame.contains("Reference"))),
        0.0
    );

    run("event=ctimer,file=d.html,title=<Mine>", "main:300");
    let page = String::from_utf8(folder.read("d.html")).unwrap();
    assert!(
        page.contains("Work.inlinedCallee")
            && page.contains("&lt;Mine")
            && !page.contains("<Mine>")
    );

    run("file=e.jfr", "main:1200");
    assert_near("events", jfr_events(&folder, DEBIAN, "e.jfr", "Work.inMain(int)"), 120.0, 10.0);

    let text = run("flat=1", "main:300");
    assert!(
        text.starts_with("--- Execution profile ---") && text.ends_with("  Work.inlinedCallee\n"),
        "{text}"
    );
}

#[test]
fn the_drop_in_loops_until_its_timeout_into_files_named_by_a_pattern() {
    need!(installed(DEBIAN));
    let folder = Folder::new();
    with_agent(
        &folder,
        DEBIAN,
        "start,event=wall,loop=1,timeout=2s,file=%n{5}-%p-%t%{NO_SUCH}.folded",
        &["sleep:3000"],
    )
    .success();
    let mut files = Vec::from_iter(
        fs::read_dir(folder.path(""))
            .unwrap()
            .map(|entry| entry.unwrap().file_name().into_string().unwrap()),
    );
    files.sort();
    assert_eq!(
        Vec::from_iter(files.iter().map(|file| (&file[..2], file.split('-').count()))),
        [("0-", 4), ("1-", 4)]
    );
    assert_near(
        "the second second",
        collapsed(&folder, &files[1]).ms_under(&["Work.main"]),
        20.0,
        25.0,
    );
}

#[test]
fn the_drop_in_refuses_by_name_what_it_cannot_do() {
    need!(installed(DEBIAN));
    for (options, name) in [
        ("start,event=alloc", "event=alloc"),
        ("start,lock=1ms", "lock=1ms"),
        ("start,file=missing/a.html", "missing/a.html"),
    ] {
        let run = with_agent(&Folder::new(), DEBIAN, options, &["say"]);
        assert!(
            !run.status.success() && run.stderr.contains(name) && !run.stdout.contains("ready"),
            "{run:?}"
        );
    }
}
