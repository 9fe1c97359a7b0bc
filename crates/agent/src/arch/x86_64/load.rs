//! Loads that may find nothing: of memory that faults, and of weak symbols.

use core::arch::{asm, global_asm, naked_asm};
use core::ffi::c_void;

#[repr(C)]
pub(super) struct Loaded {
    word: u64,
    is_valid: u64,
}

/// Only its first instruction can fault.
#[unsafe(naked)]
pub(super) unsafe extern "C" fn load_word(address: u64) -> Loaded {
    naked_asm!("mov rax, [rdi]", "mov edx, 1", "ret")
}

#[unsafe(naked)]
pub(super) unsafe extern "C" fn fail_to_load() -> Loaded {
    naked_asm!("xor edx, edx", "ret")
}

/// The word at an address, or `None` if reading it faults and the agent's handler gets the fault.
///
/// # Safety
/// The address must have been found readable, since that handler is not always installed.
#[inline]
pub unsafe fn checked_load(address: u64) -> Option<u64> {
    // SAFETY: as the caller promises.
    let Loaded { word, is_valid } = unsafe { load_word(address) };
    (is_valid != 0).then_some(word)
}

global_asm!(".weak _r_debug", ".weak _dl_debug_addr");

/// glibc's `_r_debug` and musl's `_dl_debug_addr`; null where there is none.
pub fn debugger_interfaces() -> (*const c_void, *const *const c_void) {
    let (glibc, musl);
    // SAFETY: reads two entries of this library's own global offset table.
    unsafe {
        asm!(
            "mov {0}, qword ptr [rip + _r_debug@GOTPCREL]",
            "mov {1}, qword ptr [rip + _dl_debug_addr@GOTPCREL]",
            out(reg) glibc,
            out(reg) musl,
            options(nostack, readonly, pure, preserves_flags),
        );
    }
    (glibc, musl)
}
