//! Walks the calling thread's stack with the frames of every runtime in the process.

use core::sync::atomic::AtomicPtr;
use core::sync::atomic::Ordering::Relaxed;

use softstep_runtimes::{
    MAX_THREAD_NAME_BYTES, MergedStack, Plan, Runtimes, Subject, ThreadContext, ThreadStates, Walk,
};
use softstep_spool::{End, Frame, Record, StackBuffer};
use softstep_unwind::{DebugFrame, Extent, Memory, Module, Registers, Target};

use super::helpers::{Interrupted, helpers};
use super::native::{OwnThread, RULES};
use super::process::OwnProcess;
use crate::slots::{MAX_THREADS, Slot, ThreadName, region};
use crate::{arch, link};

#[unsafe(link_section = ".bss.tables")]
static RUNTIMES: Runtimes = Runtimes::new();

/// By the index of a slot. Each is mapped when that slot first merges an interpreter's frames, and is
/// kept for its next thread.
#[unsafe(link_section = ".bss.tables")]
static MERGED_STACKS: [AtomicPtr<MergedStack>; MAX_THREADS] =
    [const { AtomicPtr::new(core::ptr::null_mut()) }; _];

/// How many runtimes walks have ever found.
pub fn runtimes_found() -> u32 {
    RUNTIMES.generation()
}

/// The modules of those runtimes. Some may have been unloaded.
pub fn runtime_modules() -> impl Iterator<Item = Module> {
    RUNTIMES.modules()
}

/// Fills an empty buffer with the thread's frames, and says why there are no more. A panic or a fault
/// costs only the rest of the stack.
///
/// # Safety
/// The caller must be running on the thread's private stack, and not be inside another such call.
#[inline]
pub unsafe fn walk(
    thread: &Interrupted,
    states: &ThreadStates,
    name: &ThreadName,
    stack: &mut StackBuffer,
) -> End {
    let (process, slot) = (&OwnProcess::new(thread), thread.private_stack.slot());
    let pthread = Some(softstep_arch::thread::pthread_of(arch::thread_pointer()));
    let subject = Subject { tid: slot.tid(), pthread, ..Subject::default() };
    let context = ThreadContext { memory: process, process, subject, states };
    let mut merged = None::<&mut MergedStack>;
    let end = thread.private_stack.attempt(|| {
        let mut target = WithRuntimes { own: thread.own, context, walk: Walk::new(&RUNTIMES) };
        // A thread in generated code may have no frame in the module of the runtime that it is in.
        helpers().for_each(|helper| _ = target.module(helper.address));
        RUNTIMES.detect_pending(process, process);
        loop {
            let generation = RUNTIMES.generation();
            thread.leaf.inspect(|&leaf| stack.push(leaf));
            let plan = match target.walk.begin(&target.context, thread.registers.pc()) {
                Plan::WalkAndMerge if thread.skips_native_frames => Plan::Merge,
                plan => plan,
            };
            let end = match plan {
                Plan::Walk => target.walk_natively(thread.registers, stack),
                // SAFETY: as the caller promises, and `merged` holds no earlier result.
                plan => match unsafe { merged_stack(slot) } {
                    Some(room) => {
                        target.walk_and_merge(plan, thread.registers, merged.insert(room))
                    }
                    None => target.walk_natively(thread.registers, stack).or(End::Incomplete),
                },
            };
            if RUNTIMES.generation() == generation {
                if generation != 0 {
                    target.emit_name(slot, name);
                }
                break end;
            }
            // That very walk has found a runtime, and may have passed its frames.
            stack.clear();
            merged = None;
            target.walk = Walk::new(&RUNTIMES);
        }
    });
    let entries = merged.map_or(&[][..], MergedStack::entries);
    entries.iter().for_each(|entry| stack.push(entry.frame));
    if end.is_some() && RUNTIMES.generation() != 0 {
        let context = ThreadContext { memory: process, process, subject, states };
        let add_task =
            || Walk::new(&RUNTIMES).add_task(&context, entries, &mut |it| stack.push(it));
        thread.private_stack.attempt(add_task);
    }
    end.unwrap_or(End::Unreadable)
}

