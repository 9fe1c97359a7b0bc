//! Memory that the agent maps for itself.

use core::cell::Cell;
use core::ops::Range;

use softstep_arch::page;
use softstep_launch::kernel::calls::{MAP_OWN, READ_WRITE};

use super::file::Descriptor;
use super::gate::{self, Permit};
use super::{Call, Result, call};

/// New private memory, all zeroes.
pub fn map_private(bytes: usize) -> Result<usize> {
    // SAFETY: a new mapping at an address of the kernel's choice harms nothing.
    unsafe { call!(MapOwn, 0, bytes, READ_WRITE, MAP_OWN, usize::MAX, 0) }
}

/// The start of a file, shared and writable.
pub fn map_shared(file: &Descriptor, bytes: usize) -> Result<usize> {
    // SAFETY: as in `map_private`.
    unsafe { call!(MapShared, 0, bytes, READ_WRITE, libc::MAP_SHARED, file.number(), 0) }
}

/// # Safety
/// The memory must be the agent's, and never be used again.
pub unsafe fn unmap(address: usize, bytes: usize) -> Result<()> {
    // SAFETY: as the caller promises.
    unsafe { call!(Unmap, address, bytes) }.map(drop)
}

/// Runs `write` with the pages that hold a range made writable.
///
/// # Safety
/// Those pages must be mapped read-only, and nothing else may change their protection meanwhile.
pub unsafe fn while_writable<T>(range: Range<usize>, write: impl FnOnce() -> T) -> Result<T> {
    let calls = [Call::MakeWritable, Call::MakeReadOnly];
    // SAFETY: as the caller promises.
    unsafe { with_write_access(calls, libc::PROT_READ, range, write) }
}

/// The same for pages that may be run, and can be throughout.
///
/// # Safety
/// Those pages must be mapped to be read and run, and nothing else may change that meanwhile.
pub unsafe fn while_code_is_writable<T>(
    range: Range<usize>,
    write: impl FnOnce() -> T,
) -> Result<T> {
    let calls = [Call::MakeCodeWritable, Call::MakeCodeReadOnly];
    // SAFETY: as the caller promises.
    unsafe { with_write_access(calls, libc::PROT_READ | libc::PROT_EXEC, range, write) }
}

/// # Safety
/// The pages must have that protection, and the calls be those that add write access and take it away.
unsafe fn with_write_access<T>(
    [add, remove]: [Call; 2],
    protection: i32,
    range: Range<usize>,
    write: impl FnOnce() -> T,
) -> Result<T> {
    let start = range.start & !(page::bytes() - 1);
    let arguments = |protection: i32| [start, range.end - start, protection as usize];
    // Held throughout, so that no sandbox comes between the two calls.
    let _permit = Permit::new(add.bit() | remove.bit())?;
    // SAFETY: the pages lose no access, and get back the protection that the caller says they have.
    unsafe {
        gate::call_permitted(add, arguments(protection | libc::PROT_WRITE))?;
        let result = write();
        let _ = gate::call_permitted(remove, arguments(protection));
        Ok(result)
    }
}

/// Working memory that grows on demand, for jobs too large for a stack of unknown size.
#[derive(Default)]
pub struct Scratch {
    address: Cell<usize>,
    bytes: Cell<usize>,
}

impl Scratch {
    /// At least `bytes` of memory, aligned to a page, with any contents.
    ///
    /// # Safety
    /// What an earlier call returned must no longer be in use.
    #[allow(clippy::mut_from_ref)]
    pub unsafe fn take(&self, bytes: usize) -> Option<&mut [u8]> {
        if bytes > self.bytes.get() {
            let bytes = bytes.next_multiple_of(page::bytes());
            let address = map_private(bytes).ok()?;
            // SAFETY: as the caller promises.
            unsafe { self.release() };
            self.address.set(address);
            self.bytes.set(bytes);
        }
        // SAFETY: the mapping is this long, and the caller promises that nobody else uses it.
        Some(unsafe {
            core::slice::from_raw_parts_mut(self.address.get() as *mut u8, self.bytes.get())
        })
    }

    /// Leaves the memory to whoever is still using it.
    pub fn abandon(&self) {
        self.bytes.set(0);
    }

    /// # Safety
    /// What `take` returned must no longer be in use.
    pub unsafe fn release(&self) {
        if let bytes @ 1.. = self.bytes.take() {
            // SAFETY: as the caller promises.
            let _ = unsafe { unmap(self.address.get(), bytes) };
        }
    }
}
