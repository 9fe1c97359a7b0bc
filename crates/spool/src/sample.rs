//! The layout of a sample, and the buffer in which a handler gathers its stack.

use crate::frame_list::{FrameList, ListedFrame};
use crate::record::{Word, word_enum};

/// How many distinct modules one stack can name.
pub const MAX_MODULES: usize = COLUMN as usize;

const ADDRESS_BITS: u32 = 56;
const LINE_BITS: u32 = 20;
/// A frame's top byte is the index of its module, or one of these. A runtime's frame that has a
/// tier follows `RUNTIME`, at the tier's index.
const COLUMN: u64 = 244;
const TASK: u64 = 245;
const TEXT: u64 = 246;
const RUNTIME: u64 = 247;
const GENERATED: u64 = 254;
const GAP: u64 = 255;

word_enum! {
    /// Why a walk ended.
    End {
        /// It reached the thread's first frame.
        Root,
        /// It reached the first frame, but a step on the way was a guess.
        Guessed,
        /// It met code with no unwind information.
        NoUnwindInfo,
        /// It met unwind information that made no sense.
        BadUnwindInfo,
        /// It needed memory that could not be read.
        Unreadable,
        /// It gave up.
        TooDeep,
        /// It came to the end of the part of the stack that the kernel had copied.
        PastCopy,
        /// A runtime has frames, or callers on another stack, that it does not show.
        Incomplete,
        /// The thread had run on before its interpreter's frames were read, so it has only those.
        Late,
        /// The process's memory may not be read, so it has no frames.
        Denied,
        /// The thread was running, and without perf events its registers are not to be had.
        NoRegisters,
    }
}

impl End {
    /// The end of a stack in two parts: this part's, unless it is whole.
    pub fn or(self, other: Self) -> Self {
        if self == Self::Root { other } else { self }
    }
}

word_enum! {
    /// How a virtual machine was running a frame.
    Tier {
        /// It is no method.
        Stub,
        /// By the interpreter.
        Interpreted,
        /// As code from the quick compiler, C1.
        Quick,
        /// As code from the optimising compiler.
        Optimised,
        /// As part of its caller's code.
        Inlined,
        /// It is a native method.
        Native,
    }
}

/// A sampled block.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Block {
    /// What its [`Free`] will call it.
    pub id: u64,
    /// Its size.
    pub size: u64,
}

impl Block {
    /// An object that is only counted, for a scope that has asked for that. Its sample's value is 1,
    /// and its stack has only the runtime's frames.
    pub const COUNTED: Self = Self { id: 0, size: 0 };
}

/// A call that is about to use a watched channel, and so may wake a thread.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Wake {
    /// The channel's key.
    pub key: u64,
    /// For a futex, its address in the caller's image.
    pub address: u64,
}

/// What a sample's value counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Measure {
    /// Nanoseconds of a thread's time.
    Time,
    /// Allocated bytes, for which this block was chosen to stand.
    Allocated(Block),
    /// Nothing. The sample only says who has made such a call, and perhaps from where.
    Wake(Wake),
}

/// What a thread was doing. Ticks find it running, and the wall observer measures the rest.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    /// On a CPU, at a tick.
    Running,
    /// On a CPU, in the kernel, where this user gets no ticks.
    InKernel,
    /// Ready, and waiting for a CPU.
    Queued,
    /// Waiting for an interpreter's global lock.
    InterpreterLock,
    /// Asleep, in the system call with this number if that is known.
    Blocked(Option<u16>),
    /// Not the thread, but one of its tasks, waits for an event.
    Suspended,
    /// One of its tasks is ready to go on, and waits for the thread.
    Ready,
    /// One of its tasks waits for another, whose samples stand for both.
    AwaitsTask,
}

impl State {
    /// Whether it is that of a task which is on no thread. Its time is no part of any thread's.
    pub fn is_of_task(self) -> bool {
        matches!(self, Self::Suspended | Self::Ready | Self::AwaitsTask)
    }
}

impl Word for State {
    fn to_word(self) -> u64 {
        match self {
            Self::Running => 0,
            Self::InKernel => 1,
            Self::Queued => 2,
            Self::InterpreterLock => 3,
            Self::Blocked(None) => 4,
            Self::Suspended => 5,
            Self::Ready => 6,
            Self::AwaitsTask => 7,
            Self::Blocked(Some(call)) => 8 + u64::from(call),
        }
    }

    fn from_word(word: u64) -> Option<Self> {
        Some(match word {
            0 => Self::Running,
            1 => Self::InKernel,
            2 => Self::Queued,
            3 => Self::InterpreterLock,
            4 => Self::Blocked(None),
            5 => Self::Suspended,
            6 => Self::Ready,
            7 => Self::AwaitsTask,
            _ => Self::Blocked(Some((word - 8).try_into().ok()?)),
        })
    }
}

