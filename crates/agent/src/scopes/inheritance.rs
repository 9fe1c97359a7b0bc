//! The scopes that go on in a forked child, and the one that goes on in another program.

use core::sync::atomic::Ordering::Relaxed;

use softstep_abi::table::{ACROSS_EXEC, ACROSS_FORK, WALL};
use softstep_launch::kernel::calls::{word_from_text, word_to_text};
use softstep_spool::Record;

use super::filter;
use super::table::{PROCESS, Place, Scope, ThreadScopes, refresh_process};
use crate::link::{self, Urgency};
use crate::slots::Slot;

fn join(scope: Scope, thread: Option<&Slot>) {
    link::emit(Record::ScopeJoined {
        scope: scope.id,
        thread: thread.map(Slot::id),
        resident_bytes: scope.resident_bytes(),
    });
    if let Some(spool) = link::spool().filter(|_| scope.flags & WALL != 0) {
        link::allow_observer(spool.control());
        link::notify(Urgency::Now);
    }
}

fn rejoin(places: &[impl Place], thread: Option<&Slot>) {
    for (place, scope) in
        places.iter().map(|place| (place, place.get())).filter(|(_, scope)| scope.id != 0)
    {
        if scope.flags & ACROSS_FORK != 0 {
            join(scope, thread);
        } else {
            place.set(Scope::default());
            filter::remove(scope.id);
        }
    }
}

/// Keeps those of the process's scopes that go on in a child, and drops the others.
pub fn after_fork() {
    filter::after_fork();
    PROCESS.thread_flags.store(0, Relaxed);
    rejoin(&PROCESS.open, None);
    refresh_process();
}

/// The same for the scopes of the thread that has forked. They must be refreshed afterwards.
pub fn after_fork_in_thread(slot: &Slot, scopes: &ThreadScopes) {
    rejoin(&scopes.open, Some(slot));
}

fn across_exec() -> Option<Scope> {
    PROCESS.open.iter().map(Place::get).rfind(|scope| scope.flags & ACROSS_EXEC != 0)
}

/// Whether another program would inherit a scope, or the claim on a name.
pub fn is_anything_inherited() -> bool {
    PROCESS.claimed_name.load(Relaxed) != 0 || across_exec().is_some()
}

/// What it would inherit, as the value of a variable: four words in hexadecimal, or nothing.
pub fn to_text(buffer: &mut [[u8; 16]; 4]) -> &[u8] {
    let scope = across_exec().unwrap_or_default();
    let words = [
        scope.id,
        scope.period_ns << 8 | u64::from(scope.flags),
        PROCESS.claimed_name.load(Relaxed),
        scope.memory_interval,
    ];
    for (word, digits) in words.into_iter().zip(buffer.iter_mut()) {
        word_to_text(word, digits);
    }
    if is_anything_inherited() { buffer.as_flattened() } else { &[] }
}

/// At the start of a program that was handed such a value.
pub fn inherit(text: &[u8]) {
    let [id, rate, name, memory] = text.as_chunks::<16>().0 else { return };
    let [id, rate, name, memory_interval] =
        [id, rate, name, memory].map(|digits| word_from_text(digits).unwrap_or(0));
    PROCESS.claimed_name.store(name, Relaxed);
    if id != 0 {
        let scope = Scope { id, period_ns: rate >> 8, memory_interval, flags: rate as u8 as u32 };
        PROCESS.open[0].set(scope);
        refresh_process();
        join(scope, None);
    }
}

/// Claims an output's name by its hash, and says whether this process or an ancestor had already.
pub fn claim_name(hash: u64) -> bool {
    PROCESS.claimed_name.swap(hash, Relaxed) == hash
}

/// The id of the scope that goes on in other programs, or 0.
pub fn scope_across_exec() -> u64 {
    across_exec().map_or(0, |scope| scope.id)
}
