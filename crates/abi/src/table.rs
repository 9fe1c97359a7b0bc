//! The agent's table of functions, on which every drop-in and language binding is built.
//!
//! A shim gets it by calling [`SYMBOL`] with the version that it was built for. Later versions
//! only add to the end of each structure. Functions return 0 or an error number, and leave `errno`
//! alone.

use core::ffi::{CStr, c_char, c_int, c_void};
use core::sync::atomic::AtomicBool;

/// The newest version.
pub const VERSION: u32 = 5;
/// A [`Finder`] that every copy of the agent exports.
pub const SYMBOL: &CStr = c"softstep_table";
/// Gives the table of the one agent that is active in the process, or null if that is too old.
pub type Finder = extern "C" fn(version: u32) -> Option<&'static Table>;

/// In a copy of the agent that can start a recorder, that program's path is written over this.
pub const RECORDER_PLACEHOLDER: &[u8] = b"(where the path of softstep's recorder goes)";
/// The room for that path and its NUL.
pub const RECORDER_PATH_BYTES: usize = 1024;
/// The argument that makes softstep a recorder for scopes alone.
pub const SERVE: &CStr = c"serve-scopes";

/// How the options begin with which a recorder loads the agent into a JVM. A socket's path follows.
pub const JOIN_OPTION: &str = "softstep-socket=";

/// The most that one thread's labels may take: each key and value, and a byte after each.
pub const MAX_LABEL_BYTES: usize = 512;
/// How many scopes may be open at once on a process, and on each of its threads.
pub const MAX_SCOPES: usize = 16;

/// Sample the calling thread alone. That thread must be the one to close the scope.
pub const THIS_THREAD: u32 = 1;
/// Measure wall time.
pub const WALL: u32 = 2;
/// A child that is forked goes on being sampled, into a file of its own.
pub const ACROSS_FORK: u32 = 4;
/// So does a program that is run, in this process or a child.
pub const ACROSS_EXEC: u32 = 8;
/// Go on from the samples of the stopped scope, if it has this format and mode. Since version 2.
pub const RESUME: u32 = 16;
/// Take only the threads that `choose_thread` names. Since version 2.
pub const CHOSEN_THREADS: u32 = 32;
/// The scope has no file of its own, so its path is not read. Since version 2.
pub const NO_FILE: u32 = 64;
/// Sample allocations too. Since version 3.
pub const MEMORY: u32 = 128;
/// With [`MEMORY`]: only `sample_java_objects` is to feed it, so no allocator is wrapped for it.
pub const JAVA_ONLY: u32 = 256;
/// The process reads its own resident size as it opens the scope, and so does a forked child. The
/// recorder's first reading may come a tenth of a second later. Since version 3.
pub const RESIDENT_SIZE: u32 = 512;
/// Take only the samples, on any thread, of the tasks whose labels name the scope. Since version 4.
pub const FOLLOWS_TASK: u32 = 1024;

/// The longest mean interval between samples of allocations, unless another is asked for.
pub const DEFAULT_MEMORY_INTERVAL: u64 = 512 << 10;

/// Called in the signal handler; a sample counts for the scope only if this gives non-zero.
pub type Filter = unsafe extern "C" fn(argument: *mut c_void) -> c_int;

/// What a scope is to measure, and where its profile goes.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct ScopeOptions {
    /// The file, which is replaced atomically.
    pub path: *const c_char,
    /// The time that one sample stands for.
    pub period_ns: u64,
    /// Any of the flags from [`THIS_THREAD`] to [`FOLLOWS_TASK`].
    pub flags: u32,
    /// The index of one of the spool's `Format`s.
    pub format: u8,
    /// What goes between `path` and a child's process id.
    pub separator: u8,
    /// A process has one filter at a time.
    pub filter: Option<Filter>,
    /// What the filter is called with.
    pub filter_argument: *mut c_void,
    /// The longest mean interval between samples of allocations, in bytes, or 0 for the default. It is
    /// read only with [`MEMORY`].
    pub memory_interval: u64,
}

