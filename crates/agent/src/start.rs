//! How the agent starts in an image: before the program's first instruction, and after `fork`.

use core::ffi::{c_char, c_int, c_void};
use core::sync::atomic::{AtomicBool, AtomicPtr, Ordering::Relaxed};

use softstep_launch::environment::{self, REFUSED, SCOPE, SPOOL};
use softstep_launch::kernel::calls::word_from_text;
use softstep_spool::{Obstacle, Record};

use crate::launch::{self, Array, Strings};
use crate::loader::{self, Symbol};
use crate::memory::Reader;
use crate::sys::signal::Blocked;
use crate::sys::{self, Errno, gate};
use crate::thread::{self, StackExtent};
use crate::{api, clock, late, process, recorder, sandbox, scopes, signals, x86_64};

/// The most that the first thread's stack is assumed to grow.
const LARGEST_FIRST_STACK: u64 = 1 << 30;

#[cfg(not(test))]
#[used]
#[unsafe(link_section = ".init_array")]
static CONSTRUCTOR: unsafe extern "C" fn(c_int, *const *const c_char) = construct;

/// The program's arguments and its environment, as the kernel laid them out.
static ARGUMENTS: AtomicPtr<*const c_char> = AtomicPtr::new(core::ptr::null_mut());
static FIRST_VARIABLES: AtomicPtr<*const c_char> = AtomicPtr::new(core::ptr::null_mut());
static IS_ACTIVE: AtomicBool = AtomicBool::new(false);

/// The library is linked to be initialised first, so on glibc this runs before even libc has set
/// `environ`, and the program has one thread; unless the library was loaded by `dlopen`.
///
/// # Safety
/// Only the loader may call it.
unsafe extern "C" fn construct(count: c_int, arguments: Array) {
    let active = api::elect();
    // SAFETY: these are the loader's arguments, and the path is a C string.
    unsafe {
        locate(count, arguments);
        (active.start)(count, arguments, recorder::own_program().as_ptr());
    }
    #[cfg(feature = "gperftools")]
    crate::gperftools::start_from_environment();
}

/// # Safety
/// The arguments must be those that the loader gave a constructor.
unsafe fn locate(count: c_int, arguments: Array) {
    static GLIBC: Symbol = Symbol::next("gnu_get_libc_version");
    if !ARGUMENTS.load(Relaxed).is_null() {
        return;
    }
    loader::note_start_up();
    // SAFETY: glibc passes the kernel's argument count and array, which the environment follows.
    // musl passes nothing, but has set `environ` to that same place.
    let (arguments, variables) = unsafe {
        if GLIBC.address().is_some() {
            (arguments, arguments.add(count as usize + 1))
        } else {
            let variables = launch::environment();
            (arguments_before(variables), variables)
        }
    };
    ARGUMENTS.store(arguments.cast_mut(), Relaxed);
    FIRST_VARIABLES.store(variables.cast_mut(), Relaxed);
}

/// The program's arguments, or none if it has made them unreadable.
pub fn arguments() -> Strings {
    // SAFETY: a program that rewrites its arguments does so in place, and null is an empty array.
    unsafe {
        Strings::checked(ARGUMENTS.load(Relaxed), &Reader::default())
            .unwrap_or(Strings::trusted(core::ptr::null()))
    }
}

/// The environment, also before libc has found it.
pub fn variables() -> Strings {
    let current = launch::environment();
    // SAFETY: one is libc's own array, and the other the kernel's.
    unsafe {
        Strings::trusted(if current.is_null() { FIRST_VARIABLES.load(Relaxed) } else { current })
    }
}

/// The value of a variable. The first entry counts, as it does for `getenv`.
pub fn variable(name: &[u8]) -> Option<&'static [u8]> {
    variables().bytes().find_map(|entry| environment::value_in(entry, name))
}

/// Whether this copy of the agent does anything but pass calls on.
#[inline]
pub fn is_active() -> bool {
    IS_ACTIVE.load(Relaxed)
}

/// # Safety
/// `variables` must be the array that the kernel put on the first stack.
unsafe fn arguments_before(variables: *const *const c_char) -> *const *const c_char {
    let mut count = 0;
    // SAFETY: below the array lie a null, the arguments and their count, in that order.
    unsafe {
        while *variables.sub(count + 2) as usize != count {
            count += 1;
        }
        variables.sub(count + 1)
    }
}

/// Starts the one copy of the agent that is to be active. Each copy's constructor calls this.
///
/// # Safety
/// The first two arguments must be those that the loader gave a constructor, and `recorder` a C
/// string that is never freed.
pub unsafe extern "C" fn start(count: c_int, arguments: Array, recorder: *const c_char) {
    // SAFETY: as the caller promises.
    unsafe {
        locate(count, arguments);
        recorder::offer_program(recorder);
    }
    if !loader::is_late() && !is_active() && check_welcome().is_ok() {
        // SAFETY: this is start-up, so the program has one thread.
        unsafe { start_with_program() };
    }
}

