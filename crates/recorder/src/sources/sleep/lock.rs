//! Which lock, or which thread's end, is behind a futex.
//!
//! glibc's objects are known by the call and by the words around the futex, which are the same on
//! every 64-bit processor. Other libraries keep no owner where it could be found.

use softstep_elf::{Fields, Memory};
use softstep_profile::file::event::ObjectKind;
use softstep_runtimes::{LockKind, WaitObject};
use softstep_spool::object_at;

use super::call::{Awaited, Futex};
use crate::events::Object;
use crate::sources::remote::{AddressSpace, Walked};

const CONTENDED: u32 = 2;
const MUTEX_OWNER: u64 = 8;
const MUTEX_USERS: u64 = 12;
const MUTEX_KIND: u64 = 16;
/// A mutex's kind has no higher bit set.
const MUTEX_KINDS: u32 = 0x3ff;

const RWLOCK_PHASE_FUTEX: u64 = 8;
const RWLOCK_WRITERS_FUTEX: u64 = 12;
const RWLOCK_PADDING: u64 = 16;
const RWLOCK_WRITER: u64 = 24;
/// The bits of a read-write lock's first word, above which it counts its readers.
const WRITE_PHASE: u32 = 1;
const WRITE_LOCKED: u32 = 2;
const READERS_SHIFT: u32 = 3;

const MAX_CLASS_BYTES: u64 = 400;

/// The lock, the futex or the thread's end that a sleeper in this image waits for, and the thread that
/// holds it. `is_thread` says whether the process has a thread with an id.
pub fn lock_or_thread(
    awaited: Awaited,
    (image, space): (u64, &AddressSpace),
    walked: &Walked,
    is_thread: impl Fn(u32) -> bool,
) -> Option<(Object, Option<u32>)> {
    if let Some(lock) = &walked.wait {
        return Some((runtime_lock(lock, space), lock.holder));
    }
    let Awaited::Futex(futex) = awaited else { return None };
    let lock = Lock::behind(futex, &space.around(futex.address), is_thread);
    Some((object_of(lock, image, walked.variable), lock.holder))
}

fn object_of(Lock { kind, address, .. }: Lock, image: u64, variable: Option<(u64, u64)>) -> Object {
    if kind == ObjectKind::Thread {
        return Object::named(kind, None);
    }
    // A mutex has the id by which its holder's ticks know it. Its memory may be anything else later.
    let id = object_at(image, address ^ u64::from(kind != ObjectKind::Mutex));
    let variable = variable.map(|(module, bias)| (module, address.wrapping_sub(bias)));
    Object { id, kind, name: None, variable, address: variable.is_none().then_some(address) }
}

/// What a futex is part of.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Lock {
    kind: ObjectKind,
    /// Where it starts.
    address: u64,
    /// The thread that holds it, or whose end it stands for, by the id that the process knows.
    holder: Option<u32>,
}

impl Lock {
    fn behind(futex: Futex, memory: &impl Memory, is_thread: impl Fn(u32) -> bool) -> Self {
        let Futex { address, operation, expected, is_shared } = futex;
        let thread = |id: u32| {
            Some(id).filter(|&id| (1..=libc::FUTEX_TID_MASK).contains(&id) && is_thread(id))
        };
        let with = |kind, holder| Some(Self { kind, address, holder });
        let found = match operation {
            libc::FUTEX_LOCK_PI | libc::FUTEX_LOCK_PI2 => with(
                ObjectKind::Mutex,
                memory.u32_at(address, 0).and_then(|it| thread(it & libc::FUTEX_TID_MASK)),
            ),
            // A robust mutex holds its owner's id.
            _ if is_shared && expected & libc::FUTEX_WAITERS != 0 => {
                thread(expected & libc::FUTEX_TID_MASK)
                    .and_then(|it| with(ObjectKind::Mutex, Some(it)))
            }
            // The kernel clears a thread's id from this word when the thread ends.
            _ if is_shared && let Some(joined) = thread(expected) => {
                with(ObjectKind::Thread, Some(joined))
            }
            _ => mutex(futex, memory, &thread).or_else(|| read_write_lock(futex, memory, &thread)),
        };
        found.unwrap_or(Self { kind: ObjectKind::Futex, address, holder: None })
    }
}

fn mutex(futex: Futex, memory: &impl Memory, thread: &impl Fn(u32) -> Option<u32>) -> Option<Lock> {
    let address = Some(futex.address).filter(|it| futex.expected == CONTENDED && it % 8 == 0)?;
    let [owner, users, kind] =
        [MUTEX_OWNER, MUTEX_USERS, MUTEX_KIND].map(|at| memory.u32_at(address, at));
    let holder = thread(owner?).filter(|_| users > Some(0));
    // Between two holders it has no owner, and is known by the plain form of the call.
    let is_between_holders = owner == Some(0) && futex.operation == libc::FUTEX_WAIT;
    let is_mutex = kind? & !MUTEX_KINDS == 0 && (holder.is_some() || is_between_holders);
    is_mutex.then_some(Lock { kind: ObjectKind::Mutex, address, holder })
}

