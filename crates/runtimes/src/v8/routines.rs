//! Says what kind of code an address is in: V8's C++, a builtin, or code that it has generated.

use core::cell::Cell;

use softstep_spool::Frame;
use softstep_unwind::{Memory, Module};

use super::builtins::Text;
use super::code::Code;
use super::heap::{FAILED_SEARCHES, Heap};
use crate::process::Process;

/// Failures are counted for each block of this size.
const BLOCK_BYTES: u64 = 4096;
/// After so many in a row the block is taken for another compiler's, and searched only now and then.
const MAX_FAILURES: u64 = 8;
const RETRY_PERIOD: u64 = 256;

/// A copy of the builtins.
#[derive(Clone, Copy)]
pub struct BuiltinsCopy {
    /// What was added to their addresses in the file.
    bias: u64,
    /// From outside, a copy that maps the file again is a module, whose frames the walker has visited.
    is_module: bool,
}

/// The copy that a thread has run last. Each isolate has its own.
pub type KnownCopy = Cell<Option<BuiltinsCopy>>;

pub struct Routines<'a, M> {
    pub heap: Heap<'a, M>,
    pub text: &'a Text,
    pub module: &'a Module,
    pub process: &'a dyn Process,
    pub copy: &'a KnownCopy,
}

impl<M: Memory> Routines<'_, M> {
    /// Whether an address is in the C++ of V8's file. All of V8's frames lead back to that.
    #[inline]
    pub fn is_compiled(&self, address: u64) -> bool {
        let file_address = address.wrapping_sub(self.module.bias);
        self.text.all.contains(&file_address) && !self.text.builtins.contains(&file_address)
    }

    #[inline]
    pub fn is_builtin(&self, address: u64) -> bool {
        self.text.builtins.contains(&address.wrapping_sub(self.module.bias))
            || self.copy_at(address).is_some()
    }

    /// Whether an address is V8's and in no module, as far as that is known without a search.
    #[inline]
    pub fn is_known_outside_modules(&self, address: u64) -> bool {
        match self.copy_at(address) {
            Some(copy) => !copy.is_module,
            None => !self.module.contains(address) && self.heap.known_code(address).is_some(),
        }
    }

    /// The builtin at an address in a copy, as the frame that it would be in V8's file.
    pub fn frame_in_copy(&self, address: u64) -> Option<Frame> {
        let copy = self.copy_at(address).filter(|copy| !copy.is_module)?;
        Some(Frame::Native { module: self.module.key, address: address.wrapping_sub(copy.bias) })
    }

    /// The generated code at an address that may be another compiler's, or no code at all. If there is
    /// none, [`Self::is_builtin`] is exact afterwards. A search that fails takes ten times as long as a walk.
    #[inline]
    pub fn code_at(&self, address: u64) -> Option<Code> {
        if self.is_builtin(address) {
            return None;
        }
        self.heap.known_code(address).or_else(|| {
            // The count is stored plus 1.
            let (names, key) = (&self.heap.names, [FAILED_SEARCHES, address / BLOCK_BYTES]);
            let failures = names.recalled(key).map_or(0, |count| count - 1);
            let is_due = failures < MAX_FAILURES || failures.is_multiple_of(RETRY_PERIOD);
            let code = is_due.then(|| self.search(address)).flatten();
            if code.is_none() && !self.is_builtin(address) {
                names.remember(key, failures + 2);
            } else if failures != 0 {
                names.remember(key, 1);
            }
            code
        })
    }

    /// The same for an address that a frame of V8's returns to, which is always worth a search.
    pub fn running_code(&self, address: u64) -> Option<Code> {
        self.heap.known_code(address).or_else(|| self.search(address))
    }

    #[inline]
    fn copy_at(&self, address: u64) -> Option<BuiltinsCopy> {
        self.copy.get().filter(|copy| self.text.builtins.contains(&address.wrapping_sub(copy.bias)))
    }

    /// Looks for the code at an address, and else for a copy of the builtins.
    #[inline(never)]
    fn search(&self, address: u64) -> Option<Code> {
        let copy = match self.process.module_at(address) {
            Some(Module { key, bias, .. }) => (key == self.module.key && bias != self.module.bias)
                .then_some(BuiltinsCopy { bias, is_module: true }),
            None => {
                if let Some(code) = self.heap.search_for_code(address) {
                    return Some(code);
                }
                let bias =
                    self.text.bias_of_copy((self.module, self.process), self.heap.memory, address);
                bias.map(|bias| BuiltinsCopy { bias, is_module: false })
            }
        };
        self.copy.set(copy.or(self.copy.get()));
        None
    }
}
