//! The agent as a Ruby extension: the module `Softstep::Native`, which `bindings/ruby` is built on.
//!
//! Ruby raises by jumping out of these functions, so they hold nothing that needs dropping.

use core::ffi::{CStr, c_int};

use softstep_abi::table::{ScopeOptions, THIS_THREAD, WALL};
use softstep_spool::{Format, Record};

use crate::capture::Thread;
use crate::events::ruby::{allocations, attach, gvl};
use crate::lifecycle::scopes;
use crate::runtimes::ruby::api::{Api, FALSE, TRUE, Value};
use crate::runtimes::ruby::{Vm, vm};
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
        unsafe { attach() };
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
    let methods: [(&CStr, *const (), c_int); 8] = [
        (c"open_scope", open_scope as _, 4),
        (c"close_scope", close_scope as _, 1),
        (c"close_foreign_scope", close_foreign_scope as _, 3),
        (c"thread_ids", thread_ids as _, 0),
        (c"set_label", set_label as _, 2),
        (c"stack", stack as _, 0),
        (c"count_allocations", count_allocations as _, 2),
        (c"take_allocations", take_allocations as _, 0),
    ];
    // SAFETY: as the caller promises, and each function takes so many arguments after its receiver.
    unsafe {
        let Some(Vm { api, .. }) = attach() else { return };
        let module = (api.rb_define_module_under)(
            (api.rb_define_module)(c"Softstep".as_ptr()),
            c"Native".as_ptr(),
        );
        for (name, function, arity) in methods {
            (api.rb_define_singleton_method)(module, name.as_ptr(), function, arity);
        }
    }
}

/// Runs a method's body, and raises the error number that it may give.
fn method(what: &CStr, body: impl FnOnce(&Vm, &Api) -> Result<Value, c_int>) -> Value {
    let Some(vm) = vm() else { return FALSE };
    // SAFETY: a method has the GVL, and no frame of ours needs dropping.
    body(vm, &vm.api)
        .unwrap_or_else(|error| unsafe { (vm.api.rb_syserr_fail)(error, what.as_ptr()) })
}

fn check(error: c_int) -> Result<Value, c_int> {
    if error == 0 { Ok(TRUE) } else { Err(error) }
}

/// # Safety
/// The caller must have the GVL.
unsafe fn array(api: &Api, items: impl IntoIterator<Item = Value>) -> Value {
    // SAFETY: as the caller promises.
    unsafe {
        items.into_iter().fold((api.rb_ary_new)(), |array, item| (api.rb_ary_push)(array, item))
    }
}

/// A frame's label, file, first line and line.
///
/// # Safety
/// The caller must have the GVL, and the handle must be live.
unsafe fn frame(api: &Api, handle: Value, line: c_int) -> Value {
    // SAFETY: as the caller promises.
    unsafe {
        let frame = array(api, []);
        let absolute =
            Some((api.rb_profile_frame_absolute_path)(handle)).filter(|&path| path != api.nil);
        (api.rb_ary_push)(frame, (api.rb_profile_frame_full_label)(handle));
        (api.rb_ary_push)(frame, absolute.unwrap_or_else(|| (api.rb_profile_frame_path)(handle)));
        (api.rb_ary_push)(frame, (api.rb_profile_frame_first_lineno)(handle));
        (api.rb_ary_push)(frame, (api.rb_ull2inum)(line.max(0) as u64))
    }
}

/// The recorder may take milliseconds to write a file, and other threads should run meanwhile.
fn await_file(vm: &Vm, mut wait: &mut dyn FnMut() -> c_int) -> Result<Value, c_int> {
    extern "C" fn run(wait: usize) -> usize {
        // SAFETY: this is the pointer that is passed below, to a caller that waits.
        unsafe { (*(wait as *mut &mut dyn FnMut() -> c_int))() as usize }
    }
    // SAFETY: only methods call this, and they have the GVL.
    unsafe {
        vm.names.resolve(vm);
        check((vm.api.rb_thread_call_without_gvl)(run, &raw mut wait as usize, 0, 0) as c_int)
    }
}

unsafe extern "C" fn open_scope(
    _: Value,
    mut path: Value,
    period_ns: Value,
    wall: Value,
    own: Value,
) -> Value {
    // SAFETY: a method has the GVL, and Ruby checks each conversion.
    method(c"softstep cannot start a profile", |vm, api| unsafe {
        let options = ScopeOptions {
            period_ns: (api.rb_num2ull)(period_ns),
            path: (api.rb_string_value_cstr)(&mut path),
            flags: if wall == TRUE { WALL } else { 0 } | if own == TRUE { THIS_THREAD } else { 0 },
            format: Format::Stackprof as u8,
            separator: 0,
            filter: None,
            filter_argument: core::ptr::null_mut(),
        };
        let scope = scopes::open(&options, c"").map_err(|error| error.0)?;
        gvl::note_holding(vm);
        Ok((api.rb_ull2inum)(scope))
    })
}

