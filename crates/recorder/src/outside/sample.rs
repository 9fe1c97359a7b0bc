//! Turns the kernel's sample into one of the spool's.

use softstep_spool::{Author, End, Fact, Frame, Obstacle};
use softstep_symbols::Kernel;

use super::process::{Process, Standing};
use super::records::{Sample, Stamp, User};
use super::scribe::Scribe;
use crate::remote::{Interruption, Subject, Walker, is_loader};
use crate::{procfs, sys};

/// The key of the kernel's module.
pub const KERNEL_KEY: u64 = u64::from_be_bytes(*b"[kernel]");

impl Process {
    /// Whether a sample shows that the program has started, and so will load no agent.
    fn is_started_by(&self, sample: &Sample, scribe: &Scribe) -> bool {
        match &sample.user {
            User::At(registers) => (self.space.path_at(registers.pc()))
                .is_some_and(|path| scribe.policy.covers_all || !is_loader(path)),
            User::OtherArchitecture => true,
            User::Gone => false,
        }
    }

    pub fn take(
        &mut self,
        Stamp { tid, time_ns, .. }: Stamp,
        sample: Sample,
        (walker, kernel): (&mut Walker, Option<&Kernel>),
        scribe: &Scribe,
    ) -> Option<()> {
        if self.standing == Standing::Undecided && self.is_started_by(&sample, scribe) {
            self.decide(scribe);
        }
        let image = self.sampled_image(tid)?;
        if let User::OtherArchitecture = sample.user {
            self.refuse(image, Obstacle::OtherArchitecture, scribe);
        }
        let (author, (thread, own_tid)) =
            (Author { image, time_ns }, self.identify(tid, time_ns, scribe)?);

        let used_ns = || Some(sys::process::cpu_ns(self.pid)?.saturating_sub(self.earlier_cpu_ns));
        if !self.ceiling.admits(self.sampled_ns, self.threads.len(), used_ns) {
            return None;
        }

        walker.stack.clear();
        for (index, &address) in sample.kernel_chain.iter().enumerate() {
            let address = kernel?.offset_of(address - u64::from(index > 0));
            walker.stack.push(Frame::Native { module: KERNEL_KEY, address });
        }
        let end = match sample.user {
            // In `exec` and `exit` the program's memory has gone before the thread has.
            User::At(registers) if !(sample.is_in_kernel && sample.stack.is_empty()) => {
                let has_moved_on = self.space.has_python() && !procfs::is_runnable(self.pid, tid);
                let subject = Subject { tid: own_tid, futex: None, has_moved_on };
                let at = Interruption { registers, copy: sample.stack, chain: &sample.user_chain };
                self.space.walk_copy(walker, subject, at)
            }
            _ => End::Root,
        };

        for (object, start) in walker.library.sightings.drain(..) {
            scribe.tell_object(author, &object, start);
            if self.space.is_secret() {
                scribe.remark(SECRET_MEMORY);
            }
        }
        for new in walker.functions.new.drain(..) {
            let (function, language, first_line) = (new.id, new.language, new.first_line);
            scribe.tell(author, Fact::Function { function, language, first_line }, &[&new.text]);
        }
        scribe.write_sample(author, thread, end, &walker.stack);
        self.sampled_ns += scribe.policy.period_ns;
        Some(())
    }
}

const SECRET_MEMORY: &str = "the memory of some processes could not be read from outside, so they \
    have no Python or Java frames; record as root, or set kernel.yama.ptrace_scope to 0";
