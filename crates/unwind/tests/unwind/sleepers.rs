//! Walks from only the stack and instruction pointers, through what real compilers make.

use std::collections::BTreeMap;

use softstep_spool::End;
use softstep_unwind::Registers;

use crate::live::{self, place};

const FLAGS: [&str; 6] = [
    "-O0",
    "-O0 -fstack-clash-protection -fcf-protection",
    "-O2 -fomit-frame-pointer",
    "-O2 -fno-omit-frame-pointer",
    "-O2 -fno-omit-frame-pointer -fstack-clash-protection -fstack-protector-all -fcf-protection",
    "-Os -fno-omit-frame-pointer -fvisibility=protected",
];

#[test]
fn gcc_frames() {
    check("gcc");
}

#[test]
fn clang_frames() {
    check("clang");
}

fn check(compiler: &str) {
    if !live::have(compiler) {
        return;
    }
    // For each kind of frame: walks, right ones, and guessed ones.
    let mut totals = BTreeMap::<&str, [u32; 3]>::new();
    for flags in FLAGS {
        let mut walks = Vec::with_capacity(1000);
        live::run("frames", &format!("{compiler} {flags}"), |trap| {
            let (stack, end) = trap.walk(Registers::at(trap.registers.pc(), trap.registers.sp()));
            walks.push((stack, end, trap.by_libgcc()));
        });
        assert!(walks.len() > 150);
        for (stack, end, truth) in walks {
            let waiter = place(truth.addresses()[1]);
            let kind = [":fixed", ":aligned", ":dynamic"].into_iter().find(|k| waiter.contains(k));
            let kind = &kind.expect(&waiter)[1..];
            let is_right = stack == truth;
            let is_fine = match kind {
                "fixed" => is_right && end == End::Root,
                "aligned" => is_right && end == End::Root || end == End::Guessed,
                _ => end == End::Guessed,
            };
            let (stack, truth) = (|| stack.describe(), || truth.describe());
            assert!(is_fine, "{compiler} {flags}: {end:?} {:#?}, not {:#?}", stack(), truth());
            let total = totals.entry(kind).or_default();
            total[0] += 1;
            total[1] += u32::from(is_right);
            total[2] += u32::from(end == End::Guessed);
        }
    }
    println!("{compiler}: walks, right, guessed: {totals:?}");
    for (kind, percent) in [("aligned", 80), ("dynamic", 40)] {
        let [walks, right, _] = totals[kind];
        assert!(right * 100 >= walks * percent, "{kind}: {right} of {walks} are right");
    }
}
