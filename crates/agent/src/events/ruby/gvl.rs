//! Follows each thread's standing with the GVL. Where the recorder measures waits, a thread leaves
//! its stack in its note as it gives the lock up, so nobody ever has to wake it.

use core::ffi::c_int;
use core::sync::atomic::AtomicUsize;
use core::sync::atomic::Ordering::Relaxed;

use softstep_runtimes::ruby::{HOLDING, RELEASED, UNKNOWN, WANTING};
use softstep_spool::Record;
use softstep_unwind::Memory;

use crate::arch;
use crate::capture::Thread;
use crate::link::{self, Urgency};
use crate::loader::{self, Import, LinkMap, Object};
use crate::runtimes::ruby::api::{Value, word};
use crate::runtimes::ruby::note::Note;
use crate::runtimes::ruby::stack::{Context, OWNER, is_held};
use crate::runtimes::ruby::{DATA_OFFSET, RACTOR_OFFSET, Vm, vm};
use crate::sys::memory::Reader;
use crate::{runtimes, scopes, sys};

const READY: u32 = 2;
const RESUMED: u32 = 4;
const SUSPENDED: u32 = 8;
const EXITED: u32 = 16;
/// The observer looks less often at a thread that has slept this long.
const LONG_SLEEP_NS: u64 = 16_000_000;

static REAL_LOCK: AtomicUsize = AtomicUsize::new(0);
static REAL_UNLOCK: AtomicUsize = AtomicUsize::new(0);

/// # Safety
/// The caller must have the GVL.
pub unsafe fn watch(vm: &Vm, library: &'static LinkMap) {
    // SAFETY: as the caller promises.
    unsafe {
        if let Some(add_hook) = vm.api.rb_internal_thread_add_event_hook {
            add_hook(on_event, READY | RESUMED | SUSPENDED | EXITED, 0);
        } else if find_owner(vm).and_then(|()| watch_mutex(library)).is_none() {
            runtimes::warn(&[
                b"a Ruby 3.1's GVL could not be watched, so its sleepers have native \
                frames only; use Ruby 3.2 or later",
            ]);
        }
    }
}

/// For a caller that has the GVL.
pub fn note_holding(vm: &Vm) {
    if let Some(note) = Thread::current().and_then(|thread| Note::of(vm, thread.slot)) {
        note.set_lock(HOLDING);
    }
}

/// For a thread that still has the GVL.
fn leave_stack(vm: &Vm, thread: &Thread, note: &Note, context: Option<Context>) {
    note.heading.count.store(0, Relaxed);
    if let Some(context) = context {
        context.capture(vm, note, false);
        // It may sleep until it is killed.
        // SAFETY: no other thread can collect yet.
        unsafe { vm.names.resolve_out_of_turn(vm) };
    }
    note.thread_id.store(thread.slot.id(), Relaxed);
}

