//! Where a function begins and ends in its file.
//!
//! A profile has only a first line and the sampled ones. The rest is judged by indentation, which
//! works alike for every language, and at worst shows too few or too many lines that cost nothing.

use std::ops::RangeInclusive;

use softstep_profile::model::{Function, Language};

use super::names::{identifier, is_in_word, last_word};

/// How far from the lines that a profile gives a function's two ends are looked for.
const REACH: usize = 500;
/// How far a declaration may have moved in a file that is known only by its name.
const MAX_SHIFT: u32 = 40;

/// The lines of a function that has samples from the first to the last of `sampled`.
pub fn of(
    lines: &[String],
    function: &Function,
    sampled: RangeInclusive<u32>,
) -> RangeInclusive<u32> {
    let (first, last) = sampled.into_inner();
    let stated = if function.first_line == 0 { first } else { function.first_line };
    let declaration = declaration(lines, function, stated).unwrap_or(stated);
    declaration.min(stated).min(first)..=end(lines, declaration, last.max(declaration))
}

/// Whether these may be the lines of the file that declares a function. `None` if its name does not
/// help to tell.
pub fn may_declare(lines: &[String], function: &Function) -> Option<bool> {
    let name = last_word(&function.name)?;
    // A closure may be anywhere in the function that it is named after.
    let is_anywhere = function.first_line == 0 || identifier(&function.name).is_none();
    let is_near = |number: u32| is_anywhere || number.abs_diff(function.first_line) <= MAX_SHIFT;
    Some(lines.iter().zip(1..).any(|(line, number)| is_near(number) && mentions(line, &name)))
}

fn mentions(line: &str, name: &str) -> bool {
    line.split(|c| !is_in_word(c)).any(|word| word == name)
}

fn line_at(lines: &[String], number: u32) -> Option<&str> {
    lines.get((number as usize).checked_sub(1)?).map(String::as_str)
}

fn indentation(line: &str) -> usize {
    line.len() - line.trim_start().len()
}

/// The line that names the function: `stated`, one below its decorators, or one that encloses it.
fn declaration(lines: &[String], function: &Function, stated: u32) -> Option<u32> {
    let (name, stated_line) = (identifier(&function.name)?, line_at(lines, stated)?);
    let names_it = |&number: &u32| line_at(lines, number).is_some_and(|it| mentions(it, &name));
    if stated_line.trim_start().starts_with('@') {
        return (stated..).take(REACH).find(names_it);
    }
    // A class file gives the first statement, which may well call the method by its own name.
    if function.first_line != 0 && function.language != Some(Language::JAVA) && names_it(&stated) {
        return Some(stated);
    }
    let mut depth = indentation(stated_line);
    let encloses = |&number: &u32| {
        let line = &lines[number as usize - 1];
        let text = line.trim();
        let opens = indentation(line) < depth && !text.is_empty() && !continues_block(text);
        depth = if opens { indentation(line) } else { depth };
        opens
    };
    (1..stated).rev().take(REACH).filter(encloses).filter(names_it).last()
}

/// The last line of the block that `declaration` opens, which is no earlier than `known`.
fn end(lines: &[String], declaration: u32, known: u32) -> u32 {
    let Some(depth) = line_at(lines, declaration).map(indentation) else { return known };
    let rest = lines.iter().zip(1..).skip(known.max(declaration + 1) as usize - 1).take(REACH);
    let mut last = known;
    for (line, number) in rest.filter(|(line, _)| !line.trim().is_empty()) {
        let text = line.trim();
        if indentation(line) > depth {
            last = number;
        } else if indentation(line) == depth && (text.starts_with('}') || text == "end") {
            return number;
        } else if !continues_block(text) {
            break;
        }
    }
    last
}

/// Whether a line belongs to a function although it is not indented within it.
fn continues_block(text: &str) -> bool {
    let is_label = text.strip_suffix(':').is_some_and(|label| label.chars().all(is_in_word));
    let first_word = text.split(|c| !is_in_word(c)).next().unwrap_or_default();
    is_label
        || text.starts_with(['{', ')', '#'])
        || ["where", "rescue", "else", "ensure"].contains(&first_word)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn extent(text: &str, name: &str, first_line: u32, sampled: u32) -> RangeInclusive<u32> {
        let lines = Vec::from_iter(text.lines().map(String::from));
        let function = Function { name: name.into(), first_line, ..Function::default() };
        of(&lines, &function, sampled..=sampled)
    }

    #[test]
    fn a_function_ends_where_its_indentation_does() {
        let c = "int a;\nint f(void)\n{\n  g();\n#if X\nout:\n  h();\n}\nint b;\n";
        assert_eq!(extent(c, "f", 2, 2), 2..=8);
        assert_eq!(extent(c, "f", 2, 8), 2..=8);
        let python = "@cache\ndef f(\n  a,\n):\n  g()\n\n  h()\n\n# Next.\ndef k():\n  pass\n";
        assert_eq!(extent(python, "f", 1, 5), 1..=7);
        let ruby = "class A\n  def f?\n    g\n  rescue E\n    h\n  end\nend\n";
        assert_eq!(extent(ruby, "A#f?", 2, 3), 2..=6);
        let java = "class A {\n  int f() {\n\n    g();\n    h();\n  }\n}\n";
        assert_eq!(extent(java, "p.A.f", 4, 4), 2..=6);
        let recursive = "int f(void)\n{\n  if (f())\n    f();\n  g();\n}\n";
        assert_eq!(extent(recursive, "f", 0, 4), 1..=6);
        assert_eq!(extent("class A {\n  int f() { g(); }\n}\n", "A.f", 2, 2), 2..=2);
    }

    #[test]
    fn lines_past_the_end_of_a_file_are_kept() {
        assert_eq!(extent("a\n", "f", u32::MAX, u32::MAX), u32::MAX..=u32::MAX);
        assert_eq!(extent("f\n", "f", 1, 9), 1..=9);
    }
}
