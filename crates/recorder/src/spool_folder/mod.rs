//! A spool's place in the file system.
//!
//! Any user may write the spool, because the tree may change user, so its name is a secret that
//! only the folder's owner can list. Beside it lies `owner`, which says whose spool it is and
//! which the recorder keeps locked. Agents keep a shared lock on the spool itself.

mod owner;

use std::fs::{self, File, OpenOptions, Permissions};
use std::io::{self, Read, Write};
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::time::{Duration, Instant};

use rustix::fs::{FallocateFlags, FlockOperation, fallocate, fcntl_lock, statvfs};
use rustix::process::{Resource, geteuid, getrlimit};
use rustix::thread::futex;
use softstep_launch::environment::MAX_SPOOL_PATH;
use softstep_spool::{MAX_BYTES, MIN_BYTES, Spool};

pub use self::owner::Owner;
use crate::sys::memory::SharedWords;

const PREFIX: &str = "softstep-spool-";
const OWNER: &str = "owner";
const MEBIBYTE: u64 = 1 << 20;
/// A spool takes at most one part in this many of a file system's free space.
const FREE_SPACE_DIVISOR: u64 = 4;
/// How long a reader waits for a successor that shows no life, and for one that is naming frames.
const SILENCE: Duration = Duration::from_secs(2);
const PATIENCE: Duration = Duration::from_secs(30);

/// What has come of a request to a recorder.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Answer {
    Done,
    Died,
    /// It is stopped, or cannot write.
    None,
}

/// The values of the control page's `wants_pause`.
#[derive(Clone, Copy)]
pub enum PauseWish {
    None,
    Open,
    /// Until the end of the delay.
    Delay,
}

/// A spool, and the sole right to read it.
pub struct SpoolFolder {
    path: PathBuf,
    spool_path: PathBuf,
    spool_file: File,
    words: SharedWords,
    owner_file: File,
    /// The folder, locked while a reader has its turn.
    turn: Option<File>,
    has_grown_back: AtomicBool,
    has_reported_truncation: AtomicBool,
}

/// Memory first: on a disk, the first touch of a page can stall a program for milliseconds.
fn parents() -> impl Iterator<Item = PathBuf> + Clone {
    let chosen = std::path::absolute(std::env::temp_dir()).ok();
    let usual = ["/dev/shm", "/tmp", "/var/tmp"].map(PathBuf::from);
    let chosen = chosen.filter(|chosen| !usual.contains(chosen));
    usual.into_iter().chain(chosen)
}

pub fn random_id() -> u128 {
    let mut bytes = [0; 16];
    // It cannot fail or fall short for so few bytes, on any kernel that Rust runs on.
    rustix::io::retry_on_intr(|| {
        rustix::rand::getrandom(&mut bytes, rustix::rand::GetRandomFlags::empty())
    })
    .expect("the kernel gives random bytes");
    u128::from_le_bytes(bytes)
}

fn open_regular(path: &Path) -> io::Result<File> {
    let flags = libc::O_NOFOLLOW | libc::O_NONBLOCK | libc::O_NOCTTY;
    let file = OpenOptions::new().read(true).write(true).custom_flags(flags).open(path)?;
    let found = file.metadata()?;
    if found.is_file() && found.nlink() == 1 {
        Ok(file)
    } else {
        Err(io::ErrorKind::InvalidData.into())
    }
}

impl SpoolFolder {
    /// Makes a spool of the size asked for, or else of one that suits the machine.
    pub fn create(owner: &Owner, asked_bytes: Option<u64>) -> io::Result<Self> {
        let cores = std::thread::available_parallelism().map_or(1, usize::from) as u64;
        let wanted = asked_bytes.unwrap_or(16 * MEBIBYTE + cores * MEBIBYTE / 2);
        let wanted = wanted.min(getrlimit(Resource::Fsize).current.unwrap_or(u64::MAX));
        let mut failures = Vec::new();
        for least in [wanted.min(asked_bytes.unwrap_or(4 * MEBIBYTE)), 0] {
            failures.clear();
            for parent in parents() {
                let free = statvfs(&parent)
                    .map_or(0, |found| found.f_bavail.saturating_mul(found.f_frsize));
                let bytes = wanted.min(free / FREE_SPACE_DIVISOR);
                let made = match bytes >= least.max(MIN_BYTES as u64) {
                    true => Self::create_in(&parent, owner, bytes),
                    false => Err(io::Error::other("there is no room, or `ulimit -f` is too low")),
                };
                match made {
                    Ok(made) => return Ok(made),
                    Err(error) => failures.push(format!("{}: {error}", parent.display())),
                }
            }
        }
        Err(io::Error::other(failures.join("; ") + "; set TMPDIR to a writable folder"))
    }

