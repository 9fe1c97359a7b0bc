//! The ring in which the agent announces the tasks of runtimes that keep no list of theirs.

use core::mem::offset_of;
use core::sync::atomic::AtomicU64;

use crate::read::Fields;
use crate::tasks::{TaskHandle, TaskView};

/// The agent's pointer to its [`Ring`].
pub const SYMBOL: &str = "softstep_new_tasks";

/// Of more tasks than this between two readings, the oldest are missed.
pub const LENGTH: usize = 1 << 15;

/// Whose a task is.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    /// The address is that of its Python object.
    Greenlet = 1,
    /// The address is that of its [`FiberRecord`](crate::ruby::FiberRecord).
    Fiber = 2,
}

/// All zeroes is an empty one.
#[repr(C)]
pub struct Ring {
    /// How many entries have ever been taken.
    pub count: AtomicU64,
    /// Each is an address and then, stored last, its [`stamp`].
    pub entries: [[AtomicU64; 2]; LENGTH],
}

/// Says that the entry with this number has been filled in, and for which thread.
pub fn stamp(number: u64, kind: Kind, tid: u32) -> u64 {
    (number + 1) << 34 | (kind as u64) << 32 | u64::from(tid)
}

/// Visits the entries of one kind from `cursor` on, and moves that past them.
pub(crate) fn visit_new(
    view: &TaskView,
    kind: Kind,
    cursor: &mut u64,
    mut visit: impl FnMut(TaskHandle),
) -> Option<()> {
    /// No more threads than this are between taking an entry and filling it in.
    const MAX_WRITERS: u64 = 64;

    let (ring, memory) = (view.process.agent_word(SYMBOL)?, &view.memory);
    let count = view.changing.at(ring, offset_of!(Ring, count) as u64).filter(|&it| it != 0)?;
    for number in (*cursor).max(count.saturating_sub(LENGTH as u64))..count {
        let entry = ring.checked_add(offset_of!(Ring, entries) as u64)?;
        let offset = 16 * (number % LENGTH as u64);
        let found = memory.at(entry, offset + 8)?;
        if found == stamp(number, kind, found as u32) {
            visit(TaskHandle { address: memory.at(entry, offset)?, tid: found as u32 });
        } else if found >> 34 != stamp(number, kind, 0) >> 34 && count - number < MAX_WRITERS {
            // Reading it so has the listing repeated once it has been filled in.
            view.changing.at(entry, offset + 8);
            break;
        }
        *cursor = number + 1;
    }
    Some(())
}
