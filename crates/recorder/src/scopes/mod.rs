//! The profiles that programs ask for themselves. Each is the part of one process's samples that
//! lies between two marks, so any number may overlap, and `record` keeps its own beside them.

mod collection;
mod destination;
mod writer;

use std::collections::VecDeque;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::Arc;

use collection::Collection;
use destination::Destination;
use rustc_hash::FxHashMap;
use softstep_profile::file::event::{Begin, Mode, State};
use softstep_spool::{Fact, FactRecord, Format};
use writer::Job;
pub use writer::{Done, Writer};

use crate::procfs;
use crate::transcript::{Stretch, Transcript};

/// So many of the scopes that children may join are remembered after their openers have left them.
const MAX_INHERITABLE: usize = 64;

/// What a program asked for.
struct Scope {
    id: u64,
    /// `Ok(None)` if no file is wanted.
    destination: Result<Option<Arc<Destination>>, ()>,
    format: Format,
    style: String,
    period_ns: u64,
    wall: bool,
    filtered: bool,
    separator: u8,
    across_exec: bool,
    /// The process whose file has no suffix.
    opener: u64,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
enum Due {
    #[default]
    Nothing,
    /// Its file is wanted, but some of its samples may still be in the spool.
    Soon,
    Now,
}

/// One process's part in a scope.
struct Member {
    scope: Arc<Scope>,
    image: u64,
    thread: Option<u64>,
    suffix: String,
    open_ns: u64,
    close_ns: Option<u64>,
    due: Due,
    collection: Collection,
}

impl Member {
    fn close(&mut self, time_ns: u64) {
        if self.close_ns.is_none() {
            (self.close_ns, self.due) = (Some(time_ns), Due::Soon);
        }
    }
}

#[derive(Default)]
pub struct Scopes {
    /// By process.
    members: FxHashMap<u64, Vec<Member>>,
    inheritable: VecDeque<Arc<Scope>>,
    /// The lowest id that was opened here. A recorder that has died had the samples of lower ones.
    first_id: Option<u64>,
    pub writer: Writer,
}

impl Scopes {
    fn all(&self) -> impl Iterator<Item = &Member> {
        self.members.values().flatten()
    }

    pub fn note_fact(&mut self, record: &FactRecord, transcript: &Transcript) -> Option<()> {
        let (image, time_ns) =
            (record.author.image, transcript.origin.since(record.author.time_ns));
        let process = transcript.tree.process_record(image)?.id;
        let members = self.members.get_mut(&process).into_iter().flatten();
        let mut open = members.filter(|member| member.close_ns.is_none());
        match record.fact {
            Fact::ScopeOpened {
                scope: id,
                thread,
                period_ns,
                wall,
                filtered,
                format,
                separator,
                across_exec,
                ticket,
            } => {
                self.first_id = Some(self.first_id.map_or(id, |first| first.min(id)));
                let mut texts = record.text.split(|&byte| byte == 0);
                let (path, style) = (texts.next()?, texts.next().unwrap_or_default());
                let destination = claim(
                    OsStr::from_bytes(path).as_ref(),
                    ticket,
                    transcript.tree.visible_pid(image),
                );
                let scope = Arc::new(Scope {
                    id,
                    destination,
                    format,
                    style: String::from_utf8_lossy(style).into_owned(),
                    period_ns: period_ns.max(1),
                    wall,
                    filtered,
                    separator,
                    across_exec,
                    opener: process,
                });
                if separator != 0 {
                    self.inheritable.truncate(MAX_INHERITABLE);
                    self.inheritable.push_front(scope.clone());
                }
                self.join(scope, image, thread, time_ns, transcript)?;
            }
            Fact::ScopeJoined { scope: id, thread } => {
                match open.find(|member| member.scope.id == id) {
                    Some(member) => member.image = image,
                    None => {
                        let known =
                            self.inheritable.iter().chain(self.all().map(|member| &member.scope));
                        let scope = known
                            .into_iter()
                            .find(|scope| scope.id == id && scope.separator != 0)?
                            .clone();
                        self.join(scope, image, thread, time_ns, transcript)?;
                    }
                }
            }
            Fact::ScopeWanted { scope: id, closes } => {
                let Some(member) = open.find(|member| member.scope.id == id) else {
                    // A later scope has been closed already, and its file is written.
                    if self.first_id.is_none_or(|first| id < first) {
                        self.writer.report(Done::Failed { scope: id });
                    }
                    return None;
                };
                if closes {
                    member.close(time_ns);
                }
                member.due = Due::Soon;
            }
            Fact::ThreadEnded { thread } => open
                .filter(|member| member.thread == Some(thread))
                .for_each(|member| member.close(time_ns)),
            Fact::Exiting { .. } => open.for_each(|member| member.close(time_ns)),
            _ => {}
        }
        Some(())
    }

    fn join(
        &mut self,
        scope: Arc<Scope>,
        image: u64,
        thread: Option<u64>,
        open_ns: u64,
        transcript: &Transcript,
    ) -> Option<()> {
        let process = transcript.tree.process_record(image)?;
        let begin = Begin {
            command: transcript
                .tree
                .image_record(image)
                .map(|image| image.command.clone())
                .unwrap_or_default(),
            host: rustix::system::uname().nodename().to_string_lossy().into_owned(),
            unix_time_ns: transcript.origin.unix_ns.saturating_add(open_ns),
            period_ns: scope.period_ns,
            mode: if scope.wall { Mode::Wall } else { Mode::Cpu },
            clock: None,
            spool: None,
        };
        let mut collection = Collection::new(
            begin,
            open_ns,
            [Format::Softstep, Format::AsyncProfiler, Format::Stackprof].contains(&scope.format),
        );
        collection.describe_image(image, transcript);
        let separator =
            Some(char::from(scope.separator)).filter(|separator| "_.-".contains(*separator));
        let suffix = match process.id == scope.opener {
            true => String::new(),
            false => format!("{}{}", separator?, process.pid),
        };
        let member = Member {
            scope,
            image,
            thread,
            suffix,
            open_ns,
            close_ns: None,
            due: Due::Nothing,
            collection,
        };
        self.members.entry(process.id).or_default().push(member);
        Some(())
    }

