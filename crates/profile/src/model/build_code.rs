//! Builds the modules, functions, locations and stacks, which all recordings share.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;

use super::build::Repairs;
use super::{
    Function, FunctionId, FunctionKind, Id, Interner, Line, Location, LocationId, MAX_INLINE_DEPTH,
    MAX_STACK_DEPTH, Marker, Module, ModuleId, Place, Profile, Stack, StackId, Table,
};
use crate::file::StoredRecording;
use crate::file::event::{self, Event};

/// `NAME_MAX`. Each unnamed address copies its module's name, so a longer one is cut.
const MAX_MODULE_NAME: usize = 255;

#[derive(Default)]
pub(super) struct Code {
    modules: Interner<ModuleId, Module>,
    functions: Interner<FunctionId, Function>,
    locations: Interner<LocationId, Location>,
    stacks: Interner<StackId, Stack>,
    depths: Table<StackId, u32>,
}

/// One recording's ids.
#[derive(Default)]
struct Ids<'a> {
    modules: FxHashMap<u64, ModuleId>,
    functions: FxHashMap<u64, FunctionId>,
    names: FxHashMap<u64, &'a [event::Line]>,
}

impl Code {
    /// Adds a recording's code, and returns the model's id for each of its stacks.
    pub fn add(
        &mut self,
        stored: &StoredRecording,
        repairs: &mut Repairs,
    ) -> FxHashMap<u64, StackId> {
        let locations = self.add_locations(stored, repairs);
        let mut stacks = FxHashMap::default();
        stacks.reserve(stored.stacks.len());
        for stack in &stored.stacks {
            let mut caller = stack.caller.map(|caller| {
                stacks.get(&caller).copied().unwrap_or_else(|| {
                    repairs.dangling_ids = true;
                    self.damaged_stack()
                })
            });
            if caller.is_some_and(|caller| self.depths[caller] as usize >= MAX_STACK_DEPTH) {
                repairs.too_deep = true;
                let marker = self.marker(Marker::TooDeep);
                caller = Some(self.stack(None, marker));
            }
            let location = locations.get(&stack.location).copied().unwrap_or_else(|| {
                repairs.dangling_ids = true;
                self.marker(Marker::Damaged)
            });
            stacks.insert(stack.id, self.stack(caller, location));
        }
        stacks
    }

    pub fn damaged_stack(&mut self) -> StackId {
        let marker = self.marker(Marker::Damaged);
        self.stack(None, marker)
    }

    pub fn finish(self, profile: &mut Profile) {
        profile.modules = self.modules.into_table();
        profile.functions = self.functions.into_table();
        profile.locations = self.locations.into_table();
        profile.stacks = self.stacks.into_table();
    }

    fn add_locations(
        &mut self,
        stored: &StoredRecording,
        repairs: &mut Repairs,
    ) -> FxHashMap<u64, LocationId> {
        let mut ids = Ids::default();
        let mut modules = BTreeMap::new();
        let mut places = BTreeMap::new();
        for event in &stored.events {
            match event {
                Event::Module(module) => _ = modules.insert(module.id, module),
                Event::Location { id, place } => _ = places.insert(*id, place),
                Event::Name { location, lines } => _ = ids.names.insert(*location, lines),
                Event::Function(function) => {
                    let id = self.functions.intern(Function {
                        name: function.name.clone(),
                        linkage_name: function.linkage_name.clone(),
                        file: function.file.clone(),
                        first_line: function.first_line,
                        kind: Some(function.kind),
                    });
                    ids.functions.insert(function.id, id);
                }
                _ => {}
            }
        }
        for module in modules.into_values() {
            let id = self.modules.intern(Module {
                path: module.path.clone(),
                build_id: module.build_id.clone(),
                advice: module.advice.clone(),
            });
            ids.modules.insert(module.id, id);
        }
        (places.into_iter())
            .map(|(id, place)| (id, self.location(id, place, &ids, repairs)))
            .collect()
    }

    fn location(
        &mut self,
        id: u64,
        place: &event::Place,
        ids: &Ids<'_>,
        repairs: &mut Repairs,
    ) -> LocationId {
        let place = match *place {
            event::Place::Native { module, address } => match ids.modules.get(&module) {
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
        let named = ids.names.get(&id).copied().unwrap_or_default();
        repairs.too_deep |= named.len() > MAX_INLINE_DEPTH;
        let lines = named.iter().take(MAX_INLINE_DEPTH).map(|line| {
            Some(Line {
                function: *ids.functions.get(&line.function)?,
                line: line.line,
                discriminator: line.discriminator,
            })
        });
        match lines.collect::<Option<Vec<_>>>() {
            Some(lines) if !lines.is_empty() => self.locations.intern(Location { place, lines }),
            lines => {
                repairs.dangling_ids |= lines.is_none() || place == Place::Symbolic;
                self.nameless(place)
            }
        }
    }

    fn marker(&mut self, marker: Marker) -> LocationId {
        self.nameless(Place::Marker(marker))
    }

    /// A location that is named after its place.
    fn nameless(&mut self, place: Place) -> LocationId {
        let (name, kind) = match place {
            Place::Native { module, address } => {
                let module = self.modules.table()[module].name();
                let name = format!("{module:.MAX_MODULE_NAME$}+{address:#x}");
                (name, Some(FunctionKind::Unnamed))
            }
            Place::Generated { .. } => ("[generated code]".into(), Some(FunctionKind::Jit)),
            Place::Symbolic => return self.marker(Marker::Damaged),
            Place::Marker(marker) => (marker.name().into(), None),
        };
        let function = self.functions.intern(Function {
            name,
            linkage_name: None,
            file: None,
            first_line: 0,
            kind,
        });
        let lines = vec![Line { function, line: 0, discriminator: 0 }];
        self.locations.intern(Location { place, lines })
    }

    fn stack(&mut self, caller: Option<StackId>, location: LocationId) -> StackId {
        let stack = self.stacks.intern(Stack { caller, location });
        if stack.index() == self.depths.len() {
            let depth = caller.map_or(0, |caller| self.depths[caller]) + 1;
            self.depths.push(depth);
        }
        stack
    }
}
