//! The profiles that programs ask for themselves. Each is the part of one process's samples that
//! lies between two marks, so any number may overlap, and `record` keeps its own beside them.

mod blocks;
mod chosen_threads;
mod collection;
mod destination;
mod heap_series;
mod member;
mod writer;

use std::collections::VecDeque;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::Arc;

use collection::Collection;
use destination::Destination;
use heap_series::HeapSeries;
use member::{Due, Dump, Member};
use rustc_hash::FxHashMap;
use softstep_profile::file::event::{Begin, Event, Lifetime, Measure, Mode, Resident, Unit};
use softstep_spool::{Author, Block, Format, Record, RecordEntry};
pub use writer::{Done, Writer};

use super::sink::Sink;
use crate::events::{EventBuilder, PendingSample, unseen_heap};
use crate::procfs;
use crate::sources::tasks::Interest;

/// So many of the scopes that children may join are remembered after their openers have left them.
const MAX_INHERITABLE: usize = 64;

/// Where a file goes, or `Ok(None)` if none is wanted.
type Claim = Result<Option<Arc<Destination>>, ()>;

/// What a program asked for.
struct Scope {
    id: u64,
    destination: Claim,
    format: Format,
    style: String,
    period_ns: u64,
    /// 0 if it takes no allocations.
    memory_interval: u64,
    wall: bool,
    filtered: bool,
    follows_task: bool,
    separator: u8,
    across_exec: bool,
    /// The process whose file has no suffix.
    opener: u64,
}

impl Scope {
    fn counts_objects(&self) -> bool {
        [writer::STACKPROF_OBJECTS, writer::STACKPROF_RAW_OBJECTS].contains(&&*self.style)
    }

    /// What its samples measure, apart from any bytes.
    fn measure(&self) -> Measure {
        match self.counts_objects() {
            true => Measure { id: Measure::ALLOCATED_ID, ..Measure::new("objects", Unit::Count) },
            false => Measure::time(if self.wall { Mode::Wall } else { Mode::Cpu }, self.period_ns),
        }
    }

    /// Whether it takes samples of this kind of block, or with `None` of time.
    fn takes(&self, block: Option<Block>) -> bool {
        match block {
            None => !self.counts_objects(),
            Some(Block::COUNTED) => self.counts_objects(),
            Some(_) => self.memory_interval != 0,
        }
    }

    /// Whether its file can show the tasks that are on no thread.
    fn takes_suspended(&self) -> bool {
        self.wall && (self.follows_task || self.format == Format::Softstep)
    }

    /// Whether its file needs the time of each sample.
    fn needs_times(&self) -> bool {
        [Format::Softstep, Format::AsyncProfiler, Format::Stackprof].contains(&self.format)
            && self.style != writer::STACKPROF_OBJECTS
            || self.style == writer::VMPROF_MEMORY
    }
}

#[derive(Default)]
pub struct Scopes {
    /// By process.
    members: FxHashMap<u64, Vec<Member>>,
    inheritable: VecDeque<Arc<Scope>>,
    /// The lowest id of a scope that this recorder has seen opened. The samples of lower ones were
    /// lost with an earlier recorder.
    first_id: Option<u64>,
    pub writer: Writer,
}

impl Scopes {
    fn all(&self) -> impl Iterator<Item = &Member> {
        self.members.values().flatten()
    }

