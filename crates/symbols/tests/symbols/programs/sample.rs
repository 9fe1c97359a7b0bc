mod work {
    #[inline(always)]
    fn inner() -> u32 {
        std::process::id() + 1
    }

    #[inline(never)]
    pub fn outer() -> u32 {
        inner() * 3
    }
}

fn main() {
    std::hint::black_box(work::outer());
}
