//! Gives each method and block an id at once, and tells the recorder its name soon after.
//!
//! An object is kept alive only until it has been named. Its id is remembered under a hash of its
//! address and contents, so one that takes its place after a collection gets an id of its own.
//! Naming allocates no Ruby object, so it neither starts a collection nor shows in the program's
//! own counts.

use core::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicU64, AtomicUsize};

use softstep_runtimes::Runtime;
use softstep_runtimes::ruby::CRuby;

use super::api::{Api, CLASS, CODE, INCLUDED_MODULE, INTERNAL, METHOD, MODULE, TRUE, Value, word};
use crate::{link, sys};

const SETS: usize = 1 << 13;
const WAYS: usize = 4;
const ID_BITS: u32 = 36;
const MAX_PENDING: usize = 4096;
/// How long a name waits for Ruby to run the job, which it does not do during a long C call.
const PATIENCE_NS: u64 = 50_000_000;

const FREE: Value = 0;
const BUSY: Value = 1;

struct Pending {
    handle: AtomicU64,
    id: AtomicU64,
}

pub struct Names {
    /// When the oldest handle that has no name was met, or 0.
    pending_since_ns: AtomicU64,
    /// No later place in `pending` has ever been used.
    pending_end: AtomicUsize,
    pending: [Pending; MAX_PENDING],
    /// The high bits of a hash, and an id. One that is pushed out is merely named again.
    known: [[AtomicU64; WAYS]; SETS],
}

fn emit(function: u64, first_line: u32, text: &[&[u8]]) -> bool {
    crate::walk::define_function(function, CRuby::LANGUAGE, first_line, text)
}

#[inline]
pub fn hash(words: [u64; 5]) -> u64 {
    words.into_iter().fold(0, sys::mix)
}

impl Names {
    #[inline]
    fn id(&self, hash: u64, introduce: impl FnOnce(u64) -> bool) -> Option<u64> {
        let (set, tag) = (&self.known[hash as usize % SETS], hash >> ID_BITS | 1);
        if let Some(known) =
            set.iter().map(|way| way.load(Relaxed)).find(|known| known >> ID_BITS == tag)
        {
            return Some(known % (1 << ID_BITS));
        }
        let id = Some(link::control()?.new_id() % (1 << ID_BITS))
            .filter(|&id| id != 0 && introduce(id))?;
        let free = set.iter().find(|way| way.load(Relaxed) == 0);
        free.unwrap_or(&set[id as usize % WAYS]).store(tag << ID_BITS | id, Relaxed);
        Some(id)
    }

    pub fn of_text(&self, name: &str) -> Option<u64> {
        self.id(sys::hash(&[name.as_bytes()]), |id| emit(id, 0, &[name.as_bytes()]))
    }

    /// The id of a method entry or a code object, which `traits` tell from any other.
    #[inline]
    pub fn of_handle(&self, handle: Value, traits: [u64; 5]) -> Option<u64> {
        self.id(hash(traits), |id| self.postpone(handle, id))
    }

    #[cold]
    fn postpone(&self, handle: Value, id: u64) -> bool {
        let take = |place: &Pending| {
            place.handle.load(Relaxed) == FREE
                && place.handle.compare_exchange(FREE, BUSY, Acquire, Relaxed).is_ok()
        };
        let Some(index) = self.pending.iter().position(take) else { return false };
        self.pending_end.fetch_max(index + 1, AcqRel);
        self.pending[index].id.store(id, Relaxed);
        self.pending[index].handle.store(handle, Release);
        self.start_patience();
        true
    }

    fn start_patience(&self) {
        let _ =
            self.pending_since_ns.compare_exchange(0, sys::time::now_ns().max(1), AcqRel, Relaxed);
    }

    pub fn has_pending(&self) -> bool {
        self.pending_since_ns.load(Acquire) != 0
    }

    pub fn is_overdue(&self) -> bool {
        self.has_pending()
            && sys::time::now_ns() > self.pending_since_ns.load(Relaxed) + PATIENCE_NS
    }

