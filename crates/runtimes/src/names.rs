//! The ids by which frames refer to functions.

use softstep_spool::Frame;

use crate::memo::{Memos, mix};
use crate::process::Process;

const MAX_REMARK_BYTES: usize = 128;

/// Gives one language's functions their ids.
#[derive(Clone, Copy)]
pub struct Names<'a> {
    process: &'a dyn Process,
    language: &'static str,
    pub(crate) memos: &'a Memos,
    /// Every key in the memos starts from this.
    pub(crate) salt: u64,
}

impl<'a> Names<'a> {
    /// For a runtime that has this [`Runtime::LANGUAGE`](crate::Runtime::LANGUAGE).
    #[inline]
    pub fn new(process: &'a dyn Process, language: &'static str) -> Self {
        let (memos, salt) = process.memos();
        Self { process, language, memos, salt: mix(salt, language.as_ptr() as u64) }
    }

    /// The id of the function that `key` stands for. `define` is called only if it has none yet.
    #[inline]
    pub(crate) fn id(&self, key: u64, define: impl FnOnce() -> Option<u64>) -> Option<u64> {
        self.memos.function(key, define)
    }

    /// Something about the process that is not 0, and that `find` works out only if it has been forgotten.
    pub(crate) fn recall(&self, key: [u64; 2], find: impl FnOnce() -> Option<u64>) -> Option<u64> {
        self.recalled(key).or_else(|| find().inspect(|&found| self.remember(key, found)))
    }

    pub(crate) fn recalled(&self, key: [u64; 2]) -> Option<u64> {
        self.memos.sites.get(key.into_iter().fold(self.salt, mix))
    }

    pub(crate) fn remember(&self, key: [u64; 2], value: u64) {
        self.memos.sites.put(key.into_iter().fold(self.salt, mix), value);
    }

    /// As [`Process::define_function`].
    pub(crate) fn define(&self, text: &[u8], first_line: u32) -> Option<u64> {
        self.process.define_function(self.language, text, first_line)
    }

    /// The id of a function that is only a remark, in these parts.
    pub(crate) fn remark(&self, parts: &[&str]) -> Option<u64> {
        let bytes = || parts.iter().flat_map(|part| part.bytes());
        self.id(bytes().map(u64::from).fold(self.salt, mix), || {
            let mut text = [0; MAX_REMARK_BYTES];
            let length = text.iter_mut().zip(bytes()).map(|(place, byte)| *place = byte).count();
            self.define(&text[..length], 0)
        })
    }

    /// Stands where a frame, or the rest of a chain of them, could not be read.
    pub fn unreadable(&self) -> Frame {
        self.remark_frame(&["[unreadable ", self.language, " frames]"])
    }

    pub(crate) fn remark_frame(&self, parts: &[&str]) -> Frame {
        self.remark(parts).map_or(Frame::Gap, |function| Frame::Runtime {
            function,
            line: 0,
            tier: None,
        })
    }
}
