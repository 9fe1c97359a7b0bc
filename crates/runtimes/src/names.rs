//! The ids by which frames refer to functions.

use softstep_spool::Frame;

use crate::{Memo, mix};

/// Stands where a frame, or the rest of a chain of them, could not be read.
const UNREADABLE: &[u8] = b"[unreadable Python frames]";

/// Gives functions their ids.
pub struct Names<'a> {
    /// What is known so far.
    pub memo: &'a Memo,
    /// Tells apart the address spaces that share the memo.
    pub space: u64,
    /// Gives a new non-zero id to a name, a NUL and a file, with a first line.
    pub define: &'a mut dyn FnMut(&[u8], u32) -> Option<u64>,
}

impl Names<'_> {
    #[inline]
    pub(crate) fn id(
        &mut self,
        key: u64,
        define: impl FnOnce(&mut Self) -> Option<u64>,
    ) -> Option<u64> {
        self.memo.get(key).or_else(|| define(self).inspect(|&id| self.memo.put(key, id)))
    }

    /// Stands for frames that could not be read.
    pub fn unreadable(&mut self) -> Frame {
        let id = self.id(mix(0, 0), |names| (names.define)(UNREADABLE, 0));
        id.map_or(Frame::Gap, |function| Frame::Runtime { function, line: 0 })
    }
}
