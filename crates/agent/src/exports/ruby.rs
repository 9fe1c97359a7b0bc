//! The agent as a Ruby extension: the module `Softstep::Native`, which `bindings/ruby` is built on.
//!
//! Ruby raises by jumping out of these functions, so they hold nothing that needs dropping.

use core::ffi::{CStr, c_int};

use softstep_abi::table::{ScopeOptions, THIS_THREAD, WALL};
use softstep_spool::{Format, Record, UnseenHeap};

use crate::capture::Thread;
use crate::events::allocations::{self, unseen};
use crate::events::ruby::api::{FALSE, TRUE, Value};
use crate::events::ruby::vm::{Gvl, vm};
use crate::events::ruby::{attach, fibers, gvl, objects};
use crate::lifecycle::scopes;
use crate::{link, loader, sys};

/// The last call before a script is loaded: the interpreter is up, and the caller has the GVL.
#[cfg_attr(not(test), unsafe(no_mangle))]
unsafe extern "C" fn ruby_options(count: c_int, arguments: usize) -> usize {
    const NAME: &str = "ruby_options";
    let mut later = loader::permanent().skip_while(|entry| !entry.is_agent()).skip(1);
    let real = later.find_map(|entry| entry.symbol(NAME));
    let Some(real) = real.or_else(|| loader::symbol_in_unloadable(NAME)) else { return 0 };
    if link::is_active() && link::is_sampled() {
        // SAFETY: the caller of this function has the GVL.
        match (unsafe { attach() }, allocations::is_wanted()) {
            (Some(gvl), true) => objects::sample_bytes(gvl),
            (None, true) => unseen::report(UnseenHeap::Ruby),
            (_, false) => {}
        }
    }
    // SAFETY: that symbol has this signature, and the arguments are the caller's own.
    unsafe {
        core::mem::transmute::<usize, unsafe extern "C" fn(c_int, usize) -> usize>(real)(
            count, arguments,
        )
    }
}

/// Defines the module, unless this Ruby is unknown.
///
/// # Safety
/// The caller must have the GVL.
pub unsafe extern "C" fn bind() {
    let methods: [(&CStr, *const (), c_int); 7] = [
        (c"open_scope", open_scope as _, 5),
        (c"close_scope", close_scope as _, 1),
        (c"close_foreign_scope", close_foreign_scope as _, 3),
        (c"thread_ids", thread_ids as _, 0),
        (c"set_label", set_label as _, 2),
        (c"stack", stack as _, 0),
        (c"count_objects", count_objects as _, 1),
    ];
    // SAFETY: as the caller promises, and each function takes so many arguments after its receiver.
    unsafe {
        let Some(gvl) = attach() else { return };
        let api = &gvl.api;
        let module = (api.rb_define_module_under)(
            (api.rb_define_module)(c"Softstep".as_ptr()),
            c"Native".as_ptr(),
        );
        for (name, function, arity) in methods {
            (api.rb_define_singleton_method)(module, name.as_ptr(), function, arity);
        }
    }
}

/// Runs a method's body, and raises the error that it may give.
///
/// # Safety
/// The caller must be a method, which has the GVL.
unsafe fn method(what: &CStr, body: impl FnOnce(Gvl) -> sys::Result<Value>) -> Value {
    // SAFETY: as the caller promises.
    let Some(gvl) = vm().map(|vm| unsafe { Gvl::assume(vm) }) else { return FALSE };
    // SAFETY: this thread has the GVL, and no frame of ours needs dropping.
    body(gvl).unwrap_or_else(|error| unsafe { (gvl.api.rb_syserr_fail)(error.0, what.as_ptr()) })
}

fn integer(gvl: Gvl, number: u64) -> Value {
    // SAFETY: this thread has the GVL.
    unsafe { (gvl.api.rb_ull2inum)(number) }
}

