//! Who was in the tree, how each ended, and whose counts are missing.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use rustc_hash::{FxHashMap, FxHashSet};
use softstep_profile::file::event::{Ending, Event, Image, Process, Unfollowed};
use softstep_spool::{Control, Record, RecordEntry};

use super::Collected;
use super::ledger::Balance;
use crate::command::Ended;
use crate::events::Tree;
use crate::procfs;
use crate::time::Origin;

const EXAMPLES: usize = 3;
const RAW_CLONE: &str = "it was made by a raw clone system call; make it with fork";
const STATIC: &str = "it is statically linked, so softstep cannot enter it; link it dynamically, or \
                      give the .profraw files that it writes at a normal exit to `llvm-profdata merge`";
const KEEPER_KILLED: &str = "its helper task, softstep-keeper, was killed too or left when the \
                             process gave up rights, or a library was unloaded unseen; kill \
                             processes by their id or group, or let them exit";
const NO_KEEPER: &str = "it was killed or still runs, and a PID namespace, a sandbox or a limit \
                         on tasks left it with no helper task; let it exit, or lift that";

/// What became of an instrumented program in one process.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fate {
    /// It exited with this status.
    Exited(u8),
    /// This signal killed it.
    Killed(u8),
    /// It was killed or crashed as an orphan, and the kernel did not tell how.
    Abrupt,
    /// It went on to run another program.
    Replaced,
    /// Its counts are those so far.
    Running,
}

impl fmt::Display for Fate {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Exited(status) => write!(out, "exited with status {status}"),
            Self::Killed(signal) => write!(out, "killed by signal {signal}"),
            Self::Abrupt => write!(out, "killed or crashed"),
            Self::Replaced => write!(out, "ran another program"),
            Self::Running => write!(out, "still running"),
        }
    }
}

pub struct Census {
    pub tree: Tree,
    origin: Origin,
    events: Vec<Event>,
    entered: FxHashSet<u64>,
    /// By parent image and process id: whether a child that the agent was not told of shares its
    /// parent's counters.
    strangers: FxHashMap<(u64, u32), bool>,
}

/// Programs, by what is to be said of them.
#[derive(Default)]
struct Complaints<'a>(BTreeMap<(&'static str, &'static str), Vec<&'a Image>>);

impl<'a> Complaints<'a> {
    fn add(&mut self, image: &'a Image, what: &'static str, why: &'static str) {
        self.0.entry((what, why)).or_default().push(image);
    }

    fn sentences(&self) -> impl Iterator<Item = String> {
        self.0.iter().map(|((what, why), images)| {
            let names =
                images.iter().map(|image| image.command.first().map_or("?", String::as_str));
            let names = Vec::from_iter(BTreeSet::from_iter(names).into_iter().take(EXAMPLES));
            let noun = if images.len() == 1 { "process" } else { "processes" };
            format!("{what} {} {noun} ({}): {why}", images.len(), names.join(", "))
        })
    }
}

impl Census {
    pub fn new(origin: Origin) -> Self {
        let (entered, strangers) = Default::default();
        Self { tree: Tree::new(origin), origin, events: Vec::new(), entered, strangers }
    }

    pub fn add(&mut self, record: &RecordEntry, control: &Control) {
        let image = record.author.image;
        match record.body {
            // Every image declines to be sampled.
            Record::Declined { .. } | Record::Piece { .. } => return,
            Record::Entered { .. } => _ = self.entered.insert(image),
            Record::UnknownChild { pid, shares_memory } => {
                self.strangers.insert((image, pid), shares_memory);
            }
            _ => {}
        }
        self.tree.add(record, control, &mut self.events);
    }

    pub fn reap_first(&mut self, time_ns: u64, Ended { status, usage }: Ended) {
        self.tree.reap_first(time_ns, status, usage, &mut self.events);
    }

