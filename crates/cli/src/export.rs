//! `softstep export`.

use std::io::Write;
use std::path::PathBuf;

use anyhow::{anyhow, bail};
use clap::builder::{PossibleValue, PossibleValuesParser, TypedValueParser};
use softstep_formats::{
    Format, firefox, folded, gperftools, jfr, pprof, speedscope, stackprof, svg, vmprof,
};

use crate::input::{self, InputArgs};
use crate::output::Target;
use crate::source::SourceArgs;
use crate::view::{self, Excerpts};

#[derive(clap::Args)]
#[command(mut_arg("source_path", |path| path.requires("source")))]
pub struct Args {
    /// The format to write [default: the one that OUT's extension names]
    #[arg(short, long, value_parser = formats(), ignore_case = true, required_unless_present = "output")]
    format: Option<Format>,
    /// Where to write; - is standard output
    #[arg(short, long, value_name = "OUT", default_value = "-")]
    output: PathBuf,
    /// Put the source of the sampled functions into an html page
    #[arg(long)]
    source: bool,
    #[command(flatten)]
    source_args: SourceArgs,
    #[command(flatten)]
    input: InputArgs,
}

const FORMATS: [(Format, &str); 11] = [
    (Format::Folded, "One line for each stack, for flame graph tools"),
    (Format::Pprof, "Gzipped protocol buffers, for `go tool pprof` and profile stores"),
    (Format::Html, "The interactive page, as one file"),
    (Format::Svg, "A flame graph"),
    (Format::Speedscope, "JSON for speedscope, thread by thread"),
    (Format::Firefox, "JSON for the Firefox Profiler, with processes, threads and times"),
    (Format::Llvm, "A sample profile, for clang's -fprofile-sample-use"),
    (Format::Jfr, "Flight Recorder events, for `jfr`, Mission Control, jfrconv and Pyroscope"),
    (Format::Gperftools, "The legacy format of gperftools' CPU profiler, for one process"),
    (Format::Stackprof, "A dump for the stackprof command, with raw samples"),
    (Format::Vmprof, "vmprof's format, with lines, for vmprofshow"),
];

fn formats() -> impl TypedValueParser<Value = Format> {
    let values = FORMATS.map(|(format, help)| PossibleValue::new(format.word()).help(help));
    PossibleValuesParser::new(values).try_map(|word| {
        let mut formats = FORMATS.into_iter().map(|(format, _)| format);
        formats.find(|format| format.word().eq_ignore_ascii_case(&word)).ok_or("no such format")
    })
}

fn format_of(args: &Args) -> anyhow::Result<Format> {
    match (args.format, Format::promised_by(&args.output)) {
        (Some(format), _) => Ok(format),
        (None, Some(&[format])) if FORMATS.iter().any(|it| it.0 == format) => Ok(format),
        (None, _) => {
            bail!("the name {} does not tell the format; add --format", args.output.display())
        }
    }
}

pub fn run(args: &Args) -> anyhow::Result<()> {
    let format = format_of(args)?;
    if args.source && format != Format::Html {
        bail!("only html can hold source; leave out --source");
    }
    let input = match format {
        Format::Html => args.input.load_for_page()?,
        Format::Speedscope | Format::Firefox => args.input.load()?.with_tracks(),
        _ => args.input.load()?,
    };
    let profile = &input.profile;
    let target = Target::check(&args.output, format, &[&args.input.file], Some(profile))?;
    let write = |produce: &dyn Fn(&mut dyn Write) -> std::io::Result<()>| {
        target.write(|out| produce(out).and_then(|()| input.check_unchanged()))
    };
    let check_is_time = || input::check_is_time(profile, &format!("the {} format", format.word()));
    let write_time = |format: fn(&_, &mut dyn Write) -> _| {
        check_is_time()?;
        write(&|out| format(profile, out))
    };
    match format {
        Format::Folded => write(&|out| folded::write(profile, out)),
        Format::Pprof => write(&|out| pprof::write(profile, out)),
        Format::Html => {
            let source = args.source.then(|| {
                Excerpts::of(&input.fullest().profile, &args.input.file, &args.source_args)
            });
            write(&|out| view::write_page(&input, source.as_ref(), out))
        }
        Format::Svg => write(&|out| svg::write(profile, out)),
        Format::Speedscope => write(&|out| speedscope::write(profile, out)),
        Format::Firefox => write_time(firefox::write),
        Format::Gperftools => {
            gperftools::why_unfit(profile).map_or(Ok(()), |why| Err(anyhow!(why)))?;
            write_time(gperftools::write)
        }
        Format::Jfr => write_time(jfr::write),
        Format::Stackprof => write_time(stackprof::write),
        Format::Vmprof => write_time(|profile, out| {
            let memory = profile.resident().next().is_some();
            vmprof::write(profile, vmprof::Detail { native: true, lines: true, memory }, out)
        }),
        Format::Llvm => {
            let samples = softstep_llvm::sample::SampleProfile::new(profile);
            samples.why_empty().map_or(Ok(()), |why| Err(anyhow!(why)))?;
            check_is_time()?;
            samples.warnings().iter().for_each(|text| crate::terminal::warning(text));
            write(&|out| samples.write(out))
        }
        Format::Softstep | Format::Profdata => unreachable!("other commands write those"),
    }
}
