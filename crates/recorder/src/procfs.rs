//! What `/proc` says about other processes.

use std::ffi::OsStr;
use std::fs;
use std::io::Read;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

use rustc_hash::FxHashMap;

use crate::time::SECOND;

/// The path that the kernel gives for the vDSO.
pub const VDSO: &str = "[vdso]";

/// The inode of this process's PID namespace; or where that cannot be read, a number that no
/// namespace has.
pub fn own_namespace() -> u64 {
    fs::metadata("/proc/self/ns/pid").map_or(1, |namespace| namespace.ino())
}

/// A number under `/proc/sys`.
pub fn setting(name: &str) -> Option<i64> {
    fs::read_to_string(format!("/proc/sys/{name}")).ok()?.trim().parse().ok()
}

/// The value of one line of a task's `status`.
pub fn status_line(task: &str, key: &str) -> Option<String> {
    let status = fs::read(format!("/proc/{task}/status")).ok()?;
    value_in(&String::from_utf8_lossy(&status), key).map(str::to_owned)
}

pub fn value_in<'a>(status: &'a str, key: &str) -> Option<&'a str> {
    status.lines().find_map(|line| line.strip_prefix(key)?.strip_prefix(':')).map(str::trim)
}

/// How much of a process's memory is in RAM.
#[derive(Clone, Copy)]
pub struct ResidentSize {
    pub bytes: u64,
    /// The most since its last `fork` or `exec`. gVisor does not say.
    pub peak_bytes: Option<u64>,
}

pub fn resident_size(pid: u32) -> Option<ResidentSize> {
    let through = |tid: u32| {
        // The file claims to be empty, so without this room it would be read in many small pieces.
        let mut status = Vec::with_capacity(4096);
        fs::File::open(format!("/proc/{tid}/status")).ok()?.read_to_end(&mut status).ok()?;
        let status = String::from_utf8_lossy(&status);
        let bytes = |key| {
            value_in(&status, key)?.strip_suffix(" kB")?.parse::<u64>().ok()?.checked_mul(1024)
        };
        Some(ResidentSize {
            bytes: bytes("VmRSS").filter(|&it| it > 0)?,
            peak_bytes: bytes("VmHWM"),
        })
    };
    through(pid).or_else(|| through(living_thread(pid)))
}

pub fn effective_user(pid: u32) -> Option<u32> {
    status_line(&pid.to_string(), "Uid")?.split_whitespace().nth(1)?.parse().ok()
}

/// The fields of a task's `stat` that follow its name.
pub fn stat_fields(task: &str) -> Option<Vec<String>> {
    let stat = fs::read(format!("/proc/{task}/stat")).ok()?;
    let after_name = str::from_utf8(stat.rsplit(|&byte| byte == b')').next()?).ok()?;
    Some(after_name.split_whitespace().map(str::to_owned).collect())
}

/// Whether a process that had started by some time since boot still runs under this id.
pub fn is_running(pid: u32, started_by_ns: u64) -> bool {
    let look = || {
        let fields = stat_fields(&pid.to_string())?;
        let (state, threads, start) =
            (fields.first()?.as_str(), fields.get(17)?.as_str(), fields.get(19)?);
        let start_ns =
            start.parse::<u64>().ok()? * (SECOND / rustix::param::clock_ticks_per_second());
        let has_ended = ["Z", "X"].contains(&state) && ["0", "1"].contains(&threads);
        Some(!has_ended && start_ns <= started_by_ns.saturating_add(SECOND))
    };
    look().unwrap_or(false)
}

fn stat_number(pid: u32, index: usize) -> Option<u64> {
    stat_fields(&pid.to_string())?.get(index)?.parse().ok()
}

/// In clock ticks since boot.
pub fn start_time(pid: u32) -> Option<u64> {
    stat_number(pid, 19)
}

pub fn parent(pid: u32) -> Option<u32> {
    stat_number(pid, 1)?.try_into().ok()
}

/// Whether a process has gone, or its first thread has begun to end.
pub fn is_exiting(pid: u32) -> bool {
    const EXITING: u64 = 4;
    stat_number(pid, 6).is_none_or(|flags| flags & EXITING != 0)
}

/// A thread through which `/proc` shows a process's memory and files. The first thread shows none
/// once it has ended.
pub fn living_thread(pid: u32) -> u32 {
    let other = is_exiting(pid).then(|| threads(pid).find(|&tid| !is_exiting(tid)));
    other.flatten().unwrap_or(pid)
}

/// The stack pointer with which its program began.
pub fn first_stack_pointer(pid: u32) -> Option<u64> {
    stat_number(pid, 25).filter(|&address| address != 0)
}

