//! Methods' names and lines. A class can be unloaded and another put at the same address, so a
//! method is known by the symbols that name it.

use softstep_spool::{Frame, Tier};
use softstep_unwind::Memory;

use super::code_cache::Blob;
use super::layout::Field;
use super::machine::Machine;
use super::numbers::Numbers;
use crate::definition::Definition;
use crate::memo::mix;
use crate::read::Fields;

const HAS_LINE_TABLE: u64 = 1;
const LINE_BITS: u32 = 16;
/// Each part of a name is cut at this length, or at the character before.
const PART_BYTES: u64 = 400;
const MAX_LINE_TABLE_BYTES: u64 = 1 << 18;

type Text = Definition<{ 8 * PART_BYTES as usize }>;

impl<M: Memory> Machine<'_, M> {
    pub(super) fn has_new_numbers(&self) -> bool {
        self.layout.version(self.memory) >= Some(20)
    }

    /// The address of a method's bytecode, and its length.
    pub(super) fn bytecode(&self, method: u64) -> Option<(u64, u64)> {
        let body =
            self.get(method, Field::MethodBody).filter(|body| (method | body).is_multiple_of(8))?;
        Some((
            body.checked_add(self.layout.place(Field::BodySize)?)?,
            self.get(body, Field::BodyCodeSize)?,
        ))
    }

    /// Whether the bytecode before this one is `monitorenter`. That byte could be an operand, so it
    /// must follow the store or the load of the object, with which compilers lead up to it.
    pub(super) fn follows_monitor_entry(&self, method: u64, index: u64) -> bool {
        const MONITOR_ENTER: u8 = 0xc2;
        let before = |distance: u64| {
            self.memory.u8_at(self.bytecode(method)?.0, index.checked_sub(distance)?)
        };
        before(1) == Some(MONITOR_ENTER)
            && matches!(
                [before(3), before(2)],
                [_, Some(0x2a..=0x2d | 0x4b..=0x4e)] | [Some(0x19 | 0x3a), _]
            )
    }

    /// A frame from a position that is worked out only if it has been forgotten.
    pub(super) fn remembered(
        &self,
        key: u64,
        tier: Tier,
        position: impl FnOnce() -> Option<u64>,
    ) -> Option<Frame> {
        let sites = &self.names.memos.sites;
        let position =
            sites.get(key).or_else(|| position().inspect(|&found| sites.put(key, found)))?;
        Some(Frame::Runtime {
            function: position >> LINE_BITS,
            line: (position as u16).into(),
            tier: Some(tier),
        })
    }

    /// The symbols of a method's class, name and signature, its pool, and a hash of who it is.
    fn identify(&self, method: u64) -> Option<([u64; 3], u64, u64)> {
        let body = self.get(method, Field::MethodBody)?;
        let pool = self.get(body, Field::BodyPool)?;
        let class = self.get(self.get(pool, Field::PoolClass)?, Field::ClassName)?;
        let symbols = [
            class,
            self.constant(pool, self.get(body, Field::BodyName)?)?,
            self.constant(pool, self.get(body, Field::BodySignature)?)?,
        ];
        // A symbol's first word has a random number, and a count of its users that changes.
        let users = 0xffff << (self.layout.place(Field::SymbolUsers).unwrap_or(0) % 8 * 8);
        let identity =
            symbols[..2].iter().try_fold(mix(self.names.salt, symbols[2]), |hash, &symbol| {
                Some(mix(mix(hash, symbol), self.memory.word(symbol)? & !users))
            })?;
        Some((symbols, pool, identity))
    }

    pub(super) fn constant(&self, pool: u64, index: u64) -> Option<u64> {
        self.memory.at(pool, self.layout.place(Field::PoolSize)? + index * 8)
    }

    /// The symbol of a method's name.
    pub(super) fn name_of(&self, method: u64) -> Option<u64> {
        self.identify(method).map(|([_, name, _], ..)| name)
    }

    pub(super) fn interpreted_frame(&self, method: u64, index: u64, tier: Tier) -> Option<Frame> {
        let key = mix(mix(self.identify(method)?.2, method), index);
        self.remembered(key, tier, || self.position(method, index))
    }

    /// A method's id and the line of one of its bytecodes, in one word.
    pub(super) fn position(&self, method: u64, index: u64) -> Option<u64> {
        let (symbols, pool, identity) = self.identify(method)?;
        let function = self.names.id(identity, || {
            self.names
                .define(self.spell(symbols, pool, &mut Text::new())?, self.line(method, 0).into())
        })?;
        Some(function << LINE_BITS | u64::from(self.line(method, index)))
    }

    /// `java.lang.Thread.run`, `java/lang/Thread.java` and `java/lang/Thread.run()V`.
    fn spell<'t>(
        &self,
        [class, name, signature]: [u64; 3],
        pool: u64,
        text: &'t mut Text,
    ) -> Option<&'t [u8]> {
        let symbol = |address: u64| {
            let start = address.checked_add(self.layout.place(Field::SymbolText)?)?;
            // In modified UTF-8 the second half of a surrogate pair begins with 0xed 0xb_.
            let starts_character = |&at: &u64| {
                let next = [0, 1].map(|ahead| self.memory.u8_at(start, at + ahead).unwrap_or(0));
                !matches!(next, [0x80..0xc0, _] | [0xed, 0xb0..=0xbf])
            };
            let length = match self.get(address, Field::SymbolLength)? {
                whole @ ..=PART_BYTES => whole,
                _ => (0..=PART_BYTES).rfind(starts_character)?,
            };
            Some(self.memory.bytes(start, length))
        };
        symbol(signature)?.next().filter(|&first| first == b'(')?;
        text.add(symbol(class)?.map(|byte| if byte == b'/' { b'.' } else { byte }))
            .add(*b".")
            .add(symbol(name)?)
            .add([0]);
        let source = self
            .get(pool, Field::PoolSourceFile)
            .or_else(|| self.get(self.get(pool, Field::PoolClass)?, Field::ClassSourceFile))
            .filter(|&index| index != 0);
        if let Some(file) = source.and_then(|index| symbol(self.constant(pool, index)?)) {
            let package_bytes = symbol(class)?
                .enumerate()
                .filter(|&(_, byte)| byte == b'/')
                .last()
                .map_or(0, |(at, _)| at + 1);
            text.add(symbol(class)?.take(package_bytes)).add(file);
        }
        text.add([0]).add(symbol(class)?).add(*b".").add(symbol(name)?).add(symbol(signature)?);
        Some(text.as_bytes())
    }

    /// The line of the last entry that starts at or before a bytecode; 0 if there is none.
    fn line(&self, method: u64, index: u64) -> u16 {
        let search = || {
            let flags = self.get(self.get(method, Field::MethodBody)?, Field::BodyFlags)?;
            let (start, length) = self.bytecode(method).filter(|_| flags & HAS_LINE_TABLE != 0)?;
            let mut numbers = Numbers::new(
                self.memory.bytes(start + length, MAX_LINE_TABLE_BYTES),
                self.has_new_numbers(),
            );
            let entries =
                core::iter::from_fn(|| numbers.line_step()).scan((0, 0), |entry, step| {
                    *entry = (entry.0 + step.0, entry.1 + step.1);
                    Some(*entry)
                });
            let (_, line) = entries
                .filter(|&(start, _)| start <= index as i64)
                .max_by_key(|&(start, _)| start)?;
            line.try_into().ok()
        };
        search().unwrap_or(0)
    }

    /// A frame for code that belongs to no method, such as an intrinsic.
    pub(super) fn stub_frame(&self, blob: Blob) -> Option<Frame> {
        let address = self.get(blob.address, Field::BlobName)?;
        let name = || self.memory.bytes(address, PART_BYTES).take_while(|&byte| byte != 0);
        let identity = name().fold(self.names.salt, |hash, byte| mix(hash, byte.into()));
        let function =
            self.names.id(identity, || self.names.define(Text::new().add(name()).as_bytes(), 0))?;
        Some(Frame::Runtime { function, line: 0, tier: Some(Tier::Stub) })
    }

    /// A frame that is only a remark.
    pub(super) fn remark(&self, remark: &str) -> Option<Frame> {
        let function = self.names.remark(&[remark])?;
        Some(Frame::Runtime { function, line: 0, tier: Some(Tier::Stub) })
    }
}
