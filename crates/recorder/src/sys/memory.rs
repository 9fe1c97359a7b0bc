//! Mapped memory.

use std::fs::File;
use std::io;
use std::sync::atomic::AtomicU64;

use rustix::mm::{MapFlags, ProtFlags, mmap, munmap};

/// A file, mapped shared.
pub struct SharedWords {
    address: usize,
    bytes: usize,
}

impl SharedWords {
    pub fn map(file: &File, bytes: usize) -> io::Result<Self> {
        let access = ProtFlags::READ | ProtFlags::WRITE;
        // SAFETY: a new mapping at an address of the kernel's choice harms nothing.
        let start =
            unsafe { mmap(std::ptr::null_mut(), bytes, access, MapFlags::SHARED, file, 0) }?;
        Ok(Self { address: start as usize, bytes })
    }

    pub fn words(&self) -> &[AtomicU64] {
        // SAFETY: the mapping is aligned and lasts as long as `self`; atomics may be changed by
        // anyone.
        unsafe { std::slice::from_raw_parts(self.address as *const AtomicU64, self.bytes / 8) }
    }
}

impl Drop for SharedWords {
    fn drop(&mut self) {
        // SAFETY: the mapping is this value's own, and no borrow of it is left.
        let _ = unsafe { munmap(self.address as *mut _, self.bytes) };
    }
}

/// The image of the vDSO, which is the same in every process.
pub fn vdso() -> &'static [u8] {
    const HEADER_BYTES: usize = 64;
    // SAFETY: the kernel maps the whole file at this address for the life of the process, and the
    // file ends with its section headers.
    unsafe {
        let start = libc::getauxval(libc::AT_SYSINFO_EHDR) as *const u8;
        if start.is_null() {
            return &[];
        }
        let header = &*start.cast::<libc::Elf64_Ehdr>();
        let table_bytes = usize::from(header.e_shnum) * usize::from(header.e_shentsize);
        std::slice::from_raw_parts(start, HEADER_BYTES.max(header.e_shoff as usize + table_bytes))
    }
}
