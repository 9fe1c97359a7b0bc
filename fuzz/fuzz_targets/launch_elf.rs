//! What the agent reads of a program before it is run, and of a loaded one.

#![no_main]

use std::ffi::CStr;

use softstep_elf as elf;
use softstep_launch::program::{Executable, inspect};

struct File<'a>(&'a [u8]);

impl Executable for File<'_> {
    fn open(_: &CStr) -> Option<Self> {
        Some(Self(b"#!/itself\n"))
    }

    fn read_at<'a>(&self, offset: u64, buffer: &'a mut [u8]) -> &'a [u8] {
        let rest = self.0.get(offset as usize..).unwrap_or_default();
        let length = rest.len().min(buffer.len());
        buffer[..length].copy_from_slice(&rest[..length]);
        &buffer[..length]
    }

    fn gains_privileges(&self) -> bool {
        false
    }
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    elf::find_section(".debug_frame", |offset, buffer| {
        let found = bytes.get(offset as usize..).and_then(|rest| rest.get(..buffer.len()));
        found.map(|found| buffer.copy_from_slice(found)).is_some()
    });
    inspect(File(bytes), &mut [0; _]);
    for alignment in [4, 8] {
        assert!(elf::notes(bytes, alignment).count() <= bytes.len());
    }
});
