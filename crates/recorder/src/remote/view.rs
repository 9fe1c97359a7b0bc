//! A process as the walker and the runtimes' readers see it, for the length of one walk.

use std::cell::RefCell;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use rustc_hash::FxHashMap;
use softstep_runtimes::go;
use softstep_spool::{End, Frame};
use softstep_unwind::{Extent, Memory, Module, Registers, Target};

use super::objects::{Loading, Object};
use super::regions::{Loaded, Region};
use super::runtimes::Inspected;
use super::runtimes::jvm::{JavaWalk, VirtualMachine};
use super::window::Window;
use super::{AddressSpace, is_agent};

const PAGE: u64 = 4096;
const PAGES_KEPT: usize = 32;
const MAX_OBJECTS: usize = 512;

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
    pages: RefCell<Vec<(u64, [u8; PAGE as usize])>>,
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
        Self { space, window, pages: RefCell::default(), library: library.into(), java }
    }

    fn load(&self, region: &Region) -> Option<Loaded> {
        let Library { objects, sightings } = &mut **self.library.borrow_mut();
        let object = region.read_object(self.space.pid, || self.space.memory())?;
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

    pub fn go_frame(&self, address: u64) -> Option<go::Frame> {
        let (object, bias) = self.object_at(address)?;
        object.go_frame(address.wrapping_sub(*bias))
    }

    /// The frame that runs at an address.
    pub fn frame_at(&self, address: u64) -> Option<Frame> {
        let (object, bias) = self.object_at(address)?;
        Some(Frame::Native { module: object.key, address: address.wrapping_sub(*bias) })
    }

    /// A word as it is now.
    pub fn live_word(&self, address: u64) -> Option<u64> {
        let (page, offset) = (address / PAGE * PAGE, (address % PAGE) as usize);
        if offset + 8 > PAGE as usize {
            return self.space.word(address);
        }
        let mut pages = self.pages.borrow_mut();
        if !pages.iter().rev().any(|(start, _)| *start == page) {
            let mut bytes = [0; PAGE as usize];
            self.space.memory()?.read_exact_at(&mut bytes, page).ok()?;
            if pages.len() == PAGES_KEPT {
                pages.clear();
            }
            pages.push((page, bytes));
        }
        let (_, bytes) = pages.iter().rfind(|(start, _)| *start == page)?;
        bytes[offset..].first_chunk().copied().map(u64::from_le_bytes)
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
        let copied = self.window.as_ref().and_then(|window| window.word(address));
        copied.or_else(|| self.live_word(address)).or_else(|| self.word_of_code(address))
    }
}

impl Target for View<'_> {
    fn has_red_zone(&self) -> bool {
        self.window.is_none()
    }

    fn extent(&self, module: &Module, file_address: u64) -> Option<Extent> {
        Some(match self.go_frame(file_address.wrapping_add(module.bias))? {
            go::Frame::Sized(bytes) => Extent::Bytes(bytes),
            // The goroutine's stack is not in the copy, so the kernel's chain crosses over.
            go::Frame::First | go::Frame::Bridge => Extent::First,
        })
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
        let find = |region| {
            let (object, bias) = self.loaded(region)?;
            VirtualMachine::find(self, *bias, bias.wrapping_add(object.dynamic))
        };
        let jvm = self.space.jvm.get_or_init(|| self.space.regions.iter().find_map(find));
        jvm.as_ref()?.pass(self, &self.java, registers, is_interrupted, visit)
    }

    fn first_stack_pointer(&self) -> Option<u64> {
        self.space.first_stack_pointer()
    }
}

impl Inspected for View<'_> {
    fn symbol(&self, module: &Module, name: &str) -> Option<u64> {
        let dynamic = Some(self.object_at(module.start)?.0.dynamic).filter(|&it| it != 0)?;
        softstep_runtimes::dynamic_symbol(
            self,
            module.bias,
            dynamic.wrapping_add(module.bias),
            name,
        )
    }

    fn agents(&self) -> Vec<Module> {
        let regions = self.space.regions.iter().filter(|region| is_agent(&region.mapping.path));
        regions.filter_map(|region| self.module(region.mapping.addresses.start)).collect()
    }
}