    fn create_in(parent: &Path, owner: &Owner, bytes: u64) -> io::Result<Self> {
        let folder = tempfile::Builder::new()
            .prefix(PREFIX)
            .rand_bytes(10)
            .permissions(Permissions::from_mode(0o700))
            .tempdir_in(parent)?;
        let create = |path: &Path, mode| {
            let file = File::create_new(path)?;
            file.set_permissions(Permissions::from_mode(mode)).map(|()| file)
        };
        let mut owner_file = create(&folder.path().join(OWNER), 0o600)?;
        owner_file.lock()?;
        owner_file.write_all(&owner.to_bytes())?;
        let spool_path = folder.path().join(format!("{:032x}", random_id()));
        if spool_path.as_os_str().len() >= MAX_SPOOL_PATH {
            return Err(io::Error::from_raw_os_error(libc::ENAMETOOLONG));
        }
        let spool_file = create(&spool_path, 0o666)?;
        // An agent that sees who holds this need not look its PID namespace up.
        let _ = fcntl_lock(&spool_file, FlockOperation::NonBlockingLockExclusive);
        // Every page is allocated now, so that touching one can never raise SIGBUS.
        if fallocate(&spool_file, FallocateFlags::empty(), 0, bytes).is_err() {
            io::copy(&mut io::repeat(0).take(bytes), &mut &spool_file)?;
        }
        fs::set_permissions(&folder, Permissions::from_mode(0o711))?;
        let words = SharedWords::map(&spool_file, bytes as usize)?;
        let (path, (has_grown_back, has_reported_truncation)) = (folder.keep(), Default::default());
        Ok(Self {
            path,
            spool_path,
            spool_file,
            words,
            owner_file,
            turn: None,
            has_grown_back,
            has_reported_truncation,
        })
    }

    /// Takes over a spool whose recorder has died. The path may come from a foreign's profile.
    /// If a successor has it, that is asked to store what it has.
    pub fn adopt(path: &Path) -> Option<(Self, Owner)> {
        Self::open(path).filter(|(folder, _)| {
            let is_free = || folder.owner_file.try_lock().is_ok();
            is_free() || folder.await_successor(is_free)
        })
    }

    /// Takes over a spool whose recorder is dying. The kernel closes that one's files one by one,
    /// and a perf event takes long, so its lock can outlast the first sign of its death.
    pub fn inherit(path: &Path) -> Option<(Self, Owner)> {
        Self::open(path).filter(|(folder, _)| folder.owner_file.lock().is_ok())
    }

    /// Takes a reader's turn at a spool, which may still have a recorder.
    fn open(path: &Path) -> Option<(Self, Owner)> {
        let user = geteuid();
        let flags = libc::O_DIRECTORY | libc::O_NOFOLLOW;
        let folder = OpenOptions::new().read(true).custom_flags(flags).open(path).ok()?;
        let is_spool = path.file_name()?.as_bytes().starts_with(PREFIX.as_bytes());
        if !is_spool || !(user.is_root() || folder.metadata().ok()?.uid() == user.as_raw()) {
            return None;
        }
        // Readers take turns, so that each sees all that the one before recovered.
        folder.lock().ok()?;
        let owner_file = open_regular(&path.join(OWNER)).ok()?;
        let owner = Owner::read(&owner_file)?;
        let spool_path =
            fs::read_dir(path).ok()?.flatten().find(|entry| entry.file_name() != OWNER)?.path();
        let spool_file = open_regular(&spool_path).ok()?;
        let bytes = usize::try_from(spool_file.metadata().ok()?.len()).ok()?;
        let bytes = Some(bytes).filter(|bytes| (MIN_BYTES..=MAX_BYTES).contains(bytes))?;
        let words = SharedWords::map(&spool_file, bytes).ok()?;
        let opened = Self {
            path: path.into(),
            spool_path,
            spool_file,
            words,
            owner_file,
            turn: Some(folder),
            has_grown_back: false.into(),
            has_reported_truncation: false.into(),
        };
        opened.spool().control().is_ours().then_some((opened, owner))
    }

