//! Turns a tick into a sample: weighs it, walks the stack and stores both.

use softstep_spool::{End, Limit, Measure, SampleHeader, StackBuffer};
use softstep_unwind::{DebugFrame, Extent, Memory, Module, Registers, RuleCache, Target};

use crate::clock::Tick;
use crate::memory::Reader;
use crate::modules::RecentModules;
use crate::runtimes::{self, Interrupted};
use crate::sys::signal::Blocked;
use crate::thread::{StackExtent, Thread};
use crate::x86_64::Context;
use crate::{debug_frame, process, scopes, sys};

#[unsafe(link_section = ".bss.tables")]
pub static RULES: RuleCache = RuleCache::new();

/// The calling thread, as the walker sees it.
pub struct OwnThread<'a> {
    pub modules: &'a RecentModules,
    pub reader: Reader,
    pub stack: StackExtent,
    /// Without this the walk opens no file.
    pub blocked: Option<&'a Blocked>,
}

impl Memory for OwnThread<'_> {
    #[inline]
    fn word(&self, address: u64) -> Option<u64> {
        self.reader.word(address)
    }
}

impl Target for OwnThread<'_> {
    #[inline]
    fn module(&self, address: u64) -> Option<Module> {
        self.modules.module(address, &self.reader)
    }

    fn bytes_from(&self, module: &Module, file_address: u64) -> Option<&[u8]> {
        self.modules.object(module, &self.reader)?.bytes_from(file_address)
    }

    fn extent(&self, module: &Module, file_address: u64) -> Option<Extent> {
        runtimes::go::table(&self.modules.object(module, &self.reader)?, module.key)?
            .frame(file_address)
    }

    fn switch_stack(
        &self,
        module: &Module,
        file_address: u64,
        registers: &Registers,
    ) -> Result<(Registers, bool), End> {
        let object = self.modules.object(module, &self.reader);
        let table = object.and_then(|object| runtimes::go::table(&object, module.key));
        let caller = table.and_then(|it| it.caller((file_address, module.bias), self, registers));
        caller.ok_or(End::Incomplete)
    }

    fn debug_frame(&self, module: &Module) -> Option<DebugFrame<'_>> {
        debug_frame::of(module.key, || self.blocked.zip(self.modules.object(module, &self.reader)))
    }

    fn first_stack_pointer(&self) -> Option<u64> {
        Some(self.stack.first).filter(|&first| first != 0)
    }

    fn stack_limit(&self) -> Option<u64> {
        Some(self.stack.low).filter(|&low| low != 0)
    }
}

#[inline]
fn walk(interrupted: &Interrupted, registers: Registers, stack: &mut StackBuffer) -> End {
    if !runtimes::is_any_present() {
        let end =
            softstep_unwind::walk(interrupted.own, &RULES, registers, |frame| stack.push(frame));
        // That very walk may have found a runtime.
        if !runtimes::is_any_present() {
            return end;
        }
        stack.clear();
    }
    runtimes::walk(interrupted, stack)
        .unwrap_or_else(|| interrupted.walk_native(|frame, _| stack.push(frame)))
}

pub fn on_tick(
    thread: &Thread,
    blocked: &Blocked,
    tick: Tick,
    context: &Context,
    stack: &mut StackBuffer,
) {
    let Some(spool) = process::spool() else { return };
    let time_ns = sys::time::now_ns();
    let weight_ns = thread.clocks.weigh(thread, blocked, spool.control(), tick, context, time_ns);
    if weight_ns == 0 {
        return;
    }
    let mut throttle = thread.clocks.throttle.get();
    if let Some(weight_ns) = throttle.admit(weight_ns) {
        let time_ns = if thread.announce() { sys::time::now_ns() } else { time_ns };
        let registers = context.registers();
        // SAFETY: the live part of a thread's own stack stays mapped while it is in a handler.
        let reader = unsafe { Reader::trusting(thread.stack.get().readable_from(registers.sp())) };
        stack.clear();
        let own = OwnThread {
            modules: &thread.modules,
            reader,
            stack: thread.stack.get(),
            blocked: Some(blocked),
        };
        let end =
            thread.attempt(|| walk(&Interrupted { thread, context, own: &own }, registers, stack));
        let end = end.unwrap_or(End::Unreadable);
        let (labels, refused) = (thread.labels.announce(thread), !scopes::count_sample(weight_ns));
        let header = SampleHeader {
            thread: thread.id(),
            measure: Measure::Time,
            value: weight_ns,
            labels,
            refused,
            end,
        };
        spool.write_sample(process::author(time_ns), header, stack);
        crate::module_files::tidy(spool.control());
        throttle.spent(sys::time::now_ns().saturating_sub(time_ns));
    } else {
        process::emit_limit(Limit::Throttled);
    }
    thread.clocks.throttle.set(throttle);
}
