//! An instrumented file, whose own sections stand in for a process's memory.

#![no_main]

use object::{Object, ObjectSection};
use softstep_llvm::{Counts, Instrumented, Memory, indexed};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let (Ok(file), Ok(elf)) = (Instrumented::parse(bytes), object::File::parse(bytes)) else {
        return;
    };
    // Real limits allow more than the fuzzer's memory.
    if elf.sections().any(|section| section.size() > 1 << 24) {
        return;
    }
    let pieces = elf.sections().filter_map(|it| Some((it.address(), it.data().ok()?.to_vec())));
    let memory = Memory { bias: 0, pieces: &Vec::from_iter(pieces) };
    let mut counts = Counts::default();
    if let Ok(layout) = counts.learn(&file, &memory) {
        counts.add(&layout, &memory);
        indexed::read(&indexed::write(&counts)).unwrap();
    }
});
