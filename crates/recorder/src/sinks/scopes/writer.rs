//! Writes scopes' files. Naming frames takes long, so it is done on a thread of its own while the
//! recorder goes on watching.

use std::io::{self, Write};
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, Sender};

use softstep_formats::{async_profiler, folded, gperftools, pprof, stackprof, vmprof};
use softstep_profile::Profile;
use softstep_profile::frames::Frames;
use softstep_profile::merge::Merger;
use softstep_profile::model::HeapMeasure;
use softstep_spool::Format;

use super::collection::Draft;
use super::destination::Destination;
use crate::events::{self, Namer};

/// The style that gives a vmprof file its column of resident sizes.
pub const VMPROF_MEMORY: &str = "memory";
/// The styles of a stackprof dump that counts objects: without the time of each, and with it.
pub const STACKPROF_OBJECTS: &str = "objects";
pub const STACKPROF_RAW_OBJECTS: &str = "raw objects";

pub struct Job {
    pub scope: u64,
    pub draft: Draft,
    pub format: Format,
    pub destination: Arc<Destination>,
    pub suffix: String,
    pub style: String,
    /// The style of a file other than the scope's own.
    pub dump_style: Option<String>,
}

/// What has been done, in the order in which it was asked for.
pub enum Done {
    Written,
    Failed {
        scope: u64,
    },
    /// Every file that the agents had asked for, up to this request, has been written.
    Served(u32),
}

enum Order {
    Write(Box<Job>),
    Report(Done),
}

#[derive(Default)]
pub struct Writer {
    thread: Option<(Sender<Order>, Receiver<Done>)>,
    outstanding: usize,
    done: Vec<Done>,
}

impl Job {
    fn run(self, namer: &mut Namer) -> Done {
        let Draft { mut recording, unnamed, modules } = self.draft;
        let dump_style = self.dump_style.as_deref();
        let needs_names = match self.format {
            Format::Gperftools | Format::GperftoolsHeap | Format::Stackprof => false,
            Format::AsyncProfiler => async_profiler::needs_names(dump_style.unwrap_or(&self.style)),
            _ => true,
        };
        if needs_names {
            let mut events = Vec::new();
            events::name(namer, unnamed, &modules, &|_| {}, &mut events);
            events.into_iter().for_each(|event| recording.push(event));
        }
        let write = |out: &mut dyn Write| -> io::Result<()> {
            let write_profile = match self.format {
                Format::Pprof => pprof::write,
                Format::Folded => folded::write,
                Format::Gperftools => gperftools::write,
                Format::GperftoolsHeap => {
                    return gperftools::write_heap(Profile::from_stored(recording.into()), out);
                }
                Format::AsyncProfiler => {
                    return async_profiler::write(
                        Profile::from_stored(recording.into()),
                        &self.style,
                        dump_style,
                        out,
                    );
                }
                Format::Stackprof => {
                    let mut profile = Profile::from_stored(recording.into());
                    Frames::Runtime.apply(&mut profile);
                    return stackprof::write_dump(&profile, self.style != STACKPROF_OBJECTS, out);
                }
                Format::Vmprof
                | Format::VmprofNative
                | Format::VmprofLines
                | Format::VmprofNativeLines => {
                    let native =
                        matches!(self.format, Format::VmprofNative | Format::VmprofNativeLines);
                    let lines =
                        matches!(self.format, Format::VmprofLines | Format::VmprofNativeLines);
                    return vmprof::write(
                        &Profile::from_stored(recording.into()),
                        vmprof::Detail { native, lines, memory: self.style == VMPROF_MEMORY },
                        out,
                    );
                }
                Format::Softstep => {
                    let mut file = Merger::default();
                    file.add(recording.into());
                    return file.write(out);
                }
            };
            let mut profile = Profile::from_stored(recording.into());
            if profile.has_heap() {
                profile.show_heap(Some(HeapMeasure::Live));
            }
            write_profile(&profile, out)
        };
        // A drop-in replaces whatever is there, as the tool that it stands for does.
        let checked = match self.format {
            Format::Softstep | Format::Pprof | Format::Folded => {
                self.destination.check_holds_profile(&self.suffix)
            }
            _ => Ok(()),
        };
        checked
            .and_then(|()| self.destination.replace(&self.suffix, write))
            .map_or(Done::Failed { scope: self.scope }, |()| Done::Written)
    }
}

impl Writer {
    pub fn write(&mut self, job: Job) {
        if job.format != Format::Gperftools && self.thread.is_none() {
            self.thread = start();
        }
        self.order(job.format == Format::Gperftools, Order::Write(Box::new(job)));
    }

    /// Queues a result, which is reported once every earlier job is done.
    pub fn report(&mut self, done: Done) {
        self.order(true, Order::Report(done));
    }

    fn order(&mut self, is_quick: bool, order: Order) {
        let order = match self.thread.as_ref().filter(|_| !is_quick || self.is_busy()) {
            Some((orders, _)) => match orders.send(order) {
                Ok(()) => return self.outstanding += 1,
                Err(mpsc::SendError(order)) => order,
            },
            None => order,
        };
        self.done.push(carry_out(order, &mut Namer::default()));
    }

    pub fn is_busy(&self) -> bool {
        self.outstanding > 0
    }

    /// What has been done since the last call; with `wait`, that is everything.
    pub fn take_done(&mut self, wait: bool) -> Vec<Done> {
        while let Some((_, results)) = self.thread.as_ref().filter(|_| self.is_busy())
            && let Some(done) = if wait { results.recv().ok() } else { results.try_recv().ok() }
        {
            self.outstanding -= 1;
            self.done.push(done);
        }
        std::mem::take(&mut self.done)
    }
}

fn carry_out(order: Order, namer: &mut Namer) -> Done {
    match order {
        Order::Write(job) => job.run(namer),
        Order::Report(done) => done,
    }
}

fn start() -> Option<(Sender<Order>, Receiver<Done>)> {
    let ((orders, inbox), (outbox, results)) = (mpsc::channel(), mpsc::channel());
    let work = move || {
        let mut namer = Namer::remembering();
        inbox.into_iter().try_for_each(|order| outbox.send(carry_out(order, &mut namer)))
    };
    std::thread::Builder::new().spawn(work).ok().map(|_| (orders, results))
}
