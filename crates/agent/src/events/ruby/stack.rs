//! Reads the calling thread's control frames.
//!
//! `rb_profile_frames` is not used here, since a tick can come where it would crash: on a thread
//! whose Ruby thread has ended, under a frame that is half built, or while objects are moved.

use core::ops::Range;
use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::Relaxed;

use softstep_arch::page;
use softstep_arch::thread::static_tls_word;
use softstep_runtimes::ruby::layout::{
    CODE, CODE_OFFSET, DEFINED_IN_C, DEFINED_IN_RUBY, ENVIRONMENT_OFFSET, FIBER_OFFSET, FrameKind,
    RACTOR_OFFSET, THREAD_BYTES, THREAD_OFFSET, frame_bytes, internal_kind, method_of, resumer_of,
};
use softstep_runtimes::ruby::{Entry, HOLDING, Header, MAX_ENTRIES};
use softstep_unwind::Memory;

use super::api::{Value, word};
use super::names;
use super::snapshot::StackSnapshot;
use super::vm::Vm;
use crate::slots::{Slot, StackExtent};
use crate::sys::memory::Reader;
use crate::{arch, sys};

/// In an execution context: the table of the fiber's own variables, or in later versions a serial number.
const IDENTITY_OFFSET: u64 = 56;
/// In a fiber: its object, which a thread's first fiber gets only when another is made.
const FIBER_OBJECT_OFFSET: u64 = 16;
/// In a control frame.
const RECEIVER_OFFSET: u64 = 24;

/// Room is kept for a gap, the collector's two frames and the last entry.
const SPARE_ENTRIES: usize = 4;

/// Whether a fiber that has this outermost frame is a task. One that an enumerator has made begins in C.
pub fn is_task(root: Entry) -> bool {
    !root.has(Entry::NATIVE)
}

/// Whether the calling thread has the GVL.
pub fn is_held(vm: &Vm, context: &Context, snapshot: &StackSnapshot) -> bool {
    match vm.gvl_owner.load(Relaxed) {
        0 => snapshot.lock() == HOLDING,
        // SAFETY: the word is the main Ractor's, which lasts as long as the interpreter.
        owner => context.thread == unsafe { word(owner) },
    }
}

/// The fiber that the calling thread is running.
pub struct Context {
    /// From the leaf's frame to the end of the interpreter's stack.
    frames: Range<u64>,
    pub stack_start: u64,
    /// The address, on the native stack, of the innermost place that catches exceptions.
    pub innermost: u64,
    pub thread: u64,
    pub address: u64,
    /// The native stack that the thread began on, or nothing if that is not known.
    thread_stack: Range<u64>,
}

impl Context {
    pub fn current(vm: &Vm, slot: &Slot, stack: StackExtent, sp: u64) -> Option<Self> {
        let control_block = arch::thread_pointer();
        // SAFETY: the interpreter was loaded at start-up, so each thread has the variable there.
        let context = unsafe { word(static_tls_word(control_block, vm.context_index)) };
        // Other threads outlive their contexts, and the variable is left dangling.
        let is_first = slot.is_main_thread();
        if context == 0
            || !is_first && !Reader::default().can_read(context, THREAD_OFFSET as usize + 8)
        {
            return None;
        }
        // SAFETY: it is readable, as was just shown.
        let [start, words, leaf, innermost, ruby_thread] =
            [0, 8, 16, 24, THREAD_OFFSET].map(|offset| unsafe { word(context + offset) });
        let end = start.checked_add(words.checked_mul(8)?)?;
        // Only a live context of this thread points into this thread's stack, above the pointer.
        let extent = stack.readable_from(sp);
        let is_own = sp <= innermost
            && !(sp..innermost).contains(&control_block)
            && (extent.is_empty() || extent.contains(&innermost));
        (is_own && start != 0 && (start..end).contains(&leaf)).then_some(Self {
            frames: leaf..end,
            stack_start: start,
            innermost,
            thread: ruby_thread,
            address: context,
            thread_stack: stack.low..stack.high,
        })
    }

    /// The fiber that has resumed this one, and waits for it.
    pub fn resumer(&self, vm: &Vm, reader: &Reader) -> Option<Self> {
        let (address, offset) = resumer_of(reader, self.address, vm.resumer_offset.load(Relaxed))?;
        vm.resumer_offset.store(offset, Relaxed);
        self.sibling_at(address, reader)
    }

