//! Labels on a thread's samples.

use std::ffi::CString;
use std::io;
use std::marker::PhantomData;

use crate::agent;

/// Keeps a label on the calling thread. When it is dropped, the key gets back the value it had.
#[must_use = "the label lasts only as long as this"]
#[derive(Debug)]
pub struct Label {
    key: CString,
    before: Option<CString>,
    on_this_thread: PhantomData<*const ()>,
}

/// Labels the calling thread's samples, in every profile, until the result is dropped.
///
/// # Errors
/// If the key is empty, either text holds a NUL, or the thread's keys and values would take more
/// than 512 bytes.
pub fn label(key: &str, value: &str) -> io::Result<Label> {
    let key = CString::new(key)?;
    let before = agent::replace_label(&key, Some(&CString::new(value)?))?;
    Ok(Label { key, before, on_this_thread: PhantomData })
}

impl Drop for Label {
    fn drop(&mut self) {
        let _ = agent::replace_label(&self.key, self.before.as_deref());
    }
}
