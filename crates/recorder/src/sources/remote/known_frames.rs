//! Remembers the frames that an interpreter's calls stand for.
//!
//! A poll keeps the thread from its CPU, and reading each function's name again would take many times
//! as long as the rest. But code is freed and its memory used again. So a name is trusted only once it
//! has lasted, and is even then read again several times a second.

use rustc_hash::FxHashMap;
use softstep_runtimes::{Call, HeapFrames, Names, WalkError};
use softstep_spool::Frame;
use softstep_unwind::Memory;

use super::lasting_code::Sightings;
use crate::time::MILLISECOND;

const TRUST_NS: u64 = 100 * MILLISECOND;
const MAX_ENTRIES: usize = 1 << 16;

#[derive(Default)]
pub struct KnownFrames {
    /// By address, with the time of the last check.
    codes: FxHashMap<u64, (Sightings, u64)>,
    /// By the code's address, its hash and the position in it.
    frames: FxHashMap<(u64, u64, u32), Option<Frame>>,
}

impl KnownFrames {
    /// As [`HeapFrames::describe`].
    pub fn describe(
        &mut self,
        (interpreter, names): (&dyn HeapFrames, &Names),
        memory: &impl Memory,
        call: Call,
        now_ns: u64,
    ) -> Result<Option<Frame>, WalkError> {
        if self.codes.len() + self.frames.len() > MAX_ENTRIES {
            *self = Self::default();
        }
        let (sightings, checked_ns) = self.codes.entry(call.code).or_default();
        if *checked_ns != now_ns && (!sightings.has_lasted() || now_ns > *checked_ns + TRUST_NS) {
            let Some(hash) = interpreter.code_hash(memory, call.code) else {
                return interpreter.describe(memory, call, names);
            };
            match sightings.has_lasted() && hash != sightings.hash {
                true => *sightings = Sightings::of_changed(hash),
                false => sightings.add(hash),
            }
            *checked_ns = now_ns;
        }
        let key = (call.code, sightings.hash, call.position);
        match self.frames.get(&key) {
            Some(&frame) => Ok(frame),
            None => interpreter
                .describe(memory, call, names)
                .inspect(|&it| _ = self.frames.insert(key, it)),
        }
    }
}
