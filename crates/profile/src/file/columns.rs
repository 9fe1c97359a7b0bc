//! Stacks and samples are nearly all of a profile, so they are stored as columns of small numbers,
//! which compress well.
//!
//! A payload is a CBOR array with the spelling of each state that occurs, and then one CBOR byte
//! string for each column. A column is a run of zigzag varints. Its tag is its index in
//! [`Row::COLUMNS`], and one that holds only zeroes is left out.

use std::marker::PhantomData;
use std::ops::Range;

use super::block::Unreadable;
use super::description::{Description, Kind};
use super::event::{Lifetime, Resident, Sample, Stack, State, Wait, Waker};
use crate::table::Interner;

const MAX_COLUMNS: usize = 11;
/// No real block comes near it.
const MAX_STATES: usize = 1 << 16;

/// One row's numbers, by the tag of their column.
pub type Cells = [u64; MAX_COLUMNS];

/// Those of a row that has these columns.
fn cells<const N: usize>(own: [u64; N]) -> Cells {
    std::array::from_fn(|tag| own.get(tag).copied().unwrap_or(0))
}

/// How a column's numbers are stored.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Coding {
    /// As they are.
    Plain,
    /// Each as its difference from the one before, modulo 2^64.
    Delta,
}

/// An event that is stored in columns. Columns may be added at the end, if 0 is a fit value for the
/// files that lack them.
pub trait Row: Copy {
    const KIND: Kind;
    const COLUMNS: &[Coding];

    /// `state_index` gives the number that stands for a state in this block.
    fn to_cells(&self, state_index: impl FnOnce(State) -> u64) -> Cells;
    fn from_cells(cells: &Cells, states: &[State], measure: u32) -> Self;

    /// A block holds rows of one measure only.
    fn measure(&self) -> Option<u32> {
        None
    }

    fn time_ns(&self) -> Option<u64> {
        None
    }
}

use Coding::{Delta, Plain};

fn state_at(states: &[State], index: u64) -> State {
    const UNKNOWN: State = State::Other(crate::word::Word::new("unknown"));
    states.get(index as usize).copied().unwrap_or(UNKNOWN)
}

impl Row for Stack {
    const KIND: Kind = Kind::Stacks;
    const COLUMNS: &[Coding] = &[Delta, Delta, Plain, Plain];

    fn to_cells(&self, _: impl FnOnce(State) -> u64) -> Cells {
        let to_caller = self.caller.map_or(0, |caller| self.id.wrapping_sub(caller));
        cells([self.id, self.location, to_caller, self.caller.is_none().into()])
    }

    fn from_cells(&[id, location, to_caller, is_root, ..]: &Cells, _: &[State], _: u32) -> Self {
        Self { id, location, caller: (is_root == 0).then_some(id.wrapping_sub(to_caller)) }
    }
}

impl Row for Sample {
    const KIND: Kind = Kind::Samples;
    const COLUMNS: &[Coding] =
        &[Delta, Delta, Delta, Plain, Delta, Delta, Delta, Delta, Plain, Delta, Delta];

    fn to_cells(&self, state_index: impl FnOnce(State) -> u64) -> Cells {
        let Self {
            time_ns,
            thread,
            value,
            state,
            labels,
            stack,
            task,
            id,
            size,
            object,
            task_stack,
            measure: _,
        } = *self;
        [
            time_ns,
            thread,
            value,
            state_index(state),
            labels,
            stack,
            task,
            id,
            size,
            object,
            task_stack,
        ]
    }

    fn from_cells(cells: &Cells, states: &[State], measure: u32) -> Self {
        let [time_ns, thread, value, state, labels, stack, task, id, size, object, task_stack] =
            *cells;
        let state = state_at(states, state);
        Self {
            measure,
            time_ns,
            thread,
            value,
            state,
            labels,
            stack,
            task,
            id,
            size,
            object,
            task_stack,
        }
    }

    fn measure(&self) -> Option<u32> {
        Some(self.measure)
    }

    fn time_ns(&self) -> Option<u64> {
        Some(self.time_ns)
    }
}

