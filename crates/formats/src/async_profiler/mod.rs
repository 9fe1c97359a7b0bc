//! The files that async-profiler would write for a set of options.

mod style;
mod text;

use std::io::{self, Write};

use softstep_entry::async_profiler::{Options, Output};
use softstep_profile::Profile;

use crate::{folded, html, jfr};

/// Writes a profile as these options ask.
pub fn write(mut profile: Profile, options: &str, out: &mut dyn Write) -> io::Result<()> {
    let options = Options::parse(options)
        .map_err(|(option, why)| io::Error::other(format!("{option}: {why}")))?;
    style::apply(&mut profile, &options);
    let ids = Vec::from_iter(profile.recordings.iter().map(|(id, _)| id));
    for id in ids {
        let recording = &mut profile.recordings[id];
        if let Some(title) = options.title {
            recording.command = vec![title.into()];
        }
        if options.total && options.output() == Output::Collapsed {
            recording.period_ns = 1;
        }
    }
    match options.output() {
        Output::Collapsed => folded::write(&profile, out),
        Output::Jfr => jfr::write(&profile, out),
        Output::Text { flat, traces } => text::write(&profile, flat, traces, out),
        Output::FlameGraph => {
            let kind = if options.wall { "wall" } else { "CPU" };
            let summary = format!("{:.3} s of {kind} time", profile.sampled_ns() as f64 / 1e9);
            html::write(&profile, &html::Remarks { summary, ..html::Remarks::default() }, out)
        }
    }
}
