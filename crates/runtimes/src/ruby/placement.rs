//! Puts Ruby's frames in the place of the interpreter's native ones.
//!
//! Only the innermost entry into the interpreter has a known address. Native frames below it are
//! the leaf's callees. Above it, each run of frames that are not the interpreter's was called by one
//! method of an extension, so runs and methods are paired by their order.

use core::cell::Cell;
use core::ops::Range;

use softstep_spool::{End, Frame, Tier};

use super::snapshot::Entry;
use crate::merge::{FrameSink, StackEntry};

/// The interpreter's frames between its entry and a C method: the loop, its caller, and the call.
const DISPATCH_FRAMES: usize = 3;
/// An extension that calls its own code through the interpreter, as it does to release the GVL, has
/// at most this many of the interpreter's frames in its run.
const HELPER_FRAMES: usize = 2;
const MAX_ROOT_FRAMES: usize = 8;

/// The native frames that called a thread's interpreter. They are remembered because a walk does
/// not get that far from a fiber, nor always from code that the JIT compiler made.
#[derive(Default)]
pub(super) struct Root([Cell<Option<Frame>>; MAX_ROOT_FRAMES]);

impl Root {
    fn remember(&self, frames: &[StackEntry]) {
        let mut frames = frames.iter().take_while(|it| !it.is_runtime()).map(|it| it.frame);
        self.0.iter().for_each(|place| place.set(frames.next()));
    }

    fn frames(&self) -> impl Iterator<Item = Frame> {
        self.0.iter().map_while(Cell::get)
    }
}

/// The stack before Ruby's turn.
#[derive(Clone, Copy)]
struct NativeStack<'a> {
    entries: &'a [StackEntry],
    /// The key of the interpreter's module.
    interpreter: u64,
}

impl NativeStack<'_> {
    fn is_compiled(self, index: usize) -> bool {
        matches!(self.entries.get(index), Some(StackEntry { frame: Frame::Generated(_), .. }))
    }

    /// Whether a frame is of the interpreter or its JIT compiler. A gap counts as its callee does.
    #[inline]
    fn is_own(self, index: usize) -> bool {
        let index = index.saturating_sub(usize::from(self.entries[index].frame == Frame::Gap));
        self.entries[index].is_in(self.interpreter) || self.is_compiled(index)
    }

    /// Code that an extension has generated and called is not the JIT compiler's.
    fn has_compiled_code(self) -> bool {
        (0..self.entries.len()).any(|it| self.is_compiled(it) && (it == 0 || self.is_own(it - 1)))
    }

    /// The runs of other frames in a range. A run goes on past `spared` of the interpreter's.
    fn runs(self, mut within: Range<usize>, spared: usize) -> impl Iterator<Item = Range<usize>> {
        core::iter::from_fn(move || {
            let start = within.find(|&index| !self.is_own(index))?;
            let is_near =
                |end: usize| (end..within.end).take(spared + 1).find(|&it| !self.is_own(it));
            let mut end = start + 1;
            while let Some(index) = is_near(end) {
                end = index + 1;
            }
            within.start = end;
            Some(start..end)
        })
    }
}

/// One thread's Ruby frames, leaf first, and its innermost entry into the interpreter.
pub(super) struct RubyStack<Entries> {
    pub entries: Entries,
    pub innermost: u64,
}

