//! How the agent starts in a program, before that program's first instruction.

use core::ffi::{CStr, c_char, c_int};

use softstep_launch::environment::{REFUSED, SCOPE, SPOOL, value_in};
use softstep_launch::kernel::calls::word_from_text;

use super::activation::{activate, check_allowed};
use super::{pgo, recorder, threads};
use crate::capture::Thread;
use crate::loader::{self, Array, Strings};
use crate::scopes::{self, inheritance};
use crate::slots::StackExtent;
use crate::sys::signal::Blocked;
use crate::sys::{self, Errno, gate};
use crate::{events, link};

/// The most that the main thread's stack is assumed to grow.
const LARGEST_MAIN_STACK: u64 = 1 << 30;

/// Starts the one copy of the agent that is to be active. Each copy's constructor calls this.
///
/// # Safety
/// The first two arguments must be those that the loader gave a constructor, and `recorder` a C
/// string that is never freed.
pub unsafe extern "C" fn start(count: c_int, arguments: Array, recorder: *const c_char) {
    // SAFETY: as the caller promises.
    unsafe {
        loader::note_start_up(count, arguments);
        recorder::offer_program(recorder);
    }
    if !loader::is_late() && !link::is_active() && check_allowed().is_ok() {
        // The program runs whether or not it can be sampled, and there is no caller to tell.
        // SAFETY: this is start-up, so the program has one thread.
        let _ = unsafe { start_with_program() };
    }
}

/// # Safety
/// The program must have one thread, and not have begun.
unsafe fn start_with_program() -> sys::Result<()> {
    const NO_RECORDER: Errno = Errno(libc::ENOENT);
    let value = |name: &[u8]| -> Option<&CStr> {
        let entry = loader::variables().iter().find(|it| value_in(it.to_bytes(), name).is_some());
        entry.map(|entry| &entry[name.len() + 1..])
    };
    let spool = value(SPOOL);
    if spool.is_none() && !recorder::can_start() {
        return Err(NO_RECORDER);
    }
    gate::refuse(value(REFUSED).and_then(|text| word_from_text(text.to_bytes())).unwrap_or(0));
    let mut blocked = Blocked::all().ok_or(Errno(libc::ENOSYS))?;
    link::note_pid();
    let attached = spool.ok_or(NO_RECORDER).and_then(|path| {
        // SAFETY: there is one thread, and the arguments are as the kernel left them.
        unsafe { link::attach(&blocked, path, Strings::trusted(loader::first_arguments())) }
    });
    // A library that the program links to keeps track of threads, for the scopes that may come.
    if !recorder::can_start() {
        attached?;
    }
    // First, so that an image which is only counted leaves the tick signal alone.
    pgo::start(&blocked);
    activate()?;
    value(SCOPE).filter(|_| attached.is_ok()).inspect(|text| inheritance::inherit(text.to_bytes()));
    events::pypy::prepare();
    let first = loader::first_arguments() as u64;
    let size = sys::limit(libc::RLIMIT_STACK).min(LARGEST_MAIN_STACK);
    let stack = StackExtent { low: first.saturating_sub(size), high: first, first };
    threads::begin(Thread::claim()?, &mut blocked, stack);
    if scopes::is_tree_observed() {
        // SAFETY: as the caller promises.
        unsafe { events::wakes::start() };
    }
    if events::allocations::is_wanted() {
        events::allocations::start();
        events::allocations::java::prepare();
        events::ruby::prepare();
    }
    Ok(())
}
