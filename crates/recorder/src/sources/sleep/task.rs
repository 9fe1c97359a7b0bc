//! What `/proc` says about one thread. Reading it wakes nobody.

use std::cell::OnceCell;
use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

use super::call::Call;
use crate::procfs;
use crate::time::SECOND;

/// The scheduler's account of a thread. It stands still while the thread sleeps.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct SchedStat {
    /// This lags by up to a tick while it runs.
    pub run_ns: u64,
    /// This grows only when a wait for a CPU ends.
    pub queued_ns: u64,
    /// How often it has been given a CPU.
    pub turns: u64,
}

/// What a thread is doing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Activity {
    /// It is on a CPU, or waiting for one.
    Running,
    Asleep {
        call: Call,
        pc: u64,
        sp: u64,
    },
    /// It is asleep, and the recorder may not know where.
    AsleepUnreadable,
    Ended,
}

/// A file that is kept open, where descriptors allow: opening costs several times as much as reading.
struct Kept {
    path: String,
    file: Option<File>,
}

impl Kept {
    fn new(path: String) -> Self {
        const RESERVED_DIVISOR: u64 = 2;
        let limit = rustix::process::getrlimit(rustix::process::Resource::Nofile)
            .current
            .unwrap_or(u64::MAX);
        let file = File::open(&path).ok();
        Self {
            path,
            file: file.filter(|file| {
                (std::os::fd::AsRawFd::as_raw_fd(file) as u64) < limit / RESERVED_DIVISOR
            }),
        }
    }

    fn read_bytes<'a>(&self, buffer: &'a mut [u8]) -> io::Result<&'a [u8]> {
        let length = match &self.file {
            Some(file) => file.read_at(buffer, 0),
            None => File::open(&self.path)?.read_at(buffer, 0),
        }?;
        Ok(&buffer[..length])
    }

    fn read<'a>(&self, buffer: &'a mut [u8]) -> io::Result<&'a str> {
        str::from_utf8(self.read_bytes(buffer)?).map_err(io::Error::other)
    }
}

pub struct Task {
    /// Under `/proc`.
    folder: String,
    schedstat: Kept,
    /// These are opened when they are first needed.
    syscall: OnceCell<Kept>,
    stat: OnceCell<Kept>,
    status: OnceCell<Kept>,
    sched: OnceCell<Kept>,
}

impl Task {
    pub fn new(pid: u32, tid: u32) -> Self {
        let folder = format!("{pid}/task/{tid}");
        let (syscall, stat, status, sched) = Default::default();
        Self {
            schedstat: Kept::new(format!("/proc/{folder}/schedstat")),
            syscall,
            stat,
            status,
            sched,
            folder,
        }
    }

    fn kept<'a>(&self, file: &'a OnceCell<Kept>, name: &str) -> &'a Kept {
        file.get_or_init(|| Kept::new(format!("/proc/{}/{name}", self.folder)))
    }

    /// The CPU that it is on or waits for, or `None` if it is asleep or has gone.
    pub fn cpu_if_runnable(&self) -> Option<usize> {
        let mut buffer = [0; 1024];
        let stat = self.kept(&self.stat, "stat").read_bytes(&mut buffer).ok()?;
        procfs::scheduling(stat).filter(|&(is_runnable, _)| is_runnable).map(|(_, cpu)| cpu)
    }

    /// `None` once the thread has gone.
    pub fn reading(&self) -> Option<SchedStat> {
        let mut buffer = [0; 96];
        let mut numbers = self
            .schedstat
            .read(&mut buffer)
            .unwrap_or("")
            .split_whitespace()
            .map_while(|word| word.parse().ok());
        match [numbers.next(), numbers.next(), numbers.next()] {
            [Some(run_ns), Some(queued_ns), Some(turns @ 1..)] => {
                Some(SchedStat { run_ns, queued_ns, turns })
            }
            _ => self.coarse_reading(),
        }
    }

    /// For a kernel that keeps no such account. Time in the queue is then unknown.
    fn coarse_reading(&self) -> Option<SchedStat> {
        let fields = procfs::stat_fields(&self.folder)?;
        let ticks: u64 = fields.get(11..13)?.iter().flat_map(|field| field.parse::<u64>()).sum();
        let preemptions = self.status_number("nonvoluntary_ctxt_switches");
        Some(SchedStat {
            run_ns: ticks * (SECOND / rustix::param::clock_ticks_per_second()),
            queued_ns: 0,
            turns: self.sleep_count().unwrap_or(0) + preemptions.unwrap_or(0),
        })
    }

    /// How often it has gone to sleep.
    pub fn sleep_count(&self) -> Option<u64> {
        self.status_number("voluntary_ctxt_switches")
    }

    /// When it last ran, by a clock that only the threads of its CPU share. Some kernels before 6.15 do not say.
    pub fn last_run_ns(&self) -> Option<u64> {
        let mut buffer = [0; 256];
        let text =
            String::from_utf8_lossy(self.kept(&self.sched, "sched").read_bytes(&mut buffer).ok()?);
        let (_, value) = text.split_once("\nse.exec_start")?.1.lines().next()?.split_once(':')?;
        // It is in milliseconds, with six decimals.
        value.trim().replace('.', "").parse().ok()
    }

    fn status_number(&self, key: &str) -> Option<u64> {
        let mut buffer = [0; 8192];
        let status = self.kept(&self.status, "status").read_bytes(&mut buffer).ok()?;
        procfs::value_in(&String::from_utf8_lossy(status), key)?.parse().ok()
    }

    /// Its time in the kernel, to a hundredth of a second.
    pub fn kernel_ns(&self) -> Option<u64> {
        procfs::cpu_times(&self.folder).map(|times| times.kernel_ns)
    }

    pub fn activity(&self) -> Activity {
        let mut buffer = [0; 256];
        let Ok(line) = self.kept(&self.syscall, "syscall").read(&mut buffer) else {
            return self.activity_by_state();
        };
        let mut words = line.split_whitespace();
        let number = words.next().and_then(|word| word.parse().ok());
        let mut numbers = words.map(|word| u64::from_str_radix(word.strip_prefix("0x")?, 16).ok());
        let mut address = || numbers.next_back()?;
        match (address(), address()) {
            (Some(_), Some(0)) => Activity::Ended,
            (Some(pc), Some(sp)) => {
                let arguments = std::array::from_fn(|_| numbers.next().flatten().unwrap_or(0));
                Activity::Asleep { call: Call { number, arguments }, pc, sp }
            }
            _ => Activity::Running,
        }
    }

    fn activity_by_state(&self) -> Activity {
        match procfs::stat_fields(&self.folder)
            .as_ref()
            .and_then(|fields| fields.first())
            .map(String::as_str)
        {
            Some("R") => Activity::Running,
            None | Some("Z" | "X") => Activity::Ended,
            Some(_) => Activity::AsleepUnreadable,
        }
    }

    pub fn name(&self) -> Vec<u8> {
        procfs::thread_name(&self.folder)
    }
}
