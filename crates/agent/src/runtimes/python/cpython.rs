//! CPython, however it was loaded.

use softstep_elf::Segment;
use softstep_runtimes::cpython::{Interpreter, States, TELLTALE, UNKNOWN_VERSION};
use softstep_spool::{End, Frame, StackBuffer};
use softstep_unwind::{Module, Target};

use super::{Heap, with_names};
use crate::arch;
use crate::loader::Object;
use crate::runtimes::{self, Interrupted};
use crate::sys::memory::Reader;
use crate::sys::once::OnceCell;

/// A host may unload its interpreter and load it again elsewhere, or hold several.
const MAX_LOADED: usize = 8;

#[unsafe(link_section = ".bss.tables")]
static LOADED: [OnceCell<Loaded>; MAX_LOADED] = [const { OnceCell::new() }; MAX_LOADED];

struct Loaded {
    interpreter: Interpreter,
    module: Module,
    /// `PyGILState_GetThisThreadState`, where a signal handler may call it.
    own_state: Option<extern "C" fn() -> u64>,
}

pub fn on_module(object: &Object, key: u64) -> Option<()> {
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
    if LOADED.iter().filter_map(OnceCell::get).any(|loaded| loaded.module == module) {
        return Some(());
    }
    let Some(interpreter) = Interpreter::identify(&Reader::default(), &module, symbol) else {
        runtimes::warn(&[UNKNOWN_VERSION.as_bytes()]);
        return None;
    };
    // SAFETY: those symbols have these types.
    let own_state = unsafe {
        let version = symbol("Py_Version").map_or(0, |address| *(address as *const u32));
        let is_safe = object.is_permanent() && (version < USES_TLS || object.entry.is_program());
        let address = object.entry.symbol("PyGILState_GetThisThreadState").filter(|_| is_safe);
        address.map(|address| core::mem::transmute::<usize, extern "C" fn() -> u64>(address))
    };
    let loaded = Loaded { interpreter, module, own_state };
    // Each cell that is taken gives the value back, for the next one.
    let left_over = LOADED.iter().try_fold(loaded, |loaded, cell| cell.set(loaded).err());
    left_over.is_none().then_some(())?;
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
        let (known, own) = (
            &interrupted.state.python.state,
            softstep_arch::thread::pthread_of(arch::thread_pointer()),
        );
        let states = self.interpreter.states_of(heap, known.get(), |pthread| pthread == own)?;
        known.set(states.innermost());
        Some(states)
    }
}

pub fn walk(interrupted: &Interrupted, stack: &mut StackBuffer) -> Option<End> {
    LOADED.iter().map_while(OnceCell::get).find_map(|loaded| {
        let heap = Heap::new(&interrupted.own.reader);
        let states = loaded.states(interrupted, &heap)?;
        Some(with_names(|names| {
            loaded
                .interpreter
                .weave(&heap, &states, names, stack, |visit| interrupted.walk_native(visit))
        }))
    })
}
