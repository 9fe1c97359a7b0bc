//! What a sleeper's system call and its arguments say about its wait.

use std::fs::File;
use std::io::Read;

use rustix::time::{ClockId, clock_gettime};
use softstep_elf::{Fields, Memory};
use softstep_profile::file::event::ObjectKind;
use softstep_spool::Action;

use crate::events::Object;
use crate::time::{MILLISECOND, SECOND, monotonic_ns, nanoseconds};

/// Of a longer list of descriptors, only so many are looked at.
const MAX_DESCRIPTORS: usize = 256;

/// The system call that a thread sleeps in.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Call {
    /// `None` if it sleeps outside any, as in a page fault.
    pub number: Option<u16>,
    pub arguments: [u64; 6],
}

/// What a call waits for, besides its deadline.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Awaited {
    Futex(Futex),
    Descriptors(Descriptors),
    /// The end of a child; of the one with this id, if the call names one.
    Child(Option<u32>),
    Signal,
    /// Nothing but the deadline.
    Time,
    Unknown,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Futex {
    pub address: u64,
    /// Without its flags.
    pub operation: i32,
    /// What the word held when the thread fell asleep.
    pub expected: u32,
    pub is_shared: bool,
}

/// The descriptors that a call waits on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Descriptors {
    /// With what the other end must do. [`Action::Close`] stands for giving up a lock on the file.
    One(u32, Action),
    Poll {
        array: u64,
        count: u64,
    },
    Select {
        count: u64,
        reads: u64,
        writes: u64,
    },
    Epoll(u32),
}

/// When a call gives up.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Deadline {
    Never,
    /// This long after it began.
    After(u64),
    /// At this time on `CLOCK_MONOTONIC`.
    At(u64),
}

impl Call {
    fn name(&self) -> &'static str {
        self.number.and_then(|it| softstep_arch::system_call::name(it.into())).unwrap_or_default()
    }

    /// The word that it waits on, if the call is `futex`.
    pub fn futex(&self) -> Option<u64> {
        (self.number == Some(libc::SYS_futex as u16)).then_some(self.arguments[0])
    }

    pub fn awaited(&self) -> Awaited {
        let [a, b, c, ..] = self.arguments;
        let one = |action| Awaited::Descriptors(Descriptors::One(a as u32, action));
        match self.name() {
            "futex" => Awaited::Futex(Futex {
                address: a,
                operation: b as i32 & libc::FUTEX_CMD_MASK,
                expected: c as u32,
                is_shared: b as i32 & libc::FUTEX_PRIVATE_FLAG == 0,
            }),
            "read" | "readv" | "pread64" | "preadv" | "preadv2" | "recvfrom" | "recvmsg"
            | "recvmmsg" | "accept" | "accept4" | "connect" | "getdents64" => one(Action::Write),
            "write" | "writev" | "pwrite64" | "pwritev" | "pwritev2" | "sendto" | "sendmsg"
            | "sendmmsg" | "sendfile" | "fsync" | "fdatasync" | "ftruncate" | "fallocate" => {
                one(Action::Read)
            }
            "flock" => one(Action::Close),
            "fcntl" if matches!(b as i32, libc::F_SETLKW | libc::F_OFD_SETLKW) => {
                one(Action::Close)
            }
            "poll" | "ppoll" if b as u32 == 0 => Awaited::Time,
            "poll" | "ppoll" => {
                Awaited::Descriptors(Descriptors::Poll { array: a, count: b as u32 as u64 })
            }
            "select" | "pselect6" if a as u32 == 0 => Awaited::Time,
            "select" | "pselect6" => Awaited::Descriptors(Descriptors::Select {
                count: a as u32 as u64,
                reads: b,
                writes: c,
            }),
            "epoll_wait" | "epoll_pwait" | "epoll_pwait2" => {
                Awaited::Descriptors(Descriptors::Epoll(a as u32))
            }
            "wait4" => Awaited::Child(u32::try_from(a as i32).ok().filter(|&pid| pid != 0)),
            "waitid" => Awaited::Child((a as u32 == libc::P_PID).then_some(b as u32)),
            "pause" | "rt_sigsuspend" | "rt_sigtimedwait" => Awaited::Signal,
            "nanosleep" | "clock_nanosleep" => Awaited::Time,
            _ => Awaited::Unknown,
        }
    }

    /// The address of its time limit, if it has one in memory.
    pub fn time_limit_address(&self) -> u64 {
        let [a, _, c, d, e, _] = self.arguments;
        match self.name() {
            "nanosleep" => a,
            "clock_nanosleep" | "ppoll" | "rt_sigtimedwait" => c,
            "futex" | "epoll_pwait2" => d,
            "select" | "pselect6" => e,
            _ => 0,
        }
    }

    pub fn deadline(&self, memory: &impl Memory) -> Deadline {
        let ([a, b, c, d, ..], address) = (self.arguments, self.time_limit_address());
        let read = |unit_ns: u64| {
            let seconds = memory.word(Some(address).filter(|&address| address != 0)?)?;
            seconds.checked_mul(SECOND)?.checked_add(memory.at(address, 8)?.checked_mul(unit_ns)?)
        };
        let after_ms =
            |ms: u64| Some(Deadline::After(u64::try_from(ms as i32).ok()? * MILLISECOND));
        let at = |is_real_time: bool| {
            let ahead =
                || nanoseconds(clock_gettime(ClockId::Realtime)).saturating_sub(monotonic_ns());
            Some(Deadline::At(read(1)?.saturating_sub(if is_real_time { ahead() } else { 0 })))
        };
        let deadline = match self.name() {
            "futex" if b as i32 & libc::FUTEX_CMD_MASK != libc::FUTEX_WAIT => {
                at(b as i32 & libc::FUTEX_CLOCK_REALTIME != 0)
            }
            "clock_nanosleep" if b as i32 & libc::TIMER_ABSTIME != 0 => {
                at(a as i32 == libc::CLOCK_REALTIME)
            }
            "poll" => after_ms(c),
            "epoll_wait" | "epoll_pwait" => after_ms(d),
            "select" => read(1000).map(Deadline::After),
            _ => read(1).map(Deadline::After),
        };
        deadline.unwrap_or(Deadline::Never)
    }
}