/// Adds to an array, and gives that.
///
/// # Safety
/// The array and each item must be live objects.
unsafe fn extend(gvl: Gvl, array: Value, items: impl IntoIterator<Item = Value>) -> Value {
    // SAFETY: this thread has the GVL; the rest is as the caller promises.
    items.into_iter().fold(array, |array, item| unsafe { (gvl.api.rb_ary_push)(array, item) })
}

fn new_array(gvl: Gvl) -> Value {
    // SAFETY: this thread has the GVL.
    unsafe { (gvl.api.rb_ary_new)() }
}

/// A frame's label, file, first line and line.
///
/// # Safety
/// The handle must be live.
unsafe fn frame(gvl: Gvl, handle: Value, line: c_int) -> Value {
    let (api, frame) = (&gvl.api, new_array(gvl));
    // SAFETY: this thread has the GVL, and each new object is in the array before the next is made.
    unsafe {
        extend(gvl, frame, [(api.rb_profile_frame_full_label)(handle)]);
        let absolute =
            Some((api.rb_profile_frame_absolute_path)(handle)).filter(|&path| path != api.nil);
        extend(gvl, frame, [absolute.unwrap_or_else(|| (api.rb_profile_frame_path)(handle))]);
        extend(
            gvl,
            frame,
            [(api.rb_profile_frame_first_lineno)(handle), integer(gvl, line.max(0) as u64)],
        )
    }
}

/// The recorder may take milliseconds to write a file, and other threads should run meanwhile.
fn await_file(
    gvl: Gvl,
    mut wait: &mut (dyn FnMut() -> sys::Result<()> + Send),
) -> sys::Result<Value> {
    extern "C" fn run(wait: usize) -> usize {
        // SAFETY: this is the pointer that is passed below, to a caller that waits.
        let wait = unsafe { &mut *(wait as *mut &mut (dyn FnMut() -> sys::Result<()> + Send)) };
        wait().err().map_or(0, |error| error.0 as usize)
    }
    gvl.resolve_names();
    // SAFETY: this thread has the GVL. `wait` is `Send`, so it cannot hold a `Gvl`.
    match unsafe { (gvl.api.rb_thread_call_without_gvl)(run, &raw mut wait as usize, 0, 0) } {
        0 => Ok(TRUE),
        error => Err(sys::Errno(error as c_int)),
    }
}

const CANNOT_START: &CStr = c"softstep cannot start a profile";
const CANNOT_STOP: &CStr = c"softstep cannot finish a profile";

unsafe extern "C" fn open_scope(
    _: Value,
    mut path: Value,
    period_ns: Value,
    wall: Value,
    own: Value,
    mut style: Value,
) -> Value {
    let body = |gvl: Gvl| {
        // SAFETY: these are the method's arguments, and Ruby checks each conversion.
        let (period_ns, path, style) = unsafe {
            let [path, style] =
                [&mut path, &mut style].map(|it| (gvl.api.rb_string_value_cstr)(it));
            ((gvl.api.rb_num2ull)(period_ns), path, CStr::from_ptr(style))
        };
        let options = ScopeOptions {
            period_ns,
            path,
            flags: if wall == TRUE { WALL } else { 0 } | if own == TRUE { THIS_THREAD } else { 0 },
            format: Format::Stackprof as u8,
            separator: 0,
            filter: None,
            filter_argument: core::ptr::null_mut(),
            memory_interval: 0,
        };
        // SAFETY: the path is a C string, and there is no filter.
        let scope = unsafe { scopes::open(&options, style) }?;
        gvl::mark_as_holding(gvl);
        Ok(integer(gvl, scope))
    };
    // SAFETY: Ruby calls this as a method.
    unsafe { method(CANNOT_START, body) }
}

unsafe extern "C" fn close_scope(_: Value, scope: Value) -> Value {
    let body = |gvl: Gvl| {
        // SAFETY: this is the method's argument, and Ruby checks the conversion.
        let scope = unsafe { (gvl.api.rb_num2ull)(scope) };
        await_file(gvl, &mut || scopes::close(scope))
    };
    // SAFETY: Ruby calls this as a method.
    unsafe { method(CANNOT_STOP, body) }
}

