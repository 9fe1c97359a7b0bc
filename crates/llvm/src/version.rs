//! The word in which LLVM keeps a format's version, and flags for the kind of instrumentation.

use crate::Error;

const FLAGS: u64 = 0xffff_ffff << 32;
const LOOP_ENTRIES: u64 = 1 << 55;
const IR: u64 = 1 << 56;
const CONTEXT_SENSITIVE: u64 = 1 << 57;
const ENTRY_FIRST: u64 = 1 << 58;
const CORRELATED: u64 = 1 << 59;
const BYTE_COVERAGE: u64 = 1 << 60;
const ENTRY_ONLY: u64 = 1 << 61;
const MEMORY: u64 = 1 << 62;
const TEMPORAL: u64 = 1 << 63;

/// A kind of instrumentation.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Kind(u64);

impl Kind {
    /// Splits a version word into the version and the kind. The error names a kind that softstep cannot keep.
    pub fn split(word: u64) -> Result<(u32, Self), &'static str> {
        let refused = [
            (CORRELATED, "profile correlation"),
            (MEMORY, "memory profiling"),
            (TEMPORAL, "temporal profiling"),
            (FLAGS & (LOOP_ENTRIES - 1), "a new kind of instrumentation"),
        ];
        match refused.into_iter().find(|&(flag, _)| word & flag != 0) {
            Some((_, name)) => Err(name),
            None => Ok((word as u32, Self(word & FLAGS))),
        }
    }

    /// Whether `word` could be the version word of a binary.
    pub fn is_plausible(word: u64) -> bool {
        (4..32).contains(&(word & (LOOP_ENTRIES - 1)))
    }

    pub fn flags(self) -> u64 {
        self.0
    }

    pub fn is_front_end(self) -> bool {
        self.0 & IR == 0
    }

    pub fn is_context_sensitive(self) -> bool {
        self.0 & CONTEXT_SENSITIVE != 0
    }

    /// Each counter is then a byte, which starts at 0xff and is cleared when its code runs.
    pub fn counts_in_bytes(self) -> bool {
        self.0 & BYTE_COVERAGE != 0
    }

    pub fn join(self, other: Self) -> Result<Self, Error> {
        match (self.0 ^ other.0) & !CONTEXT_SENSITIVE {
            0 => Ok(Self(self.0 | other.0)),
            _ => Err(Error::MixedKinds(self.describe(), other.describe())),
        }
    }

    fn describe(self) -> String {
        let base = if self.0 & IR != 0 { "-fprofile-generate" } else { "-fprofile-instr-generate" };
        let options = [
            (LOOP_ENTRIES, "loop entries"),
            (ENTRY_FIRST, "function entries"),
            (BYTE_COVERAGE, "one-byte coverage"),
            (ENTRY_ONLY, "entries only"),
        ];
        let options = options.into_iter().filter(|&(flag, _)| self.0 & flag != 0);
        options.fold(format!("{base} counts"), |text, (_, name)| format!("{text} ({name})"))
    }
}
