//! A stack of any depth in fixed room.

/// A stack is whole up to this depth. A deeper one keeps half as many frames at each end.
pub const MAX_FRAMES: usize = 2048;

const HALF: usize = MAX_FRAMES / 2;
/// The leaf's half and the gap come before the ring.
const RING_START: usize = HALF + 1;

/// A frame in the form in which a [`FrameList`] holds it.
pub trait ListedFrame: Copy {
    /// What fills the room that is not in use.
    const ZERO: Self;

    /// The mark for the frames that are left out, of which this is the first.
    fn into_gap(self) -> Self;
}

/// Frames, leaf first. Once it is full it holds the leaf's half, a gap, and a ring with the frames
/// nearest to the root. All zeroes is an empty list.
#[repr(C)] // the count shares a page with the first frames, so a shallow stack touches just one
pub struct FrameList<T> {
    pushed: usize,
    frames: [T; MAX_FRAMES + 1],
}

impl<T: ListedFrame> FrameList<T> {
    /// A list with no frames.
    pub const EMPTY: Self = Self { pushed: 0, frames: [T::ZERO; _] };

    /// Empties it.
    #[inline]
    pub fn clear(&mut self) {
        self.pushed = 0;
    }

    /// Whether it has no frames.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.pushed == 0
    }

    /// Adds the caller of the frame that was added last.
    #[inline]
    pub fn push(&mut self, frame: T) {
        match self.frames[..MAX_FRAMES].get_mut(self.pushed) {
            Some(place) => *place = frame,
            None => self.replace_oldest(frame),
        }
        self.pushed += 1;
    }

    #[cold]
    fn replace_oldest(&mut self, frame: T) {
        self.frames[HALF] = self.frames[HALF].into_gap();
        self.frames[RING_START + self.oldest_in_ring()] = frame;
    }

    fn oldest_in_ring(&self) -> usize {
        (self.pushed - RING_START) % HALF
    }

    /// The frames, as runs to be joined.
    #[inline]
    pub fn runs(&self) -> [&[T]; 3] {
        if self.pushed <= MAX_FRAMES {
            return [&self.frames[..self.pushed], &[], &[]];
        }
        let (leaves, ring) = self.frames.split_at(RING_START);
        let (newer, older) = ring.split_at(self.oldest_in_ring());
        [leaves, older, newer]
    }

    /// The frames, moved into one run if need be.
    #[inline]
    pub fn make_contiguous(&mut self) -> &[T] {
        if self.pushed > MAX_FRAMES {
            let oldest = self.oldest_in_ring();
            self.frames[RING_START..].rotate_left(oldest);
            self.pushed = self.frames.len();
        }
        &self.frames[..self.pushed]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    impl ListedFrame for i32 {
        const ZERO: Self = 0;

        fn into_gap(self) -> Self {
            -self.abs()
        }
    }

    fn expected(depth: usize) -> Vec<i32> {
        let mut all = Vec::from_iter(1..=depth as i32);
        if depth > MAX_FRAMES {
            all.splice(HALF..depth - HALF, [-all[HALF]]);
        }
        all
    }

    #[test]
    fn a_deep_stack_keeps_both_ends_around_one_gap() {
        let mut list = FrameList::EMPTY;
        for depth in [0, 1, 2047, 2048, 2049, 2050, 3072, 3073, 3074, 5000, 7] {
            list.clear();
            (1..=depth as i32).for_each(|frame| list.push(frame));
            assert_eq!(list.runs().concat(), expected(depth), "{depth}");
            assert_eq!(list.make_contiguous(), expected(depth), "{depth}");
            list.push(depth as i32 + 1);
            assert_eq!(list.runs().concat(), expected(depth + 1), "{depth}");
        }
    }
}
