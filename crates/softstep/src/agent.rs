//! The calls into the agent's table.

#![allow(unsafe_code)]

use std::ffi::{CStr, CString, c_int};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::{Mutex, PoisonError};

use softstep_abi::table::{self, Finder, MAX_LABEL_BYTES, ScopeOptions, Table};
use softstep_recorder::Server;
use softstep_spool::Format;

fn check(error: c_int) -> io::Result<()> {
    if error == 0 { Ok(()) } else { Err(io::Error::from_raw_os_error(error)) }
}

fn c_path(path: &Path) -> io::Result<CString> {
    Ok(CString::new(path.as_os_str().as_bytes())?)
}

/// Null until the process has been searched, and dangling while it has no agent.
static TABLE: AtomicPtr<Table> = AtomicPtr::new(std::ptr::null_mut());

/// The table of a library's agent, or with `RTLD_DEFAULT` of any in the process. It takes no lock of its
/// own and does not use Rust's allocator, which may be its caller.
#[cold]
fn find(library: *mut libc::c_void) -> Option<&'static Table> {
    // SAFETY: the name is a C string, and that symbol has this signature in every version.
    let table = unsafe {
        let finder = libc::dlsym(library, table::SYMBOL.as_ptr());
        // The program must not find the message of a failure that was not its own.
        libc::dlerror();
        std::mem::transmute::<*mut libc::c_void, Option<Finder>>(finder)
            .and_then(|find| find(table::VERSION))
    };
    match table {
        Some(table) => TABLE.store(std::ptr::from_ref(table).cast_mut(), Release),
        None => {
            _ = TABLE.compare_exchange(
                std::ptr::null_mut(),
                std::ptr::dangling_mut(),
                Relaxed,
                Relaxed,
            )
        }
    }
    table
}

/// The agent that the process started with, or that this crate has loaded since.
#[inline]
pub fn loaded() -> Option<&'static Table> {
    match TABLE.load(Acquire) {
        table if table.is_null() => find(libc::RTLD_DEFAULT),
        table if table == std::ptr::dangling_mut() => None,
        // SAFETY: it is a static of a library that is never unloaded.
        table => Some(unsafe { &*table }),
    }
}

/// The agent that is in the process already, or else the one that this crate carries.
fn table() -> io::Result<&'static Table> {
    if let Some(table) = loaded().or_else(|| find(libc::RTLD_DEFAULT)) {
        return Ok(table);
    }
    // SAFETY: the path is a C string, and so is the loader's message after a failure.
    let library = unsafe {
        let library =
            libc::dlopen(c_path(&softstep_embed::agent_path()?)?.as_ptr(), libc::RTLD_NOW);
        if library.is_null() {
            let why = CStr::from_ptr(libc::dlerror()).to_string_lossy();
            return Err(io::Error::other(format!("cannot load softstep's agent: {why}")));
        }
        library
    };
    find(library)
        .ok_or_else(|| io::Error::other("an older softstep is in this process; upgrade it"))
}

/// The same, with a recorder behind it.
fn connected_table() -> io::Result<&'static Table> {
    static CONNECTING: Mutex<()> = Mutex::new(());
    let table = table()?;
    let _alone = CONNECTING.lock().unwrap_or_else(PoisonError::into_inner);
    let connect = |spool: Option<&CStr>| {
        // SAFETY: it takes null or a C string.
        check(unsafe { (table.connect)(spool.map_or(std::ptr::null(), CStr::as_ptr)) })
    };
    match connect(None) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => {
            Server::new()?.serve_on_thread(|spool| connect(Some(&c_path(spool)?)))?;
        }
        connected => connected?,
    }
    Ok(table)
}

pub fn open_scope(path: &Path, period_ns: u64, flags: u32) -> io::Result<u64> {
    let (path, mut scope) = (c_path(path)?, 0);
    let options = ScopeOptions {
        path: path.as_ptr(),
        period_ns,
        flags,
        format: Format::Softstep as u8,
        separator: 0,
        filter: None,
        filter_argument: std::ptr::null_mut(),
        memory_interval: 0,
    };
    // SAFETY: the path is a C string, and there is no filter.
    check(unsafe { (connected_table()?.open_scope)(&options, &mut scope) }).map(|()| scope)
}

pub fn flush_scope(scope: u64) -> io::Result<()> {
    check((table()?.flush_scope)(scope))
}

pub fn close_scope(scope: u64) -> io::Result<()> {
    check((table()?.close_scope)(scope))
}

/// Sets or removes one of the calling thread's labels, and returns the value that it had.
pub fn replace_label(key: &CStr, value: Option<&CStr>) -> io::Result<Option<CString>> {
    let (table, mut before) = (table()?, [0; MAX_LABEL_BYTES]);
    // SAFETY: each pointer is a C string, or a null that means none.
    let had_one = unsafe {
        let had_one = (table.get_label)(key.as_ptr(), &mut before) == 0;
        check((table.set_label)(key.as_ptr(), value.map_or(std::ptr::null(), CStr::as_ptr)))?;
        had_one
    };
    Ok(CStr::from_bytes_until_nul(&before).ok().filter(|_| had_one).map(CStr::to_owned))
}
