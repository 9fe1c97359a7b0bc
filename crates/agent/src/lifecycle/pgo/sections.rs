//! Finds LLVM's sections. The table of sections is not loaded, so this reads the file.

use core::ffi::CStr;
use core::ops::Range;

use libc::{Elf64_Ehdr, Elf64_Shdr};

use crate::sys::file::{self, Descriptor};
use crate::sys::{Errno, Result};

const WRITABLE_AND_LOADED: u64 = 3;
const DYNAMIC: u32 = 6;
const NO_BITS: u32 = 8;
const NAME_BYTES: usize = 16;

/// Virtual addresses in one file.
#[derive(Clone, Default)]
pub struct Sections {
    pub records: Range<u64>,
    pub counters: Range<u64>,
    /// The heads of the lists of values, and their nodes.
    pub list_heads: Range<u64>,
    pub nodes: Range<u64>,
    /// Whether the counters are bytes that start at 0xff and are cleared when their code runs.
    pub counts_in_bytes: bool,
    pub dynamic: u64,
    pub inode: u64,
}

/// # Safety
/// Any bytes must be a valid `T`.
unsafe fn read<T>(file: &Descriptor, offset: u64) -> Result<T> {
    let mut buffer = [0; 64];
    let bytes = file::read_at(file.number(), offset, &mut buffer[..size_of::<T>()]);
    // SAFETY: there are enough bytes, and the caller promises that any will do.
    let value = (bytes.len() == size_of::<T>())
        .then(|| unsafe { bytes.as_ptr().cast::<T>().read_unaligned() });
    value.ok_or(Errno(libc::ENOEXEC))
}

impl Sections {
    /// Call it only inside [`file::unobserved`]. An ordinary file has no counters.
    pub fn of(path: &CStr) -> Result<Self> {
        let file = Descriptor::open_to_read(libc::AT_FDCWD, path)?;
        // SAFETY: every type that is read here is made of integers alone.
        let header: Elf64_Ehdr = unsafe { read(&file, 0) }?;
        let section = |index: u16| {
            let offset =
                header.e_shoff.wrapping_add(u64::from(index) * size_of::<Elf64_Shdr>() as u64);
            // SAFETY: as above.
            unsafe { read::<Elf64_Shdr>(&file, offset) }
        };
        let names = section(header.e_shstrndx)?.sh_offset;
        let mut found = Self { inode: file.status()?.st_ino, ..Self::default() };
        for index in 0..header.e_shnum {
            let section = section(index)?;
            if section.sh_type == DYNAMIC {
                found.dynamic = section.sh_addr;
            }
            if section.sh_flags & WRITABLE_AND_LOADED != WRITABLE_AND_LOADED {
                continue;
            }
            let range = section.sh_addr..section.sh_addr.wrapping_add(section.sh_size);
            let name_offset = names.wrapping_add(section.sh_name.into());
            match file::read_at(file.number(), name_offset, &mut [0; NAME_BYTES]) {
                b"__llvm_prf_data\0" => found.records = range,
                b"__llvm_prf_vals\0" => found.list_heads = range,
                b"__llvm_prf_vnds\0" => found.nodes = range,
                b"__llvm_prf_cnts\0" => {
                    found.counters = range;
                    found.counts_in_bytes = section.sh_type != NO_BITS
                        && file::read_at(file.number(), section.sh_offset, &mut [0]) == [0xff];
                }
                _ => {}
            }
        }
        Ok(found)
    }
}
