//! The measures that derive from samples of allocations.

use crate::file::event::{Measure, Unit};

/// One question about the heap.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum HeapMeasure {
    /// The bytes that were allocated, whether they were freed or not.
    Allocated,
    /// The number of those blocks.
    Allocations,
    /// The bytes that were allocated, and not freed by the end of their process or of the range.
    Live,
    /// The bytes that were live when the total was highest.
    Peak,
}

impl HeapMeasure {
    /// Every one.
    pub const ALL: [Self; 4] = [Self::Allocated, Self::Allocations, Self::Live, Self::Peak];

    /// What `--measure` calls it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Allocated => Measure::ALLOCATED,
            Self::Allocations => "allocations",
            Self::Live => "live",
            Self::Peak => "peak",
        }
    }

    /// The inverse of [`Self::name`].
    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|measure| measure.name() == name)
    }

    /// How a profile describes it. One period is one byte or one allocation.
    pub fn measure(self) -> Measure {
        let unit = if self == Self::Allocations { Unit::Count } else { Unit::Bytes };
        Measure { id: Measure::ALLOCATED_ID, ..Measure::new(self.name(), unit) }
    }

    /// The inverse of [`Self::measure`], whatever the period.
    pub fn of(measure: &Measure) -> Option<Self> {
        let is_it =
            |it: &Self| measure.id == Measure::ALLOCATED_ID && it.measure().adds_to(measure);
        Self::named(&measure.name).filter(is_it)
    }

    /// A total with what it is of, such as `1.5 MiB live at the peak`.
    pub fn amount(self, value: u64) -> String {
        let words = if self == Self::Peak { "live at the peak" } else { self.name() };
        format!("{} {words}", self.measure().unit.text(value))
    }
}
