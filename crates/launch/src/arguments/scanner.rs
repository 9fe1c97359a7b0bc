//! Finds the credentials in a command, word by word. A word may itself be a script, a URL, a
//! header or a document, so each run of name-like bytes in it is judged by what is around it.

use core::ops::Range;

use super::lists::{entries, is_listed};
use super::names::{self, Tools};
use super::values::{self, Value, is_name_byte, is_number, is_quote, span};

/// URLs whose path is the secret.
const WEBHOOKS: &str = "hooks.slack.com/services/ discord.com/api/webhooks/ api.telegram.org/bot";
/// Parameters of a query that are secret only there.
const IN_QUERY: &str = "key sig signature code x-amz-signature x-goog-signature session";
/// Programs and options that read a secret from what is piped to them.
const READS_SECRET: &str = "-S -kS --password-stdin --with-token --stdin chpasswd";
/// Rules look ahead by a few times this much before they give up.
const LOOK_AHEAD: usize = 256;

#[derive(Clone, Default)]
pub struct Scanner {
    tools: Tools,
    /// What the next token is, by the one before it.
    pending: Option<Value>,
    /// Whether the last token was an option that takes a script, such as `-c`.
    expects_script: bool,
    /// Whether the last token was an option that takes any name, such as `-o`.
    expects_name: bool,
    /// Whether spaces in this word part one token from the next.
    is_script: bool,
    /// The quote that is open, or 0.
    quote: u8,
    at: usize,
}

/// What ends a value that has no quotes of its own.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Ending {
    /// Only the end of the word.
    Word,
    /// Also the start of another field.
    Field,
    /// Also a space.
    Token,
    /// Also any `&`.
    Parameter,
}

impl Scanner {
    pub fn begin_word(&mut self) {
        (self.is_script, self.quote, self.at) = (self.expects_script, 0, 0);
        self.expects_script = false;
    }

    /// The next secret in the word. Each lies after the last. An empty one only says how far the
    /// scan has come, so that a caller who cuts long words does not pay for all of one.
    pub fn next_secret(&mut self, word: &[u8]) -> Option<Range<usize>> {
        let pause = self.at + 4 * LOOK_AHEAD;
        while let Some(&byte) = word.get(self.at) {
            let start = self.at;
            if start >= pause {
                return Some(start..start);
            }
            let before = if start == 0 { b' ' } else { word[start - 1] };
            let is_next_token = before.is_ascii_whitespace() && !byte.is_ascii_whitespace();
            let is_line_break = word[start..].starts_with(b"\\\n");
            if is_next_token
                && !is_line_break
                && let Some(secret) = self.take_pending(word)
            {
                return Some(secret);
            }
            if is_name_byte(byte) {
                self.at += span(&word[start..], is_name_byte);
                if let secret @ Some(_) = self.judge(word, start, before) {
                    return secret;
                }
                continue;
            }
            self.at += 1;
            self.is_script |= byte.is_ascii_whitespace();
            if before == b'\\' {
                continue;
            } else if is_quote(byte) && (self.quote == 0 || self.quote == byte) {
                self.quote ^= byte;
            } else if self.is_script
                && self.quote == 0
                && b";|&\n".contains(&byte)
                && before != b'>'
            {
                (self.tools, self.pending) = Default::default();
            }
        }
        None
    }

    fn take_pending(&mut self, word: &[u8]) -> Option<Range<usize>> {
        let value = self.pending.take()?;
        let rest = &word[self.at..];
        let token = &rest[..span(rest, |byte| !byte.is_ascii_whitespace())];
        let is_ports = token.contains(&b':') && token.split(|it| b":.".contains(it)).all(is_number);
        // An option that prompts for its secret is followed by the next option.
        if matches!(
            token,
            [b'-', b'-', ..] | [b'-', _] | [b'-' | b'|' | b';' | b'<' | b'>'] | b"&&"
        ) || is_ports
        {
            return None;
        }
        self.value(word, self.at, value, if self.at == 0 { Ending::Word } else { Ending::Token })
    }

