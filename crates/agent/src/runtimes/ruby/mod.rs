//! CRuby.
//!
//! A thread only ever reads its own Ruby [`stack`]: at a tick, and for the observer as it gives up
//! the [`gvl`]. Frames get their [`names`] afterwards. [`binding`] is what `bindings/ruby` calls.

mod allocations;
mod api;
mod binding;
mod gvl;
mod names;
mod note;
mod stack;

use core::ffi::c_int;
use core::ops::RangeInclusive;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicBool, AtomicPtr, AtomicU64};

use api::{Api, DataType, Value, word};
pub use binding::bind;
use note::Note;
use softstep_runtimes::ruby::{HALLMARK, UNKNOWN, Weaver};
use softstep_spool::{End, StackBuffer};
use softstep_unwind::Memory;

use super::Interrupted;
use crate::loader::{self, LinkMap, Object};
use crate::memory::Reader;
use crate::sample::RULES;
use crate::sys::{self, mapping};
use crate::x86_64;

const VERSIONS: RangeInclusive<[c_int; 2]> = [3, 1]..=[4, 0];
/// Where a wrapped object has its data, and a thread its Ractor.
const DATA_OFFSET: u64 = 32;
const RACTOR_OFFSET: u64 = 24;

static VM: AtomicPtr<Vm> = AtomicPtr::new(core::ptr::null_mut());
static HAS_TRIED: AtomicBool = AtomicBool::new(false);

/// An object with no write barrier, so every collection marks it, and last of all marks it again.
static ANCHOR: DataType = DataType {
    name: c"softstep".as_ptr(),
    mark,
    free: shut_down,
    size: 0,
    compact,
    unused: [0; 3],
    flags: 1, // freed at once
};

/// The interpreter, and what has been learnt about it.
struct Vm {
    api: Api,
    code: [u64; 2],
    /// How far below a thread's control block its execution context is named.
    context_distance: u64,
    main_ractor: u64,
    has_other_ractors: AtomicBool,
    /// Grows with each collection.
    collections: AtomicU64,
    /// The handle of the postponed job, from 3.3.
    job: Option<u32>,
    /// `:state`, `:marking` and `:sweeping`.
    collector_symbols: [Value; 3],
    attached_id: usize,
    names: &'static names::Names,
    notes: &'static note::Notes,
}

#[inline]
fn vm() -> Option<&'static Vm> {
    // SAFETY: it is null or points to memory that is never unmapped.
    unsafe { VM.load(Acquire).as_ref() }
}

/// # Safety
/// All zeroes must be a valid `T`.
unsafe fn map_zeroed<T>() -> Option<&'static T> {
    // SAFETY: as the caller promises; the memory is aligned and never unmapped.
    mapping::map_private(size_of::<T>()).ok().map(|address| unsafe { &*(address as *const T) })
}

fn library() -> Option<&'static LinkMap> {
    loader::permanent().find(|entry| entry.symbol(HALLMARK).is_some())
}

/// The last call before a script is loaded: the interpreter is up, and the caller has the GVL.
#[cfg_attr(not(test), unsafe(no_mangle))]
unsafe extern "C" fn ruby_options(count: c_int, arguments: usize) -> usize {
    let reader = Reader::default();
    let others = loader::permanent().chain(loader::unloadable(&reader));
    let mut later = others.skip_while(|entry| !entry.is_agent()).skip(1);
    let Some(real) = later.find_map(|entry| entry.symbol("ruby_options")) else { return 0 };
    // SAFETY: the program keeps that function's contract, which gives `attach` what it needs.
    unsafe {
        if crate::start::is_active() && crate::process::is_sampled() {
            attach();
        }
        core::mem::transmute::<usize, unsafe extern "C" fn(c_int, usize) -> usize>(real)(
            count, arguments,
        )
    }
}

/// Warns of an interpreter that starts without the call above.
#[cold]
pub fn meet(object: &Object) {
    if HAS_TRIED.load(Relaxed) || object.entry.symbol(HALLMARK).is_none() {
        return;
    }
    if !object.is_permanent {
        super::warn(&[b"a program loaded libruby while it ran, so its Ruby frames are missing; \
            link it to libruby, or add that to LD_PRELOAD"]);
    } else if object.entry.is_program() {
        super::warn(&[b"a Ruby was built without --enable-shared, so it has Ruby frames only \
            once it has required softstep; set RUBYOPT=\"-I$(softstep library stackprof) -rsoftstep\""]);
    }
}

/// # Safety
/// The caller must have the GVL.
unsafe fn attach() -> Option<&'static Vm> {
    if HAS_TRIED.swap(true, Relaxed) {
        return vm();
    }
    let library = library()?;
    // SAFETY: as the caller promises.
    let Some(vm) = (unsafe { study(library) }) else {
        super::warn(&[b"a Ruby has native frames only; softstep knows CRuby 3.1 to 4.0"]);
        return None;
    };
    let place = mapping::map_private(size_of::<Vm>()).ok()? as *mut Vm;
    // SAFETY: the memory is new, and the caller has the GVL.
    unsafe {
        place.write(vm);
        let (vm, api) = (&*place, &(*place).api);
        (api.rb_gc_register_mark_object)((api.rb_data_typed_object_wrap)(
            0,
            place as usize,
            &ANCHOR,
        ));
        gvl::watch(vm, library);
        vm.notes.publish();
        VM.store(place, Release);
        gvl::note_holding(vm);
        super::note_presence();
        Some(vm)
    }
}

