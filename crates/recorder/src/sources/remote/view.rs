//! A process as the walker and the runtimes' readers see it, for the length of one walk.

use std::cell::{OnceCell, RefCell};
use std::os::unix::fs::FileExt;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use rustc_hash::FxHashMap;
use softstep_elf::Dynamic;
use softstep_runtimes::{
    Flag, Loaded, Marks, Memos, Process, ProcessMemory, StackEntry, Subject, ThreadContext,
    ThreadStates, Walk,
};
use softstep_spool::{End, Frame};
use softstep_unwind::{DebugFrame, Extent, Memory, Module, Registers, Target};

use super::blocks::word_in;
use super::objects::{Loading, Object};
use super::regions::{LoadedObject, Region};
use super::snapshot::Snapshot;
use super::space::AddressSpace;
use super::window::Window;
use crate::procfs::living_thread;
use crate::well_known::is_agent;

/// Memory is read in blocks of this size, each of which can be read whole or not at all.
const PAGE: u64 = softstep_arch::page::MIN_BYTES as u64;
const PAGES_KEPT: usize = 256;
const MAX_OBJECTS: usize = 512;
/// The kernel maps nothing this near below the first thread's stack.
const STACK_GAP_BYTES: u64 = 128 << 20;

static MEMOS: Memos = Memos::new();
/// Agents count their ids from 1, and never come near this.
static NEXT_FUNCTION: AtomicU64 = AtomicU64::new(1 << 35);

/// For a recorder that takes over from another, which has given this id to a function.
pub fn reserve_function_id(id: u64) {
    NEXT_FUNCTION.fetch_max(id.saturating_add(1), Relaxed);
}

/// A runtime's function that has just been given its id.
pub struct Definition {
    pub id: u64,
    pub language: &'static str,
    pub first_line: u32,
    pub text: Vec<u8>,
}

/// What walks have met for the first time. The walker's owner takes each out, and passes it on.
#[derive(Default)]
pub struct Findings {
    /// Each with the address at which it starts.
    pub objects: Vec<(Arc<Object>, u64)>,
    pub functions: Vec<Definition>,
    /// The flags that runtimes would have set.
    pub flags: Vec<Flag>,
}

/// What the walks of all processes share.
#[derive(Default)]
pub struct Shared {
    /// By their keys.
    objects: FxHashMap<u64, Arc<Object>>,
    pub findings: Findings,
}

pub struct View<'a> {
    pub space: &'a AddressSpace,
    pub walk: Walk<'a>,
    subject: Subject,
    states: &'a ThreadStates,
    pub window: Option<Window<'a>>,
    /// Set once the walk has gone over to a stack that this holds.
    pub other_stack: OnceCell<Arc<Snapshot>>,
    /// The frames that the kernel's chain has shown beyond the walk's last.
    pub chained: RefCell<Vec<StackEntry>>,
    pages: RefCell<FxHashMap<u64, Vec<u8>>>,
    shared: RefCell<&'a mut Shared>,
}

impl<'a> View<'a> {
    pub fn new(
        space: &'a AddressSpace,
        (subject, states): (Subject, &'a ThreadStates),
        window: Option<Window<'a>>,
        shared: &'a mut Shared,
    ) -> Self {
        let (other_stack, chained, pages) = Default::default();
        let (walk, shared) = (Walk::new(&space.runtimes), shared.into());
        Self { space, walk, subject, states, window, other_stack, chained, pages, shared }
    }

    /// The thread, as it is in this memory.
    pub fn thread<'b, M>(&'b self, memory: &'b M) -> ThreadContext<'b, M> {
        ThreadContext { memory, process: self, subject: self.subject, states: self.states }
    }

    fn load(&self, region: &Region) -> Option<LoadedObject> {
        let Shared { objects, findings } = &mut **self.shared.borrow_mut();
        let object = region.read_object(living_thread(self.space.pid), || self.space.memory())?;
        if objects.len() >= MAX_OBJECTS {
            objects.clear();
        }
        let object = objects.entry(object.key).or_insert_with(|| Arc::new(object)).clone();
        let bias = object.bias(&region.mapping)?;
        findings.objects.push((object.clone(), bias.wrapping_add(object.first)));
        Some((object, bias))
    }

    fn loaded(&self, region: &'a Region) -> Option<&'a LoadedObject> {
        let loaded @ (object, bias) = region.loaded.get_or_init(|| self.load(region)).as_ref()?;
        let is_current = self.space.is_told_of_mappings()
            || region.checked_in.get() == self.space.walks
            || object.is_still_at(self.space.memory()?, bias.wrapping_add(object.first));
        is_current.then(|| {
            region.checked_in.set(self.space.walks);
            loaded
        })
    }

    fn object_at(&self, address: u64) -> Option<&'a LoadedObject> {
        self.loaded(self.space.regions.at(address)?)
    }

    fn loading(&self, (object, bias): &LoadedObject) -> Loading<'a> {
        let memory = object.is_only_in_memory().then(|| self.space.memory())??;
        Some((memory, bias.wrapping_add(object.first)))
    }