/// Has another thread's scope written and ended. That thread must still close it, to free its place.
unsafe extern "C" fn close_foreign_scope(
    _: Value,
    scope: Value,
    thread: Value,
    tid: Value,
) -> Value {
    const THREAD_CPU_CLOCK: c_int = 6;
    let body = |gvl: Gvl| {
        // SAFETY: these are the method's arguments, and Ruby checks the conversions.
        let [scope, thread, tid] =
            [scope, thread, tid].map(|it| unsafe { (gvl.api.rb_num2ull)(it) });
        if let cpu_ns @ Some(_) = sys::time::read(!(tid as c_int) << 3 | THREAD_CPU_CLOCK)
            && crate::scopes::is_any_observed()
        {
            link::emit(Record::Mark { thread, cpu_ns });
        }
        link::emit(Record::ScopeWanted { scope, closes: true });
        await_file(gvl, &mut link::await_outputs)
    };
    // SAFETY: Ruby calls this as a method.
    unsafe { method(CANNOT_STOP, body) }
}

unsafe extern "C" fn thread_ids(_: Value) -> Value {
    let ids =
        Thread::current().map_or([0; 2], |thread| [thread.slot.id(), thread.slot.tid().into()]);
    let body = |gvl| {
        // SAFETY: each is in the new array before the next is made.
        Ok(unsafe { extend(gvl, new_array(gvl), ids.into_iter().map(|id| integer(gvl, id))) })
    };
    // SAFETY: Ruby calls this as a method.
    unsafe { method(CANNOT_STOP, body) }
}

unsafe extern "C" fn set_label(_: Value, mut key: Value, mut value: Value) -> Value {
    let body = |gvl: Gvl| {
        // SAFETY: these are the method's arguments, and Ruby checks that each is a string with no NUL.
        let text =
            |string: &mut Value| unsafe { CStr::from_ptr((gvl.api.rb_string_value_cstr)(string)) };
        let (key, value) = (text(&mut key), (value != gvl.api.nil).then(|| text(&mut value)));
        scopes::caller()?;
        let of_fiber = fibers::set_label(gvl, key.to_bytes(), value.map(CStr::to_bytes));
        of_fiber.unwrap_or_else(|| scopes::set_label(Some(key), value)).map(|()| TRUE)
    };
    // SAFETY: Ruby calls this as a method.
    unsafe { method(c"softstep cannot set a label", body) }
}

/// The caller's frames, leaf first.
unsafe extern "C" fn stack(_: Value) -> Value {
    const MAX_DEPTH: usize = 2048;
    let body = |gvl: Gvl| {
        let (mut handles, mut lines) = ([0; MAX_DEPTH], [0; MAX_DEPTH]);
        // SAFETY: both arrays have that much room. They are on the native stack, which pins the handles.
        unsafe {
            let depth = (gvl.api.rb_profile_frames)(
                0,
                MAX_DEPTH as c_int,
                handles.as_mut_ptr(),
                lines.as_mut_ptr(),
            );
            let frames = (1..depth as usize).map(|index| frame(gvl, handles[index], lines[index]));
            Ok(extend(gvl, new_array(gvl), frames))
        }
    };
    // SAFETY: Ruby calls this as a method.
    unsafe { method(c"", body) }
}

/// Has one object in each so many sampled for the scope that counts them, or with 0 none.
unsafe extern "C" fn count_objects(_: Value, interval: Value) -> Value {
    let body = |gvl: Gvl| {
        // SAFETY: this is the method's argument, and Ruby checks the conversion.
        let interval = unsafe { (gvl.api.rb_num2ull)(interval) };
        objects::count(gvl, interval, || _ = scopes::caller()).map(|()| TRUE)
    };
    // SAFETY: Ruby calls this as a method.
    unsafe { method(c"softstep cannot count objects beside other Ractors", body) }
}
