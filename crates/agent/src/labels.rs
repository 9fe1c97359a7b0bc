//! A thread's labels. Setting one is a copy and a hash. The recorder is told of them with the next
//! sample, or at once if it is measuring the thread's waits.

use core::cell::Cell;
use core::sync::atomic::Ordering::SeqCst;
use core::sync::atomic::compiler_fence;

use softstep_abi::table::MAX_LABEL_BYTES;
use softstep_spool::Record;

use crate::link;
use crate::slots::Slot;
use crate::sys::{self, Errno};

/// Each key and value, each ended by NUL.
#[derive(Clone, Copy)]
pub struct Text {
    /// Zeroes follow the text.
    pub bytes: [u8; MAX_LABEL_BYTES],
    length: usize,
}

impl Default for Text {
    fn default() -> Self {
        Self { bytes: [0; MAX_LABEL_BYTES], length: 0 }
    }
}

/// No key is empty.
fn pairs(text: &[u8]) -> impl Iterator<Item = (&[u8], &[u8])> {
    let mut words = text.split(|&byte| byte == 0);
    core::iter::from_fn(move || words.next().filter(|key| !key.is_empty()).zip(words.next()))
}

impl Text {
    /// These labels, which zeroes may follow, with a change as for [`Labels::set`].
    pub fn edited(before: &[u8], key: Option<&[u8]>, value: Option<&[u8]>) -> sys::Result<Self> {
        let mut text = Self::default();
        let kept = pairs(before).filter(|&(other, _)| key.is_some_and(|key| key != other));
        kept.chain(key.zip(value)).try_for_each(|pair| text.push(pair))?;
        Ok(text)
    }

    fn as_bytes(&self) -> &[u8] {
        &self.bytes[..self.length]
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
    /// Sets a label, or with no value removes it, or with no key removes all. If that changes anything,
    /// it calls `before_change` first, and gives true.
    pub fn set(
        &self,
        key: Option<&[u8]>,
        value: Option<&[u8]>,
        before_change: impl FnOnce(),
    ) -> sys::Result<bool> {
        let text = Text::edited(self.text.get().as_bytes(), key, value)?;
        let hash = if text.length == 0 { 0 } else { sys::hash(&[text.as_bytes()]).max(1) };
        if hash == self.key.get() {
            return Ok(false);
        }
        before_change();
        // A tick may come between any two of these.
        self.key.set(0);
        compiler_fence(SeqCst);
        self.text.set(text);
        compiler_fence(SeqCst);
        self.key.set(hash);
        compiler_fence(SeqCst);
        Ok(true)
    }

    pub fn get(&self, key: &[u8], place: &mut [u8; MAX_LABEL_BYTES]) -> sys::Result<()> {
        let text = self.text.get();
        let (_, value) =
            pairs(text.as_bytes()).find(|&(other, _)| other == key).ok_or(Errno(libc::ENOENT))?;
        softstep_launch::search::join(place, &[value]);
        Ok(())
    }

    /// Tells the recorder of the labels if they have changed, and gives the key for a sample.
    #[inline]
    pub fn announce(&self, slot: &Slot) -> u64 {
        let key = self.key.get();
        if key == self.announced_key.get() { key } else { self.announce_change(slot, key) }
    }

    #[inline(never)]
    fn announce_change(&self, slot: &Slot, key: u64) -> u64 {
        let text = if key == 0 { Text::default() } else { self.text.get() };
        let record = Record::Labels { thread: slot.id(), key };
        if !link::emit_with(record, &[text.as_bytes()]) {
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
