//! Mapped memory.

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering::SeqCst};

use rustix::mm::{MapFlags, ProtFlags, mmap, munmap};

use super::signal::{self, Set};

/// The descriptor, length and address of the mapping whose file is refilled.
static REFILLED: [AtomicUsize; 3] = [const { AtomicUsize::new(0) }; 3];
static WAS_REFILLED: AtomicBool = AtomicBool::new(false);

extern "C" fn refill(signal: libc::c_int, info: &libc::siginfo_t, _: *mut libc::c_void) {
    let [file, bytes, address] = REFILLED.each_ref().map(|place| place.load(SeqCst));
    // SAFETY: neither call takes a pointer, and the kernel gives an address with every fault.
    unsafe {
        if info.si_code <= 0 {
            // One that was sent is for the first thread, which passes it on to the command.
            libc::syscall(libc::SYS_tgkill, libc::getpid(), libc::getpid(), signal);
        } else if (info.si_addr() as usize).wrapping_sub(address) < bytes
            && libc::fallocate(file as i32, 0, 0, bytes as i64) == 0
        {
            WAS_REFILLED.store(true, SeqCst);
        } else {
            signal::set_ignored(signal, false);
        }
    }
}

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

    /// Has a fault in this mapping put zeroes back in a file that was truncated. It holds for one
    /// mapping at a time, and for threads that have called it.
    pub fn refill_on_fault(&self, file: &File) {
        for (place, value) in
            REFILLED.iter().zip([file.as_raw_fd() as usize, self.bytes, self.address])
        {
            place.store(value, SeqCst);
        }
        // SAFETY: zeroes are a valid action, and the handler makes only system calls.
        unsafe {
            let mut action: libc::sigaction = std::mem::zeroed();
            (action.sa_sigaction, action.sa_flags) =
                (refill as *const () as usize, libc::SA_SIGINFO);
            libc::sigaction(libc::SIGBUS, &action, std::ptr::null_mut());
        }
        Set::of([libc::SIGBUS]).apply(libc::SIG_UNBLOCK);
    }

    /// Whether that has happened.
    pub fn was_refilled(&self) -> bool {
        WAS_REFILLED.load(SeqCst) && REFILLED[2].load(SeqCst) == self.address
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

/// Fills `buffer` with parts of another process's memory, each an address and a length, and says
/// how far it got.
pub fn gather(tid: u32, parts: impl Iterator<Item = (u64, usize)>, buffer: &mut [u8]) -> usize {
    let local = libc::iovec { iov_base: buffer.as_mut_ptr().cast(), iov_len: buffer.len() };
    let part =
        |(address, iov_len): (u64, usize)| libc::iovec { iov_base: address as *mut _, iov_len };
    let remote = Vec::from_iter(parts.map(part).take(libc::UIO_MAXIOV as usize));
    if remote.is_empty() {
        return 0;
    }
    // SAFETY: the kernel writes only to the buffer, and checks the other process's addresses.
    let bytes = unsafe {
        libc::process_vm_readv(tid as i32, &local, 1, remote.as_ptr(), remote.len() as u64, 0)
    };
    usize::try_from(bytes).unwrap_or(0)
}
