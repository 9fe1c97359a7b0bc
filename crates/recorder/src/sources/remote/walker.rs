//! Walks one stack of another process.

use softstep_runtimes::{
    MAX_THREAD_NAME_BYTES, MergedStack, Process, Runtimes, StackEntry, Subject, ThreadStates,
    WaitObject,
};
use softstep_spool::{End, Frame, StackBuffer};
use softstep_unwind::{Registers, RuleCache};

use super::heap_frames::Sampled;
use super::interpreted::Reading;
use super::snapshot::Moment;
use super::space::AddressSpace;
use super::view::{Findings, Shared, View};
use super::window::Window;

static RULES: RuleCache = RuleCache::new();

/// Which thread to walk, and what is wanted besides its frames.
#[derive(Clone, Copy)]
pub struct Request {
    pub subject: Subject,
    pub wants_name: bool,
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

/// What a walk has found besides frames.
pub struct Walked {
    pub end: End,
    pub wait: Option<WaitObject>,
    /// The module among whose variables its futex lies, and what was added to that module's addresses.
    pub variable: Option<(u64, u64)>,
    /// The thread's name in a runtime.
    pub name: Option<Vec<u8>>,
    /// Whether an interpreter's frames were copied only after the thread had had a chance to run on.
    pub is_late: bool,
    /// A virtual machine's frame, or its name for the thread, could not be read. Both may be reached
    /// through its list of threads, which is replaced whenever one starts or ends, so another walk
    /// may do better.
    pub may_improve: bool,
    /// The thread runs a job that a task may be about to await.
    pub may_get_task: bool,
}

impl Walked {
    /// One that has found nothing else.
    pub fn ending(end: End) -> Self {
        Self {
            end,
            wait: None,
            variable: None,
            name: None,
            is_late: false,
            may_improve: false,
            may_get_task: false,
        }
    }
}

/// It serves any number of processes.
#[derive(Default)]
pub struct Walker {
    /// The frames of the last walk.
    pub stack: Box<StackBuffer>,
    native: Vec<StackEntry>,
    merged: Box<MergedStack>,
    shared: Shared,
}

impl Walker {
    pub fn findings(&mut self) -> &mut Findings {
        &mut self.shared.findings
    }

    /// Fills the stack with a sleeper's frames. `None` if the process no longer has this memory.
    pub fn walk_sleeper(
        &mut self,
        space: &mut AddressSpace,
        request: Request,
        at: Registers,
    ) -> Option<Walked> {
        self.stack.clear();
        let walked = self.walk(space, request, at.clone(), None)?;
        // Code that seems to be in no file may be in one that was loaded lately.
        let is_unknown = |entry: &StackEntry| matches!(entry.frame, Frame::Generated(_));
        if !(self.native.iter().any(is_unknown) && space.may_reread_regions()) {
            return Some(walked);
        }
        space.read_regions();
        self.stack.clear();
        self.walk(space, request, at, None)
    }

    /// Fills the stack with the frames that an interpreter keeps for a thread whose registers are not
    /// known. `None` if it has none in those that have been found.
    pub fn walk_interpreter(
        &mut self,
        space: &mut AddressSpace,
        mut reading: Reading,
        wants_name: bool,
    ) -> Option<Walked> {
        let Self { stack, shared, .. } = self;
        stack.clear();
        space.with_thread(reading.tid, |space, states| {
            let subject = Subject { tid: reading.tid, ..Subject::default() };
            let view = View::new(space, (subject, states), None, shared);
            let end = space.runtimes.find_map(|runtime| reading.fill(&view, runtime, stack))?;
            let (mut thread, mut buffer) = (view.thread(&view), [0; MAX_THREAD_NAME_BYTES]);
            thread.subject.hint = Some(reading.hints.state);
            let name = wants_name.then(|| view.walk.thread_name(&thread, &mut buffer)).flatten();
            Some(Walked { name: name.map(<[u8]>::to_vec), ..Walked::ending(end) })
        })
    }

    /// Finds the runtimes of a process, also those that no walk has met.
    pub fn search_for_runtimes(&mut self, space: &mut AddressSpace) {
        space.read_regions();
        space.walks += 1;
        let states = ThreadStates::default();
        let view = View::new(space, (Subject::default(), &states), None, &mut self.shared);
        view.search_all_for_runtimes();
        space.runtimes.detect_pending(&view, &view);
    }

