//! Builds the modules, functions, locations, stacks and awaited objects, which all recordings share.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;

use super::repairs::Repairs;
use crate::file::StoredRecording;
use crate::file::event::{self, Event};
use crate::model::{
    FileId, Function, FunctionId, Id, IdMap, Ids, Interner, Language, Line, Location, LocationId,
    MAX_INLINE_DEPTH, MAX_STACK_DEPTH, Marker, Module, ModuleId, Object, ObjectId, Place, Profile,
    Stack, StackId, Table,
};

/// `NAME_MAX`. Each unnamed address copies its module's name, so a longer one is cut.
const MAX_MODULE_NAME: usize = 255;

#[derive(Default)]
pub(super) struct Code {
    modules: Interner<ModuleId, Module>,
    /// The first module that has each build id. One file is often loaded by several paths.
    builds: FxHashMap<Vec<u8>, ModuleId>,
    files: Interner<FileId, String>,
    functions: Interner<FunctionId, Function>,
    locations: Interner<LocationId, Location>,
    stacks: Interner<StackId, Stack>,
    objects: Interner<ObjectId, Object>,
    /// How many callers each stack has.
    depths: Table<StackId, u16>,
}

/// One recording's definitions, by their ids.
#[derive(Default)]
struct Defined<'a> {
    modules: FxHashMap<u64, ModuleId>,
    functions: FxHashMap<u64, &'a event::Function>,
    names: FxHashMap<u64, &'a [event::Line]>,
    /// The functions that have been added to the model. One that has no source file is added once
    /// for each module that it is found in.
    added: FxHashMap<(u64, Option<ModuleId>), FunctionId>,
}

impl Code {
    /// Adds a recording's code, and notes the model's id for each of its stacks and objects.
    pub fn add(&mut self, stored: &StoredRecording, ids: &mut Ids, repairs: &mut Repairs) {
        let locations = self.add_locations(stored, repairs);
        self.add_objects(stored, &locations, ids);
        // Tables that grow by doubling would leave the heap full of holes.
        let count = stored.stacks.len() as usize;
        let mut stacks = IdMap::with_capacity(count);
        let more = count.saturating_sub(self.depths.len());
        self.stacks.reserve(more);
        self.depths.reserve(more);
        for stack in stored.stacks.iter() {
            let mut caller = stack.caller.map(|caller| {
                stacks.get(caller).unwrap_or_else(|| {
                    repairs.dangling_ids = true;
                    self.damaged_stack()
                })
            });
            if caller.is_some_and(|caller| usize::from(self.depths[caller]) + 1 >= MAX_STACK_DEPTH)
            {
                repairs.too_deep = true;
                let marker = self.marker(Marker::TooDeep);
                caller = Some(self.stack(None, marker));
            }
            let location = locations.get(stack.location).unwrap_or_else(|| {
                repairs.dangling_ids = true;
                self.marker(Marker::Damaged)
            });
            stacks.insert(stack.id, self.stack(caller, location));
        }
        ids.stacks = stacks;
    }

    fn add_objects(
        &mut self,
        stored: &StoredRecording,
        locations: &IdMap<LocationId>,
        ids: &mut Ids,
    ) {
        for event in &stored.events {
            let Event::Object(object) = event else { continue };
            let variable = object.variable.and_then(|id| locations.get(id)).map(|id| {
                let function = self.locations.table()[id].lines[0].function;
                self.functions.table()[function].name.clone()
            });
            let (kind, name, address) =
                (object.kind, object.name.clone().or(variable), object.address);
            ids.objects.insert(object.id, self.objects.intern(Object { kind, name, address }));
        }
    }

    fn damaged_stack(&mut self) -> StackId {
        let marker = self.marker(Marker::Damaged);
        self.stack(None, marker)
    }

    pub fn finish(self, profile: &mut Profile) {
        profile.modules = self.modules.into_table();
        profile.files = self.files.into_table();
        profile.functions = self.functions.into_table();
        profile.locations = self.locations.into_table();
        profile.stacks = self.stacks.into_table();
        profile.objects = self.objects.into_table();
    }

