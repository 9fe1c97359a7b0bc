//! Where a function begins and ends in its file.
//!
//! A profile has only a first line and the sampled ones. The rest is judged by indentation, which
//! works alike for every language, and at worst shows too few or too many lines that cost nothing.

use std::ops::RangeInclusive;

use softstep_profile::model::Function;

/// How far a function's name may be from what a runtime calls its first line. That is a decorator
/// in Python, and the first statement in Java.
const DECLARATION_REACH: u32 = 12;
/// The same for a file that may have been edited.
const EDITED_REACH: u32 = 40;
/// How far past its last sampled line a function's end is looked for.
const END_REACH: usize = 500;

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
    let name = identifier(&function.name)?;
    let is_near = |number: u32| {
        function.first_line == 0 || number.abs_diff(function.first_line) <= EDITED_REACH
    };
    Some(lines.iter().zip(1..).any(|(line, number)| is_near(number) && mentions(line, name)))
}

/// The last part of a qualified name: `push` for `Vec<T>::push<u8>`, and `run` for `Job#run`.
pub fn bare_name(name: &str) -> &str {
    let name = without_arguments(name);
    name.rsplit(['.', ':', '#']).next().unwrap_or(name)
}

/// A name without the generic arguments at its end.
pub fn without_arguments(name: &str) -> &str {
    let mut depth = 0;
    let is_opening = |&(_, c): &(usize, char)| {
        depth += i32::from(c == '>') - i32::from(c == '<');
        depth <= 0
    };
    let opening = name.ends_with('>').then(|| name.char_indices().rev().find(is_opening)).flatten();
    // In `Foo.<init>` the brackets are the name.
    let rest = opening.map(|(at, _)| name[..at].trim_end_matches("::"));
    rest.filter(|rest| rest.ends_with(is_in_word)).unwrap_or(name)
}

/// The word by which the source calls a function, unless it is a closure or the like.
fn identifier(name: &str) -> Option<&str> {
    let name = bare_name(name).trim_end_matches(['?', '!', '=']);
    Some(name).filter(|name| !name.is_empty() && name.chars().all(is_in_word))
}

fn is_in_word(c: char) -> bool {
    c.is_alphanumeric() || c == '_'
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

/// The line that names the function, at or near the one that the profile states.
fn declaration(lines: &[String], function: &Function, stated: u32) -> Option<u32> {
    let (name, stated_line) = (identifier(&function.name)?, line_at(lines, stated)?);
    let names_it = |&number: &u32| line_at(lines, number).is_some_and(|it| mentions(it, name));
    if stated_line.trim_start().starts_with('@') {
        return (stated..stated.saturating_add(DECLARATION_REACH)).find(names_it);
    }
    let encloses = |&number: &u32| {
        line_at(lines, number).is_some_and(|line| indentation(line) < indentation(stated_line))
    };
    let above = (stated.saturating_sub(DECLARATION_REACH)..stated).rev();
    Some(stated).filter(names_it).or_else(|| above.filter(encloses).find(names_it))
}

/// The last line of the block that `declaration` opens, which is no earlier than `known`.
fn end(lines: &[String], declaration: u32, known: u32) -> u32 {
    let Some(depth) = line_at(lines, declaration).map(indentation) else { return known };
    let rest = lines.iter().zip(1..).skip(known.max(declaration + 1) as usize - 1).take(END_REACH);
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
        assert_eq!(extent("class A {\n  int f() { g(); }\n}\n", "A.f", 2, 2), 2..=2);
    }

    #[test]
    fn lines_past_the_end_of_a_file_are_kept() {
        assert_eq!(extent("a\n", "f", u32::MAX, u32::MAX), u32::MAX..=u32::MAX);
        assert_eq!(extent("f\n", "f", 1, 9), 1..=9);
    }

    #[test]
    fn a_bare_name_has_no_scope_and_no_generic_arguments() {
        for (name, bare) in [
            ("Vec<a::B>::push<c::D<u8>>", "push"),
            ("app::sort::<u8>", "sort"),
            ("<app::A as core::B>::next", "next"),
            ("Job#run", "run"),
            ("p.Job.<init>", "<init>"),
            ("<module>", "<module>"),
            ("A::operator->", "operator->"),
        ] {
            assert_eq!(bare_name(name), bare);
        }
    }
}
