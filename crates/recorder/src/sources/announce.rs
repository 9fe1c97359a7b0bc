//! The records that tell of the modules and functions which a walk from outside has met.

use std::fs::File;
use std::os::unix::ffi::OsStrExt;

use softstep_spool::{Author, Record, RecordEntry};

use super::remote::Findings;
use crate::well_known::is_agent;

/// The files of modules, by their keys. A module's path may lead to another file by the time that
/// its record is read, so the one that ran is handed over beside the spool.
#[derive(Default)]
pub struct ModuleFiles(Vec<(u64, File)>);

impl ModuleFiles {
    pub fn take(&mut self) -> Vec<(u64, File)> {
        std::mem::take(&mut self.0)
    }
}

pub fn module(
    author: Author,
    key: u64,
    start: u64,
    build_id: &[u8],
    path: &std::path::Path,
) -> RecordEntry {
    let build_id = &build_id[..build_id.len().min(u8::MAX.into())];
    let (loaded_by_ns, build_id_bytes) = (author.time_ns, build_id.len() as u8);
    let body =
        Record::Module { key, start, loaded_by_ns, build_id_bytes, is_agent: is_agent(path) };
    RecordEntry { author, body, text: [build_id, path.as_os_str().as_bytes()].concat() }
}

/// Takes the modules and functions out of `findings`.
pub fn findings(
    author: Author,
    findings: &mut Findings,
    files: &mut ModuleFiles,
) -> Vec<RecordEntry> {
    let modules = findings.objects.drain(..).map(|(object, start)| {
        if files.0.iter().all(|&(key, _)| key != object.key) {
            files.0.extend(object.file().map(|file| (object.key, file)));
        }
        module(author, object.key, start, &object.build_id, &object.path)
    });
    let functions = findings.functions.drain(..).map(|new| {
        let body = Record::Function { function: new.id, first_line: new.first_line };
        RecordEntry { author, body, text: [new.language.as_bytes(), b"\0", &new.text].concat() }
    });
    modules.chain(functions).collect()
}
