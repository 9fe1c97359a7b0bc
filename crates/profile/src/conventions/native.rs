//! Code that was compiled ahead of time: the C library, and the libraries of C++, Rust and Go.

use super::WaitHint::{self, Child, Condition, Lock, Peer, Sleep, Thread, Work};
use super::{Patterns, is_system_file};
use crate::model::{Function, Module};

/// The C library, with what it loads or is replaced by.
pub const C_LIBRARY: Patterns = Patterns(&[
    "libc.so*",
    "libc-2.*",
    "libc.musl*",
    "libpthread*",
    "libdl.so*",
    "librt.so*",
    "ld-linux*",
    "ld-musl*",
    "[vdso]",
]);

/// Libraries that a runtime calls only for its own needs.
pub const SUPPORT_LIBRARIES: Patterns = Patterns(&[
    "libstdc++*",
    "libgcc_s*",
    "libjemalloc*",
    "libtcmalloc*",
    "libmimalloc*",
    "libsoftstep*",
    "ld-linux*",
]);

/// The C library's functions that a runtime calls only for its own needs: to start, to manage
/// memory and text, and to lock. Any other is taken for one that the program asked for.
pub const SUPPORT_FUNCTIONS: Patterns = Patterns(&[
    "__libc_start*",
    "*alloc*",
    "*free*",
    "*memalign",
    "mem*",
    "__mem*",
    "str*",
    "__str*",
    "__stp*",
    "wc*",
    "__wc*",
    "wmem*",
    "__wmem*",
    "mb*",
    "*printf*",
    "*setjmp",
    "*longjmp*",
    "__sigjmp_save",
    "__ctype*",
    "__errno_location",
    "*pthread_*",
    "*sem_*",
    "*lll_*",
    "*futex*",
    "syscall",
    "*@plt",
]);

/// What comes before the first frame of a program or a thread.
pub const START: Patterns = Patterns(&[
    "_start",
    "__libc_start*",
    "clone",
    "clone3",
    "__clone*",
    "start_thread",
    "thread_start",
]);

pub const WAITS: &[(Patterns, WaitHint)] = &[
    (CONDITIONS, Condition),
    (LOCKS, Lock),
    (JOINS, Thread),
    (Patterns(&["accept", "accept4", "runtime.notesleep", "runtime.notetsleep*"]), Work),
    (Patterns(&["runtime.sysmon", "runtime.findRunnable", "rayon_core::sleep::*"]), Work),
    (Patterns(&["*::multi_thread::worker::Context::park*", "blas_thread_server"]), Work),
    (Patterns(&["system", "pclose", "std::process::*"]), Child),
    (Patterns(&["sleep", "usleep", "nanosleep", "std::this_thread::sleep_*"]), Sleep),
    (Patterns(&["getaddrinfo", "gethostbyname*", "PQ*", "curl_easy_perform"]), Peer),
];

const CONDITIONS: Patterns = Patterns(&[
    "*pthread_cond_wait*",
    "*pthread_cond_timedwait*",
    "*pthread_cond_clockwait*",
    "cnd_*",
    "sem_wait",
    "sem_timedwait",
    "*new_sem_wait*",
    "std::condition_variable*",
    "*Condvar::wait*",
    "*::Receiver<T>::recv*",
]);

const LOCKS: Patterns = Patterns(&[
    "*pthread_mutex_*",
    "*pthread_rwlock_*",
    "*lll_lock_wait*",
    "mtx_*",
    "*::lock_contended",
    "*::read_contended",
    "*::write_contended",
    "*::lock_slow",
    "*::lock_exclusive_slow",
    "*::lock_shared_slow",
    "*Mutex::Lock*",
]);

const JOINS: Patterns = Patterns(&[
    "*pthread_join*",
    "*pthread_clockjoin*",
    "*pthread_barrier_wait",
    "thrd_join",
    "std::thread::scoped::scope",
    "std::future*",
    "std::__future_base::*",
    "GOMP_barrier",
]);

/// Whether a function is not the user's: it is in an installed file, or came from a library's source.
pub fn is_library(function: &Function, file: Option<&str>, module: Option<&Module>) -> bool {
    const INSTALLED: Patterns = Patterns(&["[*", "*-packages/*", "*/gems/*", "*/node_modules/*"]);
    const SOURCES: Patterns = Patterns(&[
        "*/include/c++/*",
        "*/sysroot/*",
        "/rustc/*",
        "/rust/deps/*",
        "*/rustlib/*",
        "*/.cargo/*",
        "*/cargo/registry/*",
        "*/pkg/mod/*",
        "*/third_party/*",
        "*/conda-bld/*",
        "*/feedstock_root/*",
        "*/sysdeps/*",
    ]);
    // C and C++ reserve names that start with an underscore for the implementation.
    const NAMES: Patterns = Patterns(&[
        "_*",
        "std::*",
        "core::*",
        "alloc::*",
        "<std::*",
        "<core::*",
        "<alloc::*",
        "boost::*",
        "operator new*",
        "operator delete*",
        "runtime.*",
        "syscall.*",
        "internal/*",
        "*@plt",
    ]);
    let is_installed = module.is_some_and(|module| {
        // Without its source, a shared library is more often another's than the user's.
        let is_shared = module.name().contains(".so");
        is_system_file(&module.path)
            || INSTALLED.matches(&module.path)
            || [C_LIBRARY, SUPPORT_LIBRARIES].iter().any(|names| names.matches(module.name()))
            || is_shared && file.is_none()
    });
    is_installed
        || function.is_unnamed
        || NAMES.matches(&function.name)
        || file.is_some_and(|file| is_system_file(file) || SOURCES.matches(file))
}
