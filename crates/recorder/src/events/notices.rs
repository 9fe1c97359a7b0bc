//! What the user is told when an agent samples less than it was asked to.

use rustc_hash::FxHashSet;
use softstep_profile::file::event::{Event, Notice};
use softstep_spool::Limit;

use crate::machine::NO_KERNEL_TIME;

#[derive(Default)]
pub struct Notices {
    told: FxHashSet<Limit>,
    said: FxHashSet<Vec<u8>>,
}

impl Notices {
    pub fn emit(&mut self, warning: bool, text: &[u8], events: &mut Vec<Event>) {
        const MAX_NOTICES: usize = 32;
        if self.said.len() < MAX_NOTICES && self.said.insert(text.to_vec()) {
            events.push(Event::Notice(Notice {
                warning,
                text: String::from_utf8_lossy(text).into_owned(),
            }));
        }
    }

    pub fn emit_limit(&mut self, limit: Limit, events: &mut Vec<Event>) {
        if !self.told.insert(limit) {
            return;
        }
        let text = match limit {
            Limit::ThreadWithoutClock => {
                "some threads were not sampled, because a sandbox forbids a clock or the agent's \
                 share of a limit was used up; raise `ulimit -i` or `ulimit -v`"
            }
            Limit::ThreadWithoutPerf => {
                "some threads were sampled by their CPU timer alone, because a sandbox or \
                 `ulimit -l` left them no perf event; their totals are right, but coarser"
            }
            Limit::ThreadWithoutTimer => {
                "kernel time was not sampled in some threads, because a sandbox or `ulimit -i` \
                 left them no CPU timer"
            }
            Limit::KernelHidden => {
                &format!("programs were sampled from outside, but {NO_KERNEL_TIME}")
            }
            Limit::UserTimeOnly => {
                "kernel time was not sampled in threads that use io_uring, since a tick there \
                 would cut their waits short"
            }
            Limit::Throttled => {
                "some threads were sampled less often, with heavier samples, because walking \
                 their stacks at this rate would have taken over 5% of their time"
            }
            Limit::Traced => {
                "threads that called PTRACE_TRACEME were not sampled again until they ran another \
                 program, since each tick would have stopped them"
            }
            Limit::Polled => {
                "processes were polled from outside: running threads show only the frames of CPython, Ruby and PHP, \
                 and very brief threads and children are missed"
            }
            // The recorder makes up for it.
            Limit::NoPreciseClock => return,
        };
        let warning = limit == Limit::ThreadWithoutClock;
        events.push(Event::Notice(Notice { warning, text: text.into() }));
    }
}
