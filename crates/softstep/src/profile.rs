//! A finished profile.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::io::{self, Write};
use std::path::Path;
use std::time::Duration;
use std::{fmt, fs};

use softstep_formats::{folded, pprof, svg};
use softstep_profile::analysis::FlatProfile;
use softstep_profile::file::{Stored, event::Event};
use softstep_profile::merge::Merger;
use softstep_profile::model::HeapMeasure;

/// Samples with named stacks.
#[derive(Clone)]
pub struct Profile {
    stored: Stored,
}

/// The time of one function.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Function {
    /// Its demangled name, with its file or parameters if another function has the same name.
    pub name: String,
    /// The time in it, and not in what it called.
    pub own_time: Duration,
    /// The time in it and in all that it called.
    pub total_time: Duration,
}

/// The memory that one function allocated, with all that it called. The figures are estimates.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Allocations {
    /// As in [`Function::name`].
    pub function: String,
    /// All the bytes, whether they were freed or not.
    pub allocated_bytes: u64,
    /// The bytes that had not been freed at the end.
    pub live_bytes: u64,
}

impl Profile {
    /// Reads a file that softstep wrote, or another tool's profile that `softstep report` takes.
    ///
    /// # Errors
    /// If it cannot be read, or is no profile.
    pub fn open(path: impl AsRef<Path>) -> io::Result<Self> {
        let stored = softstep_formats::read(&fs::read(path)?);
        Ok(Self {
            stored: stored.map_err(|error| io::Error::new(io::ErrorKind::InvalidData, error))?,
        })
    }

    fn model(&self) -> softstep_profile::Profile {
        softstep_profile::Profile::from_stored(self.stored.clone())
    }

    /// Sentences about damage to the file that it was read from.
    pub fn warnings(&self) -> Vec<String> {
        self.model().warnings
    }

    /// The time of all samples.
    pub fn total(&self) -> Duration {
        Duration::from_nanos(self.model().total())
    }

    /// Every function, the one with the most time of its own first.
    pub fn functions(&self) -> Vec<Function> {
        let model = self.model();
        let flat = FlatProfile::of(&model);
        let costs = flat.costs().into_iter().map(|cost| Function {
            name: cost.name.to_string(),
            own_time: Duration::from_nanos(cost.self_value),
            total_time: Duration::from_nanos(cost.total),
        });
        costs.collect()
    }

    /// Every function that allocated, the one with the most live bytes first. It is empty unless
    /// [`Profiler::memory`](crate::Profiler::memory) was asked for.
    pub fn allocations(&self) -> Vec<Allocations> {
        let [allocated, live] = [HeapMeasure::Allocated, HeapMeasure::Live].map(|measure| {
            let model = self.heap(measure);
            let flat = FlatProfile::of(&model);
            HashMap::<_, _>::from_iter(
                flat.costs().into_iter().map(|it| (it.name.to_string(), it.total)),
            )
        });
        let mut rows = Vec::from_iter(allocated.into_iter().map(|(function, allocated_bytes)| {
            let live_bytes = live.get(&function).copied().unwrap_or(0);
            Allocations { function, allocated_bytes, live_bytes }
        }));
        rows.sort_by_cached_key(|it| {
            (Reverse((it.live_bytes, it.allocated_bytes)), it.function.clone())
        });
        rows
    }

    fn heap(&self, measure: HeapMeasure) -> softstep_profile::Profile {
        let mut model = self.model();
        model.show_heap(Some(measure));
        model
    }

    /// Only the samples that have this label.
    #[must_use]
    pub fn with_label(&self, key: &str, value: &str) -> Self {
        let mut stored = self.stored.clone();
        for recording in &mut stored.recordings {
            let sets = recording.events.iter().filter_map(|event| match event {
                Event::Labels { id, pairs }
                    if pairs.iter().any(|(k, v)| k == key && v == value) =>
                {
                    Some(*id)
                }
                _ => None,
            });
            let sets = std::collections::HashSet::<u64>::from_iter(sets);
            recording.samples =
                recording.samples.iter().filter(|it| sets.contains(&it.labels)).collect();
        }
        Self { stored }
    }

    /// Writes softstep's own format, for `softstep report` and `softstep view`.
    ///
    /// # Errors
    /// If `out` fails.
    pub fn write(&self, mut out: impl Write) -> io::Result<()> {
        let mut file = Merger::default();
        file.add(self.stored.clone());
        file.write(&mut out)
    }

    /// Writes gzipped pprof.
    ///
    /// # Errors
    /// If `out` fails.
    pub fn write_pprof(&self, mut out: impl Write) -> io::Result<()> {
        pprof::write(&self.model(), &mut out)
    }

    /// Writes the allocations as gzipped pprof, with the four usual sample types.
    ///
    /// # Errors
    /// If `out` fails.
    pub fn write_memory_pprof(&self, mut out: impl Write) -> io::Result<()> {
        pprof::write(&self.heap(HeapMeasure::Live), &mut out)
    }

    /// Writes folded stacks, in which one count is one period.
    ///
    /// # Errors
    /// If `out` fails.
    pub fn write_folded(&self, mut out: impl Write) -> io::Result<()> {
        folded::write(&self.model(), &mut out)
    }

    /// Writes a flame graph as SVG.
    ///
    /// # Errors
    /// If `out` fails.
    pub fn write_flame_graph(&self, mut out: impl Write) -> io::Result<()> {
        svg::write(&self.model(), &mut out)
    }
}

impl fmt::Debug for Profile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Profile").field("total", &self.total()).finish_non_exhaustive()
    }
}
