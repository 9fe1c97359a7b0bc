//! Finds the least that has to be added to one name to tell its functions apart.

use std::collections::BTreeMap;

use super::identity::Identity;

/// One of the functions that share a name.
pub struct Namesake<'a> {
    /// Which profile it is in. Only those of one profile have to be told apart.
    pub side: usize,
    pub identity: Identity<'a>,
    pub first_line: u32,
}

/// What can be added to a name, in the order in which it is tried.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Detail {
    /// So many components from the end of the path.
    Origin(usize),
    Language,
    Signature,
    Line,
    /// A number, where nothing that people can read differs.
    Number,
}

#[derive(Clone, Default)]
struct Shown {
    origin_components: usize,
    language: bool,
    signature: bool,
    line: bool,
    number: Option<usize>,
}

/// What to add to each one's name. With `is_stable`, lines and numbers are not used, since they
/// change from one build to the next; functions that differ in nothing else then share a name.
pub fn suffixes(namesakes: &[Namesake<'_>], is_stable: bool) -> Vec<String> {
    let mut shown = vec![Shown::default(); namesakes.len()];
    // Each group has like names so far, and comes with the next detail to try on it.
    let mut pending = vec![(Vec::from_iter(0..namesakes.len()), Detail::Origin(1))];
    while let Some((group, detail)) = pending.pop() {
        let same_side = |pair: &&[usize]| namesakes[pair[0]].side == namesakes[pair[1]].side;
        if !group.windows(2).any(|pair| same_side(&pair)) {
            continue;
        }
        let deepest = group.iter().map(|&at| namesakes[at].identity.origin.len()).max();
        let next = match detail {
            Detail::Origin(depth) if Some(depth) < deepest => Detail::Origin(depth + 1),
            Detail::Origin(_) => Detail::Language,
            Detail::Language => Detail::Signature,
            Detail::Signature => Detail::Line,
            Detail::Line if is_stable => continue,
            Detail::Line => Detail::Number,
            Detail::Number => {
                (1..).zip(group).for_each(|(number, at)| shown[at].number = Some(number));
                continue;
            }
        };
        let value = |at: usize| value_of(&namesakes[at], detail);
        if group.windows(2).filter(same_side).all(|pair| value(pair[0]) == value(pair[1])) {
            pending.push((group, next));
            continue;
        }
        let mut parts = BTreeMap::<_, Vec<usize>>::new();
        for at in group {
            shown[at].add(detail);
            parts.entry(value(at)).or_default().push(at);
        }
        pending.extend(parts.into_values().map(|part| (part, next)));
    }
    shown.iter().zip(namesakes).map(|(shown, namesake)| shown.text(namesake)).collect()
}

fn value_of<'a>(namesake: &'a Namesake<'_>, detail: Detail) -> (&'a str, u32) {
    let identity = &namesake.identity;
    match detail {
        Detail::Origin(depth) => (identity.origin.get(depth - 1).copied().unwrap_or(""), 0),
        Detail::Language => (language_of(identity), 0),
        Detail::Signature => (identity.signature(), 0),
        Detail::Line | Detail::Number => ("", namesake.first_line),
    }
}

fn language_of<'a>(identity: &'a Identity<'_>) -> &'a str {
    identity.language.as_ref().map_or("marker", |language| language.name())
}

impl Shown {
    fn add(&mut self, detail: Detail) {
        match detail {
            Detail::Origin(depth) => self.origin_components = depth,
            Detail::Language => self.language = true,
            Detail::Signature => self.signature = true,
            Detail::Line | Detail::Number => {
                (self.line, self.origin_components) = (true, self.origin_components.max(1))
            }
        }
    }

    fn text(&self, Namesake { identity, first_line, .. }: &Namesake<'_>) -> String {
        let origin = identity.origin.iter().take(self.origin_components).rev();
        let mut place = Vec::from_iter(origin.copied()).join("/");
        if self.line {
            place += &format!(":{first_line}");
        }
        if self.language || self.origin_components > 0 && place.is_empty() {
            place = [&place, language_of(identity)].join(" ").trim_start().into();
        }
        let mut text = if self.signature { identity.signature().into() } else { String::new() };
        text.extend((!place.is_empty()).then(|| format!(" ({place})")));
        text.extend(self.number.map(|number| format!(" #{number}")));
        text
    }
}
