//! What is known of one image's memory, and the walk of one of its stacks.

use std::cell::{OnceCell, RefCell};
use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::Arc;

use softstep_runtimes::go::GOROUTINE_REGISTER;
use softstep_spool::{End, Frame, StackBuffer};
use softstep_unwind::{Registers, RuleCache};

use super::living_thread;
use super::regions::Regions;
use super::runtimes::jvm::{JavaNotes, JavaWalk, VirtualMachine};
use super::runtimes::{Functions, NativeFrame, Runtimes, Subject, Woven};
use super::snapshot::{Moment, Snapshots};
use super::view::{Library, View};
use super::window::Window;
use crate::procfs::{self, Mapping};
use crate::time::{MILLISECOND, cost_ns, monotonic_ns};

/// Reading a process's mappings takes this part of the time, at most.
const REREAD_SHARE: u64 = 50;

static RULES: RuleCache = RuleCache::new();

/// What the walks of all processes share.
#[derive(Default)]
pub struct Walker {
    /// The frames of the last walk.
    pub stack: Box<StackBuffer>,
    native: Vec<NativeFrame>,
    pub library: Library,
    pub functions: Functions,
    pub java: JavaNotes,
}

/// What the kernel noted of a thread that it interrupted.
pub struct Interruption<'a> {
    /// The recorder's id for it.
    pub tid: u32,
    pub time_ns: u64,
    pub registers: Registers,
    /// The stack, from its pointer on.
    pub copy: &'a [u8],
    /// The return addresses that frame pointers lead to.
    pub chain: &'a [u64],
}

pub struct AddressSpace {
    pub(super) pid: u32,
    memory: OnceCell<io::Result<File>>,
    pub(super) regions: Regions,
    /// `None` where it is told of each new mapping.
    may_reread_ns: Option<u64>,
    first_stack_pointer: OnceCell<Option<u64>>,
    pub(super) walks: u64,
    runtimes: RefCell<Runtimes>,
    /// Looked for when a walk first meets generated code, and again with new mappings.
    pub(super) jvm: OnceCell<Option<VirtualMachine>>,
    /// Begun when a walk first needs one.
    snapshots: OnceCell<Option<Arc<Snapshots>>>,
}

impl AddressSpace {
    /// One with nothing in it, which is to be told of each mapping.
    pub fn empty(pid: u32) -> Self {
        Self {
            pid,
            memory: OnceCell::new(),
            regions: Regions::default(),
            may_reread_ns: None,
            first_stack_pointer: OnceCell::new(),
            walks: 0,
            runtimes: Runtimes::new().into(),
            jvm: OnceCell::new(),
            snapshots: OnceCell::new(),
        }
    }

    /// One that finds mappings by itself. `None` if its memory may not be read.
    pub fn open(pid: u32) -> Option<Self> {
        let mut space = Self { may_reread_ns: Some(0), ..Self::empty(pid) };
        space.memory()?;
        space.read_regions();
        Some(space)
    }

    /// That of a child which it has just forked.
    pub fn copy_for(&self, pid: u32) -> Self {
        let first_stack_pointer = self.first_stack_pointer.clone();
        Self { regions: self.regions.clone(), first_stack_pointer, ..Self::empty(pid) }
    }

    pub(super) fn is_told_of_mappings(&self) -> bool {
        self.may_reread_ns.is_none()
    }

    /// Notes a mapping of code that was made at a time since 1970.
    pub fn map(&mut self, mapping: Mapping, unix_ns: u64) {
        self.regions.map(mapping, Some(unix_ns));
        self.look_again_for_jvm();
    }

    pub fn read_regions(&mut self) {
        let cost_ns = cost_ns(|| self.regions = Regions::read(living_thread(self.pid)));
        self.look_again_for_jvm();
        let next_ns = monotonic_ns() + MILLISECOND.max(cost_ns * REREAD_SHARE);
        self.may_reread_ns = self.may_reread_ns.and(Some(next_ns));
    }

    /// A new mapping may be the JVM that was not there before.
    fn look_again_for_jvm(&mut self) {
        if let Some(None) = self.jvm.get() {
            self.jvm.take();
        }
    }

    /// The files that it has code from.
    pub fn paths(&self) -> impl Iterator<Item = &Path> {
        self.regions.iter().map(|region| region.mapping.path.as_path())
    }

    pub fn path_at(&self, address: u64) -> Option<&Path> {
        self.regions.at(address).map(|region| region.mapping.path.as_path())
    }

    pub(super) fn memory(&self) -> Option<&File> {
        let open = || File::open(format!("/proc/{}/mem", living_thread(self.pid)));
        self.memory.get_or_init(open).as_ref().ok()
    }

    /// Turns on a flag of a runtime's.
    pub fn set_flag(&self, address: u64) -> io::Result<()> {
        let path = format!("/proc/{}/mem", living_thread(self.pid));
        File::options().write(true).open(path)?.write_all_at(&[1], address)
    }

    /// Its snapshots, if any of its walks has needed one.
    pub fn snapshots(&self) -> Option<&Arc<Snapshots>> {
        self.snapshots.get()?.as_ref()
    }