    /// The context at an address, if it is that of a fiber of the same thread which has not ended.
    pub fn sibling_at(&self, address: u64, reader: &Reader) -> Option<Self> {
        reader.word(address.checked_add(THREAD_OFFSET)?).filter(|&thread| thread == self.thread)?;
        let [start, words, leaf, innermost] = [0, 8, 16, 24].map(|at| reader.word(address + at));
        let (start, leaf) = (start.filter(|&start| start != 0)?, leaf?);
        let end = start.checked_add(words?.checked_mul(8)?)?;
        (start..end).contains(&leaf).then_some(Self {
            frames: leaf..end,
            stack_start: start,
            innermost: innermost?,
            address,
            thread: self.thread,
            thread_stack: self.thread_stack.clone(),
        })
    }

    /// Whether it is surely the fiber with which its thread began.
    pub fn is_first(&self, reader: &Reader) -> bool {
        self.thread_stack.contains(&self.innermost) || {
            let fiber = reader.word(self.address + FIBER_OFFSET).unwrap_or(0);
            // A thread points to its first fiber, and to no other. That spares a vain search for a
            // resumer where the native stack cannot tell.
            let mut fields =
                (0..THREAD_BYTES).step_by(8).map_while(|at| reader.word(self.thread + at));
            reader.word(fiber + FIBER_OBJECT_OFFSET).is_none_or(|object| object == 0)
                || self.thread_stack.is_empty() && fields.any(|field| field == fiber)
        }
    }

    pub fn task_id(&self, root: Entry) -> u64 {
        softstep_spool::task_id(names::hash([
            self.address,
            self.stack_start,
            root.function(),
            0,
            0,
        ]))
    }

    /// Tells it from an earlier fiber at the same address, which was collected with its labels set.
    pub fn label_owner(&self) -> u64 {
        // SAFETY: the context is live.
        sys::mix(self.stack_start, unsafe { word(self.address + IDENTITY_OFFSET) }).max(1)
    }

    fn frame_addresses(&self, vm: &Vm) -> impl DoubleEndedIterator<Item = u64> {
        let (start, size) = (self.frames.start, frame_bytes(vm.api.version));
        (0..self.depth(vm)).map(move |index| start + index * size)
    }

    /// Stands for its whole stack.
    pub fn place_of_all_frames(&self, vm: &Vm) -> u64 {
        let collections = vm.collections.load(Relaxed);
        self.frame_addresses(vm).fold(0, |all, it| sys::mix(all, self.fingerprint(it, collections)))
    }

    /// For a fiber that is switched out, by the holder of the GVL.
    pub fn outermost_entry(&self, vm: &Vm) -> Option<Entry> {
        self.frame_addresses(vm).rev().find_map(|frame| Heap { vm, check: None }.entry(frame))
    }

    /// The same for all of its entries. Gives their count.
    pub fn read_into(&self, vm: &Vm, snapshot: &StackSnapshot, entries: &[AtomicU64]) -> usize {
        self.read_own(vm, (snapshot, entries), 0, false, false)
    }

    /// Notes its task and its labels in the snapshot, unless a fiber that it has resumed has its own.
    fn note_task(&self, vm: &Vm, snapshot: &StackSnapshot, count: usize) {
        let Header { fiber, fiber_root, labelled, .. } = &snapshot.header;
        let root = count.checked_sub(1).map(|last| Entry(snapshot.entries[last].load(Relaxed)));
        if let Some(root) = root.filter(|&root| is_task(root) && fiber.load(Relaxed) == 0) {
            fiber.store(self.task_id(root), Relaxed);
            fiber_root.store(root.0, Relaxed);
        }
        let record = vm
            .fibers
            .get(self.address)
            .map(|it| &it.record)
            .filter(|_| labelled.load(Relaxed) == 0);
        if let Some(record) = record.filter(|it| it.label_owner.load(Relaxed) == self.label_owner())
        {
            labelled.store(core::ptr::from_ref(record) as u64, Relaxed);
        }
    }

