//! How processes end: the agent's own, and those that it waits for.

use core::sync::atomic::AtomicBool;
use core::sync::atomic::Ordering::Relaxed;

use libc::{c_int, pid_t, rusage};
use softstep_spool::Record;

use super::pgo;
use crate::capture::Thread;
use crate::link::{self, module_files};
use crate::scopes;
use crate::sys::{self, gate};

/// Reports that the process is about to exit, and waits for what the recorder still needs of it.
pub fn before_exit(status: c_int) {
    pgo::before_exit();
    if link::spool().is_some() && link::is_caller() {
        Thread::current().inspect(|thread| thread.mark_if_observed());
        gate::check_for_filter();
        let (max_rss, peak_resident_bytes) = link::peak_resident();
        link::emit(Record::Exiting {
            status: status as u8,
            cpu_ns: sys::time::process_cpu_ns(),
            children_cpu_ns: sys::time::children_cpu_ns(),
            max_rss,
            peak_resident_bytes,
        });
        module_files::await_recorder();
        // An open scope's file is to be there once the process has gone.
        if scopes::has_any() {
            let _ = link::await_outputs();
        }
    }
}

static IS_TRACER: AtomicBool = AtomicBool::new(false);

/// The process is about to trace another, or does so already.
pub fn note_tracing() {
    IS_TRACER.store(true, Relaxed);
}

/// A wait for a child.
///
/// A tracer's waits also return threads, with the CPU time of their whole process, and the children
/// of others. Only the end of its own child adds to the kernel's total for its children.
pub struct Wait {
    /// That total before the wait, in a tracer.
    children_cpu_ns: Option<u64>,
}

impl Wait {
    pub fn begin() -> Self {
        let may_be_other = IS_TRACER.load(Relaxed) && link::spool().is_some();
        Self { children_cpu_ns: may_be_other.then(sys::time::children_cpu_ns).flatten() }
    }

    /// Reports what the wait has returned, if that is a child's end.
    pub fn end(self, pid: pid_t, status: c_int, usage: Option<&rusage>) {
        if pid > 0 && (libc::WIFEXITED(status) || libc::WIFSIGNALED(status)) && self.was_for_child()
        {
            let cpu_ns = usage.map(sys::time::cpu_ns).filter(|&cpu_ns| cpu_ns != 0);
            let kernel_ns = usage.map(sys::time::kernel_ns);
            let max_rss = usage.map(sys::resident::max_rss_in).filter(|&bytes| bytes != 0);
            link::emit(Record::Reaped {
                pid: pid as u32,
                status: status as u32,
                cpu_ns,
                kernel_ns,
                max_rss,
                thread: Thread::current().and_then(Thread::id_if_observed),
            });
            module_files::await_recorder_for_child();
        }
    }

    fn was_for_child(&self) -> bool {
        self.children_cpu_ns.is_none_or(|before| sys::time::children_cpu_ns() != Some(before))
    }
}
