//! OpenTelemetry's profiles signal.

mod proto;

use std::collections::BTreeMap;
use std::hash::Hash;

use prost::Message;
use rustc_hash::FxHashMap;
use softstep_profile::Profile;
use softstep_profile::model::{Interner, LocationId, ModuleId, Place};

use crate::Part;
use crate::heap::{self, HeapValues};
use crate::periods::PeriodCounter;

/// Encodes an `ExportProfilesServiceRequest`. The resource's attributes say who sent it.
pub fn request(part: &Part<'_>, resource: &[(String, String)], id: [u8; 16]) -> Vec<u8> {
    let profile = part.profile;
    let mut tables = Tables::default();
    let mut locations = FxHashMap::default();
    let mut contexts = FxHashMap::default();
    let mut sums: BTreeMap<(i32, Vec<i32>), HeapValues> = BTreeMap::new();
    for (index, sample) in part.samples.iter().enumerate() {
        let frames = profile.locations_of(sample.stack);
        let frames =
            frames.map(|id| *locations.entry(id).or_insert_with(|| tables.location(profile, id)));
        let stack = proto::Stack { locations: frames.collect() };
        let context = contexts.entry((sample.thread, sample.state, sample.labels));
        let attributes: &Vec<i32> = context.or_insert_with(|| {
            let labels = part.labels(sample, "process.executable.name");
            labels.iter().map(|(key, value)| tables.attribute(key, value)).collect()
        });
        let sums = sums.entry((tables.stacks.index(stack), attributes.clone())).or_default();
        let values = part.heap.map_or(std::slice::from_ref(&sample.value), |heap| &heap[index]);
        sums.iter_mut().zip(values).for_each(|(sum, value)| *sum += value);
    }

    let (period_type, period, columns) = columns(part);
    let period_type = tables.value_type(period_type);
    let profiles = columns.into_iter().enumerate().map(|(column, (sample_type, unit))| {
        let mut counter = PeriodCounter::new(unit);
        let samples = sums.iter().filter_map(|((stack, attributes), values)| {
            let count @ 1.. = counter.count(values[column]) else { return None };
            let (stack, attributes) = (*stack, attributes.clone());
            Some(proto::Sample { stack, attributes, values: vec![count.cast_signed()] })
        });
        proto::Profile {
            sample_type: Some(tables.value_type(sample_type)),
            samples: samples.collect(),
            time_unix_nano: part.unix_time_ns,
            duration_nano: part.duration_ns,
            period_type: Some(period_type),
            period: period.try_into().unwrap_or(i64::MAX),
            id: (u128::from_be_bytes(id) ^ column as u128).to_be_bytes().into(),
        }
    });
    let scope = proto::ScopeProfiles {
        scope: Some(proto::Scope {
            name: "softstep".into(),
            version: env!("CARGO_PKG_VERSION").into(),
        }),
        profiles: profiles.collect(),
    };
    let attributes =
        resource.iter().map(|(key, value)| proto::KeyValue { key: key.clone(), value: any(value) });
    let resource = Some(proto::Resource { attributes: attributes.collect() });
    let resources = vec![proto::ResourceProfiles { resource, scopes: vec![scope] }];
    proto::Request { resources, dictionary: Some(tables.finish()) }.encode_to_vec()
}

/// A name and a unit.
type ValueType = (&'static str, &'static str);

/// The period with its type, and for each of a sample's values its type and what one of that is.
/// OTLP has one type in a profile, so each value makes a profile.
fn columns(part: &Part<'_>) -> (ValueType, u64, Vec<(ValueType, u64)>) {
    let profile = part.profile;
    let time = (if profile.is_wall() { "wall" } else { "cpu" }, "nanoseconds");
    let period_ns = profile.measure.period.max(1);
    let types = match (part.heap, profile.heap_measure()) {
        (Some(_), _) => heap::TYPES.into(),
        (None, Some(measure)) => vec![heap::type_of(measure)],
        (None, None) if profile.is_wall() => return (time, period_ns, vec![(time, 1)]),
        // Pyroscope files a profile as `process_cpu` only if it counts samples.
        (None, None) => return (time, period_ns, vec![(("samples", "count"), period_ns)]),
    };
    (heap::PERIOD_TYPE, part.allocation_interval(), types.into_iter().map(|it| (it, 1)).collect())
}

fn any(text: &str) -> Option<proto::AnyValue> {
    Some(proto::AnyValue { text: Some(text.into()) })
}

/// A table of the dictionary: no item twice, and the zero value first.
struct Table<T>(Interner<u32, T>);

impl<T: Clone + Default + Eq + Hash> Default for Table<T> {
    fn default() -> Self {
        let mut table = Self(Interner::default());
        table.index(T::default());
        table
    }
}

impl<T: Clone + Eq + Hash> Table<T> {
    fn index(&mut self, item: T) -> i32 {
        self.0.intern(item).cast_signed()
    }

    fn items(&self) -> Vec<T> {
        self.0.table().values().cloned().collect()
    }
}

#[derive(Default)]
struct Tables {
    mappings: Table<proto::Mapping>,
    locations: Table<proto::Location>,
    functions: Table<proto::Function>,
    strings: Table<String>,
    attributes: Table<proto::Attribute>,
    stacks: Table<proto::Stack>,
}

impl Tables {
    fn text(&mut self, text: &str) -> i32 {
        self.strings.index(text.into())
    }

    fn value_type(&mut self, (kind, unit): ValueType) -> proto::ValueType {
        proto::ValueType { kind: self.text(kind), unit: self.text(unit) }
    }

    fn attribute(&mut self, key: &str, value: &str) -> i32 {
        let key = self.text(key);
        self.attributes.index(proto::Attribute { key, value: any(value) })
    }

    /// Addresses are those in the file, as if it were loaded at zero and had no end.
    fn mapping(&mut self, profile: &Profile, module: ModuleId) -> i32 {
        let module = &profile.modules[module];
        let build_id = Some(module.build_id_text()).filter(|id| !id.is_empty());
        let build_id = build_id.map(|id| self.attribute("process.executable.build_id.gnu", &id));
        let (filename, attributes) = (self.text(&module.path), Vec::from_iter(build_id));
        self.mappings.index(proto::Mapping { memory_limit: u64::MAX, filename, attributes })
    }

    fn location(&mut self, profile: &Profile, id: LocationId) -> i32 {
        let location = &profile.locations[id];
        let (mapping, address) = match location.place {
            Place::Native { module, address } => (self.mapping(profile, module), address),
            Place::Generated { address } => (0, address),
            Place::Symbolic | Place::Marker(_) => (0, 0),
        };
        let lines = location.lines.iter().map(|line| {
            let function = &profile.functions[line.function];
            let function = proto::Function {
                name: self.text(&function.name),
                system_name: self.text(function.linkage_name.as_deref().unwrap_or("")),
                filename: self.text(profile.path_of(line.file).unwrap_or("")),
                start_line: function.first_line.into(),
            };
            proto::Line { function: self.functions.index(function), line: line.line.into() }
        });
        let lines = lines.collect();
        self.locations.index(proto::Location { mapping, address, lines })
    }

    fn finish(self) -> proto::Dictionary {
        proto::Dictionary {
            mappings: self.mappings.items(),
            locations: self.locations.items(),
            functions: self.functions.items(),
            links: vec![proto::Link { trace_id: vec![0; 16], span_id: vec![0; 8] }],
            strings: self.strings.items(),
            attributes: self.attributes.items(),
            stacks: self.stacks.items(),
        }
    }
}
