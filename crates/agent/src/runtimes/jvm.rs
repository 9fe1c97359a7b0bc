//! Java frames, where the process has HotSpot in it.

use core::cell::Cell;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicPtr, AtomicU32};

use softstep_runtimes::jvm::{CodeCache, Layout, MAX_NAME_BYTES, Machine, Memos};
use softstep_spool::{End, Frame, Language, Record, StackBuffer};
use softstep_unwind::{DebugFrame, Memory, Module, Registers, Target};

use super::Interrupted;
use crate::link;
use crate::loader::{self, LinkMap, Object};
use crate::sys::once::OnceCell;
use crate::walk::{OwnThread, RULES};

/// The tables are ready within a few samples of the library's first, or never.
const MAX_ATTEMPTS: u32 = 50;

/// HotSpot is never unloaded once it has started.
static LIBRARY: AtomicPtr<LinkMap> = AtomicPtr::new(core::ptr::null_mut());
static LAYOUT: OnceCell<Layout> = OnceCell::new();
static ATTEMPTS: AtomicU32 = AtomicU32::new(0);
#[unsafe(link_section = ".bss.tables")]
static MEMOS: Memos = Memos::new();

pub fn on_module(object: &Object) {
    if LIBRARY.load(Relaxed).is_null() && object.entry.symbol(Layout::SYMBOL).is_some() {
        LIBRARY.store(core::ptr::from_ref(object.entry).cast_mut(), Release);
        super::note_presence();
    }
}

fn layout(own: &OwnThread) -> Option<&'static Layout> {
    LAYOUT.get().or_else(|| {
        let library = Some(LIBRARY.load(Acquire)).filter(|library| !library.is_null())?;
        let fill = |layout: &mut Layout| prepare(own, library, layout).is_some();
        // SAFETY: a layout is an array of integers.
        (ATTEMPTS.load(Relaxed) < MAX_ATTEMPTS).then(|| unsafe { LAYOUT.get_or_fill(fill) })?
    })
}

/// Reads the tables once to learn when the machine has started, and again then.
#[cold]
fn prepare(own: &OwnThread, library: *const LinkMap, layout: &mut Layout) -> Option<()> {
    const DYNAMIC_SECTION: u64 = 16;
    if layout.0 != [0; _] && !layout.has_started(own) {
        return None;
    }
    // It may have been unloaded without ever having started, so the loader is asked again.
    // SAFETY: a walk is an attempt.
    let object = own
        .word(library as u64 + DYNAMIC_SECTION)
        .and_then(|address| unsafe { loader::object_at(address, &own.reader) });
    let found = object.and_then(|object| {
        Layout::read(own, |name| object.entry.symbol(name).map(|address| address as u64))
    });
    if found.is_none() && ATTEMPTS.fetch_add(1, Relaxed) + 1 == MAX_ATTEMPTS {
        super::warn(&[b"a JVM is of a version that softstep does not know, so it has native stacks only; HotSpot 8 to 25 are known"]);
    }
    *layout = found?;
    layout.has_started(own).then_some(())?;
    record_inlining(layout, own);
    Some(())
}

/// Without this the compiler says where code came from only at safepoints, and time in inlined
/// methods goes to the wrong ones. The code that it generates is the same. The machine must have
/// read its flags.
pub fn record_inlining(layout: &Layout, memory: &impl Memory) {
    if let Some(flag) = layout.unset_flag(memory, "DebugNonSafepoints") {
        // SAFETY: it is the address of a `bool` that the machine only reads from now on.
        unsafe { (flag as *mut bool).write_volatile(true) };
    }
}

/// The thread's memory, in which the code cache is read without asking the kernel first.
struct WithCode<'a> {
    own: &'a OwnThread<'a>,
    code: CodeCache,
}

impl Memory for WithCode<'_> {
    #[inline]
    fn word(&self, address: u64) -> Option<u64> {
        match self.code.is_mapped(address) {
            // SAFETY: it is aligned, and the machine never unmaps its code cache.
            true => Some(unsafe { (address as *const u64).read_volatile() }),
            false => self.own.word(address),
        }
    }
}

struct JavaThread<'a> {
    machine: Machine<'a, WithCode<'a>>,
    has_java_frames: Cell<bool>,
}

impl Memory for JavaThread<'_> {
    #[inline]
    fn word(&self, address: u64) -> Option<u64> {
        self.machine.memory.own.word(address)
    }
}

impl Target for JavaThread<'_> {
    fn module(&self, address: u64) -> Option<Module> {
        (!self.machine.code.contains(address)).then(|| self.machine.memory.own.module(address))?
    }

    fn bytes_from(&self, module: &Module, file_address: u64) -> Option<&[u8]> {
        self.machine.memory.own.bytes_from(module, file_address)
    }

    fn first_stack_pointer(&self) -> Option<u64> {
        self.machine.memory.own.first_stack_pointer()
    }

    fn stack_limit(&self) -> Option<u64> {
        self.machine.memory.own.stack_limit()
    }

    fn debug_frame(&self, module: &Module) -> Option<DebugFrame<'_>> {
        self.machine.memory.own.debug_frame(module)
    }

    fn is_generated(&self, address: u64) -> bool {
        self.machine.code.contains(address)
    }

    fn pass_generated(
        &self,
        registers: &mut Registers,
        is_interrupted: bool,
        visit: &mut dyn FnMut(Frame),
    ) -> Option<Result<(), End>> {
        self.machine
            .pass(registers, is_interrupted, visit)
            .inspect(|_| self.has_java_frames.set(true))
    }
}

/// `None` for a thread with no Java frames, which may be in another runtime.
pub fn walk(interrupted: &Interrupted, stack: &mut StackBuffer) -> Option<End> {
    let Interrupted { slot, registers, own, .. } = *interrupted;
    let layout = layout(own)?;
    let memory = WithCode { own, code: CodeCache::read(own, layout)? };
    let machine = Machine {
        memory: &memory,
        layout,
        code: &memory.code,
        memos: &MEMOS,
        salt: 0,
        namer: &|first_line, text| super::name_function(Language::Java, first_line, text),
        tid: slot.tid(),
    };
    let target = JavaThread { machine, has_java_frames: Cell::new(false) };
    let end = softstep_unwind::walk(&target, &RULES, registers.clone(), |frame| stack.push(frame));
    emit_name(interrupted, &target.machine);
    if !target.has_java_frames.get() {
        stack.clear();
        return None;
    }
    // HotSpot's hand-written routines have no unwind information. A guess that has led from one
    // through checked Java frames to the root was right. One in a JNI library may skip frames.
    let is_hotspots = |pc| {
        // SAFETY: the thread is running that code.
        let object = unsafe { loader::object_at(pc, &own.reader) };
        object.is_none_or(|object| core::ptr::eq(object.entry, LIBRARY.load(Relaxed)))
    };
    Some(if end == End::Guessed && is_hotspots(registers.pc()) { End::Root } else { end })
}

/// The name may not be there yet, so it is looked for after 1, 2, 4 and so on samples.
fn emit_name(thread: &Interrupted, machine: &Machine<WithCode>) {
    let samples = thread.name.samples_without_full_name.get().saturating_add(1);
    thread.name.samples_without_full_name.set(samples);
    if samples.is_power_of_two()
        && let Some(name) = machine.thread_name(&mut [0; MAX_NAME_BYTES])
    {
        link::emit_with(Record::FullName { thread: thread.slot.id() }, &[name]);
        thread.name.samples_without_full_name.set(u16::MAX);
    }
}
