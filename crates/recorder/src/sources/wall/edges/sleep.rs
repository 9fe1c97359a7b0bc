//! One sleep of one thread, from the poll that first sees it to the one that finds it over.

use std::sync::Arc;

use softstep_profile::file::event::ObjectKind;
use softstep_runtimes::Queued;
use softstep_spool::{Channel, State};

use super::ends::Ends;
use super::roster::Member;
use crate::events::Object;
use crate::sources::remote::{AddressSpace, Walked};
use crate::sources::sleep::{Awaited, Call, Deadline, lock_or_thread};
use crate::sources::wall::ledger::Wait;
use crate::time::Origin;

#[derive(Clone)]
pub struct Sleep {
    pub sleeper: Member,
    /// The recorder's id for its process.
    pub pid: u32,
    pub wait: Wait,
    /// When it began, by the ledger's account.
    pub start_ns: u64,
    /// The poll before the first that saw it.
    pub unseen_ns: u64,
    pub first_seen_ns: u64,
    pub last_seen_ns: u64,
    /// Whether it was then known only not to have run. It may have been woken before.
    pub is_cold: bool,
    pub(super) awaited: Awaited,
    /// On the recording's clock.
    pub(super) deadline: Deadline,
    pub object: Option<Object>,
    /// The thread that holds that, or whose end it is, by the id that the process knows.
    pub(super) holder: Option<u32>,
    /// The channels that are watched for it.
    pub(super) keys: Vec<u64>,
    /// Whether other threads were seen asleep on one of those too. It is set at the end.
    pub(super) has_company: bool,
    pub(super) ends: Option<Arc<Ends>>,
    /// Whether those are only the ends of an earlier sleep in the same call.
    pub(super) are_ends_assumed: bool,
    pub(super) next_look_ns: u64,
}

/// What is known of the end of a sleep when it is found.
#[derive(Clone, Copy, Debug, Default)]
pub struct Ending {
    /// By the ledger's account.
    pub end_ns: u64,
    /// The thread was awake by this time.
    pub found_ns: u64,
    /// How long it has waited for a CPU since. Polls may have taken that for part of the sleep.
    pub queued_ns: u64,
    /// Whether the ledger has given it any time.
    pub counts: bool,
    /// Whether the thread was not seen awake again, because it has died or is no longer observed.
    pub is_cut: bool,
    /// Whether `end_ns` and the sleep's holder are known to be its end and its waker.
    pub is_exact: bool,
}

impl Sleep {
    /// One about which nothing is known.
    pub fn new(sleeper: Member, pid: u32, unseen_ns: u64, now_ns: u64) -> Self {
        Self {
            sleeper,
            pid,
            wait: Wait::new(State::Blocked(None), Arc::default()),
            start_ns: now_ns,
            unseen_ns,
            first_seen_ns: now_ns,
            last_seen_ns: now_ns,
            is_cold: false,
            awaited: Awaited::Unknown,
            deadline: Deadline::Never,
            object: None,
            holder: None,
            keys: Vec::new(),
            has_company: false,
            ends: None,
            are_ends_assumed: false,
            next_look_ns: 0,
        }
    }

    pub fn note_call(&mut self, call: Call) {
        self.awaited = call.awaited();
        self.object = self.awaited.plain_object();
    }

    /// Reads what the call's arguments point to. `is_thread` says whether the process has a thread
    /// with an id.
    pub fn inspect(
        &mut self,
        call: Call,
        (space, origin): (&AddressSpace, Origin),
        walked: &Walked,
        is_thread: impl Fn(u32) -> bool,
    ) {
        self.deadline = match call.deadline(&space.around(call.time_limit_address())) {
            Deadline::At(time_ns) => Deadline::At(origin.since(time_ns)),
            other => other,
        };
        if let Some((object, holder)) =
            lock_or_thread(self.awaited, (self.sleeper.image, space), walked, is_thread)
        {
            (self.object, self.holder) = (Some(object), holder);
        }
    }

    /// The id of its object, if that may be a lock, or else 0.
    pub fn lock_id(&self) -> u64 {
        let may_be_lock = |it: &&Object| it.kind.is_lock() || it.kind == ObjectKind::Futex;
        self.object.as_ref().filter(may_be_lock).map_or(0, |object| object.id)
    }

    /// Whether only one poll has seen it.
    pub fn is_brief(&self) -> bool {
        self.first_seen_ns == self.last_seen_ns
    }

    pub(super) fn futex_channel(&self) -> Option<Channel> {
        let Awaited::Futex(futex) = self.awaited else { return None };
        Some(match futex.is_shared {
            true => Channel::shared_futex(futex.address, softstep_arch::page::MIN_BYTES as u64),
            false => Channel::futex(self.sleeper.image, futex.address),
        })
    }

    pub(super) fn take_ends(&mut self, ends: Arc<Ends>, are_assumed: bool) {
        if self.wait.state != State::InterpreterLock {
            let only = (ends.list.len() == 1).then(|| ends.list[0].object.clone());
            self.object = only.or_else(|| Some(Object::named(ObjectKind::Events, None)));
        }
        (self.ends, self.are_ends_assumed) = (Some(ends), are_assumed);
    }

    /// Gives the part before the thread was queued for a lock, and goes on as the wait for that.
    pub(super) fn split(&mut self, queued: Queued, lock: Object) -> (Self, Ending) {
        let time_ns = queued.since_ns.max(self.start_ns);
        let earlier = Self { holder: queued.waker, keys: Vec::new(), ..self.clone() };
        (self.wait.state, self.wait.object) = (State::InterpreterLock, lock.id);
        (self.start_ns, self.object, self.holder) = (time_ns, Some(lock), None);
        (
            earlier,
            Ending {
                end_ns: time_ns,
                found_ns: time_ns,
                counts: true,
                is_exact: true,
                ..Ending::default()
            },
        )
    }
}
