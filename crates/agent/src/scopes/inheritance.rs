//! The scopes that go on in a forked child, and the one that goes on in another program.

use core::sync::atomic::{AtomicU64, Ordering::Relaxed};

use libc::c_int;
use softstep_abi::table::{ACROSS_EXEC, ACROSS_FORK, WALL};
use softstep_launch::kernel::calls::{word_from_text, word_to_text};
use softstep_spool::Record;

use super::{FILTERS_RUNNING, OF_PROCESS, Place, Scope, THREAD_FLAGS, open, refresh_process};
use crate::thread::Thread;
use crate::{process, recorder};

/// The hash of an output's name that this process or an ancestor has claimed, or 0.
static CLAIMED_NAME: AtomicU64 = AtomicU64::new(0);

fn join(scope: Scope, thread: Option<&Thread>) {
    process::emit(Record::ScopeJoined { scope: scope.id, thread: thread.map(Thread::id) });
    if let Some(spool) = process::spool().filter(|_| scope.flags & WALL != 0) {
        process::allow_observer(spool.control());
        recorder::wake();
    }
}

fn rejoin(places: &[impl Place], thread: Option<&Thread>) {
    for (place, scope) in
        places.iter().map(|place| (place, place.get())).filter(|(_, scope)| scope.id != 0)
    {
        if scope.flags & ACROSS_FORK != 0 {
            join(scope, thread);
        } else {
            place.set(Scope::default());
            open::drop_filter(scope.id);
        }
    }
}

/// In a forked child.
pub fn rejoin_process() {
    FILTERS_RUNNING.store(0, Relaxed);
    THREAD_FLAGS.store(0, Relaxed);
    rejoin(&OF_PROCESS, None);
    refresh_process();
}

/// In a forked child, for the thread that forked.
pub fn rejoin_thread(thread: &Thread) {
    rejoin(&thread.scopes.open, Some(thread));
    thread.scopes.refresh();
    let flags = thread.scopes.open.iter().fold(0, |flags, scope| flags | scope.get().flags);
    THREAD_FLAGS.store(flags, Relaxed);
}

fn across_exec() -> Option<Scope> {
    OF_PROCESS.iter().map(Place::get).rfind(|scope| scope.flags & ACROSS_EXEC != 0)
}

/// Whether there is anything to hand on to another program.
pub fn has_legacy() -> bool {
    CLAIMED_NAME.load(Relaxed) != 0 || across_exec().is_some()
}

/// That, as the value of a variable: three words in hexadecimal, or nothing.
pub fn legacy_to_text(buffer: &mut [[u8; 16]; 3]) -> &[u8] {
    let scope = across_exec().unwrap_or_default();
    let words =
        [scope.id, scope.period_ns << 8 | u64::from(scope.flags), CLAIMED_NAME.load(Relaxed)];
    for (word, digits) in words.into_iter().zip(buffer.iter_mut()) {
        word_to_text(word, digits);
    }
    if has_legacy() { buffer.as_flattened() } else { &[] }
}

/// At the start of a program that was handed such a value.
pub fn inherit(text: &[u8]) {
    let [id, rate, name] = text.as_chunks::<16>().0 else { return };
    let [id, rate, name] = [id, rate, name].map(|digits| word_from_text(digits).unwrap_or(0));
    CLAIMED_NAME.store(name, Relaxed);
    if id != 0 {
        let scope = Scope { id, period_ns: rate >> 8, flags: rate as u8 as u32 };
        OF_PROCESS[0].set(scope);
        refresh_process();
        join(scope, None);
    }
}

pub extern "C" fn claim_name(hash: u64, scope: &mut u64) -> c_int {
    *scope = across_exec().map_or(0, |scope| scope.id);
    if CLAIMED_NAME.swap(hash, Relaxed) == hash { libc::EEXIST } else { 0 }
}