    /// Puts the stack in the snapshot. `is_tick` says that the thread may be at any instruction.
    ///
    /// # Safety
    /// The caller must be inside [`StackSnapshot::reading`].
    pub unsafe fn capture(&self, vm: &Vm, snapshot: &StackSnapshot, is_tick: bool) {
        // SAFETY: the context is live, and so are its thread and the interpreter.
        let (ractor, is_collecting) =
            unsafe { (word(self.thread + RACTOR_OFFSET), (vm.api.rb_during_gc)() != 0) };
        if ractor != vm.main_ractor {
            vm.has_other_ractors.store(true, Relaxed);
        }
        let place = self.place(vm);
        if !is_collecting {
            self.read(vm, snapshot, 0, is_tick && vm.api.version < [3, 4], false);
            snapshot.place.set(place);
            if is_tick && vm.names.is_overdue() {
                // SAFETY: no collection can move anything meanwhile.
                unsafe { vm.resolve_names_without_locking() };
            }
        } else if is_tick && is_held(vm, self, snapshot) {
            self.read(vm, snapshot, collector_entries(vm, snapshot), true, true);
            snapshot.place.set(0);
        } else if snapshot.place.get() != place {
            snapshot.header.count.store(0, Relaxed);
        }
        snapshot.header.innermost.store(self.innermost, Relaxed);
    }

    /// While another thread collects, entries that were read at the same place have to serve.
    fn place(&self, vm: &Vm) -> u64 {
        let frames = self.frames.clone().step_by(frame_bytes(vm.api.version) as usize).take(3);
        // SAFETY: each frame is inside the live stack.
        frames
            .fold(self.frames.start, |place, frame| place.rotate_left(21) ^ unsafe { word(frame) })
    }

    /// Tells a frame from any that would read differently, without a look at the heap. Between two
    /// collections no address is used again.
    #[inline]
    fn fingerprint(&self, frame: u64, collections: u64) -> u64 {
        // SAFETY: each word is inside the live stack.
        unsafe {
            let environment = word(frame + ENVIRONMENT_OFFSET);
            let is_on_stack = (self.stack_start + 16..self.frames.start).contains(&environment);
            let method =
                if is_on_stack { word(environment - 16) } else { word(frame + RECEIVER_OFFSET) };
            names::hash([collections, word(frame), word(frame + CODE_OFFSET), environment, method])
        }
    }

    fn depth(&self, vm: &Vm) -> u64 {
        (self.frames.end - self.frames.start) / frame_bytes(vm.api.version)
    }

    /// Adds its frames to the first `count` entries, and then those of the fibers that wait for it.
    fn read(
        &self,
        vm: &Vm,
        snapshot: &StackSnapshot,
        count: usize,
        doubts_leaf: bool,
        doubts_all: bool,
    ) {
        let places = (snapshot, &snapshot.entries[..]);
        let mut count = self.read_own(vm, places, count, doubts_leaf, doubts_all);
        snapshot.header.fiber.store(0, Relaxed);
        snapshot.header.labelled.store(0, Relaxed);
        let (reader, mut resumer) = (Reader::default(), None::<Self>);
        let mut fibers = 0..MAX_ENTRIES;
        let last = loop {
            let fiber = resumer.as_ref().unwrap_or(self);
            if fiber.is_first(&reader) {
                break None;
            }
            fiber.note_task(vm, snapshot, count);
            match fiber.resumer(vm, &reader) {
                None => break Some(Entry::NO_CALLER).filter(|_| !self.thread_stack.is_empty()),
                Some(next)
                    if count + next.depth(vm) as usize > MAX_ENTRIES - SPARE_ENTRIES
                        || fibers.next().is_none() =>
                {
                    break Some(Entry::GAP);
                }
                Some(next) => {
                    count = next.read_own(vm, places, count, false, true);
                    resumer = Some(next);
                }
            }
        };
        count += last.map_or(0, |entry| {
            snapshot.entries[count].store(entry.0, Relaxed);
            1
        });
        snapshot.header.count.store(count as u64, Relaxed);
    }

    /// Adds to the first `count` of these entries, and gives their new count.
    fn read_own(
        &self,
        vm: &Vm,
        (snapshot, entries): (&StackSnapshot, &[AtomicU64]),
        mut count: usize,
        doubts_leaf: bool,
        doubts_all: bool,
    ) -> usize {
        // SAFETY: a live context's stack is allocated.
        let reader = unsafe { Reader::trusting(self.stack_start..self.frames.end) };
        let (depth, kept_at_each_end) =
            (self.depth(vm), (entries.len() - SPARE_ENTRIES) as u64 / 2);
        let (mut index, collections) = (0, vm.collections.load(Relaxed));
        while index < depth {
            let entry = if index == kept_at_each_end && depth > 2 * kept_at_each_end {
                index = depth - kept_at_each_end - 1;
                Some(Entry::GAP)
            } else {
                let check = (doubts_all || doubts_leaf && index == 0).then_some(&reader);
                let frame = self.frames.start + index * frame_bytes(vm.api.version);
                let key = self.fingerprint(frame, collections);
                snapshot.recall((depth - index) as usize, key, || Heap { vm, check }.entry(frame))
            };
            if let Some(entry) = entry {
                entries[count].store(entry.0, Relaxed);
                count += 1;
            }
            index += 1;
        }
        count
    }
}

