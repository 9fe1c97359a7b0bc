//! The JVM's objects. The JVM chooses the samples, in the same way as [`countdown`](super::countdown)
//! does. Each sampled object is tagged, and the collector hands the tag back when it finds it dead.

use core::ffi::{c_int, c_void};
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use core::sync::atomic::{AtomicU64, AtomicUsize};

use softstep_runtimes::Runtime;
use softstep_runtimes::jvm::HotSpot;
use softstep_spool::{Frame, UnseenHeap};

use super::jvmti::{CREATE_SYMBOL, Env, Event, Object};
use super::sample::{Held, sample_weighted};
use super::{flood, interval, poisson, unseen};
use crate::loader::{self, LinkMap, Redirection};
use crate::{arch, sys, walk};

/// The rest of a longer class name is left out.
const MAX_NAME_BYTES: usize = 256;

struct Jvm {
    /// Its own [`CREATE_SYMBOL`], once that has been wrapped.
    create: AtomicUsize,
    /// The environment, or 0 until there is one. It is never disposed of.
    env: AtomicUsize,
    /// The mean interval that the JVM has been given.
    interval: AtomicU64,
}

static JVM: Jvm =
    Jvm { create: AtomicUsize::new(0), env: AtomicUsize::new(0), interval: AtomicU64::new(0) };

/// Wraps the JVM of a program that is linked to one. Call it before the program begins.
pub fn prepare() {
    if let Some(library) = loader::permanent().find(|it| it.symbol(CREATE_SYMBOL).is_some()) {
        // SAFETY: there is one thread, and `create` calls the original.
        wrap(library, |it| unsafe { loader::redirect_everywhere([it].into_iter()) });
    }
}

/// Runs `load`, which gives the loader's handle on a JVM's library or null, and wraps that JVM.
///
/// # Safety
/// The program must not have been given the handle yet.
pub unsafe fn load_wrapped(load: impl FnOnce() -> *const LinkMap) -> *const LinkMap {
    // Its constructors allocate, so a walk may find it before it is wrapped.
    unseen::expect(UnseenHeap::Java);
    let handle = load();
    // SAFETY: a handle is the object's entry, which stays loaded until the program closes that. A
    // program loads its one JVM on one thread, and `create` calls the original.
    unsafe {
        handle
            .as_ref()
            .inspect(|library| wrap(library, |it| loader::redefine(it.owner, [it].into_iter())));
    }
    handle
}

fn wrap(library: &'static LinkMap, redirect: impl FnOnce(Redirection) -> sys::Result<()>) {
    let replacement = create as *const () as usize;
    let Some(original) = library.symbol(CREATE_SYMBOL).filter(|&it| it != replacement) else {
        return;
    };
    unseen::expect(UnseenHeap::Java);
    // The one wrapper can serve only one library.
    let known = JVM.create.compare_exchange(0, original, Release, Relaxed);
    let redirection = Redirection {
        name: CREATE_SYMBOL,
        owner: library,
        original,
        replacement,
        spares_owner: false,
    };
    if known.is_err_and(|known| known != original) || redirect(redirection).is_err() {
        unseen::report(UnseenHeap::Java);
    }
}

/// # Safety
/// As for [`CREATE_SYMBOL`].
unsafe extern "C" fn create(machine: *mut *const c_void, env: usize, arguments: usize) -> c_int {
    type Create = unsafe extern "C" fn(*mut *const c_void, usize, usize) -> c_int;
    // SAFETY: `wrap` stored that function first. Where it succeeds it has stored the machine, and has
    // made this thread one of the JVM's.
    unsafe {
        let status = core::mem::transmute::<usize, Create>(JVM.create.load(Acquire))(
            machine, env, arguments,
        );
        if status == 0 {
            let errno = sys::errno();
            sample_objects(*machine);
            sys::set_errno(errno);
        }
        status
    }
}

/// Samples the JVM's objects for as long as allocations are wanted, and has it report the frees that
/// it knows of. Says whether the JVM allows that.
///
/// # Safety
/// As for [`Env::new`].
pub unsafe fn sample_objects(machine: *const c_void) -> bool {
    // SAFETY: as the caller promises, and the word is one that was stored here.
    let env = unsafe {
        match JVM.env.load(Acquire) {
            0 => Env::new(machine, on_allocation, on_free)
                .inspect(|it| JVM.env.store(it.to_word(), Release)),
            word => Some(Env::from_word(word)),
        }
    };
    // From JDK 16 a thread of the JVM's reports the frees, and enabling their event waits for that.
    let is_sampled =
        env.is_some_and(|env| env.set_enabled(Event::ObjectFree, true) && follow_interval(env));
    if is_sampled {
        unseen::expect(UnseenHeap::Java)
    } else {
        unseen::report(UnseenHeap::Java)
    }
    is_sampled
}

