//! The chain of `await`s of a coroutine that is suspended.
//!
//! What a coroutine awaits is on top of its frame's stack of values.

use softstep_spool::TaskWriter;

use super::layout::Coroutine;
use super::objects::{Objects, TAG_BITS};
use crate::read::Fields;

/// A longer chain is taken for one that goes round in circles.
const MAX_DEPTH: usize = 2048;
/// A chain is followed from its outer end and written from its inner one, so many links at a time.
const BATCH: usize = 64;

/// In a frame of 3.9 and 3.10, and in any later one.
const VALUES: u64 = 64;
const TOP_IN_3_9: u64 = 72;
const DEPTH_IN_3_10: u64 = 80;
const STATE_IN_3_10: u64 = 108;
const TOP: u64 = 64;

/// One coroutine or generator of a chain.
#[derive(Clone, Copy)]
pub(super) struct Link {
    pub frame: u64,
    pub is_running: bool,
    /// The address just past the top of its stack of values, if it may be awaiting something.
    top: Option<u64>,
}

impl Objects<'_> {
    /// `None` for what is no coroutine of the interpreter's own, and for one that has ended.
    pub(super) fn coroutine(&self, mut object: u64) -> Option<Link> {
        for _ in 0..3 {
            match self.type_name(object).bytes() {
                b"coroutine" | b"generator" | b"async_generator" => return self.link(object),
                b"coroutine_wrapper"
                | b"anext_awaitable"
                | b"async_generator_asend"
                | b"async_generator_athrow" => object = self.changing_field(object, 0)?,
                _ => break,
            }
        }
        None
    }

    fn link(&self, coroutine: u64) -> Option<Link> {
        let memory = &self.changing;
        let own_frame = || self.changing_field(coroutine, 0).filter(|&frame| frame != 0);
        Some(match self.layout().tasks.coroutine {
            Coroutine::FrameWithTop => {
                let frame = own_frame()?;
                let (values, top) = (memory.at(frame, VALUES)?, memory.at(frame, TOP_IN_3_9)?);
                Link { frame, is_running: top == 0, top: (top > values).then_some(top) }
            }
            Coroutine::FrameWithDepth => {
                let frame = own_frame()?;
                let depth = u64::from(memory.u32_at(frame, DEPTH_IN_3_10)?);
                let is_running = memory.u8_at(frame, STATE_IN_3_10)? as i8 >= 0;
                let top = memory.at(frame, VALUES)?.checked_add(8 * depth);
                Link { frame, is_running, top: top.filter(|_| depth != 0 && !is_running) }
            }
            Coroutine::Inline { frame, created, running, has_top_pointer } => {
                let state =
                    Some(memory.u8_at(coroutine, frame - 5)? as i8).filter(|&it| it <= running)?;
                let frame = coroutine.checked_add(frame)?;
                let top = || match has_top_pointer {
                    true => memory.at(frame, TOP),
                    false => {
                        let index = u64::from(memory.u32_at(frame, TOP)?);
                        frame.checked_add(self.layout().locals + 8 * index)
                    }
                };
                let top = (created < state && state < running).then(top).flatten();
                Link { frame, is_running: state == running, top }
            }
        })
    }

    /// A coroutine and those that it awaits, outermost first.
    pub(super) fn chain(&self, first: Link) -> impl Iterator<Item = Link> {
        let awaited = |link: &Link| {
            let value = |depth: u64| self.changing.word(link.top?.checked_sub(8 * depth)?);
            // From 3.15 a null or a small integer lies above it.
            let is_object = |&word: &u64| word > TAG_BITS && word & TAG_BITS != TAG_BITS;
            self.coroutine(value(1).filter(is_object).or_else(|| value(2))? & !TAG_BITS)
        };
        core::iter::successors(Some(first), awaited).take(MAX_DEPTH)
    }

    /// Writes the frames of a chain's first links, innermost first, and gives that one.
    pub(super) fn write_chain(
        &self,
        first: Link,
        most: usize,
        out: &mut TaskWriter,
    ) -> Option<Link> {
        let (depth, mut innermost) = (self.chain(first).take(most).count(), None);
        for start in (0..depth).step_by(BATCH).rev() {
            let mut links = [None; BATCH];
            let batch = self.chain(first).take(depth).skip(start);
            links.iter_mut().zip(batch).for_each(|(place, link)| *place = Some(link));
            for link in links.into_iter().rev().flatten() {
                innermost.get_or_insert(link);
                self.write_frame(link.frame, out)?;
            }
        }
        innermost
    }
}
