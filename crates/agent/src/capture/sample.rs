//! Walks a stack from given registers, and writes the sample.

use softstep_spool::{
    Block, Frame, Measure, SampleHeader, Spool, StackBuffer, State, block_time_ns,
};
use softstep_unwind::Registers;

use super::thread::Thread;
use crate::arch::Context;
use crate::link::{self, module_files};
use crate::sys::memory::Reader;
use crate::sys::signal::Blocked;
use crate::walk::{Interrupted, OwnThread, walk};
use crate::{scopes, sys};

/// Where and when a sample is taken.
pub struct Origin<'a> {
    /// The registers of the stack's innermost frame.
    pub registers: Registers,
    /// The frame of the signal that caused the sample, if one did.
    pub context: Option<&'a Context>,
    /// A frame to put beneath the innermost one, such as the class of a new object.
    pub leaf: Option<Frame>,
    pub time_ns: u64,
}

/// What became of a sample.
pub struct Captured {
    /// The time that it bears.
    pub time_ns: u64,
    /// Whether the spool had room for it.
    pub is_stored: bool,
}

/// The means to take samples. It exists only while a thread runs on its private stack with signals
/// blocked, so one sample never interrupts another.
pub struct Sampler<'a> {
    pub thread: &'a Thread,
    pub blocked: &'a Blocked,
    stack: &'a mut StackBuffer,
}

impl Sampler<'_> {
    /// Runs `work` on the thread's private stack. If it panics or faults outside a walk, a sample of
    /// this measure is counted as dropped.
    ///
    /// # Safety
    /// `thread` must be the calling thread's state, and that thread not be on its private stack already.
    #[inline]
    pub unsafe fn run(
        thread: &Thread,
        blocked: &Blocked,
        measure: Measure,
        mut work: impl FnMut(&mut Sampler),
    ) {
        // SAFETY: as the caller promises, and with signals blocked nothing else uses the stack or the
        // buffer. The buffer began as zeroes, which are valid.
        let is_done = unsafe {
            let stack = thread.stack_buffer();
            thread.private_stack.run(|| work(&mut Sampler { thread, blocked, stack: &mut *stack }))
        };
        if !is_done {
            link::spool().inspect(|spool| spool.count_dropped_sample(measure, 0));
        }
    }

    /// Writes one sample that stands for `value` of a measure.
    ///
    /// # Safety
    /// The origin's registers must be those of a frame that is live on the calling thread's stack.
    #[inline]
    pub unsafe fn capture(
        &mut self,
        spool: Spool,
        origin: &Origin,
        measure: Measure,
        value: u64,
    ) -> Captured {
        let Self { thread, blocked, ref mut stack } = *self;
        // A sample must not be older than the record that names its thread.
        let time_ns = if thread.announce() { sys::time::now_ns() } else { origin.time_ns };
        let (extent, registers) = (thread.stack.get(), &origin.registers);
        // SAFETY: a thread's stack is mapped from a live frame up, and the walk is an attempt.
        let own = unsafe {
            let reader = Reader::trusting(extent.readable_from(registers.sp()));
            OwnThread::new(&thread.modules, reader, extent, Some(blocked))
        };
        let (private_stack, context) = (&thread.private_stack, origin.context);
        let interrupted = Interrupted {
            private_stack,
            registers,
            context,
            leaf: origin.leaf,
            skips_native_frames: measure == Measure::Allocated(Block::COUNTED),
            own: &own,
        };
        stack.clear();
        // SAFETY: a `Sampler` exists only on the private stack, and is borrowed for the whole walk.
        let end = unsafe { walk(&interrupted, &thread.runtimes, &thread.name, stack) };
        let labels = thread.labels.announce(thread.slot);
        let (refused, time_ns, object) = match measure {
            Measure::Time => {
                (!scopes::count_sample(value), time_ns, thread.mutexes.held_by(thread.slot.tid()))
            }
            Measure::Wake(_) => (false, time_ns, 0),
            // The walk is no part of the block's life.
            Measure::Allocated(_) => (false, block_time_ns(sys::time::now_ns()), 0),
        };
        let header = SampleHeader {
            thread: thread.slot.id(),
            measure,
            value,
            state: State::Running,
            labels,
            object,
            refused,
            end,
        };
        let is_stored = spool.write_sample(link::author(time_ns), header, stack);
        module_files::unmap_finished(spool.control());
        Captured { time_ns, is_stored }
    }
}
