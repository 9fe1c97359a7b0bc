//! Telling a credential by its own shape, and finding where one ends.

use core::ops::Range;

use super::lists::{entries, is_listed};

/// How the tokens of well-known services begin.
const PREFIXES: &str = "ghp_ gho_ ghu_ ghs_ ghr_ github_pat_ glpat- glrt- gldt- sk- sk_live_ \
    sk_test_ rk_live_ rk_test_ whsec_ xoxb- xoxp- xoxa- xoxr- xoxs- xoxe- xapp- AIza ya29. hf_ npm_ \
    pypi- dop_v1_ dckr_pat_ shpat_ SG. hvs. glsa_ glc_ gsk_ tskey- AGE-SECRET-KEY- eyJ";
const FILE_TYPES: &str = "pem key crt p12 pfx jks json yaml yml toml ini conf cfg txt env jar der pub gpg asc csv parquet";
/// Values that choose a behaviour.
const SETTINGS: &str = "true false yes no on off 0 1 2 none null basic digest trust md5 peer";

/// Which part of a value is secret, and when.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Value {
    Any,
    /// A list in which every item is secret.
    Cookies,
    UnlessFile,
    /// Only one that looks made by a machine.
    IfRandom,
    /// What follows this byte, as in `user:password`.
    After(u8),
    /// The same with a colon, unless it is more like `user:group` or `host:port`.
    Login,
}

impl Value {
    /// Where the secret in `text` starts, if it holds one.
    pub fn secret_start(self, text: &[u8]) -> Option<usize> {
        let after = |separator| text.iter().position(|&byte| byte == separator).map(|at| at + 1);
        let start = match self {
            _ if is_listed(SETTINGS, text) || text.starts_with(b"$(") => return None,
            Self::UnlessFile | Self::Cookies | Self::IfRandom if is_file(text) => return None,
            // A compiler is told where the library is that has such a name.
            _ if text.ends_with(b".rlib") || text.ends_with(b".rmeta") => return None,
            Self::UnlessFile if is_sort_key(text) => return None,
            Self::IfRandom if !is_random(text) => return None,
            Self::After(separator) => after(separator)?,
            Self::Login => after(b':').filter(|&at| {
                let secret = &text[at..];
                !(secret.starts_with(b"/") || secret.len() <= 5 && is_number(secret))
            })?,
            _ => 0,
        };
        (start < text.len()).then_some(start)
    }
}

pub fn is_number(text: &[u8]) -> bool {
    text.iter().all(u8::is_ascii_digit)
}

/// As in `sort --key=2,3n`.
fn is_sort_key(text: &[u8]) -> bool {
    matches!(text, [b'1'..=b'9'] | [b'1'..=b'9', b',' | b'.' | b'n', ..]) && text.len() <= 7
}

fn is_file(text: &[u8]) -> bool {
    let extension = text.iter().rposition(|&byte| byte == b'.').map(|dot| &text[dot + 1..]);
    let is_path = match text {
        [b'.' | b'~', b'/', ..] | [b'.', b'.', b'/', ..] => true,
        // Base64 can start with a slash too.
        [b'/', ..] => {
            text.contains(&b'.') || !is_random(text) || text.split(|&it| it == b'/').count() > 4
        }
        _ => false,
    };
    is_path || !text.contains(&b'=') && extension.is_some_and(|it| is_listed(FILE_TYPES, it))
}

fn is_random(text: &[u8]) -> bool {
    let is_plain = |byte: &u8| byte.is_ascii_alphanumeric() || b"+/=_-".contains(byte);
    let runs = || text.split(|byte| b"/_-".contains(byte));
    let is_mixed = |run: &[u8]| {
        let has_both_cases = run.iter().skip(1).any(u8::is_ascii_uppercase) && run.len() >= 16;
        run.len() >= 8 && !is_number(run) && (run.iter().any(u8::is_ascii_digit) || has_both_cases)
    };
    text.len() >= 16 && text.iter().all(is_plain) && runs().any(is_mixed)
}

/// Whether a run of letters, digits, dots and dashes is some service's token.
pub fn is_token(run: &[u8]) -> bool {
    if run.len() < 16 || is_file(run) {
        return false;
    }
    let is_capital = |byte: &u8| byte.is_ascii_uppercase() || byte.is_ascii_digit();
    let is_amazon_s =
        matches!(run, [b'A', b'K' | b'S', b'I', b'A', ..]) && run.iter().all(is_capital);
    // Ordinary names begin so too, as `hf_model_cache` does, but are made of short words.
    let is_dense = |rest: &[u8]| {
        rest.split(|byte| b"._-".contains(byte))
            .any(|part| part.len() >= 16 || part.len() >= 8 && part.iter().any(is_capital))
    };
    is_amazon_s || entries(PREFIXES).any(|prefix| run.strip_prefix(prefix).is_some_and(is_dense))
}

pub fn is_quote(byte: u8) -> bool {
    byte == b'"' || byte == b'\''
}

pub fn is_name_byte(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'-' | b'.')
}

/// The length of the start of `text` in which all bytes pass.
pub fn span(text: &[u8], passes: impl Fn(u8) -> bool) -> usize {
    text.iter().position(|&byte| !passes(byte)).unwrap_or(text.len())
}

/// For text that starts with a quote, which may be escaped: what is inside, and where it ends.
pub fn quoted(text: &[u8]) -> Option<(Range<usize>, usize)> {
    let escapes = span(text, |byte| byte == b'\\');
    let quote = *text.get(escapes).filter(|&&byte| is_quote(byte))?;
    let (start, mut backslashes) = (escapes + 1, 0);
    for (at, &byte) in text.iter().enumerate().skip(start) {
        let closes = if escapes == 0 { backslashes % 2 == 0 } else { backslashes == escapes };
        // A shell joins quoted pieces, as in `'it'\''s'`.
        let goes_on = || match text[at + 1..] {
            [b'\\', b'\'', ..] => escapes == 0,
            [next, ..] => is_name_byte(next),
            [] => false,
        };
        if byte == quote && closes && !goes_on() {
            return Some((start..at - escapes, at + 1));
        }
        backslashes = if byte == b'\\' { backslashes + 1 } else { 0 };
    }
    Some((start..text.len(), text.len()))
}

/// For the text after `://`: where the password is. On the web, a lone user is often a token.
pub fn in_authority(scheme: &[u8], text: &[u8]) -> Option<Range<usize>> {
    let text = &text[..span(text, |byte| !byte.is_ascii_whitespace()).min(1024)];
    let authority = &text[..span(text, |byte| !b"/?".contains(&byte))];
    let at_sign = authority.iter().rposition(|&byte| byte == b'@');
    let Some(colon) =
        authority[..at_sign.unwrap_or(authority.len())].iter().position(|&it| it == b':')
    else {
        return at_sign
            .filter(|&end| scheme.starts_with(b"http") || is_random(&text[..end]))
            .map(|end| 0..end);
    };
    // People do not always escape a slash in a password. What else follows a colon is a port.
    let after = &authority[colon + 1..];
    let is_port =
        after.get(span(after, |it| it.is_ascii_digit())).is_none_or(|it| b",;\"'".contains(it));
    let unescaped =
        || text.iter().position(|&byte| byte == b'@').filter(|_| !is_port && text[0] != b'[');
    Some(colon + 1..at_sign.or_else(unescaped)?)
}