    fn open(&mut self, record: &RecordEntry, process: u64, builder: &EventBuilder) {
        let Record::ScopeOpened {
            scope: id,
            thread,
            period_ns,
            memory_interval,
            wall,
            filtered,
            format,
            separator,
            across_exec,
            resumes,
            chooses_threads,
            follows_task,
            resident_bytes,
            ticket,
        } = record.body
        else {
            return;
        };
        self.first_id = Some(self.first_id.map_or(id, |first| first.min(id)));
        let (destination, style) = claim_named(record, ticket, builder);
        let scope = Arc::new(Scope {
            id,
            destination,
            format,
            style,
            period_ns: period_ns.max(1),
            memory_interval,
            wall,
            filtered,
            follows_task,
            separator,
            across_exec,
            opener: process,
        });
        if separator != 0 {
            self.inheritable.truncate(MAX_INHERITABLE);
            self.inheritable.push_front(scope.clone());
        }
        let stopped = self.take_stopped(process, format);
        let Some(member) = self.join(scope, record.author, thread, resident_bytes, builder) else {
            return;
        };
        let mut chosen_threads = None;
        if let Some(stopped) = stopped.filter(|it| {
            resumes
                && it.scope.wall == wall
                && (it.scope.memory_interval == 0) == (memory_interval == 0)
        }) {
            (member.collection, chosen_threads) = (stopped.collection, stopped.chosen_threads);
            member.collection.resume();
        }
        member.chosen_threads = chooses_threads.then(|| chosen_threads.unwrap_or_default());
    }

    /// The scope with this id, if children may join it.
    fn inheritable(&self, id: u64) -> Option<Arc<Scope>> {
        let mut known = self.inheritable.iter().chain(self.all().map(|member| &member.scope));
        known.find(|scope| scope.id == id && scope.separator != 0).cloned()
    }

    /// The scope of this format that the process has stopped.
    fn take_stopped(&mut self, process: u64, format: Format) -> Option<Member> {
        let is_it = |member: &mut Member| {
            member.is_kept && member.is_finished() && member.scope.format == format
        };
        self.members.get_mut(&process)?.extract_if(.., is_it).next()
    }

    fn join(
        &mut self,
        scope: Arc<Scope>,
        author: Author,
        thread: Option<u64>,
        resident_bytes: Option<u64>,
        builder: &EventBuilder,
    ) -> Option<&mut Member> {
        let (image, open_ns) = (author.image, builder.origin.since(author.time_ns));
        let process = builder.tree.process_record(image)?;
        let begin = Begin {
            command: builder
                .tree
                .image_record(image)
                .map(|image| image.command.clone())
                .unwrap_or_default(),
            host: rustix::system::uname().nodename().to_string_lossy().into_owned(),
            unix_time_ns: builder.origin.unix_ns.saturating_add(open_ns),
            architecture: Some(Begin::OWN_ARCHITECTURE),
            clock: None,
            spool: None,
            is_of_task: scope.follows_task.then_some(true),
            kept_from_ns: None,
        };
        let mut collection = Collection::new(begin, scope.measure(), open_ns, scope.needs_times());
        if scope.memory_interval != 0 {
            collection.push(Event::Measure(Measure::allocated(scope.memory_interval)));
        }
        collection.describe_image(image, builder);
        // The recording has a row only when the size changes, which may be long after this.
        let size_now = builder.tree.visible_pid(image).and_then(procfs::resident_size);
        let at_open = resident_bytes.map(|bytes| (open_ns, bytes));
        let now = size_now.map(|size| (builder.origin.elapsed_ns(), size.bytes));
        for (time_ns, bytes) in at_open.into_iter().chain(now) {
            collection.add_resident(Resident { process: process.id, time_ns, bytes });
        }
        let separator =
            Some(char::from(scope.separator)).filter(|separator| "_.-".contains(*separator));
        let suffix = match process.id == scope.opener {
            true => String::new(),
            false => format!("{}{}", separator?, process.pid),
        };
        let member = Member {
            heap_series: (scope.format == Format::GperftoolsHeap)
                .then(|| HeapSeries::new(&scope.style, open_ns)),
            scope,
            image,
            thread,
            chosen_threads: None,
            suffix,
            open_ns,
            close_ns: None,
            is_kept: false,
            due: Due::Nothing,
            wants_own_file: false,
            dumps: Vec::new(),
            collection,
        };
        Some(self.members.entry(process.id).or_default().push_mut(member))
    }

