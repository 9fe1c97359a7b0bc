//! A process as the walker and the runtimes' readers see it, for the length of one walk.

use std::cell::{OnceCell, RefCell};
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use rustc_hash::FxHashMap;
use softstep_runtimes::cpython::Interpreter;
use softstep_runtimes::go;
use softstep_spool::{End, Frame};
use softstep_unwind::{DebugFrame, Extent, Memory, Module, Registers, Target};

use super::blocks::word_in;
use super::objects::{Loading, Object};
use super::regions::{Loaded, Region};
use super::runtimes::jvm::{JavaWalk, VirtualMachine};
use super::runtimes::{Inspected, NativeFrame};
use super::snapshot::Snapshot;
use super::window::Window;
use super::{AddressSpace, is_agent, living_thread};

const PAGE: u64 = 4096;
const PAGES_KEPT: usize = 256;
const MAX_OBJECTS: usize = 512;
/// The kernel maps nothing this near below the first thread's stack.
const STACK_GAP_BYTES: u64 = 128 << 20;

/// The objects that all processes share, and the news of them.
#[derive(Default)]
pub struct Library {
    objects: FxHashMap<u64, Arc<Object>>,
    /// Those that walks have met in a process for the first time, each with its address.
    pub sightings: Vec<(Arc<Object>, u64)>,
}

pub struct View<'a> {
    space: &'a AddressSpace,
    pub window: Option<Window<'a>>,
    /// The goroutine's, once the walk has gone over to it by a snapshot.
    pub goroutine: OnceCell<Arc<Snapshot>>,
    /// The frames that the kernel's chain has shown beyond the walk's last.
    pub chained: RefCell<Vec<NativeFrame>>,
    pages: RefCell<FxHashMap<u64, Vec<u8>>>,
    library: RefCell<&'a mut Library>,
    pub java: JavaWalk<'a>,
}

impl<'a> View<'a> {
    pub fn new(
        space: &'a AddressSpace,
        window: Option<Window<'a>>,
        library: &'a mut Library,
        java: JavaWalk<'a>,
    ) -> Self {
        let (goroutine, chained, pages) = Default::default();
        Self { space, window, goroutine, chained, pages, library: library.into(), java }
    }

    fn load(&self, region: &Region) -> Option<Loaded> {
        let Library { objects, sightings } = &mut **self.library.borrow_mut();
        let object = region.read_object(living_thread(self.space.pid), || self.space.memory())?;
        if objects.len() >= MAX_OBJECTS {
            objects.clear();
        }
        let object = objects.entry(object.key).or_insert_with(|| Arc::new(object)).clone();
        let bias = object.bias(&region.mapping)?;
        sightings.push((object.clone(), bias.wrapping_add(object.first)));
        Some((object, bias))
    }

    fn loaded(&self, region: &'a Region) -> Option<&'a Loaded> {
        let loaded @ (object, bias) = region.loaded.get_or_init(|| self.load(region)).as_ref()?;
        let is_current = self.space.is_told_of_mappings()
            || region.checked_in.get() == self.space.walks
            || object.is_still_at(self.space.memory()?, bias.wrapping_add(object.first));
        is_current.then(|| {
            region.checked_in.set(self.space.walks);
            loaded
        })
    }

    fn object_at(&self, address: u64) -> Option<&'a Loaded> {
        self.loaded(self.space.regions.at(address)?)
    }

