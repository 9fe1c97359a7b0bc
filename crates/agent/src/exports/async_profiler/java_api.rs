//! The native methods of `one.profiler.AsyncProfiler`.

use core::ffi::{CStr, c_void};

use super::bytes::{Bytes, c_text};
use super::failure::{Failure, Kind, Result};
use super::hotspot;
use super::jni::{Env, NativeMethod, Object};
use super::session::{self, Caller};
use crate::sys::{self, text};

/// How far down the stack the call of `System.load` is looked for.
const MAX_LOADER_FRAMES: usize = 16;

fn or_throw<T>(env: Env, result: Result<T>) -> Option<T> {
    result.map_or_else(
        |Failure { kind, message }| {
            let class = match kind {
                Kind::Argument => c"java/lang/IllegalArgumentException",
                Kind::State => c"java/lang/IllegalStateException",
                Kind::File => c"java/io/IOException",
            };
            env.throw(class, &message)
        },
        Some,
    )
}

/// For the methods that declare no `IOException`.
fn execute_unchecked(env: Env, command: &CStr) -> Option<Bytes> {
    let result = session::execute(command, Caller::Java);
    or_throw(env, result.map_err(|failure| Failure { kind: Kind::State, ..failure }))?
}

#[cfg_attr(not(test), unsafe(export_name = "Java_one_profiler_AsyncProfiler_start0"))]
unsafe extern "C" fn start(env: Env, _: Object, event: Object, interval: i64, reset: u8) {
    // SAFETY: the method is declared with a string.
    let Some(event) = (unsafe { env.text(event) }) else { return };
    let mut digits = [0; 20];
    let command = Bytes::join(&[
        if reset == 0 { b"resume,event=" } else { b"start,event=" },
        c_text(&event).to_bytes(),
        if interval > 0 { b",interval=" } else { b"" },
        if interval > 0 { text::decimal(interval as u64, &mut digits) } else { b"" },
        b"\0",
    ]);
    execute_unchecked(env, c_text(&command));
}

#[cfg_attr(not(test), unsafe(export_name = "Java_one_profiler_AsyncProfiler_stop0"))]
extern "C" fn stop(env: Env, _: Object) {
    execute_unchecked(env, c"stop");
}

#[cfg_attr(not(test), unsafe(export_name = "Java_one_profiler_AsyncProfiler_execute0"))]
unsafe extern "C" fn execute_for_text(env: Env, _: Object, command: Object) -> Object {
    // SAFETY: the method is declared with a string.
    let reply = unsafe { env.text(command) }.and_then(|command| {
        let reply = or_throw(env, session::execute(c_text(&command), Caller::Java))?;
        env.string(reply.as_deref().unwrap_or(b"OK"))
    });
    reply.unwrap_or_default()
}

#[cfg_attr(not(test), unsafe(export_name = "Java_one_profiler_AsyncProfiler_execute1"))]
unsafe extern "C" fn execute_for_bytes(env: Env, _: Object, command: Object) -> Object {
    // SAFETY: the method is declared with a string.
    let reply = unsafe { env.text(command) }.and_then(|command| {
        let reply = or_throw(env, session::execute(c_text(&command), Caller::Java))?;
        env.byte_array(&reply.unwrap_or_default())
    });
    reply.unwrap_or_default()
}

#[cfg_attr(not(test), unsafe(export_name = "Java_one_profiler_AsyncProfiler_getSamples"))]
extern "C" fn samples(env: Env, _: Object) -> i64 {
    let metrics = execute_unchecked(env, c"metrics").unwrap_or_default();
    let number = str::from_utf8(&metrics).ok().and_then(|line| line.split_whitespace().nth(1));
    number.and_then(|number| number.parse().ok()).unwrap_or(0)
}

/// A null thread is the caller. Java holds the lock of any other, and has seen that it is alive.
#[cfg_attr(not(test), unsafe(export_name = "Java_one_profiler_AsyncProfiler_filterThread0"))]
unsafe extern "C" fn filter_thread(env: Env, _: Object, thread: Object, is_chosen: u8) {
    let tid = || match thread.non_null() {
        None => sys::tid(),
        Some(thread) => {
            // SAFETY: the method is declared with a thread.
            hotspot::tid_of(unsafe { env.long_field(thread, c"java/lang/Thread", c"eetop") }?)
        }
    };
    session::choose_thread(tid, is_chosen != 0);
}

/// Gives the methods to the class that is loading the library. JMH has a class of its own for
/// them, and other tools move async-profiler's to another package.
pub fn register_with_loading_class(env: Env) {
    let methods: [(&CStr, &CStr, *const c_void); 6] = [
        (c"start0", c"(Ljava/lang/String;JZ)V", start as _),
        (c"stop0", c"()V", stop as _),
        (c"execute0", c"(Ljava/lang/String;)Ljava/lang/String;", execute_for_text as _),
        (c"execute1", c"(Ljava/lang/String;)[B", execute_for_bytes as _),
        (c"getSamples", c"()J", samples as _),
        (c"filterThread0", c"(Ljava/lang/Thread;Z)V", filter_thread as _),
    ];
    env.in_frame(|| {
        let Some(class) = loading_class(env) else { return };
        for (name, signature, function) in methods {
            let method =
                NativeMethod { name: name.as_ptr(), signature: signature.as_ptr(), function };
            // SAFETY: each function has the signature that stands beside it.
            if !unsafe { env.register(class, &method) } {
                // A class need not declare them all.
                env.clear_exception();
            }
        }
    });
    env.clear_exception();
}

/// The caller of `System.load` or `System.loadLibrary`. An exception's stack trace tells that as
/// well as JVMTI would, and turns nothing on in the JVM.
fn loading_class(env: Env) -> Option<Object> {
    // SAFETY: neither method takes an argument, and each gives what the next step needs.
    let mut classes = unsafe {
        let throwable = env.construct(c"java/lang/Throwable", c"()V", &[])?;
        let trace =
            env.call(throwable, c"getStackTrace", c"()[Ljava/lang/StackTraceElement;", &[])?;
        env.elements(trace).take(MAX_LOADER_FRAMES).map_while(move |frame| {
            env.text(env.call(frame, c"getClassName", c"()Ljava/lang/String;", &[])?)
        })
    };
    classes.find(|name| c_text(name) == c"java.lang.System")?;
    let mut name = classes.next()?;
    name.iter_mut().filter(|byte| **byte == b'.').for_each(|dot| *dot = b'/');
    env.class(c_text(&name))
}
