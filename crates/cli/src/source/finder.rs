//! Decides which file on this machine is the source of a function.

use std::cell::OnceCell;
use std::collections::HashMap;
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::{fmt, io};

use softstep_profile::Profile;
use softstep_profile::model::{FileId, Fingerprint, Function, FunctionId, ModuleId};
use softstep_symbols::Binary;
use softstep_symbols::source::{
    JdkSource, SourceFile, SourceFolders, in_rust_library, shared_tail,
};

use super::change::Change;
use super::{binary, extent, text};

/// How many files of the right name are read in one search.
const MAX_CANDIDATES: usize = 32;

/// A source file that was found.
pub struct Source {
    /// Where it is, which need not be where the profile says.
    pub path: PathBuf,
    /// Its lines, with spaces for tabs. They may hold other control characters.
    pub lines: Vec<String>,
    /// Why they may not be the lines that ran.
    pub change: Option<Change>,
    matches_fingerprint: bool,
}

impl Source {
    /// The line with this number, which counts from 1.
    pub fn line(&self, number: u32) -> Option<&str> {
        self.lines.get((number as usize).checked_sub(1)?).map(String::as_str)
    }

    /// Its path, and a word of caution if it may have changed.
    pub fn title(&self) -> String {
        let caution = match self.change {
            None => "",
            Some(Change::Edited | Change::SeveralVersions) => " (changed since the recording)",
            Some(Change::NewerThanCode | Change::NewerThanRecording) => " (may have changed)",
        };
        format!("{}{caution}", self.path.display())
    }

    /// The lines of a function that this file declares, given the first and last that have samples.
    /// It holds all of those, even if the file is now shorter.
    pub fn extent(&self, function: &Function, sampled: RangeInclusive<u32>) -> RangeInclusive<u32> {
        extent::of(&self.lines, function, sampled)
    }
}

/// Why there is no source. Its text continues a sentence that starts with the file's path.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Missing {
    /// The name is a runtime's remark, such as `<string>` or `(eval)`.
    NotAFile,
    NotFound,
    /// It is there, and cannot be read for this reason.
    Unreadable(String),
    /// The only files of that name, such as this one, seem to be others.
    OnlyNamesake(PathBuf),
}

impl fmt::Display for Missing {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const REMEDY: &str = "name the folder that holds it with --source-path";
        match self {
            Self::NotAFile => {
                write!(f, "is not a file: the code is built in, or came from a string")
            }
            Self::NotFound => write!(f, "was not found; {REMEDY}"),
            Self::Unreadable(cause) => write!(f, "cannot be read: {cause}"),
            Self::OnlyNamesake(path) => {
                let path = path.display();
                write!(f, "was not found, and {path} does not seem to hold this function; {REMEDY}")
            }
        }
    }
}

/// Finds the source files of one profile, and reads each once.
pub struct SourceFinder<'a> {
    profile: &'a Profile,
    fingerprints: HashMap<&'a str, Vec<&'a Fingerprint>>,
    /// The folders that the user named, which come before the recorded path.
    chosen: SourceFolders,
    /// Those that are tried last.
    usual: SourceFolders,
    jdk: OnceCell<Option<JdkSource>>,
    /// By the path that was tried, which is empty for the JDK's archive.
    read: HashMap<(FileId, PathBuf), Result<Rc<Source>, Missing>>,
}

impl<'a> SourceFinder<'a> {
    pub(super) fn new(profile: &'a Profile, chosen: Vec<PathBuf>, usual: Vec<PathBuf>) -> Self {
        let mut fingerprints = HashMap::<_, Vec<_>>::new();
        for fingerprint in profile.recordings.values().flat_map(|it| &it.fingerprints) {
            fingerprints.entry(fingerprint.file.as_str()).or_default().push(fingerprint);
        }
        let (chosen, usual) = (SourceFolders::new(chosen), SourceFolders::new(usual));
        Self { profile, fingerprints, chosen, usual, jdk: OnceCell::new(), read: HashMap::new() }
    }

    /// The source of the lines that a function has in a file.
    pub fn find(&mut self, function: FunctionId, file: FileId) -> Result<Rc<Source>, Missing> {
        let recorded = self.profile.files[file].as_str();
        if recorded.starts_with(['<', '(']) && recorded.ends_with(['>', ')']) {
            return Err(Missing::NotAFile);
        }
        let mut missing = Missing::NotFound;
        let mut search = |this: &mut Self, paths: Vec<PathBuf>, is_guess: bool| {
            let found = this.best_of(paths, function, file, is_guess);
            found.map_err(|why| missing = why.unwrap_or(missing.clone())).ok()
        };
        let found = search(self, self.chosen.candidates(recorded.as_ref()), true)
            .or_else(|| search(self, self.known_paths(recorded), false))
            .or_else(|| self.in_jdk(file))
            .or_else(|| search(self, self.usual.candidates(recorded.as_ref()), true));
        found.ok_or(missing)
    }

