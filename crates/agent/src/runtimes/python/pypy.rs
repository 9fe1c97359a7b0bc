//! PyPy's frames. Only its own profiler knows which functions lie behind compiled code, so where
//! a stack has any, that one's handler is asked.

use core::cell::Cell;
use core::ffi::{c_int, c_void};
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicPtr, AtomicU32, AtomicUsize};

use softstep_runtimes::pypy::{COMPILED, Callees, Directory, INTERPRETED};
use softstep_spool::{End, Frame, StackBuffer};
use softstep_unwind::Target;

use super::{Heap, with_names};
use crate::link;
use crate::loader::next;
use crate::runtimes::Interrupted;

/// Another thread's turn at the handler is over within this many spins, unless it has lost its CPU.
const PATIENCE: usize = 1000;
/// In an answer, the address that comes with each entry for compiled code.
const MACHINE_CODE: u64 = 6;
/// An answer with this many entries may have run out of room.
const FULL_ANSWER: usize = 500;

/// Readers in other processes find it by its name.
#[cfg_attr(not(test), unsafe(export_name = "softstep_pypy_directory"))]
pub static DIRECTORY: AtomicPtr<Directory> = AtomicPtr::new(core::ptr::null_mut());
/// The profiler's signal handler, while the agent may call it.
pub static HANDLER: AtomicUsize = AtomicUsize::new(0);

fn directory() -> Option<&'static Directory> {
    // SAFETY: it is null, or points to memory that is never changed or unmapped.
    unsafe { DIRECTORY.load(Acquire).as_ref() }
}

/// The id of the process in which a thread is in the handler, or 0. So a forked copy finds it free.
static ASKING: AtomicU32 = AtomicU32::new(0);

/// Takes the words of a sample from PyPy's handler.
type Taker<'a> = &'a mut dyn FnMut(&[[u8; 8]]);

/// The address of a thread's [`Taker`] while it is in that handler, or 0.
#[derive(Default)]
pub struct Question(Cell<usize>);

/// A sample is a count, a depth, and that many words. One that nobody is waiting for was held up
/// behind another thread's names, and has been made up for.
pub fn take_sample(question: &Question, sample: &[u8]) {
    let taker = question.0.take();
    // SAFETY: it is null, or `ask` put it there and is still waiting on this thread.
    if let Some(taker) = unsafe { (taker as *mut Taker).as_mut() }
        && let ([_, depth, words @ ..], _) = sample.as_chunks()
    {
        taker(words.get(..u64::from_le_bytes(*depth) as usize).unwrap_or_default());
    }
}

fn ask(interrupted: &Interrupted, is_in_compiled_code: bool, mut taker: Taker) -> Option<()> {
    let handler = Some(HANDLER.load(Relaxed)).filter(|&handler| handler != 0)?;
    let (context, pid) = (interrupted.context?, link::pid());
    (0..PATIENCE)
        .inspect(|_| core::hint::spin_loop())
        .find(|_| ASKING.swap(pid, Acquire) != pid)?;
    let (question, registers) = (&interrupted.state.python.question.0, interrupted.registers);
    question.set(&raw mut taker as usize);
    // SAFETY: it is a signal handler, and is given a signal's context. It finds compiled code by the
    // return address of that code's last call, so one is put there: in the red zone, which the
    // kernel has left alone, and which gets its word back.
    unsafe {
        let below = (registers.sp() - 8) as *mut u64;
        let before = is_in_compiled_code.then(|| below.replace(registers.pc()));
        let handler: extern "C" fn(c_int, *const c_void, *const c_void) =
            core::mem::transmute(handler);
        handler(libc::SIGPROF, core::ptr::null(), core::ptr::from_ref(context).cast());
        before.inspect(|&word| below.write(word));
    }
    question.set(0);
    ASKING.store(0, Release);
    Some(())
}

pub fn walk(interrupted: &Interrupted, stack: &mut StackBuffer) -> Option<End> {
    let directory = directory()?;
    let heap = Heap::new(&interrupted.own.reader);
    // SAFETY: it only reads the thread pointer.
    let pthread = unsafe { next!(pthread_self: fn() -> u64)() };
    directory.stack(&heap, pthread).next()?;

    // PyPy's own native frames have no names, and bear no relation to the Python ones.
    let pc = interrupted.registers.pc();
    let leaf = interrupted.own.module(pc);
    let mut end = End::Root;
    if leaf.is_some() && !(directory.start..directory.end).contains(&pc) {
        let own = interrupted.own.module(directory.start).map(|module| module.key);
        let mut callees = Callees::new(own);
        let native_end = interrupted.walk_native(|frame, _| callees.add(frame, stack));
        end = callees.end(native_end);
    }

    with_names(|names| {
        // How many entries of the stack the answer covers. It has room for about 500 frames.
        let mut covered = 0;
        if directory.stack(&heap, pthread).any(|(kind, _)| kind == COMPILED) {
            ask(interrupted, leaf.is_none(), &mut |words| {
                let (pairs, mut callee) = (words.as_chunks::<2>().0, (0, 0));
                for pair in pairs {
                    let [kind, code] = pair.map(u64::from_le_bytes);
                    // A function that began in the interpreter and went on compiled is there twice.
                    if kind == COMPILED || kind == INTERPRETED && callee != (COMPILED, code) {
                        end = end.or(directory.push(&heap, code, names, stack));
                    }
                    covered += usize::from(kind == INTERPRETED || kind == MACHINE_CODE);
                    callee = (kind, code);
                }
                match pairs.len() {
                    0 => {}
                    FULL_ANSWER.. => stack.push(Frame::Gap),
                    _ => covered = usize::MAX,
                }
            });
        }
        let rest = directory.stack(&heap, pthread).skip(covered);
        Some(end.or(directory.push_entries(&heap, rest, names, stack)))
    })
}
