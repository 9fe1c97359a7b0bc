//! Lists that can be indexed only by their own kind of id.

use std::hash::Hash;
use std::marker::PhantomData;
use std::ops::{Index, IndexMut};

use rustc_hash::FxHashMap;

/// A dense index into one kind of [`Table`].
pub trait Id: Copy {
    /// The id of the item at this position.
    fn from_index(index: usize) -> Self;
    /// The item's position.
    fn index(self) -> usize;
}

/// Defines an [`Id`] type.
macro_rules! id {
    ($(#[$doc:meta])* $name:ident) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub struct $name(u32);

        impl $crate::model::Id for $name {
            fn from_index(index: usize) -> Self {
                Self(index.try_into().expect("memory runs out before 2^32 items"))
            }

            fn index(self) -> usize {
                self.0 as usize
            }
        }
    };
}
pub(crate) use id;

/// A list of `T`, indexed by `I`.
#[derive(Clone, Debug, PartialEq)]
pub struct Table<I, T> {
    items: Vec<T>,
    id: PhantomData<I>,
}

impl<I, T> Default for Table<I, T> {
    fn default() -> Self {
        Vec::new().into_iter().collect()
    }
}

impl<I, T> FromIterator<T> for Table<I, T> {
    fn from_iter<Items: IntoIterator<Item = T>>(items: Items) -> Self {
        Self { items: items.into_iter().collect(), id: PhantomData }
    }
}

impl<I: Id, T> Table<I, T> {
    /// Adds an item and returns its id.
    pub fn push(&mut self, item: T) -> I {
        self.items.push(item);
        I::from_index(self.items.len() - 1)
    }

    /// The number of items.
    pub fn len(&self) -> usize {
        self.items.len()
    }

    /// Whether there are no items.
    pub fn is_empty(&self) -> bool {
        self.items.is_empty()
    }

    /// The items with their ids, in order.
    pub fn iter(&self) -> impl DoubleEndedIterator<Item = (I, &T)> {
        (self.items.iter().enumerate()).map(|(index, item)| (I::from_index(index), item))
    }

    /// The items, in order.
    pub fn values(&self) -> std::slice::Iter<'_, T> {
        self.items.iter()
    }

    /// A table with the same ids, and something derived from each item.
    pub fn map<'a, U>(&'a self, derive: impl FnMut(&'a T) -> U) -> Table<I, U> {
        self.items.iter().map(derive).collect()
    }
}

impl<I: Id, T> Index<I> for Table<I, T> {
    type Output = T;

    fn index(&self, id: I) -> &T {
        &self.items[id.index()]
    }
}

impl<I: Id, T> IndexMut<I> for Table<I, T> {
    fn index_mut(&mut self, id: I) -> &mut T {
        &mut self.items[id.index()]
    }
}

/// Builds a [`Table`] in which equal items share one id.
pub struct Interner<I, T> {
    table: Table<I, T>,
    ids: FxHashMap<T, I>,
}

impl<I, T> Default for Interner<I, T> {
    fn default() -> Self {
        Self { table: Table::default(), ids: FxHashMap::default() }
    }
}

impl<I: Id, T: Clone + Eq + Hash> Interner<I, T> {
    /// The id of this item, which is added if it is new.
    pub fn intern(&mut self, item: T) -> I {
        *(self.ids.entry(item)).or_insert_with_key(|item| self.table.push(item.clone()))
    }

    /// The items so far.
    pub fn table(&self) -> &Table<I, T> {
        &self.table
    }

    /// The items.
    pub fn into_table(self) -> Table<I, T> {
        self.table
    }
}