    fn places(&self) -> impl Iterator<Item = (&Pending, Value)> {
        let places = self.pending.iter().take(self.pending_end.load(Acquire));
        places.map(|place| (place, place.handle.load(Acquire))).filter(|&(_, handle)| handle > BUSY)
    }

    pub fn pending(&self) -> impl Iterator<Item = Value> {
        self.places().map(|(_, handle)| handle)
    }

    /// For handles that were met after marking, and so were not pinned.
    pub fn relocate(&self, locate: impl Fn(Value) -> Value) {
        self.places().for_each(|(place, handle)| place.handle.store(locate(handle), Release));
    }

    /// Names all that is pending.
    ///
    /// # Safety
    /// No collection may move objects meanwhile.
    pub unsafe fn resolve(&self, api: &Api) {
        if self.pending_since_ns.swap(0, AcqRel) == 0 {
            return;
        }
        for (place, handle) in self.places() {
            if place.handle.compare_exchange(handle, BUSY, Acquire, Relaxed).is_ok() {
                // SAFETY: it has been kept alive; the rest is as the caller promises.
                let is_done = unsafe { describe(api, handle, place.id.load(Relaxed)) };
                place.handle.store(if is_done { FREE } else { handle }, Release);
                if !is_done {
                    self.start_patience();
                }
            }
        }
    }
}

/// False if the spool had no room.
///
/// # Safety
/// The handle must be in Ruby's heap, and no collection may move objects meanwhile.
unsafe fn describe(api: &Api, handle: Value, id: u64) -> bool {
    // SAFETY: the handle's kind is checked, and these functions only follow its pointers.
    unsafe {
        let kind = (api.type_of(handle) == INTERNAL).then(|| word(handle) >> 12 & 0xf);
        let ([open, class, close, separator], label) = match kind {
            Some(METHOD) => (owner(api, handle), (api.rb_profile_frame_method_name)(handle)),
            Some(CODE) => Default::default(),
            _ => return true,
        };
        let label = api.bytes(label).or_else(|| api.bytes((api.rb_profile_frame_label)(handle)));
        // A C method has no path, and asking for its absolute one would allocate.
        let path = api.bytes((api.rb_profile_frame_path)(handle));
        let path = path
            .map(|path| api.bytes((api.rb_profile_frame_absolute_path)(handle)).unwrap_or(path));
        let line = Some((api.rb_profile_frame_first_lineno)(handle)).filter(|line| line & 1 == 1);
        let line = line.and_then(|line| u32::try_from(line >> 1).ok()).unwrap_or(0);
        emit(
            id,
            line,
            &[
                open,
                class,
                close,
                separator,
                label.unwrap_or(b"?"),
                b"\0",
                path.unwrap_or_default(),
            ],
        )
    }
}

/// What comes before a method's name, in parts: `Foo#`, `Foo.`, or `#<Foo>.` for one object's.
///
/// # Safety
/// As for [`describe`], and it must be a method entry.
unsafe fn owner(api: &Api, method: Value) -> [&'static [u8]; 4] {
    // SAFETY: a method keeps its class alive, and each value's type is checked before its use.
    unsafe {
        let name = |class| api.bytes((api.rb_mod_name)(class));
        let is_module = |value| matches!(api.type_of(value), CLASS | MODULE);
        let mut class = word(method + 8);
        if api.type_of(class) == INCLUDED_MODULE {
            class = word(class + 8);
        } else if is_module(class) && (api.rb_profile_frame_singleton_method_p)(method) == TRUE {
            let object = match api.rb_class_attached_object {
                Some(attached) => attached(class),
                None => (api.rb_attr_get)(class, api.attached_id),
            };
            return match is_module(object) {
                true => [b"", name(object).unwrap_or(b"#<Class>"), b"", b"."],
                false => [b"#<", name((api.rb_obj_class)(object)).unwrap_or(b"Object"), b">", b"."],
            };
        }
        match is_module(class) {
            true => [b"", name(class).unwrap_or(b"#<Class>"), b"", b"#"],
            false => [b""; 4],
        }
    }
}
