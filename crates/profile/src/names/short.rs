//! Shortens a name in the middle, so that its class and method stay.
//!
//! Each `…` stands for text that was left out, so a short name is a glob for the whole one.

use std::borrow::Cow;

/// A name of at most `width` characters. Template arguments and parameters go first, from the
/// innermost on, then the middle of the namespace, and only then part of the class or the method.
pub fn shorten(name: &str, width: usize) -> Cow<'_, str> {
    let fits = |text: &str| text.chars().nth(width).is_none();
    if fits(name) {
        return name.into();
    }
    match [cut_brackets(name, 2), cut_return_type(cut_brackets(name, 1))] {
        [name, _] | [_, name] if fits(&name) => name.into(),
        [_, name] => cut_middle(&name, width).into(),
    }
}

/// Leaves out what is inside so many pairs of brackets. Only a bracket that follows a name counts,
/// so `<Cart as Debug>::fmt`, `f.<locals>.g` and `run (a.py)` stay as they are.
fn cut_brackets(name: &str, depth: usize) -> String {
    let (mut text, mut open, mut previous) = (String::new(), 0, ' ');
    for (at, c) in name.char_indices() {
        let ends_in_operator = |text: &str| {
            let start =
                text.len() - text.bytes().rev().take(3).take_while(|c| b"<>=-".contains(c)).count();
            text[..start].ends_with("operator")
        };
        let is_operator = || ends_in_operator(&name[..at]);
        let follows_name = previous.is_alphanumeric()
            || "_>".contains(previous)
            || c == '<' && name[..at].strip_suffix(' ').is_some_and(ends_in_operator);
        let opens = matches!(c, '<' | '(') && (open > 0 || follows_name) && !is_operator();
        if matches!(c, '>' | ')') && open > 0 && previous != '-' {
            open -= 1;
        }
        if open < depth {
            text.push(c);
        } else if !text.ends_with('…') {
            text.push('…');
        }
        (open, previous) = (open + usize::from(opens), c);
    }
    if open == 0 { text } else { name.into() }
}

/// In a Java descriptor that follows the parameters, and may be a class with its package.
fn cut_return_type(name: String) -> String {
    match name.rsplit_once(')').filter(|(_, end)| end.ends_with(';')) {
        Some((start, _)) => format!("{start})…"),
        None => name,
    }
}

/// Where each part of a qualified name begins, apart from the first. What follows the name, such
/// as its file, belongs to the last part.
fn component_starts(name: &str) -> Vec<usize> {
    let (mut starts, mut open, last_scope) = (Vec::new(), 0usize, name.rfind("::"));
    for (at, c) in name.char_indices() {
        match c {
            ' ' if open == 0 && !starts.is_empty() => break,
            '(' if open == 0
                && name[..at].ends_with(char::is_alphanumeric)
                && last_scope < Some(at) =>
            {
                break;
            }
            '<' | '(' | '{' => open += 1,
            '>' | ')' | '}' => open = open.saturating_sub(1),
            '.' | '#' | '/' if open == 0 => starts.push(at + 1),
            ':' if open == 0 && name[..at].ends_with(':') => starts.push(at + 1),
            _ => {}
        }
    }
    starts
}

fn cut_middle(name: &str, width: usize) -> String {
    // Only the two ends can be kept, and so the cost does not grow with the name.
    let length = |text: &str| text.chars().take(width + 1).count();
    let last = |count: usize| {
        name.char_indices().rev().take(count).last().map_or("", |(at, _)| &name[at..])
    };
    let room = width.saturating_sub(1);
    let starts = component_starts(name);
    let class_and_method = starts.iter().nth_back(1).map(|&start| length(&name[start..]));
    let end = match class_and_method {
        Some(needed) if needed <= room => {
            // More of the end says more than the start does, once that has a third.
            let wanted = needed.max(room - room / 3);
            let lengths = starts.iter().map(|&start| length(&name[start..]));
            lengths.filter(|&it| it <= wanted).max().unwrap_or(needed)
        }
        Some(_) => room,
        None => room - room / 3,
    };
    // A few letters of a package's name would only distract.
    let mut heads = starts.iter().map(|&start| length(&name[..start]));
    let head = match class_and_method {
        Some(_) => heads.rfind(|&it| it <= room - end).unwrap_or(0),
        None => room - end,
    };
    format!("{name:.head$}…{}", last(end))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::filter::Glob;

    const MAP: &str = "std::map<std::pair<int, long>, std::vector<char> >::operator[]";

    #[test]
    fn a_short_name_keeps_the_class_and_the_method() {
        for (name, width, expected) in [
            ("com.sun.tools.javac.comp.Attr.visitApply", 40, None),
            ("com.sun.tools.javac.comp.Attr.visitApply", 24, Some("com.sun.…Attr.visitApply")),
            ("com.sun.tools.javac.comp.Attr.visitApply", 16, Some("…Attr.visitApply")),
            (MAP, 55, Some("std::map<std::pair<…>, std::vector<…> >::operator[]")),
            (MAP, 30, Some("std::map<…>::operator[]")),
            ("ns::Set<long, long>::operator<<", 24, Some("ns::Set<…>::operator<<")),
            (
                "<shop::cart::Cart<T, A> as Debug>::fmt",
                36,
                Some("<shop::cart::Cart<…> as Debug>::fmt"),
            ),
            ("a.long.package.Cart.add (shop/Cart.java)", 30, Some("a.…Cart.add (shop/Cart.java)")),
            (
                "java.lang.ref.Queue.remove(J)Ljava/lang/Ref;",
                36,
                Some("java.lang.ref.Queue.remove(…)…"),
            ),
            ("std::operator< <char, std::allocator<char> >", 24, Some("std::operator< <…>")),
            ("größe_größe_größe_größe", 10, Some("grö…_größe")),
        ] {
            assert_eq!(shorten(name, width), expected.unwrap_or(name));
        }
    }

    #[test]
    fn a_short_name_fits_and_is_a_glob_for_the_whole_one() {
        for name in [MAP, "f<g<(a", "a::b::c::d>>)", "....", "x.y(Ljava/lang/String;)V #2", ""] {
            for width in 1..70 {
                let short = shorten(name, width);
                assert!(short.chars().count() <= width, "{short}");
                assert!(short.parse::<Glob>().unwrap().matches(name), "{short}");
            }
        }
    }
}
