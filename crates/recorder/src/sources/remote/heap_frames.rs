//! Merges an interpreter's frames into a stack that the kernel has copied.
//!
//! They come from a [`Snapshot`], which is of a later moment. So they are joined to the native frames
//! only if the thread has not moved since.

use softstep_runtimes::{HeapFrames, Loaded, MergedStack, Names, ProcessMemory, StackEntry};
use softstep_spool::{End, Frame, TaskWriter};
use softstep_unwind::Memory;

use super::snapshot::{CopiedCalls, Snapshot};
use super::view::View;
use super::window::Window;

/// The call that an interpreter's frame has made is still the same one if this many of its native
/// frames are unchanged. The first few are alike for every call, but hold its registers and arguments.
const DISTINCTIVE_FRAMES: usize = 4;

/// A snapshot, and for the names of its functions the process as it is now.
struct Backed<'a, 'b>(&'a Snapshot, &'a View<'b>);

impl Memory for Backed<'_, '_> {
    fn word(&self, address: u64) -> Option<u64> {
        self.0.word(address).or_else(|| self.1.word(address))
    }
}

impl ProcessMemory for Backed<'_, '_> {}

/// A sampled stack, as far as it has been merged.
pub struct Sampled {
    pub end: End,
    /// Whether frames were copied only after the thread had had a chance to run on.
    pub is_late: bool,
    /// Whether the stack has only the frames of that later moment.
    pub is_replaced: bool,
    /// What follows the stack's root.
    pub labels: Vec<Frame>,
}

impl Sampled {
    pub fn new(end: End) -> Self {
        Self { end, is_late: false, is_replaced: false, labels: Vec::new() }
    }

    /// Adds the frames of one runtime, if it has any that a snapshot can hold.
    pub fn merge(
        &mut self,
        (view, window): (&View, &Window),
        runtime: &Loaded,
        stack: &mut MergedStack,
    ) {
        let entries = stack.entries();
        let Some(frames) = runtime.heap_frames() else { return };
        let evaluator = entries.iter().position(|entry| frames.is_evaluator(entry.frame));
        if evaluator.is_none() && !entries.iter().any(|entry| entry.is_in(runtime.module().key)) {
            return;
        }
        let snapshots = view.space.begin_snapshots().inspect(|it| it.include(runtime));
        let snapshot = snapshots.and_then(|snapshots| snapshots.after(&window.moment));
        let copied = snapshots.zip(snapshot.as_deref()).and_then(|(snapshots, snapshot)| {
            let copied = snapshot.calls_in(runtime)?;
            snapshots
                .has_same_code(copied, view, frames)
                .then_some((Backed(snapshot, view), copied))
        });

        let names = runtime.names(view);
        match (copied, evaluator) {
            (Some((memory, copied)), _)
                if copied.is_whole && has_stayed(window, memory.0, entries, evaluator) =>
            {
                let mut thread = view.thread(&memory);
                thread.subject.hint = Some(copied.hint);
                self.end = stack.merge(self.end, |out| runtime.frames(&thread, out));
            }
            // Any moment at which it still runs is as fair as that of the sample, but a sleep is not.
            (Some((memory, copied)), Some(_)) if !memory.0.was_asleep => {
                (self.end, self.is_replaced) =
                    (replace(stack, frames, (&memory, copied), &names), true);
            }
            (_, Some(evaluator)) => {
                self.end = stack.merge(End::Unreadable, |out| {
                    out.move_to_index(evaluator);
                    out.push(names.unreadable());
                });
            }
            (_, None) => return,
        }
        // Without its frames, a late snapshot says nothing of the work that was sampled.
        let is_of_stack =
            |it: &&Snapshot| self.end != End::Unreadable || it.is_prompt(window.moment.time_ns);
        if let Some(snapshot) = snapshot.as_deref().filter(is_of_stack)
            && self.labels.is_empty()
        {
            frames.labels(snapshot, &mut TaskWriter::new(&mut |frame| self.labels.push(frame)));
        }
        self.is_late |= snapshot.is_some_and(|it| !it.is_prompt(window.moment.time_ns));
    }
}

/// Whether the thread was still in the same call of the interpreter's when the snapshot was taken.
fn has_stayed(
    window: &Window,
    snapshot: &Snapshot,
    entries: &[StackEntry],
    evaluator: Option<usize>,
) -> bool {
    let callee = entries.get(evaluator.map_or(0, |index| index.saturating_sub(DISTINCTIVE_FRAMES)));
    let ends = callee.zip(entries.last());
    ends.is_some_and(|(first, last)| window.is_same_in(snapshot, first.address..last.address))
}

/// Fills the stack with the snapshot's frames alone.
fn replace(
    stack: &mut MergedStack,
    frames: &dyn HeapFrames,
    (memory, copied): (&Backed, &CopiedCalls),
    names: &Names,
) -> End {
    stack.clear();
    if !copied.is_whole {
        stack.push(names.unreadable(), 0);
    }
    for &call in &copied.calls {
        let Ok(frame) = frames.describe(memory, call, names) else {
            stack.push(names.unreadable(), 0);
            return End::Unreadable;
        };
        frame.into_iter().for_each(|frame| stack.push(frame, 0));
    }
    End::Late
}
