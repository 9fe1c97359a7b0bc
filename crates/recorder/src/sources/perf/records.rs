//! The records that the kernel writes for the engine's events.

use perf_event_open_sys::bindings as perf;
use softstep_arch::perf::DWARF_ORDER;
use softstep_unwind::Registers;

use crate::procfs::Mapping;
use crate::sources::remote::Moment;

/// What a sample holds, in this order.
pub const SAMPLE_FIELDS: u32 = perf::PERF_SAMPLE_TID
    | perf::PERF_SAMPLE_TIME
    | perf::PERF_SAMPLE_ID
    | perf::PERF_SAMPLE_CALLCHAIN
    | perf::PERF_SAMPLE_REGS_USER
    | perf::PERF_SAMPLE_STACK_USER;
/// So much of a record shows its stamp, unless it is one with a long path.
pub const STAMP_BYTES: usize = 8 << 10;

/// Which task a record is from, when, and by which event.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stamp {
    pub pid: u32,
    pub tid: u32,
    pub time_ns: u64,
    pub event: u64,
}

pub enum Record<'a> {
    Sample(Sample<'a>),
    Mapped(Mapping),
    Named { tid: u32, name: &'a [u8], by_exec: bool },
    Created { pid: u32, tid: u32 },
    Exited,
    Lost { count: u64 },
}

pub struct Sample<'a> {
    pub is_in_kernel: bool,
    pub kernel_chain: Vec<u64>,
    pub user_chain: Vec<u64>,
    pub user: User,
    pub stack: &'a [u8],
}

/// The program's side of a sample.
pub enum User {
    /// The thread has none any more.
    Gone,
    OtherArchitecture,
    At(Registers),
}

struct Fields<'a>(&'a [u8]);

impl<'a> Fields<'a> {
    fn word(&mut self) -> Option<u64> {
        let word;
        (word, self.0) = self.0.split_first_chunk()?;
        Some(u64::from_ne_bytes(*word))
    }

    fn halves(&mut self) -> Option<(u32, u32)> {
        self.word().map(|word| (word as u32, (word >> 32) as u32))
    }

    fn bytes(&mut self, length: u64) -> Option<&'a [u8]> {
        self.0.split_off(..length as usize)
    }

    fn text(&self) -> Option<&'a [u8]> {
        self.0.split(|&byte| byte == 0).next()
    }

    fn stamp(&mut self) -> Option<Stamp> {
        let (pid, tid) = self.halves()?;
        Some(Stamp { pid, tid, time_ns: self.word()?, event: self.word()? })
    }
}

pub fn is_sample(record: &[u8]) -> bool {
    matches!(Fields(record).halves(), Some((perf::PERF_RECORD_SAMPLE, _)))
}

pub fn stamp(record: &[u8]) -> Option<Stamp> {
    let mut fields = Fields(record);
    match fields.halves()? {
        (perf::PERF_RECORD_SAMPLE, _) => fields.stamp(),
        _ => Fields(record.last_chunk::<24>()?).stamp(),
    }
}

pub fn parse(record: &[u8]) -> Option<Record<'_>> {
    let mut fields = Fields(record);
    let (kind, details) = fields.halves()?;
    Some(match kind {
        perf::PERF_RECORD_SAMPLE => Record::Sample(sample(fields, details)?),
        perf::PERF_RECORD_MMAP2 => {
            let [_task, start, length, offset, _device, inode, _generation, _access] =
                [(); 8].map(|()| fields.word());
            let addresses = start?..start?.checked_add(length?)?;
            Record::Mapped(Mapping::new(addresses, true, offset?, inode?, fields.text()?))
        }
        perf::PERF_RECORD_COMM => Record::Named {
            tid: fields.halves()?.1,
            name: fields.text()?,
            by_exec: details & perf::PERF_RECORD_MISC_COMM_EXEC != 0,
        },
        perf::PERF_RECORD_FORK => {
            Record::Created { pid: fields.halves()?.0, tid: fields.halves()?.0 }
        }
        perf::PERF_RECORD_EXIT => Record::Exited,
        perf::PERF_RECORD_LOST => Record::Lost { count: fields.word().and(fields.word())? },
        _ => return None,
    })
}

fn sample(mut fields: Fields<'_>, details: u32) -> Option<Sample<'_>> {
    fields.stamp()?;
    let (mut kernel_chain, mut user_chain, mut context) = (Vec::new(), Vec::new(), 0);
    for _ in 0..fields.word()? {
        match (fields.word()?, context) {
            (entry @ perf::PERF_CONTEXT_MAX.., _) => context = entry,
            (address, perf::PERF_CONTEXT_KERNEL) => kernel_chain.push(address),
            (address, perf::PERF_CONTEXT_USER) => user_chain.push(address),
            _ => {}
        }
    }
    let user = match fields.word()? as u32 {
        perf::PERF_SAMPLE_REGS_ABI_NONE => User::Gone,
        width => {
            let values = fields.bytes(8 * DWARF_ORDER.len() as u64)?.as_chunks().0;
            let registers = Registers::all(DWARF_ORDER.map(|at| u64::from_ne_bytes(values[at])));
            let is_native = width == perf::PERF_SAMPLE_REGS_ABI_64;
            if is_native { User::At(registers) } else { User::OtherArchitecture }
        }
    };
    let room = fields.word()?;
    let stack = fields.bytes(room)?;
    let stack = if room == 0 { stack } else { stack.get(..fields.word()? as usize)? };
    let is_in_kernel =
        details & perf::PERF_RECORD_MISC_CPUMODE_MASK == perf::PERF_RECORD_MISC_KERNEL;
    Some(Sample { is_in_kernel, kernel_chain, user_chain, user, stack })
}

/// The process and the moment of a sample of a 64-bit program, from a few of its words.
pub fn moment(word: &dyn Fn(usize) -> u64, words: usize) -> Option<(u32, Moment)> {
    const CHAIN_LENGTH: usize = 4;
    let width = (CHAIN_LENGTH + 1).checked_add(word(CHAIN_LENGTH) as usize)?;
    let is_native = word(0) as u32 == perf::PERF_RECORD_SAMPLE
        && width < words
        && word(width) as u32 == perf::PERF_SAMPLE_REGS_ABI_64;
    let moment = is_native.then(|| Moment {
        tid: (word(1) >> 32) as u32,
        time_ns: word(2),
        registers: Registers::all(DWARF_ORDER.map(|place| word(width + 1 + place))),
        stack_bytes: word(words - 1).min(8 * words as u64),
    })?;
    Some((word(1) as u32, moment))
}
