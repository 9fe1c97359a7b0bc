//! A process that a test builds in memory.

use std::cell::RefCell;
use std::collections::BTreeMap;

use softstep_spool::{End, Frame};
use softstep_unwind::{Memory, Module};

use crate::memo::Memos;
use crate::merge::{MergedStack, StackEntry};
use crate::process::{Flag, Marks, Process, ProcessMemory};
use crate::runtime::{Runtime, Subject, ThreadView, WalkError};

const MODULE_BYTES: u64 = 1 << 20;

#[derive(Default)]
pub struct FakeProcess {
    /// By address, with unreadable memory between them.
    blocks: BTreeMap<u64, Vec<u8>>,
    modules: Vec<Module>,
    loads: u64,
    symbols: BTreeMap<(u64, &'static str), u64>,
    pub agent_words: BTreeMap<&'static str, u64>,
    pub variables: Vec<u8>,
    /// The text and first line of each function, whose id is one more than its index.
    pub functions: RefCell<Vec<(String, u32)>>,
    pub warnings: RefCell<Vec<&'static str>>,
    pub flags: RefCell<Vec<Flag>>,
    memos: Box<Memos>,
}

pub fn native(module: u64, address: u64) -> Frame {
    Frame::Native { module, address }
}

pub fn function(id: u64) -> Frame {
    Frame::Runtime { function: id, line: 0, tier: None }
}

/// Each frame's address or id, and 0 for a gap.
pub fn numbers(entries: &[StackEntry]) -> Vec<u64> {
    let number = |entry: &StackEntry| match entry.frame {
        Frame::Native { address, .. } | Frame::Generated(address) => address,
        Frame::Runtime { function, .. } => function,
        Frame::Column(_) | Frame::Gap | Frame::Task(_) | Frame::Text(_) => 0,
    };
    entries.iter().map(number).collect()
}

impl FakeProcess {
    /// Zeroed memory, above all that was allocated before.
    pub fn allocate(&mut self, bytes: u64) -> u64 {
        let end = self.blocks.last_key_value().map(|(start, block)| start + block.len() as u64);
        let address = end.unwrap_or(1 << 32).next_multiple_of(4096) + 4096;
        self.blocks.insert(address, vec![0; bytes.next_multiple_of(8) as usize + 8]);
        address
    }

    pub fn write(&mut self, address: u64, bytes: &[u8]) {
        let (start, block) = self.blocks.range_mut(..=address).next_back().unwrap();
        block[(address - start) as usize..][..bytes.len()].copy_from_slice(bytes);
    }

    pub fn set(&mut self, address: u64, word: u64) {
        self.write(address, &word.to_le_bytes());
    }

    pub fn set_fields(&mut self, object: u64, fields: &[(u64, u64)]) {
        fields.iter().for_each(|&(offset, word)| self.set(object + offset, word));
    }

    /// An object with these words at these offsets.
    pub fn object(&mut self, bytes: u64, fields: &[(u64, u64)]) -> u64 {
        let address = self.allocate(bytes);
        self.set_fields(address, fields);
        address
    }

    pub fn load(&mut self) -> Module {
        self.loads += 1;
        let bias = self.loads * MODULE_BYTES;
        let module = Module {
            key: self.loads,
            start: bias,
            end: bias + MODULE_BYTES,
            bias,
            ..Module::default()
        };
        self.modules.push(module);
        module
    }

    pub fn unload(&mut self, module: &Module) {
        self.modules.retain(|other| other != module);
    }

    pub fn export(&mut self, module: &Module, name: &'static str, address: u64) {
        self.symbols.insert((module.key, name), address);
    }

    /// The `pthread_t` of a new thread that has this id.
    pub fn pthread(&mut self, tid: u32) -> u64 {
        let pthread = self.allocate(2 << 12) + (1 << 12);
        self.write(pthread + softstep_arch::thread::TID_OFFSETS[0], &tid.to_le_bytes());
        pthread
    }

    pub fn detect<R: Runtime>(&self, module: &Module) -> R {
        R::detect(module, self, self).unwrap().unwrap()
    }

    pub fn view<'a, R: Runtime>(
        &'a self,
        module: &'a Module,
        tid: u32,
        state: &'a R::ThreadState,
    ) -> ThreadView<'a, R, Self> {
        let subject = Subject { tid, ..Subject::default() };
        ThreadView { memory: self, process: self, module, subject, state }
    }

    /// Merges a runtime's frames into native ones, each with its stack pointer.
    pub fn merge<R: Runtime>(
        runtime: &R,
        thread: &ThreadView<R, Self>,
        (walked, end): (&[(Frame, u64)], End),
    ) -> (Vec<StackEntry>, Result<End, WalkError>) {
        let (mut stack, mut result) = (Box::<MergedStack>::default(), Ok(()));
        walked.iter().for_each(|&(frame, sp)| stack.push(frame, sp));
        let end = stack.merge(end, |out| result = runtime.frames(thread, out));
        (stack.entries().to_vec(), result.map(|()| end))
    }

    /// `NAME:LINE` for a runtime's frame, and the address for a native one.
    pub fn spell(&self, frames: impl IntoIterator<Item = Frame>) -> String {
        let spell = |frame| match frame {
            Frame::Runtime { function, line, .. } => {
                let (text, _) = &self.functions.borrow()[function as usize - 1];
                format!("{}:{line}", text.split('\0').next().unwrap())
            }
            Frame::Native { address, .. } | Frame::Generated(address) => address.to_string(),
            Frame::Column(column) => format!("@{column}"),
            Frame::Gap | Frame::Task(_) | Frame::Text(_) => "...".into(),
        };
        frames.into_iter().map(spell).collect::<Vec<_>>().join(" ")
    }

    fn bytes_from(&self, address: u64) -> Option<&[u8]> {
        let (start, block) = self.blocks.range(..=address).next_back()?;
        block.get((address - start) as usize..)
    }
}

impl Memory for FakeProcess {
    fn word(&self, address: u64) -> Option<u64> {
        self.bytes_from(address)?.first_chunk().copied().map(u64::from_le_bytes)
    }
}

impl ProcessMemory for FakeProcess {}

impl Process for FakeProcess {
    fn module_at(&self, address: u64) -> Option<Module> {
        self.modules.iter().copied().find(|module| module.contains(address))
    }

    fn symbol(&self, module: &Module, name: &str) -> Option<u64> {
        self.symbols.get(&(module.key, name)).copied()
    }

    fn search_variables(&self, _: &Module, _: &Marks, search: &mut dyn FnMut(&[u8], u64) -> bool) {
        search(&self.variables, 0);
    }

    fn constants(&self, module: &Module, file_address: u64) -> Option<&[u8]> {
        self.bytes_from(file_address.wrapping_add(module.bias))
    }

    fn agent_word(&self, name: &'static str) -> Option<u64> {
        self.agent_words.get(name).copied()
    }

    fn memos(&self) -> (&Memos, u64) {
        (&self.memos, 0)
    }

    fn define_function(&self, _: &'static str, text: &[u8], first_line: u32) -> Option<u64> {
        let mut functions = self.functions.borrow_mut();
        functions.push((String::from_utf8_lossy(text).into(), first_line));
        Some(functions.len() as u64)
    }

    fn set_flag(&self, flag: Flag) {
        self.flags.borrow_mut().push(flag);
    }

    fn warn(&self, message: &'static str) {
        self.warnings.borrow_mut().push(message);
    }
}
