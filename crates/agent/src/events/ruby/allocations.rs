//! Counts allocations by stack, for stackprof's `:object` mode. They are no time, so they stay out
//! of the spool. The hook may not call into Ruby, so it gathers a tree that is fetched afterwards.

use core::cell::UnsafeCell;
use core::ffi::c_int;

use crate::link;
use crate::runtimes::ruby::api::Value;
use crate::runtimes::ruby::{Vm, vm};
use crate::sys::{self, mapping};

const NEW_OBJECT: u32 = 0x10_0000;
const MAX_DEPTH: usize = 2048;

/// A list in mapped memory.
struct List<T> {
    items: *mut T,
    length: usize,
    capacity: usize,
}

impl<T: Copy> List<T> {
    const EMPTY: Self = Self { items: core::ptr::dangling_mut(), length: 0, capacity: 0 };

    fn items(&mut self) -> &mut [T] {
        // SAFETY: so many have been written.
        unsafe { core::slice::from_raw_parts_mut(self.items, self.length) }
    }

    fn push(&mut self, item: T) -> Option<()> {
        if self.length == self.capacity {
            let capacity = (2 * self.capacity).max(4096);
            let items = mapping::map_private(capacity * size_of::<T>()).ok()? as *mut T;
            // SAFETY: the new memory is larger.
            unsafe { items.copy_from_nonoverlapping(self.items, self.length) };
            let length = self.length;
            self.clear();
            *self = Self { items, length, capacity };
        }
        // SAFETY: there is room.
        unsafe { self.items.add(self.length).write(item) };
        self.length += 1;
        Some(())
    }

    fn clear(&mut self) {
        if self.capacity > 0 {
            // SAFETY: the memory is this list's, which forgets it.
            let _ = unsafe { mapping::unmap(self.items as usize, self.capacity * size_of::<T>()) };
        }
        *self = Self::EMPTY;
    }
}

/// A frame, under its caller. Links are one more than an index, or 0.
#[derive(Clone, Copy)]
pub struct Node {
    pub handle: Value,
    pub line: c_int,
    pub caller: usize,
    pub count: u64,
    first_callee: usize,
    next: usize,
}

struct Counter {
    trace: Value,
    pid: u32,
    interval: u64,
    seen: u64,
    keeps_times: bool,
    first_root: usize,
    nodes: List<Node>,
    /// A link and a time for each sample.
    times: List<[u64; 2]>,
    /// Room for one stack, since the hook may be on a fiber's small one.
    scratch: *mut ([Value; MAX_DEPTH], [c_int; MAX_DEPTH]),
}

struct UnderGvl(UnsafeCell<Counter>);

// SAFETY: only a holder of the main Ractor's GVL changes it, and the collector stops that one.
unsafe impl Sync for UnderGvl {}

static COUNTER: UnderGvl = UnderGvl(UnsafeCell::new(Counter {
    trace: 0,
    pid: 0,
    interval: 1,
    seen: 0,
    keeps_times: false,
    first_root: 0,
    nodes: List::EMPTY,
    times: List::EMPTY,
    scratch: core::ptr::null_mut(),
}));

/// `work` must not call anything that can collect.
fn with_counter<T>(work: impl FnOnce(&mut Counter) -> T) -> T {
    // SAFETY: see `Sync`; and without a collection nothing comes back here meanwhile.
    work(unsafe { &mut *COUNTER.0.get() })
}

impl Counter {
    fn clear(&mut self) {
        (self.first_root, self.pid) = (0, link::pid());
        self.nodes.clear();
        self.times.clear();
    }

    fn first_callee(&mut self, caller: usize) -> &mut usize {
        match caller {
            0 => &mut self.first_root,
            _ => &mut self.nodes.items()[caller - 1].first_callee,
        }
    }

    fn callee(&mut self, caller: usize, handle: Value, line: c_int) -> Option<usize> {
        let next = *self.first_callee(caller);
        let mut link = next;
        while let Some(node) = self.nodes.items().get(link.wrapping_sub(1)) {
            if (node.handle, node.line) == (handle, line) {
                return Some(link);
            }
            link = node.next;
        }
        self.nodes.push(Node { handle, line, caller, count: 0, first_callee: 0, next })?;
        *self.first_callee(caller) = self.nodes.length;
        Some(self.nodes.length)
    }

    fn sample(&mut self, vm: &Vm) -> Option<()> {
        if self.pid != link::pid() {
            self.clear();
        }
        // SAFETY: `start` mapped the room, and this is a point at which Ruby's stack is whole.
        let (handles, lines) = unsafe { self.scratch.as_mut() }?;
        // SAFETY: as above.
        let depth = unsafe {
            (vm.api.rb_profile_frames)(
                0,
                MAX_DEPTH as c_int,
                handles.as_mut_ptr(),
                lines.as_mut_ptr(),
            )
        };
        let mut frames = handles.iter().zip(&*lines).take(depth as usize).rev();
        let leaf =
            frames.try_fold(0, |caller, (&handle, &line)| self.callee(caller, handle, line))?;
        self.nodes.items().get_mut(leaf.wrapping_sub(1))?.count += 1;
        self.keeps_times.then(|| self.times.push([leaf as u64, sys::time::now_ns()]))?
    }
}

extern "C" fn on_allocation(_: Value, _: usize) {
    with_counter(|counter| {
        counter.seen += 1;
        if let Some(vm) = vm().filter(|_| counter.seen.is_multiple_of(counter.interval)) {
            counter.sample(vm);
        }
    });
}

/// # Safety
/// The caller must have the GVL.
pub unsafe fn start(vm: &Vm, interval: u64, keeps_times: bool) {
    // SAFETY: as the caller promises.
    unsafe {
        if with_counter(|counter| counter.trace) == 0 {
            let trace = (vm.api.rb_tracepoint_new)(vm.api.nil, NEW_OBJECT, on_allocation, 0);
            (vm.api.rb_gc_register_mark_object)(trace);
            let scratch =
                mapping::map_private(MAX_DEPTH * (size_of::<Value>() + size_of::<c_int>()));
            with_counter(|counter| {
                (counter.trace, counter.scratch) = (trace, scratch.unwrap_or(0) as *mut _)
            });
        }
        (vm.api.rb_tracepoint_enable)(with_counter(|counter| {
            counter.clear();
            (counter.interval, counter.seen, counter.keeps_times) =
                (interval.max(1), 0, keeps_times);
            counter.trace
        }));
    }
}

/// Passes on each node, callers first, and then each link and time.
///
/// # Safety
/// The caller must have the GVL.
pub unsafe fn stop(vm: &Vm, take_node: impl FnMut(Node), take_time: impl FnMut([u64; 2])) {
    if let trace @ 1.. = with_counter(|counter| counter.trace) {
        // SAFETY: as the caller promises.
        unsafe { (vm.api.rb_tracepoint_disable)(trace) };
    }
    if with_counter(|counter| counter.pid) == link::pid() {
        (0..)
            .map_while(|at| with_counter(|it| it.nodes.items().get(at).copied()))
            .for_each(take_node);
        (0..)
            .map_while(|at| with_counter(|it| it.times.items().get(at).copied()))
            .for_each(take_time);
    }
    with_counter(Counter::clear);
}

pub fn each_handle(keep: impl Fn(Value)) {
    with_counter(|counter| counter.nodes.items().iter().for_each(|node| keep(node.handle)));
}