/// The functions.
#[repr(C)]
pub struct Table {
    /// The newest version that it serves.
    pub version: u32,
    /// Whether this copy of the agent carries another profiler's interface too.
    pub is_drop_in: bool,
    /// Starts the agent if its constructor has not, and offers it a recorder's path, or "".
    /// Once a constructor has run, the first two arguments are ignored.
    pub start: unsafe extern "C" fn(c_int, *const *const c_char, recorder: *const c_char),
    /// Makes sure of a recorder. With null it gives `ENOENT` if it has none and can start none; a
    /// caller that runs its own then passes that one's spool.
    pub connect: unsafe extern "C" fn(spool: *const c_char) -> c_int,
    /// Opens a scope, and stores its id, which is never 0.
    pub open_scope: unsafe extern "C" fn(&ScopeOptions, scope: &mut u64) -> c_int,
    /// Waits until the scope's file holds all so far.
    pub flush_scope: extern "C" fn(scope: u64) -> c_int,
    /// Ends a scope, and waits for its file.
    pub close_scope: extern "C" fn(scope: u64) -> c_int,
    /// Sets one of the calling thread's labels. A null value removes it, and a null key all.
    pub set_label: unsafe extern "C" fn(key: *const c_char, value: *const c_char) -> c_int,
    /// Copies one of the calling thread's labels, as a C string, or gives `ENOENT`.
    pub get_label: unsafe extern "C" fn(key: *const c_char, &mut [u8; MAX_LABEL_BYTES]) -> c_int,
    /// Claims an output's name, by its non-zero hash, for this process and against the programs
    /// that it runs. If an ancestor has claimed it, gives `EEXIST` and the scope that this process
    /// has from that one, or 0.
    pub claim_name: extern "C" fn(hash: u64, scope: &mut u64) -> c_int,
    /// The time that has been sampled under the process's scopes.
    pub sampled_ns: extern "C" fn() -> u64,
    /// Lets the agent read PyPy's stacks. Only Python code may call it; on CPython it does nothing.
    pub enter_pypy: extern "C" fn(),
    /// As `open_scope`, for a format that is shaped by a text.
    pub open_styled_scope:
        unsafe extern "C" fn(&ScopeOptions, style: *const c_char, scope: &mut u64) -> c_int,
    /// Defines the Ruby module `Softstep::Native`. The caller must have the GVL.
    pub bind_ruby: unsafe extern "C" fn(),
    // Version 2 begins here.
    /// Ends a scope, and with `writes` waits for its file. The recorder keeps its samples until the
    /// process opens another scope of that format.
    pub stop_scope: extern "C" fn(scope: u64, writes: bool) -> c_int,
    /// Writes an open or stopped scope to another file, in another style, and waits for that.
    pub dump_scope:
        unsafe extern "C" fn(scope: u64, path: *const c_char, style: *const c_char) -> c_int,
    /// Makes a thread count for a scope with [`CHOSEN_THREADS`], or no longer count.
    pub choose_thread: extern "C" fn(scope: u64, tid: u32, is_chosen: bool),
    // Version 3 begins here.
    /// Set for good once allocations have been asked for. Until then the next two must not be called.
    pub samples_allocations: &'static AtomicBool,
    /// For an allocator that the agent cannot wrap. Calls the function once with the argument, and gives
    /// its result: a block of this size that takes the place of `old` unless that is null, or null.
    pub allocate: unsafe extern "C" fn(
        old: *mut u8,
        size: usize,
        unsafe extern "C" fn(*mut c_void) -> *mut u8,
        argument: *mut c_void,
    ) -> *mut u8,
    /// Such an allocator is about to free this block.
    pub free: extern "C" fn(block: *mut u8),
    /// Samples the objects of this `JavaVM` while a scope of the process has [`MEMORY`], and reports the
    /// frees that are known so far. Gives `ENOTSUP` if the JVM refuses. The caller must be native code on
    /// one of the JVM's threads, or its `Agent_OnLoad`.
    pub sample_java_objects: unsafe extern "C" fn(machine: *const c_void) -> c_int,
    // Version 4 begins here.
    /// Has the recorder watch the greenlet whose object is at this address, wherever it measures the
    /// calling thread's waits.
    pub watch_greenlet: extern "C" fn(greenlet: usize),
    // Version 5 begins here.
    /// Samples this `JavaVM`'s process for the recorder that listens at a socket, until that one is done
    /// or dies. It sends its spool's descriptor, with the id that it has for the image. Gives `EBUSY`
    /// while another recorder is served, and `EINVAL` for one of another version. The caller must be
    /// native code on one of the JVM's threads.
    pub join: unsafe extern "C" fn(socket: *const c_char, machine: *const c_void) -> c_int,
}
