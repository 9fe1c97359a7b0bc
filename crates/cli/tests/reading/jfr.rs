//! Flight Recorder files, as the JDK reads and writes them.

use std::collections::BTreeMap;
use std::process::Command;

use serde_json::Value;

use crate::support::*;

/// The fields of each event of these types, as the JDK reads them.
fn jdk_s_events(scratch: &Scratch, file: &str, types: &str) -> Vec<Value> {
    let flags = ["print", "--json", "--stack-depth", "1", "--events", types, file];
    let mut json: Value =
        serde_json::from_str(&scratch.run(Command::new("jfr").args(flags)).text()).unwrap();
    let events = json["recording"]["events"].as_array_mut().unwrap();
    events.iter_mut().map(|event| event["values"].take()).collect()
}

#[test]
fn an_export_has_the_states_and_settings_by_which_its_readers_tell_cpu_from_wall_time() {
    if lacks(&["jfr"]) {
        return;
    }
    let scratch = Scratch::new();
    let cpu = [("STATE_DEFAULT", 70), ("event=cpu", 1), ("interval=1000000", 1)];
    let wall = [
        ("STATE_RUNNABLE", 750),
        ("STATE_SLEEPING", 1150),
        ("event=wall", 1),
        ("interval=1000000", 1),
        ("wall=1000000", 1),
    ];
    for (file, wanted) in [("hostile", &cpu[..]), ("shop", &wall)] {
        scratch.softstep(&format!("export {file} -o out.jfr")).text();
        let mut found = BTreeMap::new();
        for event in jdk_s_events(&scratch, "out.jfr", "ExecutionSample,ActiveSetting") {
            let words = ["state", "name", "value"].into_iter().filter_map(|it| event[it].as_str());
            *found.entry(Vec::from_iter(words).join("=")).or_default() += 1;
        }
        assert_eq!(Vec::from_iter(found.iter().map(|(key, &count)| (&**key, count))), wanted);
    }
}

#[test]
fn each_jdk_s_recording_has_the_samples_that_the_jdk_prints() {
    if lacks(&["java", "javac", "jfr"]) {
        return;
    }
    let scratch = Scratch::new();
    scratch.write("Spin.java", include_str!("programs/Spin.java"));
    scratch.run(Command::new("javac").arg("Spin.java")).text();
    let newest = "target/peers/jdk25/lib/jvm/bin/java";
    for java in
        ["java".into()].into_iter().chain((!lacks(&[newest])).then(|| in_repository(newest)))
    {
        scratch.run(Command::new(java).arg("Spin")).text();
        let events = jdk_s_events(&scratch, "jdk.jfr", "ExecutionSample");
        let in_spin = |event: &&Value| event["stackTrace"]["frames"][0]["method"]["name"] == "spin";
        let (all, own) = (events.len(), events.iter().filter(in_spin).count());
        let total = format!("Total: {}.0 ms of CPU time", 10 * all);
        assert_has_rows(&scratch.softstep("report jdk.jfr").rows(), &[&total]);
        let stacks = scratch.softstep("export jdk.jfr -f folded --thread spinner?ä").rows();
        assert_has_rows(&stacks, &[&format!("Spin.main;Spin.spin {own}")]);
    }
}
