//! Reports by process, thread and label.

use std::io;

use softstep_profile::Profile;
use softstep_profile::analysis::{by_label, by_process, by_thread};

use crate::terminal::{self, Page};
use crate::units::{CELL_WIDTH, amount_and_share};

fn table<K>(
    page: &mut Page<'_>,
    profile: &Profile,
    subject: &str,
    rows: &[(K, u64)],
    limit: usize,
    describe: impl Fn(&K) -> String,
) -> io::Result<()> {
    let whole = rows.iter().map(|row| row.1).sum();
    page.line(format!("{:>CELL_WIDTH$}  {subject}", "total"))?;
    page.rows(rows, limit, |page, (key, sum)| {
        page.line(format!("{}  {}", amount_and_share(profile.unit(), *sum, whole), describe(key)))
    })
}

pub fn processes(page: &mut Page<'_>, profile: &Profile, limit: usize) -> io::Result<()> {
    let subject = format!("{:>7}  program", "pid");
    table(page, profile, &subject, &by_process(profile), limit, |&(process, program)| {
        format!("{:>7}  {program}", profile.processes[process].pid)
    })
}

pub fn threads(page: &mut Page<'_>, profile: &Profile, limit: usize) -> io::Result<()> {
    let subject = format!("{:>7} {:>7}  {:<16} program", "pid", "tid", "thread");
    table(page, profile, &subject, &by_thread(profile), limit, |&(thread, name)| {
        let thread = &profile.threads[thread];
        let image = &profile.images[thread.image];
        let pid = profile.processes[image.process].pid;
        format!("{pid:>7} {:>7}  {name:<16} {}", thread.tid, image.program())
    })
}

pub fn label_values(
    page: &mut Page<'_>,
    profile: &Profile,
    key: &str,
    limit: usize,
) -> io::Result<()> {
    let rows = by_label(profile, key);
    if rows.iter().all(|(value, _)| value.is_none()) {
        terminal::warning(&format!("no sample has the label {key}"));
    }
    table(page, profile, key, &rows, limit, |value| value.unwrap_or("[no label]").into())
}