    /// The key and the bias of the module whose data holds an address. That follows its code.
    pub fn variable_at(&self, address: u64) -> Option<(u64, u64)> {
        let region = self.space.regions.before(address)?;
        let (object, bias) = region.loaded.get_or_init(|| self.load(region)).as_ref()?;
        (object.has_variable_at(address.wrapping_sub(*bias)) && self.loaded(region).is_some())
            .then_some((object.key, *bias))
    }

    fn search_for_runtime(&self, module: &Module) {
        let place = (module.key, module.bias);
        let is_new = self.space.searched.borrow_mut().insert(place);
        if is_new && !self.space.runtimes.detect(module, self, self) {
            self.space.searched.borrow_mut().remove(&place);
        }
    }

    /// A thread that is in generated code may have no frame in the module that generated it.
    pub fn search_all_for_runtimes(&self) {
        if !self.space.is_all_searched.replace(true) {
            let starts = self.space.regions.iter().map(|region| region.mapping.addresses.start);
            starts.filter_map(|it| self.module_at(it)).for_each(|it| self.search_for_runtime(&it));
        }
    }

    /// The callers of a frame that has switched stacks, as the kernel found them by frame pointers.
    fn chain_from(
        &self,
        runtime: &Loaded,
        file_address: u64,
        at: &Registers,
    ) -> Option<Vec<StackEntry>> {
        let (chain, module) = (self.window.as_ref()?.chain, runtime.module());
        let mut returns = chain.iter().skip_while(|&&address| address != at.pc()).skip(1);
        let (mut found, mut address) = (Vec::new(), file_address);
        loop {
            match runtime.frame_extent(self, address)? {
                Extent::First => return Some(found),
                Extent::Switching { keeps_frame_pointer: false } => return None,
                _ => address = returns.next()?.wrapping_sub(1).wrapping_sub(module.bias),
            }
            let frame = Frame::Native { module: module.key, address };
            found.push(StackEntry { frame, address: at.sp() });
        }
    }

    /// The stack that a thread had switched from at its sample. Go reuses its system stack for each
    /// job, so even the same bytes there prove the same goroutine only for a moment.
    fn other_stack_snapshot(
        &self,
        runtime: &Loaded,
        window: &Window,
        at: &Registers,
    ) -> Option<Arc<Snapshot>> {
        let snapshots = self.space.begin_snapshots()?;
        snapshots.include(runtime);
        let mut moment = window.moment.clone();
        moment.registers = moment.registers.with_preserved_of(at, self);
        snapshots.after(&moment).filter(|snapshot| {
            snapshot.is_prompt(moment.time_ns)
                && window.is_same_in(snapshot, moment.sp()..at.sp().saturating_add(8))
        })
    }

    /// [`Target::switch_stack`] for a thread that has run on since the kernel copied its stack.
    fn switch_sampled_stack(
        &self,
        runtime: &Loaded,
        window: &Window,
        file_address: u64,
        at: &Registers,
    ) -> Result<(Registers, bool), End> {
        if let Some(callers) = self.chain_from(runtime, file_address, at) {
            self.chained.replace(callers);
            return Err(End::Root);
        }
        let caller = |snapshot| {
            runtime.switch_stack(&self.thread(&Copies(self, snapshot)), file_address, at)
        };
        if let Some(caller) = caller(None).filter(|(it, _)| window.covers(it.sp())) {
            return Ok(caller);
        }
        let snapshot = self.other_stack_snapshot(runtime, window, at).ok_or(End::PastCopy)?;
        caller(Some(self.other_stack.get_or_init(|| snapshot))).ok_or(End::Incomplete)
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
        let other_stack = self.other_stack.get().filter(|it| it.has_other_stack_at(address));
        let copied = other_stack
            .and_then(|snapshot| snapshot.word(address))
            .or_else(|| self.window.as_ref()?.word(address));
        copied.or_else(|| self.live_word(address)).or_else(|| self.word_of_code(address))
    }
}

impl ProcessMemory for View<'_> {}

