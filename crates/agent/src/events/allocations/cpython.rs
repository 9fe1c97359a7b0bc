//! Puts wrappers in front of CPython's allocators, which serve small objects without `malloc`.
//!
//! CPython replaces its allocators at will: for `PYTHONMALLOC`, in development mode, and for
//! `tracemalloc`. So each sample looks whether the wrappers are still there. Its setter takes a lock, and
//! is never called. Instead each pointer is swapped alone, for a wrapper that takes the same context, so
//! that a thread which calls through the table meanwhile finds it whole.

use core::ffi::c_int;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicBool, AtomicU32, AtomicUsize};

use super::wrappers::{
    ALLOCATE_ARRAY_SECOND, ALLOCATE_SECOND, FREE_SECOND, Pool, REALLOCATE_SECOND,
};
use crate::loader::{self, Object};
use crate::slots::PrivateStack;
use crate::sys::memory::Reader;
use crate::walk;

const GETTER: &str = "PyMem_GetAllocator";
/// `PYMEM_DOMAIN_MEM` and `PYMEM_DOMAIN_OBJ`. The raw domain is `malloc` itself.
const DOMAINS: [c_int; 2] = [1, 2];
/// `PyMemAllocatorEx` is a context, and then four functions.
const TABLE_WORDS: usize = 5;
/// Each function's place in it, with the frees first.
static FUNCTIONS: [(usize, &Pool); 4] = [
    (4, &FREE_SECOND),
    (3, &REALLOCATE_SECOND),
    (1, &ALLOCATE_SECOND),
    (2, &ALLOCATE_ARRAY_SECOND),
];

struct Interpreter {
    /// Held by the one thread that is looking. No other waits for it.
    is_busy: AtomicBool,
    /// The address of its [`GETTER`], or 0 if there is none.
    getter: AtomicUsize,
    is_permanent: AtomicBool,
    /// The addresses of its tables, and then zeroes. Copies that it keeps of them do no harm here.
    tables: [AtomicUsize; 8],
    /// How many runtimes walks had found when those were last searched.
    runtimes_searched: AtomicU32,
}

static INTERPRETER: Interpreter = Interpreter {
    is_busy: AtomicBool::new(false),
    getter: AtomicUsize::new(0),
    is_permanent: AtomicBool::new(false),
    tables: [const { AtomicUsize::new(0) }; _],
    runtimes_searched: AtomicU32::new(0),
};

fn alone(work: impl FnOnce()) {
    if !INTERPRETER.is_busy.swap(true, Acquire) {
        work();
        INTERPRETER.is_busy.store(false, Release);
    }
}

/// Wraps the allocators of an interpreter that was loaded at start-up.
pub fn wrap() {
    let has_getter = |entry: &&loader::LinkMap| entry.symbol(GETTER).is_some();
    if let Some(object) = loader::permanent().find(has_getter).and_then(Object::permanent) {
        alone(|| {
            find_tables(&object);
            wrap_tables();
        });
    }
}

/// Wraps them again where they have been replaced, and those of an interpreter that was loaded later.
///
/// # Safety
/// The caller must be running on this private stack.
pub unsafe fn keep_wrapped(stack: &PrivateStack) {
    let runtimes = walk::runtimes_found();
    if INTERPRETER.getter.load(Relaxed) == 0
        && INTERPRETER.runtimes_searched.load(Relaxed) == runtimes
    {
        return;
    }
    let check = || {
        let reader = Reader::default();
        // SAFETY: this is an attempt.
        let object_at = |address| unsafe { loader::object_at(address, &reader) };
        let getter = INTERPRETER.getter.load(Relaxed);
        let is_there =
            || object_at(getter as u64).is_some_and(|it| it.entry.symbol(GETTER) == Some(getter));
        if getter == 0 || !INTERPRETER.is_permanent.load(Relaxed) && !is_there() {
            INTERPRETER.getter.store(0, Relaxed);
            INTERPRETER.runtimes_searched.store(runtimes, Relaxed);
            let mut objects = walk::runtime_modules().filter_map(|module| object_at(module.start));
            objects.find(|it| it.entry.symbol(GETTER).is_some()).inspect(find_tables);
        }
        wrap_tables();
    };
    alone(|| _ = stack.attempt(check));
}

/// The tables are private to CPython, so they are found among its variables by their contents.
fn find_tables(object: &Object) {
    let Some(getter) = object.entry.symbol(GETTER) else { return };
    let wanted = DOMAINS.map(|domain| {
        let mut table = [0usize; TABLE_WORDS];
        // SAFETY: that symbol has this signature, and may be called at any time without the GIL.
        unsafe {
            let get: unsafe extern "C" fn(c_int, *mut [usize; TABLE_WORDS]) =
                core::mem::transmute(getter);
            get(domain, &raw mut table);
        }
        table
    });
    let is_wanted = |words: &&[AtomicUsize]| {
        let is_same = |table: &[usize; TABLE_WORDS]| {
            // The context is often null, so it tells least.
            (0..TABLE_WORDS).rev().all(|index| words[index].load(Relaxed) == table[index])
        };
        wanted.iter().any(|table| table[1] != 0 && is_same(table))
    };
    let mut found =
        object.variables().flat_map(|words| words.windows(TABLE_WORDS)).filter(is_wanted);
    for table in &INTERPRETER.tables {
        table.store(found.next().map_or(0, |words| words.as_ptr() as usize), Relaxed);
    }
    INTERPRETER.is_permanent.store(object.is_permanent(), Relaxed);
    INTERPRETER.getter.store(getter, Relaxed);
}

fn wrap_tables() {
    let is_loaded = INTERPRETER.getter.load(Relaxed) != 0;
    for table in
        INTERPRETER.tables.iter().map(|it| it.load(Relaxed)).take_while(|&it| it != 0 && is_loaded)
    {
        // SAFETY: it is a variable of an interpreter that is loaded.
        let table = unsafe { &*(table as *const [AtomicUsize; TABLE_WORDS]) };
        // It stops at the first failure, so that no block is sampled whose free would be missed.
        FUNCTIONS.iter().all(|&(index, pool)| {
            let function = table[index].load(Relaxed);
            let swap = |wrapper| {
                table[index].compare_exchange(function, wrapper, Release, Relaxed).is_ok()
            };
            function != 0 && pool.wrap(function).is_some_and(|it| it == function || swap(it))
        });
    }
}

pub fn after_fork() {
    INTERPRETER.is_busy.store(false, Relaxed);
}