    fn add_locations(
        &mut self,
        stored: &StoredRecording,
        repairs: &mut Repairs,
    ) -> IdMap<LocationId> {
        let mut defined = Defined::default();
        let mut modules = BTreeMap::new();
        let mut places = BTreeMap::new();
        for event in &stored.events {
            match event {
                Event::Module(module) => _ = modules.insert(module.id, module),
                Event::Location { id, place } => _ = places.insert(*id, place),
                Event::Name { location, lines } => _ = defined.names.insert(*location, lines),
                Event::Function(function) => _ = defined.functions.insert(function.id, function),
                _ => {}
            }
        }
        for module in modules.into_values() {
            let id = self.modules.intern(Module {
                path: module.path.clone(),
                build_id: module.build_id.clone(),
                advice: module.advice.clone(),
            });
            defined.modules.insert(module.id, id);
            if !module.build_id.is_empty() {
                self.builds.entry(module.build_id.clone()).or_insert(id);
            }
        }
        let mut locations = IdMap::default();
        for (id, place) in places {
            locations.insert(id, self.location(id, place, &mut defined, repairs));
        }
        locations
    }

    fn location(
        &mut self,
        id: u64,
        place: &event::Place,
        defined: &mut Defined<'_>,
        repairs: &mut Repairs,
    ) -> LocationId {
        let place = match *place {
            event::Place::Native { module, address } => match defined.modules.get(&module) {
                Some(&module) => Place::Native { module, address },
                None => {
                    repairs.dangling_ids = true;
                    Place::Symbolic
                }
            },
            event::Place::Generated { address, .. } => Place::Generated { address },
            event::Place::Symbolic => Place::Symbolic,
            event::Place::Marker(marker) => return self.marker(marker),
        };
        let named = defined.names.get(&id).copied().unwrap_or_default();
        repairs.too_deep |= named.len() > MAX_INLINE_DEPTH;
        let lines = named.iter().take(MAX_INLINE_DEPTH).map(|line| self.line(line, place, defined));
        match lines.collect::<Option<Vec<_>>>() {
            Some(lines) if !lines.is_empty() => self.locations.intern(Location { place, lines }),
            lines => {
                repairs.dangling_ids |= lines.is_none() || place == Place::Symbolic;
                self.nameless(place)
            }
        }
    }

    /// `None` if its function is not defined.
    fn line(
        &mut self,
        line: &event::Line,
        place: Place,
        defined: &mut Defined<'_>,
    ) -> Option<Line> {
        let stored = *defined.functions.get(&line.function)?;
        let module = match place {
            Place::Native { module, .. } if stored.file.is_none() => {
                Some(self.first_of_build(module))
            }
            _ => None,
        };
        let function = *defined.added.entry((line.function, module)).or_insert_with(|| {
            self.functions.intern(Function {
                name: stored.name.clone(),
                linkage_name: stored.linkage_name.clone(),
                declared_in: stored.file.clone().map(|path| self.files.intern(path)),
                module,
                first_line: stored.first_line,
                language: Some(stored.language),
                is_unnamed: stored.is_unnamed,
            })
        });
        let file = match &line.file {
            Some(path) => Some(self.files.intern(path.clone())),
            None => self.functions.table()[function].declared_in,
        };
        let event::Line { line, discriminator, tier, .. } = *line;
        Some(Line { function, line, discriminator, file, tier })
    }

    fn first_of_build(&self, module: ModuleId) -> ModuleId {
        self.builds.get(&self.modules.table()[module].build_id).copied().unwrap_or(module)
    }

    fn marker(&mut self, marker: Marker) -> LocationId {
        self.nameless(Place::Marker(marker))
    }

    /// A location that is named after its place.
    fn nameless(&mut self, place: Place) -> LocationId {
        let function = match place {
            Place::Native { module, address } => {
                let library = self.modules.table()[module].name();
                Function {
                    name: format!("{library:.MAX_MODULE_NAME$}+{address:#x}"),
                    module: Some(self.first_of_build(module)),
                    language: Some(Language::NATIVE),
                    is_unnamed: true,
                    ..Function::default()
                }
            }
            Place::Generated { .. } => Function {
                name: "[generated code]".into(),
                language: Some(Language::JIT),
                ..Function::default()
            },
            Place::Symbolic => return self.marker(Marker::Damaged),
            Place::Marker(marker) => Function::marker(marker.name()),
        };
        let function = self.functions.intern(function);
        self.locations.intern(Location::of_function(place, function))
    }

    fn stack(&mut self, caller: Option<StackId>, location: LocationId) -> StackId {
        let stack = self.stacks.intern(Stack { caller, location });
        if stack.index() == self.depths.len() {
            let depth = caller.map_or(0, |caller| self.depths[caller] + 1);
            self.depths.push(depth);
        }
        stack
    }
}
