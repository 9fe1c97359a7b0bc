//! The lines of `perf script`. `-F` chooses their fields, but the order is fixed:
//!
//! ```text
//! COMM PID/TID [CPU] MISC TOD TIME: PERIOD EVENT: TRACE ADDR IP SYM+OFFSET (DSO)
//! ```
//!
//! With call graphs the last three stand on lines of their own, one for each frame. A command's
//! name may hold anything, so it is what is left when the other fields have been found.

/// perf pads an address to 16 columns and a period to 10, and a space goes before each.
const ADDRESS_COLUMNS: usize = 17;
const PERIOD_COLUMNS: usize = 10;
/// The kernel keeps 15 bytes of a name, and tools that imitate perf keep more.
const MAX_NAME_BYTES: usize = 512;

/// The first line of a sample.
#[derive(Default)]
pub struct Header<'a> {
    pub command: &'a str,
    /// The same with the thread's id, which is part of the name if other samples have none.
    pub command_with_id: &'a str,
    pub pid: Option<u32>,
    pub tid: Option<u32>,
    pub time_ns: Option<u64>,
    pub period: Option<u64>,
    pub event: Option<&'a str>,
    /// The sampled instruction, if it is on this line.
    pub frame: Option<&'a str>,
}

/// One frame: `IP SYM+OFFSET (DSO)`.
pub struct Frame<'a> {
    pub address: u64,
    pub symbol: Option<&'a str>,
    pub module: Option<&'a str>,
}

#[derive(Clone, Copy)]
struct Word<'a> {
    text: &'a str,
    end: usize,
    /// Its length with the spaces before it.
    columns: usize,
}

fn words(line: &str) -> impl Iterator<Item = Word<'_>> {
    let mut end = 0;
    std::iter::from_fn(move || {
        let rest = line[end..].trim_ascii_start();
        let text = rest.split_ascii_whitespace().next()?;
        let columns = line.len() - end - rest.len() + text.len();
        end += columns;
        Some(Word { text, end, columns })
    })
}

fn is_decimal(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit())
}

fn address(text: &str) -> Option<u64> {
    u64::from_str_radix(text, 16).ok().filter(|_| !text.starts_with('+'))
}

impl Word<'_> {
    fn is_padded_address(self) -> bool {
        self.columns >= ADDRESS_COLUMNS && address(self.text).is_some()
    }

    fn is_cpu(self) -> bool {
        let number = self.text.strip_prefix('[').and_then(|text| text.strip_suffix(']'));
        number.is_some_and(|number| is_decimal(number.trim_start_matches('-')))
    }

    /// The process and the thread. perf writes -1 for a owner that has ended.
    fn ids(self) -> Option<(Option<u32>, u32)> {
        let id = |text: &str| if text == "-1" { Some(0) } else { text.parse().ok() };
        match self.text.split_once('/') {
            Some((pid, tid)) => Some((Some(id(pid)?), id(tid)?)),
            None => Some((None, id(self.text)?)),
        }
    }

    fn is_task_or_cpu(self) -> bool {
        self.is_cpu() || self.ids().is_some()
    }

    /// The time, and how many decimals it has.
    fn time_ns(self) -> Option<(u64, usize)> {
        let (seconds, fraction) = self.text.strip_suffix(':')?.split_once('.')?;
        (is_decimal(seconds) && is_decimal(fraction) && fraction.len() <= 9).then_some(())?;
        let fraction_ns = fraction.parse::<u64>().ok()? * 10u64.pow(9 - fraction.len() as u32);
        let time_ns = seconds.parse::<u64>().ok()?.checked_mul(1_000_000_000)?;
        Some((time_ns.checked_add(fraction_ns)?, fraction.len()))
    }

    fn is_event(self) -> bool {
        self.text.len() > 1 && self.text.ends_with(':')
    }
}

