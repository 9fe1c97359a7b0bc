//! Calls the signal handler of PyPy's profiler, which alone knows the functions behind compiled code.

use core::ffi::{c_int, c_void};
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicU32, AtomicU64, AtomicUsize};

use softstep_unwind::{Memory, Target};

use crate::walk::{Interrupted, Taker};
use crate::{arch, link};

/// Another thread's turn at the handler is over within this many spins, unless it has lost its CPU.
const PATIENCE: usize = 1000;

struct Handler {
    /// Its address, while the agent may call it.
    address: AtomicUsize,
    /// The id of the process in which a thread is in the handler, or 0. So a forked copy finds it free.
    user_pid: AtomicU32,
    /// That thread's thread pointer, and the address of its [`Taker`] until the answer has come.
    user_thread: AtomicU64,
    taker: AtomicUsize,
}

static HANDLER: Handler = Handler {
    address: AtomicUsize::new(0),
    user_pid: AtomicU32::new(0),
    user_thread: AtomicU64::new(0),
    taker: AtomicUsize::new(0),
};

/// The words of one of the profiler's samples.
struct Answer<'a>(&'a [[u8; 8]]);

impl Memory for Answer<'_> {
    fn word(&self, address: u64) -> Option<u64> {
        self.0.get(address as usize / 8).copied().map(u64::from_le_bytes)
    }
}

/// # Safety
/// It must be 0, or the address of that handler.
pub unsafe fn set_address(address: usize) {
    HANDLER.address.store(address, Relaxed);
}

pub fn is_known() -> bool {
    HANDLER.address.load(Relaxed) != 0
}

/// Takes what the handler writes: a count, a depth, and that many words. A sample that nobody is
/// waiting for was held up behind another thread's names, and has been made up for.
pub fn take_sample(sample: &[u8]) {
    let is_waiting = HANDLER.user_thread.load(Relaxed) == arch::thread_pointer();
    let taker = if is_waiting { HANDLER.taker.swap(0, Relaxed) } else { 0 };
    // SAFETY: it is null, or `ask` put it there and is still waiting on this thread.
    if let Some(taker) = unsafe { (taker as *mut Taker).as_mut() }
        && let ([_, depth, words @ ..], _) = sample.as_chunks()
    {
        taker(&Answer(words.get(..u64::from_le_bytes(*depth) as usize).unwrap_or_default()));
    }
}

pub fn ask(thread: &Interrupted, mut taker: Taker) {
    let (Some(context), address @ 1..) = (thread.context, HANDLER.address.load(Relaxed)) else {
        return;
    };
    let (is_in_compiled_code, pid) =
        (thread.own.module(thread.registers.pc()).is_none(), link::pid());
    let mut spins = (0..PATIENCE).inspect(|_| core::hint::spin_loop());
    if !spins.any(|_| HANDLER.user_pid.swap(pid, Acquire) != pid) {
        return;
    }
    HANDLER.user_thread.store(arch::thread_pointer(), Relaxed);
    HANDLER.taker.store(&raw mut taker as usize, Relaxed);
    // SAFETY: as was promised to `set_address`.
    let handler: extern "C" fn(c_int, *const c_void, *const c_void) =
        unsafe { core::mem::transmute(address) };
    // As an attempt of its own, so that a fault cannot skip the clean-up.
    let call = || {
        let context = core::ptr::from_ref(context).cast();
        thread.private_stack.attempt(|| handler(libc::SIGPROF, core::ptr::null(), context));
    };
    match is_in_compiled_code {
        // SAFETY: the context is this tick's. The handler finds compiled code by the return address of
        // that code's last call.
        true => unsafe { context.as_after_a_call(call) },
        false => call(),
    }
    HANDLER.taker.store(0, Relaxed);
    HANDLER.user_thread.store(0, Relaxed);
    HANDLER.user_pid.store(0, Release);
}
