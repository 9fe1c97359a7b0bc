//! Delivery in the background, in order, within a bound on memory.

use std::collections::VecDeque;
use std::io;
use std::ops::Range;
use std::sync::{Arc, Condvar, Mutex, MutexGuard};
use std::thread;
use std::time::{Duration, Instant};

use crate::store::Backoff;
use crate::{Request, Store};

/// A store that asks for a longer pause than this is asked again after this long.
const LONGEST_WAIT: Duration = Duration::from_secs(3600);

/// What never arrived.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Shortfall {
    /// How many requests.
    pub requests: usize,
    /// From the start of the first of them to the end of the last.
    pub span_ns: Range<u64>,
}

#[derive(Default)]
struct State {
    /// The first is the one that is being sent.
    waiting: VecDeque<Arc<Request>>,
    bytes: usize,
    shortfall: Option<Shortfall>,
    is_closing: bool,
}

impl State {
    fn remove(&mut self, position: usize, has_arrived: bool) {
        let Some(request) = self.waiting.remove(position) else { return };
        self.bytes -= request.body.len();
        if !has_arrived {
            let span_ns = request.span_ns.clone();
            let lost = self.shortfall.get_or_insert(Shortfall { requests: 0, span_ns });
            lost.requests += 1;
            lost.span_ns.start = lost.span_ns.start.min(request.span_ns.start);
            lost.span_ns.end = lost.span_ns.end.max(request.span_ns.end);
        }
    }
}

struct Shared {
    state: Mutex<State>,
    changed: Condvar,
    warn: fn(&str),
}

impl Shared {
    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().expect("nothing panics while it holds this")
    }

    fn wait_while(
        &self,
        limit: Duration,
        goes_on: impl Fn(&State) -> bool,
    ) -> MutexGuard<'_, State> {
        let woken = self.changed.wait_timeout_while(self.lock(), limit, |state| goes_on(state));
        woken.expect("nothing panics while it holds this").0
    }
}

/// Requests that wait for a store. Adding one never waits for the network.
pub struct Queue {
    shared: Arc<Shared>,
    max_bytes: usize,
}

impl Queue {
    /// Starts the thread that delivers. `warn` hears of the first of each run of failures.
    pub fn start(store: Store, max_bytes: usize, warn: fn(&str)) -> io::Result<Self> {
        let shared = Arc::new(Shared { state: Mutex::default(), changed: Condvar::new(), warn });
        let own = shared.clone();
        thread::Builder::new().name("push".into()).spawn(move || deliver(&store, &own))?;
        Ok(Self { shared, max_bytes })
    }

    /// Adds requests. Past the bound, the oldest that are not being sent make room.
    pub fn add(&self, requests: Vec<Request>) {
        let mut state = self.shared.lock();
        for request in requests {
            state.bytes += request.body.len();
            state.waiting.push_back(Arc::new(request));
        }
        while state.bytes > self.max_bytes && state.waiting.len() > 2 {
            state.remove(1, false);
        }
        self.shared.changed.notify_all();
    }

    /// Waits up to `patience` for the rest to arrive, and says what never did.
    pub fn close(&self, patience: Duration) -> Option<Shortfall> {
        self.shared.lock().is_closing = true;
        self.shared.changed.notify_all();
        let mut state = self.shared.wait_while(patience, |state| !state.waiting.is_empty());
        while !state.waiting.is_empty() {
            state.remove(0, false);
        }
        state.shortfall.clone()
    }
}

fn deliver(store: &Store, shared: &Shared) {
    let mut backoff = Backoff::default();
    let mut has_warned = false;
    loop {
        let state = shared.wait_while(LONGEST_WAIT, |s| s.waiting.is_empty() && !s.is_closing);
        let (next, was_closing) = (state.waiting.front().cloned(), state.is_closing);
        drop(state);
        let Some(request) = next else { if was_closing { return } else { continue } };

        let outcome = store.attempt(&request, Duration::MAX);
        let complaint =
            outcome.as_ref().map_or_else(|failure| Some(failure.to_string()), Clone::clone);
        if let Some(text) = complaint.as_ref().filter(|_| !has_warned) {
            (shared.warn)(text);
        }
        has_warned = complaint.is_some();
        let Some(asked) = outcome.as_ref().err().and_then(|failure| failure.retry_after) else {
            backoff = Backoff::default();
            shared.lock().remove(0, outcome.is_ok());
            shared.changed.notify_all();
            continue;
        };

        // The end of the recording cuts a pause of our own choosing short, for a last few tries.
        let (failed, asked) = (Instant::now(), asked.min(LONGEST_WAIT));
        if shared.wait_while(backoff.next(asked), |s| s.is_closing == was_closing).is_closing {
            thread::sleep(asked.saturating_sub(failed.elapsed()));
            if !was_closing {
                backoff = Backoff::default();
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::net::TcpListener;

    use super::*;

    #[test]
    fn a_silent_store_costs_bounded_memory_and_the_loss_is_counted() {
        let silent = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("http://{}", silent.local_addr().unwrap());
        let queue = Queue::start(Store::new(&url, None, &[], None).unwrap(), 1000, |_| {}).unwrap();
        for second in 0..50 {
            queue.add(vec![Request { body: vec![0; 100], span_ns: second..second + 1 }]);
        }
        let state = queue.shared.lock();
        let kept = Vec::from_iter(state.waiting.iter().map(|request| request.span_ns.start));
        assert_eq!(kept, [0, 41, 42, 43, 44, 45, 46, 47, 48, 49]);
        drop(state);
        assert_eq!(queue.close(Duration::ZERO), Some(Shortfall { requests: 50, span_ns: 0..50 }));
    }
}