/// perf writes six or nine decimals. Fewer are a time only where a name cannot be.
fn find_time(words: &[Word<'_>]) -> Option<usize> {
    let is_exact = |word: &Word<'_>| word.time_ns().is_some_and(|(_, decimals)| decimals >= 6);
    let follows_task = |pair: &[Word<'_>]| pair[0].is_task_or_cpu() && pair[1].time_ns().is_some();
    (words.iter().position(is_exact)).or_else(|| Some(words.windows(2).position(follows_task)? + 1))
}

/// Other fields are padded as the instruction's address is, but it is the last that has a name.
fn find_address(words: &[Word<'_>]) -> Option<usize> {
    let is_named = |pair: &[Word<'_>]| pair[0].is_padded_address() && !pair[1].is_padded_address();
    (words.windows(2).rposition(is_named))
        .or_else(|| words.iter().rposition(|word| word.is_padded_address()))
}

/// Where there is no time to go by. Names such as `tmux: server` have colons too.
fn find_event(words: &[Word<'_>]) -> Option<usize> {
    let fields =
        &words[..words.iter().position(|it| it.is_padded_address()).unwrap_or(words.len())];
    let follows_number = |pair: &[Word<'_>]| pair[0].is_task_or_cpu() && pair[1].is_event();
    let is_tracepoint = |word: &Word<'_>| word.is_event() && word.text.matches(':').count() > 1;
    (fields.windows(2).position(follows_number).map(|at| at + 1))
        .or_else(|| fields.iter().position(is_tracepoint))
        .or_else(|| fields.last().filter(|word| word.is_event()).map(|_| fields.len() - 1))
}

impl<'a> Header<'a> {
    /// Any short line has a header's form, if only as a name.
    pub fn parse(line: &'a str) -> Option<Self> {
        let words = Vec::from_iter(words(line));
        let mut header = Self::default();
        let (mut before, mut after);
        if let Some(at) = find_time(&words) {
            header.time_ns = words[at].time_ns().map(|(time_ns, _)| time_ns);
            (before, after) = (&words[..at], &words[at + 1..]);
            if let [period, rest @ ..] = after
                && is_decimal(period.text)
                && !period.is_padded_address()
            {
                (header.period, after) = (period.text.parse().ok(), rest);
            }
        } else {
            let first_address = || words.iter().position(|word| word.is_padded_address());
            (before, after) =
                words.split_at(find_event(&words).or_else(first_address).unwrap_or(words.len()));
            if let [rest @ .., period] = before
                && is_decimal(period.text)
                && (period.columns >= PERIOD_COLUMNS || rest.last().is_some_and(|it| it.is_cpu()))
            {
                (header.period, before) = (period.text.parse().ok(), rest);
            }
        }
        if let Some(event) = after.first().filter(|word| word.is_event()) {
            (header.event, after) = (event.text.strip_suffix(':'), &after[1..]);
        }
        let is_unpadded =
            after.len() > 1 && address(after[0].text).is_some() && line.ends_with(')');
        let ip = find_address(after).or(is_unpadded.then_some(0)).map(|at| after[at]);
        header.frame = ip.map(|ip| &line[ip.end - ip.text.len()..]);
        header.set_task(line, before);
        (header.command_with_id.len() <= MAX_NAME_BYTES).then_some(header)
    }

    /// From the words up to the time, last first.
    fn set_task(&mut self, line: &'a str, mut words: &[Word<'_>]) {
        if let [rest @ .., date, clock] = words
            && date.text.split('-').all(is_decimal)
            && clock.text.matches(':').count() == 2
        {
            words = rest;
        }
        if let [.., owner, misc] = words
            && owner.is_task_or_cpu()
            && misc.text.chars().all(|letter| "KUHGgMESp".contains(letter))
        {
            words = &words[..words.len() - 1];
        }
        if words.last().is_some_and(|word| word.is_cpu()) {
            words = &words[..words.len() - 1];
        }
        let text = |words: &[Word<'_>]| line[..words.last().map_or(0, |it| it.end)].trim_ascii();
        self.command_with_id = text(words);
        if let Some((pid, tid)) = words.last().and_then(|word| word.ids()) {
            (self.pid, self.tid, words) = (pid, Some(tid), &words[..words.len() - 1]);
        }
        self.command = text(words);
    }
}

/// Whether it starts as perf starts a frame of a call graph: with a tab and an address.
pub fn is_frame(line: &str) -> bool {
    line.starts_with('\t') && words(line).next().is_some_and(|word| address(word.text).is_some())
}

/// Whether it is a frame whose tab an editor has expanded or removed.
pub fn is_frame_without_tab(line: &str) -> bool {
    let mut words = words(line);
    let Some(first) = words.next().filter(|word| address(word.text).is_some()) else {
        return false;
    };
    // A command such as `dd` reads as an address, but a number follows it.
    let has_symbol =
        words.next().is_some_and(|it| !it.text.starts_with(|c: char| c.is_ascii_digit()));
    first.is_padded_address() || has_symbol && line.ends_with(')')
}

impl<'a> Frame<'a> {
    pub fn parse(line: &'a str) -> Self {
        let first = words(line).next();
        let (symbol, module) = split_module(&line[first.map_or(0, |word| word.end)..]);
        let known = |name: &'a str| {
            let name = name.trim_ascii();
            let offset = name.rsplit_once("+0x").filter(|(_, offset)| address(offset).is_some());
            Some(offset.map_or(name, |(name, _)| name))
                .filter(|name| !["", "[unknown]", "unknown"].contains(name))
        };
        Self {
            address: first.and_then(|word| address(word.text)).unwrap_or(0),
            symbol: known(symbol),
            module: module.filter(|&module| module != "inlined").and_then(known),
        }
    }
}

/// Symbols and paths both may hold spaces and parentheses, and more fields may follow.
fn split_module(text: &str) -> (&str, Option<&str>) {
    let plain = text.strip_suffix(')').and_then(|text| text.rsplit_once(" ("));
    if let Some((symbol, module)) = plain
        && !module.contains([' ', '(', ')', '*', '&'])
        && module != "deleted"
    {
        return (symbol, Some(module));
    }
    let Some(at) = text.rfind(" (/").max(text.rfind(" ([")) else { return (text, None) };
    let module = &text[at + 2..];
    let mut depth = 1;
    let end = module.bytes().position(|byte| {
        depth += i64::from(byte == b'(') - i64::from(byte == b')');
        depth == 0
    });
    (&text[..at], Some(&module[..end.unwrap_or(module.len())]))
}

/// The line that `-F +srcline` puts after a frame: `FILE:LINE`, or `DSO[IP]` if that is unknown.
#[derive(Default)]
pub struct Source<'a> {
    pub file: Option<&'a str>,
    pub line: u32,
}

impl<'a> Source<'a> {
    pub fn parse(line: &'a str) -> Option<Self> {
        let text = line.strip_prefix("  ")?;
        let text = text.trim_end_matches("(inlined)").trim_ascii_end();
        let text = text.rsplit_once(" (discriminator ").map_or(text, |(text, _)| text);
        if let Some((_, ip)) = text.strip_suffix(']').and_then(|text| text.rsplit_once('[')) {
            return address(ip).map(|_| Self::default());
        }
        let (file, line) = text.rsplit_once(':')?;
        let line = if line == "?" { 0 } else { line.parse().ok()? };
        Some(Self { file: Some(file).filter(|file| !["", "??"].contains(file)), line })
    }
}
