//! Which of the waiting requests to send next, and when.
//!
//! No answer tells a store that is down from one that will never take a certain request. So a
//! request that fails does not hold up later ones: those get their first attempt, while the failed
//! ones are retried in turn, with pauses. A request is given up only when the store refuses it for
//! good, when memory runs out, or when the recording ends.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::store::Backoff;
use crate::{Failure, Request};

/// A store that asks for a longer pause than this is asked again after this long.
const LONGEST_WAIT: Duration = Duration::from_secs(3600);
/// Later requests wait for this many attempts, so that a brief fault does not change the order.
const ATTEMPTS_IN_ORDER: u32 = 3;

/// What never arrived.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Shortfall {
    /// How many requests.
    pub requests: usize,
    /// From the start of the first of them to the end of the last.
    pub span_ns: Range<u64>,
    /// Why the first that was given up did not arrive.
    pub cause: String,
}

/// What the delivering thread should do.
#[derive(Debug)]
pub enum Step {
    Send(Arc<Request>),
    Wait(Duration),
}

struct Entry {
    /// Its place in the order of all requests.
    number: u64,
    request: Arc<Request>,
    failures: u32,
    last_reason: Option<String>,
    /// How many requests had arrived when it first failed.
    arrived_before: u64,
}

pub struct Backlog {
    untried: VecDeque<Entry>,
    failed: BTreeMap<u64, Entry>,
    sending: Option<Entry>,
    /// The lowest number that may be retried next, until none is left above it.
    turn: u64,
    added: u64,
    arrived: u64,
    bytes: usize,
    max_bytes: usize,
    backoff: Backoff,
    backoff_until: Instant,
    /// The pauses that the store has asked for.
    no_request_until: Instant,
    no_retry_until: Instant,
    /// Why the latest attempt failed, if it did.
    last_reason: Option<String>,
    shortfall: Option<Shortfall>,
}

impl Backlog {
    pub fn new(max_bytes: usize, now: Instant) -> Self {
        Self {
            untried: VecDeque::new(),
            failed: BTreeMap::new(),
            sending: None,
            turn: 0,
            added: 0,
            arrived: 0,
            bytes: 0,
            max_bytes,
            backoff: Backoff::default(),
            backoff_until: now,
            no_request_until: now,
            no_retry_until: now,
            last_reason: None,
            shortfall: None,
        }
    }

    pub fn is_empty(&self) -> bool {
        self.sending.is_none() && self.untried.is_empty() && self.failed.is_empty()
    }

    /// Adds requests. Past the bound on memory the oldest are given up, and the cause is returned.
    pub fn add(&mut self, request: Request) -> Option<String> {
        self.bytes += request.body.len();
        self.untried.push_back(Entry {
            number: self.added,
            request: Arc::new(request),
            failures: 0,
            last_reason: None,
            arrived_before: 0,
        });
        self.added += 1;
        let mut cause = None;
        while self.bytes > self.max_bytes && self.untried.len() + self.failed.len() > 1 {
            cause = self.pop_oldest().map(|oldest| self.give_up(oldest));
        }
        cause
    }

    /// After a [`Step::Send`], [`Self::settle`] must be told the outcome.
    pub fn next(&mut self, now: Instant) -> Step {
        let keeps_order = self.failed.len() == 1
            && self.failed.values().all(|entry| entry.failures < ATTEMPTS_IN_ORDER)
            && self.no_retry_until <= self.backoff_until;
        let is_first_attempt = !self.untried.is_empty() && !keeps_order;
        let due = if is_first_attempt {
            self.no_request_until
        } else {
            self.no_retry_until.max(self.backoff_until)
        };
        if due > now {
            return Step::Wait(due - now);
        }
        self.sending = if is_first_attempt { self.untried.pop_front() } else { self.pop_turn() };
        match &self.sending {
            Some(entry) => Step::Send(entry.request.clone()),
            None => Step::Wait(LONGEST_WAIT),
        }
    }

    /// Takes the outcome of the request that was being sent.
    pub fn settle(&mut self, failure: Option<&Failure>, now: Instant) {
        let Some(mut entry) = self.sending.take() else { return };
        self.last_reason = failure.map(Failure::to_string);
        entry.last_reason.clone_from(&self.last_reason);
        let Some(asked) = failure.and_then(|failure| failure.retry_after) else {
            if entry.failures > 0 {
                self.reset_backoff(now);
            }
            if failure.is_some() {
                self.give_up(entry);
            } else {
                self.bytes -= entry.request.body.len();
                self.arrived += 1;
            }
            return;
        };

        if entry.failures == 0 {
            entry.arrived_before = self.arrived;
        }
        // A first failure does not put off the retries of others, or they might never come.
        if entry.failures > 0 || self.failed.is_empty() {
            self.backoff_until = now + self.backoff.next(Duration::ZERO);
        }
        let asked_until = now + asked.min(LONGEST_WAIT);
        self.no_retry_until = self.no_retry_until.max(asked_until);
        // If the store has taken other requests meanwhile, its pause applies to this one alone.
        if entry.arrived_before == self.arrived {
            self.no_request_until = asked_until;
        }
        entry.failures = entry.failures.saturating_add(1);
        self.failed.insert(entry.number, entry);
    }

    /// Whether the request that is being sent has failed before.
    pub fn is_retrying(&self) -> bool {
        self.sending.as_ref().is_some_and(|entry| entry.failures > 0)
    }