fn note_wanting(note: &Note) {
    note.heading.wanted_ns.store(sys::time::now_ns(), Relaxed);
    note.set_lock(WANTING);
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
            || subject.is_none_or(|it| vm.notes.owners[thread.slot.index()].load(Relaxed) == it)
    };
    let Some(thread) = thread.filter(own) else {
        if event == READY && scopes::is_any_observed() {
            subject.and_then(|it| vm.notes.of_ruby_thread(it)).inspect(|note| note_woken(note));
        }
        return;
    };
    let (errno, owner) = (sys::errno(), &vm.notes.owners[thread.slot.index()]);
    let Some(note) = Note::of(vm, thread.slot) else { return };
    match event {
        RESUMED => note.set_lock(HOLDING),
        EXITED => note.set_lock(UNKNOWN),
        _ if !thread.is_observed() => {
            note.heading.count.store(0, Relaxed);
            note.set_lock(RELEASED);
        }
        _ => {
            if matches!(note.lock(), HOLDING | UNKNOWN) {
                leave_stack(
                    vm,
                    thread,
                    note,
                    Context::current(vm, thread.slot, thread.stack.get(), arch::stack_pointer()),
                );
                note.released_ns.store(sys::time::now_ns(), Relaxed);
                note.set_lock(RELEASED);
            }
            if event == READY {
                note_wanting(note);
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
fn note_woken(note: &Note) {
    if note.lock() != RELEASED {
        return;
    }
    note_wanting(note);
    let slept_ns =
        note.heading.wanted_ns.load(Relaxed).saturating_sub(note.released_ns.load(Relaxed));
    if let thread @ 1.. = note.thread_id.load(Relaxed)
        && slept_ns > LONG_SLEEP_NS
        && note.heading.count.load(Relaxed) != 0
    {
        link::emit(Record::Mark { thread, cpu_ns: None });
        link::notify(Urgency::NextRead);
    }
}

/// Finds the Ractor's word that names this thread now, and does not while it is without the GVL.
///
/// # Safety
/// The caller must have the GVL.
unsafe fn find_owner(vm: &Vm) -> Option<()> {
    const RACTOR_WORDS: u64 = 64;
    /// Which of a Ractor's words name a thread, as bits.
    extern "C" fn naming(pair: usize) -> usize {
        // SAFETY: the one caller passes this pair.
        let ([ractor, thread], reader) = (unsafe { *(pair as *const [u64; 2]) }, Reader::default());
        let found =
            (0..RACTOR_WORDS).filter(|index| reader.word(ractor + 8 * index) == Some(thread));
        found.fold(0, |bits, index| bits | 1 << index)
    }
    // SAFETY: as the caller promises.
    unsafe {
        let pair = [vm.main_ractor, word((vm.api.rb_thread_current)() + DATA_OFFSET)];
        let pair = &raw const pair as usize;
        let changed = naming(pair) & !(vm.api.rb_thread_call_without_gvl)(naming, pair, 0, 0);
        (changed != 0)
            .then(|| OWNER.store(vm.main_ractor + 8 * u64::from(changed.trailing_zeros()), Relaxed))
    }
}

/// 3.1 has no hooks, so its own calls to lock a mutex are redirected. Unlike interposing, that
/// costs other programs nothing and works for an agent that is loaded late.
///
/// # Safety
/// The library must be the interpreter.
unsafe fn watch_mutex(library: &'static LinkMap) -> Option<()> {
    let object = Object::permanent(library)?;
    let redirect =
        |name: &str, real: &AtomicUsize, stand_in: unsafe extern "C" fn(u64) -> c_int| {
            let import = Import::find(&object, name)?;
            // The slot itself may still lead to the loader, which would write over it.
            real.store(loader::permanent().find_map(|entry| entry.symbol(name))?, Relaxed);
            // SAFETY: each stand-in ends by calling the real function, and the caller has the GVL.
            unsafe { import.redirect(stand_in as usize) }.ok().map(drop)
        };
    redirect("pthread_mutex_unlock", &REAL_UNLOCK, unlock)?;
    redirect("pthread_mutex_lock", &REAL_LOCK, lock)
}

/// # Safety
/// As for the function that `real` holds.
unsafe fn pass_on(real: &AtomicUsize, mutex: u64) -> c_int {
    // SAFETY: it was stored before any call was redirected.
    unsafe {
        core::mem::transmute::<usize, unsafe extern "C" fn(u64) -> c_int>(real.load(Relaxed))(mutex)
    }
}

/// The caller's note, if this is the GVL's mutex.
#[inline]
fn note_for(mutex: u64) -> Option<(&'static Vm, &'static Thread, &'static Note)> {
    let (vm, thread) =
        (mutex == OWNER.load(Relaxed) + 8).then(|| vm().zip(Thread::current()))??;
    Some((vm, thread, Note::of(vm, thread.slot)?))
}

/// The mutex is held briefly to give the GVL up, and a wait for the GVL is a wait on it.
unsafe extern "C" fn lock(mutex: u64) -> c_int {
    if let Some((vm, thread, note)) = note_for(mutex) {
        if thread.is_observed() {
            let errno = sys::errno();
            if matches!(note.lock(), HOLDING | UNKNOWN) {
                let context =
                    Context::current(vm, thread.slot, thread.stack.get(), arch::stack_pointer());
                leave_stack(vm, thread, note, context.filter(|context| is_held(context, note)));
            }
            note_wanting(note);
            sys::set_errno(errno);
        } else {
            note.set_lock(UNKNOWN);
        }
    }
    // SAFETY: the interpreter keeps that function's contract.
    unsafe { pass_on(&REAL_LOCK, mutex) }
}

unsafe extern "C" fn unlock(mutex: u64) -> c_int {
    // SAFETY: the owner's word lies just before the GVL's mutex; the rest is as in `lock`.
    unsafe {
        if let Some((.., note)) = note_for(mutex).filter(|(.., note)| note.lock() == WANTING) {
            note.set_lock(if word(mutex - 8) == 0 { RELEASED } else { HOLDING });
        }
        pass_on(&REAL_UNLOCK, mutex)
    }
}
