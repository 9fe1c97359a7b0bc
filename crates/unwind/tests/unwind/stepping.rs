//! At every instruction of real library code, the walker agrees with libgcc's unwinder.

use std::collections::BTreeSet;

use softstep_spool::End;

use crate::live::{self, place};

#[test]
fn agrees_with_libgcc_at_every_instruction() {
    let builds = [
        "gcc -O2 -fomit-frame-pointer",
        "gcc -O0 -fcf-protection -Wl,-z,ibtplt",
        "clang -O2 -fno-omit-frame-pointer",
    ];
    for build in builds.into_iter().filter(|build| live::have(build.split(' ').next().unwrap())) {
        let mut leaves = Vec::with_capacity(1 << 20);
        let (mut differences, mut first) = (0, None);
        live::run("stepped", &format!("{build} -fno-builtin -mno-red-zone"), |trap| {
            let (ours, end) = trap.walk(trap.registers.clone());
            let theirs = trap.by_libgcc();
            if ours != theirs || end != End::Root {
                differences += 1;
                first.get_or_insert((ours, end, theirs));
            }
            if leaves.len() < leaves.capacity() {
                leaves.push(trap.registers.pc());
            }
        });
        if let Some((ours, end, theirs)) = first {
            let (ours, theirs) = (ours.describe(), theirs.describe());
            panic!("{build}: {differences} differ. First: {end:?} {ours:#?}, not {theirs:#?}");
        }
        let distinct = BTreeSet::from_iter(&leaves);
        println!("{build}: {} instructions at {} addresses", leaves.len(), distinct.len());
        let places: Vec<_> = distinct.into_iter().map(|&address| place(address)).collect();
        for expected in ["ld-linux", "vdso", "libm.so", ":on_signal", ":ascending", "malloc"] {
            assert!(places.iter().any(|place| place.contains(expected)), "never in {expected}");
        }
    }
}

#[test]
fn a_bound_stub_with_no_unwind_rules_is_no_guess() {
    for flags in ["", "-fcf-protection -Wl,-z,ibtplt"] {
        let mut steps = Vec::with_capacity(1 << 18);
        let build =
            format!("gcc -O2 -fno-builtin -mno-red-zone {flags} -Wl,--no-ld-generated-unwind-info");
        live::run("stepped", &build, |trap| {
            if steps.len() < steps.capacity() {
                let (stack, end) = trap.walk(trap.registers.clone());
                steps.push((trap.registers.pc(), stack.addresses().get(1).copied(), end));
            }
        });
        // Once a function is bound, the step that enters it comes from its stub.
        let malloc = libc::malloc as *const () as u64;
        let is_from_stub =
            |pair: &&[(u64, _, _)]| pair[1].0 == malloc && place(pair[0].0).contains("subject.so");
        let entries = Vec::from_iter(steps.windows(2).filter(is_from_stub));
        assert_eq!(entries.len(), 9, "{flags}");
        for pair in entries {
            assert_eq!((pair[0].1, pair[0].2), (pair[1].1, End::Root), "{flags}");
        }
    }
}
