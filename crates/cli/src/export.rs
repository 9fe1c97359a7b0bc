//! `softstep export`.

use std::path::PathBuf;

use softstep_formats::{
    firefox, folded, gperftools, jfr, pprof, speedscope, stackprof, svg, vmprof,
};

use crate::input::InputArgs;
use crate::output::{self, Kind};
use crate::view;

#[derive(clap::Args)]
pub struct Args {
    /// The format to write
    #[arg(short, long, ignore_case = true)]
    format: Format,
    /// Where to write; - is standard output
    #[arg(short, long, value_name = "OUT", default_value = "-")]
    output: PathBuf,
    #[command(flatten)]
    input: InputArgs,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    /// One line for each stack, for flame graph tools
    Folded,
    /// Gzipped protocol buffers, for `go tool pprof` and profile stores
    Pprof,
    /// The interactive page, as one file
    Html,
    /// A flame graph
    Svg,
    /// JSON for speedscope, thread by thread
    Speedscope,
    /// JSON for the Firefox Profiler, with processes, threads and times
    Firefox,
    /// A sample profile, for clang's -fprofile-sample-use
    Llvm,
    /// Flight Recorder events, for `jfr print` and Mission Control
    Jfr,
    /// The legacy format of gperftools' CPU profiler, for one process
    Gperftools,
    /// A dump for the stackprof command, with raw samples
    Stackprof,
    /// vmprof's format, with lines, for vmprofshow
    Vmprof,
}

pub fn run(args: &Args) -> anyhow::Result<()> {
    let input = args.input.load()?;
    let (profile, path) = (&input.profile, &args.output);
    match args.format {
        Format::Folded => output::write(path, Kind::Text, |out| folded::write(profile, out)),
        Format::Pprof => output::write(path, Kind::Binary, |out| pprof::write(profile, out)),
        Format::Html => output::write(path, Kind::Text, |out| view::write_page(&input, out)),
        Format::Svg => output::write(path, Kind::Text, |out| svg::write(profile, out)),
        Format::Speedscope => {
            output::write(path, Kind::Text, |out| speedscope::write(profile, out))
        }
        Format::Firefox => output::write(path, Kind::Text, |out| firefox::write(profile, out)),
        Format::Gperftools => {
            gperftools::why_unfit(profile).map_or(Ok(()), |why| Err(anyhow::anyhow!(why)))?;
            output::write(path, Kind::Binary, |out| gperftools::write(profile, out))
        }
        Format::Jfr => output::write(path, Kind::Binary, |out| jfr::write(profile, out)),
        Format::Stackprof => {
            output::write(path, Kind::Binary, |out| stackprof::write(profile, out))
        }
        Format::Vmprof => {
            let detail = vmprof::Detail { native: true, lines: true };
            output::write(path, Kind::Binary, |out| vmprof::write(profile, detail, out))
        }
        Format::Llvm => {
            let samples = softstep_llvm::sample::SampleProfile::new(profile);
            samples.why_empty().map_or(Ok(()), |why| Err(anyhow::anyhow!(why)))?;
            samples.warnings().iter().for_each(|text| crate::terminal::warning(text));
            output::write(path, Kind::Text, |out| samples.write(out))
        }
    }
}
