//! Reading a process's memory.

use softstep_arch::thread::TID_OFFSETS;
pub(crate) use softstep_elf::Fields;
use softstep_elf::Memory;

/// Whether a `pthread_t` is that of the thread which has this id in its own PID namespace.
pub(crate) fn is_thread(memory: &impl Memory, pthread: u64, tid: u32) -> bool {
    TID_OFFSETS.iter().any(|&offset| memory.u32_at(pthread, offset) == Some(tid))
}
