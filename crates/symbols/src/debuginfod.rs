//! Fetching debug files from debuginfod servers, sharing the cache of elfutils and gdb.

use std::env;
use std::fs::{self, File};
use std::io::{self, Read, Seek};
use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use softstep_http::{HeaderMap, StatusCode, Timeouts, Uri};
use tempfile::NamedTempFile;

use crate::elf::{Elf, hex};

/// How long an empty file in the cache says that no server has this build id, as in elfutils.
const MISS_LIFETIME: Duration = Duration::from_secs(600);

/// Which debuginfod servers to ask, and how patiently.
#[derive(Clone, Debug)]
pub struct Debuginfod {
    /// The servers, in the order to ask them. One with no scheme speaks HTTP, and a `file://` URL
    /// is a folder that is laid out like a server.
    pub urls: Vec<String>,
    /// A file with an HTTP header on each line, to send with every request.
    pub headers_file: Option<PathBuf>,
    /// Where to keep downloads. If it is `None` or unwritable, they are not kept.
    pub cache: Option<PathBuf>,
    /// How long a server may take to start answering.
    pub timeout: Duration,
    /// How long one download may take.
    pub max_time: Duration,
    /// How large one download may be.
    pub max_bytes: u64,
}

impl Debuginfod {
    /// These servers, with the default limits and no cache.
    pub fn new(urls: Vec<String>) -> Self {
        Self {
            urls,
            headers_file: None,
            cache: None,
            timeout: Duration::from_secs(15),
            max_time: Duration::from_secs(300),
            max_bytes: 4 << 30,
        }
    }

    /// The settings in the standard `DEBUGINFOD_*` variables, if they name a server.
    pub fn from_environment() -> Option<Self> {
        let urls = env::var("DEBUGINFOD_URLS").ok()?;
        let defaults = Self::new(urls.split_whitespace().map(str::to_owned).collect());
        let number = |name| env::var(name).ok()?.trim().parse::<u64>().ok().filter(|&n| n > 0);
        let seconds = |name| number(name).map(|n| Duration::from_secs(n.min(u32::MAX.into())));
        (!defaults.urls.is_empty()).then(|| Self {
            headers_file: path_in("DEBUGINFOD_HEADERS_FILE"),
            cache: standard_cache(),
            timeout: seconds("DEBUGINFOD_TIMEOUT").unwrap_or(defaults.timeout),
            max_time: seconds("DEBUGINFOD_MAXTIME").unwrap_or(defaults.max_time),
            max_bytes: number("DEBUGINFOD_MAXSIZE").unwrap_or(defaults.max_bytes),
            ..defaults
        })
    }
}

fn path_in(variable: &str) -> Option<PathBuf> {
    env::var_os(variable).filter(|value| !value.is_empty()).map(PathBuf::from)
}

fn standard_cache() -> Option<PathBuf> {
    path_in("DEBUGINFOD_CACHE_PATH")
        .or_else(|| {
            Some(path_in("HOME")?.join(".debuginfod_client_cache")).filter(|old| old.is_dir())
        })
        .or_else(|| Some(path_in("XDG_CACHE_HOME")?.join("debuginfod_client")))
        .or_else(|| {
            Some(path_in("HOME").filter(|home| home.is_dir())?.join(".cache/debuginfod_client"))
        })
}

pub(crate) struct Client {
    http: softstep_http::Client,
    servers: Vec<Server>,
    headers: HeaderMap,
    /// What to do about a server that refuses these headers.
    credentials_remedy: String,
    timeouts: Timeouts,
    cache: Option<PathBuf>,
    max_bytes: u64,
}

struct Server {
    url: String,
    /// A server that gave no answer is not asked again: each module would cost another timeout.
    unreachable: AtomicBool,
    /// The first thing that went wrong with it, as the rest of a sentence that starts with its name.
    problem: OnceLock<String>,
}

impl Server {
    fn new(url: &str) -> Self {
        let has_scheme = url.contains("://") || softstep_http::file_path(url).is_some();
        let url = if has_scheme { url.into() } else { format!("http://{url}") };
        Self { url, unreachable: AtomicBool::new(false), problem: OnceLock::new() }
    }

    fn note(&self, problem: String) -> Failure {
        self.problem.get_or_init(|| problem);
        Failure::Other
    }
}

enum Failure {
    NotFound,
    Other,
}

/// The headers in a file, and the remedy if a server refuses them. As in elfutils, a file or a line
/// that cannot be used is passed over.
fn read_headers(file: Option<&Path>) -> (HeaderMap, String) {
    const VARIABLE: &str = "DEBUGINFOD_HEADERS_FILE";
    let Some(path) = file else {
        let remedy = format!("give credentials in its URL, or in a file that {VARIABLE} names");
        return (HeaderMap::new(), remedy);
    };
    let text = match fs::read(path) {
        Ok(bytes) => String::from_utf8_lossy(&bytes).into_owned(),
        Err(error) => {
            let remedy =
                format!("correct {VARIABLE}, as {} cannot be read: {error}", path.display());
            return (HeaderMap::new(), remedy);
        }
    };
    let mut headers = HeaderMap::new();
    let mut remedy = format!("check the credentials in {}", path.display());
    for (number, line) in (1..).zip(text.lines()).filter(|(_, line)| !line.trim().is_empty()) {
        match softstep_http::parse_header(line).filter(|(_, value)| !value.is_empty()) {
            Some((name, value)) => _ = headers.try_append(name, value),
            None => remedy = format!("write line {number} of {} as 'Name: value'", path.display()),
        }
    }
    (headers, remedy)
}