    pub(super) fn begin_snapshots(&self) -> Option<&Arc<Snapshots>> {
        let begin = || Some(Arc::new(Snapshots::new(self.memory()?.try_clone().ok()?)));
        self.snapshots.get_or_init(begin).as_ref()
    }

    /// Whether a walk has wanted its memory, and been refused.
    pub fn is_secret(&self) -> bool {
        let error = self.memory.get().and_then(|opened| opened.as_ref().err());
        error.is_some_and(|error| error.kind() == io::ErrorKind::PermissionDenied)
    }

    pub(super) fn word(&self, address: u64) -> Option<u64> {
        let mut word = [0; 8];
        self.memory()?.read_exact_at(&mut word, address).ok().map(|()| u64::from_le_bytes(word))
    }

    /// Call it early: the answer goes with the process.
    pub fn first_stack_pointer(&self) -> Option<u64> {
        *self
            .first_stack_pointer
            .get_or_init(|| procfs::first_stack_pointer(living_thread(self.pid)))
    }

    /// Whether a walk needs more than the stack, and so must not be delayed.
    pub fn has_interpreter(&self) -> bool {
        self.runtimes.borrow().has_python() || matches!(self.jvm.get(), Some(Some(_)))
    }

    /// When a sleeper began to wait for an interpreter's lock, if it is waiting. Ruby moves a
    /// sleeper into that queue without waking it.
    pub fn lock_wanted_ns(&self, tid: u32) -> Option<u64> {
        self.runtimes.borrow().ruby.wanted_ns(tid, |address| self.word(address))
    }

    /// `None` if the process no longer has this memory.
    pub fn walk_sleeper(
        &mut self,
        walker: &mut Walker,
        subject: Subject,
        registers: Registers,
    ) -> Option<Woven> {
        let walk = |space: &mut Self, walker: &mut Walker| {
            walker.stack.clear();
            space.walk(walker, subject, registers.clone(), None)
        };
        let mut woven = walk(self, walker)?;
        // Code that seems to be in no file may be in one that was loaded lately.
        let is_unknown = |native: &NativeFrame| matches!(native.frame, Frame::Generated(_));
        if walker.native.iter().any(is_unknown) && Some(monotonic_ns()) >= self.may_reread_ns {
            self.read_regions();
            woven = walk(self, walker)?;
        }
        Some(woven)
    }

    /// Adds the frames of an interrupted thread to the walker's stack.
    pub fn walk_copy(&mut self, walker: &mut Walker, subject: Subject, at: Interruption) -> Woven {
        let Interruption { tid, time_ns, registers, copy, chain } = at;
        let (sp, stack_bytes) = (registers.sp(), copy.len() as u64);
        let goroutine = registers.plain(GOROUTINE_REGISTER).unwrap_or(0);
        let window = Window::new(Moment { tid, time_ns, sp, stack_bytes, goroutine }, copy, chain);
        let woven = self.walk(walker, subject, registers, Some(window));
        woven.unwrap_or(Woven::new(End::Unreadable, false))
    }

    fn walk(
        &mut self,
        walker: &mut Walker,
        subject: Subject,
        registers: Registers,
        window: Option<Window>,
    ) -> Option<Woven> {
        self.walks += 1;
        let Walker { stack, native, library, functions, java } = walker;
        let java = JavaWalk { tid: subject.tid, functions: functions.into(), notes: java.into() };
        let view = View::new(self, window, library, java);
        if view.window.is_none() {
            view.live_word(registers.sp())?;
        }
        let end = walk_native(&view, registers, native);
        // A compiler's thread has a name in the JVM too, though no Java frames.
        if let Some(Some(jvm)) = self.jvm.get() {
            jvm.note_name(&view, &view.java);
        }
        native.append(&mut view.chained.borrow_mut());
        let functions = &mut view.java.functions.borrow_mut();
        let woven =
            self.runtimes.borrow_mut().weave(&view, subject, (native, end), functions, stack);
        Some(woven.unwrap_or_else(|| {
            native.iter().for_each(|native| stack.push(native.frame));
            Woven::new(end, false)
        }))
    }
}

fn walk_native(view: &View, registers: Registers, native: &mut Vec<NativeFrame>) -> End {
    native.clear();
    let mut certain = 0;
    let end = softstep_unwind::walk_with_registers(view, &RULES, registers, |frame, at| {
        let is_in_goroutine = view.goroutine.get().is_some_and(|it| it.has_goroutine_at(at.sp()));
        let is_copied =
            is_in_goroutine || view.window.as_ref().is_none_or(|it| it.vouches_for(at.sp()));
        certain += usize::from(is_copied);
        native.push(NativeFrame { frame, pc: at.pc(), sp: at.sp() });
    });
    let Some(window) = &view.window else { return end };
    if certain == native.len() {
        return if end == End::Unreadable { End::PastCopy } else { end };
    }
    if matches!(end, End::Root | End::Guessed) && window.is_still_in(|at| view.live_word(at)) {
        return End::Guessed;
    }
    native.truncate(certain);
    view.chained.take();
    End::PastCopy
}
