//! What each processor's decoder tells of an instruction.

pub(crate) struct Decoded {
    pub address: u64,
    pub text: String,
    pub branch: Option<Branch>,
}

/// Where a jump or a call goes, if the instruction says.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Branch {
    To(u64),
    /// Through the pointer at this address, such as one in the global offset table.
    Through(u64),
}
