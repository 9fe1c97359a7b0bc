//! The threads that are alive, and which of them the user wants.

use rustc_hash::FxHashMap;
use simd_cesu8::mutf8::decode_lossy;
use softstep_profile::file::StoredRecording;
use softstep_profile::file::event::{self, Event};

use super::Tree;
use crate::Threads;

const KERNEL_NAME_BYTES: usize = 15;
const NAMES_KEPT: usize = 64;

struct Known {
    record: event::Thread,
    is_main: bool,
    /// Its latest names, oldest first, each with the time at which it was first seen.
    names: Vec<(u64, String)>,
    /// The latest name that the kernel had for it.
    short_name: Vec<u8>,
    /// The key of its latest labels.
    labels: u64,
    /// Where only some are wanted, a thread is stored with the first sample that is kept.
    is_stored: bool,
    has_ended: bool,
    /// A thread is kept for one more batch after its end, since its last samples may arrive that
    /// late.
    may_be_forgotten: bool,
}

impl Known {
    fn describe(&self) -> impl Iterator<Item = Event> {
        let names = self.names.iter().cloned();
        let names = names.map(|(time_ns, name)| Event::ThreadName {
            thread: self.record.id,
            time_ns,
            name,
        });
        [Event::Thread(self.record.clone())].into_iter().chain(names)
    }
}

pub struct ThreadTable {
    wanted: Threads,
    threads: FxHashMap<u64, Known>,
    /// The size after the last cull, so that culling costs a constant for each thread.
    culled_to: usize,
}

impl ThreadTable {
    pub fn new(wanted: Threads) -> Self {
        Self { wanted, threads: FxHashMap::default(), culled_to: 0 }
    }

    pub fn restore(&mut self, stored: &StoredRecording) {
        for event in &stored.events {
            match event {
                Event::Thread(thread) => self.add(thread.id, thread.image, thread.tid, true),
                Event::ThreadName { thread, time_ns, name } => {
                    self.rename(*thread, *time_ns, name.as_bytes(), &mut Vec::new());
                }
                _ => {}
            }
        }
        self.threads.values_mut().for_each(|known| known.is_stored = true);
    }

    pub fn add(&mut self, id: u64, image: u64, tid: u32, is_main: bool) {
        self.threads.entry(id).or_insert(Known {
            record: event::Thread { id, image, tid },
            is_main,
            names: Vec::new(),
            short_name: Vec::new(),
            labels: 0,
            is_stored: false,
            has_ended: false,
            may_be_forgotten: false,
        });
    }

    /// Notes the kernel's name for a thread, if it is new. An empty one is not known.
    pub fn rename(&mut self, id: u64, time_ns: u64, name: &[u8], events: &mut Vec<Event>) {
        let Some(known) = self.threads.get_mut(&id) else { return };
        let is_new =
            !name.is_empty() && std::mem::replace(&mut known.short_name, name.to_vec()) != name;
        // The kernel cuts a name at any byte, and the JVM gives it modified UTF-8.
        let (text, is_full) = (decode_lossy(name), name.len() == KERNEL_NAME_BYTES);
        let name = if is_full { text.trim_end_matches(char::REPLACEMENT_CHARACTER) } else { &text };
        let is_cut = is_full && known.names.last().is_some_and(|(_, last)| last.starts_with(name));
        self.add_name(id, time_ns, if is_new && !is_cut { name.as_bytes() } else { b"" }, events);
    }

    /// Notes a runtime's name for a thread. It takes the place of the kernel's latest.
    pub fn complete_name(&mut self, id: u64, time_ns: u64, name: &[u8], events: &mut Vec<Event>) {
        let last = self.threads.get(&id).and_then(|known| known.names.last());
        self.add_name(id, last.map_or(time_ns, |&(since_ns, _)| since_ns), name, events);
    }