/// Readers, and the first writer, sleep until the phase changes. Other writers sleep on the next word.
fn read_write_lock(
    futex: Futex,
    memory: &impl Memory,
    thread: &impl Fn(u32) -> Option<u32>,
) -> Option<Lock> {
    // Both words are 0 or 1, plus 2 while anyone sleeps on them.
    let state = futex.expected.checked_sub(2).filter(|&state| state <= 1)?;
    let is_phase = futex.address.is_multiple_of(8);
    let address = futex.address.checked_sub(if is_phase {
        RWLOCK_PHASE_FUTEX
    } else {
        RWLOCK_WRITERS_FUTEX
    })?;
    memory.at(address, RWLOCK_PADDING).filter(|&padding| padding == 0)?;
    let (first, holder) =
        (memory.u32_at(address, 0)?, thread(memory.u32_at(address, RWLOCK_WRITER)?));
    let is_consistent = if is_phase { first & WRITE_PHASE == state } else { state == 1 };
    let is_held = first & WRITE_LOCKED != 0 && (holder.is_some() || first >> READERS_SHIFT != 0);
    let is_lock = futex.operation == libc::FUTEX_WAIT_BITSET && is_consistent && is_held;
    is_lock.then_some(Lock { kind: ObjectKind::ReadWriteLock, address, holder })
}

/// A runtime's lock. All locks of one class are one object.
fn runtime_lock(lock: &WaitObject, space: &AddressSpace) -> Object {
    let kind = match lock.kind {
        LockKind::Interpreter => ObjectKind::InterpreterLock,
        LockKind::Monitor => ObjectKind::Monitor,
        LockKind::Other => ObjectKind::Lock,
    };
    let text = lock
        .class
        .as_ref()
        .and_then(|at| space.bytes(at.start, (at.end - at.start).min(MAX_CLASS_BYTES) as usize));
    let name = text.map(|text| simd_cesu8::mutf8::decode_lossy(&text).replace('/', "."));
    // A collector may have moved the object while it was being read.
    Object::named(kind, name.filter(|name| !name.is_empty() && !name.contains(char::is_control)))
}

#[cfg(test)]
mod tests {
    use super::*;

    const BASE: u64 = 0x1000;
    const OWNER: u32 = 4242;

    struct Words([u32; 8]);

    impl Memory for Words {
        fn word(&self, address: u64) -> Option<u64> {
            let pair = self.0.get(address.checked_sub(BASE)? as usize / 4..)?.first_chunk::<2>()?;
            Some(u64::from(pair[0]) | u64::from(pair[1]) << 32)
        }
    }

    fn behind(offset: u64, operation: i32, words: [u32; 8]) -> (&'static str, u64, Option<u32>) {
        let (address, expected) = (BASE + offset, words[offset as usize / 4]);
        let futex = Futex { address, operation, expected, is_shared: expected >= OWNER };
        let Lock { kind, address, holder } = Lock::behind(futex, &Words(words), |id| id == OWNER);
        (kind.word().to_owned().leak(), address - BASE, holder)
    }

    #[test]
    fn glibc_s_objects_are_told_apart_and_an_owner_must_be_a_thread() {
        let (plain, bitset) = (libc::FUTEX_WAIT, libc::FUTEX_WAIT_BITSET);
        assert_eq!(behind(0, plain, [2, 0, OWNER, 1, 0, 0, 0, 0]), ("mutex", 0, Some(OWNER)));
        assert_eq!(behind(0, plain, [2, 0, 0, 0, 0, 0, 0, 0]), ("mutex", 0, None));
        assert_eq!(behind(0, plain, [2, 0, 77, 1, 0, 0, 0, 0]), ("futex", 0, None));
        // Rust's mutex, around data that happens to be a thread's id.
        assert_eq!(behind(0, bitset, [2, 0, OWNER, 0, 0, 0, 0, 0]), ("futex", 0, None));
        let written = [3 | 8, 0, 3, 3, 0, 0, OWNER, 0];
        assert_eq!(behind(8, bitset, written), ("read-write-lock", 0, Some(OWNER)));
        assert_eq!(behind(12, bitset, written), ("read-write-lock", 0, Some(OWNER)));
        assert_eq!(behind(8, bitset, [2 | 16, 0, 2, 1, 0, 0, 0, 0]), ("read-write-lock", 0, None));
        assert_eq!(behind(0, bitset, [OWNER, 0, 0, 0, 0, 0, 0, 0]), ("thread", 0, Some(OWNER)));
        assert_eq!(behind(0, bitset, [OWNER + 1, 0, 0, 0, 0, 0, 0, 0]), ("futex", 0, None));
        assert_eq!(behind(8, bitset, [0; 8]), ("futex", 8, None));
    }
}
