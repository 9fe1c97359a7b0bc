//! The events `lock` and `nativelock`, which are the waits for locks in a profile of wall time.

use rustc_hash::FxHashMap;
use softstep_abi::async_profiler::{Event, Options, Output};
use softstep_profile::analysis::{LockName, LockWaits};
use softstep_profile::model::{
    Function, Language, Location, Object, ObjectKind, Place, Profile, Sample, Stack,
};

/// For a Java lock whose object a collector was moving.
const UNKNOWN_CLASS: &str = "unknown";

/// Leaves the samples that the options show. Of those, only the waits for the wanted locks still have
/// an object, which for a Java lock is named as the machine spells its class.
pub fn choose_samples(profile: &mut Profile, options: &Options) {
    let (waits, mut locks) = (LockWaits::of(profile), FxHashMap::default());
    for sample in profile.samples() {
        let lock =
            || lock_of(profile, &waits, &sample).filter(|&(event, _)| options.records(event));
        locks.entry((sample.state, sample.stack, sample.object)).or_insert_with(lock);
    }
    let is_jfr = options.output() == Output::Jfr;
    let changes = locks.into_iter().filter_map(|(key @ (_, caller, _), lock)| {
        let (event, object) = lock?;
        let class = object.name.as_ref().filter(|_| event == Event::Lock && !is_jfr);
        let stack = class.map_or(caller, |class| {
            // It is shown as the class of an allocated object is.
            let name = format!("new {}", class.replace('/', "."));
            let function = Function { name, language: Some(Language::JAVA), ..Function::default() };
            let location = Location::of_function(Place::Symbolic, profile.functions.push(function));
            profile
                .stacks
                .push(Stack { caller: Some(caller), location: profile.locations.push(location) })
        });
        Some((key, (stack, profile.objects.push(object))))
    });
    let (changes, event) = (FxHashMap::from_iter(changes), options.event());
    profile.map_samples(move |sample| {
        match changes.get(&(sample.state, sample.stack, sample.object)) {
            Some(&(stack, object)) => Some(Sample { stack, object: Some(object), ..sample }),
            None => {
                let is_shown = match event {
                    _ if sample.size != 0 => true,
                    Event::Wall => true,
                    Event::Cpu => sample.is_running(),
                    _ => false,
                };
                is_shown.then_some(Sample { object: None, ..sample })
            }
        }
    });
}

fn lock_of(profile: &Profile, waits: &LockWaits, sample: &Sample) -> Option<(Event, Object)> {
    let (kind, name) = waits.lock_of(sample)?;
    let address = sample.object.and_then(|id| profile.objects[id].address);
    let is_in_java = || {
        profile
            .lines_of(sample.stack)
            .any(|it| profile.functions[it.function].language == Some(Language::JAVA))
    };
    match kind {
        ObjectKind::Monitor | ObjectKind::Lock if is_in_java() => {
            let name = match name {
                LockName::Named(class) => class.replace('.', "/"),
                _ => UNKNOWN_CLASS.into(),
            };
            Some((Event::Lock, Object { kind, name: Some(name), address: None }))
        }
        ObjectKind::Mutex | ObjectKind::ReadWriteLock | ObjectKind::Lock => {
            Some((Event::NativeLock, Object { kind: ObjectKind::Mutex, name: None, address }))
        }
        _ => None,
    }
}
