//! Opening what may be a FIFO or a device, without waiting for ever and without writing to a disk.

use std::fs::{self, File};
use std::io::{self, Read};
use std::os::unix::fs::{FileTypeExt, OpenOptionsExt};
use std::path::Path;
use std::thread;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, poll};
use rustix::fs::{OFlags, fcntl_getfl, fcntl_setfl};

/// The process at a FIFO's other end may have been started at the same moment as this one.
const PATIENCE: Duration = Duration::from_secs(1);
const FLAGS: i32 = libc::O_NONBLOCK | libc::O_NOCTTY;

fn blocking(file: File) -> io::Result<File> {
    fcntl_setfl(&file, fcntl_getfl(&file)? - OFlags::NONBLOCK)?;
    Ok(file)
}

/// Opens something that exists, to add to it.
pub fn open_to_write(path: &Path) -> io::Result<File> {
    let kind = fs::metadata(path)?.file_type();
    if kind.is_block_device() {
        return Err(io::Error::other("it is a block device"));
    }
    let began = Instant::now();
    loop {
        match File::options().append(true).custom_flags(FLAGS).open(path) {
            Err(error) if kind.is_fifo() && error.raw_os_error() == Some(libc::ENXIO) => {}
            opened => return blocking(opened?),
        }
        if began.elapsed() > PATIENCE {
            return Err(io::Error::other(
                "it is a FIFO that nothing reads; start its reader first",
            ));
        }
        thread::sleep(PATIENCE / 100);
    }
}

/// Opens a file or a pipe.
pub fn open_to_read(path: &Path) -> io::Result<File> {
    let kind = fs::metadata(path)?.file_type();
    if kind.is_char_device() || kind.is_block_device() {
        return Err(io::Error::other("it is a device, not a file"));
    }
    let file = File::options().read(true).custom_flags(FLAGS).open(path)?;
    if kind.is_fifo() {
        // With no writer a read would end at once. With a slow one it goes on waiting after this.
        let _ = poll(&mut [PollFd::new(&file, PollFlags::IN)], PATIENCE.try_into().ok().as_ref());
    }
    blocking(file)
}

/// All of a file or a pipe.
pub fn read(path: &Path) -> io::Result<Vec<u8>> {
    read_to_end(open_to_read(path)?)
}

/// All that is left in what [`open_to_read`] has opened.
pub fn read_to_end(mut file: File) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    file.read_to_end(&mut bytes)?;
    if bytes.is_empty() && file.metadata()?.file_type().is_fifo() {
        return Err(io::Error::other(
            "it is a pipe to which nothing was written; start its writer first",
        ));
    }
    Ok(bytes)
}