    /// The secret in the value that starts at `start`. If there is one, the scan goes on after it.
    fn value(
        &mut self,
        word: &[u8],
        start: usize,
        value: Value,
        ending: Ending,
    ) -> Option<Range<usize>> {
        let text = &word[start..];
        let (inside, length) = match values::quoted(text) {
            _ if ending == Ending::Word && self.quote == 0 => (0..text.len(), text.len()),
            Some(quoted) if text[0] != self.quote => quoted,
            _ => {
                let length = self.length(text, value, ending);
                (0..length, length)
            }
        };
        let secret = value.secret_start(&text[inside.clone()])?;
        self.at = start + length;
        Some(start + inside.start + secret..start + inside.end)
    }

    fn length(&self, text: &[u8], value: Value, ending: Ending) -> usize {
        let starts_field = |rest: &[u8]| {
            let rest = &rest[..rest.len().min(32)];
            let name = span(rest, |byte| is_name_byte(byte) || byte == b' ');
            name > 0 && matches!(rest[name..], [b'=', next, ..] if next != b'=')
        };
        // These kinds may turn out to be no secret, and then are scanned again.
        let is_bounded = matches!(value, Value::IfRandom | Value::Login | Value::After(_));
        let end = (0..text.len()).find(|&at| {
            let (byte, rest) = (text[at], &text[at + 1..]);
            let ends_token = rest.first().is_none_or(u8::is_ascii_whitespace);
            match byte {
                _ if is_bounded && at > 16 * LOOK_AHEAD => true,
                _ if at > 0 && text[at - 1] == b'\\' => false,
                _ if byte == self.quote || byte == b'\n' => true,
                _ if ending == Ending::Word
                    || value == Value::Cookies && ending == Ending::Field =>
                {
                    false
                }
                b'&' | b'#' if ending == Ending::Parameter => true,
                b' ' | b'\t' if ending == Ending::Field => {
                    let name = span(rest, is_name_byte);
                    rest.starts_with(b"-") || name > 0 && rest[name..].starts_with(b"=")
                }
                b' ' | b'\t' => true,
                b';' | b')' | b'}' | b',' if self.is_script && ends_token => true,
                b'&' | b';' | b',' => starts_field(rest),
                _ => false,
            }
        });
        end.unwrap_or(text.len())
    }

    /// How far a value reaches that is joined to its name.
    fn ending(&self, before: u8) -> Ending {
        match before {
            b'?' | b'&' => Ending::Parameter,
            b';' => Ending::Field,
            _ if self.is_script && self.quote == 0 => Ending::Token,
            _ => Ending::Field,
        }
    }

    /// Judges the run from `start` to where the scan is.
    fn judge(&mut self, word: &[u8], start: usize, before: u8) -> Option<Range<usize>> {
        let (run, rest) = word[start..].split_at(self.at - start);
        let starts_token = before.is_ascii_whitespace() || b"\"'(`;|&".contains(&before);
        let ends_token = rest.first().is_none_or(|&it| it.is_ascii_whitespace() || is_quote(it));
        if values::is_token(run) {
            return Some(start..self.at);
        }
        if starts_token && let secret @ Some(_) = self.tool_option(word, start, ends_token) {
            return secret;
        }
        if let secret @ Some(_) = self.by_surroundings(word, start, before) {
            return secret;
        }
        if ends_token && (starts_token || b"/:".contains(&before)) {
            return self.note_token(word, start, starts_token);
        }
        None
    }

    /// An option that takes a secret in one of the programs that the command has named.
    fn tool_option(&mut self, word: &[u8], start: usize, ends_token: bool) -> Option<Range<usize>> {
        let run = &word[start..self.at];
        let is_curl_s_cluster = self.tools.has(Tools::CURL)
            && matches!(run, [b'-', b'a'..=b'z' | b'A'..=b'Z', .., b'u'])
            && run.len() <= 7
            && ends_token;
        let run = if is_curl_s_cluster { b"-u" } else { run };
        // For a container, `-u` takes a user and a group.
        let any_program_s = [(b'?', &b"-u"[..]), (b'?', b"--user")];
        let any_program_s = any_program_s.into_iter().filter(|_| !self.tools.has(Tools::CONTAINER));
        let (sign, option) =
            self.tools.options().chain(any_program_s).find(|&(sign, option)| {
                run == option || option.len() == 2 && sign != b'?' && run.starts_with(option)
            })?;
        let value = match sign {
            b':' | b'%' | b',' => Value::After(sign),
            b'?' => Value::Login,
            _ => Value::Any,
        };
        if run == option && ends_token {
            let is_joined = word.get(self.at).is_some_and(|&it| is_quote(it) && it != self.quote);
            if !is_joined {
                self.pending = (sign != b'+').then_some(value);
                return None;
            }
        }
        let joined = start + option.len();
        let joined = joined + usize::from(option.len() > 2 && word.get(joined) == Some(&b'='));
        let ending = if self.is_script { Ending::Token } else { Ending::Word };
        self.value(word, joined, value, ending)
    }