    /// A module's file, or a copy with its build id in the folders that are searched.
    pub fn binary(&self, module: ModuleId) -> Binary {
        let module = &self.profile.modules[module];
        let mut binary = binary::open(self.profile, module);
        for folders in [&self.chosen, &self.usual] {
            if !binary.is_whole() && !module.build_id.is_empty() {
                folders.candidates(module.path.as_ref()).iter().for_each(|it| binary.try_path(it));
            }
        }
        binary
    }

    fn in_jdk(&mut self, file: FileId) -> Option<Rc<Source>> {
        let key = (file, PathBuf::new());
        if !self.read.contains_key(&key) {
            let jdk = self.jdk.get_or_init(|| binary::jdk_source(self.profile)).as_ref()?;
            let (path, contents) = jdk.read(&self.profile.files[file])?;
            self.read.insert(key.clone(), Ok(Rc::new(self.judge(file, path, &contents))));
        }
        self.read[&key].clone().ok()
    }

    /// Where the file is if nothing has moved.
    fn known_paths(&self, recorded: &str) -> Vec<PathBuf> {
        let found_at =
            self.fingerprints_of(recorded).iter().filter_map(|it| it.found_at.as_deref());
        let absolute = Some(recorded).filter(|path| path.starts_with('/'));
        absolute
            .into_iter()
            .chain(found_at)
            .map(Into::into)
            .chain(in_rust_library(recorded))
            .collect()
    }

    fn fingerprints_of(&self, recorded: &str) -> &[&'a Fingerprint] {
        self.fingerprints.get(recorded).map_or(&[], Vec::as_slice)
    }

    /// The first that the recorder's fingerprint proves right, or else the first that may be.
    /// The error is `None` if none of them exists.
    fn best_of(
        &mut self,
        paths: Vec<PathBuf>,
        function: FunctionId,
        file: FileId,
        is_guess: bool,
    ) -> Result<Rc<Source>, Option<Missing>> {
        let (mut plausible, mut missing) = (None, None);
        for path in paths.into_iter().take(MAX_CANDIDATES) {
            match self.read(file, path) {
                Ok(source) if source.matches_fingerprint => return Ok(source),
                Ok(source) if !is_guess || self.is_plausible(&source, function, file) => {
                    plausible.get_or_insert(source);
                }
                Ok(source) => _ = missing.get_or_insert(Missing::OnlyNamesake(source.path.clone())),
                Err(Missing::NotFound) => {}
                Err(why) => _ = missing.get_or_insert(why),
            }
        }
        plausible.ok_or(missing)
    }

    /// Many files are called `mod.rs` or `__init__.py`, so a name alone is not enough.
    fn is_plausible(&self, source: &Source, function: FunctionId, file: FileId) -> bool {
        let recorded = Path::new(&self.profile.files[file]);
        let function = &self.profile.functions[function];
        let is_declared_elsewhere = function.declared_in.is_some_and(|other| other != file);
        let declares = extent::may_declare(&source.lines, function);
        let is_at_top = [&self.chosen, &self.usual].iter().any(|it| it.is_at_top(&source.path));
        source.path.ends_with(recorded)
            || declares
                .filter(|_| !is_declared_elsewhere)
                .unwrap_or_else(|| is_at_top || shared_tail(&source.path, recorded) > 1)
    }

    fn read(&mut self, file: FileId, path: PathBuf) -> Result<Rc<Source>, Missing> {
        let key = (file, path);
        if let Some(known) = self.read.get(&key) {
            return known.clone();
        }
        let source = match SourceFile::read(&key.1) {
            Ok(contents) => Ok(Rc::new(self.judge(file, key.1.clone(), &contents))),
            Err(error) if error.kind() == io::ErrorKind::NotFound => Err(Missing::NotFound),
            Err(error) => Err(Missing::Unreadable(error.to_string())),
        };
        self.read.entry(key).or_insert(source).clone()
    }

    fn judge(&self, file: FileId, path: PathBuf, contents: &SourceFile) -> Source {
        let fingerprints = self.fingerprints_of(&self.profile.files[file]);
        let checksum = contents.checksum();
        Source {
            path,
            lines: text::lines_of(contents),
            change: Change::of(self.profile, fingerprints, checksum, contents.modified),
            matches_fingerprint: fingerprints.iter().any(|it| it.checksum == checksum),
        }
    }
}
