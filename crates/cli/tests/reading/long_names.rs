//! Long names lose their middle, and can still be typed back.

use std::process::Command;

use softstep_profile::file::event::{Ending, Mode};

use crate::script::Script;
use crate::support::*;

#[test]
fn a_long_name_keeps_its_class_its_method_and_its_line() {
    let name = format!("com.{}Attr.visitApply", "package.".repeat(30));
    let path = format!("/{}Attr.java", "folder/".repeat(30));
    let mut script = Script::new("javac", Mode::Cpu);
    script.process(1, 0, "javac", (0, 10), Ending::Exited(0));
    script.run(1, (0, 10), &format!("main;{name}|{path}|7"), &[]);
    let scratch = Scratch::new();
    scratch.write("out.softstep", script.finish());
    scratch.write("other", "main 10\n");
    for (command, end) in [
        ("report", "Attr.visitApply"),
        ("report --tree", "Attr.visitApply"),
        ("report --by line", "/Attr.java:7"),
        ("diff other out.softstep", "Attr.visitApply"),
    ] {
        let text = scratch.softstep(command).text();
        let row = text.lines().find(|line| line.contains("Attr.visitApply")).expect(&text);
        assert!(row.chars().count() <= 200 && row.contains(" com.") && row.ends_with(end), "{row}");
    }

    let rows = scratch.softstep("report").rows();
    let short = rows[3].rsplit(' ').next().unwrap();
    assert!(short.contains('…'), "{short}");
    let json = scratch.run(Command::new(SOFTSTEP).args(["report", "--json", "--callers", short]));
    assert!(json.text().contains(&name));
}