    fn loading(&self, (object, bias): &Loaded) -> Loading<'a> {
        let memory = object.is_only_in_memory().then(|| self.space.memory())??;
        Some((memory, bias.wrapping_add(object.first)))
    }

    fn go_table(&self, module: &Module) -> Option<go::Table<'a>> {
        self.object_at(module.start)?.0.go_table()
    }

    /// The callers of a Go frame up to its goroutine's first, as the kernel found them by frame
    /// pointers.
    fn chain_from(&self, module: &Module, at: &Registers) -> Option<Vec<NativeFrame>> {
        let (chain, table) = (self.window.as_ref()?.chain, self.go_table(module)?);
        let (mut found, sp) = (Vec::new(), at.sp());
        for &pc in &chain[chain.iter().position(|&address| address == at.pc())? + 1..] {
            let address = pc.wrapping_sub(1).wrapping_sub(module.bias);
            found.push(NativeFrame {
                frame: Frame::Native { module: module.key, address },
                pc,
                sp,
            });
            match table.frame(address)? {
                Extent::First => return Some(found),
                Extent::Switching if !table.keeps_frame_pointer(address) => return None,
                _ => {}
            }
        }
        None
    }

    /// The goroutine that a thread on its system stack worked for at its sample. Go reuses that
    /// stack for each errand, so even the same bytes there prove the same one only for a moment.
    fn goroutine_snapshot(&self, window: &Window, at: &Registers) -> Option<Arc<Snapshot>> {
        let snapshots = self.space.begin_snapshots()?;
        snapshots.include_go();
        let mut moment = window.moment;
        moment.goroutine = at.value(go::GOROUTINE_REGISTER, self).unwrap_or(moment.goroutine);
        snapshots.after(moment).filter(|snapshot| {
            snapshot.is_prompt(moment.time_ns)
                && window.is_same_in(snapshot, moment.sp..at.sp().saturating_add(8))
        })
    }

    fn jvm(&self) -> Option<&VirtualMachine> {
        let find = |region| {
            let (object, bias) = self.loaded(region)?;
            VirtualMachine::find(self, *bias, bias.wrapping_add(object.dynamic))
        };
        let jvm = self.space.jvm.get_or_init(|| {
            let jvm = self.space.regions.iter().find_map(find)?;
            self.java.notes.borrow_mut().unset_flag = jvm.unset_flag(self);
            Some(jvm)
        });
        jvm.as_ref()
    }

    /// A word as it is now.
    pub fn live_word(&self, address: u64) -> Option<u64> {
        let (page, offset) = (address / PAGE * PAGE, (address % PAGE) as usize);
        if offset + 8 > PAGE as usize {
            return self.space.word(address);
        }
        let mut pages = self.pages.borrow_mut();
        if !pages.contains_key(&page) {
            let mut bytes = vec![0; PAGE as usize];
            self.space.memory()?.read_exact_at(&mut bytes, page).ok()?;
            if pages.len() == PAGES_KEPT {
                pages.clear();
            }
            pages.insert(page, bytes);
        }
        word_in(&pages[&page], offset as u64)
    }

    /// For when the process has ended, or may not be read.
    fn word_of_code(&self, address: u64) -> Option<u64> {
        let (object, bias) = self.object_at(address)?;
        let bytes = object.bytes_from(None, address.wrapping_sub(*bias))?;
        bytes.first_chunk().copied().map(u64::from_le_bytes)
    }
}

impl Memory for View<'_> {
    fn word(&self, address: u64) -> Option<u64> {
        let goroutine = self.goroutine.get().filter(|it| it.has_goroutine_at(address));
        let copied = goroutine
            .and_then(|snapshot| snapshot.word(address))
            .or_else(|| self.window.as_ref()?.word(address));
        copied.or_else(|| self.live_word(address)).or_else(|| self.word_of_code(address))
    }
}