/// # Safety
/// The caller must be the slot's thread, and no earlier result may still be in use.
unsafe fn merged_stack(slot: &Slot) -> Option<&'static mut MergedStack> {
    let place = &MERGED_STACKS[slot.index()];
    if place.load(Relaxed).is_null() {
        place.store(region::map_unlocked(size_of::<MergedStack>()).ok()? as *mut _, Relaxed);
    }
    // SAFETY: the memory is never unmapped, all zeroes is an empty stack, and the caller promises that
    // nothing else uses it.
    unsafe { place.load(Relaxed).as_mut() }
}

/// The calling thread, as a target whose questions about other code than C's go to the runtimes.
struct WithRuntimes<'a> {
    own: &'a OwnThread<'a>,
    context: ThreadContext<'a, OwnProcess<'a>>,
    walk: Walk<'a>,
}

impl WithRuntimes<'_> {
    #[inline]
    fn visit_frames(&self, registers: &Registers, mut visit: impl FnMut(Frame, u64)) -> End {
        let mut leaf = None;
        let end =
            softstep_unwind::walk_with_registers(self, &RULES, registers.clone(), |frame, at| {
                leaf.get_or_insert(frame);
                self.walk.note_registers(&self.context, frame, at);
                visit(frame, at.sp());
            });
        self.walk.confirm(end, leaf)
    }

    #[inline(never)]
    fn walk_natively(&self, registers: &Registers, stack: &mut StackBuffer) -> End {
        self.visit_frames(registers, |frame, _| stack.push(frame))
    }

    #[inline(never)]
    fn walk_and_merge(&self, plan: Plan, registers: &Registers, stack: &mut MergedStack) -> End {
        stack.clear();
        let end = match plan {
            Plan::Merge => End::Root,
            _ => self.visit_frames(registers, |frame, sp| stack.push(frame, sp)),
        };
        self.walk.merge(&self.context, stack, end)
    }

    /// A runtime may not have named the thread yet, so it is asked after 1, 2, 4 and so on samples.
    #[inline(never)]
    fn emit_name(&self, slot: &Slot, known: &ThreadName) {
        let samples = known.samples_without_full_name.get().saturating_add(1);
        known.samples_without_full_name.set(samples);
        if samples.is_power_of_two()
            && let Some(name) =
                self.walk.thread_name(&self.context, &mut [0; MAX_THREAD_NAME_BYTES])
        {
            link::emit_with(Record::FullName { thread: slot.id() }, &[name]);
            known.samples_without_full_name.set(u16::MAX);
        }
    }

    #[cold]
    fn search_for_runtime(&self, module: &Module) {
        if RUNTIMES.detect(module, self.context.memory, self.context.process) {
            self.own.modules.mark_as_searched(module);
        }
    }
}

impl Memory for WithRuntimes<'_> {
    #[inline]
    fn word(&self, address: u64) -> Option<u64> {
        self.own.word(address)
    }
}

impl Target for WithRuntimes<'_> {
    #[inline]
    fn module(&self, address: u64) -> Option<Module> {
        // It can take long to learn from the loader that an address is in no module.
        if self.is_generated(address) {
            return None;
        }
        let (module, is_searched) = self.own.find_module(address)?;
        if !is_searched {
            self.search_for_runtime(&module);
        }
        Some(module)
    }

    fn bytes_from(&self, module: &Module, file_address: u64) -> Option<&[u8]> {
        self.own.bytes_from(module, file_address)
    }

    fn debug_frame(&self, module: &Module) -> Option<DebugFrame<'_>> {
        self.own.debug_frame(module)
    }

    fn first_stack_pointer(&self) -> Option<u64> {
        self.own.first_stack_pointer()
    }

    fn stack_limit(&self) -> Option<u64> {
        self.own.stack_limit()
    }

    fn extent(&self, module: &Module, file_address: u64) -> Option<Extent> {
        self.walk.extent(self.context.process, module, file_address)
    }

    fn switch_stack(
        &self,
        module: &Module,
        file_address: u64,
        at: &Registers,
    ) -> Result<(Registers, bool), End> {
        self.walk.switch_stack(&self.context, module, file_address, at)
    }

    #[inline]
    fn is_generated(&self, address: u64) -> bool {
        self.walk.is_generated(&self.context, address)
    }

    fn pass_generated(
        &self,
        at: &mut Registers,
        is_interrupted: bool,
        visit: &mut dyn FnMut(Frame),
    ) -> Option<Result<(), End>> {
        self.walk.pass_generated(&self.context, at, is_interrupted, visit)
    }
}
