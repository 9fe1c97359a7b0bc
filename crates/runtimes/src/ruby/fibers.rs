//! The records in which the agent keeps each fiber's labels, and in wall mode the stack at which it was
//! last suspended.

use core::mem::offset_of;
use core::sync::atomic::AtomicU64;

use softstep_spool::TaskWriter;
use softstep_unwind::Memory;

use super::snapshot::Entry;
use crate::read::Fields;
use crate::tasks::{TaskReading, TaskState, TaskView};

/// A deeper stack keeps its two ends.
pub const MAX_FIBER_ENTRIES: usize = 180;
/// The room for a fiber's labels.
pub const LABEL_WORDS: usize = 64;

/// One fiber. All zeroes is a record that is not in use.
#[repr(C)]
pub struct FiberRecord {
    /// The address of its execution context.
    pub context: AtomicU64,
    /// The first word there, which changes when the fiber ends or is freed.
    pub stack_start: AtomicU64,
    /// Its id as a task, or 0 while it has not been seen to switch.
    pub id: AtomicU64,
    /// How many entries it has while it is suspended, and otherwise 0.
    pub count: AtomicU64,
    /// Not 0 while it has labels.
    pub label_owner: AtomicU64,
    /// Its frames, leaf first.
    pub entries: [AtomicU64; MAX_FIBER_ENTRIES],
    /// Each key and value, ended by NUL, and then zeroes.
    pub labels: [AtomicU64; LABEL_WORDS],
}

/// Writes the labels in the record at an address.
pub(super) fn write_labels(memory: &impl Memory, record: u64, out: &mut TaskWriter) {
    let offsets =
        (0..LABEL_WORDS).map(|index| (offset_of!(FiberRecord, labels) + 8 * index) as u64);
    let words = offsets.map_while(|offset| memory.at(record, offset).filter(|&word| word != 0));
    // The last value's NUL may be in the first word of zeroes.
    out.labels(words.flat_map(u64::to_le_bytes).chain([0, 0]));
}

/// As [`Tasks::read`](crate::Tasks::read), for the record at an address.
pub(super) fn read(
    view: &TaskView,
    record: u64,
    tid: u32,
    out: &mut TaskWriter,
) -> Option<TaskReading> {
    let memory = &view.changing;
    let field = |offset: usize| memory.at(record, offset as u64);
    let (context, id) =
        (field(offset_of!(FiberRecord, context))?, field(offset_of!(FiberRecord, id))?);
    // Nothing tells the agent of a fiber that is collected while it is suspended.
    if id == 0 || memory.word(context) != field(offset_of!(FiberRecord, stack_start)) {
        return Some(TaskReading::only(TaskState::Ended));
    }

    let count @ 1.. = (field(offset_of!(FiberRecord, count))? as usize).min(MAX_FIBER_ENTRIES)
    else {
        return Some(TaskReading::only(TaskState::Running));
    };
    if field(offset_of!(FiberRecord, label_owner))? != 0 {
        write_labels(memory, record, out);
    }
    out.task(id, []);
    for index in 0..count {
        out.frame(Entry(field(offset_of!(FiberRecord, entries) + 8 * index)?).frame(None));
    }
    Some(TaskReading { id, state: TaskState::Suspended { until_ns: None }, tid, awaiter: None })
}
