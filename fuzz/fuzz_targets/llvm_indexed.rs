//! The `.profdata` that `pgo --append` adds to. Whatever is read must survive being written.

#![no_main]

use softstep_llvm::indexed;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    if let Ok(mut counts) = indexed::read(bytes) {
        let again = indexed::read(&indexed::write(&counts)).unwrap();
        counts.merge(&again).unwrap();
        assert_eq!((counts.function_count(), counts.clashes()), (again.function_count(), 0));
    }
});
