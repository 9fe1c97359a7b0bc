//! What threads wait for.

use minicbor::{Decode, Encode};

use crate::word::named_enum;

/// Something that threads wait for, such as a lock, a pipe or a peer.
#[derive(Clone, Debug, PartialEq, Encode, Decode)]
#[cbor(map)]
pub struct Object {
    /// The object's id; never 0.
    #[n(0)]
    pub id: u64,
    /// What it is.
    #[n(1)]
    pub kind: ObjectKind,
    /// A class, a path or a peer's address.
    #[n(2)]
    pub name: Option<String>,
    /// The id of a location that is named after the variable in which it lies.
    #[n(3)]
    pub variable: Option<u64>,
    /// Its address in memory, if it is in no variable.
    #[n(4)]
    pub address: Option<u64>,
}

named_enum! {
    /// The kind of a thing that threads wait for.
    ObjectKind {
        /// A mutex of the C library.
        Mutex = "mutex",
        /// A read-write lock of the C library.
        ReadWriteLock = "read-write-lock",
        /// The monitor of a runtime's object.
        Monitor = "monitor",
        /// Another lock of a runtime's, such as those of `java.util.concurrent`.
        Lock = "lock",
        /// The lock that lets one thread at a time run an interpreter.
        InterpreterLock = "interpreter-lock",
        /// A lock on a file.
        FileLock = "file-lock",
        /// Any other futex. The waiter's stack tells a lock from a condition variable or a queue.
        Futex = "futex",
        /// The end of a thread.
        Thread = "thread",
        /// The end of a child process.
        Child = "child",
        /// A pipe, named or not.
        Pipe = "pipe",
        /// A socket whose other end is among the observed processes.
        Socket = "socket",
        /// A socket whose other end is not.
        Peer = "peer",
        /// A new connection.
        Connection = "connection",
        /// Any one of several descriptors, or a counter of events.
        Events = "events",
        /// A file or a device.
        File = "file",
        /// A time.
        Timer = "timer",
        /// A signal.
        Signal = "signal",
    }
}

impl ObjectKind {
    /// Whether threads hold it, whatever their stacks say.
    pub fn is_lock(self) -> bool {
        use ObjectKind::*;
        matches!(self, Mutex | ReadWriteLock | Monitor | Lock | InterpreterLock | FileLock)
    }

    /// As it follows "waits for": without a name, and with one.
    fn phrases(&self) -> (&str, &str) {
        match self {
            Self::Mutex => ("a mutex", "mutex"),
            Self::ReadWriteLock => ("a read-write lock", "read-write lock"),
            Self::Monitor => ("a monitor", "the monitor of a"),
            Self::Lock => ("a lock", "lock"),
            Self::InterpreterLock => ("the interpreter lock", "the interpreter lock"),
            Self::FileLock => ("a file lock", "the lock on"),
            Self::Futex => ("a wake-up", "a wake-up on"),
            Self::Thread => ("a thread to end", "the end of thread"),
            Self::Child => ("a child process", "child process"),
            Self::Pipe => ("a pipe", "pipe"),
            Self::Socket => ("a socket", "socket"),
            Self::Peer => ("a peer", "peer"),
            Self::Connection => ("a connection", "a connection to"),
            Self::Events => ("events", "events of"),
            Self::File => ("a file", "file"),
            Self::Timer => ("a timer", "timer"),
            Self::Signal => ("a signal", "signal"),
            Self::Other(word) => (word.as_str(), word.as_str()),
        }
    }

    /// As it follows "waits for", such as `a pipe` or `mutex table_lock`.
    pub fn describe(&self, name: Option<&str>) -> String {
        let (alone, before_name) = self.phrases();
        name.map_or(alone.into(), |name| format!("{before_name} {name}"))
    }
}
