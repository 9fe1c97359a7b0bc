//! CRuby. Its walker already names the collector's work.

use super::WaitHint::{AskCaller, Child, Condition, Lock, Peer, Sleep, Thread, Work};
use super::{COMPILING, Conventions, Patterns, component_after, is_system_file};
use crate::model::{Function, Language};

pub static RUBY: Conventions = Conventions {
    language: Language::RUBY,
    stand_in: "[Ruby runtime]",
    modules: Patterns(&["ruby", "ruby3*", "ruby4*", "libruby*"]),
    native_functions: Patterns::NONE,
    allocators: ALLOCATORS,
    is_plumbing: |_, _| false,
    plain_names: &[(COMPILER, COMPILING)],
    library,
    housekeeping: Patterns::NONE,
    scheduler: Patterns::NONE,
    waits: &[
        (Patterns(&["*Mutex#sleep"]), AskCaller),
        (Patterns(&["*ConditionVariable#wait*", "Monitor#wait_for_cond"]), Condition),
        (Patterns(&["*Queue#pop", "*Queue#shift", "*Queue#deq"]), Condition),
        (Patterns(&["*Mutex#synchronize", "*Mutex#lock", "Monitor#*", "File#flock"]), Lock),
        (Patterns(&["*#accept", "NIO::Selector#select", "Ractor.receive"]), Work),
        (Patterns(&["Thread#join", "Thread#value", "*Queue#push", "Ractor#take"]), Thread),
        (Patterns(&["Process.wait*", "Process::Status.wait", "Kernel#system", "Kernel#`"]), Child),
        (Patterns(&["Kernel#sleep", "Kernel.sleep"]), Sleep),
        (Patterns(&["IO#*", "IO.select", "*Socket#*", "*Socket.*", "Addrinfo.*"]), AskCaller),
        (Patterns(&["Net::*", "PG::*", "Mysql2::*", "RedisClient::*"]), Peer),
    ],
};

const ALLOCATORS: Patterns = Patterns(&[
    "ruby_x*",
    "ruby_sized_x*",
    "rb_xmalloc*",
    "rb_xcalloc*",
    "rb_xrealloc*",
    "objspace_x*",
    "rb_gc_impl_malloc",
    "rb_gc_impl_calloc",
    "rb_gc_impl_realloc",
    "*newobj_*",
]);

const COMPILER: Patterns = Patterns(&[
    "rb_yjit_compile_*",
    "rb_yjit_iseq_gen_entry_point",
    "yjit::*",
    "zjit::*",
    "rb_iseq_compile_*",
    "pm_iseq_compile_*",
    "rb_parser_compile_*",
    "rb_parser_load_file",
    "pm_parse",
]);

fn library<'a>(_: &'a Function, file: Option<&'a str>) -> Option<&'a str> {
    const STANDARD: Patterns = Patterns(&["<internal:*", "*/lib/ruby/*"]);
    // A method that is written in C has no file.
    let Some(file) = file else { return Some("Ruby's core") };
    let is_standard = STANDARD.matches(file) || is_system_file(file);
    component_after(file, "/gems/").or(is_standard.then_some("Ruby's standard library"))
}
