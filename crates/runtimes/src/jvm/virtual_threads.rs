//! Virtual threads, from version 21.
//!
//! One that is parked has its frames in *stack chunks* on the heap. When it resumes, only the innermost
//! few are moved back to its carrier's stack, and the others follow as those return. The JDK lists
//! virtual threads in *containers*: one for each executor, and one for all others.

use softstep_spool::{Frame, TaskWriter, task_id};
use softstep_unwind::Memory;

use super::code_cache::Blob;
use super::layout::Field;
use super::machine::{Chunk, Machine};
use super::objects::Memo;
use crate::memo::mix;
use crate::read::Fields;
use crate::runtime::MAX_THREAD_NAME_BYTES;
use crate::tasks::{Listing, TaskReading, TaskState};

const CONTAINERS: &str = "jdk/internal/vm/ThreadContainers";
const ROOT_CONTAINER: &str = "jdk/internal/vm/ThreadContainers$RootContainer$TrackingRootContainer";
const VIRTUAL_THREAD: &str = "java/lang/VirtualThread";

/// Anything longer is taken for a list that goes round in circles.
const MAX_CLASSES: usize = 1 << 16;
const MAX_CHUNKS: usize = 1 << 10;
const MAX_COLLISIONS: usize = 64;

impl<M: Memory> Machine<'_, M> {
    /// Whether compiled code is that through which a carrier enters a virtual thread.
    pub(super) fn is_continuation_entry(&self, blob: Blob) -> bool {
        const NO: u64 = 1;
        const YES: u64 = 2;
        let ask = || {
            self.layout.place(Field::ThreadMounted)?;
            self.get(blob.address, Field::CompiledLevel).filter(|&level| level == 0)?;
            let method = self.get(blob.address, Field::CompiledMethod)?;
            self.recall(Memo::IsContinuationEntry, method, || {
                Some(if self.is_named(self.name_of(method)?, "enterSpecial") { YES } else { NO })
            })
        };
        ask() == Some(YES)
    }

    fn is_virtual(&self, thread: u64) -> bool {
        let class = self.header().and_then(|header| self.class_of(thread, header));
        let name = class.and_then(|class| self.get(class, Field::ClassName));
        name.is_some_and(|name| self.is_named(name, VIRTUAL_THREAD))
    }

    /// The virtual thread that the walked thread carries.
    pub(super) fn mounted(&self) -> Option<u64> {
        let carrier = self.remembered_own_thread()?;
        self.object_of(carrier, Field::ThreadMounted, self.reference()?)
            .filter(|&it| self.is_virtual(it))
    }

    /// Visits the frames that a virtual thread has on the heap, innermost first. `changing` is for
    /// the words that move when it runs.
    pub(super) fn visit_frozen(
        &self,
        changing: &impl Memory,
        thread: u64,
        visit: &mut dyn FnMut(Frame),
    ) -> Option<()> {
        let first = self.referent(changing, self.referent(self.memory, thread, "cont")?, "tail");
        let parent = |&chunk: &u64| self.referent(changing, chunk, "parent");
        for chunk in core::iter::successors(first, parent).take(MAX_CHUNKS) {
            // The stack follows the fields.
            let fields =
                self.get(self.class_of(chunk, self.header()?)?, Field::ClassLayout)? & 0xfff8;
            let address = |name| {
                let words = changing.u32_at(self.place_of(chunk, name)?, 0)?;
                chunk.checked_add(fields + 8 * u64::from(words))
            };
            self.visit_chunk(
                changing,
                Chunk { sp: address("sp")?, end: address("bottom")? },
                visit,
            )?;
        }
        Some(())
    }

    /// Begins a virtual thread's task, and gives its id.
    pub(super) fn write_virtual(&self, thread: u64, out: &mut TaskWriter) -> Option<u64> {
        let id = task_id(mix(0, self.memory.word(self.place_of(thread, "tid")?)?));
        let mut buffer = [0; MAX_THREAD_NAME_BYTES];
        out.task(id, self.name_of_object(thread, &mut buffer).unwrap_or_default().iter().copied());
        Some(id)
    }

    /// As [`Tasks::read`](crate::Tasks::read).
    pub(super) fn read_virtual(
        &self,
        changing: &impl Memory,
        thread: u64,
        out: &mut TaskWriter,
    ) -> Option<TaskReading> {
        // A collection may have moved it, and put something else in its place.
        changing.at(thread, 8)?;
        if !self.is_virtual(thread) {
            return Some(TaskReading::only(TaskState::Ended));
        }
        changing.word(self.place_of(thread, "tid")?)?;
        let continuation = self.referent(changing, thread, "cont")?;
        let is_set = |name| Some(changing.u8_at(self.place_of(continuation, name)?, 0)? != 0);
        if is_set("done")? {
            return Some(TaskReading::only(TaskState::Ended));
        } else if is_set("mounted")? {
            return Some(TaskReading::only(TaskState::Running));
        }

        let (id, mut has_started) = (self.write_virtual(thread, out)?, false);
        self.visit_frozen(changing, thread, &mut |frame| {
            has_started = true;
            out.frame(frame);
        })?;
        if !has_started {
            return Some(TaskReading::only(TaskState::Dormant));
        }
        Some(TaskReading {
            id,
            state: TaskState::Suspended { until_ns: None },
            tid: 0,
            awaiter: None,
        })
    }

    /// Notes those of the JDK's classes that hold the containers, once they have been loaded. Only the
    /// classes that are newer than `cursor` are searched.
    fn find_container_classes(&self, changing: &impl Memory, cursor: &mut u64) -> Option<()> {
        let loader = self.recall(Memo::BootLoader, 0, || {
            let object =
                self.object_of(self.early_threads()[0], Field::ThreadObject, self.reference()?)?;
            // That thread's class may be the program's own, but the root of all classes is not.
            let parent = |&class: &u64| self.get(class, Field::ClassParent).filter(|&it| it != 0);
            let classes = core::iter::successors(self.class_of(object, self.header()?), parent);
            self.get(classes.take(MAX_COLLISIONS).last()?, Field::ClassLoader)
        })?;
        let newest = self.layout.get(changing, loader, Field::LoaderClasses)?;
        let classes = core::iter::successors(Some(newest), |&it| self.get(it, Field::ClassNext));
        for class in classes.take_while(|&it| it != 0 && it != *cursor).take(MAX_CLASSES) {
            let name = self.get(class, Field::ClassName)?;
            for (memo, wanted) in
                [(Memo::Containers, CONTAINERS), (Memo::RootContainer, ROOT_CONTAINER)]
            {
                self.recall(memo, 0, || self.is_named(name, wanted).then_some(class));
            }
        }
        *cursor = newest;
        Some(())
    }

    /// The object in a static field of one of those classes.
    fn static_object(&self, changing: &impl Memory, class: Memo, name: &str) -> Option<u64> {
        let (class, reference) = (self.recall(class, 0, || None)?, self.reference()?);
        let mirror = self.object_of(class, Field::ClassMirror, reference);
        let place = mirror?.checked_add(self.offset_of(class, name)?)?;
        changing.word(place & !7)?;
        self.follow(place, reference).filter(|&it| it != 0)
    }

    /// Visits the members of a set that a `ConcurrentHashMap` holds.
    fn visit_set(
        &self,
        changing: &impl Memory,
        set: u64,
        visit: &mut dyn FnMut(u64),
    ) -> Option<()> {
        let map = self.referent(self.memory, set, "map")?;
        // Its size is the sum of these.
        changing.word(self.place_of(map, "baseCount")?)?;
        let cells = self.referent(changing, map, "counterCells").and_then(|it| self.elements(it));
        for cell in cells.into_iter().flatten().flatten() {
            changing.word(self.place_of(cell, "value")?)?;
        }

        // While it grows, the buckets that have been moved are in the next table.
        let tables = ["table", "nextTable"].map(|name| self.referent(changing, map, name));
        for table in tables.into_iter().flatten() {
            for bucket in self.elements(table)?.flatten() {
                let next = |&node: &u64| self.referent(self.memory, node, "next");
                let key = |node| self.referent(self.memory, node, "key");
                // A crowded bucket is a tree, whose nodes are in a list too.
                let first = key(bucket)
                    .map(|_| bucket)
                    .or_else(|| self.referent(self.memory, bucket, "first"));
                let nodes = core::iter::successors(first, next).take(MAX_COLLISIONS);
                nodes.filter_map(key).for_each(&mut *visit);
            }
        }
        Some(())
    }

    /// As [`Tasks::list`](crate::Tasks::list).
    pub(super) fn list_virtual(
        &self,
        changing: &impl Memory,
        cursor: &mut u64,
        visit: &mut dyn FnMut(u64),
    ) -> Option<Listing> {
        self.layout.place(Field::ThreadMounted)?;
        if [Memo::Containers, Memo::RootContainer]
            .into_iter()
            .any(|it| self.recall(it, 0, || None).is_none())
        {
            // A class that had been found may have been forgotten.
            if self.recall(Memo::RootContainer, 0, || None).is_some() {
                *cursor = 0;
            }
            self.find_container_classes(changing, cursor)?;
        }
        // A list may then lead to an old copy of a thread, which would look parked for good.
        let collector = || Some(1 + u64::from(self.layout.moves_concurrently(self.memory)));
        self.recall(Memo::MovesConcurrently, 0, collector).filter(|&answer| answer == 1)?;
        // Each collection may move them all, and is counted as it begins.
        let heap = self.get(0, Field::Heap)?;
        self.layout.get(changing, heap, Field::HeapCollections)?;
        if self.layout.get(changing, heap, Field::HeapIsCollecting) > Some(0) {
            return Some(Listing::Interrupted);
        }
        let registry = self.static_object(changing, Memo::Containers, "CONTAINER_REGISTRY")?;

        let mut visit_threads = |set| self.visit_set(changing, set, visit);
        self.static_object(changing, Memo::RootContainer, "VTHREADS").map(&mut visit_threads);
        self.visit_set(changing, registry, &mut |reference| {
            let container = self.referent(self.memory, reference, "referent");
            let set = |name| self.referent(changing, container?, name);
            set("threads").or_else(|| set("virtualThreads")).map(&mut visit_threads);
        })?;
        Some(Listing::Whole)
    }
}
