use super::{MAGIC, NEWEST_VERSION, VERSION};
use crate::bytes::{Bytes, words};
use crate::counts::{Function, Identity, Site, VALUE_KINDS};
use crate::version::Kind;
use crate::{Counts, Error};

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
    let mut reader = Reader { version, counts: Counts::default(), beyond: None };
    reader.counts.admit(kind)?;
    reader.counts.has_short_hashes = kind.is_front_end() && version == NEWEST_VERSION;
    let is_whole = reader.body(file, bytes, kind).is_some() && reader.counts.clashes() == 0;
    match reader.beyond {
        Some(what) => Err(Error::Richer(what)),
        None if is_whole => Ok(reader.counts),
        None => Err(Error::Damaged("table of functions")),
    }
}

struct Reader {
    version: u32,
    counts: Counts,
    /// Something that was met and that [`Counts`] has no room for.
    beyond: Option<&'static str>,
}

impl Reader {
    fn body(&mut self, file: &[u8], mut bytes: Bytes, kind: Kind) -> Option<()> {
        bytes.take(16)?;
        let mut table = Bytes(file.get(usize::try_from(bytes.u64()?).ok()?..)?);
        let (buckets, mut names_left) = (table.u64()?, table.u64()?);
        table.take(buckets.checked_mul(8)?)?;
        // Each of these versions added an offset to the header.
        let added = [8, 9, 10, 12].into_iter().filter(|&since| self.version >= since).count();
        bytes.take(added as u64 * 8)?;
        for _ in 0..=u8::from(kind.is_context_sensitive()) {
            let (fields, cutoffs) = (bytes.u64()?, bytes.u64()?);
            bytes.take(cutoffs.checked_mul(3)?.checked_add(fields)?.checked_mul(8)?)?;
        }
        while names_left > 0 {
            for _ in 0..bytes.u16()? {
                names_left = names_left.checked_sub(1)?;
                let (_hash, name_length, data_length) = (bytes.u64()?, bytes.u64()?, bytes.u64()?);
                let (name, mut data) = (bytes.take(name_length)?, Bytes(bytes.take(data_length)?));
                while !data.0.is_empty() {
                    let identity = Identity { name: name.to_vec(), hash: data.u64()? };
                    let function = self.function(&mut data)?;
                    let index = self.counts.place(identity, function.shape())?;
                    self.counts.functions[index] = function;
                }
            }
        }
        Some(())
    }

    fn function(&mut self, data: &mut Bytes) -> Option<Function> {
        let length = data.u64()?.checked_mul(8)?;
        let counters = words(data.take(length)?).collect();
        let mut function = Function { counters, ..Function::default() };
        if self.version >= 11 && data.u64()? != 0 {
            self.beyond = Some("MC/DC coverage");
            return None;
        }
        let (size, kinds) = (data.u32()?, data.u32()?);
        let mut block = Bytes(data.take(size.checked_sub(8)?.into())?);
        for _ in 0..kinds {
            let (kind, site_count) = (block.u32()? as usize, u64::from(block.u32()?));
            if kind >= VALUE_KINDS {
                self.beyond = Some("the types behind virtual calls");
                return None;
            }
            let lengths = &block.take(site_count.next_multiple_of(8))?[..site_count as usize];
            let sites = lengths.iter().map(|&length| {
                let mut site = Site::default();
                for _ in 0..length {
                    site.add(block.u64()?, block.u64()?);
                }
                Some(site)
            });
            function.sites[kind] = sites.collect::<Option<_>>()?;
        }
        Some(function)
    }
}
