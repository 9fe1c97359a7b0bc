//! HotSpot, read through the tables in which it describes its own structures to debuggers.
//!
//! No code of the virtual machine is run, and no agent is loaded into it. So a walk needs no
//! safepoint, works at any instruction and from another process, and yields names at once.

mod code;
mod layout;
mod method;
mod thread;
mod walk;

use core::ops::Range;

use code::Heap;
pub use layout::Layout;
pub use softstep_spool::Tier;
use softstep_unwind::Memory;
pub use thread::MAX_NAME_BYTES;

use crate::Memo;

/// The most code heaps that HotSpot has.
const MAX_HEAPS: usize = 4;

/// Gives a function its id. It is passed the first line and the text of a
/// [`Record::Function`](softstep_spool::Record::Function).
pub type Namer<'a> = &'a dyn Fn(u32, &[u8]) -> Option<u64>;

/// What the walks of one namer remember.
pub struct Memos {
    functions: Memo,
    frames: Memo,
}

impl Memos {
    /// Empty ones, which are all zeroes.
    #[allow(clippy::new_without_default)] // too large for a stack
    pub const fn new() -> Self {
        Self { functions: Memo::new(), frames: Memo::new() }
    }
}

/// Where a virtual machine's generated code is, at one moment.
#[derive(Clone, Default)]
pub struct CodeCache {
    heaps: [Heap; MAX_HEAPS],
    interpreter: Range<u64>,
    /// Where Java code returns to the native code that called it.
    call_stub_return: u64,
}

/// A virtual machine, for the length of one walk.
pub struct Machine<'a, M> {
    /// Its memory.
    pub memory: &'a M,
    /// Its structures.
    pub layout: &'a Layout,
    /// Its code.
    pub code: &'a CodeCache,
    /// What earlier walks found.
    pub memos: &'a Memos,
    /// Tells it from the other processes that share those.
    pub salt: u64,
    /// Names functions.
    pub namer: Namer<'a>,
    /// The kernel's id of the thread that is being walked, as its process knows it.
    pub tid: u32,
}

impl<M: Memory> Machine<'_, M> {
    fn get(&self, base: u64, field: layout::Field) -> Option<u64> {
        self.layout.get(self.memory, base, field)
    }
}
