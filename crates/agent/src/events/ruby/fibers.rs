//! Each fiber's labels, and in wall mode the stack at which it is suspended.
//!
//! A tick looks its fiber's labels up, so they follow a switch without any hook. Stacks need one,
//! which is taken out for a while whenever it has cost too much.

use core::sync::atomic::Ordering::{Relaxed, Release};
use core::sync::atomic::{AtomicBool, AtomicU64};

use softstep_abi::table::MAX_LABEL_BYTES;
use softstep_runtimes::new_tasks::Kind;
use softstep_runtimes::ruby::LABEL_WORDS;

use super::api::{HOOK_FLAGS, Value};
use super::fiber_table::Fiber;
use super::snapshot::StackSnapshot;
use super::stack::{self, Context};
use super::vm::{Gvl, Vm, vm};
use crate::capture::Thread;
use crate::events::new_tasks;
use crate::labels::Text;
use crate::sys::memory::Reader;
use crate::sys::{self, Errno};
use crate::{arch, scopes};

const FIBER_SWITCH: u32 = 0x1000;
/// In the long run the hook takes at most one part in this many of the time.
const TIME_DIVISOR: u64 = 16;
/// It may take this long on top, so that it sees many fibers begin at once.
const BURST_NS: u64 = 40_000_000;
/// It is put back once it may run for this long.
const LEAST_RUN_NS: u64 = 250_000;
/// About what Ruby takes to call it.
const CALL_NS: u64 = 100;

const _: () = assert!(8 * LABEL_WORDS == MAX_LABEL_BYTES);

struct Hook {
    /// Whether it has been taken out, and is to be put back.
    is_resting: AtomicBool,
    /// Each cost moves this time forward, by as long as it takes to earn that.
    paid_until_ns: AtomicU64,
    /// How often it has been put in. A thread's last fiber is known only since then.
    turn: AtomicU64,
}

static HOOK: Hook = Hook {
    is_resting: AtomicBool::new(false),
    paid_until_ns: AtomicU64::new(0),
    turn: AtomicU64::new(0),
};

impl Hook {
    /// How much of the burst has been used.
    fn debt_ns(&self, now_ns: u64) -> u64 {
        self.paid_until_ns.load(Relaxed).saturating_sub(now_ns) / TIME_DIVISOR
    }

    fn charge_since(&self, start_ns: u64) {
        // The thread may have lost its CPU meanwhile.
        let cost_ns = (sys::time::now_ns().saturating_sub(start_ns) + CALL_NS).min(LEAST_RUN_NS);
        let paid_ns = self.paid_until_ns.load(Relaxed).max(start_ns);
        self.paid_until_ns.store(paid_ns + cost_ns * TIME_DIVISOR, Relaxed);
    }
}

/// Begins to note where fibers are suspended, if the whole tree is recorded in wall mode.
pub fn watch(gvl: Gvl) {
    if scopes::is_tree_observed() && new_tasks::ring().is_some() {
        HOOK.is_resting.store(true, Relaxed);
        resume_watching(gvl);
    }
}

/// Whether [`resume_watching`] has anything to do.
pub fn is_due() -> bool {
    HOOK.is_resting.load(Relaxed) && HOOK.debt_ns(sys::time::now_ns()) + LEAST_RUN_NS < BURST_NS
}

pub fn resume_watching(gvl: Gvl) {
    // A hook belongs to the Ractor that adds it.
    if is_due() && !gvl.has_other_ractors.load(Relaxed) {
        let start_ns = sys::time::now_ns();
        HOOK.is_resting.store(false, Relaxed);
        HOOK.turn.fetch_add(1, Relaxed);
        // SAFETY: this thread has the GVL, and the hook has the signature that the flags say.
        unsafe { (gvl.api.rb_add_event_hook2)(on_switch, FIBER_SWITCH, gvl.api.nil, HOOK_FLAGS) };
        HOOK.charge_since(start_ns);
    }
}

fn current(vm: &Vm, thread: &Thread) -> Option<Context> {
    Context::current(vm, thread.slot, thread.stack.get(), arch::stack_pointer())
}

