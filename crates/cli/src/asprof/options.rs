//! The options of async-profiler's launcher that it passes on to the library.

use clap::{Arg, ArgAction, ArgMatches};

/// What becomes of the commas in a value, since they would end it.
#[derive(Clone, Copy)]
enum Value {
    None,
    Plain,
    List(&'static str),
    Text,
}

/// The long name, the short one, the library's name, and the help. Those with no help are not listed.
type Known = (&'static str, Option<char>, &'static str, Value, &'static str);

/// Those that say how to sample.
const SAMPLING: &[Known] = &[
    (
        "event",
        Some('e'),
        "event",
        Value::Plain,
        "What to sample: cpu, wall, alloc, nativemem, lock or nativelock",
    ),
    ("interval", Some('i'), "interval", Value::Plain, "The time between two samples, such as 1ms"),
    ("jstackdepth", Some('j'), "jstackdepth", Value::Plain, "Keep this many Java frames"),
    ("threads", Some('t'), "threads", Value::None, "Give each thread a root frame"),
    ("wall", None, "wall", Value::Plain, "Also sample wall time, at this interval"),
    ("alloc", None, "alloc", Value::Plain, "Also sample objects, this many bytes apart"),
    ("live", None, "live", Value::None, "Keep only the objects that have not been collected"),
    ("nativemem", None, "nativemem", Value::Plain, "Also sample malloc, this many bytes apart"),
    ("lock", None, "lock", Value::Plain, "Also sample waits for Java's locks"),
    ("nativelock", None, "nativelock", Value::Plain, "Also sample waits for native locks"),
    ("cstack", None, "cstack", Value::Plain, "Which native frames to show: no, vm or vmx"),
    ("timeout", None, "timeout", Value::Plain, "Start, and stop after this long"),
    ("loop", None, "loop", Value::Plain, "Start, and begin a new file this often"),
    ("all-user", None, "alluser", Value::None, ""),
    ("ratelimit", None, "ratelimit", Value::List(";"), ""),
];
const SAMPLING_WITH_VALUE: &[&str] = &[
    "trace",
    "chunksize",
    "chunktime",
    "signal",
    "clock",
    "begin",
    "end",
    "target-cpu",
    "proc",
    "memlimit",
    "jfrsync",
    "jfropts",
];
const SAMPLING_FLAGS: &[&str] =
    &["all", "nobatch", "nofree", "nostop", "record-cpu", "sched", "tlab", "ttsp"];

/// Those that say how to write the profile.
const STYLE: &[Known] = &[
    ("simple", Some('s'), "simple", Value::None, "Leave out the packages of classes"),
    ("norm", Some('n'), "norm", Value::None, "Leave out the numbers of lambdas and hidden classes"),
    ("sig", Some('g'), "sig", Value::None, "Show the signatures of methods"),
    ("ann", Some('a'), "ann", Value::None, "Mark how each Java frame ran"),
    ("lib", Some('l'), "lib", Value::None, "Show the libraries of native frames"),
    ("include", Some('I'), "include", Value::Plain, "Keep only the stacks with a frame like this"),
    ("exclude", Some('X'), "exclude", Value::Plain, "Leave out the stacks with a frame like this"),
    ("log", Some('L'), "loglevel", Value::Plain, "Which messages to print: warn, error or none"),
    ("features", Some('F'), "features", Value::List("+"), ""),
    ("filter", None, "filter", Value::List(";"), "Count wall time only for these threads"),
    ("title", None, "title", Value::Text, "The flame graph's title"),
    ("reverse", None, "reverse", Value::None, "Start the flame graph from the leaves"),
    ("total", None, "total", Value::None, "Count nanoseconds or bytes, not samples"),
];
const STYLE_WITH_VALUE: &[&str] = &["width", "height", "minwidth"];
const STYLE_FLAGS: &[&str] = &["inverted", "samples", "dot"];

fn all(
    listed: &'static [Known],
    with_value: &'static [&str],
    flags: &'static [&str],
) -> Vec<Known> {
    let unlisted = |names: &'static [&str], value| {
        names.iter().map(move |&name| (name, None, name, value, ""))
    };
    listed
        .iter()
        .copied()
        .chain(unlisted(with_value, Value::Plain))
        .chain(unlisted(flags, Value::None))
        .collect()
}

fn sampling() -> Vec<Known> {
    all(SAMPLING, SAMPLING_WITH_VALUE, SAMPLING_FLAGS)
}

fn style() -> Vec<Known> {
    all(STYLE, STYLE_WITH_VALUE, STYLE_FLAGS)
}

/// Each is in the library's syntax, with a comma before each option.
pub struct Options {
    pub sampling: String,
    pub style: String,
    /// Whether the library is told when to stop.
    pub has_own_end: bool,
    pub implies_jfr: bool,
}

fn joined(known: Vec<Known>, matches: &ArgMatches) -> String {
    let mut text = String::new();
    for (long, _, name, kind, _) in known {
        for value in matches.get_many::<String>(long).into_iter().flatten() {
            text += &match kind {
                Value::None => format!(",{name}"),
                Value::Plain => format!(",{name}={value}"),
                Value::List(separator) => format!(",{name}={}", value.replace(',', separator)),
                Value::Text => {
                    format!(",{name}={}", value.replace('&', "&amp;").replace(',', "&#44;"))
                }
            };
        }
    }
    text
}

impl clap::FromArgMatches for Options {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let has_any = |names: [&str; 2]| names.into_iter().any(|name| matches.contains_id(name));
        Ok(Self {
            sampling: joined(sampling(), matches),
            style: joined(style(), matches),
            has_own_end: has_any(["timeout", "loop"]),
            implies_jfr: has_any(["jfrsync", "jfropts"]),
        })
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        Self::from_arg_matches(matches).map(|options| *self = options)
    }
}

impl clap::Args for Options {
    fn augment_args(command: clap::Command) -> clap::Command {
        command.args(sampling().into_iter().chain(style()).map(|(long, short, _, value, help)| {
            let arg = Arg::new(long)
                .long(long)
                .short(short)
                .help(help)
                .hide(help.is_empty())
                .action(ArgAction::Append);
            match value {
                Value::None => arg.num_args(0).default_missing_value(""),
                _ => arg.value_name("VALUE"),
            }
        }))
    }

    fn augment_args_for_update(command: clap::Command) -> clap::Command {
        Self::augment_args(command)
    }
}
