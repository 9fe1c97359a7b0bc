//! gperftools' CPU profiler, and in [`heap`] its heap profiler, as a shim over the table of functions.
//!
//! It is built into a copy of the agent, because a library that it depended on would come after
//! libc and interpose nothing.

mod environment;
mod heap;
mod stack_trace;
mod variables;

use core::ffi::{CStr, c_char, c_int, c_void};

pub use environment::start_from_environment;
use softstep_abi::table::{ACROSS_EXEC, ACROSS_FORK, Filter, ScopeOptions, WALL};
use softstep_spool::Format;

use super::table::{active, is_own_copy_active};
use crate::scopes;
use crate::sys::lock::Guarded;
use crate::sys::time;

const NAME_BYTES: usize = 1024;

#[repr(C)]
struct ProfilerOptions {
    filter_in_thread: Option<Filter>,
    filter_in_thread_arg: *mut c_void,
}

const NO_OPTIONS: ProfilerOptions =
    ProfilerOptions { filter_in_thread: None, filter_in_thread_arg: core::ptr::null_mut() };

#[repr(C)]
struct ProfilerState {
    enabled: c_int,
    start_time: libc::time_t,
    profile_name: [u8; NAME_BYTES],
    samples_gathered: c_int,
}

const _: () = assert!(size_of::<ProfilerState>() == 1048);

impl ProfilerState {
    /// Newer releases of gperftools put the address of their live count of samples after the name,
    /// and their tests use it as a clock. It stays null where another copy of the agent counts.
    fn with_counter(mut self) -> Self {
        let start = self.profile_name.iter().take_while(|&&byte| byte != 0).count() + 1;
        let address = scopes::sample_counter().as_ptr().expose_provenance().to_ne_bytes();
        let room = self.profile_name.get_mut(start..start + address.len());
        if let Some(room) = room.filter(|_| is_own_copy_active()) {
            room.copy_from_slice(&address);
        }
        self
    }
}

struct Profiler {
    /// 0 while it is idle.
    scope: u64,
    name: [u8; NAME_BYTES],
    start_time: libc::time_t,
    sampled_before_ns: u64,
}

static PROFILER: Guarded<Profiler> =
    Guarded::new(Profiler { scope: 0, name: [0; NAME_BYTES], start_time: 0, sampled_before_ns: 0 });

fn with_profiler<T>(work: impl FnOnce(&mut Profiler) -> T) -> Option<T> {
    PROFILER.with(|profiler, _| work(profiler))
}

impl Profiler {
    /// # Safety
    /// The filter must be fit for a signal handler.
    unsafe fn start(&mut self, name: &CStr, options: &ProfilerOptions) -> bool {
        let options = ScopeOptions {
            path: name.as_ptr(),
            period_ns: environment::period_ns(),
            flags: ACROSS_FORK | ACROSS_EXEC | if environment::is_realtime() { WALL } else { 0 },
            format: Format::Gperftools as u8,
            separator: b'_',
            filter: options.filter_in_thread,
            filter_argument: options.filter_in_thread_arg,
            memory_interval: 0,
        };
        let mut scope = 0;
        // SAFETY: the path is a C string, and the caller vouches for the filter.
        let is_started =
            self.scope == 0 && unsafe { (active().open_scope)(&options, &mut scope) } == 0;
        if is_started {
            self.note_start(scope, name);
        }
        is_started
    }

    fn note_start(&mut self, scope: u64, name: &CStr) {
        let name = &name.to_bytes()[..name.count_bytes().min(NAME_BYTES - 1)];
        self.name = [0; NAME_BYTES];
        self.name[..name.len()].copy_from_slice(name);
        self.start_time =
            (time::read(libc::CLOCK_REALTIME_COARSE).unwrap_or(0) / 1_000_000_000) as libc::time_t;
        self.sampled_before_ns = (active().sampled_ns)();
        self.scope = scope;
    }

    fn stop(&mut self) {
        if let scope @ 1.. = core::mem::take(&mut self.scope) {
            (active().close_scope)(scope);
        }
    }

    fn state(&self) -> ProfilerState {
        let samples = ((active().sampled_ns)() - self.sampled_before_ns) / environment::period_ns();
        ProfilerState {
            enabled: 1,
            start_time: self.start_time,
            profile_name: self.name,
            samples_gathered: samples.try_into().unwrap_or(c_int::MAX),
        }
    }
}

macro_rules! export {
    ($($function:item)*) => {$(
        #[cfg_attr(not(test), unsafe(no_mangle))]
        #[allow(non_snake_case)]
        $function
    )*};
}

use export;

export! {
    unsafe extern "C" fn ProfilerStart(name: *const c_char) -> c_int {
        // SAFETY: the header asks for a C string.
        unsafe { ProfilerStartWithOptions(name, None) }
    }

    unsafe extern "C" fn ProfilerStartWithOptions(name: *const c_char, options: Option<&ProfilerOptions>) -> c_int {
        // SAFETY: the header asks for a C string, and for a filter that is fit for a handler.
        let start = |profiler: &mut Profiler| unsafe { profiler.start(CStr::from_ptr(name), options.unwrap_or(&NO_OPTIONS)) };
        (!name.is_null() && with_profiler(start) == Some(true)).into()
    }

    extern "C" fn ProfilerStop() {
        with_profiler(Profiler::stop);
    }

    extern "C" fn ProfilerFlush() {
        if let Some(scope @ 1..) = with_profiler(|profiler| profiler.scope) {
            (active().flush_scope)(scope);
        }
    }

    extern "C" fn ProfilingIsEnabledForAllThreads() -> c_int {
        (with_profiler(|profiler| profiler.scope != 0) == Some(true)).into()
    }

    unsafe extern "C" fn ProfilerGetCurrentState(state: *mut ProfilerState) {
        let idle = ProfilerState { enabled: 0, start_time: 0, profile_name: [0; NAME_BYTES], samples_gathered: 0 };
        let running = with_profiler(|profiler| (profiler.scope != 0).then(|| profiler.state()));
        // SAFETY: the header asks for a place of this type.
        unsafe { state.write(running.flatten().unwrap_or(idle).with_counter()) };
    }

    /// Every thread is sampled anyway.
    extern "C" fn ProfilerRegisterThread() {}

    /// It does nothing in gperftools either.
    extern "C" fn ProfilerEnable() {}

    /// It does nothing in gperftools either.
    extern "C" fn ProfilerDisable() {}

    /// As in gperftools, the walk starts at the caller also in a signal handler, and passes through
    /// the signal's frame.
    unsafe extern "C" fn ProfilerGetStackTrace(result: *mut usize, depth: c_int, skip: c_int, _: *const c_void) -> c_int {
        let Ok(depth @ 1..) = usize::try_from(depth) else { return 0 };
        let (registers, skip) = (crate::arch::own_registers(), skip.max(0) as usize + 1);
        // SAFETY: the header asks for room for that many addresses, and the registers are this frame's.
        unsafe { stack_trace::walk(registers, skip, core::slice::from_raw_parts_mut(result, depth)) as c_int }
    }
}