    /// Ends a pause of our own choosing. One that the store asked for is kept.
    pub fn reset_backoff(&mut self, now: Instant) {
        (self.backoff, self.backoff_until) = (Backoff::default(), now);
    }

    /// Gives up all that is left, and says what never arrived.
    pub fn abandon(&mut self) -> Option<Shortfall> {
        while let Some(entry) = self.pop_oldest().or_else(|| self.sending.take()) {
            self.give_up(entry);
        }
        self.shortfall.clone()
    }

    fn pop_oldest(&mut self) -> Option<Entry> {
        self.failed.pop_first().map(|(_, entry)| entry).or_else(|| self.untried.pop_front())
    }

    fn pop_turn(&mut self) -> Option<Entry> {
        let (&number, _) = self.failed.range(self.turn..).chain(&self.failed).next()?;
        self.turn = number + 1;
        self.failed.remove(&number)
    }

    /// Returns the cause.
    fn give_up(&mut self, entry: Entry) -> String {
        self.bytes -= entry.request.body.len();
        let cause = entry.last_reason.or_else(|| self.last_reason.clone());
        let cause = cause.unwrap_or_else(|| "the store did not answer in time".into());
        let span_ns = &entry.request.span_ns;
        let first = || Shortfall { requests: 0, span_ns: span_ns.clone(), cause: cause.clone() };
        let lost = self.shortfall.get_or_insert_with(first);
        lost.requests += 1;
        lost.span_ns = lost.span_ns.start.min(span_ns.start)..lost.span_ns.end.max(span_ns.end);
        cause
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::store::Scope;

    /// A recording on a simulated clock, with a request of 100 bytes every ten seconds.
    struct Run {
        /// The second at which each request arrived, by its number.
        arrivals: BTreeMap<u64, u64>,
        attempts: u64,
        shortfall: Option<Shortfall>,
    }

    /// `store` is given the second and the request's number, and refuses by asking for a pause.
    fn run(requests: u64, max_bytes: usize, store: impl Fn(u64, u64) -> Option<u64>) -> Run {
        let start = Instant::now();
        let (mut backlog, mut now) = (Backlog::new(max_bytes, start), start);
        let (mut arrivals, mut attempts) = (BTreeMap::new(), 0);
        for number in 0..requests {
            backlog.add(Request { body: vec![0; 100], span_ns: number..number + 1 });
            let end = start + Duration::from_secs(10 * (number + 1));
            while now < end {
                match backlog.next(now) {
                    Step::Wait(pause) => now = end.min(now + pause),
                    Step::Send(request) => {
                        let (second, number) = ((now - start).as_secs(), request.span_ns.start);
                        let failure = store(second, number).map(|pause| Failure {
                            reason: format!("no room for {number}"),
                            retry_after: Some(Duration::from_secs(pause)),
                            scope: Scope::Request,
                        });
                        attempts += 1;
                        assert!(failure.is_some() || arrivals.insert(number, second).is_none());
                        backlog.settle(failure.as_ref(), now);
                    }
                }
            }
        }
        Run { arrivals, attempts, shortfall: backlog.abandon() }
    }

    #[test]
    fn requests_that_are_always_refused_delay_no_others() {
        let run = run(1000, usize::MAX, |_, number| (number % 10 != 9).then_some(0));
        assert!(run.arrivals.into_iter().eq((9..1000).step_by(10).map(|n| (n, 10 * n))));
        assert!(run.attempts < 1000 + 10_000 / 15 + 10, "{}", run.attempts);
        let cause = "no room for 0".into();
        assert_eq!(run.shortfall, Some(Shortfall { requests: 900, span_ns: 0..999, cause }));
    }

    #[test]
    fn a_pause_holds_all_requests_until_it_proves_to_be_for_one() {
        let run = run(100, usize::MAX, |_, number| (number == 0).then_some(95));
        assert!(run.arrivals.into_iter().eq((1..100).map(|n| (n, 95.max(10 * n)))));
        assert_eq!(run.attempts, 99 + 11);
    }

    #[test]
    fn an_outage_or_a_flapping_store_loses_nothing() {
        for pause in [0, 1, 20] {
            let down = run(1000, usize::MAX, |second, _| (second < 9_000).then_some(pause));
            assert_eq!((down.arrivals.len(), down.shortfall), (1000, None));
            assert!(down.attempts < 2000 + 9_000 / 15 + 10, "{}", down.attempts);
            let flapping = |second, _| (second < 9_000 && fastrand::u8(..4) > 0).then_some(pause);
            assert_eq!(run(1000, usize::MAX, flapping).shortfall, None);
        }
    }

    #[test]
    fn an_outage_is_made_up_for_behind_a_request_that_is_always_refused() {
        let store = |second, number| (number == 0 || (100..500).contains(&second)).then_some(0);
        assert!(run(100, usize::MAX, store).arrivals.into_keys().eq(1..100));
    }

    #[test]
    fn past_the_bound_the_oldest_are_given_up() {
        let run = run(60, 1000, |second, _| (second < 495).then_some(0));
        let lost = run.shortfall.unwrap();
        // Those that come between the end of the outage and the next retry need room too.
        assert!((40..=41).contains(&lost.requests), "{lost:?}");
        assert!(run.arrivals.into_keys().eq(lost.span_ns.end..60));
    }
}