    /// Nobody can wait for a successor to end as they would for `record`, so a reader waits until it
    /// has stored all that has happened. Says whether it has died meanwhile.
    fn await_successor(&self, has_gone: impl Fn() -> bool) -> bool {
        self.spool().control().has_successor.load(SeqCst) != 0
            && self.ask_recorder(has_gone) == Answer::Died
    }

    /// Waits until the recorder has acted on the control page, and has stored all that has happened.
    fn ask_recorder(&self, has_gone: impl Fn() -> bool) -> Answer {
        let control = self.spool().control();
        let request = control.stores_asked.fetch_add(1, SeqCst).wrapping_add(1);
        self.notify();
        let (start, mut heard) =
            (Instant::now(), (Instant::now(), control.heartbeat.load(Relaxed)));
        while (control.stores_served.load(SeqCst).wrapping_sub(request) as i32) < 0 {
            let heartbeat = control.heartbeat.load(Relaxed);
            if has_gone() {
                return if self.spool_path.exists() { Answer::Died } else { Answer::Done };
            } else if heard.0.elapsed() > SILENCE || start.elapsed() > PATIENCE {
                return Answer::None;
            } else if heartbeat != heard.1 || control.finished.load(Relaxed) != 0 {
                heard = (Instant::now(), heartbeat);
            }
            std::thread::sleep(Duration::from_millis(2));
        }
        Answer::Done
    }

    /// The spools of the running recorders that write to a file. Root is given other users' too.
    pub fn writing_to(file: (u64, u64)) -> impl Iterator<Item = Self> {
        let opened = parents()
            .flat_map(fs::read_dir)
            .flatten()
            .flatten()
            .filter_map(|it| Self::open(&it.path()));
        opened
            .filter(move |(it, owner)| owner.writes_to(file) && it.owner_file.try_lock().is_err())
            .map(|it| it.0)
    }

    /// For one of those: has its recorder pause or resume, and waits for that.
    pub fn ask_for_pause(&self, wish: PauseWish) -> Answer {
        self.spool().control().wants_pause.store(wish as u32, SeqCst);
        self.ask_recorder(|| self.owner_file.try_lock().is_ok())
    }

    /// Notes which file the profile is, and which it is about to be.
    pub fn note_files(&self, file: (u64, u64), next_file: (u64, u64)) -> io::Result<()> {
        let words = [file.0, file.1, next_file.0, next_file.1].map(u64::to_le_bytes);
        self.owner_file.write_all_at(words.as_flattened(), 0)
    }

    /// Opens the spool anew, for an agent to lock and map. It need not have a name.
    pub fn reopen(&self) -> io::Result<File> {
        File::options()
            .read(true)
            .write(true)
            .open(format!("/proc/self/fd/{}", self.spool_file.as_raw_fd()))
    }

    /// Makes this process the recorder of a spool that it has inherited.
    pub fn succeed(&mut self) {
        let _ = fcntl_lock(&self.spool_file, FlockOperation::NonBlockingLockExclusive);
        self.spool().control().has_successor.store(1, SeqCst);
        self.turn = None;
    }

    /// The folder of each of this user's spools.
    pub fn folders() -> impl Iterator<Item = fs::DirEntry> {
        let entries = parents().flat_map(fs::read_dir).flatten().flatten();
        entries.filter(|entry| {
            entry.file_name().as_bytes().starts_with(PREFIX.as_bytes())
                && entry.metadata().is_ok_and(|found| found.uid() == geteuid().as_raw())
        })
    }

    /// Each of those, with its `owner` file and whether a recorder holds that.
    fn all() -> impl Iterator<Item = (PathBuf, File, bool)> {
        Self::folders().filter_map(|entry| {
            // An empty one is still being made, and is about to be locked.
            let owner = open_regular(&entry.path().join(OWNER)).ok();
            let owner =
                owner.filter(|owner| owner.metadata().is_ok_and(|found| found.len() > 0))?;
            let folder =
                File::open(entry.path()).ok().filter(|folder| folder.try_lock().is_ok())?;
            let is_held = owner.try_lock().is_err() || owner.unlock().is_err();
            drop(folder);
            Some((entry.path(), owner, is_held))
        })
    }

