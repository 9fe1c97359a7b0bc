//! Finds the callers of the functions by which Go moves between stacks.
//!
//! The runtime's own work and calls to C run on a thread's system stack, and signal handlers on a
//! third. It is the goroutine's stack that tells why the work is done.

use softstep_unwind::{Memory, Registers, interrupted_by_signal, is_signal_return};

use crate::go::table::{SIGNAL_HANDLER, SIGNAL_RETURN, Table};
use crate::go::thread::{Goroutine, Thread};
use crate::read::Fields;

/// Go code keeps its goroutine in r14, and C code preserves that.
const GOROUTINE_REGISTER: usize = 14;
const FRAME_POINTER: usize = 6;
/// Where `asmcgocall` keeps the goroutine and its depth, in new versions and in old ones.
const C_CALL_SLOTS: [(u64, u64); 2] = [(8, 0), (48, 40)];
/// The frames between the scheduler and the start of its thread are no larger.
const THREAD_START_BYTES: u64 = 256;
/// The frames on a system stack that are searched for a goroutine.
const SPILL_BYTES: u64 = 1024;

/// One frame that may have changed stacks.
struct Switch<'a, M> {
    table: &'a Table<'a>,
    bias: u64,
    memory: &'a M,
    registers: &'a Registers,
    /// From its stack pointer to its return address, before it has changed stacks.
    bytes: u64,
}

/// What the register for the present goroutine holds, if that is known.
pub(crate) fn goroutine_register(registers: &Registers, memory: &impl Memory) -> Option<u64> {
    registers.value(GOROUTINE_REGISTER, memory)
}

/// As [`softstep_unwind::Target::switch_stack`], for a program that is loaded with this bias.
pub(crate) fn caller(
    table: &Table,
    (address, bias): (u64, u64),
    memory: &impl Memory,
    registers: &Registers,
) -> Option<(Registers, bool)> {
    let function = table.function_at(address)?;
    let bytes = u64::try_from(function.frame_bytes(address)?).ok()?;
    let (switch, sp) = (Switch { table, bias, memory, registers, bytes }, registers.sp());
    let interrupted = |sp| interrupted_by_signal(memory, sp).map(|it| (it, true));
    let caller = match function.name()? {
        SIGNAL_HANDLER => match switch.by_size(sp)? {
            caller if is_signal_return(memory, caller.pc()) => return interrupted(caller.sp()),
            // Another handler has called Go's.
            caller => Some(caller),
        },
        name if name.starts_with(SIGNAL_RETURN) => return interrupted(sp),
        "runtime.mcall" => switch.thread_start().or_else(|| switch.in_go(switch.by_size(sp))),
        "runtime.morestack" => switch.of_more_stack(),
        "runtime.systemstack" => switch.of_system_stack(),
        "runtime.asmcgocall" => switch.of_c_call(),
        _ if bytes == 0 => switch.by_size(sp),
        _ => switch.by_frame_pointer(),
    };
    caller.map(|caller| (caller, false))
}

impl<M: Memory> Switch<'_, M> {
    fn caller_name(&self, return_address: u64) -> Option<&str> {
        self.table.function_at(return_address.checked_sub(self.bias)?.checked_sub(1)?)?.name()
    }

    fn returning_through(&self, slot: u64) -> Option<Registers> {
        let caller = Registers::at(self.memory.word(slot)?, slot.checked_add(8)?);
        Some(match self.registers.value(GOROUTINE_REGISTER, self.memory) {
            Some(value) => caller.with(GOROUTINE_REGISTER, value),
            None => caller,
        })
    }

    /// The caller, given the stack pointer that the frame had before it changed stacks.
    fn by_size(&self, sp: u64) -> Option<Registers> {
        self.returning_through(sp.checked_add(self.bytes)?)
    }

    fn by_frame_pointer(&self) -> Option<Registers> {
        let frame = self.registers.value(FRAME_POINTER, self.memory)?;
        let caller = self.returning_through(frame.checked_add(8)?)?;
        Some(caller.with(FRAME_POINTER, self.memory.word(frame)?))
    }

    fn in_go(&self, caller: Option<Registers>) -> Option<Registers> {
        caller.filter(|caller| self.caller_name(caller.pc()).is_some())
    }

    /// The thread, and whether the frame is at the place where work on its system stack begins.
    fn thread(&self) -> Option<(Thread, bool)> {
        let (memory, sp) = (self.memory, self.registers.sp());
        let running = |goroutine| {
            let thread = Thread::of(memory, goroutine)?;
            Some((thread, thread.system(memory)?.saved(memory)?.1 == sp))
        };
        if let Some(register) = self.registers.value(GOROUTINE_REGISTER, memory) {
            return running(register);
        }
        // A sleeper's registers are not known, but the frames around have kept some goroutine.
        let slots =
            (sp.saturating_sub(SPILL_BYTES)..sp.saturating_add(THREAD_START_BYTES)).step_by(8);
        slots.filter_map(|slot| running(memory.word(slot)?)).find(|&(_, is_its)| is_its)
    }

    fn of_system_stack(&self) -> Option<Registers> {
        let sp = match self.thread()? {
            (thread, true) => thread.goroutine(self.memory)?.saved(self.memory)?.1,
            (_, false) => self.registers.sp(),
        };
        self.in_go(self.by_size(sp))
    }

    fn of_more_stack(&self) -> Option<Registers> {
        let (thread, true) = self.thread()? else {
            return self.in_go(self.by_size(self.registers.sp()));
        };
        // A goroutine that was to be preempted has been let go, and the scheduler runs.
        let Some(goroutine) = thread.goroutine(self.memory) else { return self.thread_start() };
        let (pc, sp) = goroutine.saved(self.memory)?;
        self.in_go(Some(Registers::at(pc, sp)))
    }

    /// `asmcgocall` notes its depth in the goroutine's stack, since a callback can move that. If
    /// it was on a system stack already, it notes no goroutine and its stack pointer.
    fn of_c_call(&self) -> Option<Registers> {
        let (memory, sp) = (self.memory, self.registers.sp());
        let by_slots = |&(owner, depth): &(u64, u64)| {
            let depth = memory.at(sp, depth)?;
            self.in_go(match memory.at(sp, owner)? {
                0 => self.by_size(depth).filter(|_| depth.wrapping_sub(sp) < THREAD_START_BYTES),
                owner => {
                    let goroutine = Goroutine::at(memory, owner)?;
                    let caller = self.by_size(goroutine.stack(memory)?.end.checked_sub(depth)?)?;
                    Some(caller.with(GOROUTINE_REGISTER, goroutine.address()))
                }
            })
        };
        // Versions in which it has no frame use the old slots.
        let slots = &C_CALL_SLOTS[usize::from(self.bytes == 0)..];
        slots.iter().find_map(by_slots).or_else(|| self.in_go(self.by_size(sp)))
    }

    /// The scheduler works for no goroutine. It runs on top of the frames that started its thread.
    fn thread_start(&self) -> Option<Registers> {
        let sp = self.registers.sp();
        let slots = (sp..sp.saturating_add(THREAD_START_BYTES)).step_by(8);
        let mut callers = slots.map_while(|slot| self.returning_through(slot));
        callers.find(|caller| self.caller_name(caller.pc()) == Some("runtime.mstart"))
    }
}
