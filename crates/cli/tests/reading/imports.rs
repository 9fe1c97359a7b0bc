use std::process::Command;

use serde_json::Value;

use crate::support::*;

/// The nanoseconds in `go tool pprof -top`: the total, and each function's self and total time.
pub fn go_s_top(scratch: &Scratch, file: &str) -> (u64, Vec<(String, u64, u64)>) {
    let flags = ["tool", "pprof", "-top", "-unit=ns", "-nodefraction=0", "-symbolize=none", file];
    let top = scratch.run(Command::new("go").args(flags)).rows();
    let ns = |word: &str| word.trim_end_matches("ns").parse::<u64>().unwrap();
    let total = top.iter().find_map(|row| row.strip_suffix(" total")?.rsplit(' ').next()).unwrap();
    let rows = top.iter().skip_while(|row| !row.starts_with("flat")).skip(1).map(|row| {
        let cells = Vec::from_iter(row.splitn(6, ' '));
        (cells[5].trim_end_matches(" (inline)").into(), ns(cells[0]), ns(cells[3]))
    });
    (ns(total), rows.collect())
}

/// Checks that `report` on one file has every figure that Go's pprof finds in another.
pub fn assert_agrees_with_go(scratch: &Scratch, ours: &str, theirs: &str) {
    let (total_ns, functions) = go_s_top(scratch, theirs);
    let info = scratch.softstep(&format!("info {ours} --json")).text();
    assert_eq!(serde_json::from_str::<Value>(&info).unwrap()["sampled_ns"], total_ns);
    let report = scratch.softstep(&format!("report {ours} --by function -n 0")).rows();
    assert!(functions.len() > 1);
    for (name, self_ns, with_callees_ns) in functions {
        let [own, all] = [self_ns, with_callees_ns].map(|ns| {
            format!("{:.1} ms {:.1}%", ns as f64 / 1e6, 100.0 * ns as f64 / total_ns as f64)
        });
        let name = name.trim_end_matches(" (partial-inline)");
        assert_has_rows(&report, &[&format!("{own} {all} {name}")]);
    }
}

#[test]
fn profiles_from_go_s_runtime_read_as_in_go_s_pprof() {
    if lacks(&["go"]) {
        return;
    }
    let scratch = Scratch::new();
    scratch.write("main.go", include_str!("programs/profiles.go"));
    scratch.run(Command::new("go").args(["run", "main.go"])).text();
    for file in ["cpu.pb.gz", "block.pb.gz"] {
        assert_agrees_with_go(&scratch, file, file);
    }
    for (file, measure) in
        [("heap", "alloc_space"), ("heap", "alloc_objects"), ("block", "contentions")]
    {
        let (file, index) = (format!("{file}.pb.gz"), format!("-sample_index={measure}"));
        let flags = ["tool", "pprof", "-top", "-unit=B", "-symbolize=none", &index, &file];
        let top = scratch.run(Command::new("go").args(flags)).text();
        let total = top.split_once(" total").unwrap().0.rsplit(' ').next().unwrap();
        let info = scratch.softstep(&format!("info {file} --json --measure {measure}")).text();
        let info: Value = serde_json::from_str(&info).unwrap();
        assert_eq!(info["sampled"].as_f64(), total.trim_end_matches('B').parse().ok(), "{top}");
    }
    let labelled = scratch.softstep("export cpu.pb.gz -f folded --label route=/cart").text();
    assert!(labelled.contains("main.spin"), "{labelled}");

    let plain = Command::new("gzip").arg("-dc").arg(scratch.path("cpu.pb.gz")).output().unwrap();
    let piped = scratch.feed(Command::new(SOFTSTEP).args(["report", "-"]), &plain.stdout);
    assert_eq!(piped.text(), scratch.softstep("report cpu.pb.gz").text());
    for (file, total) in
        [("block", "ms of delay"), ("goroutine", " goroutine"), ("heap", "B of inuse_space")]
    {
        let report = scratch.softstep(&format!("report {file}.pb.gz")).text();
        assert!(report.lines().next().unwrap().ends_with(total), "{report}");
        assert_eq!(report.contains(" ms"), file == "block", "{report}");
        scratch.softstep(&format!("export {file}.pb.gz -o copy.pb.gz")).text();
        let totals = [file, "copy"].map(|name| {
            let flags = ["tool", "pprof", "-top", "-symbolize=none", &format!("{name}.pb.gz")];
            let top = scratch.run(Command::new("go").args(flags)).rows();
            Vec::from_iter(
                top.into_iter().filter(|row| row.starts_with("Type") || row.ends_with("total")),
            )
        });
        assert!(totals[0].len() == 2 && totals[0] == totals[1], "{totals:?}");
        scratch.softstep(&format!("export {file}.pb.gz -f firefox")).fails_with("only CPU or wall");
        scratch
            .softstep(&format!("merge -o all cpu.pb.gz {file}.pb.gz"))
            .fails_with("cannot be added");
    }
}

