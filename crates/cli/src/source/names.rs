//! How source code, and people, spell the names of functions.

/// What joins the parts of a qualified name, in any language.
pub const SEPARATORS: [char; 3] = ['.', ':', '#'];

/// A name without generic arguments: `Vec::push` for `Vec<T>::push<u8>`. Brackets that follow no
/// word stay, as in `Job.<init>` and `<Job as Run>::run`.
pub fn without_arguments(name: &str) -> String {
    let (mut kept, mut depth) = (String::new(), 0usize);
    for c in name.replace("::<", "<").chars() {
        match c {
            '<' if depth > 0 => depth += 1,
            '<' if kept.ends_with(is_in_word) && !kept.ends_with("operator") => depth = 1,
            '>' if depth > 0 => depth -= 1,
            _ if depth > 0 => {}
            _ => kept.push(c),
        }
    }
    kept
}

/// The last part of a qualified name: `push` for `Vec<T>::push<u8>`, and `run` for `Job#run`.
pub fn bare_name(name: &str) -> String {
    without_arguments(name).rsplit(SEPARATORS).next().unwrap_or_default().into()
}

/// The word by which the source calls a function, unless it is a closure or the like.
pub fn identifier(name: &str) -> Option<String> {
    as_word(&bare_name(name))
}

/// The last word of a qualified name: `sort` for `app::sort::{{closure}}`.
pub fn last_word(name: &str) -> Option<String> {
    without_arguments(name).rsplit(SEPARATORS).find_map(as_word)
}

fn as_word(part: &str) -> Option<String> {
    let word = part.trim_end_matches(['?', '!', '=']);
    (word.starts_with(|c: char| !c.is_numeric()) && word.chars().all(is_in_word))
        .then(|| word.into())
}

pub fn is_in_word(c: char) -> bool {
    c.is_alphanumeric() || c == '_'
}

#[cfg(test)]
mod tests {
    use super::*;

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
            ("A<int>::operator<<", "operator<<"),
        ] {
            assert_eq!(bare_name(name), bare);
        }
    }
}
