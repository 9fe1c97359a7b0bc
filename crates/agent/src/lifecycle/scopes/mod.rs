//! Opens and closes scopes, and sets labels, for the program. Either may be what starts the agent.

mod output;

use core::ffi::CStr;
use core::sync::atomic::AtomicU32;
use core::sync::atomic::Ordering::{Relaxed, SeqCst};

use softstep_abi::table::{
    ACROSS_EXEC, ACROSS_FORK, CHOSEN_THREADS, DEFAULT_MEMORY_INTERVAL, FOLLOWS_TASK, JAVA_ONLY,
    MEMORY, NO_FILE, RESUME, ScopeOptions, THIS_THREAD, WALL,
};
use softstep_launch::search::MAX_PATH;
use softstep_spool::{Format, Record};

use super::activation::{self, check_allowed};
use super::{leave, recorder, unseen_threads};
use crate::capture::Thread;
use crate::events::allocations;
use crate::link::{self, Urgency};
use crate::scopes::{self, Place, SET_UP, Scope, filter, refresh_process};
use crate::sys::signal::Blocked;
use crate::sys::{Errno, Result};
use crate::{clock, loader, slots};

const UNSUPPORTED: Errno = Errno(libc::ENOTSUP);

pub(super) fn block() -> Result<Blocked> {
    Blocked::all().filter(|_| !link::is_active() || link::is_caller()).ok_or(UNSUPPORTED)
}

/// The caller must hold [`SET_UP`].
pub(super) fn activate() -> Result<()> {
    check_allowed()?;
    if !link::is_active() {
        slots::note_unseen_threads();
    }
    activation::activate()
}

/// Makes sure of a recorder: the one that has this spool, or else a new one.
pub fn connect(spool: Option<&CStr>) -> Result<()> {
    let blocked = block()?;
    let _held = SET_UP.hold(&blocked);
    if link::is_joined() && link::control().is_some_and(|control| control.is_over()) {
        leave::leave();
    }
    if !link::is_attached() {
        let mut buffer = [0; MAX_PATH];
        if spool.is_none() && !recorder::can_start() {
            return Err(Errno(libc::ENOENT));
        }
        activate()?;
        let path = spool.map_or_else(|| recorder::start(&blocked, &mut buffer), Ok)?;
        leave::make_way();
        // SAFETY: the lock is held, and no spool is attached.
        unsafe { link::attach(&blocked, path, loader::arguments()) }?;
    }
    activate()?;
    match link::control().is_some_and(|control| !control.is_over()) {
        true => Ok(()),
        false => Err(Errno(libc::ESRCH)),
    }
}

/// The calling thread's state, which it is given if it has none.
pub fn caller() -> Result<&'static Thread> {
    Thread::current().map_or_else(
        || {
            let blocked = block()?;
            let _held = SET_UP.hold(&blocked);
            activate()?;
            let adopt = || unseen_threads::adopt_caller(&blocked).map_err(|_| Errno(libc::ENOMEM));
            Thread::current().map_or_else(adopt, Ok)
        },
        Ok,
    )
}

/// # Safety
/// The options' path must be null or a C string, and their filter fit for a signal handler.
pub unsafe fn open(options: &ScopeOptions, style: &CStr) -> Result<u64> {
    // SAFETY: as the caller promises.
    let id = unsafe { announce(options, style) }?;
    if options.flags & (MEMORY | JAVA_ONLY) == MEMORY {
        allocations::start();
    }
    if options.flags & (FOLLOWS_TASK | WALL) == FOLLOWS_TASK | WALL {
        await_observer();
    }
    Ok(id)
}

/// The observer takes milliseconds to find a process's tasks, which would be missing from the first
/// profile of one. So that one waits for it.
fn await_observer() {
    static PREPARED_PID: AtomicU32 = AtomicU32::new(0);
    if PREPARED_PID.swap(link::pid(), Relaxed) != link::pid() {
        let _ = link::await_outputs();
    }
}

