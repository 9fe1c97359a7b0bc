//! Puts PHP's frames in their places among the native ones.
//!
//! One call of `execute_ex` runs a group of frames, the outermost of which is marked as called from C.
//! The group goes on the leaf side of that call, so the native frames of an internal function follow
//! its name. Nothing links a group to its call, so the two are paired by counting.

use core::ops::Range;

use softstep_spool::{End, Frame, Tier};
use softstep_unwind::Memory;

use super::chain::{Kind, Link};
use super::engine::Php;
use super::layout::BAILOUT;
use super::site::{Code, Leaf};
use crate::merge::{FrameSink, StackEntry};
use crate::names::Names;
use crate::read::Fields;
use crate::runtime::WalkError::{self, Unreadable, WrongKind};

/// With no call of `execute_ex` in between, a thread is no further than this from PHP's last `setjmp`.
const BAILOUT_DISTANCE: u64 = 256 << 10;

/// Gives each group, from the leaf on, the index of the native frame that it goes before.
struct Places<'a> {
    php: &'a Php,
    stack: &'a [StackEntry],
    /// The first index that no group has had.
    next: usize,
    /// How many more groups there are than calls.
    unpaired: usize,
    /// Whether those are the innermost, and not those at a gap or past the last native frame.
    are_unpaired_first: bool,
}

impl<'a> Places<'a> {
    fn new(php: &'a Php, stack: &'a [StackEntry], end: End, calls: usize, groups: usize) -> Self {
        let is_whole = matches!(end, End::Root | End::Guessed)
            && !stack.iter().any(|entry| entry.frame == Frame::Gap);
        let unpaired = groups.saturating_sub(calls);
        let mut places = Self { php, stack, next: 0, unpaired, are_unpaired_first: is_whole };
        // A call has no frames any more while it ends, so a whole stack is paired from its root.
        if is_whole {
            (groups..calls).for_each(|_| _ = places.take());
        }
        places
    }

    fn take(&mut self) -> usize {
        while let Some(entry) = self.stack.get(self.next) {
            if self.unpaired > 0 && (self.are_unpaired_first || entry.frame == Frame::Gap) {
                self.unpaired -= 1;
                return self.next;
            }
            self.next += 1;
            if self.php.runs_frames(entry.frame) {
                return self.next - 1;
            }
        }
        self.next
    }
}

impl Php {
    /// Whether a native stack is that of the one thread which runs PHP.
    pub(super) fn runs_on(&self, memory: &impl Memory, stack: &[StackEntry]) -> bool {
        let is_near_bailout = || {
            let ends = memory.at(self.executor_globals, BAILOUT).zip(stack.first());
            ends.is_some_and(|(it, leaf)| it.wrapping_sub(leaf.address) < BAILOUT_DISTANCE)
        };
        stack.iter().any(|entry| self.runs_frames(entry.frame)) || is_near_bailout()
    }

    pub(super) fn place_frames(
        &self,
        memory: &impl Memory,
        leaf: Leaf,
        names: &Names,
        out: &mut FrameSink,
    ) -> Result<(), WalkError> {
        let stack = out.stack();
        let calls = stack.iter().filter(|entry| self.runs_frames(entry.frame)).count();
        let groups = self.count_groups(memory);
        // A regular expression is compiled to code that has no unwind rules. The guess at its caller
        // was right if it has led to the root through as many calls as there should be.
        let is_in_regex = matches!(stack, [StackEntry { frame: Frame::Generated(_), .. }, ..]);
        if out.end == End::Guessed && is_in_regex && calls > 0 && groups == Some(calls) {
            out.end = End::Root;
        }
        let mut places = Places::new(self, stack, out.end, calls, groups.unwrap_or(calls));
        // The place of the present group, once it has one.
        let mut place = None;
        let mut is_on_this_stack = true;
        // The last function and its id, which spares a recursion most of the reading.
        let mut last = (0, 0);
        self.visit_chain(memory, &mut |link| {
            if link.kind == Kind::FiberStart {
                is_on_this_stack = false;
                out.move_to_index(stack.len());
                return Ok(());
            }
            if is_on_this_stack {
                let from = places.next;
                let index = *place.get_or_insert_with(|| places.take());
                out.move_to_index(self.callback_place(link, stack, from..index).unwrap_or(index));
                place = place.filter(|_| !ends_group(link));
            }
            let site = self.site(memory, link, leaf).ok_or(Unreadable)?;
            let id_of = |function| self.identity(memory, function)?.id(memory, names);
            // While an extension observes calls, even these have frames.
            if let Some(callee) = site.frameless.filter(|&callee| callee != last.0) {
                out.push(Frame::Runtime { function: id_of(callee)?, line: 0, tier: None });
            }
            if link.function != last.0 {
                last = match id_of(link.function) {
                    // An included file's name is freed just before its frame is left.
                    Err(WrongKind) if link.is_current => return Ok(()),
                    id => (link.function, id?),
                };
            }
            let is_compiled = link.is_current && leaf.code != Code::Interpreted;
            let tier = (is_compiled && link.kind == Kind::User).then_some(Tier::Optimised);
            out.push(Frame::Runtime { function: last.1, line: site.line, tier });
            Ok(())
        })
    }

    /// How many groups the thread's present native stack runs.
    fn count_groups(&self, memory: &impl Memory) -> Option<usize> {
        let (mut count, mut is_on_this_stack) = (0, true);
        let counted = self.visit_chain(memory, &mut |link| {
            is_on_this_stack &= link.kind != Kind::FiberStart;
            count += usize::from(is_on_this_stack && ends_group(link));
            Ok(())
        });
        counted.ok().map(|()| count)
    }

    /// An internal function that C has called back belongs at that call, which is among these frames.
    fn callback_place(
        &self,
        link: Link,
        stack: &[StackEntry],
        mut indices: Range<usize>,
    ) -> Option<usize> {
        (link.kind == Kind::Internal && link.is_called_from_c).then_some(())?;
        indices.rfind(|&index| self.calls_function(stack[index].frame))
    }
}

fn ends_group(link: Link) -> bool {
    link.kind == Kind::User && link.is_called_from_c
}