    /// A URL, an assignment, a header, a field or a data source.
    fn by_surroundings(&mut self, word: &[u8], start: usize, before: u8) -> Option<Range<usize>> {
        let (run, rest) = word[start..].split_at(self.at - start);
        let shifted = |range: Range<usize>, by: usize| range.start + by..range.end + by;
        let token_end = |from: usize| {
            from + span(&word[from..], |byte| !byte.is_ascii_whitespace() && !is_quote(byte))
        };
        let secret = match rest {
            [b':', b'/', b'/', authority @ ..] => {
                shifted(values::in_authority(run, authority)?, self.at + 3)
            }
            _ if run.starts_with(b"-----BEGIN") => {
                let header = &rest[..rest.len().min(32)];
                header.windows(7).any(|it| it == b"PRIVATE").then_some(start..word.len())?
            }
            [b'>', text @ ..] if before == b'<' => {
                let text = &text[..span(text, |byte| byte != b'<')];
                names::value_of(run)?.secret_start(text.trim_ascii())?;
                shifted(0..text.len(), self.at + 1)
            }
            [b'/', ..] => match entries(WEBHOOKS).find(|hook| word[start..].starts_with(hook)) {
                Some(hook) => start + hook.len()..token_end(start + hook.len()),
                // Oracle's clients take `user/password@service`.
                None if word[..start].ends_with(b"thin:")
                    || self.tools.has(Tools::ORACLE) && b" =".contains(&before) =>
                {
                    self.at + 1..self.at + span(&word[self.at..token_end(self.at)], |it| it != b'@')
                }
                None => return None,
            },
            _ => {
                return self
                    .assignment(word, start, before)
                    .or_else(|| self.data_source(word, start, before));
            }
        };
        self.at = self.at.max(secret.end);
        (!secret.is_empty()).then_some(secret)
    }

    /// `name=value`, `Name: value`, `"name": "value"` and their kin.
    fn assignment(&mut self, word: &[u8], start: usize, before: u8) -> Option<Range<usize>> {
        let (name, rest) = word[start..].split_at(self.at - start);
        let closing = span(&rest[..rest.len().min(5)], |it| is_quote(it) || b"\\]".contains(&it));
        let is_key = closing > 0 && (is_quote(before) || before == b'[');
        let at = if is_key { closing } else { 0 };
        let gap = span(&rest[at..rest.len().min(at + 8)], |byte| byte == b' ');
        let (length, is_colon) = match rest[at + gap..] {
            [b'=', b'>', ..] if is_key => (2, true),
            [b'=', b'=', ..] | [b':', b':', ..] => return None,
            [b'=', ..] => (1, false),
            [b':', ..] if is_key || gap == 0 => (1, true),
            _ => return None,
        };
        let at = at + gap + length;
        let spaces = if is_colon || gap > 0 { span(&rest[at..], |it| it == b' ') } else { 0 };
        let in_query = b"?&".contains(&before) && is_listed(IN_QUERY, name);
        let value = in_query.then_some(Value::Any).or_else(|| names::value_of(name))?;
        // With no space, a colon more often parts a host from its port or an image from its tag.
        if is_colon && !is_key && spaces == 0 {
            let is_header = matches!(name, [b'x' | b'X', b'-', ..] | [b'-', b'-', ..]);
            let is_known =
                is_listed("authorization cookie pass password apikey private-token", name);
            if !(is_header || is_known) {
                return None;
            }
        }
        let ending = match self.ending(before) {
            _ if is_key => Ending::Token,
            _ if is_colon => Ending::Field,
            ending => ending,
        };
        // Quotes around the name are no part of the value.
        let outer = self.quote;
        if is_key && outer == before && rest[0] == before {
            self.quote = 0;
        }
        let secret = match rest.get(at + spaces) {
            Some(b'{' | b'[') if is_key => None,
            _ => self.value(word, self.at + at + spaces, value, ending),
        };
        if secret.is_none() {
            self.quote = outer;
        }
        secret
    }

