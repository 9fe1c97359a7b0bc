//! Tells whether a program has an allocator of its own, whose calls pass through no import.

use crate::Binary;

/// No more of a program's constants is searched.
const MAX_BYTES: u64 = 256 << 20;
const CHUNK_BYTES: u64 = 1 << 20;
/// More than the longest text, so that none is missed between two chunks.
const OVERLAP_BYTES: u64 = 64;

// Each text is spelt backwards, or softstep would find them all in any program that has this code.
/// From the messages of jemalloc, mimalloc and tcmalloc, which a stripped program has too.
const ALLOCATORS: [&str; 3] = [">collamej<", " :collamim", "deliaf noitacolla :collamct"];
/// From CPython, whose mimalloc is wrapped, and from the wrapper for Rust's allocators.
const WRAPPED: [&str; 2] = ["COLLAMNOHTYP", "rotacolla delpmas petstfos"];

impl Binary {
    /// Whether it is a program with jemalloc, mimalloc or tcmalloc linked in, and no wrapper around that.
    pub fn has_static_allocator(&self) -> bool {
        let Ok(elf) = self.elf() else { return false };
        let Some(constants) = elf.section(".interp").and(elf.section(".rodata")) else {
            return false;
        };
        let (start, end) =
            (constants.address, constants.address.saturating_add(constants.size.min(MAX_BYTES)));
        let has_any = |texts: &[&str]| {
            let texts = Vec::from_iter(texts.iter().map(|text| Vec::from_iter(text.bytes().rev())));
            (start..end).step_by(CHUNK_BYTES as usize).any(|at| {
                let chunk =
                    elf.read_at(at..end.min(at.saturating_add(CHUNK_BYTES + OVERLAP_BYTES)));
                chunk.is_some_and(|it| {
                    texts.iter().any(|text| memchr::memmem::find(&it, text).is_some())
                })
            })
        };
        has_any(&ALLOCATORS) && !has_any(&WRAPPED)
    }
}
