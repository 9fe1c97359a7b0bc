//! The labels of a task, which the package `softstep` keeps in a context variable. So they follow
//! every switch and pass to child tasks, and nothing has to run when one task gives way to another.

use softstep_spool::TaskWriter;

use super::objects::Objects;
use super::text::Text;
use crate::read::Fields;

/// Its value is a `bytes` that has each key and value, ended by NUL.
const VARIABLE: &str = "softstep.labels";
/// The user's labels, and those for scopes.
const MAX_BYTES: u64 = 1024;
/// A context with more variables than about this is not searched to its end.
const MAX_SLOTS: u32 = 512;

/// In a context, after the header that every object has.
const VARIABLES: u64 = 8;
const IS_ENTERED: u64 = 24;

impl Objects<'_> {
    /// Whether a context is in use by `Context.run`, as it is while an event loop runs a task.
    pub(super) fn is_entered(&self, context: u64) -> bool {
        self.field(context, IS_ENTERED).is_some_and(|word| word as u32 != 0)
    }

    /// Writes the labels that a `contextvars.Context` has, if any.
    pub fn write_labels(&self, context: u64, out: &mut TaskWriter) {
        let find = || {
            let root = self.field(self.changing_field(context, VARIABLES)?, 0)?;
            let value = self.search_node(root, &mut { MAX_SLOTS })?;
            let length = self.field(value, 0).filter(|&length| length <= MAX_BYTES)?;
            let start = value.checked_add(self.layout().bytes_data)?;
            (self.type_name(value).bytes() == b"bytes").then_some((start, length))
        };
        if let Some((start, length)) = find() {
            out.labels(self.changing.bytes(start, length));
        }
    }

    /// A context's variables are in a hash trie. It is small, and the hash is not known here.
    fn search_node(&self, node: u64, slots_left: &mut u32) -> Option<u64> {
        const ARRAY_SLOTS: u64 = 32;
        // A slot is a key and its value, or no key and another node, or in an array only a node.
        let (count, has_keys) = match self.type_name(node).bytes() {
            b"hamt_bitmap_node" | b"hamt_collision_node" => (self.field(node, 0)? / 2, true),
            b"hamt_array_node" => (ARRAY_SLOTS, false),
            _ => return None,
        };
        // Each level takes a share, which also bounds the depth.
        *slots_left = slots_left.checked_sub(8)?;
        (0..count.min(ARRAY_SLOTS)).find_map(|index| {
            let (key, value) = match has_keys {
                true => (self.field(node, 16 + 16 * index), self.field(node, 24 + 16 * index)?),
                false => (None, self.field(node, 8 * index)?),
            };
            *slots_left = slots_left.checked_sub(1)?;
            let Some(key) = key else { return self.search_node(value, slots_left) };
            let name = Text::read(&self.memory, self.layout(), self.field(key, 0)?)?;
            name.is(&self.memory, VARIABLE).then_some(value)
        })
    }
}
