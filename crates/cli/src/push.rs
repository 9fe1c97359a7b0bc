//! `softstep push`, and the options that it shares with `record --push`.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, bail};
use softstep_formats::stream;
use softstep_push::{Protocol, Sender, Store};

use crate::filter_args::parse_label;
use crate::input::{self, InputArgs};
use crate::terminal;
use crate::units::{count, parse_duration, time};

// Here `--to` is the store, so the end of the time range goes by its other name.
#[derive(clap::Args)]
#[command(mut_arg("until", |arg| arg.long("until").visible_alias(None)))]
pub struct Args {
    /// The store: a Pyroscope server, or an OTLP/HTTP endpoint such as http://localhost:4318
    #[arg(long, value_name = "URL")]
    to: String,
    /// How long to keep trying each request while the store is slow, busy or down
    #[arg(long, value_name = "TIME", default_value = "20s", value_parser = parse_duration)]
    timeout: Duration,
    #[command(flatten)]
    input: InputArgs,
    #[command(flatten)]
    store: StoreArgs,
}

#[derive(clap::Args)]
#[command(next_help_heading = "The store")]
pub struct StoreArgs {
    /// How to talk to it [default: otlp for port 4318 or OTLP's own path, or else pyroscope]
    #[arg(long, value_name = "pyroscope|otlp", value_parser = parse_protocol)]
    protocol: Option<Protocol>,
    /// The name of the service [default: the profiled program's]
    #[arg(long, value_name = "NAME", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    service: Option<String>,
    /// A label for all that is sent; may be repeated
    #[arg(long, value_name = "KEY=VALUE", value_parser = parse_label)]
    tag: Vec<(String, String)>,
    /// An HTTP header, such as 'Authorization: Bearer ...', or @FILE with one on each line
    #[arg(short = 'H', long, value_name = "HEADER")]
    header: Vec<String>,
    /// Trust the certificates in this PEM file, and not the system's
    #[arg(long, value_name = "FILE")]
    cacert: Option<PathBuf>,
}

fn parse_protocol(text: &str) -> Result<Protocol, &'static str> {
    match text.to_lowercase().as_str() {
        "pyroscope" => Ok(Protocol::Pyroscope),
        "otlp" => Ok(Protocol::Otlp),
        _ => Err("expected pyroscope or otlp"),
    }
}

impl StoreArgs {
    pub fn open(&self, url: &str) -> anyhow::Result<(Sender, Store)> {
        let mut headers = Vec::new();
        for header in &self.header {
            let Some(path) = header.strip_prefix('@') else {
                headers.push(header.clone());
                continue;
            };
            let text =
                stream::read(path.as_ref()).with_context(|| format!("cannot read {path}"))?;
            let text = String::from_utf8_lossy(&text);
            let lines = text.trim_start_matches('\u{feff}').lines();
            headers.extend(lines.filter(|line| !line.trim().is_empty()).map(String::from));
        }
        let read = |path: &PathBuf| stream::read(path).context("cannot read the file of --cacert");
        let certificates = self.cacert.as_ref().map(read).transpose()?;
        let store = Store::new(url, self.protocol, &headers, certificates.as_deref())?;
        let (service, tags) = (self.service.clone(), self.tag.clone());
        Ok((Sender { protocol: store.protocol, service, tags }, store))
    }
}

pub fn run(args: &Args) -> anyhow::Result<()> {
    let (sender, store) = args.store.open(&args.to)?;
    let profile = args.input.load()?.profile;
    let (mut requests, mut sent) = (Vec::new(), Vec::new());
    if profile.heap_measure().is_none() {
        input::check_is_time(&profile, "push")?;
        requests = sender.time_requests(&profile);
        sent.push(format!("{} of samples", time(profile.total())));
    }
    if profile.heap_measure().is_some() || profile.has_heap() && !args.input.names_measure() {
        requests.extend(sender.heap_requests(&profile));
        requests.sort_by_key(|request| request.span_ns.start);
        sent.push("the heap".into());
    }
    profile.check_unchanged()?;
    if requests.is_empty() {
        bail!("there are no samples to send");
    }
    let delivery = store.deliver(&requests, args.timeout);
    delivery.warnings.iter().for_each(|text| terminal::warning(text));
    if let Some(failure) = delivery.failure {
        let missing = delivery.missing;
        if missing.len() == requests.len() {
            bail!(failure);
        }
        let seconds = |ns: u64| ns as f64 / 1e9;
        let ranges = missing.chunk_by(|a, b| a + 1 == *b).map(|run| {
            let (first, last) = (&requests[run[0]], &requests[run[run.len() - 1]]);
            format!("{}s to {}s", seconds(first.span_ns.start), seconds(last.span_ns.end))
        });
        bail!(
            "{failure}; {} of {} arrived, with all but the time from {}",
            requests.len() - missing.len(),
            count(requests.len(), "request"),
            Vec::from_iter(ranges).join(", ")
        );
    }
    let (sent, requests) = (sent.join(" and "), count(requests.len(), "request"));
    terminal::to_stderr(|page| {
        page.line(format!("softstep: sent {sent} to {} in {requests}", store.name))
    });
    Ok(())
}