impl Awaited {
    /// What it is, if the call alone says.
    pub fn plain_object(self) -> Option<Object> {
        let kind = match self {
            Self::Child(_) => ObjectKind::Child,
            Self::Signal => ObjectKind::Signal,
            Self::Time => ObjectKind::Timer,
            Self::Futex(_) | Self::Descriptors(_) | Self::Unknown => return None,
        };
        Some(Object::named(kind, None))
    }
}

impl Descriptors {
    /// Each descriptor, with what its other end must do to end the wait.
    pub fn list(self, pid: u32, memory: &impl Memory) -> Vec<(u32, Action)> {
        // An event loop often asks for room to write that it does not need.
        let action = |events: u64| match events as i16 & (libc::POLLIN | libc::POLLOUT) {
            libc::POLLOUT => Action::Read,
            _ => Action::Write,
        };
        match self {
            Self::One(descriptor, action) => vec![(descriptor, action)],
            Self::Poll { array, count } => {
                let entries =
                    (0..count).take(MAX_DESCRIPTORS).map_while(|index| memory.at(array, 8 * index));
                let entries = entries.filter(|&entry| entry as i32 >= 0);
                entries.map(|entry| (entry as u32, action(entry >> 32))).collect()
            }
            Self::Select { count, reads, writes } => {
                let members = move |(set, action): (u64, Action)| {
                    let starts =
                        (0..count.min(1 << 16) as u32).step_by(64).filter(move |_| set != 0);
                    starts.flat_map(move |start| {
                        let word = memory.at(set, (start / 8).into()).unwrap_or(0);
                        let bits = (0..64).filter(move |bit| word >> bit & 1 == 1);
                        bits.map(move |bit| (start + bit, action))
                            .filter(move |it| u64::from(it.0) < count)
                    })
                };
                let sets = [(reads, Action::Write), (writes, Action::Read)];
                sets.into_iter().flat_map(members).take(MAX_DESCRIPTORS).collect()
            }
            Self::Epoll(descriptor) => {
                const LINE_BYTES: usize = 80;
                let mut text = String::with_capacity(4096);
                let file = File::open(format!("/proc/{pid}/fdinfo/{descriptor}"));
                let _ = file.and_then(|it| {
                    it.take((MAX_DESCRIPTORS * LINE_BYTES) as u64).read_to_string(&mut text)
                });
                let entry = |line: &str| {
                    let mut words = line.strip_prefix("tfd:")?.split_whitespace();
                    Some((
                        words.next()?.parse().ok()?,
                        action(u64::from_str_radix(words.nth(1)?, 16).ok()?),
                    ))
                };
                text.lines().filter_map(entry).collect()
            }
        }
    }
}
