//! What is kept of a command line. Credentials are masked before they reach the spool, which may
//! outlive its recorder, so this runs in the agent too, and allocates nothing.

mod lists;
mod names;
mod scanner;
#[cfg(test)]
mod tests;
mod values;

use scanner::Scanner;
use softstep_spool::Arguments;

/// What stands in the place of a credential.
const MASK: &[u8] = b"***";

/// The pieces that, joined, give the words as they are to be stored, each ended by NUL.
pub fn kept<'a>(
    words: impl Iterator<Item = &'a [u8]> + Clone,
    keep: Arguments,
) -> impl Iterator<Item = &'a [u8]> + Clone {
    let mut words = words.take(if keep == Arguments::None { 1 } else { usize::MAX });
    // The word that is under way, and how much of it has been dealt with.
    let (mut scanner, mut current) = (Scanner::default(), None);
    let pairs = core::iter::from_fn(move || {
        let (word, done): (&[u8], usize) = current.take().or_else(|| {
            scanner.begin_word();
            words.next().map(|word| (if keep == Arguments::None { program(word) } else { word }, 0))
        })?;
        Some(match (keep != Arguments::Full).then(|| scanner.next_secret(word)).flatten() {
            Some(secret) => {
                current = Some((word, secret.end));
                [&word[done..secret.start], if secret.is_empty() { b"" } else { MASK }]
            }
            None => [&word[done..], b"\0"],
        })
    });
    pairs.flatten()
}

/// A server may have put a whole title in the place of its first argument.
fn program(word: &[u8]) -> &[u8] {
    let is_path = matches!(word, [b'/' | b'.', ..]);
    let end = word.windows(2).position(|pair| pair[0] == b' ' && (!is_path || pair[1] == b'-'));
    &word[..end.unwrap_or(word.len())]
}
