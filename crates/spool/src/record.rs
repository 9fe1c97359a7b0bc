//! Records: the entries of a spool that are not samples. Each is a few words and a text.

/// A record's text is cut at this length.
pub const MAX_TEXT_BYTES: usize = 8 << 10;

/// Stands in a PID namespace's number, with the id of an image, where its inode cannot be read.
pub const UNNAMED_NAMESPACE: u64 = 1 << 62;

/// A value that is stored as one word.
pub(crate) trait Word: Sized {
    fn to_word(self) -> u64;
    #[cfg_attr(not(feature = "reader"), allow(dead_code))]
    fn from_word(word: u64) -> Option<Self>;
}

macro_rules! integer_words {
    ($($integer:ty),*) => {$(
        impl Word for $integer {
            fn to_word(self) -> u64 {
                self.into()
            }
            fn from_word(word: u64) -> Option<Self> {
                word.try_into().ok()
            }
        }
    )*};
}
integer_words!(u8, u32, u64);

impl Word for bool {
    fn to_word(self) -> u64 {
        self.into()
    }
    fn from_word(word: u64) -> Option<Self> {
        (word < 2).then_some(word == 1)
    }
}

impl<T: Word> Word for Option<T> {
    fn to_word(self) -> u64 {
        self.map_or(u64::MAX, T::to_word)
    }
    fn from_word(word: u64) -> Option<Self> {
        if word == u64::MAX { Some(None) } else { T::from_word(word).map(Some) }
    }
}

