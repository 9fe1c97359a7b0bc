//! The polled processes: finds those that are born, run another program or end, and polls the others.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

use rustc_hash::FxHashMap;
use rustix::thread::sched_getcpu;
use softstep_spool::{Author, Obstacle, Record};

use super::fairness::Visitor;
use super::process::{Process, Sampler};
use super::thread::Context;
use crate::procfs::{self, Program};
use crate::sources::jvm;
use crate::sources::remote::Walker;
use crate::sources::writer::SpoolWriter;
use crate::sys::{self, scheduler};
use crate::time::{MILLISECOND, monotonic_ns};

/// Threads and children are listed this often even if the machine seems to have had no new task. A
/// container may be shown made-up figures.
const LIST_NS: u64 = 250 * MILLISECOND;

/// The JVMs that are to get the agent, each as its process id and its image.
type Jvms = Vec<(u32, u64)>;

pub struct Tree {
    first: u32,
    processes: FxHashMap<u32, Process>,
    /// The children that are only listed, with `--no-children`.
    unwanted: FxHashMap<u32, Program>,
    walker: Walker,
    is_paused: bool,
    has_started: bool,
    /// It ends with the newest task's id.
    load_average: Option<File>,
    newest_task: Vec<u8>,
    listed_ns: u64,
}

impl Tree {
    pub fn new(is_paused: bool) -> Self {
        Self {
            first: 0,
            processes: FxHashMap::default(),
            unwanted: FxHashMap::default(),
            walker: Walker::default(),
            is_paused,
            has_started: false,
            load_average: File::open("/proc/loadavg").ok(),
            newest_task: Vec::new(),
            listed_ns: 0,
        }
    }

    /// Finds a process and its descendants, and polls none yet.
    pub fn begin(&mut self, pid: u32, writer: &SpoolWriter) -> io::Result<Jvms> {
        let program = Program::of(pid).ok_or(io::Error::from_raw_os_error(libc::ESRCH))?;
        self.first = pid;
        self.add(pid, program, None, writer);
        self.find_children(vec![pid], writer);
        let walker = &mut self.walker;
        let jvms = self.processes.values_mut().filter_map(|process| {
            let image = process.image;
            process.search(&mut Context { image, walker, writer }).then_some((process.pid, image))
        });
        Ok(jvms.collect())
    }

    /// Begins to poll those that have got no agent.
    pub fn start(&mut self, writer: &SpoolWriter) -> io::Result<()> {
        let is_denied = |it: &Process| it.sampler == Sampler::Waiting && !it.is_readable();
        if self.processes.get(&self.first).is_some_and(is_denied) {
            return Err(io::Error::from_raw_os_error(libc::EACCES));
        }
        self.has_started = true;
        for process in self.processes.values_mut().filter(|it| it.sampler == Sampler::Waiting) {
            process.start(
                false,
                &mut Context { image: process.image, walker: &mut self.walker, writer },
            );
        }
        Ok(())
    }

    /// Announces an image, and gives its id.
    fn announce(
        pid: u32,
        forked_from: Option<u64>,
        earlier_cpu_ns: u64,
        writer: &SpoolWriter,
    ) -> Author {
        let author = Author { image: writer.new_id(), time_ns: monotonic_ns() };
        let parent_pid = procfs::parent(pid).unwrap_or(0);
        let found = Record::FoundFromOutside { pid, parent_pid, forked_from, earlier_cpu_ns };
        writer.emit(author, found, &[&procfs::command(procfs::living_thread(pid))]);
        author
    }

    fn add(&mut self, pid: u32, program: Program, forked_from: Option<u64>, writer: &SpoolWriter) {
        let earlier_cpu_ns =
            if self.has_started { 0 } else { sys::process::cpu_ns(pid).unwrap_or(0) };
        let image = Self::announce(pid, forked_from, earlier_cpu_ns, writer).image;
        let mut process = Process::new(pid, image, program, earlier_cpu_ns);
        if self.has_started {
            let context = &mut Context { image, walker: &mut self.walker, writer };
            process.start(!self.is_paused, context);
        }
        self.processes.insert(pid, process);
    }

    fn find_children(&mut self, mut parents: Vec<u32>, writer: &SpoolWriter) {
        while let Some(parent) = parents.pop() {
            for pid in procfs::children(parent) {
                if pid == std::process::id() || self.processes.contains_key(&pid) {
                    continue;
                }
                let Some(program) = Program::of(pid) else { continue };
                if writer.policy.follows_children {
                    let original =
                        self.processes.get(&parent).filter(|it| program.is_copy_of(&it.program));
                    self.add(
                        pid,
                        program,
                        original.map(|it| it.image).filter(|_| self.has_started),
                        writer,
                    );
                    parents.push(pid);
                } else if self
                    .unwanted
                    .insert(pid, program)
                    .is_none_or(|it| !it.is_same_process(&program))
                {
                    let author = Self::announce(pid, None, 0, writer);
                    writer.emit(author, Record::Declined { obstacle: Obstacle::NotAsked }, &[]);
                }
            }
        }
    }

