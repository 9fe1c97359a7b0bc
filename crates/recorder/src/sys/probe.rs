//! Trying what the agent will try.

use std::io::{self, Read};
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};

use softstep_launch::kernel::calls::Call;
use softstep_launch::kernel::perf::{CLOSE_ON_EXEC, TaskClock};

use super::check;

/// A child with these flags sends no `SIGCHLD`, which a program that hosts the recorder would see.
const NO_SIGNAL: libc::c_long = 0;

/// Opens a perf event like the agent's on the calling thread. It never fires.
pub fn open_perf_event() -> io::Result<OwnedFd> {
    let settings = TaskClock::new(1 << 62);
    // SAFETY: the kernel reads the settings, and the descriptor that it returns is new.
    unsafe {
        let opened = libc::syscall(libc::SYS_perf_event_open, &settings, 0, -1, -1, CLOSE_ON_EXEC);
        Ok(OwnedFd::from_raw_fd(check(opened)? as i32))
    }
}

/// Makes these calls in a child, with arguments that each rejects, and returns how many it
/// survived.
pub fn calls_survived(calls: &[Call]) -> io::Result<usize> {
    let (mut reader, writer) = io::pipe()?;
    // SAFETY: the child makes only system calls, and every argument that is not fixed is all ones,
    // which is no valid address, descriptor, id or set of flags.
    let child = unsafe {
        let child = check(libc::syscall(libc::SYS_clone, NO_SIGNAL, 0, 0, 0, 0))?;
        if child == 0 {
            libc::prctl(libc::PR_SET_DUMPABLE, 0);
            for call in calls {
                let [a, b, c, d, e, f] = std::array::from_fn(|at| call.argument(at).unwrap_or(!0));
                libc::syscall(call.number().into(), a, b, c, d, e, f);
                libc::write(writer.as_raw_fd(), b".".as_ptr().cast(), 1);
            }
            libc::_exit(0);
        }
        child
    };
    drop(writer);
    let survived = reader.read_to_end(&mut Vec::new());
    super::process::wait(child as u32, libc::__WCLONE);
    survived
}
