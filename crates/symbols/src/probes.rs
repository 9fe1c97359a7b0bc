//! Names for stripped functions that are known by a static probe in them.
//!
//! Distributions strip CPython, but build it with SystemTap's probes. Without this its garbage
//! collector could not be told from the rest of the interpreter.

use object::LittleEndian as LE;
use object::elf::FileHeader64;
use object::read::elf::NoteIterator;

use crate::eh_frame::parts_of_function;
use crate::elf::Elf;

/// A probe's provider and name, each with its NUL, and the one function that has it.
const KNOWN: [(&[u8], &str); 1] = [(b"python\0gc__start\0", "gc_collect_main")];

/// A note has the probe's address, two others, and then those names.
const NAMES_OFFSET: usize = 24;

/// The start of each part of those functions, with the function's name.
pub(crate) fn functions_with_probes(elf: &Elf) -> Vec<(u64, &'static str)> {
    let bytes = elf.read_named(".note.stapsdt");
    let notes = NoteIterator::<FileHeader64<LE>>::new(LE, 4, &bytes).into_iter().flatten();
    let probes = notes.map_while(Result::ok).filter_map(|note| {
        let (address, names) = (note.desc().first_chunk()?, note.desc().get(NAMES_OFFSET..)?);
        let &(_, function) = KNOWN.iter().find(|(probe, _)| names.starts_with(probe))?;
        Some((u64::from_le_bytes(*address), function))
    });
    // A probe that is there twice has been inlined into other functions.
    match Vec::from_iter(probes)[..] {
        [(address, name)] => {
            parts_of_function(elf, address).into_iter().map(|at| (at, name)).collect()
        }
        _ => Vec::new(),
    }
}
