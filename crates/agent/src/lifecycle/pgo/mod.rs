//! Saves the counters of programs that LLVM has instrumented, for `softstep pgo`.
//!
//! A module is saved where LLVM's runtime would have written its file: at `exit` or `dlclose`.
//! For every other ending there is the [`keeper`]. A forked child starts from zero.

mod keeper;
mod modules;
mod raw;
mod rights;
mod sections;
mod transfer;

use core::ffi::{CStr, c_void};
use core::sync::atomic::{AtomicU8, AtomicUsize, Ordering::Relaxed};

use modules::Slot;
use softstep_arch::page;
use softstep_spool::{Obstacle, Record};
use transfer::is_wanted;

use crate::sys::memory::Reader;
use crate::sys::signal::Blocked;
use crate::sys::{self, call, mapping};
use crate::{link, loader};

/// The address of a byte that is 1 here, and 0 in any copy that the agent was not told of.
static MARK: AtomicUsize = AtomicUsize::new(0);

fn mark() -> Option<&'static AtomicU8> {
    // SAFETY: the address is 0, or that of a page which is never unmapped.
    unsafe { (MARK.load(Relaxed) as *const AtomicU8).as_ref() }
}

/// Runs before any of the program's code.
pub fn start(blocked: &Blocked) {
    if !is_wanted() {
        return;
    }
    link::decline(Obstacle::NotAsked);
    if let Ok(page) = mapping::map_private(page::bytes()) {
        // SAFETY: the page is new.
        let _ = unsafe { call!(WipeOnFork, page, page::bytes(), libc::MADV_WIPEONFORK) };
        MARK.store(page, Relaxed);
    }
    for entry in loader::permanent() {
        let _ = modules::discover(blocked, entry.listing(), &Reader::default());
    }
    begin(blocked);
}

/// Runs in a copy of the process, before the copy runs any of the program's code.
///
/// # Safety
/// The caller must be the only thread.
pub(super) unsafe fn after_fork(blocked: Option<&Blocked>) {
    if !is_wanted() {
        return;
    }
    keeper::after_fork();
    modules::live().for_each(Slot::announce_held);
    blocked.inspect(|blocked| modules::discover_unannounced(blocked));
    // SAFETY: the module is mapped, and there is no other thread.
    modules::live().filter(|slot| slot.is_mapped()).for_each(|slot| unsafe { slot.zero() });
    blocked.inspect(|blocked| begin(blocked));
}

fn begin(blocked: &Blocked) {
    mark().inspect(|mark| mark.store(1, Relaxed));
    if modules::live().next().is_some() {
        keeper::start(blocked);
    }
}

/// Is given each `getenv`, by which each module's copy of LLVM's runtime shows itself, and gives the
/// answer if that is not to be the environment's.
pub fn on_variable(name: &CStr) -> Option<&'static CStr> {
    match name.to_bytes() {
        b"LLVM_PROFILE_FILE" if is_wanted() => return Some(c"/dev/null"),
        // This keeps it from making that file and its folder, which a sandbox may forbid.
        b"__LLVM_PROFILE_RT_INIT_ONCE" if is_wanted() => return Some(c"1"),
        // The runtime asks this once, and its next act is to register its exit handler.
        b"LLVM_VP_MAX_NUM_VALS_PER_SITE" if is_wanted() && link::is_caller() => {
            let (blocked, reader) = (Blocked::all()?, Reader::default());
            // SAFETY: the name is a constant of the module whose runtime is making this call.
            let object = unsafe { loader::object_at(name.as_ptr() as u64, &reader) }?;
            modules::expect_exit_handler(&blocked, &object, &reader);
            begin(&blocked);
        }
        _ => {}
    }
    None
}

/// An exit handler and its argument.
pub type Handler = (Option<unsafe extern "C" fn(*mut c_void)>, *mut c_void);

/// What to register in place of `handler`: one of ours, if it is the runtime's.
pub fn on_exit_handler(handler: Handler) -> Handler {
    unsafe extern "C" fn save(slot: *mut c_void) {
        if is_wanted() && is_own_process() {
            // SAFETY: the argument is the static slot that was given below, and a module is mapped
            // while its exit handlers run.
            unsafe { (*slot.cast::<Slot>()).save_and_retire() };
        }
    }
    let address = handler.0.map_or(0, |function| function as usize as u64);
    // SAFETY: a handler that is being registered lies in a loaded module.
    match unsafe { modules::take_expectation(address) } {
        Some(slot) => (Some(save), core::ptr::from_ref(slot).cast_mut().cast()),
        None => handler,
    }
}

/// Whether the caller is the process that the agent knows. The recorder is told of any other.
fn is_own_process() -> bool {
    let is_own = link::is_caller();
    if let (false, Some(pid)) = (is_own, sys::pid()) {
        let shares_memory = mark().is_some_and(|mark| mark.load(Relaxed) == 1);
        link::emit(Record::UnknownChild { pid, shares_memory });
    }
    is_own
}

/// Does the keeper's work if there is none, and says whether the caller is this process.
fn save_unless_kept() -> bool {
    let is_own = is_wanted() && is_own_process();
    if is_own && !keeper::exists() {
        Blocked::all().inspect(modules::discover_unannounced);
        modules::save_all(false);
    }
    is_own
}

/// The process is about to exit.
pub fn before_exit() {
    if save_unless_kept() {
        keeper::note_exit();
    }
}

/// Runs `change`, by which the process may give up rights. A keeper shares its memory, and so must
/// not have more rights than it. A new one, which inherits what is left, takes the old one's place.
pub fn around_change_of_rights<T>(changes_root: bool, change: impl FnOnce() -> T) -> T {
    if !is_wanted() || !link::is_caller() {
        return change();
    }
    if changes_root {
        keeper::note_new_root();
    }
    let is_dismissed = keeper::exists()
        && Blocked::all().is_some_and(|_blocked| {
            // In case the process is killed before the next keeper has started, or none can be.
            modules::save_all(false);
            modules::live().for_each(Slot::announce_held);
            keeper::dismiss()
        });
    let result = change();
    if is_dismissed {
        Blocked::all().inspect(keeper::start);
    }
    result
}

/// Runs `exec`, which returns only if it fails.
pub fn around_exec<T>(exec: impl FnOnce() -> T) -> T {
    if !save_unless_kept() {
        return exec();
    }
    keeper::note_exec();
    let result = exec();
    if keeper::left_during_exec() {
        Blocked::all().inspect(keeper::start);
    }
    modules::live().for_each(Slot::announce_held);
    result
}
