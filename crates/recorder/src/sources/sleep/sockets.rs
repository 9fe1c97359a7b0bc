//! What a socket is connected to, from the kernel's `sock_diag`. That needs no privilege, and knows
//! the sockets of the recorder's own network namespace.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::os::fd::OwnedFd;

use rustc_hash::FxHashMap;
use rustix::net::{self, AddressFamily, RecvFlags, SendFlags, SocketFlags, SocketType, netlink};

const BY_FAMILY: u16 = 20;
const HEADER_BYTES: usize = 16;
const LISTENING: u8 = 10;
const TIME_WAIT: u8 = 6;
const UNIX_NAME: u16 = 0;
const UNIX_PEER: u16 = 2;
const UNIX_SHOW_NAME_AND_PEER: u32 = 1 | 4;
/// Past this many, the Unix sockets are forgotten and asked about again.
const MAX_REMEMBERED: usize = 1 << 12;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Socket {
    Listening {
        name: String,
        /// The bytes by which a call of `connect` names it.
        key: Vec<u8>,
    },
    Connected {
        peer_name: Option<String>,
        /// The inode of the other end, if that is on this machine and has been accepted.
        peer: Option<u64>,
        /// The inode of the socket on this machine that it has connected to.
        listener: Option<u64>,
    },
}

#[derive(Clone, Copy)]
struct Internet {
    local: SocketAddr,
    remote: SocketAddr,
    is_listening: bool,
}

/// The sockets of one protocol, as they were at one time.
#[derive(Default)]
struct Table {
    by_inode: FxHashMap<u64, Internet>,
    by_addresses: FxHashMap<(SocketAddr, SocketAddr), u64>,
    listeners: FxHashMap<u16, u64>,
}

#[derive(Default)]
pub struct Sockets {
    kernel: Option<OwnedFd>,
    unix: FxHashMap<u64, Socket>,
    tcp: Table,
    udp: Table,
}

impl Sockets {
    /// `link` is a descriptor's link in `/proc`, which leads to this inode.
    pub fn find(&mut self, link: &str, inode: u64) -> Option<Socket> {
        let known = || self.tcp.describe(inode).or_else(|| self.udp.describe(inode));
        let is_settled = |socket: &Socket| {
            !matches!(socket, Socket::Connected { peer: None, listener: Some(_), .. })
        };
        if let Some(socket) = self.unix.get(&inode).cloned().or_else(known).filter(is_settled) {
            return Some(socket);
        }
        let mut protocol = [0; 32];
        rustix::fs::getxattr(link, "system.sockprotoname", &mut protocol[..]).ok()?;
        let families = match &protocol[3..5] {
            b"v6" => [libc::AF_INET6, libc::AF_INET],
            _ => [libc::AF_INET, libc::AF_INET6],
        };
        match &protocol[..3] {
            b"UNI" => self.find_unix(inode),
            b"TCP" => {
                self.tcp = self.read_table(libc::IPPROTO_TCP, families, inode);
                self.tcp.describe(inode)
            }
            b"UDP" => {
                self.udp = self.read_table(libc::IPPROTO_UDP, families, inode);
                self.udp.describe(inode)
            }
            _ => None,
        }
    }

    fn find_unix(&mut self, inode: u64) -> Option<Socket> {
        let (is_listening, name, peer) = self.ask_unix(inode)?;
        let text = |name: &[u8]| String::from_utf8_lossy(name).replace('\0', "@");
        let socket = match (is_listening, name) {
            (true, Some(key)) => Socket::Listening { name: text(&key), key },
            (_, name) => {
                let name = name.or_else(|| self.ask_unix(peer?)?.1);
                Socket::Connected { peer_name: name.as_deref().map(text), peer, listener: None }
            }
        };
        if self.unix.len() >= MAX_REMEMBERED {
            self.unix.clear();
        }
        if is_listening || peer.is_some() {
            self.unix.insert(inode, socket.clone());
        }
        Some(socket)
    }

    /// Whether it listens, its own name, and its peer's inode.
    fn ask_unix(&mut self, inode: u64) -> Option<(bool, Option<Vec<u8>>, Option<u64>)> {
        let words = [u32::MAX, inode.try_into().ok()?, UNIX_SHOW_NAME_AND_PEER, u32::MAX, u32::MAX];
        let request =
            [&[libc::AF_UNIX as u8, 0, 0, 0], words.map(u32::to_ne_bytes).as_flattened()].concat();
        let mut found = None;
        self.ask(&request, 0, |reply| {
            let Some((head, mut rest)) = reply.split_first_chunk::<16>() else { return };
            let (mut name, mut peer) = (None, None);
            while let Some(&[a, b, c, d]) = rest.first_chunk()
                && let length = usize::from(u16::from_ne_bytes([a, b]))
                && let Some(value) = rest.get(4..length)
            {
                match u16::from_ne_bytes([c, d]) {
                    // A path is ended by a NUL, and an abstract name begins with one.
                    UNIX_NAME if value.first() == Some(&0) => name = Some(value.to_vec()),
                    UNIX_NAME => name = value.split(|&byte| byte == 0).next().map(<[u8]>::to_vec),
                    UNIX_PEER => peer = word_at(value, 0).filter(|&it| it != 0).map(u64::from),
                    _ => {}
                }
                rest = rest.get(length.next_multiple_of(4)..).unwrap_or_default();
            }
            found = Some((head[2] == LISTENING, name, peer));
        });
        found
    }