impl Client {
    pub fn new(settings: Debuginfod) -> Self {
        let (headers, credentials_remedy) = read_headers(settings.headers_file.as_deref());
        Self {
            http: softstep_http::Client::new(None),
            servers: settings.urls.iter().map(|url| Server::new(url)).collect(),
            headers,
            credentials_remedy,
            timeouts: Timeouts { step: settings.timeout, total: settings.max_time },
            cache: settings.cache,
            max_bytes: settings.max_bytes,
        }
    }

    /// The debug file with this build id, from the cache or the first server that has it.
    pub fn fetch(&self, build_id: &[u8]) -> Option<Elf> {
        if build_id.is_empty() {
            return None;
        }
        let id = hex(build_id);
        let cached = self.cache.as_ref().map(|cache| cache.join(&id).join("debuginfo"));
        if let Some(path) = &cached {
            if let Some(elf) = Elf::open(path).filter(|elf| elf.build_id == build_id) {
                return Some(elf);
            }
            if is_recent_miss(path) {
                return None;
            }
        }

        let mut download = cached.as_deref().and_then(staged_beside);
        let file = match &download {
            Some(staged) => staged.reopen().ok()?,
            None => tempfile::tempfile().ok()?,
        };
        let mut keep = || {
            if let (Some(staged), Some(path)) = (download.take(), &cached) {
                // A cache that cannot be written costs only another download.
                let _ = staged.persist(path);
            }
        };
        let mut all_said_no = true;
        for server in &self.servers {
            match self.download(server, &id, &file) {
                Ok(elf) if elf.build_id == build_id => {
                    keep();
                    return Some(elf);
                }
                Err(Failure::NotFound) => {}
                Ok(_) | Err(Failure::Other) => all_said_no = false,
            }
        }
        if all_said_no {
            keep();
        }
        None
    }

    fn download(&self, server: &Server, id: &str, mut file: &File) -> Result<Elf, Failure> {
        if server.unreachable.load(Ordering::Relaxed) {
            return Err(Failure::Other);
        }
        let url = format!("{}/buildid/{id}/debuginfo", server.url.trim_end_matches('/'));
        let body: Box<dyn Read> = match softstep_http::file_path(&url) {
            Some(path) => Box::new(open_local(server, &path)?),
            None => Box::new(self.request(server, &url)?.into_body().into_reader()),
        };
        let save = || {
            file.set_len(0)?;
            file.rewind()?;
            let bytes = io::copy(&mut body.take(self.max_bytes.saturating_add(1)), &mut file)?;
            if bytes > self.max_bytes {
                Err(io::ErrorKind::FileTooLarge.into())
            } else {
                file.try_clone()
            }
        };
        save().ok().and_then(Elf::from_file).ok_or(Failure::Other)
    }

    fn request(&self, server: &Server, url: &str) -> Result<softstep_http::Response, Failure> {
        let is_http = |url: &Uri| matches!(url.scheme_str(), Some("http" | "https"));
        let url = url.parse().ok().filter(is_http).ok_or_else(|| {
            server.note("is no http://, https:// or file:/// URL: correct DEBUGINFOD_URLS".into())
        })?;
        let answer = self.http.get(&url, &self.headers, self.timeouts).map_err(|error| {
            server.unreachable.store(true, Ordering::Relaxed);
            let verb = if error.is_transient() { "did not answer" } else { "cannot be used" };
            server.note(format!("{verb}: {error}"))
        })?;
        Err(match answer.status() {
            StatusCode::OK => return Ok(answer),
            StatusCode::NOT_FOUND => Failure::NotFound,
            status @ (StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN) => {
                server.note(format!("answered {status}: {}", self.credentials_remedy))
            }
            status @ StatusCode::PROXY_AUTHENTICATION_REQUIRED => server.note(format!(
                "is behind a proxy that answered {status}: check the credentials in the proxy's URL"
            )),
            status => server.note(format!("answered {status}")),
        })
    }

    /// What has gone wrong with each server, as clauses.
    pub fn problems(&self) -> impl Iterator<Item = String> {
        self.servers.iter().filter_map(|server| {
            // A URL may carry a password, and advice is stored in the profile.
            let name = server.url.rsplit('@').next()?;
            Some(format!("the debuginfod server {name} {}", server.problem.get()?))
        })
    }
}

fn open_local(server: &Server, path: &Path) -> Result<File, Failure> {
    // Opening a FIFO would wait for ever.
    let opened = fs::metadata(path).and_then(|metadata| {
        if metadata.is_file() { File::open(path) } else { Err(io::ErrorKind::NotFound.into()) }
    });
    opened.map_err(|error| match error.kind() {
        io::ErrorKind::NotFound => Failure::NotFound,
        _ => server.note(format!("cannot be read: {error}")),
    })
}

fn is_recent_miss(path: &Path) -> bool {
    fs::metadata(path).is_ok_and(|metadata| {
        let age = metadata.modified().ok().and_then(|time| time.elapsed().ok());
        metadata.len() == 0 && age.is_some_and(|age| age < MISS_LIFETIME)
    })
}

fn staged_beside(path: &Path) -> Option<NamedTempFile> {
    let folder = path.parent()?;
    fs::create_dir_all(folder).ok()?;
    NamedTempFile::new_in(folder).ok()
}