/// Only what was copied of a sampled thread, and its code.
struct Copies<'a, 'b>(&'a View<'b>, Option<&'a Snapshot>);

impl Memory for Copies<'_, '_> {
    fn word(&self, address: u64) -> Option<u64> {
        let copied = self.0.window.as_ref()?.copied(address).or_else(|| self.1?.word(address));
        copied.or_else(|| self.0.word_of_code(address))
    }
}

impl ProcessMemory for Copies<'_, '_> {}

impl Target for View<'_> {
    fn has_red_zone(&self) -> bool {
        self.window.is_none()
    }

    fn extent(&self, module: &Module, file_address: u64) -> Option<Extent> {
        self.walk.extent(self, module, file_address)
    }

    fn switch_stack(
        &self,
        module: &Module,
        file_address: u64,
        at: &Registers,
    ) -> Result<(Registers, bool), End> {
        let Some(window) = &self.window else {
            return self.walk.switch_stack(&self.thread(self), module, file_address, at);
        };
        let switch =
            |runtime: &Loaded| self.switch_sampled_stack(runtime, window, file_address, at);
        self.space.runtimes.with(module, switch).unwrap_or(Err(End::Incomplete))
    }

    fn debug_frame(&self, module: &Module) -> Option<DebugFrame<'_>> {
        self.object_at(module.start)?.0.debug_frame()
    }

    fn module(&self, address: u64) -> Option<Module> {
        self.module_at(address).inspect(|module| self.search_for_runtime(module))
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
        self.search_all_for_runtimes();
        self.walk.pass_generated(&self.thread(self), registers, is_interrupted, visit)
    }

    fn is_generated(&self, address: u64) -> bool {
        self.space.regions.at(address).is_none() && {
            self.search_all_for_runtimes();
            self.walk.is_generated(&self.thread(self), address)
        }
    }

    fn stack_limit(&self) -> Option<u64> {
        self.space.first_stack_pointer()?.checked_sub(STACK_GAP_BYTES)
    }

    fn first_stack_pointer(&self) -> Option<u64> {
        self.space.first_stack_pointer()
    }
}

impl Process for View<'_> {
    fn module_at(&self, address: u64) -> Option<Module> {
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

    fn symbol(&self, module: &Module, name: &str) -> Option<u64> {
        let dynamic = Some(self.object_at(module.start)?.0.dynamic).filter(|&it| it != 0)?;
        Dynamic::new(self, module.bias, dynamic.wrapping_add(module.bias)).symbol(name)
    }

    fn search_variables(
        &self,
        module: &Module,
        marks: &Marks,
        search: &mut dyn FnMut(&[u8], u64) -> bool,
    ) {
        let object = self.object_at(module.start);
        if let Some(variables) = object.and_then(|(object, _)| object.variables(marks.sections)) {
            search(&variables, 0);
        }
    }

    fn constants(&self, module: &Module, file_address: u64) -> Option<&[u8]> {
        let loaded = self.object_at(module.start)?;
        loaded.0.rest_of_segment(self.loading(loaded), file_address)
    }

    /// A process may hold several copies of the agent, of which only one is active.
    fn agent_word(&self, name: &'static str) -> Option<u64> {
        // The ids that another recorder's agent has given mean nothing here.
        self.space.has_agent.then_some(())?;
        let known = self.space.agent_words.borrow().get(name).copied();
        known.or_else(|| {
            let agents = self.space.regions.iter().filter(|region| is_agent(&region.mapping.path));
            let agents = agents.filter_map(|region| self.module_at(region.mapping.addresses.start));
            let mut words = agents.filter_map(|agent| self.word(self.symbol(&agent, name)?));
            let word = words.find(|&word| word != 0)?;
            self.space.agent_words.borrow_mut().insert(name, word);
            Some(word)
        })
    }

    fn variables_without_agent(&self, module: &Module) -> Option<std::ops::Range<u64>> {
        let (object, bias) = self.object_at(module.start).filter(|_| !self.space.has_agent)?;
        object.last_variables().map(|it| it.start.wrapping_add(*bias)..it.end.wrapping_add(*bias))
    }

    fn memos(&self) -> (&Memos, u64) {
        (&MEMOS, self.space.salt)
    }

    fn define_function(&self, language: &'static str, text: &[u8], first_line: u32) -> Option<u64> {
        let id = NEXT_FUNCTION.fetch_add(1, Relaxed);
        let definition = Definition { id, language, first_line, text: text.to_vec() };
        self.shared.borrow_mut().findings.functions.push(definition);
        Some(id)
    }

    fn set_flag(&self, flag: Flag) {
        self.shared.borrow_mut().findings.flags.push(flag);
    }
}