impl Row for Lifetime {
    const KIND: Kind = Kind::Lifetimes;
    const COLUMNS: &[Coding] = &[Delta, Delta, Plain];

    fn to_cells(&self, _: impl FnOnce(State) -> u64) -> Cells {
        let is_live = self.freed_ns.is_none().into();
        cells([self.allocation, self.freed_ns.unwrap_or(0), is_live])
    }

    fn from_cells(&[allocation, freed_ns, is_live, ..]: &Cells, _: &[State], _: u32) -> Self {
        Self { allocation, freed_ns: (is_live == 0).then_some(freed_ns) }
    }

    fn time_ns(&self) -> Option<u64> {
        self.freed_ns
    }
}

impl Row for Wait {
    const KIND: Kind = Kind::Waits;
    const COLUMNS: &[Coding] =
        &[Delta, Plain, Delta, Plain, Delta, Plain, Delta, Delta, Delta, Plain];

    fn to_cells(&self, state_index: impl FnOnce(State) -> u64) -> Cells {
        let Self { thread, start_ns, end_ns, state, stack, object, is_brief, waker } = *self;
        let (length_ns, state) = (end_ns.wrapping_sub(start_ns), state_index(state));
        let [known, waker, its_stack] =
            waker.map_or([0; 3], |it| [1 + u64::from(it.is_guess), it.thread, it.stack]);
        cells([
            end_ns,
            length_ns,
            thread,
            state,
            object,
            known,
            waker,
            its_stack,
            stack,
            is_brief.into(),
        ])
    }

    fn from_cells(cells: &Cells, states: &[State], _: u32) -> Self {
        let [end_ns, length_ns, thread, state, object, known, waker, its_stack, stack, brief, ..] =
            *cells;
        let waker =
            (known != 0).then_some(Waker { thread: waker, stack: its_stack, is_guess: known != 1 });
        let (start_ns, state) = (end_ns.wrapping_sub(length_ns), state_at(states, state));
        Self { thread, start_ns, end_ns, state, stack, object, is_brief: brief != 0, waker }
    }

    fn time_ns(&self) -> Option<u64> {
        Some(self.end_ns)
    }
}

impl Row for Resident {
    const KIND: Kind = Kind::Resident;
    const COLUMNS: &[Coding] = &[Delta, Delta, Delta];

    fn to_cells(&self, _: impl FnOnce(State) -> u64) -> Cells {
        cells([self.time_ns, self.process, self.bytes])
    }

    fn from_cells(&[time_ns, process, bytes, ..]: &Cells, _: &[State], _: u32) -> Self {
        Self { process, time_ns, bytes }
    }

    fn time_ns(&self) -> Option<u64> {
        Some(self.time_ns)
    }
}

/// Gathers the rows of one block.
#[derive(Clone)]
pub struct Packer<T> {
    description: Description,
    states: Interner<u32, State>,
    columns: [Vec<u8>; MAX_COLUMNS],
    last: Cells,
    row: PhantomData<T>,
}

impl<T: Row> Packer<T> {
    /// The packer among these that takes a row, which is added if there is none.
    pub fn find<'a>(packers: &'a mut Vec<Self>, row: &T) -> &'a mut Self {
        let measure = row.measure();
        match packers.iter().position(|packer| packer.description.measure == measure) {
            Some(at) => &mut packers[at],
            None => packers.push_mut(Self {
                description: Description { measure, ..Description::new(T::KIND) },
                states: Interner::default(),
                columns: Default::default(),
                last: Cells::default(),
                row: PhantomData,
            }),
        }
    }

    /// Adds a row, and returns how many bytes it takes.
    pub fn push(&mut self, row: &T) -> usize {
        self.description.add(row.time_ns());
        let cells = row.to_cells(|state| self.states.intern(state).into());
        let mut bytes = 0;
        for (tag, &coding) in T::COLUMNS.iter().enumerate() {
            let base = if coding == Delta { self.last[tag] } else { 0 };
            bytes += put_number(cells[tag].wrapping_sub(base), &mut self.columns[tag]);
        }
        self.last = cells;
        bytes
    }

    /// The block's description and payload.
    pub fn finish(self) -> (Description, Vec<u8>) {
        let mut payload = minicbor::Encoder::new(Vec::new());
        let states = Vec::from_iter(self.states.table().values().map(State::spelling));
        payload.encode(states).expect("it is written to memory");
        let mut tags = Vec::new();
        for (tag, column) in (0..).zip(&self.columns) {
            // The first is always there, so that the size of a block bounds the number of its rows.
            if tag == 0 || column.iter().any(|&byte| byte != 0) {
                tags.push(tag);
                payload.bytes(column).expect("it is written to memory");
            }
        }
        (Description { columns: Some(tags), ..self.description }, payload.into_writer())
    }
}

