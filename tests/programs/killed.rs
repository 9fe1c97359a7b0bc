//! Calls `work` 700 times. With an argument it then aborts.

#[inline(never)]
#[unsafe(no_mangle)]
fn work(n: u64) -> u64 {
    std::hint::black_box(n) + 1
}

fn main() {
    std::hint::black_box((0..700).map(work).sum::<u64>());
    if std::env::args().len() > 1 {
        std::process::abort();
    }
}
