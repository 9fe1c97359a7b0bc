//! Gives each distinct location and stack an id, so that each is stored once.

use std::collections::BTreeMap;

use rustc_hash::{FxHashMap, FxHashSet};
use softstep_naming::Site;
use softstep_profile::file::StoredRecording;
use softstep_profile::file::event::{self, Event, Line, Marker, Place, Stack};
use softstep_spool::{Frame, Tier};

use super::functions::{self, FIRST_ID, RuntimeFunctions};
use super::generated::{CodeId, Dumps};
use super::objects::Objects;
use super::tasks::{StoredTasks, frames_of_task};
use super::tree::Lineage;
use super::{Modules, PendingSample, Tree};

/// A table that grows past this is emptied, and what is met again is stored again.
const MAX_ENTRIES: usize = 3 << 18;
const MAX_OBJECTS: usize = 1 << 15;
const MAX_OPEN_DUMPS: usize = 256;

/// The locations that have no name yet.
#[derive(Clone, Default)]
pub struct Unnamed {
    /// By module.
    pub native: BTreeMap<u64, Vec<Site>>,
    /// By image.
    pub generated: BTreeMap<u64, Generated>,
    count: usize,
    /// How many of those images hold dumps open.
    with_dumps: usize,
}

/// One image's generated code, and what it takes to name it.
#[derive(Clone)]
pub struct Generated {
    pub lineage: Lineage,
    pub dumps: Dumps,
    /// Each with the time, on the agents' clock, at which it was first met.
    pub sites: Vec<(Site, u64)>,
}

impl Unnamed {
    fn add(&mut self, id: u64, place: &Place, tree: &Tree) {
        match *place {
            Place::Native { module, address } => {
                self.native.entry(module).or_default().push((id, address))
            }
            Place::Generated { image, address } => {
                return self.add_generated(
                    image,
                    ((id, address), u64::MAX),
                    &Dumps::default(),
                    tree,
                );
            }
            Place::Symbolic | Place::Marker(_) => return,
        }
        self.count += 1;
    }

    fn add_generated(&mut self, image: u64, site: (Site, u64), dumps: &Dumps, tree: &Tree) {
        let generated = self.generated.entry(image).or_insert_with(|| {
            self.with_dumps += usize::from(!dumps.is_empty());
            Generated { lineage: tree.lineage(image), dumps: dumps.clone(), sites: Vec::new() }
        });
        generated.sites.push(site);
        self.count += 1;
    }
}

fn stored_tier(tier: Tier) -> Option<event::Tier> {
    Some(match tier {
        Tier::Stub => return None,
        Tier::Interpreted => event::Tier::Interpreted,
        Tier::Quick => event::Tier::Baseline,
        Tier::Optimised => event::Tier::Optimised,
        Tier::Inlined => event::Tier::Inlined,
        Tier::Native => event::Tier::Native,
    })
}

/// What frames refer to.
#[derive(Clone, Copy)]
pub struct Code<'a> {
    pub modules: &'a Modules,
    pub functions: &'a RuntimeFunctions,
    pub tree: &'a Tree,
    pub objects: &'a Objects,
}

#[derive(Default)]
pub struct Stacks {
    locations: FxHashMap<Place, u64>,
    runtime_locations: FxHashMap<Line, u64>,
    /// By image, address, and the code that was there if a dump tells.
    generated_locations: FxHashMap<(u64, u64, Option<CodeId>), u64>,
    /// By image.
    dumps: FxHashMap<u64, Dumps>,
    /// By caller, or 0, and location.
    stacks: FxHashMap<(u64, u64), u64>,
    /// The objects that have been stored.
    objects: FxHashSet<u64>,
    tasks: StoredTasks,
    last_location: u64,
    last_stack: u64,
    unnamed: Unnamed,
}

impl Stacks {
    pub fn restore(&mut self, stored: &StoredRecording, tree: &Tree) {
        let named = stored.events.iter().filter_map(|event| match event {
            Event::Name { location, .. } => Some(*location),
            _ => None,
        });
        let named: FxHashSet<u64> = named.collect();
        for event in &stored.events {
            if let Event::Location { id, place } = event {
                self.last_location = self.last_location.max(*id);
                self.locations.insert(place.clone(), *id);
                if !named.contains(id) {
                    self.unnamed.add(*id, place, tree);
                }
            }
        }
        self.last_stack = stored.stacks.iter().map(|stack| stack.id).max().unwrap_or(0);
    }

    /// The ids of a sample's stack and of its task's, or 0 for none. Its object and its tasks are
    /// stored too.
    pub fn intern(
        &mut self,
        sample: &PendingSample,
        code: Code,
        events: &mut Vec<Event>,
    ) -> [u64; 2] {
        if self.stacks.len() > MAX_ENTRIES {
            self.stacks.clear();
        }
        if self.locations.len() + self.runtime_locations.len() + self.generated_locations.len()
            > MAX_ENTRIES
        {
            self.forget();
        }
        if sample.object != 0 {
            self.store_object(sample.object, code, events);
        }
        let root = sample.root.map_or(0, |marker| self.mark(0, marker, code, events));
        let stack = match self.extend(root, sample.frames, sample, code, events) {
            0 => self.mark(0, Marker::Unobserved, code, events),
            stack => stack,
        };
        [stack, self.intern_task(sample, stack, code, events)]
    }

