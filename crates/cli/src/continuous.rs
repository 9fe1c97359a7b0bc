//! `softstep record --push`, `--every` and `--keep-last`.

use std::ops::Range;
use std::path::Path;
use std::sync::{Mutex, OnceLock};
use std::time::Duration;

use softstep_profile::Profile;
use softstep_push::{Queue, Sender, Store};
use softstep_recorder::Continuous;
use softstep_recorder::Retention;

use crate::push::StoreArgs;
use crate::terminal;
use crate::units::{count, parse_duration, quoted};

const DEFAULT_EVERY: Duration = Duration::from_secs(10);
const SHORTEST_EVERY: Duration = Duration::from_millis(100);
const DEFAULT_ROTATE_BYTES: u64 = 16 << 20;
const DEFAULT_KEEP: u32 = 8;

/// How much may wait in memory for a store that is slow or down, compressed.
const QUEUE_BYTES: usize = 64 << 20;
/// How long the end of a recording waits for the store.
const LAST_WAIT: Duration = Duration::from_secs(5);

#[derive(clap::Args)]
#[command(next_help_heading = "Continuous profiling")]
#[command(group(clap::ArgGroup::new("endless").args(["push", "every"]).multiple(true)))]
#[command(mut_group("StoreArgs", |group| group.requires("push")))]
pub struct ContinuousArgs {
    /// Send the samples to this Pyroscope server or OTLP/HTTP endpoint as the command runs
    #[arg(long, value_name = "URL")]
    push: Option<String>,
    /// How often to push, and to see whether FILE is due for rotation [default: 10s]
    #[arg(long, value_name = "TIME", value_parser = parse_every)]
    every: Option<Duration>,
    /// Move FILE to FILE.1 once it has this size; 0 does so every time [default: 16 MiB]
    #[arg(long, value_name = "BYTES", requires = "endless")]
    rotate_size: Option<u64>,
    /// How many rotated files to keep [default: 8]
    #[arg(long, value_name = "FILES", requires = "endless")]
    keep: Option<u32>,
    /// Keep only this much of the newest time in FILE, such as 5m
    #[arg(long, value_name = "TIME", value_parser = parse_window, conflicts_with_all = ["append", "rotate_size", "keep"])]
    keep_last: Option<Duration>,
    #[command(flatten)]
    store: StoreArgs,
}

pub fn parse_every(text: &str) -> Result<Duration, String> {
    let every = parse_duration(text)?;
    if every < SHORTEST_EVERY { Err("expected 100ms or more".into()) } else { Ok(every) }
}

fn parse_window(text: &str) -> Result<Duration, String> {
    let length = parse_duration(text)?;
    if length < SHORTEST_EVERY * Retention::TRIMS {
        Err("expected 500ms or more".into())
    } else {
        Ok(length)
    }
}

impl ContinuousArgs {
    pub fn settings(&self) -> Option<Continuous> {
        let rotation = Retention::Rotate {
            bytes: self.rotate_size.unwrap_or(DEFAULT_ROTATE_BYTES),
            keep: self.keep.unwrap_or(DEFAULT_KEEP),
        };
        let longest = self.keep_last.map_or(Duration::MAX, |length| length / Retention::TRIMS);
        (self.push.is_some() || self.every.is_some() || self.keep_last.is_some()).then(|| {
            Continuous {
                every: self.every.unwrap_or(DEFAULT_EVERY).min(longest),
                retention: self.keep_last.map_or(rotation, Retention::KeepLast),
            }
        })
    }

    pub fn pusher(&self) -> anyhow::Result<Option<Pusher>> {
        let opened = self.push.as_ref().map(|url| self.store.open(url)).transpose()?;
        Ok(opened.map(|(sender, store)| Pusher {
            sender,
            store: Mutex::new(Some(store)),
            queue: OnceLock::new(),
        }))
    }
}

pub struct Pusher {
    sender: Sender,
    /// Until the queue starts. The recorder wants no other thread before it has begun.
    store: Mutex<Option<Store>>,
    queue: OnceLock<Option<Queue>>,
}

impl Pusher {
    pub fn send(&self, profile: &Profile, span_ns: Range<u64>) {
        let queue = self.queue.get_or_init(|| {
            let store = self.store.lock().ok()?.take()?;
            let started = Queue::start(store, QUEUE_BYTES, terminal::warning);
            started.inspect_err(|error| terminal::warning(&format!("cannot push: {error}"))).ok()
        });
        if let Some(queue) = queue {
            queue.add(self.sender.interval(profile, span_ns));
        }
    }

    pub fn finish(&self, file: &Path) {
        let queue = self.queue.get().and_then(Option::as_ref);
        let Some(lost) = queue.and_then(|queue| queue.close(LAST_WAIT)) else { return };
        let [from, until] = [lost.span_ns.start, lost.span_ns.end].map(|ns| ns as f64 / 1e9);
        let caveat =
            if lost.requests > 1 { " (any of it that did arrive will count twice)" } else { "" };
        terminal::warning(&format!(
            "{} did not reach the store: {}; to send that time again from the local files{caveat}, \
             use: softstep push {} --from {from:.3} --until {until:.3} --to URL",
            count(lost.requests, "request"),
            lost.cause,
            quoted(&file.to_string_lossy())
        ));
    }
}
