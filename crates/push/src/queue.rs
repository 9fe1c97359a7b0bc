//! Delivery in the background, within a bound on memory.

use std::io;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Condvar, Mutex, MutexGuard};
use std::thread;
use std::time::{Duration, Instant};

use crate::backlog::{Backlog, Step};
use crate::{Request, Shortfall, Store};

const NEVER_POISONED: &str = "nothing panics while it holds the backlog";

struct Shared {
    backlog: Mutex<Backlog>,
    changed: Condvar,
    is_closed: AtomicBool,
    warn: fn(&str),
}

impl Shared {
    fn lock(&self) -> MutexGuard<'_, Backlog> {
        self.backlog.lock().expect(NEVER_POISONED)
    }
}

/// Requests that wait for a store. Adding one never waits for the network.
pub struct Queue {
    shared: Arc<Shared>,
    has_overflowed: AtomicBool,
}

impl Queue {
    /// Starts the thread that delivers. `warn` is called for the first of each run of failures, and for
    /// the first request that `max_bytes` has no room for.
    pub fn start(store: Store, max_bytes: usize, warn: fn(&str)) -> io::Result<Self> {
        let backlog = Mutex::new(Backlog::new(max_bytes, Instant::now()));
        let shared =
            Arc::new(Shared { backlog, changed: Condvar::new(), is_closed: false.into(), warn });
        let own = shared.clone();
        thread::Builder::new().name("push".into()).spawn(move || deliver(&store, &own))?;
        Ok(Self { shared, has_overflowed: false.into() })
    }

    /// Adds requests. Past the bound, the oldest that are not being sent make room.
    pub fn add(&self, requests: Vec<Request>) {
        for request in requests {
            let overflow = self.shared.lock().add(request);
            if let Some(cause) = overflow.filter(|_| !self.has_overflowed.swap(true, Relaxed)) {
                (self.shared.warn)(&format!(
                    "too many requests wait for the store, so the oldest are given up: {cause}"
                ));
            }
        }
        self.shared.changed.notify_all();
    }

    /// Waits up to `patience` for the rest to arrive, and says what never did.
    pub fn close(&self, patience: Duration) -> Option<Shortfall> {
        let mut backlog = self.shared.lock();
        backlog.reset_backoff(Instant::now());
        self.shared.changed.notify_all();
        let woken = self.shared.changed.wait_timeout_while(backlog, patience, |it| !it.is_empty());
        let (mut backlog, _) = woken.expect(NEVER_POISONED);
        self.shared.is_closed.store(true, Relaxed);
        self.shared.changed.notify_all();
        backlog.abandon()
    }
}

fn deliver(store: &Store, shared: &Shared) {
    let mut has_warned = false;
    loop {
        let mut backlog = shared.lock();
        let request = loop {
            if shared.is_closed.load(Relaxed) {
                return;
            }
            match backlog.next(Instant::now()) {
                Step::Send(request) => break request,
                Step::Wait(pause) => {
                    backlog = shared.changed.wait_timeout(backlog, pause).expect(NEVER_POISONED).0;
                }
            }
        };
        let is_retry = backlog.is_retrying();
        drop(backlog);

        let outcome = store.attempt(&request, Duration::MAX);
        // Between the successes of others, each failure of one request would be a new run.
        if !(is_retry && outcome.as_ref().is_err_and(|failure| failure.retry_after.is_some())) {
            let complaint =
                outcome.as_ref().map_or_else(|failure| Some(failure.to_string()), Clone::clone);
            if let Some(text) = complaint.as_ref().filter(|_| !has_warned) {
                (shared.warn)(text);
            }
            has_warned = complaint.is_some();
        }
        shared.lock().settle(outcome.as_ref().err(), Instant::now());
        shared.changed.notify_all();
    }
}

#[cfg(test)]
mod tests {
    use std::net::TcpListener;

    use super::*;

    #[test]
    fn a_silent_store_overflows_the_queue_with_one_warning_and_the_loss_is_counted() {
        static WARNINGS: Mutex<Vec<String>> = Mutex::new(Vec::new());
        let silent = TcpListener::bind("127.0.0.1:0").unwrap();
        let store =
            Store::new(&format!("http://{}", silent.local_addr().unwrap()), None, &[], None);
        let warn = |text: &str| WARNINGS.lock().unwrap().push(text.into());
        let queue = Queue::start(store.unwrap(), 1000, warn).unwrap();
        for second in 0..50 {
            queue.add(vec![Request { body: vec![0; 100], span_ns: second..second + 1 }]);
        }
        let lost = queue.close(Duration::ZERO).unwrap();
        assert_eq!((lost.requests, lost.span_ns), (50, 0..50));
        let warnings = WARNINGS.lock().unwrap();
        assert_eq!(warnings.iter().filter(|text| text.contains("are given up")).count(), 1);
    }
}
