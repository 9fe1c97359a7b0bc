//! Printing that users' text cannot turn against the terminal, and that a closed pipe cannot panic.

use std::fmt;
use std::io::{self, BufWriter, Write};

use anyhow::Context;
use softstep_profile::printable::printable;

/// Lines for people. Everything in a line is made printable, so no caller can forget to.
pub struct Page<'a>(&'a mut dyn Write);

impl Page<'_> {
    pub fn line(&mut self, text: impl fmt::Display) -> io::Result<()> {
        writeln!(self.0, "{}", printable(text.to_string().trim_end()))
    }

    /// Prints at most `limit` rows, and then how many were left out.
    pub fn rows<T>(
        &mut self,
        rows: &[T],
        limit: usize,
        mut print: impl FnMut(&mut Self, &T) -> io::Result<()>,
    ) -> io::Result<()> {
        for row in rows.iter().take(limit) {
            print(self, row)?;
        }
        match rows.len().saturating_sub(limit) {
            0 => Ok(()),
            rest => self.line(format!("... and {rest} more; --limit 0 shows all")),
        }
    }
}

/// Prints a page to standard output.
pub fn to_stdout(print: impl FnOnce(&mut Page<'_>) -> io::Result<()>) -> anyhow::Result<()> {
    let mut out = BufWriter::new(io::stdout().lock());
    (print(&mut Page(&mut out)).and_then(|()| out.flush()))
        .context("cannot write to standard output")
}

/// Prints a page to standard error, whose failure there is nowhere to report.
pub fn to_stderr(print: impl FnOnce(&mut Page<'_>) -> io::Result<()>) {
    let mut text = Vec::new();
    let _ = print(&mut Page(&mut text)).and_then(|()| io::stderr().write_all(&text));
}

/// Whether a reader has closed the pipe early, as `head` does.
pub fn is_closed_pipe(error: &anyhow::Error) -> bool {
    let cause = error.downcast_ref::<io::Error>();
    cause.is_some_and(|cause| cause.kind() == io::ErrorKind::BrokenPipe)
}

pub fn warning(text: &str) {
    to_stderr(|page| page.line(format!("warning: {text}")));
}

pub fn error(text: &str) {
    to_stderr(|page| page.line(format!("error: {text}")));
}
