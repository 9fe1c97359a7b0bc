//! The frames of a Go program that links to libc. It has no `.eh_frame` of its own.

use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use softstep_elf::{self as elf, Segment};
use softstep_runtimes::go::{Module, Table};

use crate::loader::Object;

/// The key of the file that was searched last, and in that file the virtual addresses of its table,
/// or 0, and of its first function. A process has one Go runtime.
static SEARCHED: AtomicU64 = AtomicU64::new(0);
static TABLE: AtomicU64 = AtomicU64::new(0);
static TEXT: AtomicU64 = AtomicU64::new(0);

fn search(object: &Object) -> Option<(u64, u64)> {
    let variables =
        elf::segments(object.table).filter(|it| it.kind == Segment::LOAD && it.writable);
    let variables = variables.filter_map(|it| object.bytes_from(it.address.next_multiple_of(8)));
    let in_file = |module: Module| {
        (module.table.wrapping_sub(object.bias()), module.text.wrapping_sub(object.bias()))
    };
    let mut candidates = variables.flat_map(Module::candidates).map(in_file);
    candidates.find(|&(table, text)| parse(object, table, text).is_some())
}

fn parse<'a>(object: &Object<'a>, table: u64, text: u64) -> Option<Table<'a>> {
    Table::parse(object.bytes_from(table)?, text)
}

/// The function table of the file that has this key, if it is a Go program.
#[cold]
pub fn table<'a>(object: &Object<'a>, key: u64) -> Option<Table<'a>> {
    if SEARCHED.load(Acquire) != key {
        let (table, text) = object.is_go().then(|| search(object).unwrap_or_default())?;
        TABLE.store(table, Relaxed);
        TEXT.store(text, Relaxed);
        SEARCHED.store(key, Release);
    }
    parse(object, TABLE.load(Relaxed), TEXT.load(Relaxed))
}
