//! Fetching debug files from debuginfod servers, sharing the cache of elfutils and gdb.

use std::env;
use std::fs::{self, File};
use std::io::{self, Seek};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use tempfile::NamedTempFile;
use ureq::tls::TlsConfig;

use crate::debug_files::hex;
use crate::elf::Elf;

/// How long an empty file in the cache says that no server has this build id, as in elfutils.
const MISS_LIFETIME: Duration = Duration::from_secs(600);

/// Which debuginfod servers to ask, and how patiently.
#[derive(Clone, Debug)]
pub struct Debuginfod {
    /// The servers, in the order to ask them.
    pub urls: Vec<String>,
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
            cache: standard_cache(),
            timeout: seconds("DEBUGINFOD_TIMEOUT").unwrap_or(defaults.timeout),
            max_time: seconds("DEBUGINFOD_MAXTIME").unwrap_or(defaults.max_time),
            max_bytes: number("DEBUGINFOD_MAXSIZE").unwrap_or(defaults.max_bytes),
            ..defaults
        })
    }
}

fn standard_cache() -> Option<PathBuf> {
    let folder = |name| env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
    folder("DEBUGINFOD_CACHE_PATH")
        .or_else(|| {
            Some(folder("HOME")?.join(".debuginfod_client_cache")).filter(|old| old.is_dir())
        })
        .or_else(|| Some(folder("XDG_CACHE_HOME")?.join("debuginfod_client")))
        .or_else(|| {
            Some(folder("HOME").filter(|home| home.is_dir())?.join(".cache/debuginfod_client"))
        })
}

pub(crate) struct Client {
    agent: ureq::Agent,
    servers: Vec<Server>,
    cache: Option<PathBuf>,
    max_bytes: u64,
}

struct Server {
    url: String,
    /// A server that gave no answer is not asked again: each module would cost another timeout.
    unreachable: AtomicBool,
}

enum Failure {
    NotFound,
    Other,
}

impl Client {
    pub fn new(settings: Debuginfod) -> Self {
        #[allow(
            deprecated,
            reason = "ring lacks only post-quantum key exchange, and builds anywhere"
        )]
        let provider = Arc::new(rustls::crypto::ring::default_provider());
        let agent = ureq::Agent::config_builder()
            .tls_config(TlsConfig::builder().unversioned_rustls_crypto_provider(provider).build())
            .user_agent(concat!("softstep/", env!("CARGO_PKG_VERSION")))
            .timeout_resolve(Some(settings.timeout))
            .timeout_connect(Some(settings.timeout))
            .timeout_recv_response(Some(settings.timeout))
            .timeout_recv_body(Some(settings.max_time))
            .timeout_global(Some(settings.max_time))
            .build()
            .into();
        let servers = settings
            .urls
            .into_iter()
            .map(|url| Server { url, unreachable: AtomicBool::new(false) })
            .collect();
        Self { agent, servers, cache: settings.cache, max_bytes: settings.max_bytes }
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
        let mut response = self.agent.get(url).call().map_err(|error| match error {
            ureq::Error::StatusCode(404) => Failure::NotFound,
            ureq::Error::StatusCode(_) => Failure::Other,
            _ => {
                server.unreachable.store(true, Ordering::Relaxed);
                Failure::Other
            }
        })?;
        let mut body = response.body_mut().with_config().limit(self.max_bytes).reader();
        let mut save = || {
            file.set_len(0)?;
            file.rewind()?;
            io::copy(&mut body, &mut file)?;
            file.try_clone()
        };
        save().ok().and_then(Elf::from_file).ok_or(Failure::Other)
    }

    /// The first server that gave no answer.
    pub fn unreachable(&self) -> Option<&str> {
        let server =
            self.servers.iter().find(|server| server.unreachable.load(Ordering::Relaxed))?;
        // A URL may carry a password, and advice is stored in the profile.
        server.url.rsplit('@').next()
    }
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
