//! `softstep library`, and the recorder that those libraries start.

use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::Context;
use softstep_embed::Library;
use softstep_recorder::Server;

#[derive(clap::Args)]
pub struct Args {
    /// Which library
    #[arg(value_enum, ignore_case = true)]
    name: Name,
    /// Write it into this folder, which outlasts the temporary one that is used otherwise
    #[arg(long, value_name = "DIR")]
    into: Option<PathBuf>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Name {
    /// libasyncProfiler.so, for a JVM's -agentpath
    AsyncProfiler,
    /// libprofiler.so.0, to preload or to link in place of gperftools'
    Gperftools,
    /// libsoftstep.so, with softstep.h beside it
    C,
    /// A folder for `ruby -I`, with stackprof's interface and Rack middleware
    Stackprof,
    /// A folder for PYTHONPATH, with the package softstep
    Python,
    /// A folder for PYTHONPATH, with a package to import in place of vmprof
    Vmprof,
}

pub fn run(args: &Args) -> anyhow::Result<()> {
    let library = match args.name {
        Name::AsyncProfiler => Library::AsyncProfiler,
        Name::Gperftools => Library::Gperftools,
        Name::Stackprof => Library::Stackprof,
        Name::C => Library::C,
        Name::Python => Library::Python,
        Name::Vmprof => Library::Vmprof,
    };
    let path = library
        .install(Path::new("/proc/self/exe"), args.into.as_deref())
        .context("cannot write the library")?;
    Ok(io::stdout().write_all(&[path.as_os_str().as_bytes(), b"\n"].concat())?)
}

/// The agent that started this process reads the spool's path from it, in one piece.
pub fn serve() -> anyhow::Result<()> {
    let server = Server::new().context("cannot make a spool")?;
    let mut out = io::stdout();
    let told = out.write_all(server.spool_path().as_os_str().as_bytes()).and_then(|()| out.flush());
    told.inspect_err(|_| server.unlink())?;
    server.detach();
    server.serve();
    Ok(())
}
