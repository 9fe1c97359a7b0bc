//! asyncio's tasks, on its own event loop or on uvloop's.
//!
//! The [`registry`] has the tasks and the running loops, and [`awaiters`] finds who waits for each.

mod awaiters;
mod registry;

use softstep_spool::{Frame, TaskWriter, task_id};

use self::awaiters::Pool;
use super::coroutines::Link;
use super::interpreter::CPython;
use super::objects::Objects;
use super::text::Text;
use crate::memo::mix;
use crate::names::Names;
use crate::read::{Fields, is_thread, tid_of};
use crate::tasks::{Listing, TaskHandle, TaskReading, TaskState, TaskView, Tasks};

/// Tasks that are further out are left out of a stack.
const MAX_AWAITERS: usize = 32;
/// `asyncio.sleep` has its timer among its first local variables.
const SLEEP_LOCALS: u64 = 5;
/// How far from a thread's root the frame that runs its job is.
const JOB_DEPTH: usize = 6;

/// In a task, from [`TaskLayout::task_waiter`](super::layout::TaskLayout::task_waiter) on.
const WAITER: u64 = 0;
const COROUTINE: u64 = 8;
const NAME: u64 = 16;
const CONTEXT: u64 = 24;

/// A task's name.
#[derive(Clone, Copy)]
enum Name {
    Text(Text),
    /// From 3.12 `Task-7` is only a number until it is asked for.
    Number(u32),
}

