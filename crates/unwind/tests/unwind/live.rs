//! Runs C code in this process, and lets a test walk its stack at every `SIGTRAP`.

#![allow(unsafe_code)]

use std::cell::Cell;
use std::ffi::{CStr, CString, c_int, c_void};
use std::ops::Range;
use std::process::Command;
use std::sync::Mutex;
use std::{fs, mem, ptr, slice};

use softstep_spool::{End, Frame};
use softstep_unwind::{Memory, Module, Registers, RuleCache, Target, walk};

const MAX_DEPTH: usize = 96;

/// Addresses, leaf first. A trap may interrupt `malloc`, so this does not allocate.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(C)]
pub struct Stack([u64; MAX_DEPTH], usize);

impl Stack {
    fn push(&mut self, address: u64) {
        if self.1 < MAX_DEPTH {
            self.0[self.1] = address;
            self.1 += 1;
        }
    }

    pub fn addresses(&self) -> &[u64] {
        &self.0[..self.1]
    }

    pub fn describe(&self) -> Vec<String> {
        self.addresses().iter().map(|&address| place(address)).collect()
    }
}

/// `file:symbol+offset in the file`.
pub fn place(address: u64) -> String {
    // SAFETY: `dladdr` takes any address, and its strings are null or live as long as the library.
    unsafe {
        let mut info: libc::Dl_info = mem::zeroed();
        libc::dladdr(address as _, &mut info);
        let text = |text: *const libc::c_char| match text.is_null() {
            true => "".into(),
            false => CStr::from_ptr(text).to_string_lossy(),
        };
        let offset = address - info.dli_fbase as u64;
        format!("{}:{}+{offset:x}", text(info.dli_fname), text(info.dli_sname))
    }
}

/// A thread that is stopped at a trap.
pub struct Trap<'a> {
    process: &'a Process,
    pub registers: Registers,
}

impl Trap<'_> {
    pub fn walk(&self, registers: Registers) -> (Stack, End) {
        let mut stack = Stack([0; MAX_DEPTH], 0);
        let end = walk(self.process, &self.process.cache, registers, |frame| match frame {
            // The key of each module is its bias.
            Frame::Native { module, address } => stack.push(module + address),
            _ => stack.push(0),
        });
        (stack, end)
    }

    /// The stack according to libgcc, from the interrupted frame on.
    pub fn by_libgcc(&self) -> Stack {
        type Visit = extern "C" fn(*mut c_void, &mut Stack) -> c_int;
        unsafe extern "C" {
            fn _Unwind_Backtrace(visit: Visit, stack: &mut Stack) -> c_int;
            fn _Unwind_GetIPInfo(context: *mut c_void, interrupted: &mut c_int) -> u64;
        }
        extern "C" fn visit(context: *mut c_void, stack: &mut Stack) -> c_int {
            let mut interrupted = 0;
            // SAFETY: libgcc passed this context.
            let address = unsafe { _Unwind_GetIPInfo(context, &mut interrupted) };
            if address != 0 && (interrupted != 0 || stack.1 > 0) {
                stack.push(address - u64::from(interrupted == 0));
            }
            0
        }
        let mut stack = Stack([0; MAX_DEPTH], 0);
        // SAFETY: the callback has the signature that libgcc expects.
        unsafe { _Unwind_Backtrace(visit, &mut stack) };
        stack
    }
}

struct Watch<'a> {
    process: Process,
    on_trap: &'a mut dyn FnMut(&Trap),
}

thread_local!(static WATCH: Cell<*mut c_void> = const { Cell::new(ptr::null_mut()) });

/// Whether a program or file is installed. In CI it must be.
pub fn have(what: &str) -> bool {
    softstep_testing::satisfied(softstep_testing::installed(what))
}

/// Builds `programs/NAME.c` as a library and calls its `run`. `on_trap` must not allocate.
pub fn run(name: &str, compiler: &str, mut on_trap: impl FnMut(&Trap)) {
    static ALONE: Mutex<()> = Mutex::new(());
    let folder = tempfile::tempdir().unwrap();
    let library = folder.path().join("subject.so");
    let source = format!("{}/tests/unwind/programs/{name}.c", env!("CARGO_MANIFEST_DIR"));
    let script = format!("{compiler} -shared -fPIC -Wl,-z,lazy \"$0\" -o \"$1\" -lm");
    let built = Command::new("sh").args(["-c", &script, &source]).arg(&library).status();
    assert!(built.unwrap().success());
    let library = CString::new(library.to_str().unwrap()).unwrap();

    let _alone = ALONE.lock().unwrap();
    // Traps are handled on a stack of their own, which leaves the subject's stale frames be.
    let mut room = vec![0u8; 1 << 20];
    // SAFETY: the library is ours and `run` has that signature. The handler, its stack and the
    // watch are in use only during the call.
    unsafe {
        let handle = libc::dlopen(library.as_ptr(), libc::RTLD_LAZY);
        assert!(!handle.is_null());
        let subject: extern "C" fn() = mem::transmute(libc::dlsym(handle, c"run".as_ptr()));
        let mut watch = Watch { process: Process::now(), on_trap: &mut on_trap };
        WATCH.set((&raw mut watch).cast());
        let mut action: libc::sigaction = mem::zeroed();
        action.sa_sigaction = handle_trap as *const () as usize;
        action.sa_flags = libc::SA_SIGINFO | libc::SA_ONSTACK;
        libc::sigaction(libc::SIGTRAP, &action, ptr::null_mut());
        let ours = libc::stack_t { ss_sp: room.as_mut_ptr().cast(), ss_flags: 0, ss_size: 1 << 20 };
        let mut theirs = mem::zeroed();
        libc::sigaltstack(&ours, &mut theirs);
        subject();
        libc::sigaltstack(&theirs, ptr::null_mut());
    }
}