/// # Safety
/// As for [`open`].
unsafe fn announce(options: &ScopeOptions, style: &CStr) -> Result<u64> {
    let ScopeOptions { period_ns, flags, filter, .. } = *options;
    let memory_interval = match flags & MEMORY {
        0 => 0,
        _ if options.memory_interval == 0 => DEFAULT_MEMORY_INTERVAL,
        _ => options.memory_interval,
    };
    let is_for_thread = flags & THIS_THREAD != 0;
    let is_valid = period_ns != 0
        && !options.path.is_null()
        && !(is_for_thread && (filter.is_some() || flags & ACROSS_EXEC != 0));
    let format =
        Format::from_index(options.format).filter(|_| is_valid).ok_or(Errno(libc::EINVAL))?;
    let mut buffer = [0; MAX_PATH];
    let path = match flags & NO_FILE {
        // SAFETY: as the caller promises.
        0 => output::resolve(unsafe { CStr::from_ptr(options.path) }, &mut buffer)?,
        _ => c"",
    };
    connect(None)?;
    let (thread, blocked) = (caller(), block()?);
    let own = if is_for_thread { Some(thread?) } else { None };
    let _held = own.is_none().then(|| SET_UP.hold(&blocked));
    let place = find(own, 0)
        .filter(|_| filter.is_none() || !filter::is_installed())
        .ok_or(Errno(libc::EBUSY))?;

    let control = link::control().ok_or(UNSUPPORTED)?;
    let id = control.new_id();
    let scope = Scope { id, period_ns, memory_interval, flags };
    let record = Record::ScopeOpened {
        scope: id,
        thread: own.map(|thread| thread.slot.id()),
        period_ns,
        memory_interval,
        wall: flags & WALL != 0,
        filtered: filter.is_some(),
        format,
        separator: if flags & (ACROSS_FORK | ACROSS_EXEC) == 0 { 0 } else { options.separator },
        across_exec: flags & ACROSS_EXEC != 0,
        resumes: flags & RESUME != 0,
        chooses_threads: flags & CHOSEN_THREADS != 0,
        follows_task: flags & FOLLOWS_TASK != 0,
        resident_bytes: scope.resident_bytes(),
        ticket: output::make_ticket(path, id)?,
    };
    if let Some(filter) = filter {
        // SAFETY: the lock is held, none is installed, and the caller vouches for this one.
        unsafe { filter::install(id, filter, options.filter_argument) };
    }
    if let Ok(thread) = thread {
        thread.announce();
        thread.mark_if_observed();
    }
    if !link::emit_with(record, &[path.to_bytes_with_nul(), style.to_bytes()]) {
        filter::remove(id);
        return Err(Errno(libc::ENOBUFS));
    }
    place.set(scope);
    if flags & WALL != 0 {
        link::allow_observer(control);
    }
    match own {
        Some(thread) => thread.refresh_scopes(),
        None => update_other_threads(thread.ok(), flags, &blocked),
    }
    if let Ok(thread) = thread {
        thread.clocks.adjust(&blocked);
        thread.mark_if_observed();
    }
    if flags & WALL != 0 {
        link::notify(Urgency::Now);
    }
    Ok(id)
}

/// Applies a change in the process's scopes to the threads other than the caller.
fn update_other_threads(own: Option<&Thread>, flags: u32, blocked: &Blocked) {
    refresh_process();
    for slot in slots::in_use().filter(|&slot| own.is_none_or(|own| !core::ptr::eq(own.slot, slot)))
    {
        clock::request_reconfiguration(slot);
        if flags & WALL != 0 {
            scopes::start_observing(slot);
        }
    }
    unseen_threads::watch(blocked);
}

/// The place of a scope of this thread, or with no thread of the process.
fn find(thread: Option<&'static Thread>, id: u64) -> Option<&'static dyn Place> {
    thread.map_or_else(|| scopes::find_in_process(id), |thread| thread.scopes.find(id))
}

pub fn flush(id: u64) -> Result<()> {
    ask_for_file(id, false, Record::ScopeWanted { scope: id, closes: false })
}

pub fn close(id: u64) -> Result<()> {
    ask_for_file(id, true, Record::ScopeWanted { scope: id, closes: true })
}

pub fn stop(id: u64, writes: bool) -> Result<()> {
    ask_for_file(id, true, Record::ScopeStopped { scope: id, writes })
}

pub fn dump(id: u64, path: &CStr, style: &CStr) -> Result<()> {
    let mut buffer = [0; MAX_PATH];
    let path = output::resolve(path, &mut buffer)?;
    {
        let _blocked = block()?;
        let record = Record::ScopeDumped { scope: id, ticket: output::make_ticket(path, id)? };
        Thread::current().inspect(|thread| thread.mark_if_observed());
        if !link::emit_with(record, &[path.to_bytes_with_nul(), style.to_bytes()]) {
            return Err(Errno(libc::ENOBUFS));
        }
    }
    await_file(id)
}

pub extern "C" fn choose_thread(id: u64, tid: u32, is_chosen: bool) {
    link::emit(Record::ThreadChosen { scope: id, tid, is_chosen });
}

fn ask_for_file(id: u64, closes: bool, request: Record) -> Result<()> {
    {
        let (thread, blocked) = (Thread::current(), block()?);
        let own = thread.and_then(|thread| find(Some(thread), id));
        let _held = own.is_none().then(|| SET_UP.hold(&blocked));
        let place =
            own.or_else(|| find(None, id)).filter(|_| id != 0).ok_or(Errno(libc::EINVAL))?;
        thread.inspect(|thread| thread.mark_if_observed());
        link::emit(request);
        if closes {
            place.set(Scope::default());
            filter::remove(id);
            if own.is_none() {
                refresh_process();
            }
            // Other threads slow down or stop at their next tick.
            if let Some(thread) = thread {
                thread.refresh_scopes();
                thread.clocks.adjust(&blocked);
            }
        }
    }
    await_file(id)
}

fn await_file(id: u64) -> Result<()> {
    link::await_outputs()?;
    let failure = link::control().map(|control| control.failure_of(id));
    match failure.is_some_and(|failure| failure.compare_exchange(id, 0, SeqCst, SeqCst).is_ok()) {
        true => Err(Errno(libc::EIO)),
        false => Ok(()),
    }
}

/// Sets one of the calling thread's labels, or with no value removes it, or with no key removes all.
pub fn set_label(key: Option<&CStr>, value: Option<&CStr>) -> Result<()> {
    if key == Some(c"") {
        return Err(Errno(libc::EINVAL));
    }
    caller()?.set_label(key.map(CStr::to_bytes), value.map(CStr::to_bytes))
}
