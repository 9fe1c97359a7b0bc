//! OpenTelemetry's profiles signal.

mod proto;

use std::collections::BTreeMap;
use std::hash::Hash;

use prost::Message;
use rustc_hash::FxHashMap;
use softstep_profile::Profile;
use softstep_profile::model::{Interner, LocationId, ModuleId, Place};

use crate::Part;
use crate::periods::PeriodCounter;

/// Encodes an `ExportProfilesServiceRequest`. The resource's attributes say who sent it.
pub fn request(part: &Part<'_>, resource: &[(String, String)], id: [u8; 16]) -> Vec<u8> {
    let profile = part.profile;
    let mut tables = Tables::default();
    let mut locations = FxHashMap::default();
    let mut contexts = FxHashMap::default();
    let mut sums: BTreeMap<(i32, Vec<i32>), u64> = BTreeMap::new();
    for sample in part.samples {
        let frames = profile.locations_of(sample.stack);
        let frames =
            frames.map(|id| *locations.entry(id).or_insert_with(|| tables.location(profile, id)));
        let stack = proto::Stack { locations: frames.collect() };
        let context = contexts.entry((sample.thread, sample.state, sample.labels));
        let attributes: &Vec<i32> = context.or_insert_with(|| {
            let labels = part.labels(sample, "process.executable.name");
            labels.iter().map(|(key, value)| tables.attribute(key, value)).collect()
        });
        *sums.entry((tables.stacks.index(stack), attributes.clone())).or_default() += sample.value;
    }

    // Pyroscope files a profile as `process_cpu` only if it counts samples.
    let time = tables.value_type(profile.mode().word(), "nanoseconds");
    let period_ns = profile.measure.period.max(1);
    let (sample_type, unit_ns) = match profile.is_wall() {
        false => (tables.value_type("samples", "count"), period_ns),
        true => (time, 1),
    };
    let mut counter = PeriodCounter::new(unit_ns);
    let samples = sums.into_iter().filter_map(|((stack, attributes), ns)| {
        let count @ 1.. = counter.count(ns) else { return None };
        Some(proto::Sample { stack, attributes, values: vec![count.cast_signed()] })
    });
    let scope = proto::ScopeProfiles {
        scope: Some(proto::Scope {
            name: "softstep".into(),
            version: env!("CARGO_PKG_VERSION").into(),
        }),
        profiles: vec![proto::Profile {
            sample_type: Some(sample_type),
            samples: samples.collect(),
            time_unix_nano: part.unix_time_ns,
            duration_nano: part.duration_ns,
            period_type: Some(time),
            period: period_ns.try_into().unwrap_or(i64::MAX),
            id: id.into(),
        }],
    };
    let attributes =
        resource.iter().map(|(key, value)| proto::KeyValue { key: key.clone(), value: any(value) });
    let resource = Some(proto::Resource { attributes: attributes.collect() });
    let resources = vec![proto::ResourceProfiles { resource, scopes: vec![scope] }];
    proto::Request { resources, dictionary: Some(tables.finish()) }.encode_to_vec()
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

    fn value_type(&mut self, kind: &str, unit: &str) -> proto::ValueType {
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
