//! What had to be patched up while loading, and the warnings that say so.

use crate::model::{MAX_INLINE_DEPTH, MAX_STACK_DEPTH, Unit};

#[derive(Default)]
pub struct Repairs {
    pub lost_begin: bool,
    pub dangling_ids: bool,
    pub too_deep: bool,
    pub too_heavy: bool,
    pub unreadable_blocks: usize,
}

impl Repairs {
    pub fn warnings(&self, unit: Unit) -> impl Iterator<Item = String> {
        let limit = match unit {
            Unit::Nanoseconds => "292 years".into(),
            unit => unit.text(i64::MAX.cast_unsigned()),
        };
        let warnings = [
            (
                self.lost_begin,
                "the start of a recording is missing, so its mode and period are guesses".into(),
            ),
            (
                self.unreadable_blocks > 0,
                format!(
                    "the file is damaged, or changed while it was being read: {} block(s) could \
                     not be unpacked, and were skipped",
                    self.unreadable_blocks
                ),
            ),
            (
                self.dangling_ids,
                "some stacks, threads or labels are missing from the file; their time is counted \
                 under [damaged] or an unknown process"
                    .into(),
            ),
            (
                self.too_deep,
                format!(
                    "stacks were cut at the limit of {MAX_STACK_DEPTH} frames, or of \
                     {MAX_INLINE_DEPTH} inlined functions at one address"
                ),
            ),
            (
                self.too_heavy,
                format!(
                    "the samples add up to more than the limit of {limit}; the rest is not counted"
                ),
            ),
        ];
        warnings.into_iter().filter_map(|(is_needed, text)| is_needed.then_some(text))
    }
}
