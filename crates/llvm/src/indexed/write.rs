use std::cmp::Reverse;

use super::summary::summary;
use super::{MAGIC, NEWEST_VERSION, VERSION};
use crate::Counts;
use crate::counts::{Function, Identity, Site, name_hash};
use crate::version::Kind;

/// In a function's hash, marks counts that were taken after inlining. `llvm-profdata` goes by it
/// even in a front end's hashes, where it means nothing, and so must we to get the same code.
const CONTEXT_SENSITIVE_HASH: u64 = 1 << 60;
/// Where the header has the offsets of the table and, in the newest version, of two lists.
const TABLE_OFFSET_AT: usize = 32;
const BUILD_IDS_OFFSET_AT: usize = 48;
const VTABLES_OFFSET_AT: usize = 64;

/// The bytes of a file that `-fprofile-use` takes.
pub fn write(counts: &Counts) -> Vec<u8> {
    let mut out = Vec::new();
    let flags = counts.kind.map_or(0, Kind::flags);
    let is_newest = counts.has_short_hashes;
    let (version, fields) = if is_newest { (NEWEST_VERSION, 7) } else { (VERSION, 3) };
    put(&mut out, [MAGIC, u64::from(version) | flags]);
    put(&mut out, vec![0; fields]);
    let has_contexts = counts.kind.is_some_and(Kind::is_context_sensitive);
    let summary_of = |in_context: bool| {
        let functions = counts
            .iter()
            .filter(|(identity, _)| (identity.hash & CONTEXT_SENSITIVE_HASH != 0) == in_context);
        summary(functions.map(|(_, function)| function))
    };
    put(&mut out, summary_of(false));
    if has_contexts {
        put(&mut out, summary_of(true));
    }

    let functions: Vec<_> = counts.iter().collect();
    let names = functions.chunk_by(|(one, _), (other, _)| one.name == other.name);
    let mut names: Vec<_> = names.map(|bodies| (name_hash(&bodies[0].0.name), bodies)).collect();
    let mut offsets = vec![0; (names.len() * 4 / 3 + 1).next_power_of_two()];
    let mask = offsets.len() - 1;
    let bucket_of = |hash: u64| hash as usize & mask;
    names.sort_by_key(|&(hash, _)| bucket_of(hash));
    for bucket in names.chunk_by(|one, other| bucket_of(one.0) == bucket_of(other.0)) {
        offsets[bucket_of(bucket[0].0)] = out.len() as u64;
        out.extend((bucket.len() as u16).to_le_bytes());
        for &(hash, bodies) in bucket {
            let (name, data) = (&bodies[0].0.name, bodies_to_bytes(bodies, is_newest));
            put(&mut out, [hash, name.len() as u64, data.len() as u64]);
            out.extend(name);
            out.extend(data);
        }
    }

    align(&mut out);
    point_here(&mut out, TABLE_OFFSET_AT);
    put(&mut out, [offsets.len() as u64, names.len() as u64]);
    put(&mut out, offsets);
    for empty_list in [BUILD_IDS_OFFSET_AT, VTABLES_OFFSET_AT].into_iter().filter(|_| is_newest) {
        point_here(&mut out, empty_list);
        put(&mut out, [0]);
    }
    out
}

fn point_here(out: &mut [u8], field: usize) {
    let here = out.len() as u64;
    out[field..][..8].copy_from_slice(&here.to_le_bytes());
}

fn bodies_to_bytes(bodies: &[(&Identity, &Function)], has_bitmaps: bool) -> Vec<u8> {
    let mut out = Vec::new();
    for (identity, function) in bodies {
        put(&mut out, [identity.hash, function.counters.len() as u64]);
        put(&mut out, function.counters.iter().copied());
        put(&mut out, has_bitmaps.then_some(0));

        let kinds = (0..).zip(&function.sites).filter(|(_, sites)| !sites.is_empty());
        let mut block = Vec::new();
        for (kind, sites) in kinds.clone() {
            let sites: Vec<_> = sites.iter().map(commonest).collect();
            put(&mut block, [pair(kind, sites.len())]);
            block.extend(sites.iter().map(|values| values.len() as u8));
            align(&mut block);
            put(&mut block, sites.into_iter().flatten().flatten());
        }
        put(&mut out, [pair(8 + block.len(), kinds.count())]);
        out.extend(block);
    }
    out
}

/// Values and their counts, as many as the format has room for.
fn commonest(site: &Site) -> Vec<[u64; 2]> {
    let mut values = site.0.clone();
    values.sort_by_key(|&[_, count]| Reverse(count));
    values.truncate(u8::MAX.into());
    values
}

/// Two 32-bit fields as one word.
fn pair(first: usize, second: usize) -> u64 {
    first as u64 | (second as u64) << 32
}

fn put(out: &mut Vec<u8>, words: impl IntoIterator<Item = u64>) {
    out.extend(words.into_iter().flat_map(u64::to_le_bytes));
}

fn align(out: &mut Vec<u8>) {
    out.resize(out.len().next_multiple_of(8), 0);
}
