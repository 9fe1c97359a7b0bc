//! Receives a descriptor from a recorder.
//!
//! Only an agent that a JVM has just been told to load does this. The JVM was told so through a socket
//! too, so these calls go through libc, and their descriptors lie for a moment in the program's table.

use core::ffi::{CStr, c_int};

use super::file::Descriptor;
use super::{Errno, Result, errno};

/// A recorder sends at once, unless it has been stopped.
const PATIENCE: libc::timeval = libc::timeval { tv_sec: 2, tv_usec: 0 };

/// libc's functions.
pub struct Sockets {
    pub socket: unsafe extern "C" fn(c_int, c_int, c_int) -> c_int,
    pub set_option: unsafe extern "C" fn(c_int, c_int, c_int, *const libc::timeval, u32) -> c_int,
    pub connect: unsafe extern "C" fn(c_int, *const libc::sockaddr_un, u32) -> c_int,
    pub receive: unsafe extern "C" fn(c_int, *mut libc::msghdr, c_int) -> isize,
}

/// A control message with room for one descriptor.
#[repr(C)]
struct Rights {
    header: libc::cmsghdr,
    descriptor: c_int,
}

fn check(result: isize) -> Result<usize> {
    usize::try_from(result).map_err(|_| Errno(errno()))
}

impl Sockets {
    /// Connects to the socket at a path, and takes one descriptor and one word from it.
    pub fn receive_from(&self, path: &CStr) -> Result<(Descriptor, u64)> {
        // SAFETY: zeroes are valid for these structures. Each call gets the true lengths of what it
        // reads and fills, and the descriptors are new.
        unsafe {
            let mut address: libc::sockaddr_un = core::mem::zeroed();
            address.sun_family = libc::AF_UNIX as _;
            let bytes = path.to_bytes_with_nul();
            let place = address.sun_path.get_mut(..bytes.len()).ok_or(Errno(libc::ENAMETOOLONG))?;
            place.iter_mut().zip(bytes).for_each(|(place, &byte)| *place = byte as _);

            let kind = libc::SOCK_STREAM | libc::SOCK_CLOEXEC;
            let socket = Descriptor::own(check((self.socket)(libc::AF_UNIX, kind, 0) as isize)?);
            let (number, time_bytes) = (socket.number(), size_of_val(&PATIENCE) as u32);
            check((self.set_option)(
                number,
                libc::SOL_SOCKET,
                libc::SO_RCVTIMEO,
                &PATIENCE,
                time_bytes,
            ) as isize)?;
            check((self.connect)(number, &address, size_of_val(&address) as u32) as isize)?;

            let (mut word, mut rights) = (0u64, core::mem::zeroed::<Rights>());
            let mut part =
                libc::iovec { iov_base: (&raw mut word).cast(), iov_len: size_of_val(&word) };
            let mut message: libc::msghdr = core::mem::zeroed();
            (message.msg_iov, message.msg_iovlen) = (&raw mut part, 1);
            message.msg_control = (&raw mut rights).cast();
            message.msg_controllen = (size_of::<libc::cmsghdr>() + size_of::<c_int>()) as _;
            let length = check((self.receive)(number, &raw mut message, libc::MSG_CMSG_CLOEXEC))?;
            let has_one =
                message.msg_controllen != 0 && rights.header.cmsg_type == libc::SCM_RIGHTS;
            let file = has_one.then(|| Descriptor::own(rights.descriptor as usize));
            file.filter(|_| length == size_of_val(&word))
                .map(|it| (it, word))
                .ok_or(Errno(libc::EPROTO))
        }
    }
}
