//! Gives JavaScript's functions and lines the places that they had before a compiler or a bundler.
//!
//! The reader of V8 ends each linkage name with the place of the function's parameters, as in
//! `area@3:14`. Once a map has been applied, the place is the original one and follows a `#`.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

use rustc_hash::FxHashMap;
use softstep_profile::file::event::{Function, Language, Line};
use softstep_symbols::source::{Place, SourceMap};

/// When the maps take more memory than this, further scripts keep their generated places.
const MAX_BYTES: usize = 512 << 20;
const MAX_SCRIPTS: usize = 1 << 16;
const TOP_LEVEL: &str = "(top level)";

/// How the lines in one function's frames are to be read.
#[derive(Clone)]
pub enum Mapped {
    By {
        map: Arc<SourceMap>,
        is_in_original: bool,
    },
    /// By a map that only an earlier recorder had.
    Lost,
}

impl Mapped {
    /// For a function that an earlier recorder has stored.
    pub fn of_stored(function: &Function) -> Option<Self> {
        place_after('#', function).map(|_| Self::Lost)
    }

    /// The line of a frame. A bundler may have put code from another file into the function.
    pub fn line(&self, function: &Function, generated: Place) -> Line {
        let Self::By { map, is_in_original } = self else { return Line::new(function.id, 0) };
        match map.original(generated) {
            Some(original) => Line {
                file: Some(original.file)
                    .filter(|&it| Some(it) != function.file.as_deref())
                    .map(Into::into),
                ..Line::new(function.id, original.place.0)
            },
            None => Line::new(function.id, if *is_in_original { 0 } else { generated.0 }),
        }
    }
}

#[derive(Default)]
pub struct SourceMaps {
    /// By a script's path, size and time, since a build may replace it while it is recorded.
    known: FxHashMap<(String, u64, SystemTime), Option<Arc<SourceMap>>>,
    bytes: usize,
}

impl SourceMaps {
    /// Rewrites a function whose script has a map. `pid` is a process that runs it. The error is for the user.
    pub fn apply(
        &mut self,
        function: &mut Function,
        pid: Option<u32>,
    ) -> Result<Option<Mapped>, String> {
        let Some((start, script)) = place_after('@', function).zip(function.file.clone()) else {
            return Ok(None);
        };
        let Some(map) = self.of_script(script, pid)? else { return Ok(None) };
        let original = match function.name == TOP_LEVEL {
            true => map.sole_file().map(|file| (file, (1, 1))),
            false => map.original(start).map(|it| (it.file, it.place)),
        };
        if let Some((file, (line, column))) = original {
            if let Some(name) = map.original_name(start, &function.name) {
                function.name = name.into();
            }
            let name = function.name.replace(['(', ')'], "");
            function.linkage_name = Some(format!("{name}#{line}:{column}"));
            (function.file, function.first_line) = (Some(file.into()), line);
        }
        let is_in_original = original.is_some();
        Ok(Some(Mapped::By { map, is_in_original }))
    }

    fn of_script(
        &mut self,
        script: String,
        pid: Option<u32>,
    ) -> Result<Option<Arc<SourceMap>>, String> {
        // A process in a container has another file at this path.
        let roots = pid.map(|pid| PathBuf::from(format!("/proc/{pid}/root"))).into_iter();
        let found = roots.chain(["/".into()]).find_map(|root| {
            let metadata = fs::metadata(root.join(script.strip_prefix('/')?)).ok()?;
            Some((root, (script.clone(), metadata.len(), metadata.modified().ok()?)))
        });
        let Some((root, key)) = found else { return Ok(None) };
        if let Some(known) = self.known.get(&key) {
            return Ok(known.clone());
        }
        if self.bytes > MAX_BYTES || self.known.len() >= MAX_SCRIPTS {
            return Err(
                "there are too many source maps, so later scripts keep their generated lines"
                    .into(),
            );
        }
        let map = SourceMap::of_script(&root, Path::new(&script)).map(|it| it.map(Arc::new));
        let kept = map.as_ref().ok().cloned().flatten();
        self.bytes += kept.as_ref().map_or(0, |map| map.bytes());
        self.known.insert(key, kept);
        map.map_err(|error| {
            format!("{script} keeps its generated lines, since its source map cannot be read: {error}; build it again")
        })
    }
}

fn place_after(mark: char, function: &Function) -> Option<Place> {
    let linkage =
        function.linkage_name.as_ref().filter(|_| function.language == Language::JAVASCRIPT)?;
    let (line, column) = linkage.rsplit_once(mark)?.1.split_once(':')?;
    Some((line.parse().ok()?, column.parse().ok()?))
}
