//! The stacks of running Java threads, where perf events are denied. Only the thread's registers lead to
//! those, so the agent is loaded, and takes one sample of each.

use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use rustc_hash::{FxHashMap, FxHashSet};
use softstep_spool::{Batch, End, Options, Reader, Record, RecordEntry, State};

use super::look::Seen;
use crate::machine::Machine;
use crate::sources::jvm::{self, Jvm};
use crate::spool_folder::{Owner, SpoolFolder};
use crate::sys;
use crate::time::MILLISECOND;

/// A thread that has no tick within this time is no longer running.
const PATIENCE: Duration = Duration::from_millis(250);
const SPOOL_BYTES: u64 = 4 << 20;

fn lacks_stack(seen: &Seen) -> bool {
    seen.end == End::NoRegisters
}

/// Fills in those stacks, and adds what their frames refer to. Gives a sentence for each JVM that refused.
pub fn sample_running(threads: &mut [Seen], records: &mut Vec<RecordEntry>) -> Vec<String> {
    let mut pids =
        FxHashSet::from_iter(threads.iter().filter(|it| lacks_stack(it)).map(|it| it.pid));
    pids.retain(|&pid| jvm::is_jvm(pid));
    if pids.is_empty() {
        return Vec::new();
    }
    let machine = Machine::examine(true);
    if machine.perf_refusal().is_none() {
        return Vec::new();
    }
    let failure = |pid, error: &dyn std::error::Error| {
        format!("the running threads of process {pid} have no stacks: {error}")
    };
    let folder = match open_spool(&machine) {
        Ok(folder) => folder,
        Err(error) => return pids.iter().map(|&pid| failure(pid, &error)).collect(),
    };
    let mut failures = Vec::new();
    pids.retain(|&pid| {
        let entered = Jvm::find(pid).and_then(|jvm| jvm.hand_over(&folder, pid.into()));
        entered.map_err(|error| failures.push(failure(pid, &error))).is_ok()
    });
    let wanted = threads.iter_mut().filter(|it| lacks_stack(it) && pids.contains(&it.pid));
    collect(&folder, wanted.map(|it| ((it.pid.into(), it.inner_tid), it)).collect(), records);
    folder.stop_agents();
    failures
}

fn open_spool(machine: &Machine) -> std::io::Result<SpoolFolder> {
    let folder = SpoolFolder::create(&Owner::default(), Some(SPOOL_BYTES))?;
    folder.remove();
    let control = folder.spool().control();
    machine.describe_to(control);
    control.period_ns.store(MILLISECOND, Relaxed);
    control.open(Options { outside_only: true, ..machine.options() });
    sys::lifeline::hold(&control.lifeline.0)?;
    Ok(folder)
}

/// `wanted` is by image, and by the id that each thread knows itself by.
fn collect(
    folder: &SpoolFolder,
    mut wanted: FxHashMap<(u64, u32), &mut Seen>,
    records: &mut Vec<RecordEntry>,
) {
    let (spool, start) = (folder.spool(), Instant::now());
    let (mut reader, mut batch, mut tids) =
        (Reader::new(spool, 0), Batch::default(), FxHashMap::default());
    while !wanted.is_empty() && start.elapsed() < PATIENCE {
        std::thread::sleep(Duration::from_millis(2));
        reader.read(spool, &mut batch);
        for record in &batch.records {
            match record.body {
                Record::Thread { thread, tid } => {
                    _ = tids.insert(thread, (record.author.image, tid))
                }
                Record::FullName { thread } => {
                    let seen = tids.get(&thread).and_then(|key| wanted.get_mut(key));
                    seen.into_iter().for_each(|seen| seen.name.clone_from(&record.text));
                }
                Record::Module { .. } | Record::ModuleFile { .. } | Record::Function { .. } => {
                    records.push(record.clone())
                }
                _ => {}
            }
        }
        let ticks = batch
            .samples
            .iter()
            .filter(|it| it.header.state == State::Running && !batch.stack(it).is_empty());
        for tick in ticks {
            if let Some(seen) = tids.get(&tick.header.thread).and_then(|key| wanted.remove(key)) {
                (seen.frames, seen.end) = (batch.stack(tick).to_vec(), tick.header.end);
            }
        }
    }
}
