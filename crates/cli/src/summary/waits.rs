//! For wall time: what the threads did and waited for, and where in the user's code.

use std::io;

use softstep_profile::Profile;
use softstep_profile::analysis::{
    OwnCode, Part, Reason, Relevance, Site, WallTime, common_names, functions_from_libc, sum_by,
};
use softstep_profile::names::{NameId, shorten};

use super::code::Code;
use crate::terminal::Page;
use crate::units::time;

/// How many rows each kind of time may have. Housekeeping has none.
const ROWS: [(Relevance, usize); 3] =
    [(Relevance::Busy, 4), (Relevance::Dependent, 1), (Relevance::Idle, 2)];

/// A row needs one part in so many of the first row's time, and of the recording's length.
const FIRST_ROW_RATIO: u64 = 20;
const DURATION_RATIO: u64 = 1000;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Place {
    /// A wait is at one line of the user's.
    Line(Site),
    /// Running is spread over a function's lines.
    Function(NameId),
    /// What holds up a thread that has none of the user's code.
    Call(NameId),
    Anywhere,
}

pub fn print(
    page: &mut Page<'_>,
    profile: &Profile,
    wall: &WallTime,
    code: &Code<'_>,
) -> io::Result<()> {
    let keys = Vec::from_iter(wall.parts.iter().map(|it| (it.reason, place(profile, code, it))));
    let sums = sum_by(keys.iter().zip(&wall.parts).map(|(&key, part)| (key, part.ns)));
    let of_kind = |(relevance, limit): (Relevance, usize)| {
        sums.iter().filter(move |((reason, _), _)| reason.relevance() == relevance).take(limit)
    };
    let mut rows = Vec::from_iter(ROWS.into_iter().flat_map(of_kind));
    rows.retain(|row| row.1 >= profile.duration_ns() / DURATION_RATIO);
    let Some(&&(_, first_ns)) = rows.first() else { return Ok(()) };

    page.line("What threads did and waited for, with idle time last:")?;
    for &(key, ns) in rows.into_iter().filter(|row| row.1 >= first_ns / FIRST_ROW_RATIO) {
        let parts = keys.iter().zip(&wall.parts).filter(|&(own, _)| *own == key);
        let parts = Vec::from_iter(parts.map(|(_, part)| part));
        let start = format!("{:>10}  {}", time(ns), key.0.text());
        let room = page.room(start.chars().count() + 4).max(60);
        let place = place_text(code, key.1, &parts);
        let place = place.map(|text| format!(" in {}", shorten(&text, room))).unwrap_or_default();
        page.line(format!("{start}{place}: {}", threads_text(profile, &parts)))?;
    }
    Ok(())
}

fn place(profile: &Profile, code: &Code<'_>, part: &Part) -> Place {
    let is_awake =
        matches!(part.reason, Reason::Running | Reason::Queued | Reason::InterpreterLock);
    match code.own.site_of(part.stack) {
        Some(site) if is_awake => Place::Function(site.function),
        Some(site) => Place::Line(Site { callee: None, ..site }),
        None if is_awake || part.reason.relevance() != Relevance::Busy => Place::Anywhere,
        None => {
            let functions = || functions_from_libc(profile, part.stack);
            let innermost = functions().find(|&id| profile.functions[id].is_runtime());
            let call = innermost.or_else(|| functions().next());
            call.map_or(Place::Anywhere, |id| Place::Call(code.names.id_of(id)))
        }
    }
}

fn place_text(code: &Code<'_>, place: Place, parts: &[&Part]) -> Option<String> {
    match place {
        Place::Line(site) => Some(code.site_text(site)),
        Place::Function(_) => {
            let sites = code.own.sites(parts.iter().map(|part| (part.stack, part.ns)));
            OwnCode::functions(&sites, 1).first().map(|function| code.site_text(function.site))
        }
        Place::Call(name) => Some(code.names[name].into()),
        Place::Anywhere => None,
    }
}

fn threads_text(profile: &Profile, parts: &[&Part]) -> String {
    let threads = sum_by(parts.iter().map(|part| (part.thread, part.ns)));
    let threads = Vec::from_iter(threads.into_iter().map(|(thread, _)| thread));
    match (threads.len(), common_names(profile, &threads).as_slice()) {
        (1, [name]) => format!("thread {name:.40}"),
        (count, [name]) => format!("{count} threads {name:.40}"),
        (count, _) => format!("{count} threads"),
    }
}