#[test]
fn node_s_profile_has_the_time_of_its_samples() {
    if lacks(&["node"]) {
        return;
    }
    let scratch = Scratch::new();
    let spin = "for (const end = Date.now() + 200; Date.now() < end; );";
    scratch.write("app.js", format!("function spin() {{ {spin} }}\nspin();"));
    let flags = ["--cpu-prof", "--cpu-prof-name=app.cpuprofile", "--no-opt", "app.js"];
    scratch.run(Command::new("node").args(flags)).text();
    let file: Value = serde_json::from_slice(&scratch.read("app.cpuprofile")).unwrap();
    let deltas = file["timeDeltas"].as_array().unwrap().iter().map(|it| it.as_i64().unwrap());
    let times_us = Vec::from_iter(deltas.scan(0, |time, delta| {
        *time += delta;
        Some(*time)
    }));
    let span_ns = 1000 * (times_us.iter().max().unwrap() - times_us.iter().min().unwrap());
    let info = scratch.softstep("info app.cpuprofile --json").text();
    let info: Value = serde_json::from_str(&info).unwrap();
    assert_eq!(info["sampled_ns"], span_ns + span_ns / (times_us.len() as i64 - 1));
    let stacks = scratch.softstep("export app.cpuprofile -f folded").text();
    assert!(stacks.contains(";(anonymous app.js:1);spin"), "{stacks}");
}

#[test]
fn every_command_reads_the_speedscope_and_jfr_exports_back() {
    let scratch = Scratch::new();
    for (file, copy) in [("shop", "a.speedscope.json"), ("shop", "a.jfr"), ("hostile", "a.jfr")] {
        scratch.softstep(&format!("export {file} -o {copy}")).text();
        let [original, again] = [file, copy].map(|name| {
            let stacks = scratch.softstep(&format!("export {name} -f folded")).text();
            let one = scratch.softstep(&format!("export {name} -f folded --thread logger")).text();
            (stacks, one, scratch.softstep(&format!("report {name}")).rows().swap_remove(0))
        });
        assert_eq!(original, again, "{copy}");
        for command in ["info *", "diff * *", "merge -o all.softstep * *", "export * -f firefox"] {
            scratch.softstep(&command.replace('*', copy)).text();
        }
    }
    let [original, again] = ["shop", "a.speedscope.json"]
        .map(|name| scratch.softstep(&format!("export {name} -f folded --process cc")).text());
    assert_eq!(original, again);
}

#[test]
fn folded_text_reads_the_same_however_it_was_saved() {
    let scratch = Scratch::new();
    let clean = "main;operator new(unsigned long) 3\nmain;step 2 5\n";
    for text in [
        clean,
        "main;operator new(unsigned long) 3\r\nmain;step 2 5\r\n",
        "\u{feff}# a comment\n\n  main;operator new(unsigned long)\t3  \n\n\nmain;step 2   5",
        "main;step 2 2.5\nmain;operator new(unsigned long); 3e0\nmain;step 2 2.50\nmain 0\n",
    ] {
        let mut export = Command::new(SOFTSTEP);
        let run = scratch.feed(export.args(["export", "-", "-f", "folded"]), text.as_bytes());
        assert_eq!((&*run.stdout, &*run.stderr), (clean, ""), "{text:?}");
    }
    for bad in ["main;b 1,5", "main;b -2", "main;b", "main;b NaN"] {
        scratch.write("bad", format!("main;a 1\n{bad}\n"));
        scratch.softstep("report bad").fails_with("line 2");
    }
}

#[test]
fn rounding_keeps_the_total_of_many_small_stacks() {
    let scratch = Scratch::new();
    scratch.write("small", String::from_iter((0..1000).map(|n| format!("main;f{n} 0.25\n"))));
    let rows = scratch.softstep("export small -f folded").rows();
    let counts = rows.iter().map(|row| row.rsplit(' ').next().unwrap().parse::<u64>().unwrap());
    assert_eq!(counts.sum::<u64>(), 250);
}

#[test]
fn other_tools_frames_keep_their_language() {
    let scratch = Scratch::new();
    let runtime = "run (app/a.py:3);block in each - lib/b.rb:7;a/B.c_[j]";
    scratch.write("mixed", format!("main;{runtime};deflate (deflate.c:9) 4\n"));
    let rows = scratch.softstep("export mixed -f folded --frames runtime").rows();
    assert_eq!(rows, [format!("{runtime} 4")]);
}