/// Starts the snapshot with the collector's frames, and says how many those are.
fn collector_entries(vm: &Vm, snapshot: &StackSnapshot) -> usize {
    let [state, marking, sweeping] = vm.collector_symbols;
    // SAFETY: after its first call it only reads flags.
    let phase = match unsafe { (vm.api.rb_gc_latest_gc_info)(state) } {
        phase if phase == marking => Some("(marking)"),
        phase if phase == sweeping => Some("(sweeping)"),
        _ => None,
    };
    let ids =
        phase.into_iter().chain(["(garbage collection)"]).filter_map(|name| vm.names.of_text(name));
    let stored = ids
        .zip(&snapshot.entries)
        .map(|(id, at)| at.store(Entry::new(id, 0, Entry::NATIVE).0, Relaxed));
    stored.count()
}

/// Ruby's objects, as a frame refers to them.
struct Heap<'a> {
    vm: &'a Vm,
    /// Without this the frame is whole, and all that it refers to is live and stands still.
    check: Option<&'a Reader>,
}

impl Heap<'_> {
    #[inline]
    fn word(&self, address: u64) -> Option<u64> {
        match self.check {
            Some(reader) => reader.word(address),
            // SAFETY: see `check`.
            None => (address >= page::MIN_BYTES as u64).then(|| unsafe { word(address) }),
        }
    }

    /// The kind of an internal object, all of which can then be read.
    #[inline]
    fn kind(&self, object: Value) -> Option<u64> {
        const OBJECT_BYTES: usize = 40;
        let is_readable = self.check.is_none_or(|reader| reader.can_read(object, OBJECT_BYTES));
        let flags = self.word(Some(object).filter(|_| is_readable && object.is_multiple_of(8))?)?;
        internal_kind(flags)
    }

    #[inline]
    fn entry(&self, frame: u64) -> Option<Entry> {
        let (vm, environment) = (self.vm, self.word(frame + ENVIRONMENT_OFFSET)?);
        let kind = FrameKind::of(self.word(environment)?).filter(|&it| it != FrameKind::Hidden)?;
        let method = method_of(environment, |at| self.word(at), |object| self.kind(object));
        // SAFETY: `method_of` gives only method entries, whose definitions live as long as they do.
        let method = method.and_then(|method| unsafe {
            let definition = Some(word(method + 16)).filter(|&definition| definition != 0)?;
            let traits =
                [method, definition, word(definition + 8), word(method + 24), word(method + 8)];
            Some((word(definition) & 0xf, traits))
        });
        if kind == FrameKind::Native {
            let (_, traits @ [method, _, function, ..]) =
                method.filter(|&(kind, _)| kind == DEFINED_IN_C)?;
            let is_extension = !(vm.code[0]..vm.code[1]).contains(&function);
            let flags = Entry::NATIVE | if is_extension { Entry::EXTENSION } else { 0 };
            return Some(Entry::new(vm.names.of_handle(method, traits)?, 0, flags));
        }

        let pc = self.word(frame).filter(|&pc| pc != 0)?;
        let code = self.word(frame + CODE_OFFSET).filter(|&code| self.kind(code) == Some(CODE))?;
        // SAFETY: the code object was checked, and owns its body. Compiled code leaves a stale
        // counter in the leaf, so that is checked before it is looked up.
        unsafe {
            let body = Some(word(code + 16)).filter(|&body| body != 0)?;
            let position = pc.wrapping_sub(word(body + 8)) / 8;
            let is_inside = position <= word(body) >> 32;
            let line = is_inside
                .then(|| (vm.api.rb_iseq_line_no)(code, position.saturating_sub(1) as usize));
            // As in Ruby's own interface for profilers, a block counts as its method.
            let traits = match method {
                Some((DEFINED_IN_RUBY, traits)) => traits,
                // Its path, label and first line.
                _ => [code, body, word(body + 64), word(body + 80), word(body + 88)],
            };
            Some(Entry::new(vm.names.of_handle(traits[0], traits)?, line.unwrap_or(0), 0))
        }
    }
}
