//! Making and waiting for processes.

use std::ffi::{CStr, CString, c_char, c_int};
use std::io::{self, Read};
use std::os::fd::{AsFd, AsRawFd, RawFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use super::{check, signal};
use crate::time::SECOND;

static PIPE_SIGNAL_WAS_IGNORED: AtomicBool = AtomicBool::new(false);
static STREAM_WAS_CLOSED: [AtomicBool; 3] = [const { AtomicBool::new(false) }; 3];

/// Rust's start-up code ignores `SIGPIPE` and reopens closed streams, so this looks before it.
#[used]
#[unsafe(link_section = ".init_array")]
static LOOK_BEFORE_MAIN: extern "C" fn() = {
    extern "C" fn look() {
        PIPE_SIGNAL_WAS_IGNORED.store(signal::is_ignored(libc::SIGPIPE), Relaxed);
        for (stream, was_closed) in (0..).zip(&STREAM_WAS_CLOSED) {
            // SAFETY: it only reads a flag.
            was_closed.store(unsafe { libc::fcntl(stream, libc::F_GETFD) } < 0, Relaxed);
        }
    }
    look
};

/// The signal state that this process was started with, and that its command is to have.
#[derive(Clone, Copy)]
pub struct Inherited {
    pub mask: signal::Set,
    pub ignores_children: bool,
}

/// The array that `exec` takes.
fn pointers(strings: &[CString]) -> Vec<*const c_char> {
    strings.iter().map(|string| string.as_ptr()).chain([std::ptr::null()]).collect()
}

/// Runs a program as a shell would, and returns the child's id or else what `exec` said. The
/// child stores its id in `pid` first, and waits for `prepare`.
pub fn spawn(
    arguments: &[CString],
    variables: &[CString],
    inherited: Inherited,
    pid: Option<&AtomicU64>,
    prepare: Option<&dyn Fn(u32) -> io::Result<()>>,
) -> io::Result<io::Result<u32>> {
    let (arguments, variables) = (pointers(arguments), pointers(variables));
    let (mut reader, writer) = io::pipe()?;
    let gate = prepare.map(|_| io::pipe()).transpose()?;
    // SAFETY: the child allocates nothing and takes no lock, and both arrays end with a null.
    let child = unsafe {
        let child = check(libc::fork())?;
        if child == 0 {
            pid.inspect(|pid| pid.store(libc::getpid() as u64, Relaxed));
            if let Some((mut gate, latch)) = gate {
                drop(latch);
                let _ = gate.read_exact(&mut [0]);
            }
            for (stream, was_closed) in (0..).zip(&STREAM_WAS_CLOSED) {
                if was_closed.load(Relaxed) {
                    libc::close(stream);
                }
            }
            signal::set_ignored(libc::SIGPIPE, PIPE_SIGNAL_WAS_IGNORED.load(Relaxed));
            signal::set_ignored(libc::SIGCHLD, inherited.ignores_children);
            inherited.mask.apply(libc::SIG_SETMASK);
            libc::execvpe(arguments[0], arguments.as_ptr(), variables.as_ptr());
            libc::write(writer.as_raw_fd(), libc::__errno_location().cast(), size_of::<c_int>());
            libc::_exit(127);
        }
        child as u32
    };
    if let Some(Err(error)) = prepare.map(|prepare| prepare(child)) {
        signal::send(child, libc::SIGKILL);
        reap(child);
        return Err(error);
    }
    drop((writer, gate));
    let mut error = [0; size_of::<c_int>()];
    if reader.read_exact(&mut error).is_err() {
        return Ok(Ok(child));
    }
    reap(child);
    Ok(Err(io::Error::from_raw_os_error(c_int::from_ne_bytes(error))))
}

/// Starts a process that is in this one's group but is not its child, and that has no descriptor
/// but its end of the returned stream. `serve` must not allocate.
pub fn spawn_orphan(name: &CStr, serve: impl FnOnce(&UnixStream)) -> io::Result<UnixStream> {
    let (ours, theirs) = UnixStream::pair()?;
    let others: Vec<RawFd> = descriptors().filter(|&open| open != theirs.as_raw_fd()).collect();
    // SAFETY: the children allocate nothing and take no lock, and never return to code that owns
    // the descriptors which they close.
    unsafe {
        let child = check(libc::fork())?;
        if child == 0 {
            if libc::fork() == 0 {
                libc::prctl(libc::PR_SET_NAME, name.as_ptr());
                for descriptor in others.into_iter().chain([ours.as_raw_fd()]) {
                    libc::close(descriptor);
                }
                serve(&theirs);
            }
            libc::_exit(0);
        }
        reap(child as u32);
    }
    Ok(ours)
}

/// The same for a process in a session of its own, which runs this program again, with these
/// arguments and no standard streams, if `is_needed` says so. That must not allocate.
pub fn spawn_standby(
    name: &CStr,
    arguments: &[CString],
    is_needed: fn(&UnixStream) -> bool,
) -> io::Result<UnixStream> {
    let arguments = pointers(arguments);
    // SAFETY: the array ends with a null, and the orphan owns every descriptor that it has.
    spawn_orphan(name, |stream| unsafe {
        libc::setsid();
        if is_needed(stream) {
            // Rust's start-up code opens the standard streams on `/dev/null`.
            libc::execv(c"/proc/self/exe".as_ptr(), arguments.as_ptr());
        }
    })
}

/// Runs `work` in a copy of this process that is in a session of its own and is not its child, and
/// returns the other end of the stream that `work` is given. This process must have one thread.
pub fn spawn_detached(name: &CStr, work: impl FnOnce(UnixStream)) -> io::Result<UnixStream> {
    let (ours, theirs) = UnixStream::pair()?;
    // SAFETY: with one thread no lock is held in the copies, and they never return to the caller.
    unsafe {
        let child = check(libc::fork())?;
        if child == 0 {
            drop(ours);
            if libc::setsid() >= 0 && libc::fork() == 0 {
                libc::prctl(libc::PR_SET_NAME, name.as_ptr());
                let _ = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| work(theirs)));
            }
            libc::_exit(0);
        }
        reap(child as u32);
    }
    Ok(ours)
}

