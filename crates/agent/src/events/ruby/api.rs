//! CRuby's functions, found at run time so that one build serves every version.

use core::ffi::{CStr, c_char, c_int, c_uint};

use crate::loader::LinkMap;

pub use softstep_runtimes::ruby::layout::{
    CLASS, CODE, INCLUDED_MODULE, INTERNAL, METHOD, MODULE, RACTOR_OFFSET, STRING, TYPE_MASK,
};

/// A Ruby object.
pub type Value = u64;
pub const FALSE: Value = 0;
pub const TRUE: Value = 0x14;

pub const DATA: u64 = 0x0c;

pub const MOVED: u64 = 0x1e;

/// The hook may not raise, and is given the event as it is, which spares a `TracePoint`.
pub const HOOK_FLAGS: u32 = 1 | 4;

pub type Callback = extern "C" fn(usize);
/// It gets its data, and an `rb_trace_arg_t *`.
pub type Hook = unsafe extern "C" fn(Value, usize);

/// `rb_data_type_t`.
#[repr(C)]
pub struct DataType {
    pub name: *const c_char,
    pub mark: Callback,
    pub free: Callback,
    pub size: usize,
    pub compact: Callback,
    pub unused: [usize; 3],
    pub flags: usize,
}

// SAFETY: the one pointer is to a literal.
unsafe impl Sync for DataType {}

macro_rules! functions {
    (always {$($name:ident($($argument:ty),*) $(-> $result:ty)?;)*}
     sometimes {$($other:ident($($other_argument:ty),*) $(-> $other_result:ty)?;)*}) => {
        pub struct Api {
            pub version: [c_int; 2],
            pub nil: Value,
            /// `Ractor`. A class that C code defines is never moved.
            pub ractor_class: Value,
            /// The id of `__attached__`, once it has been looked up.
            pub attached_id: usize,
            $(pub $name: unsafe extern "C" fn($($argument),*) $(-> $result)?,)*
            $(pub $other: Option<unsafe extern "C" fn($($other_argument),*) $(-> $other_result)?>,)*
        }

        impl Api {
            #[allow(clippy::missing_transmute_annotations)]
            pub fn of(library: &LinkMap) -> Option<Self> {
                // SAFETY: these symbols have these types in every version that has them.
                unsafe {
                    let version = *(library.symbol("ruby_api_version")? as *const [c_int; 2]);
                    Some(Self {
                        version,
                        nil: if version < [3, 2] { 8 } else { 4 },
                        ractor_class: *(library.symbol("rb_cRactor")? as *const Value),
                        attached_id: 0,
                        $($name: core::mem::transmute(library.symbol(stringify!($name))?),)*
                        $($other: core::mem::transmute(library.symbol(stringify!($other)).unwrap_or(0)),)*
                    })
                }
            }
        }
    };
}

functions! {
    always {
        rb_thread_current() -> Value;
        rb_thread_call_without_gvl(extern "C" fn(usize) -> usize, usize, usize, usize) -> usize;
        rb_during_gc() -> c_int;
        rb_gc_latest_gc_info(Value) -> Value;
        rb_gc_mark_maybe(Value);
        rb_gc_location(Value) -> Value;
        rb_gc_register_mark_object(Value);
        rb_data_typed_object_wrap(Value, usize, &'static DataType) -> Value;
        rb_iseq_line_no(Value, usize) -> c_uint;
        rb_profile_frames(c_int, c_int, *mut Value, *mut c_int) -> c_int;
        rb_profile_frame_absolute_path(Value) -> Value;
        rb_profile_frame_path(Value) -> Value;
        rb_profile_frame_label(Value) -> Value;
        rb_profile_frame_full_label(Value) -> Value;
        rb_profile_frame_method_name(Value) -> Value;
        rb_profile_frame_first_lineno(Value) -> Value;
        rb_profile_frame_singleton_method_p(Value) -> Value;
        rb_mod_name(Value) -> Value;
        rb_obj_class(Value) -> Value;
        rb_attr_get(Value, usize) -> Value;
        rb_intern(*const c_char) -> usize;
        rb_id2sym(usize) -> Value;
        rb_string_value_ptr(&mut Value) -> *const u8;
        rb_string_value_cstr(&mut Value) -> *const c_char;
        rb_num2ull(Value) -> u64;
        rb_ull2inum(u64) -> Value;
        rb_ary_new() -> Value;
        rb_ary_push(Value, Value) -> Value;
        rb_define_module(*const c_char) -> Value;
        rb_define_module_under(Value, *const c_char) -> Value;
        rb_define_singleton_method(Value, *const c_char, *const (), c_int);
        rb_syserr_fail(c_int, *const c_char) -> !;
        rb_add_event_hook2(Hook, u32, Value, u32);
        rb_remove_event_hook(Hook) -> c_int;
        rb_tracearg_object(usize) -> Value;
        rb_class_inherited_p(Value, Value) -> Value;
    }
    sometimes {
        rb_class_attached_object(Value) -> Value;
        rb_gc_obj_slot_size(Value) -> usize;
        rb_postponed_job_register_one(c_uint, Callback, usize) -> c_int;
        rb_postponed_job_preregister(c_uint, Callback, usize) -> c_uint;
        rb_postponed_job_trigger(c_uint);
        rb_internal_thread_add_event_hook(extern "C" fn(u32, *const Value, usize), u32, usize) -> usize;
    }
}

/// # Safety
/// The word must be readable.
#[inline]
pub unsafe fn word(address: u64) -> u64 {
    // SAFETY: as the caller promises.
    unsafe { (address as *const u64).read_volatile() }
}

impl Api {
    /// # Safety
    /// The caller must have the GVL.
    pub unsafe fn symbol(&self, name: &CStr) -> Value {
        // SAFETY: as the caller promises.
        unsafe { (self.rb_id2sym)((self.rb_intern)(name.as_ptr())) }
    }

    /// The type of an object on the heap, or 0.
    ///
    /// # Safety
    /// It must be a live object.
    pub unsafe fn type_of(&self, value: Value) -> u64 {
        let is_on_heap = value.is_multiple_of(8) && value != FALSE && value != self.nil;
        // SAFETY: as the caller promises.
        if is_on_heap { unsafe { word(value) & TYPE_MASK } } else { 0 }
    }

    /// The bytes of a string, or `None` for any other object.
    ///
    /// # Safety
    /// It must be a live object, and no collection may run while the bytes are used.
    pub unsafe fn bytes(&self, mut value: Value) -> Option<&'static [u8]> {
        const NOT_EMBEDDED: u64 = 1 << 13;
        // SAFETY: as the caller promises; a string's length is in its flags or its third word.
        unsafe {
            (self.type_of(value) == STRING).then(|| {
                let flags = word(value);
                let is_in_flags = self.version < [3, 2] && flags & NOT_EMBEDDED == 0;
                let length = if is_in_flags { flags >> 14 & 0x1f } else { word(value + 16) };
                core::slice::from_raw_parts((self.rb_string_value_ptr)(&mut value), length as usize)
            })
        }
    }
}
