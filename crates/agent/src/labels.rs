//! A thread's labels. Setting one is a copy and a hash; the recorder hears of it with the next
//! sample, or at once if it is watching the thread's waits.

use core::cell::Cell;
use core::sync::atomic::{Ordering::SeqCst, compiler_fence};

use softstep_abi::table::MAX_LABEL_BYTES;
use softstep_spool::Record;

use crate::sys::{self, Errno};
use crate::thread::Thread;
use crate::{modules, process, scopes};

/// Each key and value, each ended by NUL.
#[derive(Clone, Copy)]
struct Text {
    bytes: [u8; MAX_LABEL_BYTES],
    length: usize,
}

impl Default for Text {
    fn default() -> Self {
        Self { bytes: [0; MAX_LABEL_BYTES], length: 0 }
    }
}

impl Text {
    fn as_bytes(&self) -> &[u8] {
        &self.bytes[..self.length]
    }

    fn pairs(&self) -> impl Iterator<Item = (&[u8], &[u8])> {
        let mut words = self.as_bytes().split(|&byte| byte == 0);
        core::iter::from_fn(move || words.next().zip(words.next()))
    }

    fn push(&mut self, (key, value): (&[u8], &[u8])) -> sys::Result<()> {
        for word in [key, value] {
            let place = self.bytes.get_mut(self.length..=self.length + word.len());
            place.ok_or(Errno(libc::E2BIG))?[..word.len()].copy_from_slice(word);
            self.length += word.len() + 1;
        }
        Ok(())
    }
}

#[derive(Default)]
pub struct Labels {
    text: Cell<Text>,
    /// A hash of the text; 0 if it is empty, or while it changes.
    key: Cell<u64>,
    announced_key: Cell<u64>,
}

impl Labels {
    /// Sets a label, or with no value removes it, or with no key removes all.
    pub fn set(
        &self,
        thread: &Thread,
        key: Option<&[u8]>,
        value: Option<&[u8]>,
    ) -> sys::Result<()> {
        let (before, mut text) = (self.text.get(), Text::default());
        let kept = before.pairs().filter(|&(other, _)| key.is_some_and(|key| key != other));
        kept.chain(key.zip(value)).try_for_each(|pair| text.push(pair))?;
        let hash = if text.length == 0 { 0 } else { modules::hash(&[text.as_bytes()]).max(1) };
        if hash == self.key.get() {
            return Ok(());
        }
        thread.mark_if_watched();
        // A tick may come between any two of these.
        self.key.set(0);
        compiler_fence(SeqCst);
        self.text.set(text);
        compiler_fence(SeqCst);
        self.key.set(hash);
        compiler_fence(SeqCst);
        if scopes::is_watched(thread) {
            self.announce(thread);
        }
        Ok(())
    }

    pub fn get(&self, key: &[u8], place: &mut [u8; MAX_LABEL_BYTES]) -> sys::Result<()> {
        let text = self.text.get();
        let (_, value) =
            text.pairs().find(|&(other, _)| other == key).ok_or(Errno(libc::ENOENT))?;
        softstep_launch::search::join(place, &[value]);
        Ok(())
    }

    /// Tells the recorder of the labels if they have changed, and gives the key for a sample.
    #[inline]
    pub fn announce(&self, thread: &Thread) -> u64 {
        let key = self.key.get();
        if key == self.announced_key.get() { key } else { self.announce_change(thread, key) }
    }

    #[inline(never)]
    fn announce_change(&self, thread: &Thread, key: u64) -> u64 {
        let text = if key == 0 { Text::default() } else { self.text.get() };
        let record = Record::Labels { thread: thread.id(), key };
        if !process::emit_with(record, [text.as_bytes()].into_iter()) {
            return 0;
        }
        self.announced_key.set(key);
        key
    }

    /// For a forked child, whose thread is new to the recorder.
    pub fn forget_announcement(&self) {
        self.announced_key.set(0);
    }
}