const CANNOT_STOP: &CStr = c"softstep cannot finish a profile";

unsafe extern "C" fn close_scope(_: Value, scope: Value) -> Value {
    method(CANNOT_STOP, |vm, api| {
        // SAFETY: a method has the GVL, and Ruby checks the conversion.
        let scope = unsafe { (api.rb_num2ull)(scope) };
        await_file(vm, &mut || scopes::close(scope).err().map_or(0, |error| error.0))
    })
}

/// Has another thread's scope written and ended. That thread must still close it, to free its place.
unsafe extern "C" fn close_foreign_scope(
    _: Value,
    scope: Value,
    thread: Value,
    tid: Value,
) -> Value {
    const THREAD_CPU_CLOCK: c_int = 6;
    method(CANNOT_STOP, |vm, api| {
        // SAFETY: a method has the GVL, and Ruby checks the conversions.
        let [scope, thread, tid] =
            [scope, thread, tid].map(|number| unsafe { (api.rb_num2ull)(number) });
        if let cpu_ns @ Some(_) = sys::time::read(!(tid as c_int) << 3 | THREAD_CPU_CLOCK)
            && crate::scopes::is_any_observed()
        {
            link::emit(Record::Mark { thread, cpu_ns });
        }
        link::emit(Record::ScopeWanted { scope, closes: true });
        await_file(vm, &mut || link::await_outputs().err().map_or(0, |error| error.0))
    })
}

unsafe extern "C" fn thread_ids(_: Value) -> Value {
    method(CANNOT_STOP, |_, api| {
        let ids =
            Thread::current().map_or([0; 2], |thread| [thread.slot.id(), thread.slot.tid().into()]);
        // SAFETY: a method has the GVL.
        Ok(unsafe { array(api, ids.into_iter().map(|id| (api.rb_ull2inum)(id))) })
    })
}

unsafe extern "C" fn set_label(_: Value, mut key: Value, mut value: Value) -> Value {
    // SAFETY: a method has the GVL, and Ruby checks each conversion.
    method(c"softstep cannot set a label", |_, api| unsafe {
        let key = (api.rb_string_value_cstr)(&mut key);
        let value =
            (value != api.nil).then(|| CStr::from_ptr((api.rb_string_value_cstr)(&mut value)));
        scopes::set_label(Some(CStr::from_ptr(key)), value).map(|()| TRUE).map_err(|error| error.0)
    })
}

/// The caller's frames, leaf first.
unsafe extern "C" fn stack(_: Value) -> Value {
    const MAX_DEPTH: usize = 2048;
    // SAFETY: a method has the GVL. The handles are on the native stack, which pins them.
    method(c"", |_, api| unsafe {
        let (mut handles, mut lines) = ([0; MAX_DEPTH], [0; MAX_DEPTH]);
        let depth = (api.rb_profile_frames)(
            0,
            MAX_DEPTH as c_int,
            handles.as_mut_ptr(),
            lines.as_mut_ptr(),
        );
        Ok(array(api, (1..depth as usize).map(|index| frame(api, handles[index], lines[index]))))
    })
}

unsafe extern "C" fn count_allocations(_: Value, interval: Value, keeps_times: Value) -> Value {
    // SAFETY: a method has the GVL, and Ruby checks the conversion.
    method(c"softstep cannot start a profile", |vm, api| unsafe {
        // An active agent hears of forks.
        scopes::caller().map_err(|error| error.0)?;
        allocations::start(vm, (api.rb_num2ull)(interval), keeps_times == TRUE);
        Ok(TRUE)
    })
}

/// Each node's frame, caller and count, and then each sample's node and time, as two flat arrays.
unsafe extern "C" fn take_allocations(_: Value) -> Value {
    // SAFETY: a method has the GVL, and the counter's handles are kept alive until it is cleared.
    method(c"", |vm, api| unsafe {
        let push = |list, numbers: [u64; 2]| {
            numbers
                .into_iter()
                .for_each(|number| _ = (api.rb_ary_push)(list, (api.rb_ull2inum)(number)))
        };
        let (nodes, times) = (array(api, []), array(api, []));
        let take_node = |node: allocations::Node| {
            (api.rb_ary_push)(nodes, frame(api, node.handle, node.line));
            push(nodes, [node.caller as u64, node.count]);
        };
        allocations::stop(vm, take_node, |sample| push(times, sample));
        Ok(array(api, [nodes, times]))
    })
}