macro_rules! word_enum {
    ($(#[$doc:meta])* $name:ident { $($(#[$variant_doc:meta])* $variant:ident,)* }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        pub enum $name { $($(#[$variant_doc])* $variant,)* }

        impl $name {
            /// The variant that `as u8` turns into `index`.
            pub fn from_index(index: u8) -> Option<Self> {
                [$(Self::$variant),*].get(usize::from(index)).copied()
            }
        }

        impl $crate::record::Word for $name {
            fn to_word(self) -> u64 {
                self as u64
            }
            fn from_word(word: u64) -> Option<Self> {
                Self::from_index(word.try_into().ok()?)
            }
        }
    };
}
pub(crate) use word_enum;

word_enum! {
    /// Why the agent cannot, or will not, sample a program.
    Obstacle {
        /// Nothing can be preloaded into a static program.
        Static,
        /// The program is not for the agent's processor.
        OtherArchitecture,
        /// The program gains privileges, so its loader ignores preloads.
        Privileged,
        /// A sanitizer's runtime owns the signals and the threads.
        Sanitizer,
        /// The agent or the spool cannot be opened from there.
        Unreachable,
        /// A seccomp filter refuses a call that sampling needs.
        Sandboxed,
        /// Only the first process was asked for.
        NotAsked,
        /// The program is handed to another recorder.
        OtherRecorder,
        /// The environment has no room for the agent's variables.
        EnvironmentFull,
    }
}

word_enum! {
    /// A way in which an agent samples less than it was asked to.
    Limit {
        /// A thread has no clock, because the agent's share of some budget is used up.
        ThreadWithoutClock,
        /// A thread has only its timer, though perf events were asked for.
        ThreadWithoutPerf,
        /// A thread's kernel time is not sampled, because it waits in io_uring.
        UserTimeOnly,
        /// A thread's samples cost so much that its rate was lowered.
        Throttled,
        /// A thread has no clock, because it asked to be traced.
        Traced,
        /// A thread has only its perf event, so its kernel time is not sampled.
        ThreadWithoutTimer,
        /// The outside engine, which samples this image, may not see the kernel.
        KernelHidden,
        /// A thread may not read its precise CPU time, so its ticks can weigh more than it used.
        NoPreciseClock,
        /// This image is polled from outside, which misses what lives only between two polls.
        Polled,
    }
}

word_enum! {
    /// A heap whose allocations the agent cannot sample.
    UnseenHeap {
        /// An allocator is linked into the program.
        StaticAllocator,
        /// Go's collected heap.
        Go,
        /// PyPy's collected heap.
        PyPy,
        /// V8's collected heap.
        V8,
        /// PHP's own heap.
        Php,
        /// The heap of a JVM that gives no samples.
        Java,
        /// The objects of a Ruby that cannot be hooked.
        Ruby,
        /// The C library's heap, where calls of `malloc` cannot be redirected.
        Malloc,
    }
}

word_enum! {
    /// The format of a scope's file.
    Format {
        /// softstep's own.
        Softstep,
        /// pprof's gzipped protocol buffer.
        Pprof,
        /// Folded stacks.
        Folded,
        /// The legacy format of gperftools.
        Gperftools,
        /// Whatever the style, which is async-profiler's options, asks for.
        AsyncProfiler,
        /// A stackprof dump of the runtime's frames alone.
        Stackprof,
        /// vmprof's, with Python functions alone.
        Vmprof,
        /// The same, with native frames.
        VmprofNative,
        /// The same, with lines instead.
        VmprofLines,
        /// The same, with both.
        VmprofNativeLines,
        /// The numbered files of gperftools' heap profiler. The style says when the next is due.
        GperftoolsHeap,
    }
}

macro_rules! records {
    ($($(#[$doc:meta])* $name:ident = $kind:literal {
        $($(#[$field_doc:meta])* $field:ident: $type:ty,)*
    })*) => {
        /// Something that happened in an image. Process ids are as that image sees them.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Record {
            $($(#[$doc])* $name { $($(#[$field_doc])* $field: $type,)* },)*
        }

        impl Record {
            /// The length of the longest, with its kind.
            const MAX_WORDS: usize = {
                let mut most = 0;
                $(
                    let words = ["kind", $(stringify!($field)),*].len();
                    most = if words > most { words } else { most };
                )*
                most
            };

            /// Passes the record's kind, and then its fields, to `write`.
            pub(crate) fn encode<T>(self, write: impl FnOnce(&[u64]) -> T) -> T {
                let mut words = [0; Self::MAX_WORDS];
                let mut length = 0;
                let mut push = |word| {
                    words[length] = word;
                    length += 1;
                };
                match self {$(
                    Self::$name { $($field,)* } => {
                        push($kind);
                        $(push($field.to_word());)*
                    }
                )*}
                write(&words[..length])
            }

            #[cfg(feature = "reader")]
            pub(crate) fn decode(words: &mut impl Iterator<Item = u64>) -> Option<Self> {
                Some(match words.next()? {
                    $($kind => Self::$name { $($field: Word::from_word(words.next()?)?,)* },)*
                    _ => return None,
                })
            }
        }
    };
}

records! {
    /// The agent started in this image. After `exec` the text is its arguments, each ended by NUL.
    Entered = 1 {
        /// The process id.
        pid: u32,
        /// The inode of its PID namespace; or see [`UNNAMED_NAMESPACE`].
        namespace: u64,
        /// The parent's process id.
        parent_pid: u32,
        /// The image that it was forked from, or `None` after `exec`.
        forked_from: Option<u64>,
        /// The CPU time that the process has used so far.
        cpu_ns: Option<u64>,
        /// The part of its `ru_maxrss`, in bytes, that it had before this image.
        inherited_max_rss: Option<u64>,
    }
    /// This image will have no more samples.
    Declined = 2 {
        /// Why not.
        obstacle: Obstacle,
    }
    /// A process is about to run another program, or was spawned to. The text is the arguments.
    Launching = 3 {
        /// The image's own process, or a child of it.
        pid: u32,
        /// What is expected to keep the agent out.
        obstacle: Option<Obstacle>,
        /// The process's CPU time when its last clock stops; 0 if it has had none.
        cpu_ns: Option<u64>,
        /// Where no agent is expected, the most that the program's `ru_maxrss` begins at, in bytes.
        inherited_max_rss: Option<u64>,
        /// The thread that launches it, if its waits are measured.
        thread: Option<u64>,
    }
    /// An `exec` that was announced has failed.
    LaunchFailed = 4 {
        /// The process.
        pid: u32,
        /// The time of the announcement, since several threads can be in `exec` at once.
        launched_ns: u64,
    }
    /// The process is exiting.
    Exiting = 5 {
        /// Its exit status.
        status: u8,
        /// The CPU time that it used.
        cpu_ns: Option<u64>,
        /// The CPU time of the children that it waited for.
        children_cpu_ns: Option<u64>,
        /// Its `ru_maxrss`, in bytes.
        max_rss: Option<u64>,
        /// This image's own largest resident size.
        peak_resident_bytes: Option<u64>,
    }
    /// The process waited for a child that had ended.
    Reaped = 6 {
        /// The child.
        pid: u32,
        /// The status, as `waitpid` gives it.
        status: u32,
        /// The CPU time of the child and of all that it waited for.
        cpu_ns: Option<u64>,
        /// The part of that which was spent in the kernel.
        kernel_ns: Option<u64>,
        /// The highest `ru_maxrss` of the child and of all that it waited for, in bytes.
        max_rss: Option<u64>,
        /// The thread that waited, if its waits are measured.
        thread: Option<u64>,
    }
    /// A thread exists. The text is its name, and the record is repeated when that changes.
    Thread = 7 {
        /// The id that its samples carry.
        thread: u64,
        /// The kernel's id for it.
        tid: u32,
    }
    /// A module that samples refer to. The text is its build id and then its path.
    Module = 8 {
        /// The key by which samples refer to it, which is made from its contents.
        key: u64,
        /// The address at which it starts in this image.
        start: u64,
        /// A time by which it had been loaded.
        loaded_by_ns: u64,
        /// The length of the build id.
        build_id_bytes: u8,
        /// Whether it is the agent itself.
        is_agent: bool,
    }
    /// The whole file of a module that is about to be announced is mapped in this image, until the
    /// recorder has served that announcement.
    ModuleFile = 80 {
        /// The module's key.
        key: u64,
        /// Where the mapping starts. It may be longer than the file.
        address: u64,
    }
    /// The text is part of an instrumented module's memory.
    Piece = 100 {
        /// The copy that it belongs to.
        transfer: u64,
        /// Its virtual address in the module's file.
        address: u64,
    }
    /// A file with LLVM's counters is loaded. The text is its path.
    Instrumented = 101 {
        /// Names this loading, and the transfer that holds the file's entries.
        load: u64,
        /// The length of that transfer's pieces together.
        bytes: u64,
        /// What was added to the file's virtual addresses.
        bias: u64,
        /// The file's inode.
        inode: u64,
    }
    /// A file that has LLVM's runtime cannot be read. The text is its path.
    Unreadable = 102 {}
    /// This image has counts that it has yet to send, so the recorder can say so if none come.
    Holding = 103 {
        /// Of which loaded file.
        load: u64,
        /// A new id. A copy with a lower one is out of date.
        since: u64,
    }
    /// A copy of this image's counters has been sent.
    Counted = 104 {
        /// Of which loaded file.
        load: u64,
        /// The copy.
        transfer: u64,
        /// The length of its pieces together.
        bytes: u64,
        /// Whether no later copy can take its place.
        is_final: bool,
    }
    /// A task has been started that sends this image's counters when it ends.
    KeeperStarted = 105 {
        /// Its process id.
        keeper: u32,
    }
    /// A child that this image's agent was not told of is about to exit or run a program.
    UnknownChild = 106 {
        /// The child.
        pid: u32,
        /// Whether it counts in its parent's counters, as after `vfork`.
        shares_memory: bool,
    }
    /// The agent samples less than it was asked to. An image reports each limit once.
    Limited = 9 {
        /// In what way.
        limit: Limit,
    }
    /// A thread that was announced has ended.
    ThreadEnded = 10 {
        /// Its id.
        thread: u64,
    }
    /// Asks the recorder to measure a thread's waits. It also ends a span of that thread's time, so
    /// that earlier time keeps the labels and scopes that the thread had then.
    Mark = 20 {
        /// The thread's id.
        thread: u64,
        /// Its CPU time, if it is the author and so is running.
        cpu_ns: Option<u64>,
    }
    /// A thread whose waits are measured has just begun, by `pthread_create` or by `fork`.
    Created = 31 {
        /// Its id.
        thread: u64,
        /// The id of the thread that made that call.
        creator: u64,
    }
    /// Some thread has been given a name by another.
    Renamed = 21 {}
    /// A thread has these labels now. The text is each key and value, each ended by NUL.
    Labels = 22 {
        /// The thread's id.
        thread: u64,
        /// The key by which samples refer to them, which is made from the text; 0 for none.
        key: u64,
    }
    /// A profile of this process, or of one thread, begins. The text is the absolute path of its
    /// file, or empty for none; and for a format that has one, a NUL and its style.
    ScopeOpened = 23 {
        /// The scope's id.
        scope: u64,
        /// The one thread.
        thread: Option<u64>,
        /// The time that a sample is to stand for.
        period_ns: u64,
        /// The longest mean interval between samples of allocations, or 0 if it takes none.
        memory_interval: u64,
        /// Whether it measures wall time.
        wall: bool,
        /// Whether it leaves out the samples that the process's filter refuses.
        filtered: bool,
        /// The file's format.
        format: Format,
        /// What goes between the path and a child's process id, or 0 if no child may join.
        separator: u8,
        /// Whether it outlasts `exec`.
        across_exec: bool,
        /// Whether it goes on from the samples of the stopped scope that has its format and mode.
        resumes: bool,
        /// Whether it takes only the threads that are [chosen](Self::ThreadChosen).
        chooses_threads: bool,
        /// Whether it takes only the samples whose task names it with a [`SCOPE_KEY`](crate::SCOPE_KEY).
        follows_task: bool,
        /// The process's resident size now, if the scope asks for that.
        resident_bytes: Option<u64>,
        /// Names the file `.NAME.TICKET`, in eight hexadecimal digits, that the author has made beside the
        /// path to show that it may write there.
        ticket: u64,
    }
    /// This image goes on with a scope that it has inherited.
    ScopeJoined = 24 {
        /// The scope's id.
        scope: u64,
        /// The one thread.
        thread: Option<u64>,
        /// The process's resident size now, if the scope asks for that.
        resident_bytes: Option<u64>,
    }
    /// This process's file for a scope is to be written.
    ScopeWanted = 25 {
        /// The scope's id.
        scope: u64,
        /// Whether the process leaves the scope.
        closes: bool,
    }
    /// This process leaves a scope, whose samples are kept until it opens another of that format.
    ScopeStopped = 28 {
        /// The scope's id.
        scope: u64,
        /// Whether its file is to be written.
        writes: bool,
    }
    /// An open or stopped scope is to be written to another file. The text and the ticket are as
    /// in [`Self::ScopeOpened`].
    ScopeDumped = 29 {
        /// The scope's id.
        scope: u64,
        /// The ticket for that file.
        ticket: u64,
    }
    /// From now on a thread counts for a scope that chooses its threads, or no longer does.
    ThreadChosen = 30 {
        /// The scope's id.
        scope: u64,
        /// The thread's id in the kernel.
        tid: u32,
        /// Whether it counts.
        is_chosen: bool,
    }
    /// The text is the name that a runtime has for a thread, in place of the kernel's latest.
    FullName = 50 {
        /// The thread's id.
        thread: u64,
    }
    /// The outside engine has found this image, which no agent announces. The text is its arguments,
    /// and process ids are the recorder's.
    FoundFromOutside = 60 {
        /// The process id.
        pid: u32,
        /// The parent's process id.
        parent_pid: u32,
        /// The image that it was forked from.
        forked_from: Option<u64>,
        /// The CPU time that the process had used before the recording.
        earlier_cpu_ns: u64,
    }
    /// The outside engine samples this image from now on.
    SampledFromOutside = 61 {}
    /// An agent has been loaded into this image, which was found from outside, and samples it from
    /// now on. Its threads are announced by the ids that they have in their own PID namespace.
    Attached = 65 {}
    /// The outside engine has seen the process end, though not how.
    Ended = 62 {
        /// The least CPU time that it has used.
        cpu_ns: u64,
    }
    /// This image has made a child in a new PID namespace, where that has another process id.
    Nested = 64 {
        /// The id by which this image knows the child.
        pid: u32,
        /// The child's first image.
        image: u64,
    }
    /// This image starts programs by raw system calls, so only the outside engine can see them.
    SpawnsWithoutLibc = 63 {}
    /// A function that runtime frames refer to. The text is its language, its name, its file and
    /// perhaps the name by which its runtime links it, with a NUL between each.
    Function = 26 {
        /// Its id, from [`Control::new_id`](crate::Control::new_id). A forked child inherits it.
        function: u64,
        /// The line of its definition, or 0.
        first_line: u32,
    }
    /// Allocations are wanted, and this image has a heap that has no samples.
    UnseenHeap = 40 {
        /// Which heap.
        heap: UnseenHeap,
    }
    /// The text is a sentence for the user. Each is shown once, however many images say it.
    Notice = 27 {
        /// Whether the profile is poorer than the user would assume.
        warning: bool,
    }
}
