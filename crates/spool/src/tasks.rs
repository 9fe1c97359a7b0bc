//! What a stack says about its task. That follows the thread's root, so it goes wherever the frames
//! go and needs no record.
//!
//! ```text
//! the thread's frames, leaf first
//! Text...                     the task's labels: each key and value, ended by NUL
//! Task, Text..., one frame    the task's id, its name, and the outermost of the frames that are its own
//! Task, Text..., frames...    the same for each task that awaits the one before, with all its frames
//! ```
//!
//! A sample of a task that is on no thread has all of that task's frames there too. The frames before
//! the labels then say what keeps its thread from it, if it is ready.

use crate::sample::Frame;

/// A label whose key is this and then an id, in decimal, makes a sample count for that scope.
pub const SCOPE_KEY: &str = "\x01";

const TEXT_BYTES: usize = 7;
/// The part of a stack that is kept at its root end holds all of these.
const MAX_WORDS: usize = 768;
const MAX_NAME_BYTES: usize = 128;

/// A task's id, which is never 0, from a hash of what tells it from other tasks.
pub fn task_id(hash: u64) -> u64 {
    (hash >> 8).max(1)
}

/// Adds the labels and the tasks to a stack.
pub struct TaskWriter<'a> {
    push: &'a mut dyn FnMut(Frame),
    /// How many words follow the thread's root so far.
    words: usize,
    has_task: bool,
    /// Set for a thread that may soon have a task though it does not move: its job is not awaited yet.
    pub may_get_task: bool,
}

impl<'a> TaskWriter<'a> {
    /// For a stack that has all of its thread's frames.
    pub fn new(push: &'a mut dyn FnMut(Frame)) -> Self {
        Self { push, words: 0, has_task: false, may_get_task: false }
    }

    /// Whether a task has been added.
    pub fn has_task(&self) -> bool {
        self.has_task
    }

    /// Adds a frame of the last task. Before any labels or task, it is one more of the thread's.
    pub fn frame(&mut self, frame: Frame) {
        let is_past_root = self.words != 0 || matches!(frame, Frame::Task(_) | Frame::Text(_));
        self.words += usize::from(is_past_root);
        match self.words {
            ..MAX_WORDS => (self.push)(frame),
            MAX_WORDS => (self.push)(Frame::Gap),
            _ => {}
        }
    }

    /// Adds the labels, unless there are some already. They must come before any task.
    pub fn labels(&mut self, text: impl IntoIterator<Item = u8>) {
        if self.words == 0 {
            self.text(text);
        }
    }

    /// Begins a task, which has this [`task_id`]. Its name may be empty.
    pub fn task(&mut self, id: u64, name: impl IntoIterator<Item = u8>) {
        self.has_task = true;
        self.frame(Frame::Task(id));
        self.text(name.into_iter().take(MAX_NAME_BYTES));
    }

    fn text(&mut self, bytes: impl IntoIterator<Item = u8>) {
        let mut bytes = bytes.into_iter().peekable();
        while bytes.peek().is_some() {
            let mut word = [0; 8];
            word[..TEXT_BYTES].fill_with(|| bytes.next().unwrap_or(0));
            self.frame(Frame::Text(u64::from_le_bytes(word)));
        }
    }
}

#[cfg(feature = "reader")]
pub use reading::{TaskFrames, TaskPart};

#[cfg(feature = "reader")]
mod reading {
    use alloc::string::String;
    use alloc::vec::Vec;

    use super::{Frame, SCOPE_KEY, TEXT_BYTES};

