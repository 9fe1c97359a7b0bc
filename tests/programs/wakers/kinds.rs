//! For each way to wait, the main thread waits in `on_KIND` while another sleeps in `for_KIND`.

use std::hint::black_box;
use std::sync::{Barrier, Condvar, Mutex, RwLock, mpsc};
use std::thread;
use std::time::{Duration, Instant};

const DELAY_MS: u64 = 200;
static TABLE: Mutex<bool> = Mutex::new(false);

macro_rules! kind {
    ($name:literal, $on:ident, $for:ident, $prepare:expr, $wait:expr, $wake:expr) => {{
        #[inline(never)]
        fn $on<T>(wait: impl FnOnce() -> T) {
 black_box((wait(), $name));
 }
        #[inline(never)]
        fn $for() {
            thread::sleep(Duration::from_millis(DELAY_MS));
            black_box($name);
        }
        let prepared = Barrier::new(2);
        thread::scope(|scope| {
            scope.spawn(|| {
                let held = $prepare;
                prepared.wait();
                thread::sleep(Duration::from_millis(30));
                $for();
                $wake(held);
            });
            prepared.wait();
            let start = Instant::now();
            $on(|| $wait);
            println!("{} {DELAY_MS} {}", $name, start.elapsed().as_millis());
        });
    }};
}

fn main() {
    let (shared, condition, (sender, receiver)) = (RwLock::new(()), Condvar::new(), mpsc::channel());
    kind!("mutex", on_mutex, for_mutex, TABLE.lock(), TABLE.lock(), drop);
    kind!("rwlock", on_rwlock, for_rwlock, shared.write(), shared.read(), drop);
    kind!("channel", on_channel, for_channel, (), receiver.recv(), |()| sender.send(()).unwrap());
    let signal = |()| {
        *TABLE.lock().unwrap() = true;
        condition.notify_one();
    };
    let wait = || condition.wait_while(TABLE.lock().unwrap(), |is_set| !*is_set);
    kind!("condvar", on_condvar, for_condvar, (), wait(), signal);
}
