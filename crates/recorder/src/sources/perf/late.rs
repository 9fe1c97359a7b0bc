//! Samples whose snapshots came late, because the scheduler kept a copier waiting.
//!
//! That has nothing to do with what the program was doing, so the thread's next sample can stand
//! for them without bias, just as if the rate had been lower. Even one that is whole is left out,
//! since long calls are whole more often than brief ones. One with no such successor is stored.

use std::collections::VecDeque;

use softstep_spool::{Author, End, Frame, StackBuffer};

use crate::sources::writer::SpoolWriter;
use crate::time::MILLISECOND;

/// How long a sample waits for a successor. A thread that shares its CPU gets it back by then.
const PATIENCE_NS: u64 = 30 * MILLISECOND;

struct Held {
    author: Author,
    thread: u64,
    end: End,
    frames: Vec<Frame>,
}

#[derive(Default)]
pub struct LateSamples(VecDeque<Held>);

impl LateSamples {
    pub fn hold(&mut self, author: Author, thread: u64, end: End, stack: &StackBuffer) {
        self.0.push_back(Held { author, thread, end, frames: stack.frames().collect() });
    }

    /// Drops those of a thread that has had a prompt snapshot, and says how many they were.
    pub fn replace(&mut self, thread: u64) -> u64 {
        let before = self.0.len();
        self.0.retain(|held| held.thread != thread);
        (before - self.0.len()) as u64
    }

    /// Stores those that have waited long enough by this time. `stack` is room to work in.
    pub fn store_overdue(&mut self, now_ns: u64, stack: &mut StackBuffer, writer: &SpoolWriter) {
        while let Some(held) = self.0.pop_front_if(|it| it.author.time_ns + PATIENCE_NS < now_ns) {
            stack.clear();
            held.frames.into_iter().for_each(|frame| stack.push(frame));
            writer.write_sample(held.author, held.thread, (1, held.end), stack);
        }
    }
}
