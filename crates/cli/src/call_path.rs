//! A chain of calls on one line: `main > load > read_csv > … > tokenize`.

use softstep_profile::names::shorten;

/// In a chain, no name takes more than this.
const NAME_WIDTH: usize = 60;

/// One function of a chain.
pub struct Call {
    pub name: String,
    /// Whether it is the user's own, and so is worth more room.
    pub is_own: bool,
}

/// The whole chain if it fits. Otherwise each run of library functions keeps its first and as many
/// of its last as fit. `None` if there is no room even for one of those.
pub fn text(calls: &[Call], width: usize) -> Option<String> {
    if let [only] = calls {
        return Some(shorten(&only.name, width).into());
    }
    let join = |(kept, name_width): (usize, usize)| {
        let names = calls.chunk_by(|a, b| a.is_own == b.is_own).flat_map(|run| {
            let is_whole = run[0].is_own || run.len() - 1 <= kept;
            let (first, last) =
                if is_whole { (run, &run[..0]) } else { (&run[..1], &run[run.len() - kept..]) };
            let [first, last] = [first, last].map(|calls| calls.iter().map(|it| it.name.as_str()));
            first.chain((!is_whole).then_some("…")).chain(last)
        });
        let names = Vec::from_iter(names);
        let texts = names.chunk_by(|a, b| a == b).map(|same| match same.len() {
            1 => shorten(same[0], name_width).into(),
            times => format!("{} ×{times}", shorten(same[0], name_width)),
        });
        Some(Vec::from_iter(texts).join(" > ")).filter(|text| text.chars().nth(width).is_none())
    };
    let attempts = [usize::MAX, 6, 4, 2, 1].map(|kept| (kept, NAME_WIDTH));
    attempts.into_iter().chain([(1, NAME_WIDTH * 2 / 3)]).find_map(join)
}

/// The chain in as few lines as hold all of the user's functions, each with its number of calls.
pub fn lines(mut calls: &[Call], width: usize) -> Vec<(String, usize)> {
    let mut lines = Vec::new();
    while !calls.is_empty() {
        // Doubling keeps the cost of a long chain in step with its length.
        let fits = |length: usize| calls.get(..length).and_then(|calls| text(calls, width));
        let (mut length, mut step) = (1, 1);
        while step > 0 {
            match fits(length + step) {
                Some(_) => (length, step) = (length + step, step * 2),
                None => step /= 2,
            }
        }
        lines.extend(fits(length).map(|text| (text, length)));
        calls = &calls[length..];
    }
    lines
}
