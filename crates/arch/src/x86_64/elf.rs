//! The values that ELF files have on this processor.

/// The file header's `e_machine`: `EM_X86_64`.
pub const MACHINE: u16 = 62;

/// The type of a relocation that only adds the load address: `R_X86_64_RELATIVE`.
pub const RELATIVE_RELOCATION: u32 = 8;

/// How the first entry of `.eh_frame` usually goes on after its length: a CIE of version 1 with the
/// augmentation "zR", this processor's alignment factors, and its return address column.
pub const USUAL_FIRST_CIE: &[u8] = b"\0\0\0\0\x01zR\0\x01\x78\x10";

/// The name under which the vDSO exports `clock_gettime`.
pub const VDSO_CLOCK_GETTIME: &str = "__vdso_clock_gettime";
