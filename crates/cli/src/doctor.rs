//! `softstep doctor`.

use anyhow::ensure;
use softstep_recorder::checkup::{self, Verdict};

use crate::terminal;

pub fn run() -> anyhow::Result<()> {
    let findings = checkup::run();
    terminal::to_stdout(|page| {
        findings.iter().try_for_each(|finding| {
            let verdict = match finding.verdict {
                Verdict::Works => "ok",
                Verdict::Limited => "limited",
                Verdict::Broken => "BROKEN",
            };
            page.line(format!("{verdict:<8} {:<12} {}", finding.subject, finding.text))
        })
    })?;
    let can_record = findings.iter().all(|finding| finding.verdict != Verdict::Broken);
    ensure!(can_record, "softstep cannot record here until what is broken is mended");
    Ok(())
}