/// What a sample says apart from its stack.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SampleHeader {
    /// The thread's id.
    pub thread: u64,
    /// What it measures.
    pub measure: Measure,
    /// How much of that measure it stands for.
    pub value: u64,
    /// What the thread was doing.
    pub state: State,
    /// The key of the thread's labels, or 0.
    pub labels: u64,
    /// The id of the lock that the thread waited for, or if it was running, held; or 0.
    pub object: u64,
    /// Whether the process's filter refused it.
    pub refused: bool,
    /// Why its walk ended.
    pub end: End,
}

/// One entry of a stack.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[repr(u8)] // so all zeroes is a valid one
pub enum Frame {
    /// Code in a file.
    Native {
        /// The module's key.
        module: u64,
        /// The virtual address in the file.
        address: u64,
    },
    /// Code in no file, at this address.
    Generated(u64),
    /// A frame of an interpreter or a virtual machine.
    Runtime {
        /// The id that a [`Record::Function`](crate::Record::Function) names, sooner or later. It has
        /// 36 bits.
        function: u64,
        /// The line, or 0. One past 20 bits is stored as 0.
        line: u32,
        /// `None` in a runtime that has only one way to run code.
        tier: Option<Tier>,
    },
    /// No frame, but the column of the [`Self::Runtime`] before it, counted from 1. A source map needs it.
    Column(u32),
    /// Frames were left out here.
    Gap,
    /// Past the root: the task that has this id of 56 bits. See [`TaskWriter`](crate::TaskWriter).
    Task(u64),
    /// Past the root: seven bytes of a task's name or labels.
    Text(u64),
}

#[cfg(feature = "reader")]
impl Frame {
    pub(crate) fn decode(word: u64, modules: &[u64]) -> Option<Self> {
        let address = word & ((1 << ADDRESS_BITS) - 1);
        Some(match word >> ADDRESS_BITS {
            GAP => Self::Gap,
            COLUMN => Self::Column(address as u32),
            TASK => Self::Task(address),
            TEXT => Self::Text(address),
            tag @ RUNTIME..GENERATED => Self::Runtime {
                tier: (tag - RUNTIME)
                    .checked_sub(1)
                    .and_then(|index| Tier::from_index(index as u8)),
                function: address >> LINE_BITS,
                line: address as u32 & ((1 << LINE_BITS) - 1),
            },
            GENERATED => Self::Generated(address),
            index => {
                // The sign is extended, since gVisor's vDSO is linked at the top of memory.
                let address = ((word << (64 - ADDRESS_BITS)) as i64 >> (64 - ADDRESS_BITS)) as u64;
                Self::Native { module: *modules.get(index as usize)?, address }
            }
        })
    }
}

/// A frame as the spool holds it: a tag in the top byte, and an address below that.
impl ListedFrame for u64 {
    const ZERO: Self = 0;

    fn into_gap(self) -> Self {
        GAP << ADDRESS_BITS
    }
}

/// A sample's stack and its modules, leaf first. All zeroes is an empty buffer.
#[repr(C)] // the modules share a page with the first frames, so a shallow stack touches just one
pub struct StackBuffer {
    module_count: usize,
    modules: [u64; MAX_MODULES],
    frames: FrameList<u64>,
}

impl Default for StackBuffer {
    fn default() -> Self {
        Self { module_count: 0, modules: [0; MAX_MODULES], frames: FrameList::EMPTY }
    }
}

impl StackBuffer {
    /// Empties the buffer.
    pub fn clear(&mut self) {
        self.frames.clear();
        self.module_count = 0;
    }

    /// Adds the caller of the frame that was added last.
    #[inline]
    pub fn push(&mut self, frame: Frame) {
        let (tag, address) = match frame {
            Frame::Native { module, address } => (self.index_of(module), address),
            Frame::Generated(address) => (GENERATED, address),
            Frame::Runtime { function, line, tier } => (
                RUNTIME + tier.map_or(0, |tier| 1 + tier as u64),
                function << LINE_BITS | if line >> LINE_BITS == 0 { line.into() } else { 0 },
            ),
            Frame::Column(column) => (COLUMN, column.into()),
            Frame::Gap => (GAP, 0),
            Frame::Task(id) => (TASK, id),
            Frame::Text(bytes) => (TEXT, bytes),
        };
        self.frames.push(tag << ADDRESS_BITS | address & ((1 << ADDRESS_BITS) - 1));
    }

    #[inline]
    fn index_of(&mut self, module: u64) -> u64 {
        if let Some(index) = self.modules().iter().position(|&key| key == module) {
            return index as u64;
        }
        let Some(slot) = self.modules.get_mut(self.module_count) else {
            return GAP;
        };
        *slot = module;
        self.module_count += 1;
        self.module_count as u64 - 1
    }

    pub(crate) fn modules(&self) -> &[u64] {
        &self.modules[..self.module_count]
    }

    /// The encoded frames, as runs to be joined.
    pub(crate) fn runs(&self) -> [&[u64]; 3] {
        self.frames.runs()
    }

    /// The frames that are kept, leaf first.
    #[cfg(feature = "reader")]
    pub fn frames(&self) -> impl DoubleEndedIterator<Item = Frame> {
        let words = self.runs().into_iter().flatten();
        words.filter_map(|&word| Frame::decode(word, self.modules()))
    }
}
