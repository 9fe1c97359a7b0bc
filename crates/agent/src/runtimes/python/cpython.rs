//! CPython, however it was loaded.

use core::cell::UnsafeCell;
use core::mem::MaybeUninit;
use core::sync::atomic::AtomicUsize;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use softstep_elf::Segment;
use softstep_runtimes::cpython::{Interpreter, States, TELLTALE, UNKNOWN_VERSION};
use softstep_spool::{End, Frame, StackBuffer};
use softstep_unwind::{Module, Target};

use super::{Heap, with_names};
use crate::loader::Object;
use crate::memory::Reader;
use crate::runtimes::{self, Interrupted};
use crate::x86_64;

/// A host may unload its interpreter and load it again elsewhere, or hold several.
const MAX_LOADED: usize = 8;

#[unsafe(link_section = ".bss.tables")]
static LOADED: [Place; MAX_LOADED] = [const { Place::new() }; MAX_LOADED];

struct Loaded {
    interpreter: Interpreter,
    module: Module,
    /// `PyGILState_GetThisThreadState`, where a signal handler may call it.
    own_state: Option<extern "C" fn() -> u64>,
}

/// Written once, by whichever thread claims it.
struct Place {
    stage: AtomicUsize,
    loaded: UnsafeCell<MaybeUninit<Loaded>>,
}

const FREE: usize = 0;
const CLAIMED: usize = 1;
const FILLED: usize = 2;

// SAFETY: one thread writes it, and others read it only once its stage says that it is filled.
unsafe impl Sync for Place {}

impl Place {
    const fn new() -> Self {
        Self { stage: AtomicUsize::new(FREE), loaded: UnsafeCell::new(MaybeUninit::zeroed()) }
    }

    fn get(&self) -> Option<&Loaded> {
        // SAFETY: see `Sync`.
        (self.stage.load(Acquire) == FILLED)
            .then(|| unsafe { (*self.loaded.get()).assume_init_ref() })
    }
}

pub fn meet(object: &Object, key: u64) -> Option<()> {
    /// From this version on the function reads a thread-local, which in a library can allocate.
    const USES_TLS: u32 = 0x030f_0000;
    let symbol = |name: &str| object.entry.symbol(name).map(|address| address as u64);
    symbol(TELLTALE)?;
    let (extent, bias) = (object.extent(), object.bias());
    let eh_frame_hdr = object.segment(Segment::EH_FRAME_HDR).map_or(0, |segment| segment.address);
    let module = Module {
        key,
        start: extent.start,
        end: extent.end,
        bias,
        eh_frame_hdr,
        unindexed_eh_frame: 0,
    };
    if LOADED.iter().filter_map(Place::get).any(|loaded| loaded.module == module) {
        return Some(());
    }
    let Some(interpreter) = Interpreter::identify(&Reader::default(), &module, symbol) else {
        runtimes::warn(&[UNKNOWN_VERSION.as_bytes()]);
        return None;
    };
    // SAFETY: those symbols have these types.
    let own_state = unsafe {
        let version = symbol("Py_Version").map_or(0, |address| *(address as *const u32));
        let is_safe = object.is_permanent && (version < USES_TLS || object.entry.is_program());
        let address = object.entry.symbol("PyGILState_GetThisThreadState").filter(|_| is_safe);
        address.map(|address| core::mem::transmute::<usize, extern "C" fn() -> u64>(address))
    };
    let claim =
        |place: &&Place| place.stage.compare_exchange(FREE, CLAIMED, Acquire, Relaxed).is_ok();
    let place = LOADED.iter().find(claim)?;
    // SAFETY: this thread has claimed it.
    unsafe { (*place.loaded.get()).write(Loaded { interpreter, module, own_state }) };
    place.stage.store(FILLED, Release);
    runtimes::note_presence();
    Some(())
}

impl Loaded {
    /// While a thread is inside the library, nobody can unload it.
    fn holds(&self, interrupted: &Interrupted) -> bool {
        let mut is_inside = false;
        interrupted.walk_native(|frame, _| {
            is_inside |= matches!(frame, Frame::Native { module, .. } if module == self.module.key);
        });
        let is_here = |now: &Module| (now.key, now.bias) == (self.module.key, self.module.bias);
        is_inside && interrupted.own.module(self.module.start).as_ref().is_some_and(is_here)
    }

    fn states(&self, interrupted: &Interrupted, heap: &Heap) -> Option<States> {
        match self.own_state {
            Some(own_state) if !self.interpreter.has_subinterpreters(heap) => {
                return Some(own_state()).filter(|&state| state != 0).map(States::only);
            }
            None if !self.holds(interrupted) => return None,
            _ => {}
        }
        // In glibc and musl a `pthread_t` is the thread pointer.
        let (known, own) = (&interrupted.thread.python.state, x86_64::thread_pointer());
        let states = self.interpreter.states_of(heap, known.get(), |pthread| pthread == own)?;
        known.set(states.innermost());
        Some(states)
    }
}

pub fn walk(interrupted: &Interrupted, stack: &mut StackBuffer) -> Option<End> {
    LOADED.iter().map_while(Place::get).find_map(|loaded| {
        let heap = Heap::new(&interrupted.own.reader);
        let states = loaded.states(interrupted, &heap)?;
        Some(with_names(|names| {
            loaded
                .interpreter
                .weave(&heap, &states, names, stack, |visit| interrupted.walk_native(visit))
        }))
    })
}