    /// Gives a stretch to each scope that it lies in.
    pub fn offer(&mut self, stretch: &Stretch, transcript: &Transcript) {
        if self.members.is_empty() {
            return;
        }
        let process = transcript.tree.process_record(stretch.image).map_or(0, |process| process.id);
        for member in self.members.get_mut(&process).into_iter().flatten() {
            let (scope, close_ns) = (&member.scope, member.close_ns.unwrap_or(u64::MAX));
            let is_its_own = member.thread.is_none_or(|thread| thread == stretch.thread)
                && (scope.across_exec || member.image == stretch.image);
            if !is_its_own || scope.filtered && stretch.refused {
                continue;
            }
            // A tick is an instant that stands for time. A wait has a length, and may be cut.
            let time_ns = stretch.time_ns.min(close_ns);
            let weight_ns = match stretch.state {
                State::Running => {
                    stretch.weight_ns
                        * u64::from((member.open_ns..=close_ns).contains(&stretch.time_ns))
                }
                _ if !scope.wall => 0,
                _ => time_ns.saturating_sub(
                    member.open_ns.max(stretch.time_ns.saturating_sub(stretch.weight_ns)),
                ),
            };
            if weight_ns > 0 {
                member.collection.add(&Stretch { time_ns, weight_ns, ..*stretch }, transcript);
            }
        }
    }

    /// Closes the scopes of processes that have died, or with `everyone` all of them.
    pub fn close_ended(&mut self, everyone: bool, transcript: &Transcript) {
        let (tree, origin) = (&transcript.tree, transcript.origin);
        let now_ns = origin.elapsed_ns();
        for members in self.members.values_mut() {
            let process = members.first().and_then(|member| tree.process_record(member.image));
            let has_ended = everyone
                || process.is_none_or(|process| {
                    process.end_ns.is_some()
                        || process.namespace == 0
                            && !procfs::is_running(process.pid, origin.since_boot(process.start_ns))
                });
            let is_over = |member: &&mut Member| {
                has_ended || !member.scope.across_exec && tree.has_ended(member.image)
            };
            members.iter_mut().filter(is_over).for_each(|member| member.close(now_ns));
        }
    }

    /// Readies the files that are wanted, which are to be written after one more read of the
    /// spool. Returns whether there are any, and the images whose waits they need up to now.
    pub fn ripen(&mut self) -> (bool, Vec<u64>) {
        let (mut is_any_due, mut images) = (false, Vec::new());
        for member in
            self.members.values_mut().flatten().filter(|member| member.due != Due::Nothing)
        {
            (member.due, is_any_due) = (Due::Now, true);
            images.extend((member.scope.wall && member.thread.is_none()).then_some(member.image));
        }
        (is_any_due, images)
    }

    /// Writes those files, and returns the images whose waits may no longer be wanted.
    pub fn write_ripe(&mut self, transcript: &Transcript) -> Vec<u64> {
        let mut images = Vec::new();
        self.members.retain(|_, members| {
            members.retain_mut(|member| {
                if member.due != Due::Now {
                    return true;
                }
                member.due = Due::Nothing;
                let Scope { id: scope, format, wall, .. } = *member.scope;
                match member.scope.destination.clone() {
                    Ok(Some(destination)) => {
                        let draft = member.collection.draft(
                            member.close_ns.unwrap_or(transcript.origin.elapsed_ns()),
                            transcript,
                        );
                        self.writer.write(Job {
                            scope,
                            draft,
                            format,
                            destination,
                            suffix: member.suffix.clone(),
                            style: member.scope.style.clone(),
                        });
                    }
                    Ok(None) => {}
                    Err(()) => self.writer.report(Done::Failed { scope }),
                }
                images.extend((wall && member.close_ns.is_some()).then_some(member.image));
                member.close_ns.is_none()
            });
            !members.is_empty()
        });
        images
    }

    pub fn is_empty(&self) -> bool {
        self.members.is_empty()
    }

    pub fn wants_waits(&self, image: u64, thread: u64, transcript: &Transcript) -> bool {
        let process = transcript.tree.process_record(image);
        let mut members =
            process.and_then(|process| self.members.get(&process.id)).into_iter().flatten();
        members.any(|member| member.scope.wall && member.thread.is_none_or(|own| own == thread))
    }

    /// The shortest period of those that measure wall time.
    pub fn wall_period_ns(&self) -> Option<u64> {
        self.all().filter(|member| member.scope.wall).map(|member| member.scope.period_ns).min()
    }
}

/// A path is tried as the recorder sees it, and then as the process does.
fn claim(path: &Path, ticket: u64, pid: Option<u32>) -> Result<Option<Arc<Destination>>, ()> {
    let Ok(below_root) = path.strip_prefix("/") else { return Ok(None) };
    let in_its_root = || {
        Destination::claim(&Path::new(&format!("/proc/{}/root", pid?)).join(below_root), ticket)
            .ok()
    };
    Destination::claim(path, ticket)
        .ok()
        .or_else(in_its_root)
        .map(|found| Some(Arc::new(found)))
        .ok_or(())
}
