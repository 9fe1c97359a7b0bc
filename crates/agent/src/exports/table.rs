//! The agent's versioned table of functions, on which the bindings and drop-ins are built.
//!
//! A process may hold several copies of the agent, such as the one that `record` preloads and the
//! one that the program links to. One is active, and the others pass every call on.

use core::ffi::{CStr, c_char, c_int, c_void};
use core::sync::atomic::AtomicPtr;
use core::sync::atomic::Ordering::Relaxed;

use softstep_abi::table::{MAX_LABEL_BYTES, ScopeOptions, Table, VERSION};

use super::ruby;
use crate::capture::Thread;
use crate::events::allocations;
use crate::lifecycle::attach;
use crate::lifecycle::{scopes, start};
use crate::scopes::inheritance;
use crate::sys::{self, Errno};
use crate::{events, loader};

static OWN: Table = Table {
    version: VERSION,
    is_drop_in: cfg!(any(feature = "gperftools", feature = "async-profiler")),
    start: start::start,
    connect,
    open_scope,
    flush_scope,
    close_scope,
    set_label,
    get_label,
    claim_name,
    sampled_ns,
    enter_pypy: events::pypy::listen,
    open_styled_scope,
    bind_ruby: ruby::bind,
    stop_scope,
    dump_scope,
    choose_thread: scopes::choose_thread,
    samples_allocations: &allocations::HAS_STARTED,
    allocate,
    free,
    sample_java_objects,
    watch_greenlet: events::greenlets::announce,
    join,
};
static ACTIVE: AtomicPtr<Table> = AtomicPtr::new((&raw const OWN).cast_mut());

pub fn active() -> &'static Table {
    // SAFETY: it points to a static of a library that is never unloaded.
    unsafe { &*ACTIVE.load(Relaxed) }
}

/// Whether this copy is the one that takes the samples.
#[cfg(feature = "gperftools")]
pub fn is_own_copy_active() -> bool {
    core::ptr::eq(active(), &raw const OWN)
}

/// Chooses the active copy, in a way that gives every copy the same answer: the first that is no
/// drop-in among those that interpose, or else the first. Only a constructor may call it, since
/// the loader's list then holds still.
pub fn elect() -> &'static Table {
    let table_of = |entry: &loader::LinkMap| {
        // SAFETY: that symbol has this signature in every version.
        let own_table = unsafe {
            core::mem::transmute::<usize, extern "C" fn() -> &'static Table>(
                entry.symbol("softstep_own_table")?,
            )
        };
        Some(own_table())
    };
    let interposing = loader::permanent().take_while(|entry| !entry.is_libc());
    let plain = interposing.filter_map(table_of).find(|table| !table.is_drop_in);
    let elected = plain.or_else(|| loader::permanent().find_map(table_of)).unwrap_or(&OWN);
    ACTIVE.store(core::ptr::from_ref(elected).cast_mut(), Relaxed);
    elected
}

/// # Safety
/// `text` must be null or a C string that outlives the result.
unsafe fn optional<'a>(text: *const c_char) -> Option<&'a CStr> {
    // SAFETY: as the caller promises.
    (!text.is_null()).then(|| unsafe { CStr::from_ptr(text) })
}

fn number(result: sys::Result<()>) -> c_int {
    result.err().map_or(0, |Errno(number)| number)
}

unsafe extern "C" fn connect(spool: *const c_char) -> c_int {
    // SAFETY: the table's contract.
    number(scopes::connect(unsafe { optional(spool) }))
}

unsafe extern "C" fn join(socket: *const c_char, machine: *const c_void) -> c_int {
    // SAFETY: the table's contract.
    number(unsafe { attach::join(CStr::from_ptr(socket), machine) })
}

unsafe extern "C" fn open_scope(options: &ScopeOptions, scope: &mut u64) -> c_int {
    // SAFETY: the table's contract.
    unsafe { open_styled_scope(options, c"".as_ptr(), scope) }
}

unsafe extern "C" fn open_styled_scope(
    options: &ScopeOptions,
    style: *const c_char,
    scope: &mut u64,
) -> c_int {
    // SAFETY: the table's contract.
    number(unsafe { scopes::open(options, CStr::from_ptr(style)) }.map(|id| *scope = id))
}

extern "C" fn flush_scope(scope: u64) -> c_int {
    number(scopes::flush(scope))
}

extern "C" fn close_scope(scope: u64) -> c_int {
    number(scopes::close(scope))
}

extern "C" fn stop_scope(scope: u64, writes: bool) -> c_int {
    number(scopes::stop(scope, writes))
}

unsafe extern "C" fn dump_scope(scope: u64, path: *const c_char, style: *const c_char) -> c_int {
    // SAFETY: the table's contract.
    let [path, style] = [path, style].map(|text| unsafe { CStr::from_ptr(text) });
    number(scopes::dump(scope, path, style))
}

unsafe extern "C" fn set_label(key: *const c_char, value: *const c_char) -> c_int {
    // SAFETY: the table's contract.
    number(unsafe { scopes::set_label(optional(key), optional(value)) })
}

unsafe extern "C" fn get_label(key: *const c_char, value: &mut [u8; MAX_LABEL_BYTES]) -> c_int {
    // SAFETY: the table's contract.
    let found = Thread::current().zip(unsafe { optional(key) });
    found.map_or(libc::ENOENT, |(thread, key)| number(thread.labels.get(key.to_bytes(), value)))
}

unsafe extern "C" fn sample_java_objects(machine: *const core::ffi::c_void) -> c_int {
    // SAFETY: the table's contract.
    if unsafe { allocations::java::sample_objects(machine) } { 0 } else { libc::ENOTSUP }
}

extern "C" fn claim_name(hash: u64, scope: &mut u64) -> c_int {
    *scope = inheritance::scope_across_exec();
    if inheritance::claim_name(hash) { libc::EEXIST } else { 0 }
}

unsafe extern "C" fn allocate(
    old: *mut u8,
    size: usize,
    allocate: unsafe extern "C" fn(*mut c_void) -> *mut u8,
    argument: *mut c_void,
) -> *mut u8 {
    // SAFETY: the table's contract.
    unsafe {
        allocations::reallocate(old as usize, size, || allocate(argument) as usize) as *mut u8
    }
}

extern "C" fn free(block: *mut u8) {
    allocations::freed(block as usize);
}

extern "C" fn sampled_ns() -> u64 {
    crate::scopes::sampled_ns()
}

#[cfg_attr(not(test), unsafe(no_mangle))]
extern "C" fn softstep_own_table() -> &'static Table {
    &OWN
}

#[cfg_attr(not(test), unsafe(no_mangle))]
extern "C" fn softstep_table(version: u32) -> Option<&'static Table> {
    Some(active()).filter(|table| table.version >= version)
}
