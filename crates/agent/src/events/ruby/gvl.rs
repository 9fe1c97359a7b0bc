//! Follows whether each thread has the GVL, or waits for it. Where the recorder measures waits, a thread leaves
//! its stack in its snapshot as it gives the lock up, so nobody ever has to wake it.

use core::ffi::c_int;
use core::sync::atomic::AtomicUsize;
use core::sync::atomic::Ordering::Relaxed;

use softstep_runtimes::ruby::{HOLDING, RELEASED, UNKNOWN, WANTING};
use softstep_spool::Record;
use softstep_unwind::Memory;

use super::api::{RACTOR_OFFSET, Value, word};
use super::snapshot::StackSnapshot;
use super::stack::{Context, is_held};
use super::vm::{DATA_OFFSET, Gvl, Vm, vm};
use crate::arch;
use crate::capture::Thread;
use crate::link::{self, Urgency};
use crate::loader::{self, Import, LinkMap, Object};
use crate::sys::memory::Reader;
use crate::{scopes, sys, walk};

const READY: u32 = 2;
const RESUMED: u32 = 4;
const SUSPENDED: u32 = 8;
const EXITED: u32 = 16;
/// The observer looks less often at a thread that has slept this long.
const LONG_SLEEP_NS: u64 = 16_000_000;

const UNWATCHED: &str = "a Ruby 3.1's GVL could not be watched, so its sleepers have native frames \
                         only; use Ruby 3.2 or later";

/// In 3.1, the functions to which the interpreter's redirected calls are passed on.
struct MutexFunctions {
    lock: AtomicUsize,
    unlock: AtomicUsize,
}

static REAL: MutexFunctions =
    MutexFunctions { lock: AtomicUsize::new(0), unlock: AtomicUsize::new(0) };

/// # Safety
/// The library must be the interpreter.
pub unsafe fn watch(gvl: Gvl, library: &'static LinkMap) {
    if let Some(add_hook) = gvl.api.rb_internal_thread_add_event_hook {
        // SAFETY: this thread has the GVL, and the hook has the right signature.
        unsafe { add_hook(on_event, READY | RESUMED | SUSPENDED | EXITED, 0) };
        return;
    }
    let owner = find_owner(gvl).inspect(|&owner| gvl.gvl_owner.store(owner, Relaxed));
    // SAFETY: as the caller promises.
    if !(owner.is_some() && unsafe { redirect_mutex_calls(library) }) {
        walk::warn(UNWATCHED);
    }
}

pub fn mark_as_holding(vm: Gvl) {
    if let Some(snapshot) = Thread::current().and_then(|thread| vm.snapshots.of(thread.slot)) {
        snapshot.set_lock(HOLDING);
    }
}

/// For a thread that still has the GVL.
fn leave_stack(vm: &Vm, thread: &Thread, snapshot: &StackSnapshot, context: Option<Context>) {
    snapshot.header.count.store(0, Relaxed);
    if let Some(context) = context {
        // SAFETY: this is inside `reading`.
        snapshot.reading(|| unsafe { context.capture(vm, snapshot, false) });
        // It may sleep until it is killed.
        // SAFETY: no other thread can collect yet.
        unsafe { vm.resolve_names_without_locking() };
    }
    snapshot.thread_id.store(thread.slot.id(), Relaxed);
}

/// `waker` is the id of the thread that has ended its sleep, or 0.
fn mark_as_wanting(snapshot: &StackSnapshot, waker: u32) {
    snapshot.header.waker.store(waker.into(), Relaxed);
    snapshot.header.wanted_ns.store(sys::time::now_ns(), Relaxed);
    snapshot.set_lock(WANTING);
}

/// From 3.2. From 3.3 `subject` names the thread, and whoever wakes a sleeper tells of `READY`.
extern "C" fn on_event(event: u32, subject: *const Value, _: usize) {
    let Some(vm) = vm() else { return };
    // SAFETY: it is null, or from that version points to the event's data.
    let subject =
        (vm.api.version >= [3, 3]).then(|| unsafe { subject.as_ref().copied() }).flatten();
    let thread = Thread::current();
    let own = |thread: &&Thread| {
        event != READY
            || subject.is_none_or(|it| vm.snapshots.owners[thread.slot.index()].load(Relaxed) == it)
    };
    let Some(thread) = thread.filter(own) else {
        if event == READY && scopes::is_any_observed() {
            subject
                .and_then(|it| vm.snapshots.of_ruby_thread(it))
                .inspect(|snapshot| mark_as_woken(snapshot));
        }
        return;
    };
    let (errno, owner) = (sys::errno(), &vm.snapshots.owners[thread.slot.index()]);
    let Some(snapshot) = vm.snapshots.of(thread.slot) else { return };
    match event {
        RESUMED => snapshot.set_lock(HOLDING),
        EXITED => snapshot.set_lock(UNKNOWN),
        _ if !thread.is_observed() => {
            snapshot.header.count.store(0, Relaxed);
            snapshot.set_lock(RELEASED);
        }
        _ => {
            if matches!(snapshot.lock(), HOLDING | UNKNOWN) {
                leave_stack(
                    vm,
                    thread,
                    snapshot,
                    Context::current(vm, thread.slot, thread.stack.get(), arch::stack_pointer()),
                );
                snapshot.released_ns.store(sys::time::now_ns(), Relaxed);
                snapshot.set_lock(RELEASED);
            }
            if event == READY {
                mark_as_wanting(snapshot, 0);
            }
        }
    }
    owner.store(subject.filter(|_| event != EXITED).unwrap_or(0), Relaxed);
    if event == RESUMED
        && let Some(subject) = subject
    {
        // SAFETY: the event's thread is live, and this one has the GVL.
        if unsafe { word(word(subject + DATA_OFFSET) + RACTOR_OFFSET) } != vm.main_ractor {
            vm.has_other_ractors.store(true, Relaxed);
        }
    }
    sys::set_errno(errno);
}

