//! The functions that stand in front of those of the C library which can wake a thread.
//!
//! Each passes six words on, which covers every form, and ends in a jump. None has a destructor, so
//! a cancellation passes through.

use core::ffi::c_int;
use core::sync::atomic::{AtomicU32, AtomicUsize, Ordering::Relaxed};

use softstep_elf::Fields;
use softstep_spool::{Action, Channel};

use super::{before_using, before_waking};
use crate::capture::{CONTENDED, Thread};
use crate::loader::{self, Redirection, next};
use crate::sys::memory::Reader;
use crate::{link, sys};

type Function = unsafe extern "C" fn(usize, usize, usize, usize, usize, usize) -> usize;

struct Wrapper {
    name: &'static str,
    function: Function,
    original: &'static AtomicUsize,
}

/// Each body is given the call's first three arguments, and runs before the call.
macro_rules! wrappers {
    ($($($name:ident)|+ = $before:expr;)*) => {
        static WRAPPERS: &[Wrapper] = &[$($({
            static ORIGINAL: AtomicUsize = AtomicUsize::new(0);
            unsafe extern "C" fn wrapper(a: usize, b: usize, c: usize, d: usize, e: usize, f: usize) -> usize {
                let before: fn(usize, usize, usize) = $before;
                before(a, b, c);
                // SAFETY: `install` stored the function before any call could come here. The program
                // keeps its contract, and it ignores the words that it does not take.
                unsafe { core::mem::transmute::<usize, Function>(ORIGINAL.load(Relaxed))(a, b, c, d, e, f) }
            }
            Wrapper { name: stringify!($name), function: wrapper, original: &ORIGINAL }
        },)+)*];
    };
}

wrappers! {
    // SAFETY: the C library is about to read the same word.
    pthread_mutex_unlock | mtx_unlock = |mutex, _, _| unsafe { before_unlock(mutex) };
    pthread_cond_signal | pthread_cond_broadcast | cnd_signal | cnd_broadcast =
        |at, _, _| before_object::<libc::pthread_cond_t>(at);
    // SAFETY: as for a mutex.
    pthread_rwlock_unlock = |lock, _, _| unsafe { before_rwlock_unlock(lock) };
    pthread_barrier_wait = |at, _, _| before_object::<libc::pthread_barrier_t>(at);
    // SAFETY: as for a mutex.
    sem_post = |semaphore, _, _| unsafe { before_post(semaphore) };
    write | writev | send | sendto | sendmsg | sendmmsg | sendfile | sendfile64 | shutdown | eventfd_write =
        |descriptor, _, _| before_action(descriptor, Action::Write, 1);
    read | readv | recv | recvfrom | recvmsg =
        |descriptor, _, _| before_action(descriptor, Action::Read, 1);
    close = |descriptor, _, _| before_action(descriptor, Action::Write, 3);
    // The C library's streams write by calls that nothing can wrap.
    // SAFETY: the program passes a stream, or null.
    fflush | fclose = |stream, _, _| unsafe { before_flush(stream) };
    connect = |_, address, bytes| before_connect(address as u64, (bytes as u32).into());
    kill = |pid, signal, _| before_signal((pid as c_int).max(0) as u32, signal as c_int);
    killpg = |_, signal, _| before_signal(0, signal as c_int);
}

/// # Safety
/// No other thread may be redirecting.
pub unsafe fn install() -> sys::Result<()> {
    const MOST: usize = 32;
    const { assert!(WRAPPERS.len() <= MOST) };
    let mut redirections = [None; MOST];
    for (place, &Wrapper { name, function, original: saved }) in
        redirections.iter_mut().zip(WRAPPERS)
    {
        // Only the C library's functions are known to take such arguments. Where another library
        // stands in front of one, its own call of the C library comes here.
        let mut libraries = loader::permanent().filter(|entry| entry.is_part_of_libc());
        *place = libraries.find_map(|owner| {
            let original = owner.symbol(name).inspect(|&address| saved.store(address, Relaxed))?;
            Some(Redirection {
                name,
                owner,
                original,
                replacement: function as usize,
                spares_owner: false,
            })
        });
    }
    // SAFETY: each wrapper ends by calling its original; the rest is as the caller promises.
    unsafe { loader::redirect_everywhere(redirections.iter().flatten().copied()) }
}

