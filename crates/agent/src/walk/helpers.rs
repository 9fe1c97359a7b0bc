//! The optional part of a runtime's support that runs inside it and calls its own functions.

use softstep_spool::Frame;
use softstep_unwind::{Memory, Registers};

use super::native::OwnThread;
use crate::arch::Context;
use crate::slots::PrivateStack;
use crate::sys::once::OnceCell;

static HELPERS: [OnceCell<Helper>; 4] = [const { OnceCell::new() }; _];

/// The calling thread, while a sample of it is taken.
pub struct Interrupted<'a> {
    pub private_stack: &'a PrivateStack,
    /// Where the walk starts.
    pub registers: &'a Registers,
    /// The frame of the signal that caused the sample, if one did.
    pub context: Option<&'a Context>,
    /// A frame to put beneath the innermost one.
    pub leaf: Option<Frame>,
    /// Whether a runtime's frames will do, which spares the native walk.
    pub skips_native_frames: bool,
    pub own: &'a OwnThread<'a>,
}

/// Takes a helper's answer, as memory that starts at address 0.
pub type Taker<'a> = &'a mut dyn FnMut(&dyn Memory);

/// Answers [`softstep_runtimes::Process::ask_helper`] for one runtime.
pub struct Helper {
    /// Any address in the runtime's module, which is never unloaded.
    pub address: u64,
    pub answer: fn(&Interrupted, Taker),
}

/// Call it once for each runtime.
pub fn register_helper(helper: Helper) {
    HELPERS.iter().try_fold(helper, |helper, place| place.set(helper).err());
}

#[inline]
pub(super) fn helpers() -> impl Iterator<Item = &'static Helper> {
    HELPERS.iter().map_while(OnceCell::get)
}