/// Tells what a process runs from what it ran before an `exec`, and from a later process with its id.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Program {
    start_time: u64,
    /// Those of its code and of its first stack, which a fork keeps. They are 0 or 1 where this user
    /// may not read the process.
    addresses: [u64; 3],
}

impl Program {
    /// `None` if the process has ended.
    pub fn of(pid: u32) -> Option<Self> {
        let fields = stat_fields(&format!("{pid}/task/{pid}"))?;
        let number = |fields: &[String], index: usize| fields.get(index)?.parse().ok();
        let start_time = number(&fields, 19)?;
        let fields = match fields.first()?.as_str() {
            "Z" | "X" => {
                stat_fields(&format!("{pid}/task/{}", threads(pid).find(|&it| it != pid)?))?
            }
            _ => fields,
        };
        Some(Self {
            start_time,
            addresses: [number(&fields, 23)?, number(&fields, 24)?, number(&fields, 25)?],
        })
    }

    pub fn is_same_process(&self, other: &Self) -> bool {
        self.start_time == other.start_time
    }

    pub fn is_copy_of(&self, other: &Self) -> bool {
        self.addresses == other.addresses && self.is_loaded()
    }

    /// False in the middle of an `exec` or an exit.
    pub fn is_loaded(&self) -> bool {
        !self.addresses.contains(&0)
    }
}

/// A task's CPU time, to the nearest hundredth of a second.
pub struct CpuTimes {
    pub user_ns: u64,
    pub kernel_ns: u64,
}

pub fn cpu_times(task: &str) -> Option<CpuTimes> {
    let (fields, tick_ns) = (stat_fields(task)?, SECOND / rustix::param::clock_ticks_per_second());
    let time_ns = |index: usize| Some(fields.get(index)?.parse::<u64>().ok()? * tick_ns);
    Some(CpuTimes { user_ns: time_ns(11)?, kernel_ns: time_ns(12)? })
}

/// The folder has two links, and one for each thread.
pub fn thread_count(pid: u32) -> u64 {
    fs::metadata(format!("/proc/{pid}/task")).map_or(0, |folder| folder.nlink().saturating_sub(2))
}

pub fn thread_cpu_ns(pid: u32, tid: u32) -> Option<u64> {
    let account = fs::read_to_string(format!("/proc/{pid}/task/{tid}/schedstat")).ok()?;
    account.split(' ').next()?.parse().ok()
}

pub fn thread_name(task: &str) -> Vec<u8> {
    let mut name = fs::read(format!("/proc/{task}/comm")).unwrap_or_default();
    name.pop();
    name
}

/// A process's arguments, each ended by NUL.
pub fn command(pid: u32) -> Vec<u8> {
    fs::read(format!("/proc/{pid}/cmdline")).unwrap_or_default()
}

/// The same as text.
pub fn arguments(command: &[u8]) -> Vec<String> {
    let words = command.split_inclusive(|&byte| byte == 0);
    let words = words.map(|word| word.strip_suffix(b"\0").unwrap_or(word));
    words.map(|word| String::from_utf8_lossy(word).into_owned()).collect()
}

fn ids_in(folder: &str) -> impl Iterator<Item = u32> + use<> {
    let entries = fs::read_dir(format!("/proc/{folder}")).into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok())
}

pub fn processes() -> impl Iterator<Item = u32> {
    ids_in("")
}

pub fn threads(pid: u32) -> impl Iterator<Item = u32> {
    ids_in(&format!("{pid}/task"))
}

pub fn has_thread(pid: u32, tid: u32) -> bool {
    fs::exists(format!("/proc/{pid}/task/{tid}")).unwrap_or(false)
}

pub fn descriptors(pid: u32) -> impl Iterator<Item = u32> {
    ids_in(&format!("{pid}/fd"))
}

pub fn children(pid: u32) -> Vec<u32> {
    let lists =
        threads(pid).flat_map(|tid| fs::read_to_string(format!("/proc/{pid}/task/{tid}/children")));
    lists.collect::<String>().split(' ').flat_map(str::parse).collect()
}

/// Whether `/proc` shows more than processes. With `subset=pid` it does not.
pub fn shows_settings() -> bool {
    fs::exists("/proc/sys/kernel").unwrap_or(false)
}

/// The numbers of the CPUs that are online.
pub fn cpus() -> std::io::Result<Vec<u32>> {
    let number = |line: &str| line.strip_prefix("cpu")?.split(' ').next()?.parse().ok();
    let in_proc =
        fs::read_to_string("/proc/stat").map(|it| it.lines().filter_map(number).collect());
    let in_sys = || cpu_list(&fs::read_to_string("/sys/devices/system/cpu/online").ok()?);
    in_proc.ok().filter(|cpus: &Vec<u32>| !cpus.is_empty()).or_else(in_sys).ok_or_else(|| {
        std::io::Error::other(
            "sampling from outside needs the list of CPUs, and neither /proc/stat nor /sys has it; \
             mount /sys, or /proc without subset=pid",
        )
    })
}

