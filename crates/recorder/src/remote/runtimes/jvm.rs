//! Java frames for a thread in another process.

use std::cell::RefCell;

use softstep_elf::Dynamic;
use softstep_runtimes::jvm::{CodeCache, Layout, MAX_NAME_BYTES, Machine, Memos};
use softstep_spool::{End, Frame, Language};
use softstep_unwind::{Memory, Registers};

use super::Functions;

static MEMOS: Memos = Memos::new();

/// What is asked of the next walk besides its frames, and what it found.
#[derive(Default)]
pub struct JavaNotes {
    pub wants_name: bool,
    pub name: Option<Vec<u8>>,
    /// The name or a frame could not be read. Both may be reached through the machine's list of
    /// threads, which is replaced whenever one starts or ends, so another walk may do better.
    pub is_incomplete: bool,
    /// The address of the JVM's `DebugNonSafepoints`, if the walk has found a JVM in which nobody
    /// has turned that on or off.
    pub unset_flag: Option<u64>,
}

/// What one walk needs, and adds to.
pub struct JavaWalk<'a> {
    /// The id that the thread knows itself by.
    pub tid: u32,
    pub functions: RefCell<&'a mut Functions>,
    pub notes: RefCell<&'a mut JavaNotes>,
}

pub struct VirtualMachine {
    layout: Layout,
    salt: u64,
}

impl VirtualMachine {
    /// The one in a file that is loaded with this bias and has its dynamic section there.
    pub fn find(memory: &impl Memory, bias: u64, dynamic: u64) -> Option<Self> {
        let symbol = |name: &str| Dynamic::new(memory, bias, dynamic).symbol(name);
        symbol(Layout::SYMBOL)?;
        let layout = Layout::read(memory, symbol).filter(|layout| layout.has_started(memory))?;
        Some(Self { layout, salt: crate::spool_folder::random_id() as u64 })
    }

    /// Without this flag the compiler says where code came from only at safepoints.
    pub fn unset_flag(&self, memory: &impl Memory) -> Option<u64> {
        let flag = self.layout.unset_flag(memory, "DebugNonSafepoints")?;
        (memory.word(flag)? as u8 == 0).then_some(flag)
    }

    pub fn has_code_at(&self, memory: &impl Memory, address: u64) -> bool {
        CodeCache::read(memory, &self.layout).is_some_and(|code| code.contains(address))
    }

    fn with_machine<M: Memory, T>(
        &self,
        memory: &M,
        walk: &JavaWalk,
        work: impl FnOnce(&Machine<M>) -> Option<T>,
    ) -> Option<T> {
        let namer = |first_line, text: &[u8]| {
            walk.functions
                .borrow_mut()
                .with_names(Language::Java, 0, |names| (names.define)(text, first_line))
        };
        let (layout, code) = (&self.layout, &CodeCache::read(memory, &self.layout)?);
        let (salt, tid) = (self.salt, walk.tid);
        work(&Machine { memory, layout, code, memos: &MEMOS, salt, namer: &namer, tid })
    }

    /// As [`softstep_unwind::Target::pass_generated`].
    pub fn pass(
        &self,
        memory: &impl Memory,
        walk: &JavaWalk,
        registers: &mut Registers,
        is_interrupted: bool,
        visit: &mut dyn FnMut(Frame),
    ) -> Option<Result<(), End>> {
        let passed =
            self.with_machine(memory, walk, |it| it.pass(registers, is_interrupted, visit))?;
        self.note_name(memory, walk);
        let mut notes = walk.notes.borrow_mut();
        notes.is_incomplete |= passed.is_err() || notes.wants_name;
        Some(passed)
    }

    /// Reads the thread's name, if that is wanted.
    pub fn note_name(&self, memory: &impl Memory, walk: &JavaWalk) {
        if walk.notes.borrow().wants_name {
            let name = self.with_machine(memory, walk, |machine| {
                machine.thread_name(&mut [0; MAX_NAME_BYTES]).map(<[u8]>::to_vec)
            });
            let mut notes = walk.notes.borrow_mut();
            (notes.wants_name, notes.name) = (name.is_none(), name);
        }
    }
}