    /// `user:password@host`, with no scheme before it.
    fn data_source(&mut self, word: &[u8], start: usize, before: u8) -> Option<Range<usize>> {
        let (user, rest) = word[start..].split_at(self.at - start);
        let rest = rest.strip_prefix(b":").filter(|_| b" =\"'".contains(&before))?;
        let rest = &rest[..rest.len().min(LOOK_AHEAD)];
        let token = &rest[..span(rest, |byte| !b" \n/\"':".contains(&byte))];
        let length = token.iter().rposition(|&byte| byte == b'@').filter(|&length| length > 0)?;
        if token.len() < length + 3
            || token[length..].starts_with(b"@sha256")
            || is_listed("npm jsr mailto workspace", user)
        {
            return None;
        }
        let start = self.at + 1;
        self.at = start + length;
        Some(start..self.at)
    }

    /// Takes note of a whole token, for what it says about those after it.
    fn note_token(&mut self, word: &[u8], start: usize, is_whole: bool) -> Option<Range<usize>> {
        let (token, rest) = word[start..].split_at(self.at - start);
        let is_name = core::mem::replace(&mut self.expects_name, is_listed("-o --name", token));
        if let [b'-', second, ..] = token {
            self.expects_script =
                rest.is_empty() && *second != b'-' && token.len() <= 5 && token.ends_with(b"c");
            // A compiler's options end in any name, and take no further word.
            if is_whole && !b"DlWfILU".contains(second) {
                self.pending = self.pending.or_else(|| names::value_of(token));
            }
            return None;
        }
        let is_before_quote = matches!(rest, [b' ', b'\'' | b'"', ..]);
        if is_listed("bearer requirepass masterauth", token)
            || is_listed("password by", token)
                && is_before_quote
                && (token.len() > 2 || is_identified(&word[..start]))
        {
            self.pending = Some(Value::Any);
        } else if self.tools.has(Tools::SET) {
            self.pending = self.pending.or_else(|| names::value_of(token));
        } else if self.is_script && is_listed("echo printf", token) {
            return self.piped_secret(word);
        }
        if self.tools.has(Tools::HTPASSWD) && self.pending.is_none() && is_whole {
            // Which word is the password depends on the options, so the user's name goes too.
            return Some(start..self.at).filter(|_| !token.contains(&b'.'));
        }
        // What `sshpass` runs has a `-p` of its own.
        self.tools.remove(Tools::SSHPASS);
        if !is_name && token.len() <= 16 && !token.contains(&b'.') {
            self.tools.note_program(token);
        }
        None
    }

    /// What `echo` is given, if that goes to a program that reads a secret.
    fn piped_secret(&mut self, word: &[u8]) -> Option<Range<usize>> {
        let rest = &word[self.at..word.len().min(self.at + 8 * LOOK_AHEAD)];
        let pipe =
            rest.iter().position(|byte| b"|\n".contains(byte)).filter(|&at| rest[at] == b'|')?;
        let reader = &rest[pipe + 1..];
        let mut words =
            reader[..span(reader, |it| !b"|;&\n".contains(&it))].split(|&it| it == b' ');
        let is_sudo = words.clone().any(|word| word == b"sudo");
        let reads =
            |word: &[u8]| entries(READS_SECRET).any(|it| it == word) && (word.len() > 3 || is_sudo);
        let secret = self.at + 1..self.at + rest[..pipe].trim_ascii_end().len();
        let secret = Some(secret).filter(|secret| !secret.is_empty() && words.any(reads))?;
        self.at = secret.end;
        Some(secret)
    }
}

/// Whether SQL has just said `IDENTIFIED`, perhaps `WITH` a method.
fn is_identified(before: &[u8]) -> bool {
    before.rsplit(|&byte| byte == b' ').take(4).any(|word| word.eq_ignore_ascii_case(b"identified"))
}
