//! The few functions of the JVM Tool Interface that sampling objects needs.

use core::ffi::{CStr, c_char, c_int, c_void};

/// The function through which a program starts a JVM.
pub const CREATE_SYMBOL: &str = "JNI_CreateJavaVM";

/// The first version that samples allocations.
const VERSION_11: c_int = 0x300b_0000;
/// `can_tag_objects`, `can_generate_object_free_events` and `can_generate_sampled_object_alloc_events`.
const CAPABILITIES: [u64; 2] = [1 | 1 << 32 | 1 << 43, 0];
/// The callbacks are in the order of their events' numbers, from this one on.
const FIRST_EVENT: usize = 50;

#[derive(Clone, Copy)]
pub enum Event {
    ObjectFree = 83,
    SampledObjectAlloc = 86,
}

/// A local reference, which lasts until its callback returns.
#[repr(transparent)]
#[derive(Clone, Copy)]
pub struct Object(usize);

/// It gets the JNI environment, the thread, the object, its class and its size.
pub type OnAllocation = unsafe extern "C" fn(Env, usize, Object, Object, Object, i64);
/// It gets the object's tag. It may run inside a collection, and must not call the JVM.
pub type OnFree = extern "C" fn(Env, u64);

/// A `jvmtiEnv *` that has the capabilities. Any thread of the JVM may use it, and others get errors.
#[repr(transparent)]
#[derive(Clone, Copy)]
pub struct Env(*const *const usize);

/// Calls the function that has this number in the specification, and says whether that succeeded.
macro_rules! jvmti {
    ($env:ident[$number:literal]($($argument:expr => $type:ty),*)) => {{
        let function: unsafe extern "C" fn(Env $(, $type)*) -> c_int =
            core::mem::transmute(*(*$env.0).add($number - 1));
        function($env $(, $argument)*) == 0
    }};
}

impl Env {
    /// `None` if the JVM is too old, or samples allocations for another agent. No event is enabled yet.
    ///
    /// # Safety
    /// `machine` must be a `JavaVM *`, and the caller native code on one of its threads, or its
    /// `Agent_OnLoad`.
    pub unsafe fn new(
        machine: *const c_void,
        on_allocation: OnAllocation,
        on_free: OnFree,
    ) -> Option<Self> {
        const GET_ENV: usize = 6;
        let mut callbacks = [0; Event::SampledObjectAlloc as usize + 1 - FIRST_EVENT];
        callbacks[Event::ObjectFree as usize - FIRST_EVENT] = on_free as usize;
        callbacks[Event::SampledObjectAlloc as usize - FIRST_EVENT] = on_allocation as usize;
        let (mut env, bytes) = (Self(core::ptr::null()), size_of_val(&callbacks) as c_int);
        // SAFETY: as the caller promises. `GetEnv` writes one pointer, `AddCapabilities` and
        // `SetEventCallbacks` copy what they are given, and `DisposeEnvironment` ends its use.
        unsafe {
            let get_env: unsafe extern "C" fn(*const c_void, &mut Self, c_int) -> c_int =
                core::mem::transmute(*(*machine.cast::<*const usize>()).add(GET_ENV));
            if get_env(machine, &mut env, VERSION_11) != 0 {
                return None;
            }
            let is_ready = jvmti!(env[142](&CAPABILITIES => &[u64; 2]))
                && jvmti!(env[122](callbacks.as_ptr() => *const usize, bytes => c_int));
            if !is_ready {
                let _ = jvmti!(env[127]());
            }
            is_ready.then_some(env)
        }
    }

    pub fn to_word(self) -> usize {
        self.0 as usize
    }

    /// # Safety
    /// The word must have come from [`Self::to_word`].
    pub unsafe fn from_word(word: usize) -> Self {
        Self(word as _)
    }

    pub fn set_enabled(self, event: Event, is_enabled: bool) -> bool {
        // SAFETY: `SetEventNotificationMode`, which is variadic. With no thread it is for all of them.
        unsafe {
            let set: unsafe extern "C" fn(Self, c_int, c_int, usize, ...) -> c_int =
                core::mem::transmute(*(*self.0).add(1));
            set(self, is_enabled.into(), event as c_int, 0) == 0
        }
    }

    /// Each thread draws its next distance with this mean, once it has gone the one that it has.
    pub fn set_interval(self, bytes: c_int) -> bool {
        // SAFETY: `SetHeapSamplingInterval` takes a number.
        unsafe { jvmti!(self[156](bytes => c_int)) }
    }

    /// Has [`Event::ObjectFree`] give this tag, which must not be 0, when the object has been collected.
    ///
    /// # Safety
    /// The reference must be one that the current callback was given.
    pub unsafe fn tag(self, object: Object, tag: u64) -> bool {
        // SAFETY: `SetTag`, with a reference for which the caller vouches.
        unsafe { jvmti!(self[107](object => Object, tag => u64)) }
    }

    /// Gives `read` the signature of a class, such as `[Ljava/lang/String;`.
    ///
    /// # Safety
    /// As for [`Self::tag`], and it must refer to a class.
    pub unsafe fn with_signature<T>(
        self,
        class: Object,
        read: impl FnOnce(&[u8]) -> T,
    ) -> Option<T> {
        let mut signature = core::ptr::null();
        // SAFETY: `GetClassSignature` makes a C string, which is used until `Deallocate` frees it.
        unsafe {
            jvmti!(self[48](class => Object, &mut signature => &mut *const c_char, 0 => usize))
                .then(|| {
                    let result = read(CStr::from_ptr(signature).to_bytes());
                    let _ = jvmti!(self[47](signature => *const c_char));
                    result
                })
        }
    }
}
