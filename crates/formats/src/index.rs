//! An id for the tables that writers build.

use softstep_profile::model::Id;

/// A position in a table.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Index(pub u32);

impl Id for Index {
    fn from_index(index: usize) -> Self {
        Self(index.try_into().expect("memory runs out before 2^32 items"))
    }

    fn index(self) -> usize {
        self.0 as usize
    }
}
