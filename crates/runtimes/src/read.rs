//! Reading a process's memory.

use softstep_arch::thread::TID_OFFSETS;
pub(crate) use softstep_elf::Fields;
use softstep_elf::Memory;

/// Whether a `pthread_t` is that of the thread which has this id in its own PID namespace.
pub(crate) fn is_thread(memory: &impl Memory, pthread: u64, tid: u32) -> bool {
    TID_OFFSETS.iter().any(|&offset| memory.u32_at(pthread, offset) == Some(tid))
}

/// The id, in its own PID namespace, of the thread that has this `pthread_t`.
pub(crate) fn tid_of(memory: &impl Memory, pthread: u64) -> Option<u32> {
    const MAX_TID: u32 = 1 << 22;
    let mut found = TID_OFFSETS.iter().filter_map(|&offset| memory.u32_at(pthread, offset));
    found.find(|tid| (1..=MAX_TID).contains(tid))
}
