//! What a reader may ask of the process that it reads. The agent answers from inside, and the
//! recorder from outside.

use softstep_unwind::{Memory, Module};

use crate::memo::Memos;

/// A process's memory.
pub trait ProcessMemory: Memory {
    /// Like [`Memory::word`], for a word that needs no check. Inside the process, each check of a
    /// page is a system call.
    #[inline]
    fn lasting_word(&self, address: LastingAddress) -> Option<u64> {
        self.word(address.get())
    }

    /// Like [`Memory::word`], for an address that comes from a sound object and not from a guess. If it
    /// cannot be read after all, that may cost the rest of the stack.
    #[inline]
    fn expected_word(&self, address: u64) -> Option<u64> {
        self.word(address)
    }
}

/// Memory in which every word is [expected](ProcessMemory::expected_word).
pub(crate) struct Expected<'a, M>(pub &'a M);

impl<M: ProcessMemory> Memory for Expected<'_, M> {
    #[inline]
    fn word(&self, address: u64) -> Option<u64> {
        self.0.expected_word(address)
    }
}

/// All that a reader needs of a process besides its memory.
pub trait Process {
    /// The module that covers an address now. It is not searched for a runtime.
    fn module_at(&self, address: u64) -> Option<Module>;

    /// The address of a symbol that a module exports.
    fn symbol(&self, module: &Module, name: &str) -> Option<u64>;

    /// Passes the module's initialised variables to `search`, a part at a time until it returns
    /// true, if the file has these marks. The second argument is what has been added to each
    /// pointer in them.
    fn search_variables(
        &self,
        module: &Module,
        marks: &Marks,
        search: &mut dyn FnMut(&[u8], u64) -> bool,
    );

    /// The module's constants, from a virtual address of its file to the end of that segment.
    fn constants(&self, module: &Module, file_address: u64) -> Option<&[u8]>;

    /// The value of a word that the agent in the process exports, unless it is still 0.
    fn agent_word(&self, name: &'static str) -> Option<u64>;

    /// Where the ids of functions are remembered, and a number that keeps this process's keys
    /// apart from those of others that share them.
    fn memos(&self) -> (&Memos, u64);

    /// Gives a function a new id, which is not 0, and tells the recorder. `text` is its name, its
    /// file and its linkage name, with a NUL between each two. The last two may be left out.
    fn define_function(&self, language: &'static str, text: &[u8], first_line: u32) -> Option<u64>;

    /// Sets a flag of the runtime's, if that is allowed.
    fn set_flag(&self, flag: Flag);

    /// Tells the user why a runtime's frames are missing.
    fn warn(&self, _message: &'static str) {}

    /// The addresses of a module's variables, if there is no agent whose helper would read its runtime.
    fn variables_without_agent(&self, _module: &Module) -> Option<core::ops::Range<u64>> {
        None
    }

    /// How a module came into the process. It is known only inside.
    fn loading(&self, _module: &Module) -> Option<Loading> {
        None
    }

    /// One of the module's functions, where each walk runs on the thread that it reads.
    fn getter(&self, _module: &Module, _getter: Getter) -> Option<extern "C" fn() -> u64> {
        None
    }

    /// Runs the agent's helper for the runtime in this module, where the walk runs on the thread
    /// that it reads. A helper calls the runtime's own functions, and passes what it learns to
    /// `take`, as memory that starts at address 0.
    fn ask_helper(&self, _module: &Module, _take: &mut dyn FnMut(&dyn Memory)) {}
}

/// From outside a module's extent is that of one mapping, so only these tell it from another.
pub(crate) fn is_same(one: &Module, other: &Module) -> bool {
    (one.key, one.bias) == (other.key, other.bias)
}

/// Whether a module has not been unloaded.
pub(crate) fn is_still_loaded(module: &Module, process: &dyn Process) -> bool {
    process.module_at(module.start).is_some_and(|now| is_same(module, &now))
}

/// How a module came into a process.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Loading {
    /// It is the program.
    Program,
    /// It is a library that was loaded at start-up, and so is never unloaded.
    AtStart,
    /// It was loaded by `dlopen`.
    Later,
}

/// What tells the files of one compiler from others. A process keeps notes in its memory, but the
/// names of sections are only in the file.
pub struct Marks {
    /// The owner of one of its notes, with the NUL.
    pub note_owner: &'static [u8],
    /// The sections that may hold the variables. The first that is present does.
    pub sections: &'static [&'static str],
}

// The agent acts on the next three without any check, so only readers in this crate can make them.

/// The address of an aligned word that stays mapped for as long as the process lives.
#[derive(Clone, Copy)]
pub struct LastingAddress(pub(crate) u64);

impl LastingAddress {
    /// The address.
    #[inline]
    pub fn get(self) -> u64 {
        self.0
    }
}

/// A `bool` that a runtime only reads from now on, and that makes its profile more exact.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Flag {
    pub(crate) address: u64,
    /// What the user is told if it is not set from the runtime's start on.
    pub if_late: &'static str,
}

impl Flag {
    /// Where it is.
    pub fn address(self) -> u64 {
        self.address
    }
}

/// An exported function that takes no argument and returns a word, and that a signal handler may
/// call for as long as the process lives.
#[derive(Clone, Copy)]
pub struct Getter(pub(crate) &'static str);

impl Getter {
    /// Its symbol.
    pub fn name(self) -> &'static str {
        self.0
    }
}
