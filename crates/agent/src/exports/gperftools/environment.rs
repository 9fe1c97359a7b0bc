//! gperftools' environment variables, which are read once, when the library is loaded.

use core::ffi::c_int;
use core::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, Ordering::Relaxed};

use softstep_launch::search::{MAX_PATH, join};

use super::variables::{handle_signal, number};
use super::{NO_OPTIONS, heap, with_profiler};
use crate::arch;
use crate::exports::table::active;
use crate::loader::variable;
use crate::sys::once::OnceCell;
use crate::sys::{self, Call, text};

const DEFAULT_FREQUENCY_HZ: u64 = 100;
const MAX_FREQUENCY_HZ: u64 = 4000;

struct Settings {
    frequency_hz: AtomicU64,
    is_realtime: AtomicBool,
    /// The process whose file is [`BASE_NAME`]. A forked child adds its own id to that name.
    base_pid: AtomicU32,
    /// The number that the next profile which the switch signal starts adds to the name.
    next_number: AtomicU64,
}

static SETTINGS: Settings = Settings {
    frequency_hz: AtomicU64::new(DEFAULT_FREQUENCY_HZ),
    is_realtime: AtomicBool::new(false),
    base_pid: AtomicU32::new(0),
    next_number: AtomicU64::new(0),
};
#[unsafe(link_section = ".bss.tables")]
static BASE_NAME: OnceCell<[u8; MAX_PATH]> = OnceCell::new();

/// A whole number of microseconds, as the file's header has it.
pub fn period_ns() -> u64 {
    1_000_000 / SETTINGS.frequency_hz.load(Relaxed) * 1000
}

pub fn is_realtime() -> bool {
    SETTINGS.is_realtime.load(Relaxed)
}

/// What tells the ranks of a cluster job apart, and whether the process id has to.
fn rank_suffix() -> ([&'static [u8]; 2], bool) {
    let present = |name| variable(name).filter(|value| !value.is_empty());
    let none: [&[u8]; 2] = [b"", b""];
    if let Some(rank) = present(b"PMIX_RANK") {
        ([b".rank-", rank], false)
    } else if present(b"SLURM_JOB_ID").is_some() {
        present(b"SLURM_PROCID").map_or((none, true), |id| ([b".slurmid-", id], false))
    } else if present(b"OMPI_HOME").is_some() {
        (none, true)
    } else {
        (present(b"PMI_RANK").map_or(none, |rank| [b".rank-", rank]), false)
    }
}

pub fn start_from_environment() {
    let frequency_hz = number(b"CPUPROFILE_FREQUENCY").filter(|&hz| hz != 0);
    SETTINGS
        .frequency_hz
        .store(frequency_hz.unwrap_or(DEFAULT_FREQUENCY_HZ).min(MAX_FREQUENCY_HZ), Relaxed);
    SETTINGS.is_realtime.store(variable(b"CPUPROFILE_REALTIME").is_some(), Relaxed);
    let [path, heap_prefix] =
        [&b"CPUPROFILE"[..], b"HEAPPROFILE"].map(|name| variable(name).unwrap_or_default());
    if path.is_empty() && heap_prefix.is_empty()
        || sys::real_and_effective(Call::Users).is_some_and(|(real, effective)| real != effective)
    {
        return;
    }
    let ([kind, rank], needs_pid) = rank_suffix();
    // A tcmalloc in an ancestor sets the first byte's high bit, to say that the name is taken.
    let mut buffer = [0; MAX_PATH];
    let heap_prefix = match heap_prefix.split_first() {
        Some((first, rest)) if core::str::from_utf8(heap_prefix).is_err() => {
            join(&mut buffer, &[&[first & 0x7f], rest]).unwrap_or_default().to_bytes()
        }
        _ => heap_prefix,
    };
    let (claim, mut inherited) = (sys::hash(&[path, heap_prefix, kind, rank]).max(1), 0);
    let is_child = (active().claim_name)(claim, &mut inherited) != 0;
    let asks_for_pid = variable(b"CPUPROFILE_USE_PID")
        .and_then(<[u8]>::first)
        .is_some_and(|first| b"tTyY1".contains(first));
    let (pid, mut digits) = (sys::pid().unwrap_or(0), [0; 20]);
    let [separator, own]: [&[u8]; 2] = match is_child || needs_pid || asks_for_pid {
        true => [b"_", text::decimal(pid.into(), &mut digits)],
        false => [b"", b""],
    };
    if !heap_prefix.is_empty() {
        heap::start_from_environment(heap_prefix, [kind, rank, separator, own]);
    }
    if !path.is_empty() {
        start_cpu_profiler(
            [path, kind, rank, separator, own],
            if is_child { inherited } else { 0 },
        );
    }
}

/// The file's name is in parts. `inherited` is the scope that this program has from its parent, or 0.
fn start_cpu_profiler(parts: [&[u8]; 5], inherited: u64) {
    // It is empty if it did not fit.
    let fill = |buffer: &mut [u8; MAX_PATH]| {
        if join(buffer, &parts).is_none() {
            buffer[0] = 0;
        }
    };
    let Some(name) = BASE_NAME.text_or_fill(fill).filter(|name| !name.is_empty()) else { return };
    SETTINGS.base_pid.store(sys::pid().unwrap_or(0), Relaxed);
    let has_switch = variable(b"CPUPROFILESIGNAL").is_some();
    with_profiler(|profiler| {
        if inherited != 0 {
            profiler.note_start(inherited, name);
        } else if !has_switch {
            // SAFETY: there is no filter.
            unsafe { profiler.start(name, &NO_OPTIONS) };
        }
    });
    handle_signal(b"CPUPROFILESIGNAL", toggle);
}

extern "C" fn toggle(_: c_int) {
    arch::turn_alignment_check_off();
    with_profiler(|profiler| {
        if profiler.scope != 0 {
            return profiler.stop();
        }
        let base = BASE_NAME.text().unwrap_or_default();
        let (pid, mut digits, mut buffer) = (sys::pid().unwrap_or(0), [[0; 20]; 2], [0; MAX_PATH]);
        let [pid_digits, number_digits] = &mut digits;
        let [separator, own]: [&[u8]; 2] = match pid == SETTINGS.base_pid.load(Relaxed) {
            true => [b"", b""],
            false => [b"_", text::decimal(pid.into(), pid_digits)],
        };
        let number = text::decimal(SETTINGS.next_number.fetch_add(1, Relaxed), number_digits);
        if let Some(name) = join(&mut buffer, &[base.to_bytes(), separator, own, b".", number]) {
            // SAFETY: there is no filter.
            unsafe { profiler.start(name, &NO_OPTIONS) };
        }
    });
}