    /// Closes the scopes of processes that have died, or with `everyone` all of them.
    pub fn close_ended(&mut self, everyone: bool, builder: &EventBuilder) {
        let (tree, origin) = (&builder.tree, builder.origin);
        let now_ns = origin.elapsed_ns();
        for members in self.members.values_mut() {
            let process = members.first().and_then(|member| tree.process_record(member.image));
            let has_ended = everyone
                || process.is_none_or(|process| {
                    process.end_ns.is_some()
                        || process.namespace == 0
                            && !procfs::is_running(process.pid, origin.since_boot(process.start_ns))
                });
            let is_over = |member: &&mut Member| {
                has_ended || !member.scope.across_exec && tree.has_ended(member.image)
            };
            for member in members.iter_mut().filter(is_over) {
                member.close(now_ns);
                member.is_kept = false;
            }
            members.retain(|member| member.is_kept || !member.is_finished());
        }
        self.members.retain(|_, members| !members.is_empty());
    }

    /// Readies the files that are wanted, which are to be written after one more read of the spool.
    /// Gives the images whose waits they need up to now, or `None` if no file is wanted.
    pub fn mark_due(&mut self) -> Option<Vec<u64>> {
        let mut images = None;
        for member in
            self.members.values_mut().flatten().filter(|member| member.due != Due::Nothing)
        {
            member.due = Due::Now;
            let needs_waits =
                member.scope.wall && member.thread.is_none() || member.scope.takes_suspended();
            images.get_or_insert_with(Vec::new).extend(needs_waits.then_some(member.image));
        }
        images
    }

    /// Writes those files, and returns the images whose waits may no longer be wanted.
    pub fn write_due(&mut self, builder: &EventBuilder) -> Vec<u64> {
        let mut images = Vec::new();
        self.members.retain(|_, members| {
            members.retain_mut(|member| {
                if member.due == Due::Now {
                    member.write(&mut self.writer, builder);
                    images.extend(
                        (member.scope.wall && member.is_finished()).then_some(member.image),
                    );
                }
                member.is_kept || !member.is_finished()
            });
            !members.is_empty()
        });
        images
    }

    /// Gives a process's resident size to each of its open scopes.
    pub fn add_resident(&mut self, size: Resident) {
        let members = self.members.get_mut(&size.process).into_iter().flatten();
        for member in members.filter(|member| member.close_ns.is_none()) {
            member.collection.add_resident(size);
        }
    }

    /// By image, for those that have a scope which takes the samples of suspended tasks.
    pub fn interest_in_tasks(&self) -> FxHashMap<u64, Interest> {
        let mut images = FxHashMap::default();
        for member in self.all().filter(|it| it.scope.takes_suspended() && !it.is_finished()) {
            let own = if member.scope.follows_task { Interest::Close } else { Interest::Usual };
            images.entry(member.image).and_modify(|it| *it = own.max(*it)).or_insert(own);
        }
        images
    }

    pub fn is_empty(&self) -> bool {
        self.members.is_empty()
    }

    pub fn wants_waits(&self, image: u64, thread: u64, builder: &EventBuilder) -> bool {
        let process = builder.tree.process_record(image);
        let members =
            process.and_then(|process| self.members.get(&process.id)).into_iter().flatten();
        members
            .filter(|member| member.takes_waits())
            .any(|member| member.thread.is_none_or(|own| own == thread))
    }
}

