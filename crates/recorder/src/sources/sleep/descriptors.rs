//! What a descriptor leads to, and who is at its other end.

use std::path::Path;

use rustix::fs::{AtFlags, CWD, FileType, StatxFlags};
use softstep_profile::file::event::ObjectKind;
use softstep_spool::{Action, Channel};

use super::holders::{Holders, link_path};
use super::sockets::{Socket, Sockets};
use crate::events::Object;

/// One of the things that could end a wait on descriptors.
pub struct Source {
    pub object: Object,
    /// The process id and descriptor of each other end that is known.
    pub ends: Vec<(u32, u32)>,
    /// For a listening socket, how clients come to it.
    pub listener: Option<Channel>,
    /// Whether the other end is not known yet. `ends` then has those that listen for it, if any.
    pub is_pending: bool,
}

impl Source {
    fn new(kind: ObjectKind, name: Option<String>, ends: Vec<(u32, u32)>) -> Self {
        Self { object: Object::named(kind, name), ends, listener: None, is_pending: false }
    }
}

/// Finds the other ends among the processes that it has been given.
#[derive(Default)]
pub struct Counterparts {
    holders: Holders,
    sockets: Sockets,
}

impl Counterparts {
    pub fn add_process(&mut self, pid: u32) {
        self.holders.add_process(pid);
    }

    pub fn remove_process(&mut self, pid: u32) {
        self.holders.remove_process(pid);
    }

    /// `action` is what the other end must do. `None` if the descriptor has been closed.
    pub fn source(&mut self, pid: u32, descriptor: u32, action: Action) -> Option<Source> {
        let link = link_path(pid, descriptor);
        let target = std::fs::read_link(&link).ok()?;
        let text = target.to_string_lossy().into_owned();
        let mut other_ends = || {
            let mut ends = self.holders.find(&target, action);
            ends.retain(|&end| end != (pid, descriptor) || action != Action::Close);
            ends
        };
        let (kind, name, ends) = match text.split_once(":[") {
            _ if action == Action::Close => (ObjectKind::FileLock, Some(text), other_ends()),
            Some(("pipe", _)) => (ObjectKind::Pipe, None, other_ends()),
            Some(("socket", inode)) => {
                return Some(self.socket(&link, inode.strip_suffix(']')?.parse().ok()?));
            }
            // All of a kind have one inode, so only the descriptor itself is known to be this one.
            Some(("anon_inode", "eventfd]")) => (ObjectKind::Events, None, vec![(pid, descriptor)]),
            Some(("anon_inode", "timerfd]")) => (ObjectKind::Timer, None, Vec::new()),
            Some(("anon_inode", "signalfd]")) => (ObjectKind::Signal, None, Vec::new()),
            Some(("anon_inode", "pidfd]") | ("pidfd", _)) => (ObjectKind::Child, None, Vec::new()),
            _ if !target.is_absolute() => (ObjectKind::Events, None, Vec::new()),
            _ if is_fifo(&link) => (ObjectKind::Pipe, Some(text), other_ends()),
            _ => (ObjectKind::File, Some(text), Vec::new()),
        };
        Some(Source::new(kind, name, ends))
    }

    fn socket(&mut self, link: &str, inode: u64) -> Source {
        match self.sockets.find(link, inode) {
            // It has been closed, or is in another network namespace. Its other end may be anywhere.
            None => {
                Source { is_pending: true, ..Source::new(ObjectKind::Socket, None, Vec::new()) }
            }
            Some(Socket::Listening { name, key }) => Source {
                listener: Some(Channel::listener(key)),
                ..Source::new(ObjectKind::Connection, Some(name), Vec::new())
            },
            Some(Socket::Connected { peer_name, peer, listener }) => {
                let mut holders = |inode| {
                    self.holders.find(Path::new(&format!("socket:[{inode}]")), Action::Close)
                };
                let accepted = peer.map(&mut holders).filter(|ends| !ends.is_empty());
                let listening = listener
                    .filter(|_| accepted.is_none())
                    .map(holders)
                    .filter(|ends| !ends.is_empty());
                // A Unix socket has neither a peer nor a name until it has been accepted.
                let is_pending = listening.is_some() || peer.is_none() && peer_name.is_none();
                let ends = accepted.or(listening).unwrap_or_default();
                let kind = if ends.is_empty() && !is_pending {
                    ObjectKind::Peer
                } else {
                    ObjectKind::Socket
                };
                Source { is_pending, ..Source::new(kind, peer_name, ends) }
            }
        }
    }
}

/// It asks no file server, which may be the very thing that the thread waits for.
fn is_fifo(link: &str) -> bool {
    let status = rustix::fs::statx(CWD, link, AtFlags::STATX_DONT_SYNC, StatxFlags::TYPE);
    status.is_ok_and(|it| FileType::from_raw_mode(it.stx_mode.into()) == FileType::Fifo)
}