/// # Safety
/// The caller must have the GVL.
unsafe fn study(library: &LinkMap) -> Option<Vm> {
    const THREAD_WORDS: u64 = 16;
    const MOST_TLS_WORDS: u64 = 1 << 17;
    let api = Api::of(library).filter(|api| VERSIONS.contains(&api.version))?;
    let reader = Reader::default();
    let code = loader::object_at(api.rb_profile_frames as usize as u64, &reader)?.extent();
    // SAFETY: the caller has the GVL, a thread's data is larger than what is read, and the tables
    // are atomics.
    unsafe {
        let thread = word((api.rb_thread_current)() + DATA_OFFSET);
        let is_its_context =
            |&at: &u64| reader.word(at.wrapping_add(stack::THREAD_OFFSET)) == Some(thread);
        let context =
            (4..THREAD_WORDS).map(|index| word(thread + 8 * index)).find(is_its_context)?;
        // Later versions do not export the variable, and `__tls_get_addr` can allocate.
        let below = (1..MOST_TLS_WORDS)
            .map_while(|index| reader.word(x86_64::thread_pointer() - 8 * index));
        let (_, index) = below.zip(1..).find(|&(found, _)| found == context)?;
        let collector_symbols = [c"state", c"marking", c"sweeping"].map(|name| api.symbol(name));
        // Only the first call allocates.
        (api.rb_gc_latest_gc_info)(collector_symbols[0]);
        Some(Vm {
            code: [code.start, code.end],
            context_distance: 8 * index,
            main_ractor: word(thread + RACTOR_OFFSET),
            has_other_ractors: AtomicBool::new(false),
            collections: AtomicU64::new(0),
            job: api
                .rb_postponed_job_preregister
                .map(|add| add(0, job, 0))
                .filter(|&job| job != u32::MAX),
            collector_symbols,
            attached_id: (api.rb_intern)(c"__attached__".as_ptr()),
            names: map_zeroed()?,
            notes: map_zeroed()?,
            api,
        })
    }
}

impl Vm {
    /// Has [`job`] run at the thread's next check for interrupts.
    fn ask_for_job(&self) {
        let api = &self.api;
        // SAFETY: both are made for signal handlers.
        unsafe {
            match (self.job.zip(api.rb_postponed_job_trigger), api.rb_postponed_job_register_one) {
                (Some((job, trigger)), _) => trigger(job),
                (None, Some(register)) if api.version < [3, 3] => _ = register(0, job, 0),
                _ => {}
            }
        }
    }
}

extern "C" fn job(_: usize) {
    if let Some(vm) = vm() {
        gvl::note_holding(vm);
        // SAFETY: a job has the GVL.
        unsafe { vm.names.resolve(vm) };
    }
}

extern "C" fn mark(_: usize) {
    if let Some(vm) = vm() {
        vm.notes.await_readers();
        vm.collections.fetch_add(1, Relaxed);
        // SAFETY: this is the collector's own call, and it checks each value.
        let keep = |handle| unsafe { (vm.api.rb_gc_mark_maybe)(handle) };
        vm.names.pending().for_each(keep);
        allocations::each_handle(keep);
    }
}

extern "C" fn compact(_: usize) {
    if let Some(vm) = vm() {
        // SAFETY: this is the collector's own call, and each handle was live when it began.
        vm.names.relocate(|handle| unsafe { (vm.api.rb_gc_location)(handle) });
    }
}

/// The anchor is freed as the interpreter ends, before any class, method or string is.
extern "C" fn shut_down(_: usize) {
    if let Some(vm) = vm() {
        VM.store(core::ptr::null_mut(), Release);
        // SAFETY: finalizers have the GVL.
        unsafe { vm.names.resolve(vm) };
    }
}

/// A tick's whole stack, if the thread is running Ruby.
pub fn walk(interrupted: &Interrupted, stack: &mut StackBuffer) -> Option<End> {
    let (vm, registers) = (vm()?, interrupted.context.registers());
    let context = stack::Context::current(vm, interrupted.thread, registers.sp())?;
    let note = Note::of(vm, interrupted.thread)?;
    let errno = sys::errno();
    context.capture(vm, note, true);
    if vm.names.has_pending() || note.lock() == UNKNOWN && vm.api.version >= [3, 2] {
        vm.ask_for_job();
    }
    sys::set_errno(errno);
    note.entries().next()?;

    let mut weaver =
        Weaver::new(context.innermost, vm.code, note.entries(), |frame| stack.push(frame));
    let end =
        softstep_unwind::walk_with_registers(interrupted.own, &RULES, registers, |frame, at| {
            weaver.push(frame, at.pc(), at.sp())
        });
    let mut root = note.root.get();
    let end = weaver.finish(end, &mut root);
    note.root.set(root);
    Some(end)
}