    fn add_name(&mut self, id: u64, time_ns: u64, name: &[u8], events: &mut Vec<Event>) {
        let name = String::from_utf8_lossy(name).into_owned();
        let Some(known) = self.threads.get_mut(&id) else { return };
        if !name.is_empty() && known.names.last().is_none_or(|(_, last)| *last != name) {
            if known.is_stored {
                events.push(Event::ThreadName { thread: id, time_ns, name: name.clone() });
            }
            if known.names.len() == NAMES_KEPT {
                known.names.remove(0);
            }
            known.names.push((time_ns, name));
        }
        // The thread is stored at once, because its record will soon leave the spool, and a
        // recorder that takes over could then learn of it only from the file.
        if matches!(self.wanted, Threads::All) && !std::mem::replace(&mut known.is_stored, true) {
            events.extend(known.describe());
        }
    }

    /// Whether a sample that a thread took at this time is to be kept. If so, the thread is stored.
    pub fn admit(&mut self, id: u64, time_ns: u64, events: &mut Vec<Event>) -> bool {
        if matches!(self.wanted, Threads::All) {
            return true;
        }
        let Some(known) = self.threads.get_mut(&id) else { return false };
        let name =
            known.names.iter().rfind(|(since_ns, _)| *since_ns <= time_ns).or(known.names.first());
        let is_wanted = match &self.wanted {
            Threads::Named(glob) => name.is_some_and(|(_, name)| glob.matches(name)),
            Threads::All | Threads::Main => known.is_main,
        };
        if is_wanted && !std::mem::replace(&mut known.is_stored, true) {
            events.extend(known.describe());
        }
        is_wanted
    }

    pub fn record(&self, id: u64) -> Option<&event::Thread> {
        self.threads.get(&id).map(|known| &known.record)
    }

    /// The threads of an image that have not ended.
    pub fn of_image(&self, image: u64) -> impl Iterator<Item = &event::Thread> {
        let alive = self.threads.values().filter(|known| !known.has_ended);
        alive.map(|known| &known.record).filter(move |record| record.image == image)
    }

    pub fn describe(&self, id: u64) -> impl Iterator<Item = Event> {
        self.threads.get(&id).into_iter().flat_map(Known::describe)
    }

    pub fn set_labels(&mut self, id: u64, key: u64) {
        self.threads.entry(id).and_modify(|known| known.labels = key);
    }

    pub fn label_keys(&self) -> impl Iterator<Item = u64> {
        self.threads.values().map(|known| known.labels)
    }

    pub fn knows(&self, id: u64) -> bool {
        self.threads.contains_key(&id)
    }

    pub fn end(&mut self, id: u64) {
        self.threads.entry(id).and_modify(|known| known.has_ended = true);
    }

    pub fn forget_ended(&mut self, tree: &Tree) {
        if self.threads.len() > 2 * self.culled_to + 64 {
            self.threads.retain(|_, known| {
                let has_ended = known.has_ended || tree.has_ended(known.record.image);
                !std::mem::replace(&mut known.may_be_forgotten, has_ended)
            });
            self.culled_to = self.threads.values().filter(|known| !known.may_be_forgotten).count();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_that_the_kernel_has_cut_ends_between_characters() {
        let half_a_pair = b"worker-one-\xed\xa0\xb5\xed";
        let whole_pair = b"\xed\xa0\xb5\xed\xb2\xb3-1";
        for (kernels, expected) in [
            (&"работник-1".as_bytes()[..KERNEL_NAME_BYTES], "работни"),
            (&"a計算する糸".as_bytes()[..KERNEL_NAME_BYTES], "a計算する"),
            (half_a_pair, "worker-one-"),
            (whole_pair, "𝒳-1"),
        ] {
            let mut table = ThreadTable::new(Threads::All);
            table.add(1, 1, 1, true);
            table.rename(1, 0, kernels, &mut Vec::new());
            assert_eq!(table.threads[&1].names, [(0, expected.into())]);
        }
    }
}
