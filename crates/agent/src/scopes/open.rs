//! Opening and closing scopes.

use core::ffi::CStr;
use core::sync::atomic::Ordering::{Relaxed, SeqCst};

use softstep_abi::table::{
    ACROSS_EXEC, ACROSS_FORK, CHOSEN_THREADS, NO_FILE, RESUME, ScopeOptions, THIS_THREAD, WALL,
};
use softstep_launch::search::MAX_PATH;
use softstep_spool::{Format, Record};

use super::{
    FILTER, FILTERED_SCOPE, FILTERS_RUNNING, OF_PROCESS, Place, SET_UP, Scope, THREAD_FLAGS,
};
use super::{covers_process, output, point_out, refresh_process};
use crate::sys::signal::Blocked;
use crate::sys::{self, Errno, Result};
use crate::thread::{Thread, registry};
use crate::{clock, late, process, recorder, start};

const UNSUPPORTED: Errno = Errno(libc::ENOTSUP);
const FILTER_PATIENCE: u32 = 10_000;

fn block() -> Result<Blocked> {
    Blocked::all().filter(|_| !start::is_active() || process::is_caller()).ok_or(UNSUPPORTED)
}

/// The caller must hold [`SET_UP`].
fn activate() -> Result<()> {
    start::check_welcome()?;
    if !start::is_active() {
        late::note_unseen_threads();
    }
    start::activate().ok_or(UNSUPPORTED)
}

/// Makes sure of a recorder: the one that has this spool, or else a new one.
pub fn connect(spool: Option<&CStr>) -> Result<()> {
    let blocked = block()?;
    let _held = SET_UP.hold(&blocked);
    if process::control().is_none() {
        let mut buffer = [0; MAX_PATH];
        if spool.is_none() && !recorder::can_start() {
            return Err(Errno(libc::ENOENT));
        }
        activate()?;
        let path = spool.map_or_else(|| recorder::start(&blocked, &mut buffer), Ok)?;
        // SAFETY: the lock is held, and no spool is attached.
        unsafe { process::attach(&blocked, path, start::arguments()) }?;
    }
    activate()?;
    match process::control().is_some_and(|control| control.finished.load(Relaxed) == 0) {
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
            Thread::current().or_else(|| late::adopt_caller(&blocked)).ok_or(Errno(libc::ENOMEM))
        },
        Ok,
    )
}

/// # Safety
/// The options' path must be null or a C string, and their filter fit for a signal handler.
pub unsafe fn open(options: &ScopeOptions, style: &CStr) -> Result<u64> {
    let ScopeOptions { period_ns, flags, filter, .. } = *options;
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
        .filter(|_| filter.is_none() || FILTERED_SCOPE.load(SeqCst) == 0)
        .ok_or(Errno(libc::EBUSY))?;

    let control = process::control().ok_or(UNSUPPORTED)?;
    let id = control.new_id();
    let record = Record::ScopeOpened {
        scope: id,
        thread: own.map(Thread::id),
        period_ns,
        wall: flags & WALL != 0,
        filtered: filter.is_some(),
        format,
        separator: if flags & (ACROSS_FORK | ACROSS_EXEC) == 0 { 0 } else { options.separator },
        across_exec: flags & ACROSS_EXEC != 0,
        resumes: flags & RESUME != 0,
        chooses_threads: flags & CHOSEN_THREADS != 0,
        ticket: output::make_ticket(path, id)?,
    };
    if let Some(filter) = filter {
        FILTER[0].store(filter as usize, SeqCst);
        FILTER[1].store(options.filter_argument as usize, SeqCst);
        FILTERED_SCOPE.store(id, SeqCst);
    }
    if let Ok(thread) = thread {
        thread.announce();
        thread.mark_if_watched();
    }
    if !process::emit_with(record, [path.to_bytes_with_nul(), style.to_bytes()].into_iter()) {
        drop_filter(id);
        return Err(Errno(libc::ENOBUFS));
    }
    place.set(Scope { id, period_ns, flags });
    if flags & WALL != 0 {
        process::allow_observer(control);
    }
    match own {
        Some(thread) => {
            THREAD_FLAGS.fetch_or(flags, Relaxed);
            thread.scopes.refresh();
        }
        None => rouse_other_threads(thread.ok(), flags, &blocked),
    }
    if let Ok(thread) = thread {
        thread.clocks.adjust(thread, &blocked);
        thread.mark_if_watched();
    }
    if flags & WALL != 0 {
        recorder::wake();
    }
    Ok(id)
}

fn rouse_other_threads(own: Option<&Thread>, flags: u32, blocked: &Blocked) {
    refresh_process();
    for index in registry::in_use().filter(|&index| own.is_none_or(|own| own.index != index)) {
        clock::knock(index);
        if flags & WALL != 0 {
            point_out(registry::slot(index));
        }
    }
    late::watch(blocked);
}

/// The place of a scope of this thread, or with no thread of the process.
fn find(thread: Option<&'static Thread>, id: u64) -> Option<&'static dyn Place> {
    fn among(places: &[impl Place], id: u64) -> Option<&dyn Place> {
        places.iter().find(|place| place.get().id == id).map(|place| place as &dyn Place)
    }
    thread.map_or_else(|| among(&OF_PROCESS, id), |thread| among(&thread.scopes.open, id))
}

/// Once this returns, the program may free what the scope's filter uses.
pub(super) fn drop_filter(id: u64) {
    if FILTERED_SCOPE.compare_exchange(id, 0, SeqCst, SeqCst).is_ok() {
        for _ in 0..FILTER_PATIENCE {
            let running @ 1.. = FILTERS_RUNNING.load(SeqCst) else { return };
            sys::time::sleep_on(&FILTERS_RUNNING, running, 100_000);
        }
    }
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
        Thread::current().inspect(|thread| thread.mark_if_watched());
        if !process::emit_with(record, [path.to_bytes_with_nul(), style.to_bytes()].into_iter()) {
            return Err(Errno(libc::ENOBUFS));
        }
    }
    await_file(id)
}

pub extern "C" fn choose_thread(id: u64, tid: u32, is_chosen: bool) {
    process::emit(Record::ThreadChosen { scope: id, tid, is_chosen });
}

fn ask_for_file(id: u64, closes: bool, request: Record) -> Result<()> {
    {
        let (thread, blocked) = (Thread::current(), block()?);
        let own = thread.and_then(|thread| find(Some(thread), id));
        let _held = own.is_none().then(|| SET_UP.hold(&blocked));
        let place =
            own.or_else(|| find(None, id)).filter(|_| id != 0).ok_or(Errno(libc::EINVAL))?;
        thread.inspect(|thread| thread.mark_if_watched());
        process::emit(request);
        if closes {
            place.set(Scope::default());
            drop_filter(id);
            if own.is_none() {
                refresh_process();
            }
            // Other threads slow down or stop at their next tick.
            if let Some(thread) = thread {
                thread.scopes.refresh();
                thread.clocks.adjust(thread, &blocked);
            }
        }
    }
    await_file(id)
}

fn await_file(id: u64) -> Result<()> {
    recorder::await_outputs()?;
    let failure = process::control().map(|control| control.failure_of(id));
    match failure.is_some_and(|failure| failure.compare_exchange(id, 0, SeqCst, SeqCst).is_ok()) {
        true => Err(Errno(libc::EIO)),
        false => Ok(()),
    }
}

/// A process that exits with a scope open waits for its file.
pub fn await_at_exit() {
    if covers_process() || THREAD_FLAGS.load(Relaxed) != 0 {
        let _ = recorder::await_outputs();
    }
}
