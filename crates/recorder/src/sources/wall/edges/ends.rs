//! The other ends of the descriptors that a thread sleeps on.

use softstep_elf::Memory;
use softstep_profile::file::event::ObjectKind;
use softstep_spool::Channel;

use super::roster::Roster;
use crate::events::Object;
use crate::sources::sleep::Descriptors;

/// One of the things that could end a sleep.
pub struct End {
    pub object: Object,
    /// The channels by which it would.
    pub keys: Vec<u64>,
    /// The images that hold its other end.
    pub images: Vec<u64>,
}

pub struct Ends {
    pub list: Vec<End>,
    /// Whether the other end of a connection among them is not known yet.
    pub is_pending: bool,
    /// That of the roster, when they were found.
    pub generation: u64,
}

impl Ends {
    pub fn keys(&self) -> impl Iterator<Item = u64> {
        self.list.iter().flat_map(|end| end.keys.iter().copied())
    }
}

pub fn find(pid: u32, descriptors: Descriptors, memory: &impl Memory, roster: &mut Roster) -> Ends {
    let mut ends = Ends { list: Vec::new(), is_pending: false, generation: roster.generation };
    for (descriptor, action) in descriptors.list(pid, memory) {
        let Some(source) = roster.counterparts.source(pid, descriptor, action) else { continue };
        let others =
            source.ends.iter().filter_map(|&(pid, it)| Some((roster.image_of_pid(pid)?, it)));
        let channels = others.clone().map(|(image, it)| Channel::descriptor(image, it, action));
        let channels = channels.filter(|_| !source.is_pending).chain(source.listener);
        let mut images = Vec::from_iter(others.map(|(image, _)| image));
        images.dedup();
        // Which of the tree's sockets it was says nothing, and each has a name of its own.
        let is_inside = source.object.kind == ObjectKind::Socket;
        let object =
            if is_inside { Object::named(ObjectKind::Socket, None) } else { source.object };
        ends.list.push(End { object, keys: channels.map(Channel::key).collect(), images });
        ends.is_pending |= source.is_pending;
    }
    ends
}