fn put_number(number: u64, out: &mut Vec<u8>) -> usize {
    let start = out.len();
    let mut zigzag = number << 1 ^ (number.cast_signed() >> 63).cast_unsigned();
    while zigzag >= 0x80 {
        out.push(zigzag as u8 | 0x80);
        zigzag >>= 7;
    }
    out.push(zigzag as u8);
    out.len() - start
}

/// The number that starts at `at`, which is moved past it. It must be whole.
#[inline]
fn take_number(bytes: &[u8], at: &mut usize) -> u64 {
    let (mut zigzag, mut shift) = (0u64, 0u32);
    loop {
        let byte = bytes[*at];
        *at += 1;
        zigzag |= u64::from(byte & 0x7f).wrapping_shl(shift);
        if byte < 0x80 {
            return zigzag >> 1 ^ (zigzag & 1).wrapping_neg();
        }
        shift = shift.wrapping_add(7);
    }
}

/// Yields the rows of one block.
pub struct Unpacker<T> {
    payload: Vec<u8>,
    states: Vec<State>,
    measure: u32,
    /// Each known column's tag, and the position of its next number in the payload.
    cursors: Vec<(usize, usize)>,
    cells: Cells,
    left: Range<u64>,
    row: PhantomData<T>,
}

impl<T: Row> Unpacker<T> {
    /// Checks the whole payload, so that yielding its rows cannot fail.
    pub fn new(description: &Description, payload: Vec<u8>) -> Result<Self, Unreadable> {
        let malformed = |_| Unreadable::Malformed;
        let mut decoder = minicbor::Decoder::new(&payload);
        let spellings = decoder.array_iter::<&str>().map_err(malformed)?.take(MAX_STATES);
        let states = spellings.map(|text| text.map(State::from_spelling).map_err(malformed));
        let states = states.collect::<Result<_, _>>()?;
        let mut cursors: Vec<(usize, usize)> = Vec::new();
        for tag in description.columns.iter().flatten().map(|&tag| tag as usize) {
            let column = decoder.bytes().map_err(malformed)?;
            if tag >= T::COLUMNS.len() {
                continue;
            }
            let numbers = column.iter().filter(|&&byte| byte < 0x80).count() as u64;
            if numbers != description.count || cursors.iter().any(|cursor| cursor.0 == tag) {
                return Err(Unreadable::Malformed);
            }
            cursors.push((tag, decoder.position() - column.len()));
        }
        if cursors.is_empty() {
            return Err(Unreadable::Malformed);
        }
        let (measure, left) = (description.measure.unwrap_or(0), 0..description.count);
        let (cells, row) = Default::default();
        Ok(Self { payload, states, measure, cursors, cells, left, row })
    }
}

impl<T: Row> Iterator for Unpacker<T> {
    type Item = T;

    #[inline]
    fn next(&mut self) -> Option<T> {
        self.left.next()?;
        for (tag, at) in &mut self.cursors {
            let base = if T::COLUMNS[*tag] == Delta { self.cells[*tag] } else { 0 };
            self.cells[*tag] = base.wrapping_add(take_number(&self.payload, at));
        }
        Some(T::from_cells(&self.cells, &self.states, self.measure))
    }
}