impl Objects<'_> {
    fn task_field(&self, task: u64, offset: u64) -> Option<u64> {
        self.changing_field(task, self.layout().tasks.task_waiter + offset)
    }

    fn name_of_task(&self, task: u64) -> Option<Name> {
        let name = self.task_field(task, NAME)?;
        match self.type_name(name).bytes() {
            b"int" => self.changing_field(name, 8).map(|digit| Name::Number(digit as u32)),
            b"str" => Text::read(&self.memory, self.layout(), name).map(Name::Text),
            _ => Some(Name::Text(Text::of_bytes(0, 0))),
        }
    }

    fn spelling(&self, name: Name) -> impl Iterator<Item = char> {
        let (text, number) = match name {
            Name::Text(text) => (text, None),
            Name::Number(number) => (Text::of_bytes(0, 0), Some(number)),
        };
        let digits = number.into_iter().flat_map(|number| {
            let places = (0..=number.checked_ilog10().unwrap_or(0)).rev();
            let digit = move |place| char::from_digit(number / 10u32.pow(place) % 10, 10);
            "Task-".chars().chain(places.filter_map(digit))
        });
        text.characters(&self.changing).flatten().chain(digits)
    }

    /// A freed task's address is reused at once, but the number in its name is not.
    fn id_of(&self, task: u64) -> Option<u64> {
        let characters = self.spelling(self.name_of_task(task)?);
        Some(task_id(characters.map(u64::from).fold(mix(task, 0), mix)))
    }

    /// Begins a task, and gives its id.
    fn write_task(&self, task: u64, out: &mut TaskWriter) -> Option<u64> {
        let (id, name) = (self.id_of(task)?, self.name_of_task(task)?);
        let encode = |character: char| {
            let mut bytes = [0; 4];
            let length = character.encode_utf8(&mut bytes).len();
            bytes.into_iter().take(length)
        };
        out.task(id, self.spelling(name).flat_map(encode));
        Some(id)
    }

    fn coroutine_of(&self, task: u64) -> Option<Link> {
        self.coroutine(self.task_field(task, COROUTINE)?)
    }

    /// Writes the tasks that await a future, one after the other, each with its frames.
    fn write_awaiters(mut self, mut future: u64, out: &mut TaskWriter) -> Option<()> {
        let mut seen = [future; MAX_AWAITERS];
        for index in 0..MAX_AWAITERS {
            let Some(awaiter) = self.awaiter_of(future).filter(|it| !seen.contains(&it.task))
            else {
                return Some(());
            };
            // A group's owner goes on with other things, and each would make its tasks look changed.
            if awaiter.busy_with_group.is_some() {
                self = self.unwatched();
            }
            self.write_task(awaiter.task, out)?;
            if let Some(first) = self.coroutine_of(awaiter.task) {
                let depth = awaiter.busy_with_group.map(|group| self.depth_of_group(first, group));
                self.write_chain(first, depth.unwrap_or(usize::MAX), out)?;
            }
            (future, seen[index]) = (awaiter.task, awaiter.task);
        }
        out.frame(Frame::Gap);
        Some(())
    }

    /// When a frame of `asyncio.sleep` is due. In both loops that is the last field of its timer.
    fn end_of_sleep(&self, frame: u64) -> Option<u64> {
        self.runs(frame, "sleep", "asyncio/tasks.py").then_some(())?;
        let is_timer = |&it: &u64| self.type_name(it).bytes().ends_with(b"TimerHandle");
        let timer = self.locals(frame, SLEEP_LOCALS).last().filter(is_timer)?;
        let size = self.layout().size_of(&self.memory, timer)?;
        let time = self.changing.at(timer, size.checked_sub(8)?)?;
        (self.type_name(time).bytes() == b"float").then_some(())?;
        Some((f64::from_bits(self.changing_field(time, 0)?) * 1e9) as u64)
    }

    fn read_task(&self, task: u64, pid: u32, out: &mut TaskWriter) -> Option<TaskReading> {
        if !(self.is_task(task) && self.is_pending(task)) {
            return Some(TaskReading::only(TaskState::Ended));
        }
        let Some(state) = self.state_with_loop(self.field(task, 0)?, pid) else {
            return Some(TaskReading::only(TaskState::Dormant));
        };
        let tid = tid_of(&self.memory, self.memory.at(state, self.layout().pthread)?)?;
        let awaiter = self.awaiter_of(task).filter(|it| it.busy_with_group.is_none());
        let awaiter = awaiter.and_then(|it| self.id_of(it.task));
        let (id, waiter) = (self.id_of(task)?, self.task_field(task, WAITER)?);

        let first = self.coroutine_of(task);
        // Of a compiled coroutine nothing is known but what the task waits for.
        if first.map_or(waiter == 0, |first| first.is_running) {
            return Some(TaskReading { id, state: TaskState::Running, tid, awaiter });
        }
        self.write_labels(self.task_field(task, CONTEXT)?, out);
        self.write_task(task, out)?;
        let mut until_ns = None;
        match first {
            Some(first) => {
                until_ns = self.end_of_sleep(self.write_chain(first, usize::MAX, out)?.frame)
            }
            None => out.frame(self.names.remark_frame(&["[compiled coroutine]"])),
        }
        self.write_awaiters(task, out)?;

        let is_ready = waiter == 0 || self.is_future(waiter) && !self.is_pending(waiter);
        let state = if is_ready { TaskState::Ready } else { TaskState::Suspended { until_ns } };
        Some(TaskReading { id, state, tid, awaiter })
    }

    /// The frames in which a pool's thread may be running a job, outermost first.
    fn job_frames(&self, state: u64) -> impl Iterator<Item = (u64, Pool)> {
        let mut outermost = [0; JOB_DEPTH];
        let keep = |frame| {
            outermost.rotate_right(1);
            outermost[0] = frame;
        };
        let is_read = self.python.visit_frames(&self.memory, state, keep).is_ok();
        // The first two start the thread.
        let frames = outermost.into_iter().skip(2).filter(move |&frame| is_read && frame != 0);
        frames.filter_map(|frame| Some((frame, self.pool_of(frame)?)))
    }

    /// For [`Runtime::running_task`](crate::Runtime::running_task). Only a thread that `threading`
    /// has started can be a pool's.
    pub(super) fn write_running(
        &self,
        state: u64,
        may_be_in_pool: bool,
        out: &mut TaskWriter,
    ) -> Option<()> {
        let context = self.memory.at(state, self.layout().tasks.context)?;
        let may_run_task = context != 0 && self.is_entered(context);
        if context != 0 {
            self.write_labels(context, out);
        }
        (may_run_task || may_be_in_pool).then(|| self.asyncio_module())??;

        // Another thread's task, or one that has switched to a greenlet, has no frame here.
        let is_here = |task| {
            let (frame, mut is_found) = (self.coroutine_of(task)?.frame, false);
            self.python.visit_frames(&self.memory, state, |it| is_found |= it == frame).ok()?;
            is_found.then_some((task, frame))
        };
        if let Some((task, frame)) =
            may_run_task.then(|| self.find_current(state, is_here)).flatten()
        {
            let outermost = self.describe(frame)??;
            self.write_task(task, out)?;
            out.frame(outermost);
            return self.write_awaiters(task, out);
        }

        // A job counts as part of the task that waits for it.
        let mut jobs = may_be_in_pool.then(|| self.job_frames(state))?.peekable();
        out.may_get_task = jobs.peek().is_some();
        let (frame, future) = jobs.find_map(|job| Some((job.0, self.future_of_job(job)?)))?;
        let (task, outermost) = (self.awaiter_of(future)?.task, self.describe(frame)??);
        self.write_labels(self.task_field(task, CONTEXT)?, out);
        self.write_task(task, out)?;
        out.frame(outermost);
        self.write_awaiters(future, out)
    }
}

impl Tasks for CPython {
    fn list(
        &self,
        view: &TaskView,
        _: &mut u64,
        visit: &mut dyn FnMut(TaskHandle) -> bool,
    ) -> Option<Listing> {
        let names = Names::new(view.process, super::interpreter::LANGUAGE);
        Objects::new(self, view, &names)
            .list_tasks(&mut |address| visit(TaskHandle { address, tid: 0 }))
    }

    fn read(&self, view: &TaskView, task: TaskHandle, out: &mut TaskWriter) -> Option<TaskReading> {
        let names = Names::new(view.process, super::interpreter::LANGUAGE);
        let objects = Objects::new(self, view, &names);
        objects.read_task(objects.listed_task(task.address)?, view.pid, out)
    }

    fn job_owner(&self, view: &TaskView, tid: u32) -> Option<u64> {
        let names = Names::new(view.process, super::interpreter::LANGUAGE);
        let (objects, memory) = (Objects::new(self, view, &names), &view.memory);
        let key = [self.runtime, u64::from(tid)];
        let hint = names.recalled(key).unwrap_or(0);
        let state = self.states_of(memory, hint, |it| is_thread(memory, it, tid))?.innermost();
        names.remember(key, state);
        let future = objects.job_frames(state).find_map(|job| objects.future_of_job(job))?;
        objects.id_of(objects.awaiter_of(future)?.task)
    }
}