impl<Entries: DoubleEndedIterator<Item = Entry> + Clone> RubyStack<Entries> {
    /// `interpreter` is the key of its module.
    pub fn place(&self, interpreter: u64, root: &Root, out: &mut FrameSink) {
        let native = NativeStack { entries: out.stack(), interpreter };
        let (depth, leaf_end) = (native.entries.len(), self.pass_callees(native, out));

        let has_caller = self.entries.clone().next_back() != Some(Entry::NO_CALLER);
        let is_whole = has_caller && matches!(out.end, End::Root | End::Guessed);
        let callers =
            (leaf_end..depth).rev().take_while(|&index| is_whole && !native.is_own(index));
        let callers = &native.entries[depth - callers.count()..];
        let inner = leaf_end..depth - callers.len();
        self.push_frames(native, inner.clone(), out);

        if !callers.is_empty() && (out.end == End::Root || root.frames().next().is_none()) {
            root.remember(callers);
        }
        let trusts_callers = out.end == End::Root || callers.iter().any(StackEntry::is_runtime);
        if callers.is_empty() || !trusts_callers {
            out.hide(inner.end..depth);
            root.frames().filter(|_| has_caller).for_each(|frame| out.push(frame));
        }
        // The JIT compiler's code has no unwind information, but Ruby's own frames stand for it.
        if native.has_compiled_code() {
            out.end = End::Root;
        }
    }

    /// Moves past the native frames that Ruby's leaf has called, and says how many they are.
    fn pass_callees(&self, native: NativeStack, out: &mut FrameSink) -> usize {
        let is_callee =
            |&it: &usize| !native.is_compiled(it) && native.entries[it].address <= self.innermost;
        let count = (0..native.entries.len()).take_while(is_callee).count();
        // Only a C method's callees in the interpreter are worth showing. Compiled code calls one
        // directly, with no frames for dispatch.
        let shown = match self.entries.clone().next().is_some_and(|leaf| leaf.has(Entry::NATIVE)) {
            true if native.is_compiled(count) => count,
            true => count.saturating_sub(DISPATCH_FRAMES),
            false => 0,
        };
        (shown..count).filter(|&index| native.is_own(index)).for_each(|it| out.hide(it..it + 1));
        out.move_to_index(count);
        count
    }

    /// Adds Ruby's frames in the place of these native ones, with each extension's callees.
    fn push_frames(&self, native: NativeStack, indices: Range<usize>, out: &mut FrameSink) {
        let is_extension = |entry: &Entry| entry.has(Entry::EXTENSION);
        let pairing =
            (out.end == End::Root).then(|| self.pairing(native, indices.clone())).flatten();
        let (spared, first_owner) = pairing.unwrap_or((0, usize::MAX));
        let mut runs = native.runs(indices.clone(), spared);
        for (depth, entry) in self.entries.clone().filter(|&it| it != Entry::NO_CALLER).enumerate()
        {
            if is_extension(&entry)
                && depth >= first_owner
                && let Some(run) = runs.next()
            {
                out.hide(0..run.start);
                out.move_to_index(run.end);
            }
            // The leaf's line may be stale in compiled code, and a reader must be able to tell.
            let is_compiled =
                depth == 0 && !entry.has(Entry::NATIVE) && native.is_compiled(indices.start);
            out.push(entry.frame(is_compiled.then_some(Tier::Optimised)));
        }
        // Nothing says which of Ruby's frames lie between those of another language.
        if pairing.is_none() && native.entries[indices.clone()].iter().any(StackEntry::is_runtime) {
            out.mark_as_guess();
        }
        out.hide(0..indices.end);
    }

    /// How many of the interpreter's frames a run may hold, and the depth from which each
    /// extension's method has one. If no choice makes the counts agree, nothing says whose a run
    /// is, and all are left out.
    fn pairing(&self, native: NativeStack, indices: Range<usize>) -> Option<(usize, usize)> {
        native.runs(indices.clone(), 0).next()?;
        let methods = self.entries.clone().filter(|entry| entry.has(Entry::EXTENSION)).count();
        let is_leaf_one = self.entries.clone().next().is_some_and(|it| it.has(Entry::EXTENSION));
        let has_gap = native.entries[indices.clone()].iter().any(|it| it.frame == Frame::Gap);
        [HELPER_FRAMES, 0].into_iter().find_map(|spared| {
            match methods.checked_sub(native.runs(indices.clone(), spared).count())? {
                0 => Some((spared, 0)),
                // The leaf's callees have been passed already.
                1 if is_leaf_one && !has_gap => Some((spared, 1)),
                _ => None,
            }
        })
    }
}
