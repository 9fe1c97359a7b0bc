//! The perf events. A task gets one for each CPU, which all that it creates inherits, and every
//! event of a CPU writes to that CPU's ring.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::fs::File;
use std::io::{self, Read};
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use perf_event_open_sys::bindings::{self as perf, perf_event_attr};
use rustc_hash::FxHashMap;
use softstep_arch::perf::SAMPLE_REGISTERS;
use softstep_symbols::Kernel;

use super::records::{self, SAMPLE_FIELDS, STAMP_BYTES, Stamp};
use crate::machine::kernel_version;
use crate::procfs;
use crate::sys::perf::{Preview, Ring, open, redirect};
use crate::time::MILLISECOND;

const LARGEST_RING: usize = 8 << 20;
const SMALLEST_RING: usize = 32 << 10;
/// Rings are locked in memory, so on a machine with many CPUs each is smaller.
const ALL_RINGS: usize = 64 << 20;
/// The most of a stack that a record can hold, and the least that is worth having.
const LARGEST_COPY: usize = 0xfff8;
const SMALLEST_COPY: usize = 8 << 10;
/// Few stacks are deeper than this.
const AMPLE_COPY: usize = 32 << 10;
/// The time that a ring holds before copies grow at all, and before they grow beyond ample. A CPU quota,
/// on a container or on a virtual machine, can keep the recorder away for its period of 100 ms.
const SHORT_RING_NS: u64 = 32 * MILLISECOND;
const LONG_RING_NS: u64 = 128 * MILLISECOND;
const LONGEST_PAUSE_NS: u64 = 10 * MILLISECOND;

/// Names the events that were opened on one task, together with those that its descendants have
/// inherited.
pub type AttachId = u32;

pub struct PerfEvents {
    cpus: Vec<u32>,
    /// The events that the rings belong to, which never fire.
    pub owners: Arc<[File]>,
    rings: Vec<Ring>,
    settings: perf_event_attr,
    attachments: FxHashMap<AttachId, Vec<File>>,
    /// By the id of an event.
    attach_id_of: FxHashMap<u64, AttachId>,
    last_attach_id: AttachId,
    /// What the kernel has counted as lost by the events that are closed.
    lost_by_closed: u64,
    pub sees_kernel_time: bool,
    pub kernel: Option<Kernel>,
    /// How long the rings may safely be left alone.
    pub pause: Duration,
}

fn software_event(counter: u32) -> perf_event_attr {
    let mut settings = perf_event_attr {
        type_: perf::PERF_TYPE_SOFTWARE,
        config: counter.into(),
        clockid: libc::CLOCK_MONOTONIC,
        ..Default::default()
    };
    settings.set_use_clockid(1);
    settings.set_exclude_kernel(1);
    settings.set_exclude_hv(1);
    settings
}

/// Whether this user's events may count time in the kernel.
pub fn sees_kernel_time() -> bool {
    static SEES: LazyLock<bool> = LazyLock::new(|| {
        let mut idle = software_event(perf::PERF_COUNT_SW_DUMMY);
        idle.set_disabled(1);
        idle.set_exclude_kernel(0);
        let cpu = procfs::cpus().ok().and_then(|cpus| cpus.first().copied());
        cpu.is_some_and(|cpu| open(idle, std::process::id(), cpu).is_ok())
    });
    *SEES
}

/// The largest rings that this user may lock, and the size of each.
fn map_rings(owners: &[File]) -> io::Result<(Vec<Ring>, usize)> {
    let mut bytes = (1 << (ALL_RINGS / owners.len().max(1)).ilog2()).min(LARGEST_RING);
    loop {
        match owners.iter().map(|owner| Ring::map(owner, bytes)).collect() {
            Ok(rings) => return Ok((rings, bytes)),
            Err(_) if bytes > SMALLEST_RING => bytes /= 2,
            Err(_) => {
                let why = "no memory may be locked for perf events; raise `ulimit -l`";
                return Err(io::Error::other(why));
            }
        }
    }
}

/// How much of its stack a sample holds. It takes that room in the ring even if the stack is smaller.
fn copy_bytes(ring_bytes: usize, period_ns: u64) -> usize {
    let to_hold = |ring_ns: u64| ring_bytes / (ring_ns / period_ns).max(4) as usize / 8 * 8;
    let ample = to_hold(SHORT_RING_NS).min(AMPLE_COPY);
    to_hold(LONG_RING_NS).max(ample).clamp(SMALLEST_COPY, LARGEST_COPY)
}

