//! Turns the kernel's sample into one of the spool's.

use softstep_runtimes::Subject;
use softstep_spool::{Author, End, Frame, Obstacle, Record};
use softstep_symbols::Kernel;

use super::late::LateSamples;
use super::process::{Process, Sampler};
use super::records::{Sample, Stamp, User};
use crate::sources::remote::{Interruption, Request, Walked, Walker};
use crate::sources::writer::SpoolWriter;
use crate::sys;
use crate::well_known::is_loader;

/// The key of the kernel's module.
pub const KERNEL_KEY: u64 = u64::from_be_bytes(*b"[kernel]");

impl Process {
    /// Whether a sample shows that the program has started, and so will load no agent.
    fn is_started_by(&self, sample: &Sample, writer: &SpoolWriter) -> bool {
        match &sample.user {
            User::At(registers) => (self.space.path_at(registers.pc()))
                .is_some_and(|path| writer.policy.covers_all || !is_loader(path)),
            User::OtherArchitecture => true,
            User::Gone => false,
        }
    }

    pub fn take(
        &mut self,
        Stamp { tid, time_ns, .. }: Stamp,
        sample: Sample,
        (walker, late, kernel): (&mut Walker, &mut LateSamples, Option<&Kernel>),
        writer: &SpoolWriter,
    ) {
        if self.sampler == Sampler::Undecided && self.is_started_by(&sample, writer) {
            self.decide(writer);
        }
        self.space.snapshots().inspect(|snapshots| snapshots.discard_before(time_ns));
        let Some(image) = self.sampled_image(tid) else { return };
        if let User::OtherArchitecture = sample.user {
            self.refuse(image, Obstacle::OtherArchitecture, writer);
        }
        let Some((thread, own_tid)) = self.identify(tid, time_ns, writer) else { return };
        let author = Author { image, time_ns };

        let used_ns = || Some(sys::process::cpu_ns(self.pid)?.saturating_sub(self.earlier_cpu_ns));
        if !self.ceiling.admits(self.sampled_ns, self.threads.len(), used_ns) {
            return;
        }

        // The name may not be there yet, so it is looked for after 1, 2, 4 and so on samples.
        let Some(known) = self.threads.get_mut(&tid) else { return };
        let samples = &mut known.samples_without_full_name;
        *samples = samples.saturating_add(1);
        let subject = Subject { tid: own_tid, ..Subject::default() };
        let request = Request { subject, wants_name: samples.is_power_of_two() };
        walker.stack.clear();
        for (index, &address) in sample.kernel_chain.iter().enumerate() {
            let Some(kernel) = kernel else { return };
            let address = kernel.offset_of(address - u64::from(index > 0));
            walker.stack.push(Frame::Native { module: KERNEL_KEY, address });
        }
        let Walked { end, is_late, name, .. } = match sample.user {
            // In `exec` and `exit` the program's memory has gone before the thread has.
            User::At(registers) if !(sample.is_in_kernel && sample.stack.is_empty()) => {
                let chain = &sample.user_chain;
                let at = Interruption { tid, time_ns, registers, copy: sample.stack, chain };
                walker.walk_copy(&mut self.space, request, at)
            }
            _ => Walked::ending(End::Root),
        };

        if let Some(name) = name {
            writer.emit(author, Record::FullName { thread }, &[&name]);
            *samples = u16::MAX;
        }
        // A runtime's flag is set only in a process that the engine saw start. Later it would not
        // help code that is compiled already, and an attach must leave no trace.
        for flag in walker.findings().flags.drain(..) {
            if !(self.was_seen_to_begin() && self.space.set_flag(flag).is_ok()) {
                writer.remark(flag.if_late);
            }
        }
        if !walker.findings().objects.is_empty() && self.space.is_memory_denied() {
            writer.note_denied_memory(self.pid);
        }
        writer.announce(author, walker.findings());
        // A sample in the kernel is never held back. There, whether a copier is late depends on the
        // work that was sampled, so replacing late samples would bias the profile.
        match (sample.is_in_kernel, is_late) {
            (true, _) => writer.write_sample(author, thread, (1, end), &walker.stack),
            (false, true) => late.hold(author, thread, end, &walker.stack),
            (false, false) => {
                writer.write_sample(author, thread, (1 + late.replace(thread), end), &walker.stack)
            }
        }
        self.sampled_ns += writer.policy.period_ns;
    }
}
