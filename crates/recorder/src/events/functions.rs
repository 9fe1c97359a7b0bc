//! The functions of language runtimes, which the agents name themselves.

use rustc_hash::FxHashMap;
use softstep_profile::file::StoredRecording;
use softstep_profile::file::event::{self, Event, Function, Line};

use super::source_maps::Mapped;

/// Added to an agent's id, to keep it apart from those of native functions.
pub const FIRST_ID: u64 = softstep_naming::FUNCTION_ID_LIMIT;
/// Past this many, the older half is forgotten. They stay in the file, but scopes lose them.
const MAX_FUNCTIONS: usize = 1 << 19;

/// Stands in until a name comes, in case none does.
pub fn placeholder(id: u64) -> Function {
    Function { id, ..Function::named("[unnamed runtime function]", event::Language::JIT) }
}

/// The function that an agent's record describes.
pub fn from_record(id: u64, first_line: u32, text: &[u8]) -> Function {
    // This also reads plain UTF-8. The JVM's names are in the modified kind.
    let decode = |part| simd_cesu8::mutf8::decode_lossy(part).into_owned();
    let mut parts = text.split(|&byte| byte == 0).map(decode);
    let language = event::Language::new(&parts.next().unwrap_or_default().to_lowercase());
    Function {
        id: FIRST_ID | id,
        name: parts.next().unwrap_or_default(),
        file: parts.next().filter(|file| !file.is_empty()),
        linkage_name: parts.next().filter(|name| !name.is_empty()),
        first_line,
        is_unnamed: false,
        language,
    }
}

/// By their ids in the file.
#[derive(Default)]
pub struct RuntimeFunctions {
    known: FxHashMap<u64, Function>,
    /// The family of images in which each of those was named, where that is known.
    families: FxHashMap<u64, u64>,
    mapped: FxHashMap<u64, Mapped>,
    /// Those below this may have been named and forgotten.
    forgotten_below: u64,
}

impl RuntimeFunctions {
    pub fn restore(&mut self, stored: &StoredRecording) {
        for event in &stored.events {
            if let Event::Function(function @ Function { id: FIRST_ID.., .. }) = event {
                self.known.insert(function.id, function.clone());
                self.mapped.extend(Mapped::of_stored(function).map(|it| (function.id, it)));
            }
        }
    }

    /// `mapped` is for one that has been given its place by a source map.
    pub fn add(
        &mut self,
        function: Function,
        family: u64,
        mapped: Option<Mapped>,
        events: &mut Vec<Event>,
    ) -> &Function {
        if self.known.len() >= MAX_FUNCTIONS {
            let mut ids = Vec::from_iter(self.known.keys().copied());
            self.forgotten_below = *ids.select_nth_unstable(MAX_FUNCTIONS / 2).1;
            self.known.retain(|&id, _| id >= self.forgotten_below);
            self.families.retain(|&id, _| id >= self.forgotten_below);
            self.mapped.retain(|&id, _| id >= self.forgotten_below);
        }
        self.mapped.extend(mapped.map(|it| (function.id, it)));
        self.families.insert(function.id, family);
        events.push(Event::Function(function.clone()));
        self.known.entry(function.id).insert_entry(function).into_mut()
    }

    pub fn get(&self, id: u64) -> Option<&Function> {
        self.known.get(&id)
    }

    /// What a frame's line and column stand for.
    pub fn line(&self, id: u64, line: u32, column: u32) -> Line {
        let mapped = (column != 0).then(|| self.mapped.get(&id).zip(self.known.get(&id))).flatten();
        mapped.map_or(Line::new(id, line), |(it, function)| it.line(function, (line, column)))
    }

    pub fn family_of(&self, id: u64) -> Option<u64> {
        self.families.get(&id).copied()
    }

    pub fn has_been_named(&self, id: u64) -> bool {
        id < self.forgotten_below || self.known.contains_key(&id)
    }
}
