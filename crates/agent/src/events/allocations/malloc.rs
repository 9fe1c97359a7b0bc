//! Puts wrappers in front of the process's `malloc`, whichever library has it.
//!
//! The agent exports none of these names, so a process that is not asked for its allocations calls
//! its allocator directly.

use softstep_spool::UnseenHeap;

use super::wrappers::*;
use crate::loader::{self, LinkMap, Redirection};

/// The C library's functions. Each is wrapped wherever its first definition is.
static STANDARD: &[(&Pool, &[&str])] = &[
    (&FREE, &["free", "cfree", "__libc_free", "free_sized", "free_aligned_sized"]),
    (&REALLOCATE, &["realloc"]),
    (&ALLOCATE, &["malloc"]),
    (&ALLOCATE_ARRAY, &["calloc"]),
    (&ALLOCATE_INTO, &["posix_memalign"]),
    (&ALLOCATE_PAGES, &["valloc", "pvalloc"]),
    (&ALLOCATE_SECOND, &["memalign", "aligned_alloc"]),
];

/// Other ways into the same heap. Each is wrapped only if the library that has `malloc` has it. Any
/// other `operator new`, such as the C++ library's, calls `malloc` and is counted there.
#[rustfmt::skip]
static EXTENSIONS: &[(&Pool, &[&str])] = &[
    (&FREE, &[
        "_ZdlPv", "_ZdlPvm", "_ZdlPvRKSt9nothrow_t", "_ZdlPvSt11align_val_t", "_ZdlPvmSt11align_val_t",
        "_ZdlPvSt11align_val_tRKSt9nothrow_t",
        "_ZdaPv", "_ZdaPvm", "_ZdaPvRKSt9nothrow_t", "_ZdaPvSt11align_val_t", "_ZdaPvmSt11align_val_t",
        "_ZdaPvSt11align_val_tRKSt9nothrow_t",
        "dallocx", "sdallocx", "tc_free", "tc_cfree", "tc_free_sized", "tc_delete", "tc_deletearray",
        "tc_delete_sized", "tc_deletearray_sized", "mi_free", "mi_free_size", "mi_free_aligned",
    ]),
    (&REALLOCATE, &["rallocx", "tc_realloc", "mi_realloc"]),
    (&RESIZE_IN_PLACE, &["xallocx"]),
    (&ALLOCATE, &[
        "_Znwm", "_ZnwmRKSt9nothrow_t", "_ZnwmSt11align_val_t", "_ZnwmSt11align_val_tRKSt9nothrow_t",
        "_Znam", "_ZnamRKSt9nothrow_t", "_ZnamSt11align_val_t", "_ZnamSt11align_val_tRKSt9nothrow_t",
        "mallocx", "tc_malloc", "tc_malloc_skip_new_handler", "tc_new", "tc_newarray", "tc_new_nothrow",
        "tc_newarray_nothrow", "mi_malloc", "mi_zalloc", "mi_malloc_aligned",
    ]),
    (&ALLOCATE_ARRAY, &["tc_calloc", "mi_calloc"]),
    (&ALLOCATE_INTO, &["tc_posix_memalign"]),
    (&ALLOCATE_PAGES, &["tc_valloc", "tc_pvalloc"]),
    (&ALLOCATE_SECOND, &["tc_memalign"]),
];

fn first_definition(name: &str) -> Option<(&'static LinkMap, usize)> {
    loader::permanent().find_map(|entry| Some((entry, entry.symbol(name)?)))
}

/// Redirects every call of those functions. A block that could be freed unseen would read as a leak, so
/// allocations are wrapped only once all frees are.
pub fn wrap() -> Result<(), UnseenHeap> {
    let (allocator, _) = first_definition("malloc").ok_or(UnseenHeap::Malloc)?;
    // The program calls its own functions directly.
    if ["malloc", "free", "realloc"]
        .map(first_definition)
        .iter()
        .flatten()
        .any(|it| it.0.is_program())
    {
        return Err(UnseenHeap::StaticAllocator);
    }
    let functions = |list: &'static [(&'static Pool, &'static [&'static str])]| {
        list.iter().flat_map(|&(pool, names)| names.iter().map(move |&name| (pool, name)))
    };
    let standard =
        functions(STANDARD).filter_map(|(pool, name)| Some((pool, name, first_definition(name)?)));
    // The C library has no extensions, and most processes have no other allocator.
    let extensions = functions(if allocator.is_libc() { &[] } else { EXTENSIONS })
        .filter_map(|(pool, name)| Some((pool, name, (allocator, allocator.symbol(name)?))));
    let mut redirections = [None; 80];
    for (place, (pool, name, (owner, original))) in
        redirections.iter_mut().zip(standard.chain(extensions))
    {
        let allocates = !core::ptr::eq(pool, &FREE);
        // An allocator's calls of itself would count a block twice. The C library's are another matter:
        // they are those of `strdup`, `fopen` and the like.
        let spares_owner = allocates && !owner.is_libc();
        let replacement = pool.wrap(original).ok_or(UnseenHeap::Malloc)?;
        *place =
            Some((allocates, Redirection { name, owner, original, replacement, spares_owner }));
    }
    [false, true].into_iter().try_for_each(|allocates| {
        let those = redirections.iter().flatten().filter(|it| it.0 == allocates).map(|it| it.1);
        // SAFETY: each wrapper has the shape of its function, and the table has been mapped.
        unsafe { loader::redirect_everywhere(those) }.map_err(|_| UnseenHeap::Malloc)
    })
}
