//! The model to speedscope's JSON: one sampled profile for each thread, in the order of time.

use std::io::{self, Write};

use serde::{Serialize, Serializer};
use softstep_profile::Profile;
use softstep_profile::model::{Id, StackId, ThreadId, Unit};

use super::Meaning;
use crate::import::Task;
use crate::periods::PeriodCounter;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct File<'a> {
    #[serde(rename = "$schema")]
    schema: &'static str,
    exporter: &'static str,
    name: String,
    active_profile_index: usize,
    shared: Shared<'a>,
    profiles: Vec<Thread<'a>>,
    softstep: Meaning,
}

#[derive(Serialize)]
struct Shared<'a> {
    frames: Vec<Frame<'a>>,
}

#[derive(Serialize)]
struct Frame<'a> {
    name: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    file: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    line: Option<u32>,
}

#[derive(Serialize)]
#[serde(tag = "type", rename = "sampled", rename_all = "camelCase")]
struct Thread<'a> {
    name: String,
    unit: &'static str,
    start_value: u64,
    end_value: u64,
    samples: Vec<Stack<'a>>,
    weights: Vec<u64>,
    softstep: Task,
}

/// Spelled out only as it is written, since all stacks at once would fill the memory.
struct Stack<'a>(&'a Profile, StackId);

impl Serialize for Stack<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let frames: Vec<usize> = self.0.lines_of(self.1).map(|l| l.function.index()).collect();
        serializer.collect_seq(frames.iter().rev())
    }
}

/// Writes the file. It opens on the heaviest thread.
pub fn write(profile: &Profile, out: &mut dyn Write) -> io::Result<()> {
    let samples = profile.samples_by_thread();
    let threads: Vec<Thread<'_>> = (samples.chunk_by(|a, b| a.thread == b.thread))
        .map(|own| {
            let runs = || own.chunk_by(|a, b| a.stack == b.stack);
            let mut units = PeriodCounter::new(profile.unit().weight());
            let weights = runs().map(|run| units.count(run.iter().map(|s| s.weight_ns).sum()));
            let weights = Vec::from_iter(weights);
            let task = task(profile, own[0].thread);
            Thread {
                name: thread_name(profile, &task),
                unit: match profile.unit() {
                    Unit::Samples | Unit::Count => "none",
                    unit => unit.word(),
                },
                start_value: 0,
                end_value: weights.iter().sum(),
                samples: runs().map(|run| Stack(profile, run[0].stack)).collect(),
                weights,
                softstep: task,
            }
        })
        .collect();
    let frames = profile.functions.values().map(|function| Frame {
        name: &function.name,
        file: function.file.as_deref(),
        line: Some(function.first_line).filter(|&line| line != 0),
    });
    let heaviest = (0..threads.len()).max_by_key(|&index| threads[index].end_value);
    let file = File {
        schema: "https://www.speedscope.app/file-format-schema.json",
        exporter: concat!("softstep@", env!("CARGO_PKG_VERSION")),
        name: profile.title(),
        active_profile_index: heaviest.unwrap_or(0),
        shared: Shared { frames: frames.collect() },
        profiles: threads,
        softstep: Meaning {
            mode: profile.mode(),
            period_ns: profile.period_ns(),
            measure: profile.measure().cloned(),
        },
    };
    crate::json::write(&file, out)
}

fn task(profile: &Profile, thread: ThreadId) -> Task {
    let thread = &profile.threads[thread];
    let image = &profile.images[thread.image];
    Task {
        pid: profile.processes[image.process].pid,
        program: if image.command.is_empty() { "" } else { image.program() }.into(),
        tid: thread.tid,
        thread_name: thread.name_at(u64::MAX).into(),
    }
}

fn thread_name(profile: &Profile, task: &Task) -> String {
    let Task { pid, program, tid, thread_name: name } = task;
    match (pid, tid) {
        (0, 0) if name.is_empty() => profile.title(),
        (0, 0) => name.clone(),
        (0, _) => format!("{name} (tid {tid})"),
        _ => format!("{program} (pid {pid}): {name} (tid {tid})"),
    }
}