    /// The folders of this user's spools whose recorders have died.
    pub fn abandoned() -> impl Iterator<Item = PathBuf> {
        Self::all().filter(|(_, _, is_held)| !is_held).map(|(path, _, _)| path)
    }

    /// The owners of this user's spools whose recorders are running.
    pub fn in_use() -> impl Iterator<Item = Owner> {
        Self::all()
            .filter(|(_, _, is_held)| *is_held)
            .filter_map(|(_, owner, _)| Owner::read(&owner))
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn spool_path(&self) -> &Path {
        &self.spool_path
    }

    pub fn bytes(&self) -> u64 {
        size_of_val(self.words.words()) as u64
    }

    pub fn spool(&self) -> Spool<'_> {
        Spool::over(self.words.words()).expect("the size was checked")
    }

    /// From now on the calling thread survives a truncation of this spool.
    pub fn survive_truncation(&self) {
        self.words.refill_on_fault(&self.spool_file);
    }

    /// Undoes a truncation, after which touching the spool would raise SIGBUS.
    fn grow_back(&self) {
        if self.spool_file.metadata().is_ok_and(|found| found.len() < self.bytes()) {
            let _ = fallocate(&self.spool_file, FallocateFlags::empty(), 0, self.bytes());
            self.has_grown_back.store(true, Relaxed);
        }
    }

    /// The same. Says whether there has been a truncation that was not reported before.
    pub fn restore_length(&self) -> bool {
        self.grow_back();
        let was_truncated = self.has_grown_back.load(Relaxed) || self.words.was_refilled();
        was_truncated && !self.has_reported_truncation.swap(true, Relaxed)
    }

    /// Whether any process has the agent's mapping of the spool.
    pub fn is_mapped(&self) -> bool {
        self.spool_file.try_lock().is_err() || self.spool_file.unlock().is_err()
    }

    /// A value for [`Self::await_notification`].
    pub fn notifications(&self) -> u32 {
        self.spool().control().doorbell.load(Relaxed)
    }

    /// Sleeps until the count of notifications differs from this one, or for this long.
    pub fn await_notification(&self, notifications: u32, patience: Duration) {
        let doorbell = &self.spool().control().doorbell;
        let _ = futex::wait(
            doorbell,
            futex::Flags::empty(),
            notifications,
            patience.try_into().ok().as_ref(),
        );
    }

    pub fn notify(&self) {
        self.grow_back();
        let doorbell = &self.spool().control().doorbell;
        doorbell.fetch_add(1, Relaxed);
        let _ = futex::wake(doorbell, futex::Flags::empty(), 1);
    }

    /// Lets the agents go on that have asked for their files, up to this request.
    pub fn acknowledge(&self, request: u32) {
        let served = &self.spool().control().served;
        served.store(request, SeqCst);
        let _ = futex::wake(served, futex::Flags::empty(), i32::MAX as u32);
    }

    /// Tells the agents to stop for good.
    pub fn stop_agents(&self) {
        self.spool().control().period_ns.store(0, Relaxed);
        self.spool().control().finished.store(1, Relaxed);
    }

    /// Removes it from the file system. Its memory goes with the last process that has it mapped.
    pub fn remove(&self) {
        let _ = fs::remove_file(&self.spool_path);
        let _ = fs::remove_file(self.path.join(OWNER));
        let _ = fs::remove_dir(&self.path);
    }
}

#[cfg(test)]
mod tests {
    use softstep_spool::Options;

    use super::*;

    #[test]
    fn a_standby_waits_for_the_lock_of_a_dying_recorder() {
        let parent = tempfile::tempdir().unwrap();
        let dying = SpoolFolder::create_in(parent.path(), &Owner::default(), MEBIBYTE).unwrap();
        dying.spool().control().open(Options::default());
        let path = dying.path().to_owned();
        assert!(SpoolFolder::adopt(&path).is_none());
        let standby = std::thread::spawn(move || SpoolFolder::inherit(&path).is_some());
        std::thread::sleep(Duration::from_millis(100));
        assert!(!standby.is_finished());
        drop(dying);
        assert!(standby.join().unwrap());
    }
}