impl Sink for Scopes {
    fn add_record(&mut self, record: &RecordEntry, builder: &EventBuilder) {
        let (image, time_ns) = (record.author.image, builder.origin.since(record.author.time_ns));
        let Some(process) = builder.tree.process_record(image).map(|it| it.id) else { return };
        let mut members = self.members.get_mut(&process).into_iter().flatten();
        let mut open = members.by_ref().filter(|member| member.close_ns.is_none());
        match record.body {
            Record::ScopeOpened { .. } => self.open(record, process, builder),
            Record::ScopeJoined { scope: id, thread, resident_bytes } => {
                if let Some(member) = open.find(|member| member.scope.id == id) {
                    member.image = image;
                } else if let Some(scope) = self.inheritable(id) {
                    self.join(scope, record.author, thread, resident_bytes, builder);
                }
            }
            Record::ScopeWanted { scope: id, closes } => match open.find(|it| it.scope.id == id) {
                Some(member) => {
                    if closes {
                        member.close(time_ns);
                    }
                    (member.due, member.wants_own_file) = (Due::Soon, true);
                }
                // One that was opened here has been closed already, and its file is written.
                None if self.first_id.is_some_and(|first| id >= first) => {}
                None => self.writer.report(Done::Failed { scope: id }),
            },
            Record::ScopeStopped { scope: id, writes } => match open.find(|it| it.scope.id == id) {
                Some(member) => {
                    member.close(time_ns);
                    (member.is_kept, member.wants_own_file) = (true, writes);
                    // Only the latest is kept.
                    let others = self.members.get_mut(&process).into_iter().flatten();
                    others.for_each(|other| other.is_kept &= other.scope.id == id);
                }
                None => self.writer.report(Done::Failed { scope: id }),
            },
            Record::ScopeDumped { scope: id, ticket } => {
                let (destination, style) = claim_named(record, ticket, builder);
                match members.find(|member| member.scope.id == id) {
                    Some(member) => {
                        member.dumps.push(Dump { destination, style });
                        member.due = Due::Soon;
                    }
                    None => self.writer.report(Done::Failed { scope: id }),
                }
            }
            Record::ThreadChosen { scope: id, tid, is_chosen } => {
                let member = members.find(|member| member.scope.id == id);
                if let Some(chosen) = member.and_then(|member| member.chosen_threads.as_mut()) {
                    chosen.set(tid, is_chosen, time_ns);
                }
            }
            Record::ThreadEnded { thread } => {
                let tid = builder.threads.record(thread).map(|record| record.tid);
                for member in members {
                    if member.thread == Some(thread) {
                        member.close(time_ns);
                    } else if let Some((chosen, tid)) = member.chosen_threads.as_mut().zip(tid) {
                        // Another thread may get its id.
                        chosen.set(tid, false, time_ns);
                    }
                }
            }
            Record::UnseenHeap { heap } => {
                open.for_each(|member| member.collection.push(unseen_heap(image, heap)))
            }
            Record::Exiting { .. } => open.for_each(|member| member.close(time_ns)),
            _ => {}
        }
    }

    /// Gives a sample to each scope that it lies in.
    fn add_sample(&mut self, sample: &PendingSample, builder: &mut EventBuilder) {
        if self.members.is_empty() {
            return;
        }
        let process = builder.tree.process_record(sample.image).map_or(0, |process| process.id);
        for member in self.members.get_mut(&process).into_iter().flatten() {
            member.offer(sample, builder);
            member.write_if_due(sample.time_ns, &mut self.writer, builder);
        }
    }

    fn add_free(&mut self, lifetime: Lifetime, builder: &mut EventBuilder) {
        for member in self.members.values_mut().flatten().filter(|it| it.scope.memory_interval != 0)
        {
            member.offer_free(lifetime);
            member.write_if_due(lifetime.freed_ns.unwrap_or(0), &mut self.writer, builder);
        }
    }

    /// The shortest period of those that measure wall time.
    fn wall_period_ns(&self) -> Option<u64> {
        self.all().filter(|member| member.takes_waits()).map(|member| member.scope.period_ns).min()
    }
}

/// The destination and the style that are in a record's text.
fn claim_named(record: &RecordEntry, ticket: u64, builder: &EventBuilder) -> (Claim, String) {
    let mut texts = record.text.split(|&byte| byte == 0);
    let [path, style] = [(); 2].map(|()| texts.next().unwrap_or_default());
    let pid = builder.tree.visible_pid(record.author.image);
    (claim(OsStr::from_bytes(path).as_ref(), ticket, pid), String::from_utf8_lossy(style).into())
}

/// A path is tried as the recorder sees it, and then as the process does.
fn claim(path: &Path, ticket: u64, pid: Option<u32>) -> Claim {
    let Ok(below_root) = path.strip_prefix("/") else { return Ok(None) };
    let in_its_root = || {
        Destination::claim(&Path::new(&format!("/proc/{}/root", pid?)).join(below_root), ticket)
            .ok()
    };
    Destination::claim(path, ticket)
        .ok()
        .or_else(in_its_root)
        .map(|found| Some(Arc::new(found)))
        .ok_or(())
}
