//! What the agent and the observer share about CRuby: the note in which a thread leaves its Ruby
//! stack, and how that is woven into the native one.

use core::sync::atomic::AtomicU64;

use softstep_spool::{End, Frame};

/// A symbol that only the interpreter has.
pub const HALLMARK: &str = "rb_profile_frames";
/// The agent's pointer to a count, and then so many pairs of a thread id and its note's address.
pub const NOTES_SYMBOL: &str = "softstep_ruby_notes";

/// How many entries a note holds. The rest of a sample's room is for native frames.
pub const MAX_ENTRIES: usize = 1984;

/// Nothing is known yet about the thread and the GVL.
pub const UNKNOWN: u64 = 0;
/// The thread has the GVL, or gave it up unwatched, so the entries are out of date.
pub const HOLDING: u64 = 1;
/// It has given up the GVL, to sleep or to do native work.
pub const RELEASED: u64 = 2;
/// It is waiting for the GVL.
pub const WANTING: u64 = 3;

/// The start of a thread's note, which its entries follow.
#[repr(C)]
pub struct Heading {
    /// One of [`UNKNOWN`], [`HOLDING`], [`RELEASED`] and [`WANTING`].
    pub lock: AtomicU64,
    /// When it began to want the GVL, on `CLOCK_MONOTONIC`.
    pub wanted_ns: AtomicU64,
    /// How many entries there are, leaf first.
    pub count: AtomicU64,
    /// Where on the native stack the interpreter was last entered.
    pub innermost: AtomicU64,
    /// The addresses of the interpreter's own code.
    pub interpreter: [AtomicU64; 2],
}

/// One Ruby frame, in a word.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Entry(pub u64);

impl Entry {
    /// Frames were left out here.
    pub const GAP: Self = Self(0);
    /// As the last entry: the frames are those of a fiber that nobody has resumed. Like a thread,
    /// it has no callers, not even the native ones of the thread that runs it.
    pub const NO_CALLER: Self = Self(1 << 58);
    /// The frame is of a method that is written in C.
    pub const NATIVE: u64 = 1 << 56;
    /// That method is an extension's.
    pub const EXTENSION: u64 = 1 << 57;
    const LINE_BITS: u32 = 20;

    /// A line that does not fit becomes 0.
    pub fn new(function: u64, line: u32, flags: u64) -> Self {
        let line = if line >> Self::LINE_BITS == 0 { line.into() } else { 0 };
        Self(flags | function << Self::LINE_BITS | line)
    }

    fn has(self, flag: u64) -> bool {
        self.0 & flag != 0
    }

    fn frame(self) -> Frame {
        match (self.0 % Self::NATIVE) >> Self::LINE_BITS {
            0 => Frame::Gap,
            function => Frame::Runtime { function, line: self.0 as u32 % (1 << Self::LINE_BITS) },
        }
    }
}

/// The interpreter's frames between its entry and a C method: the loop, its caller, and the call.
const DISPATCH_FRAMES: usize = 3;
const MAX_FOREIGN_FRAMES: usize = 48;
const MAX_ROOT_FRAMES: usize = 8;

/// The native frames that called a thread's interpreter. They are remembered because a walk does
/// not get that far from a fiber, nor always from code that the JIT compiler made.
#[derive(Clone, Copy, Default)]
pub struct Root([Option<Frame>; MAX_ROOT_FRAMES]);

/// Takes native frames, leaf first, and puts Ruby's in the place of the interpreter's own.
pub struct Weaver<Entries, Emit> {
    entries: Entries,
    emit: Emit,
    innermost: u64,
    interpreter: core::ops::Range<u64>,
    is_in_leaf: bool,
    /// Whether the leaf is a C method, whose callees in the interpreter are worth showing.
    shows_callees: bool,
    /// The latest leaf frames, oldest first, each with whether it is the interpreter's.
    held: [Option<(Frame, bool)>; DISPATCH_FRAMES],
    /// The other frames that are not the interpreter's, each with whether it starts a run.
    foreign: [(Frame, bool); MAX_FOREIGN_FRAMES],
    foreign_count: usize,
    has_lost_runs: bool,
    is_in_run: bool,
    has_compiled_code: bool,
}

impl<Entries: Iterator<Item = Entry> + Clone, Emit: FnMut(Frame)> Weaver<Entries, Emit> {
    /// The first two are as in a [`Heading`].
    pub fn new(innermost: u64, [start, end]: [u64; 2], entries: Entries, emit: Emit) -> Self {
        Self {
            shows_callees: entries.clone().next().is_some_and(|leaf| leaf.has(Entry::NATIVE)),
            entries,
            emit,
            innermost,
            interpreter: start..end,
            is_in_leaf: true,
            held: [None; DISPATCH_FRAMES],
            foreign: [(Frame::Gap, false); MAX_FOREIGN_FRAMES],
            foreign_count: 0,
            has_lost_runs: false,
            is_in_run: false,
            has_compiled_code: false,
        }
    }

