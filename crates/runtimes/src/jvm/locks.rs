//! The monitor or the `java.util.concurrent` lock that a thread waits for, and who holds it.

use softstep_unwind::Memory;

use super::layout::Field;
use super::machine::Machine;
use super::objects::{Header, Memo};
use super::thread::Reference;
use crate::read::Fields;
use crate::runtime::{LockKind, WaitObject};

const LOCKS_PACKAGE: &str = "java/util/concurrent/locks/";
/// In place of a monitor's owner, until the thread that had locked its object notices the monitor.
const ANONYMOUS_OWNER: u64 = 1;
const MAX_LOCK_STACK: u64 = 16;
/// The fields of `java.lang.Thread` end before this.
const THREAD_OBJECT_BYTES: u64 = 160;

impl<M: Memory> Machine<'_, M> {
    pub fn awaited_lock(&self) -> Option<WaitObject> {
        let thread = self.remembered_own_thread()?;
        let (kind, object, holder) = match self.get(thread, Field::ThreadPendingMonitor)? {
            0 => {
                let (lock, reference) = (self.blocking_lock(thread)?, self.reference()?);
                (LockKind::Other, Some(lock), self.exclusive_owner(lock, reference))
            }
            monitor => {
                let object = self
                    .reference()
                    .and_then(|it| self.object_of(monitor, Field::MonitorObject, it));
                (LockKind::Monitor, object, self.monitor_owner(monitor, object))
            }
        };
        let holder = holder.filter(|&holder| holder != thread);
        Some(WaitObject {
            kind,
            holder: holder.and_then(|holder| self.layout.tid_of(self.memory, holder)),
            class: object.and_then(|object| self.class_name(object, self.header()?)),
        })
    }

    /// The owner is a thread, an address on its stack, or from JDK 24 on its id.
    fn monitor_owner(&self, monitor: u64, object: Option<u64>) -> Option<u64> {
        let owner = self.get(monitor, Field::MonitorOwner).filter(|&owner| owner != 0)?;
        let has_on_stack = |thread| {
            let base = self.get(thread, Field::ThreadStackBase)?;
            Some(base.wrapping_sub(owner) < self.get(thread, Field::ThreadStackSize)?)
        };
        self.find_thread(Memo::MonitorOwner, owner, |thread| {
            match self.get(thread, Field::ThreadOwnerId) {
                _ if owner == ANONYMOUS_OWNER => {
                    object.and_then(|it| self.has_locked(thread, it)) == Some(true)
                }
                Some(id) => id == owner,
                None => thread == owner || has_on_stack(thread) == Some(true),
            }
        })
    }

    /// Whether an object is among those that a thread has locked without a monitor.
    fn has_locked(&self, thread: u64, object: u64) -> Option<bool> {
        let place = |field| self.layout.place(field);
        let stack = place(Field::ThreadLockStack)?;
        let end = self.memory.u32_at(thread, stack + place(Field::LockStackTop)?)?;
        let offsets = (stack + place(Field::LockStackBase)?..end.into()).step_by(8);
        Some(
            offsets
                .take(MAX_LOCK_STACK as usize)
                .any(|at| self.memory.at(thread, at) == Some(object)),
        )
    }

    /// The lock that a thread has parked for. The tables do not describe Java's own classes, so the
    /// field `parkBlocker` is known by what it is first seen to hold.
    fn blocking_lock(&self, thread: u64) -> Option<u64> {
        let (reference, header) = (self.reference()?, self.header()?);
        let object = self.object_of(thread, Field::ThreadObject, reference)?;
        let field =
            |offset| self.follow(object.checked_add(offset)?, reference).filter(|&it| it != 0);
        let is_of_locks = |object, end: &str| {
            self.class_name(object, header)
                .is_some_and(|name| self.is_like(name, LOCKS_PACKAGE, end))
        };
        let offset = self.recall(Memo::BlockerOffset, 0, || {
            // A subclass may keep a condition of its own, but never a lock's inner part.
            let is_plain = self
                .class_name(object, header)
                .is_some_and(|it| self.is_like(it, "java/lang/Thread", "/Thread"));
            let end = if is_plain { "" } else { "Sync" };
            let step = if reference == Reference::Compressed { 4 } else { 8 };
            (8..THREAD_OBJECT_BYTES)
                .step_by(step)
                .find(|&at| field(at).is_some_and(|it| is_of_locks(it, end)))
        })?;
        field(offset).filter(|&blocker| is_of_locks(blocker, "Sync"))
    }

    /// A lock's first field is the thread that holds it.
    fn exclusive_owner(&self, lock: u64, reference: Reference) -> Option<u64> {
        let offset = match (self.header()?, reference) {
            (Header::Compact, _) => 8,
            (Header::Compressed, Reference::Compressed) => 12,
            _ => 16,
        };
        let owner = self.follow(lock.checked_add(offset)?, reference).filter(|&it| it != 0)?;
        let is_it = |thread| self.object_of(thread, Field::ThreadObject, reference) == Some(owner);
        self.find_thread(Memo::ThreadWithObject, owner, is_it)
    }
}