    /// Lends the runtimes of a process, and what their readers need of it besides its memory.
    pub fn with_runtimes<T>(
        &mut self,
        space: &AddressSpace,
        work: impl FnOnce(&Runtimes, &dyn Process) -> T,
    ) -> T {
        let states = ThreadStates::default();
        work(
            &space.runtimes,
            &View::new(space, (Subject::default(), &states), None, &mut self.shared),
        )
    }

    /// Adds the frames of an interrupted thread to the stack, which may hold the kernel's already.
    pub fn walk_copy(
        &mut self,
        space: &mut AddressSpace,
        request: Request,
        at: Interruption,
    ) -> Walked {
        let Interruption { tid, time_ns, registers, copy, chain } = at;
        let moment =
            Moment { tid, time_ns, registers: registers.clone(), stack_bytes: copy.len() as u64 };
        let walked = self.walk(space, request, registers, Some(Window::new(moment, copy, chain)));
        walked.unwrap_or(Walked::ending(End::Unreadable))
    }

    fn walk(
        &mut self,
        space: &mut AddressSpace,
        request: Request,
        registers: Registers,
        window: Option<Window>,
    ) -> Option<Walked> {
        let (Self { stack, native, merged, shared }, subject) = (self, request.subject);
        space.walks += 1;
        space.with_thread(subject.tid, |space, states| {
            let view = View::new(space, (subject, states), window, shared);
            let (thread, walk) = (view.thread(&view), &view.walk);
            if view.window.is_none() {
                view.live_word(registers.sp())?;
            }
            space.runtimes.detect_pending(&view, &view);
            walk.begin(&thread, registers.pc());
            let mut walked = Walked::ending(walk_native(&view, registers, native));
            merged.clear();
            native.iter().for_each(|entry| merged.push(entry.frame, entry.address));

            let mut labels = Vec::new();
            if let Some(window) = &view.window {
                let mut sampled = Sampled::new(walked.end);
                space.runtimes.for_each(|runtime| sampled.merge((&view, window), runtime, merged));
                if sampled.is_replaced {
                    // The kernel's frames are of the sample's moment too.
                    stack.clear();
                }
                (walked.end, walked.is_late) = (sampled.end, sampled.is_late);
                labels = sampled.labels;
            } else {
                walked.end = walk.merge(&thread, merged, walked.end);
                walked.wait = space.runtimes.find_map(|runtime| runtime.waits_for(&thread));
                walked.variable = subject.futex.and_then(|address| view.variable_at(address));
            }
            merged.copy_to(stack);
            labels.into_iter().for_each(|frame| stack.push(frame));
            // What a thread has run since the kernel copied its stack may be another task.
            if view.window.is_none() {
                walked.may_get_task =
                    walk.add_task(&thread, merged.entries(), &mut |frame| stack.push(frame));
            }

            let mut buffer = [0; MAX_THREAD_NAME_BYTES];
            let name = request.wants_name.then(|| walk.thread_name(&thread, &mut buffer));
            walked.may_improve = walk.has_failed_step() || walk.has_stepped() && name == Some(None);
            Some(Walked { name: name.flatten().map(<[u8]>::to_vec), ..walked })
        })
    }
}

fn walk_native(view: &View, registers: Registers, native: &mut Vec<StackEntry>) -> End {
    native.clear();
    let mut certain = 0;
    let end = softstep_unwind::walk_with_registers(view, &RULES, registers, |frame, at| {
        let is_copied = view.other_stack.get().is_some_and(|it| it.has_other_stack_at(at.sp()))
            || view.window.as_ref().is_none_or(|it| it.vouches_for(at.sp()));
        certain += usize::from(is_copied);
        view.walk.note_registers(&view.thread(view), frame, at);
        native.push(StackEntry { frame, address: at.sp() });
    });
    let end = match (&view.window, view.walk.confirm(end, native.first().map(|leaf| leaf.frame))) {
        (None, end) => end,
        (Some(_), End::Unreadable) if certain == native.len() => End::PastCopy,
        (Some(_), end) if certain == native.len() => end,
        (Some(window), End::Root | End::Guessed) if window.is_still_in(|at| view.live_word(at)) => {
            End::Guessed
        }
        (Some(_), _) => {
            native.truncate(certain);
            return End::PastCopy;
        }
    };
    native.append(&mut view.chained.borrow_mut());
    end
}
