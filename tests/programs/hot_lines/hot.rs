//! Spends 200 ms of CPU time on one line and 400 ms on another, and prints what it measured.

unsafe extern "C" {
    safe fn clock() -> std::ffi::c_long;
}

fn cpu_ms() -> f64 {
    clock() as f64 / 1e3
}

#[inline(never)]
fn work(mut x: u64) -> u64 {
    let start = cpu_ms();
    while cpu_ms() < start + 200.0 {
        for i in 0..500_000 {
            x = x.wrapping_mul(x).wrapping_add(i) % 999_983; // first
        }
    }
    let middle = cpu_ms();
    while cpu_ms() < middle + 400.0 {
        x = (0..500_000).fold(x, |x, i| {
            (x * x + i) % 1_000_003 // second
        });
    }
    println!("{} {}", middle - start, cpu_ms() - middle);
    x
}

fn main() {
    std::hint::black_box(work(std::hint::black_box(1)));
}
