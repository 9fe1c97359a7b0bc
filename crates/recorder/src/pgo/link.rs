//! What the process that minds the command and the one that collects the counts tell each other.

use std::io::{Read, Write};
use std::net::Shutdown;
use std::os::unix::net::UnixStream;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;

use rustix::event::{PollFd, PollFlags, Timespec, poll};

use crate::command::Ended;
use crate::sys::process::Usage;

pub enum Message {
    /// The collector is listening to the spool.
    Ready,
    Started,
    Ended(Ended),
    /// The command did not start, or the user will wait no longer for its daemons.
    Quit,
    /// The collector's last word: whether the counts are in their file.
    Stored(bool),
}

pub struct Link(pub UnixStream);

impl Link {
    /// If the other process has gone, the next `receive` says so.
    pub fn send(&self, message: Message) {
        let words = match message {
            Message::Ready => [0, 0, 0],
            Message::Started => [1, 0, 0],
            Message::Ended(Ended { status, usage }) => [2, status.into_raw() as u64, usage.cpu_ns],
            Message::Quit => [3, 0, 0],
            Message::Stored(is_stored) => [4, is_stored.into(), 0],
        };
        let _ = (&self.0).write_all(words.map(u64::to_ne_bytes).as_flattened());
    }

    /// `None` once the other process has gone.
    pub fn receive(&self) -> Option<Message> {
        let mut words = [[0; 8]; 3];
        (&self.0).read_exact(words.as_flattened_mut()).ok()?;
        Some(match words.map(u64::from_ne_bytes) {
            [0, ..] => Message::Ready,
            [1, ..] => Message::Started,
            [2, status, cpu_ns] => {
                // Counting has no use for the part that was spent in the kernel.
                let usage = Usage { cpu_ns, kernel_ns: 0, max_rss: None };
                Message::Ended(Ended { status: ExitStatus::from_raw(status as i32), usage })
            }
            [3, ..] => Message::Quit,
            [_, is_stored, _] => Message::Stored(is_stored != 0),
        })
    }

    /// Whether `receive` would return at once.
    pub fn has_news(&self) -> bool {
        poll(&mut [PollFd::new(&self.0, PollFlags::IN)], Some(&Timespec::default())) != Ok(0)
    }

    /// Ends a `receive` that another thread is in.
    pub fn stop_receiving(&self) {
        let _ = self.0.shutdown(Shutdown::Read);
    }
}