fn descriptors() -> impl Iterator<Item = RawFd> {
    let entries = std::fs::read_dir("/proc/self/fd").into_iter().flatten().flatten();
    Vec::from_iter(entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok())).into_iter()
}

/// Closes what this process inherited beyond the standard streams, which is all that is not
/// close-on-exec.
pub fn close_inherited_descriptors() {
    for descriptor in descriptors().filter(|&descriptor| descriptor > libc::STDERR_FILENO) {
        // SAFETY: nothing here owns such a descriptor, since Rust opens every one close-on-exec.
        unsafe {
            if libc::fcntl(descriptor, libc::F_GETFD) == 0 {
                libc::close(descriptor);
            }
        }
    }
}

/// What a process, and all that it waited for, have used.
#[derive(Clone, Copy, Debug)]
pub struct Usage {
    /// Their CPU time.
    pub cpu_ns: u64,
    /// The part that was spent in the kernel.
    pub kernel_ns: u64,
    /// The highest `ru_maxrss` among them, in bytes.
    pub max_rss: Option<u64>,
}

/// A child's change of state, if there is one.
pub fn wait(pid: u32, options: c_int) -> Option<(ExitStatus, Usage)> {
    let mut status = 0;
    // SAFETY: zeroes are a valid `rusage`; the kernel fills both places.
    let (found, usage) = unsafe {
        let mut usage: libc::rusage = std::mem::zeroed();
        (libc::wait4(pid as i32, &mut status, options, &mut usage), usage)
    };
    let ns = |time: libc::timeval| time.tv_sec as u64 * SECOND + time.tv_usec as u64 * 1000;
    let kernel_ns = ns(usage.ru_stime);
    let max_rss = Some(usage.ru_maxrss as u64 * 1024);
    let usage = Usage { cpu_ns: ns(usage.ru_utime) + kernel_ns, kernel_ns, max_rss };
    (found > 0).then(|| (ExitStatus::from_raw(status), usage))
}

pub fn reap(pid: u32) {
    wait(pid, 0);
}

/// A process's group. The id is 0 if the group's leader is outside this PID namespace.
pub fn group_of(pid: u32) -> Option<u32> {
    // SAFETY: the call takes no pointer and changes nothing.
    unsafe { libc::getpgid(pid as i32) }.try_into().ok()
}

pub fn own_group() -> Option<u32> {
    group_of(std::process::id())
}

/// The group that has the controlling terminal, with an id as in [`group_of`].
pub fn foreground_group(terminal: impl AsFd) -> Option<u32> {
    // SAFETY: the descriptor is open, and the call changes nothing.
    unsafe { libc::tcgetpgrp(terminal.as_fd().as_raw_fd()) }.try_into().ok()
}

/// The CPU time of any process, its children aside, or `None` if there is no such process.
pub fn cpu_ns(pid: u32) -> Option<u64> {
    const PRECISE: i32 = 2;
    let pid = i32::try_from(pid).ok().filter(|pid| (1..1 << 28).contains(pid))?;
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: the kernel writes one `timespec`.
    check(unsafe { libc::clock_gettime(!pid << 3 | PRECISE, &mut time) }).ok()?;
    Some(Duration::new(time.tv_sec as u64, time.tv_nsec as u32).as_nanos() as u64)
}