/// Gives the JVM the interval that is asked for now, or stops it from sampling.
///
/// That interval does not follow the heap's size, since the JVM does not say with which one a thread
/// drew its distance.
fn follow_interval(env: Env) -> bool {
    loop {
        let wanted = wanted_interval();
        if wanted != 0 {
            JVM.interval.store(wanted, SeqCst);
        }
        let is_set = (wanted == 0 || env.set_interval(wanted as c_int))
            && env.set_enabled(Event::SampledObjectAlloc, wanted != 0);
        // Another thread may have done the same meanwhile, for a later wish.
        if !is_set || wanted_interval() == wanted {
            return is_set;
        }
    }
}

fn wanted_interval() -> u64 {
    interval::asked_of_process().min(c_int::MAX as u64)
}

/// # Safety
/// Only the JVM may call it, for that event.
unsafe extern "C" fn on_allocation(
    env: Env,
    _: usize,
    _: Object,
    object: Object,
    class: Object,
    size: i64,
) {
    let (size, drawn_at, now_ns) =
        (size as u64, JVM.interval.load(Relaxed).max(1), sys::time::now_ns());
    if wanted_interval() != drawn_at {
        follow_interval(env);
    }
    let thinning = flood::thinning(arch::stack_pointer(), size, now_ns)
        .max(interval::next_interval() / drawn_at);
    if !sys::mix(now_ns, arch::thread_pointer()).is_multiple_of(thinning) {
        return;
    }
    let weight = poisson::weight(size, drawn_at).saturating_mul(thinning);
    // SAFETY: both references are this callback's.
    unsafe {
        let leaf = env.with_signature(class, class_frame).flatten();
        if let Some(held) = sample_weighted(size, weight, leaf)
            && !env.tag(object, held.to_word())
        {
            // A block whose free cannot be noticed must not read as a leak.
            held.release();
        }
    }
}

extern "C" fn on_free(_: Env, tag: u64) {
    Held::from_word(tag).release();
}

/// A frame such as `new java.lang.String[]`, which is linked by the JVM's own name for the class.
fn class_frame(signature: &[u8]) -> Option<Frame> {
    let (mut buffer, plain) = ([0; MAX_NAME_BYTES], signature.strip_prefix(b"L"));
    let linkage_name = plain.and_then(|it| it.strip_suffix(b";")).unwrap_or(signature);
    walk::named_frame(
        HotSpot::LANGUAGE,
        &[b"new ", class_name(signature, &mut buffer), b"\0\0", linkage_name],
    )
}

/// A class's name as Java spells it.
fn class_name<'a>(signature: &[u8], buffer: &'a mut [u8]) -> &'a [u8] {
    let dimensions = signature.iter().take_while(|&&byte| byte == b'[').count();
    let element: &[u8] = match &signature[dimensions..] {
        b"Z" => b"boolean",
        b"B" => b"byte",
        b"C" => b"char",
        b"S" => b"short",
        b"I" => b"int",
        b"J" => b"long",
        b"F" => b"float",
        b"D" => b"double",
        [b'L', name @ .., b';'] => name,
        other => other,
    };
    let dotted = element.iter().map(|&byte| if byte == b'/' { b'.' } else { byte });
    let name = dotted.chain(core::iter::repeat_n(*b"[]", dimensions).flatten());
    let length = buffer.iter_mut().zip(name).map(|(place, byte)| *place = byte).count();
    &buffer[..length]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_class_is_named_as_in_java() {
        for (signature, name) in [
            ("[B", "byte[]"),
            ("LB;", "B"),
            ("[[Ljava/util/Map$Entry;", "java.util.Map$Entry[][]"),
            ("Lan/exceedingly/long/package/Name;", "an.exceedingly.long.pack"),
        ] {
            assert_eq!(class_name(signature.as_bytes(), &mut [0; 24]), name.as_bytes());
        }
    }
}