/// Another thread has put a sleeper in the queue for the GVL, where it sleeps on.
fn mark_as_woken(snapshot: &StackSnapshot) {
    if snapshot.lock() != RELEASED {
        return;
    }
    mark_as_wanting(snapshot, Thread::current().map_or(0, |waker| waker.slot.tid()));
    let slept_ns =
        snapshot.header.wanted_ns.load(Relaxed).saturating_sub(snapshot.released_ns.load(Relaxed));
    if let thread @ 1.. = snapshot.thread_id.load(Relaxed)
        && slept_ns > LONG_SLEEP_NS
        && snapshot.header.count.load(Relaxed) != 0
    {
        link::emit(Record::Mark { thread, cpu_ns: None });
        link::notify(Urgency::NextRead);
    }
}

/// Finds the Ractor's word that names this thread now, and does not while it is without the GVL.
fn find_owner(gvl: Gvl) -> Option<u64> {
    const RACTOR_WORDS: u64 = 64;
    /// Which of a Ractor's words name a thread, as bits.
    extern "C" fn naming(pair: usize) -> usize {
        // SAFETY: the one caller passes this pair.
        let ([ractor, thread], reader) = (unsafe { *(pair as *const [u64; 2]) }, Reader::default());
        let found =
            (0..RACTOR_WORDS).filter(|index| reader.word(ractor + 8 * index) == Some(thread));
        found.fold(0, |bits, index| bits | 1 << index)
    }
    // SAFETY: this thread has the GVL, and a thread's object has its data there.
    let pair = [gvl.main_ractor, unsafe { word((gvl.api.rb_thread_current)() + DATA_OFFSET) }];
    let pair = &raw const pair as usize;
    // SAFETY: this thread has the GVL, and `naming` calls nothing of Ruby's.
    let changed =
        naming(pair) & !unsafe { (gvl.api.rb_thread_call_without_gvl)(naming, pair, 0, 0) };
    (changed != 0).then(|| gvl.main_ractor + 8 * u64::from(changed.trailing_zeros()))
}

/// 3.1 has no hooks, so its own calls to lock a mutex are redirected. Unlike interposing, that
/// costs other programs nothing and works for an agent that is loaded late. Says whether it worked.
///
/// # Safety
/// The library must be the interpreter, and the caller must have the GVL.
unsafe fn redirect_mutex_calls(library: &'static LinkMap) -> bool {
    let redirect =
        |name: &str, real: &AtomicUsize, stand_in: unsafe extern "C" fn(u64) -> c_int| {
            let import = Object::permanent(library).and_then(|object| Import::find(&object, name));
            // The slot itself may still lead to the loader, which would write over it.
            let target = loader::permanent().find_map(|entry| entry.symbol(name));
            import.zip(target).is_some_and(|(import, target)| {
                real.store(target, Relaxed);
                // SAFETY: each stand-in ends by calling the real function, and the caller has the GVL.
                unsafe { import.redirect(stand_in as usize) }.is_ok()
            })
        };
    redirect("pthread_mutex_unlock", &REAL.unlock, unlock)
        && redirect("pthread_mutex_lock", &REAL.lock, lock)
}

/// # Safety
/// As for the function that `real` holds.
unsafe fn pass_on(real: &AtomicUsize, mutex: u64) -> c_int {
    // SAFETY: it was stored before any call was redirected.
    unsafe {
        core::mem::transmute::<usize, unsafe extern "C" fn(u64) -> c_int>(real.load(Relaxed))(mutex)
    }
}

/// The caller's snapshot, if this is the GVL's mutex.
#[inline]
fn snapshot_for(mutex: u64) -> Option<(&'static Vm, &'static Thread, &'static StackSnapshot)> {
    let vm = vm().filter(|vm| mutex == vm.gvl_owner.load(Relaxed) + 8)?;
    let thread = Thread::current()?;
    Some((vm, thread, vm.snapshots.of(thread.slot)?))
}

/// The mutex is held briefly to give the GVL up, and a wait for the GVL is a wait on it.
unsafe extern "C" fn lock(mutex: u64) -> c_int {
    if let Some((vm, thread, snapshot)) = snapshot_for(mutex) {
        if thread.is_observed() {
            let errno = sys::errno();
            if matches!(snapshot.lock(), HOLDING | UNKNOWN) {
                let context =
                    Context::current(vm, thread.slot, thread.stack.get(), arch::stack_pointer());
                leave_stack(
                    vm,
                    thread,
                    snapshot,
                    context.filter(|context| is_held(vm, context, snapshot)),
                );
            }
            mark_as_wanting(snapshot, 0);
            sys::set_errno(errno);
        } else {
            snapshot.set_lock(UNKNOWN);
        }
    }
    // SAFETY: the interpreter keeps that function's contract.
    unsafe { pass_on(&REAL.lock, mutex) }
}

unsafe extern "C" fn unlock(mutex: u64) -> c_int {
    // SAFETY: the owner's word lies just before the GVL's mutex; the rest is as in `lock`.
    unsafe {
        if let Some((.., snapshot)) =
            snapshot_for(mutex).filter(|(.., snapshot)| snapshot.lock() == WANTING)
        {
            snapshot.set_lock(if word(mutex - 8) == 0 { RELEASED } else { HOLDING });
        }
        pass_on(&REAL.unlock, mutex)
    }
}