    /// Adds the caller of the last native frame.
    #[inline]
    pub fn push(&mut self, frame: Frame, pc: u64, sp: u64) {
        let is_compiled = matches!(frame, Frame::Generated(_));
        let is_own = is_compiled || self.interpreter.contains(&pc);
        // Code that an extension has generated is not the JIT compiler's.
        let follows_foreign = self.is_in_run || matches!(self.held[2], Some((_, false)));
        self.has_compiled_code |= is_compiled && !follows_foreign;
        if self.is_in_leaf && (is_compiled || sp > self.innermost) {
            self.leave_leaf(is_compiled);
        }
        if self.is_in_leaf {
            if self.shows_callees || !is_own {
                let [oldest, second, third] = self.held;
                self.held = [second, third, Some((frame, is_own))];
                oldest.into_iter().for_each(|(frame, _)| (self.emit)(frame));
            }
        } else if !is_own {
            if self.foreign_count == MAX_FOREIGN_FRAMES {
                (self.foreign_count, self.has_lost_runs, self.is_in_run) = (0, true, false);
            }
            self.foreign[self.foreign_count] = (frame, !self.is_in_run);
            self.foreign_count += 1;
        }
        self.is_in_run = !is_own && !self.is_in_leaf;
    }

    /// Compiled code calls a C method directly, with no frames for dispatch.
    fn leave_leaf(&mut self, is_direct: bool) {
        self.is_in_leaf = false;
        for (frame, is_own) in core::mem::take(&mut self.held).into_iter().flatten() {
            if is_direct || !is_own {
                (self.emit)(frame);
            }
        }
    }

    /// Emits the rest, given why the native walk ended, and says how the whole stack ends.
    pub fn finish(&mut self, end: End, root: &mut Root) -> End {
        self.leave_leaf(false);
        let mut runs = self.foreign[..self.foreign_count].chunk_by(|_, &(_, starts)| !starts);
        let has_no_caller = self.entries.clone().last() == Some(Entry::NO_CALLER);
        let is_whole = matches!(end, End::Root | End::Guessed) && !has_no_caller;
        let outermost = (is_whole && self.is_in_run).then(|| runs.next_back()).flatten();
        let outermost = outermost.unwrap_or_default();
        if !outermost.is_empty() && (end == End::Root || root.0[0].is_none()) {
            root.0 = core::array::from_fn(|index| outermost.get(index).map(|&(frame, _)| frame));
        }

        // Each run is the callees of one extension's method. If the counts differ, nothing says
        // whose a run is, and all are left out. The leaf's own callees may have gone already.
        let is_extension = |entry: &Entry| entry.has(Entry::EXTENSION);
        let spare = match runs.clone().count() {
            0 => None,
            _ if self.has_lost_runs || end != End::Root => None,
            count => self.entries.clone().filter(is_extension).count().checked_sub(count),
        };
        for (depth, entry) in self.entries.clone().filter(|&it| it != Entry::NO_CALLER).enumerate()
        {
            let leaf_has_none = || self.entries.clone().next().is_some_and(|it| is_extension(&it));
            if is_extension(&entry)
                && (spare == Some(0) || spare == Some(1) && depth > 0 && leaf_has_none())
            {
                runs.next().into_iter().flatten().for_each(|&(frame, _)| (self.emit)(frame));
            }
            (self.emit)(entry.frame());
        }

        if end == End::Root && !outermost.is_empty() {
            outermost.iter().for_each(|&(frame, _)| (self.emit)(frame));
        } else if !has_no_caller {
            root.0.into_iter().flatten().for_each(&mut self.emit);
        }
        // The JIT compiler's code has no unwind information, but Ruby's own frames stand for it.
        if self.has_compiled_code { End::Root } else { end }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Native frames are addresses: below 10 the interpreter's. Ruby's are 100 and up.
    fn weave(
        native: &[u64],
        leaves: u64,
        ruby: &[(u64, u64)],
        end: End,
        root: &mut Root,
    ) -> (Vec<u64>, End) {
        let mut woven = Vec::new();
        let entries = ruby.iter().map(|&(function, flags)| Entry::new(function, 1, flags));
        let mut weaver = Weaver::new(leaves, [0, 10], entries, |frame| match frame {
            Frame::Native { address: id, .. } | Frame::Runtime { function: id, .. } => {
                woven.push(id)
            }
            other => panic!("{other:?}"),
        });
        for (&address, sp) in native.iter().zip(1..) {
            weaver.push(Frame::Native { module: 1, address }, address, sp);
        }
        let end = weaver.finish(end, root);
        (woven, end)
    }

    #[test]
    fn callees_extensions_and_callers_stay_and_dispatch_goes() {
        let ruby =
            [(100, Entry::NATIVE), (101, 0), (102, Entry::NATIVE | Entry::EXTENSION), (103, 0)];
        let native = [20, 4, 3, 2, 1, 5, 30, 31, 3, 2, 1, 40, 41];
        let woven = weave(&native, 5, &ruby, End::Root, &mut Root::default());
        assert_eq!(woven, (vec![20, 4, 100, 101, 30, 31, 102, 103, 40, 41], End::Root));
    }

    #[test]
    fn a_walk_that_breaks_off_gets_the_root_of_an_earlier_one_and_is_marked() {
        let mut root = Root::default();
        assert_eq!(weave(&[2, 1, 40], 2, &[(100, 0)], End::Root, &mut root).0, [100, 40]);
        let woven = weave(&[20, 2], 2, &[(101, 0)], End::NoUnwindInfo, &mut root);
        assert_eq!(woven, (vec![20, 101, 40], End::NoUnwindInfo));
    }
}
