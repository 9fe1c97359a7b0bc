//! Drains the spool until the tree has ended, or until what is left of it has been saved.

use std::ffi::OsString;
use std::sync::OnceLock;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};

use rustix::thread::futex;
use softstep_spool::{Batch, Obstacle, PIECE_BYTES, Reader, Record};

use super::census::Census;
use super::ledger::Ledger;
use super::{Collected, STEP};
use crate::command::Ended;
use crate::procfs;
use crate::spool_folder::SpoolFolder;
use crate::time::{Origin, SECOND};

/// Descendants that end because the command did get this long to do so.
const STRAGGLER_NS: u64 = SECOND;
/// A keeper that has sent nothing for this long is stopped or stuck.
const SILENCE_NS: u64 = 10 * SECOND;
const UPKEEP_NS: u64 = SECOND;
/// Pieces get this part of the spool at each pass, which is a quarter of the room for records.
const PIECES_DIVISOR: u64 = 16;

struct Keeper {
    image: u64,
    pid: u32,
    started_by_ns: u64,
}

pub struct Collector<'a> {
    folder: &'a SpoolFolder,
    origin: Origin,
    reader: Reader,
    batch: Batch,
    ledger: Ledger,
    census: Census,
    keepers: Vec<Keeper>,
    malformed: u64,
    /// What starts after this is not waited for.
    is_closing: bool,
}

impl<'a> Collector<'a> {
    pub fn new(folder: &'a SpoolFolder, origin: Origin) -> Self {
        Self {
            folder,
            origin,
            reader: Reader::new(folder.spool(), 0),
            batch: Batch::default(),
            ledger: Ledger::default(),
            census: Census::new(origin),
            keepers: Vec::new(),
            malformed: 0,
            is_closing: false,
        }
    }

    pub fn expect_first(&mut self, pid: u32, command: &[OsString], obstacle: Option<Obstacle>) {
        let command = command.iter().map(|word| word.to_string_lossy().into_owned()).collect();
        let id = self.folder.spool().control().new_id();
        self.census.tree.expect_first(id, pid, command, obstacle);
    }

    /// `ended` is set when the command has ended; with how, if its parent lived to tell.
    pub fn run(
        mut self,
        ended: &OnceLock<Option<Ended>>,
        waits_for_all: impl Fn() -> bool,
    ) -> Collected {
        let (mut ended_ns, mut upkeep_ns) = (None, 0);
        loop {
            let (notifications, now_ns) = (self.folder.notifications(), self.origin.elapsed_ns());
            let just_ended = ended.get().filter(|_| ended_ns.is_none());
            if now_ns >= upkeep_ns + UPKEEP_NS {
                upkeep_ns = now_ns;
                self.upkeep(now_ns);
            }
            self.pass();
            if let Some(&ended) = just_ended {
                ended.inspect(|&ended| self.census.reap_first(now_ns, ended));
                ended_ns = Some(now_ns);
            }
            if let Some(ended_ns) = ended_ns
                && (self.tree_has_ended() || now_ns > ended_ns + STRAGGLER_NS && !waits_for_all())
            {
                break;
            }
            self.folder.await_notification(
                notifications,
                if ended_ns.is_some() { STEP / 5 } else { STEP },
            );
        }
        self.close()
    }

    /// Deals with all that is in the spool, and says whether there was any.
    fn pass(&mut self) -> bool {
        self.folder.restore_length();
        let spool = self.folder.spool();
        self.reader.read(spool, &mut self.batch);
        self.reader.release(spool);
        let counting = &spool.control().counting;
        let allowance = self.folder.bytes() / PIECES_DIVISOR / PIECE_BYTES as u64;
        counting.allowance.store(allowance.max(1) as u32, Relaxed);

        self.malformed += self.batch.malformed;
        let has_news = !self.batch.records.is_empty();
        for record in self.batch.records.drain(..) {
            let image = record.author.image;
            match record.body {
                Record::Holding { .. } | Record::KeeperStarted { .. } if self.is_closing => {}
                Record::KeeperStarted { keeper } => {
                    let started_by_ns = self.origin.since_boot(self.origin.elapsed_ns());
                    self.keepers.push(Keeper { image, pid: keeper, started_by_ns });
                    self.ledger.note_kept(image);
                }
                _ => {
                    self.census.add(&record, spool.control());
                    self.ledger.add(record, self.census.tree.visible_pid(image));
                }
            }
        }
        self.ledger.settle();
        counting.passes.fetch_add(1, SeqCst);
        let _ = futex::wake(&counting.passes, futex::Flags::empty(), i32::MAX as u32);
        has_news
    }

    fn forget_ended_keepers(&mut self) {
        self.keepers.retain(|keeper| procfs::is_running(keeper.pid, keeper.started_by_ns));
    }

    fn upkeep(&mut self, now_ns: u64) {
        self.census.tree.poll(now_ns);
        self.forget_ended_keepers();
        self.pass();
        // A keeper writes in the name of its image, after that has ended.
        self.reader.free_room_of_the_dead(self.folder.spool(), |image| {
            self.census.tree.is_known_dead(image) && self.keepers.iter().all(|it| it.image != image)
        });
    }

    /// Keepers have the spool mapped too. A process between two programs has not.
    fn tree_has_ended(&mut self) -> bool {
        !self.folder.is_mapped()
            && !self.pass()
            && self.census.tree.running().next().is_none()
            && !self.folder.is_mapped()
            && !self.pass()
    }

    /// Has the keepers of all that still runs save it as it is now, and waits for them to go.
    fn close(mut self) -> Collected {
        self.pass();
        self.is_closing = true;
        self.folder.stop_agents();
        let mut heard_ns = self.origin.elapsed_ns();
        loop {
            let (notifications, now_ns) = (self.folder.notifications(), self.origin.elapsed_ns());
            self.forget_ended_keepers();
            self.pass();
            if self.keepers.iter().any(|keeper| self.ledger.take_activity(keeper.image)) {
                heard_ns = now_ns;
            }
            if self.keepers.is_empty() || now_ns > heard_ns + SILENCE_NS {
                break;
            }
            self.folder.await_notification(notifications, STEP);
        }
        let control = self.folder.spool().control();
        control.counting.lifeline.0.store(0, SeqCst);
        let dropped = control.dropped_records.load(Relaxed).saturating_add(self.malformed);
        self.census.conclude(self.ledger.close(), dropped)
    }
}