/// The agent stays idle in a privileged program, and under Valgrind, which would report its
/// changes of stack and its probes of memory as the program's errors.
pub fn check_welcome() -> sys::Result<()> {
    if loader::auxiliary(libc::AT_SECURE) != 0 {
        Err(Errno(libc::EPERM))
    } else if x86_64::is_under_valgrind() {
        Err(Errno(libc::ENOTSUP))
    } else {
        Ok(())
    }
}

/// # Safety
/// The program must have one thread, and not have begun.
unsafe fn start_with_program() -> Option<()> {
    let variables = variables();
    let value = |name: &[u8]| {
        let entry =
            variables.iter().find(|entry| environment::value_in(entry.to_bytes(), name).is_some());
        entry.map(|entry| &entry[name.len() + 1..])
    };
    let spool = value(SPOOL);
    if spool.is_none() && !recorder::can_start() {
        return None;
    }
    gate::refuse(value(REFUSED).and_then(|text| word_from_text(text.to_bytes())).unwrap_or(0));
    let mut blocked = Blocked::all()?;
    process::note_pid();
    let is_attached = spool.is_some_and(|path| {
        // SAFETY: there is one thread, and the arguments are as the kernel left them.
        unsafe { process::attach(&blocked, path, Strings::trusted(ARGUMENTS.load(Relaxed))) }
            .is_ok()
    });
    // A library that the program links to keeps track of threads, for the scopes that may come.
    if !is_attached && !recorder::can_start() {
        return None;
    }
    // First, so that an image which is only counted leaves the tick signal alone.
    crate::pgo::start(&blocked);
    activate()?;
    value(SCOPE).filter(|_| is_attached).inspect(|text| scopes::inherit(text.to_bytes()));
    crate::runtimes::python::prepare();
    let first = ARGUMENTS.load(Relaxed) as u64;
    let size = sys::limit(libc::RLIMIT_STACK).min(LARGEST_FIRST_STACK);
    let stack = StackExtent { low: first.saturating_sub(size), high: first, first };
    thread::claim()?.begin(&mut blocked, stack);
    Some(())
}

/// Hooks `fork` and `exit`, and takes the tick signal. `None` if this image cannot be sampled.
pub fn activate() -> Option<()> {
    if !IS_ACTIVE.swap(true, Relaxed) {
        process::note_pid();
        launch::remember_agent_file();
        register_hooks();
        if has_sanitizer() {
            process::decline(Obstacle::Sanitizer);
        }
        look_at_program();
        sandbox::decline_if_fatal();
        if process::is_sampled() {
            signals::action::take_over()?;
            clock::avoid_io_uring_library();
        }
    }
    (process::is_sampled() && signals::action::is_taken_over()).then_some(())
}

/// A program that goes round libc goes round the agent too.
fn look_at_program() {
    let Some(program) = loader::program() else { return };
    if !program.needs_libraries() {
        process::decline(Obstacle::Static);
    } else if program.is_go() {
        sys::file::note_raw_system_calls();
        if process::emit(Record::SpawnsWithoutLibc {}) {
            recorder::wake();
        }
    }
}

/// A sanitizer's runtime wraps signals and threads itself, and must be left to it.
fn has_sanitizer() -> bool {
    let runtimes = ["__asan_init", "__tsan_init", "__msan_init", "__lsan_init", "__hwasan_init"];
    loader::permanent().any(|entry| runtimes.iter().any(|name| entry.symbol(name).is_some()))
}

fn register_hooks() {
    type Hook = Option<extern "C" fn()>;
    // glibc's `pthread_atfork` is a stub in each program that passes a fourth argument on.
    static AT_FORK: [Symbol; 2] =
        [Symbol::next("__register_atfork"), Symbol::next("pthread_atfork")];
    static ON_EXIT: Symbol = Symbol::next("on_exit");
    extern "C" fn exiting(status: c_int, _: *mut c_void) {
        process::emit_exit(status);
    }
    // SAFETY: those symbols have these signatures, and the library is never unloaded.
    unsafe {
        if let Some(address) = AT_FORK.iter().find_map(Symbol::address) {
            let register: unsafe extern "C" fn(Hook, Hook, Hook, usize) -> c_int =
                core::mem::transmute(address);
            register(None, None, Some(in_forked_child), 0);
        }
        if let Some(address) = ON_EXIT.address() {
            let register: unsafe extern "C" fn(extern "C" fn(c_int, *mut c_void), usize) -> c_int =
                core::mem::transmute(address);
            register(exiting, 0);
        }
    }
}

/// Starts afresh in a copy of the process. The copy has the spool and the signal handler, but no
/// other thread and no clock, so what belonged to those is forgotten and not freed.
pub extern "C" fn in_forked_child() {
    in_copy(None);
}

/// The same, with the id that the parent has chosen for the new image.
pub fn in_copy(image: Option<u64>) {
    if !is_active() {
        return;
    }
    gate::forget_other_threads();
    thread::forget_others();
    let blocked = Blocked::all();
    process::enter_copy(image);
    crate::pgo::in_forked_child(blocked.as_ref());
    scopes::rejoin_process();
    if let Some(mut blocked) = blocked {
        thread::begin_forked(&mut blocked);
        late::watch_in_copy(&blocked);
    }
}