    /// Notes what came of loading the agent into a JVM.
    pub fn note_entry(&mut self, pid: u32, entered: &Result<(), jvm::Error>, writer: &SpoolWriter) {
        let Some(process) = self.processes.get_mut(&pid) else { return };
        match entered {
            Ok(()) => {
                process.end_all_threads(&mut Context {
                    image: process.image,
                    walker: &mut self.walker,
                    writer,
                });
                process.sampler = Sampler::Agent;
            }
            Err(error) if error.may_pass() => return,
            Err(error) => writer
                .notice(true, &format!("the running threads of a JVM have no stacks: {error}")),
        }
        process.end_search();
    }

    pub fn set_paused(&mut self, is_paused: bool, writer: &SpoolWriter) {
        if std::mem::replace(&mut self.is_paused, is_paused) != is_paused {
            for process in self.processes.values_mut() {
                process.set_paused(
                    is_paused,
                    &mut Context { image: process.image, walker: &mut self.walker, writer },
                );
            }
        }
    }

    /// Whether the machine may have had a new thread or process since the last call.
    fn may_have_new_tasks(&mut self) -> bool {
        let (mut buffer, now_ns) = ([0; 128], monotonic_ns());
        let length = self.load_average.as_ref().and_then(|file| file.read_at(&mut buffer, 0).ok());
        let newest =
            buffer[..length.unwrap_or(0)].rsplit(|&byte| byte == b' ').next().unwrap_or_default();
        let is_due =
            newest != self.newest_task || length.is_none() || now_ns > self.listed_ns + LIST_NS;
        if is_due {
            (self.newest_task, self.listed_ns) = (newest.to_vec(), now_ns);
            self.unwanted.retain(|&pid, _| sys::process::cpu_ns(pid).is_some());
        }
        is_due
    }

    pub fn sweep(&mut self, writer: &SpoolWriter) -> Jvms {
        if !self.has_started {
            return Vec::new();
        }
        let may_have_new_tasks = self.may_have_new_tasks();
        let (mut jvms, mut parents, walker) = (Vec::new(), Vec::new(), &mut self.walker);
        self.processes.retain(|&pid, process| {
            parents.extend(may_have_new_tasks.then_some(pid));
            if process.has_run() == Some(false) {
                return true;
            }
            let context = &mut Context { image: process.image, walker, writer };
            let Some(program) =
                Program::of(pid).filter(|now| now.is_same_process(&process.program))
            else {
                process.end_all_threads(context);
                let cpu_ns = process.cpu_ns().saturating_sub(process.earlier_cpu_ns);
                writer.emit(context.author(), Record::Ended { cpu_ns }, &[]);
                return false;
            };
            if program != process.program && program.is_loaded() {
                process.end_all_threads(context);
                context.image = Self::announce(pid, None, process.earlier_cpu_ns, writer).image;
                *process = Process::new(pid, context.image, program, process.earlier_cpu_ns);
                process.start(false, context);
            }
            jvms.extend(process.search(context).then_some((pid, process.image)));
            if process.sampler == Sampler::Polls {
                process.sweep(may_have_new_tasks, context);
            }
            true
        });
        self.find_children(parents, writer);
        jvms
    }

    pub fn needs_polls(&self) -> bool {
        !self.is_paused && self.processes.values().any(Process::has_interpreter)
    }

    /// Samples each thread that is running, from its own CPU. The caller stays on the last of those.
    pub fn poll(&mut self, visitor: &mut Visitor, writer: &SpoolWriter) {
        visitor.arrive();
        let (mut runnable, walker) = (Vec::new(), &mut self.walker);
        for process in self.processes.values_mut().filter(|it| it.has_interpreter()) {
            for tid in process.candidates(&mut Context { image: process.image, walker, writer }) {
                runnable.extend(process.look(tid).map(|cpu| (cpu, process.pid, tid)));
            }
        }
        runnable.sort_unstable_by_key(|&(cpu, ..)| (cpu != visitor.cpu, cpu));
        for on_one_cpu in runnable.chunk_by(|a, b| a.0 == b.0) {
            let has_moved = on_one_cpu[0].0 != visitor.cpu && scheduler::move_to(on_one_cpu[0].0);
            if has_moved {
                visitor.arrive();
            }
            for &(cpu, pid, tid) in on_one_cpu {
                let Some(process) = self.processes.get_mut(&pid) else { continue };
                // One that has gone elsewhere meanwhile was waiting for a CPU.
                if !has_moved || process.look(tid) == Some(cpu) {
                    let visitor =
                        Some(&*visitor).filter(|it| it.cpu == cpu && sched_getcpu() == cpu);
                    process.sample(
                        tid,
                        visitor,
                        &mut Context { image: process.image, walker, writer },
                    );
                }
            }
        }
    }
}
