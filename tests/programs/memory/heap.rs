//! The phases of `heap.c`, with Rust's default allocator.

use std::hint::black_box;

const MIB: usize = 1 << 20;

unsafe extern "C" {
    fn fork() -> i32;
    fn wait(status: *mut i32) -> i32;
    safe fn raise(signal: i32) -> i32;
    safe fn _exit(status: i32) -> !;
}

/// The list's own memory is under 3% of its blocks'.
#[inline(always)]
fn blocks(bytes: usize, size: usize) -> Vec<Vec<u8>> {
    black_box(Vec::from_iter((0..bytes / size).map(|_| Vec::with_capacity(size))))
}

macro_rules! phases {
    ($($name:ident = $body:expr;)*) => {$(
        #[inline(never)]
        #[unsafe(no_mangle)]
        fn $name() -> Vec<Vec<u8>> {
            // The name keeps two phases with the same code apart.
            black_box(stringify!($name));
            $body
        }
    )*};
}

phases! {
    churn = {
        (0..256 * MIB / 256).for_each(|_| drop(black_box(Vec::<u8>::with_capacity(256))));
        Vec::new()
    };
    leak = blocks(64 * MIB, 1024);
    spike = blocks(128 * MIB, 4096);
    hand_over = blocks(64 * MIB, 2048);
    leak_in_child = blocks(64 * MIB, 1024);
}

fn main() {
    churn();
    let leaked = leak();

    let handed = hand_over();
    std::thread::spawn(move || drop(handed)).join().unwrap();

    // SAFETY: there is one thread again, and the status may be null.
    unsafe {
        if fork() == 0 {
            drop(leaked);
            std::mem::forget(leak_in_child());
            _exit(0);
        }
        wait(std::ptr::null_mut());
    }
    std::mem::forget(leaked);

    drop(spike());
    if std::env::args().nth(1).is_some_and(|word| word == "kill") {
        raise(9);
    }
}