    fn intern_task(
        &mut self,
        sample: &PendingSample,
        of_thread: u64,
        code: Code,
        events: &mut Vec<Event>,
    ) -> u64 {
        let mut parts = sample.task.tasks().rev().peekable();
        let (mut stack, mut awaiter) = (0, None);
        while let Some(part) = parts.next() {
            // A job for a pool comes under the frames of its own task.
            if awaiter != Some(sample.task_id(&part)) {
                self.tasks.store(sample, &part, awaiter, events);
                stack =
                    if stack == 0 { 0 } else { self.mark(stack, Marker::Awaiter, code, events) };
            }
            awaiter = Some(sample.task_id(&part));
            let frames = match parts.peek() {
                None if !sample.is_suspended => match frames_of_task(sample.frames, &part) {
                    Some(frames) => frames,
                    None => return of_thread,
                },
                _ => part.frames,
            };
            stack = self.extend(stack, frames, sample, code, events);
        }
        stack
    }

    fn mark(&mut self, caller: u64, marker: Marker, code: Code, events: &mut Vec<Event>) -> u64 {
        let location = self.location(Place::Marker(marker), code.tree, events);
        self.call(caller, location, events)
    }

    /// Puts frames, which come leaf first, under a stack or 0. The agent's wrappers are left out, unless
    /// the time was spent in one.
    fn extend(
        &mut self,
        mut stack: u64,
        frames: &[Frame],
        sample: &PendingSample,
        code: Code,
        events: &mut Vec<Event>,
    ) -> u64 {
        for (depth, frame) in frames.iter().enumerate().rev() {
            let location = match *frame {
                Frame::Native { module, .. }
                    if (depth > 0 || sample.block.is_some()) && code.modules.is_agent(module) =>
                {
                    continue;
                }
                Frame::Native { module, address } => {
                    self.location(Place::Native { module, address }, code.tree, events)
                }
                Frame::Generated(address) => self.generated_location(sample, address, code, events),
                Frame::Runtime { function, line, tier } => {
                    let column =
                        if let Some(&Frame::Column(it)) = frames.get(depth + 1) { it } else { 0 };
                    let line = code.functions.line(FIRST_ID | function, line, column);
                    let line = Line { tier: tier.and_then(stored_tier), ..line };
                    self.runtime_location(line, code.functions, events)
                }
                Frame::Gap => self.location(Place::Marker(Marker::Gap), code.tree, events),
                Frame::Column(_) | Frame::Task(_) | Frame::Text(_) => continue,
            };
            stack = self.call(stack, location, events);
        }
        stack
    }

    fn store_object(&mut self, id: u64, code: Code, events: &mut Vec<Event>) {
        if self.objects.len() > MAX_OBJECTS {
            self.objects.clear();
        }
        let Some(object) = code.objects.get(id).filter(|_| self.objects.insert(id)) else { return };
        let place = object.variable.map(|(module, address)| Place::Native { module, address });
        let variable = place.map(|place| self.location(place, code.tree, events));
        let (kind, name, address) = (object.kind, object.name.clone(), object.address);
        events.push(Event::Object(event::Object { id, kind, name, variable, address }));
    }

    fn generated_location(
        &mut self,
        sample: &PendingSample,
        address: u64,
        code: Code,
        events: &mut Vec<Event>,
    ) -> u64 {
        let image = sample.image;
        if !self.dumps.contains_key(&image) {
            self.dumps.retain(|&image, _| code.tree.process_record(image).is_some());
        }
        let dumps = self.dumps.entry(image).or_default();
        let time_ns = code.modules.origin().monotonic_ns.saturating_add(sample.time_ns);
        let function = dumps.find(code.tree.visible_pid(image), address, time_ns);
        *self.generated_locations.entry((image, address, function)).or_insert_with(|| {
            self.last_location = self.last_location.wrapping_add(1);
            let id = self.last_location;
            self.unnamed.add_generated(image, ((id, address), time_ns), dumps, code.tree);
            events.push(Event::Location { id, place: Place::Generated { image, address } });
            id
        })
    }

    fn runtime_location(
        &mut self,
        line: Line,
        known: &RuntimeFunctions,
        events: &mut Vec<Event>,
    ) -> u64 {
        *self.runtime_locations.entry(line).or_insert_with_key(|line| {
            self.last_location = self.last_location.wrapping_add(1);
            let (location, function, lines) =
                (self.last_location, line.function, vec![line.clone()]);
            events.extend([
                Event::Location { id: location, place: Place::Symbolic },
                Event::Name { location, lines },
            ]);
            if !known.has_been_named(function) {
                events.push(Event::Function(functions::placeholder(function)));
            }
            location
        })
    }

    fn location(&mut self, place: Place, tree: &Tree, events: &mut Vec<Event>) -> u64 {
        *self.locations.entry(place).or_insert_with_key(|place| {
            self.last_location = self.last_location.wrapping_add(1);
            self.unnamed.add(self.last_location, place, tree);
            events.push(Event::Location { id: self.last_location, place: place.clone() });
            self.last_location
        })
    }

    fn call(&mut self, caller: u64, location: u64, events: &mut Vec<Event>) -> u64 {
        *self.stacks.entry((caller, location)).or_insert_with(|| {
            self.last_stack = self.last_stack.wrapping_add(1);
            let caller = Some(caller).filter(|&caller| caller != 0);
            events.push(Event::Stack(Stack { id: self.last_stack, caller, location }));
            self.last_stack
        })
    }

    pub fn forget(&mut self) {
        (
            self.stacks,
            self.locations,
            self.runtime_locations,
            self.generated_locations,
            self.objects,
            self.tasks,
        ) = Default::default();
    }

    pub fn is_crowded(&self) -> bool {
        self.unnamed.count > MAX_ENTRIES || self.unnamed.with_dumps > MAX_OPEN_DUMPS
    }

    pub fn unnamed(&self) -> &Unnamed {
        &self.unnamed
    }

    pub fn take_unnamed(&mut self) -> Unnamed {
        std::mem::take(&mut self.unnamed)
    }
}