    /// `dropped` records never reached the recorder whole.
    pub fn conclude(mut self, balance: Balance, dropped: u64) -> Collected {
        let running = BTreeSet::from_iter(self.tree.running().map(str::to_owned));
        self.tree.poll(self.origin.elapsed_ns());
        self.tree.settle_launches(u64::MAX, &mut self.events);
        self.tree.emit_exits(u64::MAX, &mut self.events);
        let (mut processes, mut images) = (FxHashMap::<u64, &Process>::default(), BTreeMap::new());
        let mut last_images = FxHashMap::default();
        for event in &self.events {
            match event {
                Event::Process(process) => _ = processes.insert(process.id, process),
                Event::Image(image) => {
                    images.insert(image.id, image);
                    last_images.insert(image.process, image.id);
                }
                _ => {}
            }
        }
        let counting = balance.instrumented.iter().filter_map(|id| images.get(id));
        let counting = FxHashSet::from_iter(counting.map(|image| image.process));
        let stranger_pids = FxHashSet::from_iter(self.strangers.keys().map(|&(_, pid)| pid));

        let is_running = |process: &Process| match process.namespace {
            0 => procfs::is_running(process.pid, self.origin.since_boot(process.start_ns)),
            _ => false,
        };

        let (mut fates, mut complaints) = (BTreeMap::new(), Complaints::default());
        let not_saved = "counts were not saved from";
        for (id, &image) in &images {
            let Some(process) = processes.get(&image.process) else { continue };
            if balance.lost.contains(id) {
                let why = if balance.kept.contains(id) { KEEPER_KILLED } else { NO_KEEPER };
                complaints.add(image, not_saved, why);
            } else if image.forked && !self.entered.contains(id) {
                let has_counters = process.parent.is_some_and(|parent| counting.contains(&parent));
                if has_counters && !stranger_pids.contains(&process.pid) {
                    complaints.add(image, not_saved, RAW_CLONE);
                }
            } else if let Some(reason) = image.unfollowed.filter(|&it| it != Unfollowed::RawClone) {
                let why = if reason == Unfollowed::Static { STATIC } else { reason.sentence() };
                complaints.add(image, "counts, if there were any, were not saved from", why);
            }
            if balance.saved.contains(id) {
                let fate = match process.ending {
                    _ if last_images[&process.id] != *id => Fate::Replaced,
                    Some(Ending::Exited(status)) => Fate::Exited(status),
                    Some(Ending::Killed(signal)) => Fate::Killed(signal),
                    None if is_running(process) => Fate::Running,
                    None => Fate::Abrupt,
                };
                *fates.entry(fate).or_default() += 1;
            }
        }
        for (&(parent, _), &shares_memory) in &self.strangers {
            if let Some(image) = images.get(&parent)
                && !shares_memory
                && balance.instrumented.contains(&parent)
            {
                complaints.add(image, not_saved, RAW_CLONE);
            }
        }

        let contributors = balance.saved.iter().filter_map(|id| Some(images.get(id)?.process));
        let processes = FxHashSet::from_iter(contributors).len();
        let Balance { counts, mut warnings, .. } = balance;
        warnings.extend(complaints.sentences());
        warnings.extend(general_warnings(&running, counts.clashes(), dropped));
        Collected { counts, processes, fates: fates.into_iter().collect(), warnings }
    }
}

fn general_warnings(running: &BTreeSet<String>, clashes: usize, dropped: u64) -> Vec<String> {
    let names = Vec::from_iter(running.iter().take(EXAMPLES).map(String::as_str)).join(", ");
    let warnings = [
        (!running.is_empty()).then(|| {
            format!(
                "some descendants ({names}) run on after the command, and only their counts so far \
                 were saved; --wait-all waits for them"
            )
        }),
        (clashes > 0).then(|| {
            format!(
                "{clashes} functions were left out, because others have the same name and hash but \
                 not the same counters; build everything with one compiler and the same flags"
            )
        }),
        (dropped > 0).then(|| {
            format!("{dropped} of the agents' records were lost, so processes may be missing")
        }),
    ];
    warnings.into_iter().flatten().collect()
}