    /// What follows the root of a stack. The default is nothing.
    #[derive(Clone, Copy, Debug, Default)]
    pub struct TaskFrames<'a>(&'a [Frame]);

    /// One task of a stack.
    #[derive(Clone, Copy, Debug)]
    pub struct TaskPart<'a> {
        /// Its id within its image.
        pub id: u64,
        /// Its name, as the frames hold it.
        pub name_words: &'a [Frame],
        /// Its frames, leaf first; of a task that the thread is running, only the outermost.
        pub frames: &'a [Frame],
    }

    fn split_text(frames: &[Frame]) -> (&[Frame], &[Frame]) {
        frames.split_at(frames.iter().take_while(|it| matches!(it, Frame::Text(_))).count())
    }

    fn bytes_of(words: &[Frame]) -> Vec<u8> {
        let bytes = |frame: &Frame| match *frame {
            Frame::Text(word) => word.to_le_bytes(),
            _ => [0; 8],
        };
        words.iter().flat_map(|word| bytes(word).into_iter().take(TEXT_BYTES)).collect()
    }

    impl<'a> TaskFrames<'a> {
        /// Divides a stack into its thread's frames and the rest.
        pub fn split(frames: &'a [Frame]) -> (&'a [Frame], Self) {
            let end = frames.iter().position(|it| matches!(it, Frame::Task(_) | Frame::Text(_)));
            let (own, rest) = frames.split_at(end.unwrap_or(frames.len()));
            (own, Self(rest))
        }

        /// The labels, as the frames hold them. They are empty if there are none.
        pub fn label_words(self) -> &'a [Frame] {
            split_text(self.0).0
        }

        fn pairs(self) -> Vec<(String, String)> {
            let text = bytes_of(self.label_words());
            let mut words = text.split(|&byte| byte == 0).map(String::from_utf8_lossy);
            let pairs = core::iter::from_fn(|| words.next().zip(words.next()));
            pairs.take_while(|it| !it.0.is_empty()).map(|it| (it.0.into(), it.1.into())).collect()
        }

        /// The user's labels.
        pub fn labels(self) -> impl Iterator<Item = (String, String)> {
            self.pairs().into_iter().filter(|(key, _)| !key.starts_with(SCOPE_KEY))
        }

        /// Whether the task counts for the scope that has this id.
        pub fn is_in_scope(self, scope: u64) -> bool {
            let id_in = |key: &str| key.strip_prefix(SCOPE_KEY)?.parse().ok();
            self.pairs().iter().any(|(key, _)| id_in(key) == Some(scope))
        }

        /// The task, and then those that await it, the outermost last.
        pub fn tasks(self) -> impl DoubleEndedIterator<Item = TaskPart<'a>> {
            let parts = self.0.chunk_by(|_, next| !matches!(next, Frame::Task(_)));
            parts.filter_map(|part| match *part {
                [Frame::Task(id), ref rest @ ..] => {
                    let (name_words, frames) = split_text(rest);
                    Some(TaskPart { id, name_words, frames })
                }
                _ => None,
            })
        }
    }

    impl TaskPart<'_> {
        /// Its name, or nothing.
        pub fn name(&self) -> String {
            String::from_utf8_lossy(&bytes_of(self.name_words)).trim_end_matches('\0').into()
        }
    }
}

#[cfg(all(test, feature = "reader"))]
mod tests {
    use super::*;
    use crate::sample::StackBuffer;

    fn function(function: u64) -> Frame {
        Frame::Runtime { function, line: 0, tier: None }
    }

    #[test]
    fn labels_and_tasks_survive_a_stack_and_a_chain_of_awaiters_that_are_both_too_deep() {
        let mut stack = Box::<StackBuffer>::default();
        let push = &mut |frame| stack.push(frame);
        let mut writer = TaskWriter::new(push);
        (0..5000).for_each(|_| writer.frame(function(1)));
        writer.labels(*b"route\0/gr\xc3\xb6\xc3\x9fe\0\x0142\0\0");
        writer.labels(*b"second\0set\0");
        for id in 1..400 {
            writer.task(task_id(id << 8), format!("worker number {id}").bytes());
            writer.frame(function(id));
        }

        let frames = Vec::from_iter(stack.frames());
        let (own, rest) = TaskFrames::split(&frames);
        assert_eq!(own.last(), Some(&function(1)));
        assert_eq!(Vec::from_iter(rest.labels()), [("route".into(), "/größe".into())]);
        assert!(rest.is_in_scope(42) && !rest.is_in_scope(4));
        let second = rest.tasks().nth(1).unwrap();
        assert_eq!((second.id, &*second.name()), (2, "worker number 2"));
        assert_eq!(second.frames, [function(2)]);
        assert_eq!(frames.last(), Some(&Frame::Gap));
    }
}
