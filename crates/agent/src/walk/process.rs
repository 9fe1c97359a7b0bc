//! This process, as the runtimes' readers see it.

use core::cell::{Cell, OnceCell};

use softstep_arch::page;
use softstep_elf::{self as elf, Segment};
use softstep_runtimes::{
    Flag, Getter, LastingAddress, Loading, Marks, Memos, Process, ProcessMemory,
};
use softstep_spool::{Frame, Record};
use softstep_unwind::{Memory, Module, Target};

use super::helpers::{Interrupted, helpers};
use crate::signals::faults;
use crate::{link, loader};

#[unsafe(link_section = ".bss.tables")]
static MEMOS: Memos = Memos::new();

/// Tells the recorder a function's name, and says whether there was room. The text is in parts.
pub fn define_function(function: u64, language: &str, first_line: u32, text: &[&[u8]]) -> bool {
    let parts = [language.as_bytes(), b"\0"].into_iter().chain(text.iter().copied());
    let record = Record::Function { function, first_line };
    link::spool()
        .is_some_and(|spool| link::emit_at(spool, crate::sys::time::now_ns(), record, parts))
}

/// A frame that is known by its text alone. The recorder is told the text when it is first met.
pub fn named_frame(language: &str, text: &[&[u8]]) -> Option<Frame> {
    let define = || {
        let function = link::control()?.new_id();
        define_function(function, language, 0, text).then_some(function)
    };
    let function = MEMOS
        .function(crate::sys::mix(crate::sys::hash(text), link::generation().into()), define)?;
    Some(Frame::Runtime { function, line: 0, tier: None })
}

/// Tells the user why a runtime's frames are missing.
pub fn warn(message: &str) {
    link::emit_with(Record::Notice { warning: true }, &[message.as_bytes()]);
}

pub fn set_flag(flag: Flag) {
    // SAFETY: a `Flag` is the address of a `bool` that its runtime only reads from now on.
    unsafe { (flag.address() as *mut bool).write_volatile(true) };
}

/// It serves one walk, which must be an attempt.
pub(super) struct OwnProcess<'a> {
    pub thread: &'a Interrupted<'a>,
    /// The numbers of pages that have been read. A runtime's objects are strewn over many, and the
    /// kernel is asked about each only once. No address has the number that fills it at first.
    pages: [Cell<u64>; 64],
    survives_faults: OnceCell<bool>,
}

impl<'a> OwnProcess<'a> {
    #[inline]
    pub fn new(thread: &'a Interrupted<'a>) -> Self {
        Self { thread, pages: [const { Cell::new(u64::MAX) }; _], survives_faults: OnceCell::new() }
    }
}

impl Memory for OwnProcess<'_> {
    #[inline]
    fn word(&self, address: u64) -> Option<u64> {
        let page = address / page::MIN_BYTES as u64;
        let known = &self.pages[page as usize % self.pages.len()];
        if known.get() == page && address.is_multiple_of(8) {
            // SAFETY: the word is aligned, and its page was found readable a moment ago. If it has
            // been unmapped since, the fault only ends the attempt.
            return Some(unsafe { (address as *const u64).read_volatile() });
        }
        self.thread.own.reader.word(address).inspect(|_| known.set(page))
    }
}

impl ProcessMemory for OwnProcess<'_> {
    #[inline]
    fn lasting_word(&self, address: LastingAddress) -> Option<u64> {
        // SAFETY: a `LastingAddress` is aligned, and is never unmapped.
        Some(unsafe { (address.get() as *const u64).read_volatile() })
    }

    /// One question about the handler for faults spares one about each page.
    #[inline]
    fn expected_word(&self, address: u64) -> Option<u64> {
        let Interrupted { private_stack, context, .. } = *self.thread;
        let survives_faults = || context.is_some_and(|it| faults::would_survive(private_stack, it));
        if *self.survives_faults.get_or_init(survives_faults)
            && address.is_multiple_of(8)
            && address != 0
        {
            // SAFETY: the word is aligned, and a fault only ends the attempt.
            return Some(unsafe { (address as *const u64).read_volatile() });
        }
        self.word(address)
    }
}

impl Process for OwnProcess<'_> {
    fn module_at(&self, address: u64) -> Option<Module> {
        self.thread.own.module(address)
    }

    fn symbol(&self, module: &Module, name: &str) -> Option<u64> {
        self.thread.own.object(module)?.entry.symbol(name).map(|address| address as u64)
    }

    fn search_variables(
        &self,
        module: &Module,
        marks: &Marks,
        search: &mut dyn FnMut(&[u8], u64) -> bool,
    ) {
        let Some(object) = self.thread.own.object(module) else { return };
        if object.notes().any(|note| note.owner.starts_with(marks.note_owner)) {
            let segments =
                elf::segments(object.table).filter(|it| it.kind == Segment::LOAD && it.writable);
            let mut parts =
                segments.filter_map(|it| object.bytes_from(it.address.next_multiple_of(8)));
            parts.any(|variables| search(variables, object.bias()));
        }
    }

    fn constants(&self, module: &Module, file_address: u64) -> Option<&[u8]> {
        self.thread.own.bytes_from(module, file_address)
    }

    fn agent_word(&self, name: &'static str) -> Option<u64> {
        // SAFETY: the agent is never unloaded.
        let agent = unsafe { loader::object_at(&raw const MEMOS as u64, &self.thread.own.reader) }?;
        self.word(agent.entry.symbol(name)? as u64).filter(|&word| word != 0)
    }

    #[inline]
    fn memos(&self) -> (&Memos, u64) {
        (&MEMOS, link::generation().into())
    }

    /// The name is in the spool before any sample that refers to it, so a kill loses none.
    fn define_function(&self, language: &'static str, text: &[u8], first_line: u32) -> Option<u64> {
        let function = link::control()?.new_id();
        define_function(function, language, first_line, &[text]).then_some(function)
    }

    /// A recorder that has attached leaves the runtime as it found it.
    fn set_flag(&self, flag: Flag) {
        if !link::is_joined() {
            set_flag(flag);
        }
    }

    fn warn(&self, message: &'static str) {
        warn(message);
    }

    fn loading(&self, module: &Module) -> Option<Loading> {
        Some(match self.thread.own.object(module)? {
            object if object.entry.is_program() => Loading::Program,
            object if object.is_permanent() => Loading::AtStart,
            _ => Loading::Later,
        })
    }

    fn getter(&self, module: &Module, getter: Getter) -> Option<extern "C" fn() -> u64> {
        let address =
            self.thread.own.object(module)?.to_permanent()?.entry.symbol(getter.name())?;
        // SAFETY: a `Getter` names a function of this type, and its object is never unloaded.
        Some(unsafe { core::mem::transmute::<usize, extern "C" fn() -> u64>(address) })
    }

    fn ask_helper(&self, module: &Module, take: &mut dyn FnMut(&dyn Memory)) {
        if let Some(helper) = helpers().find(|helper| module.contains(helper.address)) {
            (helper.answer)(self.thread, take);
        }
    }
}
