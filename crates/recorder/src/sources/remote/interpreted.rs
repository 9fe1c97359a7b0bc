//! Reads the frames that an interpreter keeps for a thread whose registers are not known.

use softstep_runtimes::{Call, HeapFrames, Loaded};
use softstep_spool::{End, StackBuffer, TaskWriter};

use super::blocks::Copying;
use super::confirmation::confirm;
use super::view::View;
use crate::procfs;
use crate::time::monotonic_ns;

/// A running thread's chain of frames may lead astray, and be whole again a moment later.
const TRIES: usize = 4;

/// What makes the next reading of a thread quick.
#[derive(Default)]
pub struct Hints {
    /// What [`HeapFrames::calls`] last gave.
    pub(super) state: u64,
    /// The blocks that the last reading needed.
    blocks: Vec<u64>,
    /// Whether it is the first thread of its process, once that has mattered.
    is_first: Option<bool>,
}

/// A thread, by its id in its own PID namespace, and whether it has been off its CPU since before it
/// was read.
pub struct Reading<'a> {
    pub tid: u32,
    pub hints: &'a mut Hints,
    pub is_still: &'a dyn Fn() -> bool,
}

impl Reading<'_> {
    /// `Ok(None)` if the interpreter lacks the thread.
    fn calls<'a>(
        &mut self,
        view: &View<'a>,
        frames: &dyn HeapFrames,
    ) -> Result<Option<(Copying<'a>, Vec<Call>)>, ()> {
        let (memory, mut calls) = (view.space.copying().ok_or(())?, Vec::new());
        memory.read_ahead(self.hints.blocks.iter().copied());
        let found = frames.calls(&memory, self.tid, self.hints.state, &mut |call| calls.push(call));
        let Some(state) = found.map_err(drop)? else { return Ok(None) };
        (self.hints.state, self.hints.blocks) = (state, memory.used());
        Ok(Some((memory, calls)))
    }

    fn is_first_thread(&mut self, pid: u32) -> bool {
        let is_first = || procfs::innermost_id(pid).unwrap_or(pid) == self.tid;
        *self.hints.is_first.get_or_insert_with(is_first)
    }

    /// Fills the stack, and says why it ends. `None` if the thread has no frames in this runtime.
    pub(super) fn fill(
        &mut self,
        view: &View,
        runtime: &Loaded,
        stack: &mut StackBuffer,
    ) -> Option<End> {
        let (frames, names) = (runtime.heap_frames()?, runtime.names(view));
        if frames.is_single_threaded() && !self.is_first_thread(view.space.pid) {
            return None;
        }
        let Some(found) = (0..TRIES).find_map(|_| self.calls(view, frames).ok()) else {
            stack.push(names.unreadable());
            return Some(End::Unreadable);
        };
        let (memory, mut calls) = found.filter(|(_, calls)| !calls.is_empty())?;
        let is_whole =
            (self.is_still)() || confirm(&mut calls, || Some(self.calls(view, frames).ok()??.1));
        if !is_whole {
            stack.push(names.unreadable());
        }
        let (mut known, now_ns) = (view.space.known_frames.borrow_mut(), monotonic_ns());
        for call in calls {
            let Ok(frame) = known.describe((frames, &names), &memory, call, now_ns) else {
                stack.push(names.unreadable());
                return Some(End::Unreadable);
            };
            frame.into_iter().for_each(|frame| stack.push(frame));
        }
        frames.labels(&memory, &mut TaskWriter::new(&mut |frame| stack.push(frame)));
        Some(if is_whole { End::Root } else { End::Unreadable })
    }
}