/// Ruby calls it in the fiber that has been switched to.
unsafe extern "C" fn on_switch(_: Value, _: usize) {
    let Some((vm, thread)) = vm().zip(Thread::current()) else { return };
    let (errno, start_ns) = (sys::errno(), sys::time::now_ns());
    if let Some((now, snapshot)) = current(vm, thread).zip(vm.snapshots.of(thread.slot)) {
        let turn = HOOK.turn.load(Relaxed);
        vm.fibers.get(now.address).inspect(|fiber| fiber.record.count.store(0, Release));
        let (before, known_in) = snapshot.last_fiber.replace((now.address, turn));
        if known_in == turn && before != now.address {
            note_left(vm, snapshot, before, &now);
        }
    }
    if vm.names.has_pending() {
        vm.ask_for_job();
    }
    if HOOK.debt_ns(start_ns) > BURST_NS {
        // SAFETY: a hook has the GVL. Ruby keeps one that is running until it has returned.
        unsafe { (vm.api.rb_remove_event_hook)(on_switch) };
        HOOK.is_resting.store(true, Relaxed);
    }
    HOOK.charge_since(start_ns);
    sys::set_errno(errno);
}

/// For the fiber whose context is at `address`, which has just given way to another.
fn note_left(vm: &Vm, snapshot: &StackSnapshot, address: u64, now: &Context) {
    let reader = Reader::default();
    let Some(left) = now.sibling_at(address, &reader) else {
        return vm.fibers.get(address).into_iter().for_each(|ended| vm.fibers.remove(ended));
    };
    // One that has resumed the other shows in that one's stack.
    if left.is_first(&reader) || now.resumer(vm, &reader).is_some_and(|it| it.address == address) {
        return;
    }
    let place = left.place_of_all_frames(vm);
    let known = vm.fibers.get(address).filter(|fiber| fiber.place.load(Relaxed) == place);
    let read = || {
        let root = left.outermost_entry(vm).filter(|&root| stack::is_task(root))?;
        let fiber @ Fiber { record, .. } = vm.fibers.get_or_add(address)?;
        fiber.depth.store(left.read_into(vm, snapshot, &record.entries) as u64, Relaxed);
        fiber.place.store(place, Relaxed);
        record.stack_start.store(left.stack_start, Relaxed);
        if left.label_owner() != record.label_owner.load(Relaxed) {
            record.label_owner.store(0, Release);
        }
        let id = left.task_id(root);
        if record.id.swap(id, Release) != id {
            new_tasks::announce(Kind::Fiber, core::ptr::from_ref(record) as u64);
        }
        Some(fiber)
    };
    known.or_else(read).inspect(|it| it.record.count.store(it.depth.load(Relaxed), Release));
}

/// Sets a label of the calling fiber, or with no value removes it. `None` if that is a thread's first
/// fiber, whose labels are the thread's.
pub fn set_label(gvl: Gvl, key: &[u8], value: Option<&[u8]>) -> Option<sys::Result<()>> {
    let context =
        current(&gvl, Thread::current()?).filter(|it| !it.is_first(&Reader::default()))?;
    let set = || {
        let fiber @ Fiber { record, .. } =
            gvl.fibers.get_or_add(context.address).ok_or(Errno(libc::ENOMEM))?;
        let mut before = [[0; 8]; LABEL_WORDS];
        if record.label_owner.load(Relaxed) == context.label_owner() {
            before = record.labels.each_ref().map(|word| word.load(Relaxed).to_le_bytes());
        }
        let text = Text::edited(before.as_flattened(), Some(key), value)?;
        // A tick may come between any two of these.
        record.label_owner.store(0, Release);
        for (place, &word) in record.labels.iter().zip(text.bytes.as_chunks().0) {
            place.store(u64::from_le_bytes(word), Release);
        }
        match text.bytes[0] {
            0 if record.id.load(Relaxed) == 0 => gvl.fibers.remove(fiber),
            0 => {}
            _ => record.label_owner.store(context.label_owner(), Release),
        }
        Ok(())
    };
    Some(if key.is_empty() { Err(Errno(libc::EINVAL)) } else { set() })
}
