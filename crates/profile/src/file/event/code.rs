//! What ran: modules, places in them, functions and lines.

use minicbor::{Decode, Encode};

use crate::word::{Word, named_enum};

/// An executable or shared library, wherever it was loaded.
#[derive(Clone, Debug, PartialEq, Encode, Decode)]
#[cbor(map)]
pub struct Module {
    /// The module's id.
    #[n(0)]
    pub id: u64,
    /// Its path as the program saw it, or `[vdso]`.
    #[n(1)]
    pub path: String,
    /// Its GNU build id; empty if it has none.
    #[cbor(n(2), with = "minicbor::bytes")]
    pub build_id: Vec<u8>,
    /// When it was first met. A file without a build id that is newer than this is another file.
    #[n(3)]
    pub seen_ns: u64,
    /// Why some of its frames have no name and what would name them, as one sentence.
    #[n(4)]
    pub advice: Option<String>,
}

/// Where a location is.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Encode, Decode)]
#[cbor(map)]
pub enum Place {
    /// Machine code in a file.
    #[n(0)]
    Native {
        /// The module's id.
        #[n(0)]
        module: u64,
        /// The virtual address in the ELF file. For a caller it lies inside the call instruction.
        #[n(1)]
        address: u64,
    },
    /// Machine code in no file, such as the output of a JIT compiler.
    #[n(1)]
    Generated {
        /// The id of the image that ran it.
        #[n(0)]
        image: u64,
        /// The address in that image's memory.
        #[n(1)]
        address: u64,
    },
    /// A frame that is known only by its name: interpreted, or imported from another tool.
    #[n(2)]
    Symbolic,
    /// Not code, but a remark about the stack.
    #[n(3)]
    Marker(#[n(0)] Marker),
}

named_enum! {
    /// A remark in a stack. One whose root is no marker is whole.
    Marker {
        /// In the middle: frames were left out here because the stack was too deep.
        Gap = "gap",
        /// At the root: the walk ended at code that has no unwind information.
        NoUnwindInfo = "no-unwind-info",
        /// At the root: the walk ended at unwind information that made no sense.
        BadUnwindInfo = "bad-unwind-info",
        /// At the root: the walk ended at memory that could not be read.
        UnreadableStack = "unreadable-stack",
        /// At the root: the walk gave up, far beyond the depth that is kept.
        TooDeep = "too-deep",
        /// At the root: the walk reached the thread's root, but a step on the way was a guess.
        Guessed = "guessed",
        /// The whole stack: `/proc` would not say where the thread was waiting.
        ProcDenied = "proc-denied",
        /// The whole stack: the time was measured, but the thread was never seen during it.
        Unobserved = "unobserved",
        /// At the root: the rest was defined in a damaged part of the file.
        Damaged = "damaged",
        /// At the root: the rest lay beyond the part of the stack that was copied from outside.
        PastCopy = "past-copy",
        /// At the root: a runtime has frames, or callers on another stack, that it does not show.
        Incomplete = "incomplete",
        /// At the root: an interpreter's frames alone, as they were a moment after the sample.
        Late = "late",
        /// The whole stack: the thread ran in the kernel, where it may not be sampled.
        InKernel = "in-kernel",
        /// In the middle of a task's stack: the frames above are those of a task that awaits it.
        Awaiter = "awaiter",
        /// The whole stack: the thread was running, and only perf events show such a one from outside.
        NoRegisters = "no-registers",
    }
}

/// A function, in any language.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Encode, Decode)]
#[cbor(map)]
pub struct Function {
    /// The function's id.
    #[n(0)]
    pub id: u64,
    /// The name for people: demangled, without parameters or hash.
    #[n(1)]
    pub name: String,
    /// The linker's name, where it differs.
    #[n(2)]
    pub linkage_name: Option<String>,
    /// The source file that declares it.
    #[n(3)]
    pub file: Option<String>,
    /// The line of its declaration, or 0.
    #[n(4)]
    pub first_line: u32,
    /// Its language.
    #[n(5)]
    pub language: Language,
    /// Whether it has no symbol, so that its name is `library+0xoffset`.
    #[n(6)]
    pub is_unnamed: bool,
}

impl Function {
    /// A function of which only the name is known, with the id 0.
    pub fn named(name: impl Into<String>, language: Language) -> Self {
        let (name, is_unnamed) = (name.into(), false);
        Self { id: 0, name, linkage_name: None, file: None, first_line: 0, language, is_unnamed }
    }
}

/// What a source file held when it was recorded.
#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode)]
#[cbor(map)]
pub struct Fingerprint {
    /// The file's path, as functions and lines give it.
    #[n(0)]
    pub file: String,
    /// Where the recorder found it, if that path is relative.
    #[n(1)]
    pub found_at: Option<String>,
    /// The CRC-32 of its lines, each ended by a line feed, without a byte order mark.
    #[n(2)]
    pub checksum: u32,
    /// Whether it had been written since its binary was built, or since its interpreter started.
    #[n(3)]
    pub is_newer_than_code: bool,
}

/// The name of a function's language, in lower case. Any name but `native` is that of code which a
/// runtime interprets or compiles. The constants are the names that some format treats specially.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Encode, Decode)]
#[cbor(transparent)]
pub struct Language(#[n(0)] Word);

impl Language {
    /// Any language that is compiled ahead of time.
    pub const NATIVE: Self = Self::new("native");
    /// Code that was generated at run time, from a language that is not known.
    pub const JIT: Self = Self::new("jit");
    /// Python.
    pub const PYTHON: Self = Self::new("python");
    /// Ruby.
    pub const RUBY: Self = Self::new("ruby");
    /// JavaScript, and what a source map says it was compiled from.
    pub const JAVASCRIPT: Self = Self::new("javascript");
    /// PHP.
    pub const PHP: Self = Self::new("php");
    /// Java, or another language of the JVM.
    pub const JAVA: Self = Self::new("java");

    /// The language with this name.
    pub const fn new(name: &str) -> Self {
        Self(Word::new(name))
    }

    /// Its name.
    pub fn name(&self) -> &str {
        self.0.as_str()
    }

    /// Whether an interpreter runs it or a JIT compiler made it.
    pub fn is_runtime(self) -> bool {
        self != Self::NATIVE
    }
}

named_enum! {
    /// How a runtime was running a frame.
    Tier {
        /// By its interpreter.
        Interpreted = "interpreted",
        /// As code from its quick compiler, such as HotSpot's C1.
        Baseline = "baseline",
        /// As code from its optimising compiler.
        Optimised = "optimised",
        /// As part of its caller's code.
        Inlined = "inlined",
        /// It is a method that native code implements.
        Native = "native",
    }
}

/// A position in the source of one function.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Encode, Decode)]
#[cbor(map)]
pub struct Line {
    /// The function's id.
    #[n(0)]
    pub function: u64,
    /// The line, or 0.
    #[n(1)]
    pub line: u32,
    /// The DWARF discriminator, which tells apart blocks on one line; usually 0.
    #[n(2)]
    pub discriminator: u32,
    /// The file that the line is in, unless that is the one which declares the function.
    #[n(3)]
    pub file: Option<String>,
    /// How it was being run, if its runtime says.
    #[n(4)]
    pub tier: Option<Tier>,
}

impl Line {
    /// A line of the file that declares the function.
    pub fn new(function: u64, line: u32) -> Self {
        Self { function, line, discriminator: 0, file: None, tier: None }
    }
}
