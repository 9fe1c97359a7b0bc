//! One run of the profiler, from a start to a stop, and the ways to get its samples out.

use core::ffi::{CStr, c_int};

use softstep_abi::async_profiler::{Event, Options, Output};
use softstep_abi::table::{CHOSEN_THREADS, JAVA_ONLY, MEMORY, NO_FILE, RESUME, ScopeOptions, WALL};
use softstep_launch::search::MAX_PATH;
use softstep_spool::Format;

use super::bytes::Bytes;
use super::failure::{Failure, Kind, Result};
use super::{file_name, log};
use crate::exports::table::active;
use crate::sys::signal::Blocked;
use crate::sys::{self, Errno, file};

/// The most ids that one range in `filter` chooses, so that a slip cannot flood the spool.
const MAX_RANGE: usize = 4096;

/// A command's text, and what it says.
#[derive(Clone, Copy)]
pub struct Command<'a> {
    pub text: &'a CStr,
    pub options: Options<'a>,
}

impl<'a> Command<'a> {
    pub fn parse(text: &'a CStr) -> Result<Self> {
        let options = text.to_str().map_err(|_| ("options", "they are not UTF-8"));
        let options = options.and_then(Options::parse);
        Ok(Self { text, options: options.map_err(|(option, why)| Failure::argument(option, why))? })
    }
}

#[derive(Clone, Copy)]
pub struct Scope {
    pub id: u64,
    /// Which of a loop's files it is for.
    pub number: u64,
    /// Whether the recorder knows the file that `start` named, and so writes it after a kill too.
    pub has_file: bool,
}

fn check(error: c_int) -> sys::Result<()> {
    if error == 0 { Ok(()) } else { Err(Errno(error)) }
}

/// The recorder only replaces files, so the shim writes to a device or a pipe itself.
fn is_stream(path: &CStr) -> bool {
    let is_special = |status: libc::stat| {
        !matches!(status.st_mode & libc::S_IFMT, libc::S_IFREG | libc::S_IFDIR)
    };
    // These may lead to a file that the program is writing.
    let is_descriptor = ["/dev/std", "/dev/fd/", "/proc/self/fd/"]
        .iter()
        .any(|start| path.to_bytes().starts_with(start.as_bytes()));
    is_descriptor || file::status(path).is_ok_and(is_special)
}

impl Scope {
    /// If the file cannot be written now, it warns. The program may yet make the file's folder.
    pub fn open(command: Command, number: u64, resumes: bool, log: &log::Log) -> Result<Self> {
        let (options, mut buffer) = (&command.options, [0; MAX_PATH]);
        let chosen = options.chosen_threads();
        let open = |path: Option<&CStr>| {
            let flags = [
                (NO_FILE, path.is_none()),
                (WALL, options.needs_wall_time()),
                (RESUME, resumes),
                (MEMORY, options.allocation_interval().is_some()),
                (JAVA_ONLY, !options.records(Event::NativeMemory)),
                (CHOSEN_THREADS, chosen.is_some() || options.event() == Event::Unsupported),
            ];
            let wanted = ScopeOptions {
                path: path.unwrap_or_default().as_ptr(),
                period_ns: options.period_ns(),
                flags: flags.iter().map(|&(flag, is_set)| if is_set { flag } else { 0 }).sum(),
                format: Format::AsyncProfiler as u8,
                separator: 0,
                filter: None,
                filter_argument: core::ptr::null_mut(),
                memory_interval: options.allocation_interval().unwrap_or(0),
            };
            let mut id = 0;
            // SAFETY: the path and the style are C strings, and there is no filter.
            check(unsafe { (active().open_styled_scope)(&wanted, command.text.as_ptr(), &mut id) })
                .map(|()| id)
        };
        let path = match options.file {
            Some(pattern) => Some(file_name::expand(pattern, number, &mut buffer)?),
            None => None,
        };
        let attempt = path.filter(|path| !is_stream(path)).map(|path| (path, open(Some(path))));
        let scope = match attempt {
            Some((_, Ok(id))) => Self { id, number, has_file: true },
            _ => {
                let id = open(None)
                    .map_err(|error| Failure::system(Kind::State, b"cannot start", error))?;
                Self { id, number, has_file: false }
            }
        };
        if let Some((path, Err(error))) = attempt {
            log.warn(&[&Failure::file(path, error).message, b"; it is tried again at the end"]);
        }
        for tid in chosen.into_iter().flatten().flat_map(|range| range.take(MAX_RANGE)) {
            (active().choose_thread)(scope.id, tid, true);
        }
        Ok(scope)
    }

    /// Ends the sampling. The recorder keeps the samples, and with `writes` writes its file.
    pub fn stop(self, start: Command, writes: bool) -> Result<()> {
        let subject = start.options.file.unwrap_or("cannot stop");
        check((active().stop_scope)(self.id, writes))
            .map_err(|error| Failure::system(Kind::File, subject.as_bytes(), error))
    }

    /// Writes the samples so far to the file that `start` named.
    pub fn flush(self, start: Command, blocked: &Blocked) -> Result<()> {
        if !self.has_file {
            return self.dump(start, blocked).map(drop);
        }
        let subject = start.options.file.unwrap_or_default();
        check((active().flush_scope)(self.id))
            .map_err(|error| Failure::system(Kind::File, subject.as_bytes(), error))
    }

    /// Writes the samples so far as a command asks. With no file named, it returns them.
    pub fn dump(self, command: Command, blocked: &Blocked) -> Result<Option<Bytes>> {
        let mut buffer = [0; MAX_PATH];
        let Some(pattern) = command.options.file else {
            return match command.options.output() {
                Output::Jfr => Err(Failure::state("jfr needs file=PATH")),
                _ => self.read(command, blocked).map(Some),
            };
        };
        let path = file_name::expand(pattern, self.number, &mut buffer)?;
        if is_stream(path) {
            log::write_file(path, 0, &self.read(command, blocked)?, blocked)
                .map_err(|error| Failure::file(path, error))?;
        } else {
            self.write(command, path)?;
        }
        Ok(None)
    }

    fn write(self, command: Command, path: &CStr) -> Result<()> {
        // SAFETY: both are C strings.
        check(unsafe { (active().dump_scope)(self.id, path.as_ptr(), command.text.as_ptr()) })
            .map_err(|error| Failure::file(path, error))
    }

    fn read(self, command: Command, blocked: &Blocked) -> Result<Bytes> {
        let mut buffer = [0; MAX_PATH];
        let path = file_name::temporary(&mut buffer)?;
        self.write(command, path)?;
        Bytes::take_file(path, blocked).map_err(|error| Failure::file(path, error))
    }
}
