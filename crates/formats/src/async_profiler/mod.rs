//! The files that async-profiler would write for a set of options.

mod locks;
mod style;
mod text;

use std::io::{self, Write};

use softstep_abi::async_profiler::{Event, Options, Output};
use softstep_profile::Profile;
use softstep_profile::model::{HeapMeasure, Sample};

use crate::{Part, folded, html, jfr, otlp, svg};

fn parse(command: &str) -> io::Result<Options<'_>> {
    Options::parse(command).map_err(|(option, why)| io::Error::other(format!("{option}: {why}")))
}

/// Whether the output of a command shows frames, so that they must be named first.
pub fn needs_names(command: &str) -> bool {
    parse(command).is_ok_and(|options| options.output() != Output::Metrics)
}

/// Writes a profile as the command that started it asks, or as a later one does.
pub fn write(
    mut profile: Profile,
    start: &str,
    dump: Option<&str>,
    out: &mut dyn Write,
) -> io::Result<()> {
    let start = parse(start)?;
    let options = dump.map(parse).transpose()?.map_or(start, |dump| dump.with_recording_of(&start));
    if start.needs_wall_time() {
        locks::choose_samples(&mut profile, &options);
    }
    if profile.has_heap() {
        style::choose_samples(&mut profile, &options);
    }
    if options.event().is_of_memory() && options.output() != Output::Jfr {
        profile.show_heap(Some(if options.live {
            HeapMeasure::Live
        } else {
            HeapMeasure::Allocated
        }));
    }
    if options.output() != Output::Metrics {
        style::apply(&mut profile, &options);
    }
    if let Some(title) = options.title {
        profile.recordings.values_mut().for_each(|it| it.command = vec![unescape(title)]);
    }
    if options.total && options.output() == Output::Collapsed {
        profile.measure.period = 1;
    } else if options.event().is_of_memory() && options.output() == Output::Collapsed {
        profile.map_samples(|sample| Some(Sample { value: 1, ..sample }));
    }
    match options.output() {
        Output::Collapsed => folded::write(&profile, out),
        Output::Jfr => {
            let contents = jfr::Contents {
                time: match start.event() {
                    _ if start.has_both_events() => jfr::Time::CpuAndWall,
                    Event::Wall => jfr::Time::Own,
                    _ => jfr::Time::Cpu,
                },
                locks: true,
                allocations: true,
                live_objects: options.live,
                frees: !options.nofree,
            };
            jfr::write_contents(&profile, contents, out)
        }
        // There is nothing to draw, but whoever asked for the file will look for it.
        Output::Svg if profile.is_empty() => writeln!(
            out,
            r#"<svg xmlns="http://www.w3.org/2000/svg" width="600" height="40"><text x="10" y="25">{}</text></svg>"#,
            summary(&profile, &options)
        ),
        Output::Svg => svg::write(&profile, out),
        Output::Text { flat, traces } => text::write(&profile, flat, traces, out),
        Output::Metrics => {
            writeln!(out, "samples_total {}", text::total_samples(&profile))
        }
        Output::Otlp => {
            let samples = Part::merged_samples(&profile);
            // All zeroes is how the protocol says that a profile has no id.
            out.write_all(&otlp::request(&Part::whole(&profile, &samples), &[], [0; 16]))
        }
        Output::Page => {
            let summary = summary(&profile, &options);
            html::write(&profile, &html::Remarks { summary, ..html::Remarks::default() }, out)
        }
    }
}

fn summary(profile: &Profile, options: &Options) -> String {
    let seconds = profile.total() as f64 / 1e9;
    match options.event() {
        Event::Cpu => format!("{seconds:.3} s of CPU time"),
        Event::Wall => format!("{seconds:.3} s of wall time"),
        Event::Alloc | Event::NativeMemory => profile.amount(),
        Event::Lock | Event::NativeLock => format!("{seconds:.3} s of waiting for locks"),
        Event::Unsupported => "Nothing was recorded: softstep does not have this event".into(),
    }
}

/// `asprof` writes these characters of a title as HTML does, since a comma would end the option.
fn unescape(title: &str) -> String {
    let entities = [("&#44;", ","), ("&lt;", "<"), ("&gt;", ">"), ("&amp;", "&")];
    entities.iter().fold(title.into(), |title, (entity, plain)| title.replace(entity, plain))
}
