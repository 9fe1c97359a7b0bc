//! Java frames for a thread in another process.

use std::cell::RefCell;

use softstep_runtimes::dynamic_symbol;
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
        let symbol = |name: &str| dynamic_symbol(memory, bias, dynamic, name);
        symbol(Layout::SYMBOL)?;
        let layout = Layout::read(memory, symbol).filter(|layout| layout.has_started(memory))?;
        Some(Self { layout, salt: crate::spool_folder::random_id() as u64 })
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
        let namer = |first_line, text: &[u8]| {
            walk.functions
                .borrow_mut()
                .with_names(Language::Java, 0, |names| (names.define)(text, first_line))
        };
        let (layout, code) = (&self.layout, &CodeCache::read(memory, &self.layout)?);
        let machine = Machine {
            memory,
            layout,
            code,
            memos: &MEMOS,
            salt: self.salt,
            namer: &namer,
            tid: walk.tid,
        };
        let passed = machine.pass(registers, is_interrupted, visit)?;
        let mut notes = walk.notes.borrow_mut();
        if std::mem::take(&mut notes.wants_name) {
            notes.name = machine.thread_name(&mut [0; MAX_NAME_BYTES]).map(<[u8]>::to_vec);
            notes.is_incomplete = notes.name.is_none();
        }
        notes.is_incomplete |= passed.is_err();
        Some(passed)
    }
}
