//! Gives each module a key, and announces it to the recorder once.

use core::sync::atomic::{AtomicU64, Ordering::Relaxed};

use softstep_launch::search::{MAX_PATH, join};
use softstep_spool::{Record, is_transient};

use super::image::loaded_ns;
use super::mapping::control;
use super::module_files;
use super::writer::emit_with;
use crate::loader::{self, Object};
use crate::sys::{self, hash};

const ANNOUNCED_COUNT: usize = 512;
const ANNOUNCED_PROBES: usize = 16;

/// Keys whose records are in the spool. A forked child rightly inherits them. One that finds no
/// place here is merely announced again.
#[unsafe(link_section = ".bss.tables")]
static ANNOUNCED: [AtomicU64; ANNOUNCED_COUNT] = [const { AtomicU64::new(0) }; ANNOUNCED_COUNT];

/// Works out a module's key, and says whether the recorder has been told of it.
#[cold]
pub fn announce_module(object: &Object) -> (u64, bool) {
    let name = match object.entry {
        entry if entry.is_program() => loader::program_path(),
        _ if object.is_vdso() => b"[vdso]",
        entry => entry.path().to_bytes(),
    };
    let (mut folder, mut whole) = ([0; MAX_PATH], [0; MAX_PATH]);
    let path = match name {
        [b'/' | b'[', ..] => [b"", b"", name],
        _ => [sys::file::current_folder(&mut folder).unwrap_or(b"."), b"/", name],
    };
    let build_id = object.build_id();
    // With no build id, only the file's time tells a rebuilt file from the one before.
    let modified = build_id.is_empty().then(|| sys::file::status(join(&mut whole, &path)?).ok());
    let modified = modified.flatten().map_or(0, |file| file.st_mtime << 30 ^ file.st_mtime_nsec);
    let key = hash(&[name, object.table, build_id, &modified.to_le_bytes()]).max(1);

    let places =
        (0..ANNOUNCED_PROBES).map(|step| &ANNOUNCED[(key as usize + step) % ANNOUNCED_COUNT]);
    if places.clone().any(|place| place.load(Relaxed) == key) {
        return (key, true);
    }
    let record = Record::Module {
        key,
        start: object.extent().start,
        loaded_by_ns: if object.is_permanent() { loaded_ns() } else { sys::time::now_ns() },
        build_id_bytes: build_id.len() as u8,
        is_agent: object.entry.is_agent(),
    };
    let emit = || emit_with(record, &[build_id, path[0], path[1], path[2]]);
    let is_urgent = !object.entry.is_agent()
        && is_transient(path.into_iter().find(|part| !part.is_empty()).unwrap_or_default())
        && control().is_some_and(|control| !control.opening.is_held(key));
    let is_stored = match is_urgent.then(|| join(&mut whole, &path)).flatten() {
        Some(path) => module_files::hand_over(object, key, path, emit),
        None => emit(),
    };
    if is_stored {
        places.into_iter().any(|place| place.compare_exchange(0, key, Relaxed, Relaxed).is_ok());
    }
    (key, is_stored)
}

pub(super) fn forget_announcements() {
    ANNOUNCED.iter().for_each(|place| place.store(0, Relaxed));
}
