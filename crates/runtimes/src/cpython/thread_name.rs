//! A thread's name in `threading`, which the kernel is told only from 3.14 on, and then cut short.
//!
//! The outermost frame of such a thread is `Thread._bootstrap`, whose `self` has the name.

use softstep_unwind::Memory;

use super::interpreter::CPython;
use super::objects::TAG_BITS;
use super::text::{MAX_CHARACTERS, Text};
use crate::read::Fields;
use crate::runtime::MAX_THREAD_NAME_BYTES;

impl CPython {
    pub(super) fn starts_thread(&self, memory: &impl Memory, frame: u64) -> Option<bool> {
        let name = memory.at(self.code_of(memory, frame)?, self.layout.name)?;
        let name = Text::read(memory, &self.layout, name)?;
        Some(name.is(memory, "Thread._bootstrap") || name.is(memory, "_bootstrap"))
    }

    /// `None` unless it is printable, which is how a name that is being replaced is told.
    #[cold]
    #[inline(never)]
    pub(super) fn name_of_thread<'a>(
        &self,
        memory: &impl Memory,
        frame: u64,
        buffer: &'a mut [u8; MAX_THREAD_NAME_BYTES],
    ) -> Option<&'a [u8]> {
        let layout = &self.layout;
        let thread = memory.at(frame, layout.locals)? & !TAG_BITS;
        let name = Text::read(memory, layout, layout.attribute(memory, thread, "_name")?)?;
        let mut whole = [0; 4 * MAX_CHARACTERS];
        let length = name.encode(memory, &mut whole)?;
        let name = str::from_utf8(&whole[..length]).ok()?;
        let name =
            Some(name).filter(|name| !name.is_empty() && !name.contains(char::is_control))?;
        let kept = &mut buffer[..name.floor_char_boundary(MAX_THREAD_NAME_BYTES)];
        kept.copy_from_slice(&name.as_bytes()[..kept.len()]);
        Some(kept)
    }
}
