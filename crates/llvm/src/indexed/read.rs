use super::{MAGIC, NEWEST_VERSION, VERSION};
use crate::bytes::{Bytes, words};
use crate::counts::{Function, Identity, Site, VALUE_KINDS};
use crate::version::Kind;
use crate::{Counts, Error};

const BAD_TABLE: Error = Error::Damaged("table of functions");

/// Reads a file from [`super::write`] or from `llvm-profdata merge`.
pub fn read(file: &[u8]) -> Result<Counts, Error> {
    let mut bytes = Bytes(file);
    let (Some(MAGIC), Some(word)) = (bytes.u64(), bytes.u64()) else {
        return Err(Error::NotIndexed);
    };
    let (version, kind) = Kind::split(word).map_err(Error::Richer)?;
    if !(VERSION..=NEWEST_VERSION).contains(&version) {
        return Err(Error::Richer("a version of the format outside 7 to 13"));
    }
    let mut counts = Counts::default();
    counts.admit(kind)?;
    counts.has_short_hashes = kind.is_front_end() && version == NEWEST_VERSION;
    let (mut names_left, mut bytes) =
        start_of_table(file, bytes, version, kind).ok_or(Error::Damaged("header"))?;
    while names_left > 0 {
        for _ in 0..bytes.u16().ok_or(BAD_TABLE)? {
            names_left = names_left.checked_sub(1).ok_or(BAD_TABLE)?;
            let (name, mut data) = entry(&mut bytes).ok_or(BAD_TABLE)?;
            while !data.0.is_empty() {
                let identity = Identity { name: name.to_vec(), hash: data.u64().ok_or(BAD_TABLE)? };
                let function = function(&mut data, version)?;
                let index = counts.place(identity, function.shape()).ok_or(BAD_TABLE)?;
                counts.functions[index] = function;
            }
        }
    }
    if counts.clashes() == 0 { Ok(counts) } else { Err(BAD_TABLE) }
}

/// How many names the table has, and its entries. `bytes` follow the version word.
fn start_of_table<'a>(
    file: &[u8],
    mut bytes: Bytes<'a>,
    version: u32,
    kind: Kind,
) -> Option<(u64, Bytes<'a>)> {
    bytes.take(16)?;
    let mut table = Bytes(file.get(usize::try_from(bytes.u64()?).ok()?..)?);
    let (buckets, names) = (table.u64()?, table.u64()?);
    table.take(buckets.checked_mul(8)?)?;
    // Each of these versions added an offset to the header.
    let added = [8, 9, 10, 12].into_iter().filter(|&since| version >= since).count();
    bytes.take(added as u64 * 8)?;
    for _ in 0..=u8::from(kind.is_context_sensitive()) {
        let (fields, cutoffs) = (bytes.u64()?, bytes.u64()?);
        bytes.take(cutoffs.checked_mul(3)?.checked_add(fields)?.checked_mul(8)?)?;
    }
    Some((names, bytes))
}

/// A name, and the data of the functions that have it.
fn entry<'a>(bytes: &mut Bytes<'a>) -> Option<(&'a [u8], Bytes<'a>)> {
    let (_hash, name_length, data_length) = (bytes.u64()?, bytes.u64()?, bytes.u64()?);
    Some((bytes.take(name_length)?, Bytes(bytes.take(data_length)?)))
}

fn function(data: &mut Bytes, version: u32) -> Result<Function, Error> {
    let counters =
        data.u64().and_then(|count| data.take(count.checked_mul(8)?)).ok_or(BAD_TABLE)?;
    let mut function = Function { counters: words(counters).collect(), ..Function::default() };
    if version >= 11 && data.u64().ok_or(BAD_TABLE)? != 0 {
        return Err(Error::Richer("MC/DC coverage"));
    }
    const BAD_VALUES: Error = Error::Damaged("value profiles");
    let (size, kinds) = data.u32().zip(data.u32()).ok_or(BAD_VALUES)?;
    let block = size.checked_sub(8).and_then(|size| data.take(size.into()));
    let mut block = Bytes(block.ok_or(BAD_VALUES)?);
    for _ in 0..kinds {
        let (kind, site_count) = block.u32().zip(block.u32()).ok_or(BAD_VALUES)?;
        if kind as usize >= VALUE_KINDS {
            return Err(Error::Richer("the types behind virtual calls"));
        }
        function.sites[kind as usize] = sites(&mut block, site_count.into()).ok_or(BAD_VALUES)?;
    }
    Ok(function)
}

fn sites(block: &mut Bytes, count: u64) -> Option<Vec<Site>> {
    let lengths = &block.take(count.next_multiple_of(8))?[..count as usize];
    let sites = lengths.iter().map(|&length| {
        let mut site = Site::default();
        for _ in 0..length {
            site.add(block.u64()?, block.u64()?);
        }
        Some(site)
    });
    sites.collect()
}