/// Parses the kernel's notation, such as `0-3,8`.
fn cpu_list(text: &str) -> Option<Vec<u32>> {
    let ranges = text.trim().split(',').map(|range| {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        Some(first.parse().ok()?..=last.parse().ok()?)
    });
    Some(ranges.collect::<Option<Vec<_>>>()?.into_iter().flatten().collect())
}

/// One line of a process's `maps`.
#[derive(Clone, Debug)]
pub struct Mapping {
    pub addresses: Range<u64>,
    pub is_executable: bool,
    pub offset: u64,
    pub inode: u64,
    pub path: PathBuf,
    /// Whether that path no longer leads to the file.
    pub is_deleted: bool,
}

impl Mapping {
    pub fn new(
        addresses: Range<u64>,
        is_executable: bool,
        offset: u64,
        inode: u64,
        path: &[u8],
    ) -> Self {
        let former = path.strip_suffix(b" (deleted)");
        let path = OsStr::from_bytes(former.unwrap_or(path)).into();
        Self { addresses, is_executable, offset, inode, path, is_deleted: former.is_some() }
    }

    pub fn is_vdso(&self) -> bool {
        self.path.as_os_str() == VDSO
    }
}

pub fn mappings(pid: u32) -> Vec<Mapping> {
    let maps = fs::read(format!("/proc/{pid}/maps")).unwrap_or_default();
    let parse = |line: &[u8]| {
        let mut fields = line.splitn(6, |&byte| byte == b' ');
        let mut text = || str::from_utf8(fields.next()?).ok();
        let ((start, end), access, offset, _device, inode) =
            (text()?.split_once('-')?, text()?, text()?, text()?, text()?);
        let number = |text| u64::from_str_radix(text, 16).ok();
        let path = fields.next().unwrap_or_default().trim_ascii_start();
        let (addresses, inode) = (number(start)?..number(end)?, inode.parse().ok()?);
        Some(Mapping::new(addresses, access.contains('x'), number(offset)?, inode, path))
    };
    maps.split(|&byte| byte == b'\n').filter_map(parse).collect()
}

/// The id that a task knows itself by.
pub fn innermost_id(id: u32) -> Option<u32> {
    status_line(&id.to_string(), "NSpid")?.split_whitespace().last()?.parse().ok()
}

/// Whether a process knows itself by another id than the recorder does.
pub fn is_nested(pid: u32) -> bool {
    innermost_id(pid).is_some_and(|inner| inner != pid)
}

/// The recorder's id for a process in another PID namespace.
pub fn outer_pid(namespace: u64, pid: u32) -> Option<u32> {
    let is_inside = |id: u32| {
        fs::metadata(format!("/proc/{id}/ns/pid")).is_ok_and(|found| found.ino() == namespace)
    };
    // The newest is the likeliest.
    Vec::from_iter(ids_in(""))
        .into_iter()
        .rev()
        .find(|&id| is_inside(id) && innermost_id(id) == Some(pid))
}

/// The recorder's ids for the threads of a process in another PID namespace, by their own.
#[derive(Default)]
pub struct OuterTids(FxHashMap<u32, u32>);

impl OuterTids {
    /// Each thread's own id is read only once.
    pub fn find(&mut self, outer_pid: u32, tid: u32) -> Option<u32> {
        if self.0.get(&tid).is_none_or(|&outer| !has_thread(outer_pid, outer)) {
            let known = FxHashMap::from_iter(self.0.drain().map(|(inner, outer)| (outer, inner)));
            let inner = |outer: u32| known.get(&outer).copied().or_else(|| innermost_id(outer));
            self.0.extend(threads(outer_pid).filter_map(|outer| Some((inner(outer)?, outer))));
        }
        self.0.get(&tid).copied()
    }
}

/// Whether the task that has this `stat` is runnable, and the CPU that it was last given to.
pub fn scheduling(stat: &[u8]) -> Option<(bool, usize)> {
    const CPU_FIELD: usize = 36;
    let after_name = stat.rsplit(|&byte| byte == b')').next()?;
    let mut fields = str::from_utf8(after_name).ok()?.split_ascii_whitespace();
    Some((fields.next()? == "R", fields.nth(CPU_FIELD - 1)?.parse().ok()?))
}

/// The process that a thread belongs to.
pub fn process_of(tid: u32) -> Option<u32> {
    status_line(&tid.to_string(), "Tgid")?.parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_list_of_cpus_may_have_gaps() {
        assert_eq!(cpu_list("0-2,5,8-9\n"), Some(vec![0, 1, 2, 5, 8, 9]));
        assert_eq!(cpu_list(""), None);
    }
}