/// # Safety
/// The address must be that of an aligned word that threads share.
#[inline(always)]
unsafe fn word_at(address: usize) -> u32 {
    // SAFETY: as the caller promises.
    unsafe { AtomicU32::from_ptr(address as *mut u32) }.load(Relaxed)
}

/// # Safety
/// It must be the address of a read-write lock.
#[inline(always)]
unsafe fn before_rwlock_unlock(lock: usize) {
    const READER_WAITS: u32 = 4;
    const FUTEX_IS_USED: u32 = 2;
    // SAFETY: as the caller promises. These are its count of readers and its two futexes.
    let [readers, phase, writers] = [0, 8, 12].map(|offset| unsafe { word_at(lock + offset) });
    if readers & READER_WAITS != 0 || (phase | writers) & FUTEX_IS_USED != 0 {
        before_object::<libc::pthread_rwlock_t>(lock);
    }
}

/// # Safety
/// It must be the address of a semaphore.
#[inline(always)]
unsafe fn before_post(semaphore: usize) {
    // SAFETY: as the caller promises. Its second word counts its waiters.
    if unsafe { word_at(semaphore + 4) } != 0 {
        before_object::<libc::sem_t>(semaphore);
    }
}

/// # Safety
/// It must be the address of a mutex.
#[inline(always)]
unsafe fn before_unlock(mutex: usize) {
    // SAFETY: as the caller promises. A mutex begins with an aligned word that threads share.
    if unsafe { word_at(mutex) } >= CONTENDED {
        Thread::current().inspect(|thread| thread.mutexes.note_contended(mutex as u64));
        before_waking(mutex as u64, 1);
    }
}

#[inline(always)]
fn before_object<T>(address: usize) {
    before_waking(address as u64, size_of::<T>() as u64);
}

/// For this action, and as many of the next ones as make `actions`.
#[inline(never)]
fn before_action(descriptor: usize, action: Action, actions: u64) {
    before_using(Channel::descriptor(link::author(0).image, descriptor as u32, action), actions, 0);
}

/// # Safety
/// It must be null, or the address of a `FILE`.
#[inline(never)]
unsafe fn before_flush(stream: usize) {
    if stream != 0 {
        let errno = sys::errno();
        // SAFETY: as the caller promises. This form takes no lock.
        let descriptor = unsafe { next!(fileno_unlocked: fn(usize) -> c_int)(stream) };
        sys::set_errno(errno);
        before_action(descriptor as usize, Action::Write, 1);
    }
}

/// `pid` is 0 for a group. Signal 0 only asks whether the process is there.
#[inline(never)]
fn before_signal(pid: u32, signal: c_int) {
    if signal != 0 {
        before_using(Channel::signal(pid), 1, pid.into());
    }
}

#[inline(never)]
fn before_connect(address: u64, bytes: u64) {
    // The kernel would answer a bad pointer with an error, so it must not fault here.
    let reader = Reader::default();
    let family = reader.bytes(address, 2).zip([0, 8]).map(|(byte, shift)| i32::from(byte) << shift);
    let rest = || reader.bytes(address.wrapping_add(2), bytes.saturating_sub(2).min(108));
    let channel = match family.sum() {
        libc::AF_INET | libc::AF_INET6 => Channel::listener(rest().take(2)),
        libc::AF_UNIX if rest().next() == Some(0) => Channel::listener(rest()),
        libc::AF_UNIX => Channel::listener(rest().take_while(|&byte| byte != 0)),
        _ => return,
    };
    before_using(channel, 1, 0);
}