extern "C" fn handle_trap(_: c_int, _: *mut libc::siginfo_t, context: &libc::ucontext_t) {
    use libc::*;
    const DWARF_ORDER: [c_int; 17] = [
        REG_RAX, REG_RDX, REG_RCX, REG_RBX, REG_RSI, REG_RDI, REG_RBP, REG_RSP, REG_R8, REG_R9,
        REG_R10, REG_R11, REG_R12, REG_R13, REG_R14, REG_R15, REG_RIP,
    ];
    let values = DWARF_ORDER.map(|index| context.uc_mcontext.gregs[index as usize] as u64);
    // SAFETY: `run` set the pointer on this thread, and does not use the watch meanwhile.
    let watch = unsafe { &mut *WATCH.get().cast::<Watch>() };
    (watch.on_trap)(&Trap { process: &watch.process, registers: Registers::all(values) });
}

/// This process's modules, and the calling thread's stack.
struct Process {
    modules: Vec<Module>,
    readable: Vec<Range<u64>>,
    cache: Box<RuleCache>,
}

impl Process {
    fn now() -> Self {
        unsafe extern "C" fn add(
            info: *mut libc::dl_phdr_info,
            _: usize,
            to: *mut c_void,
        ) -> c_int {
            // SAFETY: the loader passes a valid entry, and the pointer that `now` gave it.
            let (bias, segments, process) = unsafe {
                let segments = slice::from_raw_parts((*info).dlpi_phdr, (*info).dlpi_phnum.into());
                ((*info).dlpi_addr, segments, &mut *to.cast::<Process>())
            };
            let of = |kind| segments.iter().filter(move |segment| segment.p_type == kind);
            let loads: Vec<_> = of(libc::PT_LOAD)
                .map(|load| bias + load.p_vaddr..bias + load.p_vaddr + load.p_memsz)
                .collect();
            let eh_frame_hdr = of(libc::PT_GNU_EH_FRAME).next().map_or(0, |header| header.p_vaddr);
            let (start, end) = (loads[0].start, loads[loads.len() - 1].end);
            process.modules.push(Module {
                key: bias,
                start,
                end,
                bias,
                eh_frame_hdr,
                unindexed_eh_frame: 0,
            });
            process.readable.extend(loads);
            0
        }
        let maps = fs::read_to_string("/proc/self/maps").unwrap();
        let mappings = maps.lines().map(|line| {
            let mut ends = line.split(['-', ' ']).map(|hex| u64::from_str_radix(hex, 16).unwrap());
            ends.next().unwrap()..ends.next().unwrap()
        });
        let here = &raw const maps as u64;
        let readable = mappings.filter(|mapping| mapping.contains(&here)).collect();
        let mut process = Self { modules: Vec::new(), readable, cache: Box::default() };
        // SAFETY: the callback casts the pointer back to what it is.
        unsafe { libc::dl_iterate_phdr(Some(add), (&raw mut process).cast()) };
        process
    }

    fn bytes_at(&self, address: u64) -> Option<&[u8]> {
        let range = self.readable.iter().find(|range| range.contains(&address))?;
        // SAFETY: no library is unloaded, and the thread that owns the stack is at a trap.
        Some(unsafe { slice::from_raw_parts(address as _, (range.end - address) as usize) })
    }
}

impl Memory for Process {
    fn word(&self, address: u64) -> Option<u64> {
        Some(u64::from_le_bytes(*self.bytes_at(address)?.first_chunk()?))
    }
}

impl Target for Process {
    fn module(&self, address: u64) -> Option<Module> {
        self.modules.iter().copied().find(|module| module.contains(address))
    }

    fn bytes_from(&self, module: &Module, file_address: u64) -> Option<&[u8]> {
        self.bytes_at(module.bias + file_address)
    }

    fn first_stack_pointer(&self) -> Option<u64> {
        None
    }
}