/// Only what was copied of a sampled thread, and its code.
struct Copies<'a, 'b>(&'a View<'b>, Option<&'a Snapshot>);

impl Memory for Copies<'_, '_> {
    fn word(&self, address: u64) -> Option<u64> {
        let copied = self.0.window.as_ref()?.copied(address).or_else(|| self.1?.word(address));
        copied.or_else(|| self.0.word_of_code(address))
    }
}

impl Target for View<'_> {
    fn has_red_zone(&self) -> bool {
        self.window.is_none()
    }

    fn extent(&self, module: &Module, file_address: u64) -> Option<Extent> {
        self.go_table(module)?.frame(file_address)
    }

    fn switch_stack(
        &self,
        module: &Module,
        file_address: u64,
        registers: &Registers,
    ) -> Result<(Registers, bool), End> {
        let (table, place) = (self.go_table(module), (file_address, module.bias));
        let table = table.ok_or(End::Incomplete)?;
        let Some(window) = &self.window else {
            return table.caller(place, self, registers).ok_or(End::Incomplete);
        };
        if table.keeps_frame_pointer(file_address)
            && let Some(callers) = self.chain_from(module, registers)
        {
            self.chained.replace(callers);
            return Err(End::Root);
        }
        let by_copy = table.caller(place, &Copies(self, None), registers);
        if let Some(caller) = by_copy.as_ref().filter(|(it, _)| window.covers(it.sp())) {
            return Ok(caller.clone());
        }
        let snapshot = self.goroutine_snapshot(window, registers).ok_or(End::PastCopy)?;
        let snapshot = self.goroutine.get_or_init(|| snapshot);
        table.caller(place, &Copies(self, Some(snapshot)), registers).ok_or(End::Incomplete)
    }

    fn debug_frame(&self, module: &Module) -> Option<DebugFrame<'_>> {
        self.object_at(module.start)?.0.debug_frame()
    }

    fn module(&self, address: u64) -> Option<Module> {
        let region = self.space.regions.at(address)?;
        let loaded @ (object, bias) = self.loaded(region)?;
        Some(Module {
            key: object.key,
            start: region.mapping.addresses.start,
            end: region.mapping.addresses.end,
            bias: *bias,
            eh_frame_hdr: object.eh_frame_hdr,
            unindexed_eh_frame: object.eh_frame(self.loading(loaded)),
        })
    }

    fn bytes_from(&self, module: &Module, file_address: u64) -> Option<&[u8]> {
        let loaded = self.object_at(module.start)?;
        loaded.0.bytes_from(self.loading(loaded), file_address)
    }

    fn pass_generated(
        &self,
        registers: &mut Registers,
        is_interrupted: bool,
        visit: &mut dyn FnMut(Frame),
    ) -> Option<Result<(), End>> {
        self.jvm()?.pass(self, &self.java, registers, is_interrupted, visit)
    }

    fn is_generated(&self, address: u64) -> bool {
        self.space.regions.at(address).is_none()
            && self.jvm().is_some_and(|jvm| jvm.has_code_at(self, address))
    }

    fn stack_limit(&self) -> Option<u64> {
        self.space.first_stack_pointer()?.checked_sub(STACK_GAP_BYTES)
    }

    fn first_stack_pointer(&self) -> Option<u64> {
        self.space.first_stack_pointer()
    }
}

impl Inspected for View<'_> {
    fn window(&self) -> Option<&Window<'_>> {
        self.window.as_ref()
    }

    fn python_snapshot(&self, interpreter: &Arc<Interpreter>) -> Option<Arc<Snapshot>> {
        let snapshots = self.space.begin_snapshots()?;
        snapshots.include_python(interpreter);
        let snapshot = snapshots.after(self.window.as_ref()?.moment)?;
        snapshots.has_same_code(&snapshot, self, interpreter).then_some(snapshot)
    }

    fn symbol(&self, module: &Module, name: &str) -> Option<u64> {
        let dynamic = Some(self.object_at(module.start)?.0.dynamic).filter(|&it| it != 0)?;
        softstep_elf::Dynamic::new(self, module.bias, dynamic.wrapping_add(module.bias))
            .symbol(name)
    }

    fn agents(&self) -> Vec<Module> {
        let regions = self.space.regions.iter().filter(|region| is_agent(&region.mapping.path));
        regions.filter_map(|region| self.module(region.mapping.addresses.start)).collect()
    }
}