impl PerfEvents {
    pub fn new(period_ns: u64, follows_children: bool) -> io::Result<Self> {
        let (cpus, own) = (procfs::cpus()?, std::process::id());
        let mut idle = software_event(perf::PERF_COUNT_SW_DUMMY);
        idle.set_disabled(1);
        let owners = cpus.iter().map(|&cpu| open(idle, own, cpu));
        let owners: Arc<[File]> = owners.collect::<io::Result<_>>()?;
        let (rings, ring_bytes) = map_rings(&owners)?;
        let sees_kernel_time = sees_kernel_time();
        let kernel = sees_kernel_time.then(Kernel::find).flatten();

        let copy_bytes = copy_bytes(ring_bytes, period_ns);
        let mut settings = software_event(perf::PERF_COUNT_SW_TASK_CLOCK);
        settings.sample_period = period_ns;
        settings.sample_type = SAMPLE_FIELDS.into();
        settings.sample_regs_user = SAMPLE_REGISTERS;
        settings.sample_stack_user = copy_bytes as u32;
        settings.wakeup_events = 1;
        settings.set_exclude_kernel((!sees_kernel_time).into());
        settings.set_exclude_callchain_kernel(kernel.is_none().into());
        settings.set_inherit(1);
        settings.set_inherit_thread((!follows_children && kernel_version() >= (5, 13)).into());
        settings.set_sample_id_all(1);
        settings.set_task(1);
        settings.set_comm(1);
        settings.set_comm_exec(1);
        settings.set_mmap(1);
        settings.set_mmap2(1);
        if kernel_version() >= (6, 0) {
            settings.read_format = perf::PERF_FORMAT_LOST.into();
        }
        let ring_ns = (ring_bytes / copy_bytes) as u64 * period_ns;
        Ok(Self {
            cpus,
            owners,
            rings,
            settings,
            attachments: FxHashMap::default(),
            attach_id_of: FxHashMap::default(),
            last_attach_id: 0,
            lost_by_closed: 0,
            sees_kernel_time,
            kernel,
            pause: Duration::from_nanos((ring_ns / 4).min(LONGEST_PAUSE_NS)),
        })
    }

    /// Each CPU, in the order of [`Self::owners`], with a view of its ring.
    pub fn previews(&self) -> impl Iterator<Item = (u32, Preview)> {
        self.cpus.iter().copied().zip(self.rings.iter().map(Ring::preview))
    }

    pub fn is_idle(&self) -> bool {
        self.attachments.is_empty()
    }

    /// Starts sampling one task.
    pub fn attach(&mut self, tid: u32) -> io::Result<AttachId> {
        let events = self.cpus.iter().zip(self.owners.iter()).map(|(&cpu, owner)| {
            let event = open(self.settings, tid, cpu)?;
            Ok((redirect(&event, owner)?, event))
        });
        let (ids, events): (Vec<u64>, Vec<File>) = events.collect::<io::Result<_>>()?;
        self.last_attach_id = self.last_attach_id.wrapping_add(1);
        self.attach_id_of.extend(ids.into_iter().map(|id| (id, self.last_attach_id)));
        self.attachments.insert(self.last_attach_id, events);
        Ok(self.last_attach_id)
    }

    /// Closes the events of every attach that is not kept.
    pub fn retain(&mut self, is_wanted: impl Fn(AttachId) -> bool) {
        let closed = self.attachments.extract_if(|&attach_id, _| !is_wanted(attach_id));
        self.lost_by_closed +=
            closed.flat_map(|(_, events)| events).map(|it| lost(&it)).sum::<u64>();
        self.attach_id_of.retain(|_, attach_id| is_wanted(*attach_id));
    }

    /// Closes all events, and says how many records the kernel has ever found no room for. It
    /// tells a ring of a loss only when it next has something to write there.
    pub fn close(&mut self) -> u64 {
        self.retain(|_| false);
        self.lost_by_closed
    }

    /// Takes out each record that was written by this time, in the order of their times. Stops
    /// at a sample unless it `is_ready`, by its ring and its time.
    pub fn drain(
        &mut self,
        until_ns: u64,
        is_ready: impl Fn(usize, u64) -> bool,
        mut take: impl FnMut(Stamp, Option<AttachId>, &[u8]),
    ) {
        let due = |index: usize, ring: &mut Ring| {
            let time_ns = records::stamp(ring.first(STAMP_BYTES)?).map_or(0, |stamp| stamp.time_ns);
            (time_ns <= until_ns).then_some(Reverse((time_ns, index)))
        };
        let rings = self.rings.iter_mut().enumerate();
        let mut queue = BinaryHeap::from_iter(rings.filter_map(|(index, ring)| due(index, ring)));
        while let Some(Reverse((time_ns, index))) = queue.pop() {
            let ring = &mut self.rings[index];
            let record = ring.first(usize::MAX).unwrap_or_default();
            if records::is_sample(record) && !is_ready(index, time_ns) {
                return;
            }
            if let Some(stamp) = records::stamp(record) {
                take(stamp, self.attach_id_of.get(&stamp.event).copied(), record);
            }
            let length = record.len();
            ring.pop(length);
            queue.extend(due(index, ring));
        }
    }
}

fn lost(mut event: &File) -> u64 {
    let mut count_and_lost = [[0; 8]; 2];
    let _ = event.read(count_and_lost.as_flattened_mut());
    u64::from_ne_bytes(count_and_lost[1])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_ring_outlasts_a_cpu_quota_where_copies_can_stay_ample() {
        let copy_kib = |ring_kib: usize, period_ms| {
            copy_bytes(ring_kib << 10, period_ms * MILLISECOND).div_ceil(1 << 10)
        };
        let rings_kib = [128, 512, 1024, 2048, 4096, 8192];
        assert_eq!(rings_kib.map(|ring_kib| copy_kib(ring_kib, 1)), [8, 16, 32, 32, 32, 64]);
        assert_eq!(rings_kib.map(|ring_kib| copy_kib(ring_kib, 10)), [32, 43, 64, 64, 64, 64]);
    }
}
