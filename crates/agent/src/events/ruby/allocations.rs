//! Counts Ruby objects by the stack that allocated them, for stackprof's `:object` mode. That mode
//! returns its result to the program, so the counts stay in the process. The hook may not call into
//! Ruby, so it gathers a tree that is fetched afterwards.

use core::ffi::c_int;

use atomic_refcell::AtomicRefCell;

use super::api::Value;
use super::vm::{Gvl, vm};
use crate::link;
use crate::sys::{self, Errno, mapping};

const NEW_OBJECT: u32 = 0x10_0000;
const MAX_DEPTH: usize = 2048;

/// A list in mapped memory.
struct List<T> {
    items: *mut T,
    length: usize,
    capacity: usize,
}

// SAFETY: like a `Vec`, it owns its items.
unsafe impl<T: Send> Send for List<T> {}
// SAFETY: a shared reference gives no access to them.
unsafe impl<T> Sync for List<T> {}

impl<T: Copy> List<T> {
    const EMPTY: Self = Self { items: core::ptr::dangling_mut(), length: 0, capacity: 0 };

    fn items(&mut self) -> &mut [T] {
        // SAFETY: so many have been written.
        unsafe { core::slice::from_raw_parts_mut(self.items, self.length) }
    }

    fn push(&mut self, item: T) -> Result<(), Errno> {
        if self.length == self.capacity {
            let capacity = (2 * self.capacity).max(4096);
            let items = mapping::map_private(capacity * size_of::<T>())? as *mut T;
            // SAFETY: the new memory is larger.
            unsafe { items.copy_from_nonoverlapping(self.items, self.length) };
            let length = self.length;
            self.clear();
            *self = Self { items, length, capacity };
        }
        // SAFETY: there is room.
        unsafe { self.items.add(self.length).write(item) };
        self.length += 1;
        Ok(())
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

/// Each frame's handle and line.
type Scratch = ([Value; MAX_DEPTH], [c_int; MAX_DEPTH]);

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
    scratch: Option<&'static mut Scratch>,
}

static COUNTER: AtomicRefCell<Counter> = AtomicRefCell::new(Counter {
    trace: 0,
    pid: 0,
    interval: 1,
    seen: 0,
    keeps_times: false,
    first_root: 0,
    nodes: List::EMPTY,
    times: List::EMPTY,
    scratch: None,
});

/// `work` must not call anything that can collect, or the collector would not find the counter free.
fn with_counter<T: Default>(work: impl FnOnce(&mut Counter) -> T) -> T {
    COUNTER.try_borrow_mut().map(|mut counter| work(&mut counter)).unwrap_or_default()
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

    fn callee(&mut self, caller: usize, handle: Value, line: c_int) -> Result<usize, Errno> {
        let next = *self.first_callee(caller);
        let mut link = next;
        while let Some(node) = self.nodes.items().get(link.wrapping_sub(1)) {
            if (node.handle, node.line) == (handle, line) {
                return Ok(link);
            }
            link = node.next;
        }
        self.nodes.push(Node { handle, line, caller, count: 0, first_callee: 0, next })?;
        *self.first_callee(caller) = self.nodes.length;
        Ok(self.nodes.length)
    }

    /// Counts an allocation under these frames, leaf first.
    fn add(&mut self, handles: &[Value], lines: &[c_int]) -> Result<(), Errno> {
        let mut frames = handles.iter().zip(lines).rev();
        let leaf =
            frames.try_fold(0, |caller, (&handle, &line)| self.callee(caller, handle, line))?;
        let Some(node) = self.nodes.items().get_mut(leaf.wrapping_sub(1)) else { return Ok(()) };
        node.count += 1;
        if self.keeps_times { self.times.push([leaf as u64, sys::time::now_ns()]) } else { Ok(()) }
    }
}

extern "C" fn on_allocation(_: Value, _: usize) {
    with_counter(|counter| {
        counter.seen += 1;
        if let Some(vm) = vm().filter(|_| counter.seen.is_multiple_of(counter.interval))
            && let Some(scratch) = counter.scratch.take()
        {
            if counter.pid != link::pid() {
                counter.clear();
            }
            let (handles, lines) = (scratch.0.as_mut_ptr(), scratch.1.as_mut_ptr());
            // SAFETY: both have that much room, and at an allocation Ruby's stack is whole.
            let depth = unsafe { (vm.api.rb_profile_frames)(0, MAX_DEPTH as c_int, handles, lines) }
                as usize;
            // The hook cannot raise, so an allocation for which there is no memory goes uncounted.
            let _ = counter.add(&scratch.0[..depth], &scratch.1[..depth]);
            counter.scratch = Some(scratch);
        }
    });
}

pub fn start(gvl: Gvl, interval: u64, keeps_times: bool) -> Result<(), Errno> {
    let api = &gvl.api;
    if with_counter(|counter| counter.trace) == 0 {
        let scratch = mapping::map_private(size_of::<Scratch>())? as *mut Scratch;
        // SAFETY: this thread has the GVL. The mapping is new, is never unmapped, and zeroes are valid.
        let (trace, scratch) = unsafe {
            let trace = (api.rb_tracepoint_new)(api.nil, NEW_OBJECT, on_allocation, 0);
            (api.rb_gc_register_mark_object)(trace);
            (trace, scratch.as_mut())
        };
        with_counter(|counter| (counter.trace, counter.scratch) = (trace, scratch));
    }
    let trace = with_counter(|counter| {
        counter.clear();
        (counter.interval, counter.seen, counter.keeps_times) = (interval.max(1), 0, keeps_times);
        counter.trace
    });
    if trace == 0 {
        return Err(Errno(libc::EBUSY));
    }
    // SAFETY: this thread has the GVL, and the tracepoint is kept alive.
    unsafe { (api.rb_tracepoint_enable)(trace) };
    Ok(())
}

/// Passes on each node, callers first, and then each link and time.
pub fn stop(gvl: Gvl, take_node: impl FnMut(Node), take_time: impl FnMut([u64; 2])) {
    if let trace @ 1.. = with_counter(|counter| counter.trace) {
        // SAFETY: this thread has the GVL, and the tracepoint is kept alive.
        unsafe { (gvl.api.rb_tracepoint_disable)(trace) };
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
