//! Printing that users' text cannot turn against the terminal, and that a closed pipe cannot panic.

use std::fmt;
use std::io::{self, BufWriter, Write};
use std::os::fd::AsFd;

use anyhow::Context;
use rustix::termios::tcgetwinsize;
use softstep_profile::names::shorten;
use softstep_profile::printable::printable;

/// The width of a line that goes to a file or a pipe.
const FILE_WIDTH: usize = 200;

/// A name that is any shorter says too little, so in a narrow terminal the line wraps instead.
const LEAST_ROOM: usize = 36;

/// Lines for people. Everything in a line is made printable, so no caller can forget to.
pub struct Page<'a> {
    out: &'a mut dyn Write,
    width: usize,
}

impl<'a> Page<'a> {
    /// `stream` is where `out` ends up.
    fn new(out: &'a mut dyn Write, stream: impl AsFd) -> Self {
        let columns = tcgetwinsize(stream).map_or(0, |size| usize::from(size.ws_col));
        Self { out, width: if columns == 0 { FILE_WIDTH } else { columns } }
    }

    pub fn line(&mut self, text: impl fmt::Display) -> io::Result<()> {
        writeln!(self.out, "{}", printable(text.to_string().trim_end()))
    }

    /// How many characters names may take in a line whose other parts take so many.
    pub fn room(&self, taken: usize) -> usize {
        self.width.saturating_sub(taken).max(LEAST_ROOM)
    }

    /// Prints the columns of a row and then its name, shortened to fit.
    pub fn row(&mut self, columns: &str, name: &str) -> io::Result<()> {
        let room = self.room(columns.chars().count() + 2);
        self.line(format!("{columns}  {}", shorten(name, room)))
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
    (print(&mut Page::new(&mut out, io::stdout())).and_then(|()| out.flush()))
        .context("cannot write to standard output")
}

/// Prints a page to standard error, whose failure there is nowhere to report.
pub fn to_stderr(print: impl FnOnce(&mut Page<'_>) -> io::Result<()>) {
    let mut text = Vec::new();
    let _ =
        print(&mut Page::new(&mut text, io::stderr())).and_then(|()| io::stderr().write_all(&text));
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
