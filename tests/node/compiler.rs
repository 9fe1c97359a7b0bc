//! The TypeScript compiler under softstep and V8's own profiler at once.

use std::collections::{BTreeMap, BTreeSet};

use super::{nodes, peer};
use crate::support::*;

/// V8 keeps so many of a stack's innermost frames.
const V8_DEPTH: usize = 255;
/// How many standard deviations two shares may differ by.
const DEVIATIONS: f64 = 4.5;

/// The least and the most samples that V8 can have given to a function.
#[derive(Default)]
struct Shares {
    by_name: BTreeMap<String, [f64; 2]>,
    all: f64,
}

impl Shares {
    /// A sample counts for the functions in `sure`, and may count for those in `possible`.
    fn add(&mut self, sure: &[&str], possible: &[&str], count: f64) {
        for name in BTreeSet::from_iter(possible) {
            let [least, most] = self.by_name.entry(name.to_string()).or_default();
            *least += if sure.contains(name) { count } else { 0.0 };
            *most += count;
        }
        self.all += count;
    }

    fn of(&self, name: &str) -> [f64; 2] {
        self.by_name.get(name).copied().unwrap_or_default().map(|count| count / self.all)
    }

    fn heaviest(&self) -> Vec<&str> {
        let mut names = Vec::from_iter(self.by_name.keys().map(String::as_str));
        names.sort_by(|one, other| self.of(other)[0].total_cmp(&self.of(one)[0]));
        names.into_iter().take(10).collect()
    }
}

/// Self time and total time, of the functions that the compiler declares.
///
/// When a builtin runs without a frame, V8's profiler skips the function that has called it, and charges
/// that one's caller. It also has collections apart from all stacks.
fn shares(profile: &Profile, declared: &BTreeSet<&str>) -> [Shares; 2] {
    let [mut own, mut total] = <[Shares; 2]>::default();
    for (stack, count) in &profile.stacks {
        let is_native = |it: &&String| it.contains("::") || it.starts_with("Builtins_");
        let frames = stack.iter().rev().filter(|it| !is_native(it)).take(V8_DEPTH);
        let names = Vec::from_iter(frames.map(String::as_str).filter(|it| declared.contains(it)));
        let is_apart = |it: &String| it.contains("Heap::CollectGarbage") || it == "exit";
        if names.len() < 2 || stack.iter().any(is_apart) {
            continue;
        }
        let leaf = stack.last().unwrap();
        match leaf.starts_with("Builtins_") && !leaf.ends_with("Handler") {
            true => {
                own.add(&[], &names[..2], *count);
                total.add(&names[1..], &names, *count);
            }
            false => {
                own.add(&names[..1], &names[..1], *count);
                total.add(&names, &names, *count);
            }
        }
    }
    [own, total]
}

#[test]
fn the_ten_heaviest_functions_agree_with_cpu_prof() {
    let compiler = peer("typescript/lib/_tsc.js");
    need!(installed(&peer("typescript/bin/tsc")));
    let source = std::fs::read_to_string(&compiler).unwrap();
    let declared = source.split("function ").filter_map(|it| Some(it.split_once('(')?.0));
    // Some builtins have the same names.
    let declared =
        BTreeSet::from_iter(declared.filter(|it| it.len() > 7 || ["scan", "bind"].contains(it)));
    for node in nodes().skip(sized(1, 0)) {
        let folder = Folder::new();
        folder.write("input.js", &source);
        let checked = sized(
            &["--lib", "esnext,dom", "empty.ts"][..],
            &["--lib", "es2020", "--allowJs", "input.js"],
        );
        folder.write("empty.ts", "");
        // Without inlining, the function that V8 skips is a single frame.
        let flags =
            ["--cpu-prof", "--cpu-prof-name=v8.cpuprofile", "--max-inlined-bytecode-size=0"];
        let maglev = ["--no-maglev-inlining"]
            .into_iter()
            .filter(|it| folder.run(&[&node, *it, "-e", ""]).status.success());
        let command =
            [&[&*node], &flags[..], &Vec::from_iter(maglev), &[&compiler, "--noEmit"], checked]
                .concat();
        folder.record(&[], &command);
        let ours = shares(&folder.profile(), &declared);
        let theirs = shares(&Profile::read(&folder, "v8.cpuprofile"), &declared);
        for (what, (ours, theirs)) in ["self", "total"].into_iter().zip(ours.iter().zip(&theirs)) {
            assert!(ours.all > 300.0 && theirs.all > 300.0, "{} and {}", ours.all, theirs.all);
            for name in BTreeSet::from_iter(ours.heaviest().into_iter().chain(theirs.heaviest())) {
                let ([least, most], [found, _]) = (ours.of(name), theirs.of(name));
                let nearest = found.clamp(least, most);
                let share = found.max(nearest).clamp(0.01, 0.99);
                let deviation =
                    (share * (1.0 - share) * (1.0 / ours.all + 1.0 / theirs.all)).sqrt();
                let distance = (found - nearest).abs() / deviation;
                let line = format!(
                    "{what} {name}: {found:.3} against {least:.3} to {most:.3}, {distance:.1} deviations"
                );
                eprintln!("{line}");
                assert!(distance < DEVIATIONS, "{line}");
            }
        }
    }
}
