//! Lists that can be indexed only by their own kind of id.

use std::hash::{BuildHasher, Hash};
use std::marker::PhantomData;
use std::ops::{Index, IndexMut};

use hashbrown::HashTable;
use rustc_hash::FxBuildHasher;

/// A dense index into one kind of [`Table`].
pub trait Id: Copy {
    /// The id of the item at this position.
    fn from_index(index: usize) -> Self;
    /// The item's position.
    fn index(self) -> usize;
}

impl Id for u32 {
    fn from_index(index: usize) -> Self {
        index.try_into().expect("memory runs out before 2^32 items")
    }

    fn index(self) -> usize {
        self as usize
    }
}

/// Defines an [`Id`] type. It holds one more than the index, so that its `Option` takes no more room.
macro_rules! id {
    ($(#[$doc:meta])* $name:ident) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub struct $name(std::num::NonZeroU32);

        impl $crate::table::Id for $name {
            fn from_index(index: usize) -> Self {
                Self(std::num::NonZeroU32::MIN.saturating_add(u32::from_index(index)))
            }

            fn index(self) -> usize {
                self.0.get() as usize - 1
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

impl<I, T> IntoIterator for Table<I, T> {
    type Item = T;
    type IntoIter = std::vec::IntoIter<T>;

    fn into_iter(self) -> Self::IntoIter {
        self.items.into_iter()
    }
}

impl<I: Id, T> Table<I, T> {
    /// Adds an item and returns its id.
    pub fn push(&mut self, item: T) -> I {
        self.items.push(item);
        I::from_index(self.items.len() - 1)
    }

    /// Makes room for so many more items.
    pub fn reserve(&mut self, more: usize) {
        self.items.reserve(more);
    }

    /// The number of items.
    pub fn len(&self) -> usize {
        self.items.len()
    }

    /// Whether there are no items.
    pub fn is_empty(&self) -> bool {
        self.items.is_empty()
    }

    /// The ids, in order.
    pub fn ids(&self) -> impl DoubleEndedIterator<Item = I> + use<I, T> {
        (0..self.items.len()).map(I::from_index)
    }

    /// The items with their ids, in order.
    pub fn iter(&self) -> impl DoubleEndedIterator<Item = (I, &T)> {
        (self.items.iter().enumerate()).map(|(index, item)| (I::from_index(index), item))
    }

    /// The items, in order.
    pub fn values(&self) -> std::slice::Iter<'_, T> {
        self.items.iter()
    }

    /// The items, in order, to be changed.
    pub fn values_mut(&mut self) -> std::slice::IterMut<'_, T> {
        self.items.iter_mut()
    }

    /// An item, after adding default items until there is one with this id.
    pub fn extend_to(&mut self, id: I) -> &mut T
    where
        T: Default,
    {
        if id.index() >= self.items.len() {
            self.items.resize_with(id.index() + 1, T::default);
        }
        &mut self[id]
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

/// Builds a [`Table`] in which equal items share one id. Its index holds only ids, so each item is
/// in memory once.
#[derive(Clone)]
pub struct Interner<I, T> {
    table: Table<I, T>,
    index: HashTable<I>,
}

impl<I, T> Default for Interner<I, T> {
    fn default() -> Self {
        Self { table: Table::default(), index: HashTable::new() }
    }
}

impl<I: Id, T: Eq + Hash> Interner<I, T> {
    /// The id of this item, which is added if it is new.
    pub fn intern(&mut self, item: T) -> I {
        let Self { table, index } = self;
        let hash = |item: &T| FxBuildHasher.hash_one(item);
        let entry = index.entry(hash(&item), |&id| table[id] == item, |&id| hash(&table[id]));
        *entry.or_insert_with(|| table.push(item)).get()
    }

    /// Makes room for so many more items.
    pub fn reserve(&mut self, more: usize) {
        self.table.reserve(more);
        self.index.reserve(more, |&id| FxBuildHasher.hash_one(&self.table[id]));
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

/// Goes on from a table, whose ids stay valid.
impl<I: Id, T: Eq + Hash> From<Table<I, T>> for Interner<I, T> {
    fn from(table: Table<I, T>) -> Self {
        let mut index = HashTable::with_capacity(table.len());
        let hash = |&id: &I| FxBuildHasher.hash_one(&table[id]);
        table.ids().for_each(|id| _ = index.insert_unique(hash(&id), id, hash));
        Self { table, index }
    }
}
