//! The model to pprof.

use std::io::{self, Write};

use flate2::Compression;
use flate2::write::GzEncoder;
use prost::Message;
use prost::bytes::Bytes;
use rustc_hash::FxHashMap;
use softstep_profile::Profile;
use softstep_profile::model::{
    HeapMeasure, Id, Interner, LocationId, Measure, Place, Sample, Table, Unit,
};

use super::main_binary::{self, MainBinary};
use super::{SIGNATURE, key, proto};
use crate::Part;
use crate::heap::{self, HeapSums, HeapValues};
use crate::periods::PeriodCounter;

/// Writes gzipped pprof, with two values for each sample: periods and nanoseconds. A measure
/// of the heap gives a heap profile, and any other is one value, in its own unit.
pub fn write(profile: &Profile, out: &mut dyn Write) -> io::Result<()> {
    let (samples, heap) = match profile.heap_measure().map(|it| heap_samples(profile, it)) {
        Some((samples, values)) => (samples, Some(values)),
        None => (Part::merged_samples(profile), None),
    };
    let part = Part { heap: heap.as_deref(), ..Part::whole(profile, &samples) };
    let mut gzip = GzEncoder::new(out, Compression::fast());
    gzip.write_all(&encode(&part, Reader::Person))?;
    gzip.finish().map(drop)
}

/// What is in use is what was live at the peak for that measure, and otherwise at the end.
fn heap_samples(profile: &Profile, shown: HeapMeasure) -> (Vec<Sample>, Vec<HeapValues>) {
    let in_use = if shown == HeapMeasure::Peak { shown } else { HeapMeasure::Live };
    let mut sums = HeapSums::default();
    for block in profile.blocks() {
        let Sample { stack, thread, labels, size, time_ns, .. } = block.sample;
        let key = (stack, thread, profile.threads[thread].name_index_at(time_ns), labels, size);
        sums.add(key, &block, [HeapMeasure::Allocated, in_use].map(|it| profile.weigh(&block, it)));
    }
    sums.finish()
}