    /// The kernel cannot be asked for one by its inode, and for each family it goes through all of its
    /// table. So the second is read only if the socket's other end may be in it.
    fn read_table(&mut self, protocol: i32, families: [i32; 2], inode: u64) -> Table {
        let mut table = Table::default();
        for family in families {
            let mut request = [0; 56];
            request[..2].copy_from_slice(&[family as u8, protocol as u8]);
            request[4..8].copy_from_slice(&(!(1u32 << TIME_WAIT)).to_ne_bytes());
            self.ask(&request, libc::NLM_F_DUMP, |reply| _ = table.add(reply));
            if !matches!(
                table.describe(inode),
                Some(Socket::Connected { peer: None, listener: None, .. })
            ) {
                break;
            }
        }
        table
    }

    fn ask(&mut self, request: &[u8], flags: i32, mut visit: impl FnMut(&[u8])) {
        let open = || {
            net::socket_with(
                AddressFamily::NETLINK,
                SocketType::RAW,
                SocketFlags::CLOEXEC,
                Some(netlink::SOCK_DIAG),
            )
        };
        // After a failure it is not used again, since part of an answer may be left in it.
        let Some(kernel) = self.kernel.take().or_else(|| open().ok()) else { return };
        let (length, all_flags) =
            ((HEADER_BYTES + request.len()) as u32, (libc::NLM_F_REQUEST | flags) as u16);
        let message = [
            &length.to_ne_bytes()[..],
            &BY_FAMILY.to_ne_bytes(),
            &all_flags.to_ne_bytes(),
            &[0; 8],
            request,
        ];
        if net::send(&kernel, &message.concat(), SendFlags::empty()).is_err() {
            return;
        }
        let mut buffer = [0; 16 << 10];
        // The kernel makes each part of its answer within the call that asks for it.
        while let Ok((length, _)) = net::recv(&kernel, &mut buffer[..], RecvFlags::DONTWAIT) {
            let mut rest = &buffer[..length];
            while let Some(length) = word_at(rest, 0).map(|length| length as usize)
                && let Some(body) = rest.get(HEADER_BYTES..length)
            {
                let is_answer = rest[4..6] == BY_FAMILY.to_ne_bytes();
                if is_answer {
                    visit(body);
                }
                if !is_answer || flags == 0 {
                    self.kernel = Some(kernel);
                    return;
                }
                rest = rest.get(length.next_multiple_of(4)..).unwrap_or_default();
            }
        }
    }
}

fn word_at(bytes: &[u8], offset: usize) -> Option<u32> {
    bytes.get(offset..)?.first_chunk().copied().map(u32::from_ne_bytes)
}

impl Table {
    /// Takes in one `inet_diag_msg`.
    fn add(&mut self, reply: &[u8]) -> Option<()> {
        let inode = u64::from(word_at(reply, 68)?);
        let address = |port_at: usize, at: usize| {
            let ip = match i32::from(reply[0]) {
                libc::AF_INET => IpAddr::from(Ipv4Addr::from(*reply[at..].first_chunk::<4>()?)),
                _ => Ipv6Addr::from(*reply[at..].first_chunk::<16>()?).to_canonical(),
            };
            Some(SocketAddr::new(ip, u16::from_be_bytes(*reply[port_at..].first_chunk()?)))
        };
        let socket = Internet {
            local: address(4, 8)?,
            remote: address(6, 24)?,
            is_listening: reply[1] == LISTENING,
        };
        self.by_inode.insert(inode, socket);
        match socket.is_listening {
            true => self.listeners.insert(socket.local.port(), inode),
            false => self.by_addresses.insert((socket.local, socket.remote), inode),
        };
        Some(())
    }

    fn describe(&self, inode: u64) -> Option<Socket> {
        let Internet { local, remote, is_listening } = *self.by_inode.get(&inode)?;
        if is_listening {
            return Some(Socket::Listening {
                name: local.to_string(),
                key: local.port().to_be_bytes().into(),
            });
        }
        // A client's own port says nothing, and differs for each connection.
        let peer_name = match self.listeners.contains_key(&local.port()) {
            true => Some(format!("{}, a client of port {}", remote.ip(), local.port())),
            false => (remote.port() != 0).then(|| remote.to_string()),
        };
        let peer = self.by_addresses.get(&(remote, local)).copied();
        let is_near = peer.is_some() || remote.ip().is_loopback();
        let listener = self.listeners.get(&remote.port()).copied().filter(|_| is_near);
        Some(Socket::Connected { peer_name, peer: peer.filter(|&inode| inode != 0), listener })
    }
}
