//! The lines of a source file, as text.

use softstep_symbols::source::SourceFile;

/// Code that mixes tabs and spaces, as GNU's does, lines up only with this width.
const TAB_WIDTH: usize = 8;

/// Its lines, with spaces for tabs. They may hold other control characters.
pub fn lines_of(file: &SourceFile) -> Vec<String> {
    file.lines().map(|line| expand_tabs(&String::from_utf8_lossy(line))).collect()
}

fn expand_tabs(line: &str) -> String {
    let (mut expanded, mut column) = (String::with_capacity(line.len()), 0);
    for c in line.chars() {
        let (c, width) = if c == '\t' { (' ', TAB_WIDTH - column % TAB_WIDTH) } else { (c, 1) };
        expanded.extend(std::iter::repeat_n(c, width));
        column += width;
    }
    expanded
}