/// Plain pprof for a profile store, with few labels, and for time with nanoseconds alone.
pub fn for_store(part: &Part<'_>) -> Vec<u8> {
    encode(part, Reader::Store)
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Reader {
    Person,
    Store,
}

fn encode(part: &Part<'_>, reader: Reader) -> Vec<u8> {
    let profile = part.profile;
    let mut strings = Strings::default();
    strings.index("");
    let (main, mut types) = (main_type(profile), Vec::new());
    let (period_type, period) = if part.heap.is_some() {
        types.extend(heap::TYPES);
        (heap::PERIOD_TYPE, part.allocation_interval())
    } else {
        types.extend(counts_periods(profile, reader).then_some(("samples", "count")));
        types.push(main);
        (main, profile.measure.period / profile.unit().scale())
    };
    let mut value_type =
        |(kind, unit)| proto::ValueType { kind: strings.index(kind), unit: strings.index(unit) };
    let mut message = proto::Profile {
        time_nanos: signed(part.unix_time_ns),
        duration_nanos: signed(part.duration_ns),
        period: signed(period),
        period_type: Some(value_type(period_type)),
        sample_types: types.into_iter().map(value_type).collect(),
        ..proto::Profile::default()
    };
    if reader == Reader::Person {
        message.default_sample_type = strings.index(main.0);
        message.comments.push(strings.index(SIGNATURE));
    }
    let mut used = profile.locations.map(|_| false);
    message.samples = samples(part, reader, &mut used, &mut strings);
    add_code(profile, &used, &mut message, &mut strings);
    add_mappings(part, &used, &mut message, &mut strings);
    message.strings = strings.list;
    message.encode_to_vec()
}

/// The name and the unit of the type that holds the profile's measure.
fn main_type(profile: &Profile) -> (&str, &str) {
    if let Some(measure) = profile.heap_measure() {
        return heap::type_of(measure);
    }
    match &profile.measure {
        time @ Measure { mode: Some(mode), .. } if time.is_time() => (mode.word(), "nanoseconds"),
        Measure { name, unit: Unit::Samples, .. } => (name.as_str(), "count"),
        Measure { name, unit, .. } => (name.as_str(), unit.word()),
    }
}

fn counts_periods(profile: &Profile, reader: Reader) -> bool {
    reader == Reader::Person && profile.measure.is_time()
}

#[derive(Default)]
struct Strings {
    list: Vec<Bytes>,
    indices: FxHashMap<String, i64>,
}

impl Strings {
    fn index(&mut self, text: &str) -> i64 {
        if let Some(&index) = self.indices.get(text) {
            return index;
        }
        let index = self.list.len() as i64;
        self.list.push(Bytes::copy_from_slice(text.as_bytes()));
        self.indices.insert(text.into(), index);
        index
    }
}

fn signed(value: u64) -> i64 {
    value.try_into().unwrap_or(i64::MAX)
}

fn pprof_id(id: impl Id) -> u64 {
    id.index() as u64 + 1
}

/// Samples with the same stack and labels are summed.
fn samples(
    part: &Part<'_>,
    reader: Reader,
    used: &mut Table<LocationId, bool>,
    strings: &mut Strings,
) -> Vec<Bytes> {
    let profile = part.profile;
    let mut contexts = FxHashMap::default();
    let mut label_lists = Interner::<u32, Vec<proto::Label>>::default();
    let mut rows = Vec::with_capacity(part.samples.len());
    let bytes_key =
        (part.heap.is_some() && reader == Reader::Person).then(|| strings.index(key::BYTES));
    for (index, sample) in part.samples.iter().enumerate() {
        let name = profile.threads[sample.thread].name_index_at(sample.time_ns);
        let context = (sample.thread, name, sample.state, sample.labels);
        let list = *contexts.entry(context).or_insert_with(|| {
            let pairs = match reader {
                Reader::Person => labels(profile, sample),
                Reader::Store => part.labels(sample, key::PROCESS),
            };
            let label = |(key, text): &(String, String)| proto::Label {
                key: strings.index(key),
                text: strings.index(text),
                number: 0,
            };
            label_lists.intern(pairs.iter().map(label).collect())
        });
        rows.push((sample.stack, (list, bytes_key.map(|key| (key, sample.size))), index));
    }
    rows.sort_unstable();

    let mut counter = PeriodCounter::new(profile.measure.period);
    let mut units = PeriodCounter::new(profile.unit().scale());
    let mut message = proto::Sample::default();
    let mut encoded = Vec::new();
    for same_stack in rows.chunk_by(|a, b| a.0 == b.0) {
        message.location_ids.clear();
        for location in profile.locations_of(same_stack[0].0) {
            used[location] = true;
            message.location_ids.push(pprof_id(location));
        }
        for same_labels in same_stack.chunk_by(|a, b| a.1 == b.1) {
            let indices = same_labels.iter().map(|row| row.2);
            message.values.clear();
            if let Some(heap) = part.heap {
                let sum = |column: usize| indices.clone().map(|index| heap[index][column]).sum();
                message.values.extend((0..heap::TYPES.len()).map(sum).map(signed));
            } else {
                let value = indices.map(|index| part.samples[index].value).sum();
                if counts_periods(profile, reader) {
                    message.values.push(signed(counter.count(value)));
                }
                message.values.push(signed(units.count(value)));
            }
            let (list, size) = same_labels[0].1;
            message.labels.clone_from(&label_lists.table()[list]);
            let size = size.map(|(key, size)| proto::Label { key, text: 0, number: signed(size) });
            message.labels.extend(size);
            encoded.push(message.encode_to_vec().into());
        }
    }
    encoded
}

fn labels(profile: &Profile, sample: &Sample) -> Vec<(String, String)> {
    let mut labels = Vec::new();
    let mut add = |key: &str, text: &str| labels.push((key.into(), text.into()));
    let thread = &profile.threads[sample.thread];
    let image = profile.image_of(sample);
    let pid = profile.processes[image.process].pid;
    if pid != 0 {
        add(key::PID, &pid.to_string());
    }
    if thread.tid != 0 {
        add(key::TID, &thread.tid.to_string());
    }
    if !image.command.is_empty() {
        add(key::PROCESS, image.program());
    }
    match thread.name_at(sample.time_ns) {
        "" => {}
        name => add(key::THREAD, name),
    }
    let state = &profile.states[sample.state];
    add(key::STATE, state.word());
    if let Some(call) = state.system_call() {
        add(key::SYSCALL, call);
    }
    for (name, value) in &profile.label_sets[sample.labels] {
        if key::needs_prefix(name) {
            add(&format!("{}{name}", key::USER_PREFIX), value);
        } else {
            add(name, value);
        }
    }
    labels
}

fn add_code(
    profile: &Profile,
    used: &Table<LocationId, bool>,
    message: &mut proto::Profile,
    strings: &mut Strings,
) {
    let files = profile.function_files();
    let mut used_functions = profile.functions.map(|_| false);
    for (id, location) in profile.locations.iter().filter(|&(id, _)| used[id]) {
        let (mapping_id, address) = match location.place {
            Place::Native { module, address } => (pprof_id(module), address),
            Place::Generated { address } => (0, address),
            Place::Symbolic | Place::Marker(_) => (0, 0),
        };
        let lines = location.lines.iter().map(|line| {
            used_functions[line.function] = true;
            // A function has one file here, so a line of another file would point at the wrong text.
            let number = if line.file == files[line.function] { line.line } else { 0 };
            proto::Line { function_id: pprof_id(line.function), line: number.into() }
        });
        message.locations.push(proto::Location {
            id: pprof_id(id),
            mapping_id,
            address,
            lines: lines.collect(),
        });
    }

    for (id, function) in profile.functions.iter() {
        if used_functions[id] {
            message.functions.push(proto::Function {
                id: pprof_id(id),
                name: strings.index(&function.name),
                // Were this equal to the name, pprof would take it for mangled and rewrite it.
                system_name: strings.index(function.linkage_name.as_deref().unwrap_or("")),
                filename: strings.index(profile.path_of(files[id]).unwrap_or("")),
                start_line: function.first_line.into(),
            });
        }
    }
}

fn add_mappings(
    part: &Part<'_>,
    used: &Table<LocationId, bool>,
    message: &mut proto::Profile,
    strings: &mut Strings,
) {
    let profile = part.profile;
    let mut last_addresses = profile.modules.map(|_| None);
    for (_, location) in profile.locations.iter().filter(|&(id, _)| used[id]) {
        if let Place::Native { module, address } = location.place {
            last_addresses[module] = last_addresses[module].max(Some(address));
        }
    }
    // Addresses are those in the file, as if it were loaded at zero. The flags keep pprof from
    // naming them again from whatever file is at that path now.
    let mut add = |id: u64, path: &str, build_id: &str, last_address: Option<u64>| {
        message.mappings.push(proto::Mapping {
            id,
            memory_start: 0,
            memory_limit: last_address.unwrap_or(0).saturating_add(1),
            file_offset: 0,
            filename: strings.index(path),
            build_id: strings.index(build_id),
            has_functions: true,
            has_filenames: true,
            has_line_numbers: true,
            has_inline_frames: true,
        });
    };
    let main = match main_binary::find(profile, part.samples) {
        Some(MainBinary::Module(id)) => Some(id),
        Some(MainBinary::Named(path)) => {
            add(profile.modules.len() as u64 + 1, path, "", None);
            None
        }
        None => None,
    };
    let others = profile.modules.iter().map(|(id, _)| id);
    let others = others.filter(|&id| Some(id) != main && last_addresses[id].is_some());
    for id in main.into_iter().chain(others) {
        let module = &profile.modules[id];
        add(pprof_id(id), &module.path, &module.build_id_text(), last_addresses[id]);
    }
}
