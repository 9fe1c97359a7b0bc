//! What is the same in every version that softstep knows, for the agent's helper and for the reader
//! of another process.

use core::ops::RangeInclusive;

use softstep_unwind::Memory;

use crate::read::Fields;

/// The major and minor numbers of those versions.
pub const VERSIONS: RangeInclusive<[i32; 2]> = [3, 1]..=[4, 0];

/// The bits of an object's flags that hold one of the types below.
pub const TYPE_MASK: u64 = 0x1f;
/// `T_CLASS`.
pub const CLASS: u64 = 0x02;
/// `T_MODULE`.
pub const MODULE: u64 = 0x03;
/// `T_STRING`.
pub const STRING: u64 = 0x05;
/// `T_ARRAY`.
pub const ARRAY: u64 = 0x07;
/// `T_IMEMO`.
pub const INTERNAL: u64 = 0x1a;
/// `T_ICLASS`.
pub const INCLUDED_MODULE: u64 = 0x1c;

/// The kind of internal object that holds `$~`, and takes the place of a frame's method.
pub const SPECIAL_VARIABLES: u64 = 2;
/// The kind that is a method entry.
pub const METHOD: u64 = 6;
/// The kind that is an instruction sequence.
pub const CODE: u64 = 7;

/// The kind of a method's definition that has an instruction sequence.
pub const DEFINED_IN_RUBY: u64 = 0;
/// The kind that has a C function.
pub const DEFINED_IN_C: u64 = 1;

/// Where a thread has its Ractor.
pub const RACTOR_OFFSET: u64 = 24;
/// A thread has the pointer to its first fiber within so many bytes.
pub const THREAD_BYTES: u64 = 512;
/// Where an execution context has its fiber.
pub const FIBER_OFFSET: u64 = 40;
/// Where it has its thread.
pub const THREAD_OFFSET: u64 = 48;
/// Where a control frame has its instruction sequence.
pub const CODE_OFFSET: u64 = 16;
/// Where it has its environment, which points to a word of flags.
pub const ENVIRONMENT_OFFSET: u64 = 32;

/// A fiber holds its context, and is no longer than this.
const FIBER_BYTES: u64 = 1024;
const MAX_NESTED_BLOCKS: usize = 256;

/// The size of a control frame.
#[inline]
pub fn frame_bytes(version: [i32; 2]) -> u64 {
    if version < [3, 3] { 64 } else { 56 }
}

/// The kind of an object that has these flags, if it is an internal one.
#[inline]
pub fn internal_kind(flags: u64) -> Option<u64> {
    (flags & TYPE_MASK == INTERNAL).then_some(flags >> 12 & 0xf)
}

/// What a control frame runs.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum FrameKind {
    /// An instruction sequence.
    Ruby,
    /// A method that is written in C.
    Native,
    /// Something that no backtrace shows.
    Hidden,
}

/// An environment's flags. They look like a small integer unless it is being moved to the heap.
const IS_FLAGS: u64 = 1;
const IS_LOCAL: u64 = 2;

impl FrameKind {
    /// By the flags of its environment. `None` if they are no flags.
    #[inline]
    pub fn of(flags: u64) -> Option<Self> {
        const IS_NATIVE: u64 = 0x80;
        const KIND_MASK: u64 = 0x7fff_0001;
        const NATIVE_METHOD: u64 = 0x5555_0001;
        const DUMMY: u64 = 0x7999_0001;
        (flags & IS_FLAGS != 0).then_some(match (flags & KIND_MASK, flags & IS_NATIVE != 0) {
            (NATIVE_METHOD, true) => Self::Native,
            (DUMMY, _) | (_, true) => Self::Hidden,
            (_, false) => Self::Ruby,
        })
    }
}

/// The method that an environment belongs to, through any blocks. `kind` gives [`internal_kind`] of
/// the object at an address.
#[inline]
pub fn method_of(
    mut environment: u64,
    word: impl Fn(u64) -> Option<u64>,
    kind: impl Fn(u64) -> Option<u64>,
) -> Option<u64> {
    for _ in 0..MAX_NESTED_BLOCKS {
        let flags = word(environment).filter(|flags| flags & IS_FLAGS != 0)?;
        let holder = word(environment.wrapping_sub(16))?;
        match kind(holder) {
            Some(METHOD) => return Some(holder),
            Some(SPECIAL_VARIABLES) => {
                return word(holder + 8).filter(|&inner| kind(inner) == Some(METHOD));
            }
            _ if flags & IS_LOCAL != 0 => return None,
            _ => environment = word(environment.wrapping_sub(8))? & !3,
        }
    }
    None
}

/// The context of the fiber that has resumed this context's, and waits for it; and where a fiber
/// points to that one, whose next word points back. `offset` is that place if it is known, or else 0.
pub fn resumer_of(memory: &impl Memory, context: u64, offset: u64) -> Option<(u64, u64)> {
    let fiber = memory.at(context, FIBER_OFFSET)?;
    let inset = context.checked_sub(fiber).filter(|&inset| inset < FIBER_BYTES)?;
    let linked_at = |offset: u64| {
        let other = memory.at(fiber, offset).filter(|it| it.is_multiple_of(8))?;
        let context = other.checked_add(inset).filter(|_| other != fiber)?;
        (memory.at(context, FIBER_OFFSET)? == other && memory.at(other, offset + 8)? == fiber)
            .then_some((context, offset))
    };
    match offset {
        0 => (inset + THREAD_OFFSET..FIBER_BYTES).step_by(8).find_map(linked_at),
        offset => linked_at(offset),
    }
}
