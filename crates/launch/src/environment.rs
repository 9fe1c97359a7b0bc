//! The variables that carry the agent into a program.

/// The longest path of a spool, with its NUL.
pub const MAX_SPOOL_PATH: usize = 512;
/// The loader's list of libraries to load first.
pub const PRELOAD: &[u8] = b"LD_PRELOAD";
/// The path of the spool.
pub const SPOOL: &[u8] = b"SOFTSTEP_SPOOL";
/// What a sandbox forbids the agent, in hexadecimal. It is set only inside such a sandbox.
pub const REFUSED: &[u8] = b"SOFTSTEP_REFUSED";
/// The scope that a program inherits. It is set only by a drop-in for another profiler.
pub const SCOPE: &[u8] = b"SOFTSTEP_SCOPE";
const ASAN_OPTIONS: &[u8] = b"ASAN_OPTIONS";
/// Lets AddressSanitizer start though it is not the first library.
pub const ASAN_ANY_ORDER: &core::ffi::CStr = c"verify_asan_link_order=0";

/// What the next program's environment should say.
#[derive(Clone, Copy, Debug, Default)]
pub struct Wanted<'a> {
    /// The path of the agent.
    pub agent: &'a [u8],
    /// The path of the spool, or `None` to take the agent out.
    pub spool: Option<&'a [u8]>,
    /// The value of [`REFUSED`], or nothing.
    pub refused: &'a [u8],
    /// The value of [`SCOPE`], or nothing.
    pub scope: &'a [u8],
    /// Whether the program links to AddressSanitizer's runtime.
    pub address_sanitizer: bool,
}

/// One variable that has to change.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Change<'a> {
    /// The variable's name.
    pub name: &'static [u8],
    /// Its new value, in parts to be joined, or `None` to unset it.
    pub value: Option<[&'a [u8]; 3]>,
}

impl Change<'_> {
    /// Whether `entry` sets this variable, and so has to go.
    pub fn replaces(&self, entry: &[u8]) -> bool {
        value_in(entry, self.name).is_some()
    }

    /// The parts of the new entry, `NAME=value`, if there is one.
    pub fn entry(&self) -> Option<[&[u8]; 5]> {
        self.value.map(|[a, b, c]| [self.name, b"=", a, b, c])
    }
}

/// The value in `entry`, if that sets the variable `name`.
pub fn value_in<'a>(entry: &'a [u8], name: &[u8]) -> Option<&'a [u8]> {
    entry.strip_prefix(name)?.strip_prefix(b"=")
}

/// The value of a variable. The last entry counts, as it does for the loader.
pub fn value_of<'a>(entries: impl Iterator<Item = &'a [u8]>, name: &[u8]) -> Option<&'a [u8]> {
    entries.filter_map(|entry| value_in(entry, name)).last()
}

/// What has to change in an environment. All else, the user's own preloads too, stays as it is.
pub fn changes<'a>(
    entries: impl Iterator<Item = &'a [u8]> + Clone,
    wanted: Wanted<'a>,
) -> [Option<Change<'a>>; 5] {
    let current = |name| value_of(entries.clone(), name);
    let set = |name, value: Option<&'a [u8]>| {
        (current(name) != value).then_some(Change { name, value: value.map(|all| [all, b"", b""]) })
    };
    let append = |name, item: &'a [u8]| {
        let list = current(name).unwrap_or_default();
        let colon: &[u8] = if list.is_empty() { b"" } else { b":" };
        without(list, item).is_none().then_some(Change { name, value: Some([list, colon, item]) })
    };
    if wanted.spool.is_none() {
        let preload = current(PRELOAD).and_then(|list| without(list, wanted.agent));
        let preload = preload.map(|[before, after]| Change {
            name: PRELOAD,
            value: (before.len() + after.len() > 0).then_some([before, after, b""]),
        });
        return [preload, set(SPOOL, None), set(REFUSED, None), set(SCOPE, None), None];
    }
    [
        // Last, because some libraries insist on being first.
        append(PRELOAD, wanted.agent),
        set(SPOOL, wanted.spool),
        set(REFUSED, Some(wanted.refused).filter(|value| !value.is_empty())),
        set(SCOPE, Some(wanted.scope).filter(|value| !value.is_empty())),
        append(ASAN_OPTIONS, ASAN_ANY_ORDER.to_bytes()).filter(|_| wanted.address_sanitizer),
    ]
}

/// What is left of a list on each side once `item` and one separator are out, if it is there.
fn without<'a>(list: &'a [u8], item: &[u8]) -> Option<[&'a [u8]; 2]> {
    let mut start = 0;
    for word in list.split(|byte| b": ".contains(byte)) {
        let end = start + word.len();
        if word == item {
            return Some(match start {
                0 => [b"", list.get(end + 1..).unwrap_or_default()],
                _ => [&list[..start - 1], &list[end..]],
            });
        }
        start = end + 1;
    }
    None
}

#[cfg(test)]
mod tests {
    use super::*;

    const ENTER: Wanted = Wanted {
        agent: b"/a.so",
        spool: Some(b"/s"),
        refused: b"",
        scope: b"",
        address_sanitizer: false,
    };
    const LEAVE: Wanted = Wanted { spool: None, ..ENTER };

    fn edit(before: &[&str], wanted: Wanted) -> Vec<String> {
        let entries = before.iter().map(|entry| entry.as_bytes());
        let changes: Vec<_> = changes(entries.clone(), wanted).into_iter().flatten().collect();
        let kept = entries.filter(|entry| !changes.iter().any(|change| change.replaces(entry)));
        let added = changes.iter().filter_map(Change::entry).map(|parts| parts.concat());
        kept.map(<[u8]>::to_vec).chain(added).map(|e| String::from_utf8(e).unwrap()).collect()
    }

    #[test]
    fn an_emptied_environment_gets_both_variables() {
        assert_eq!(edit(&[], ENTER), ["LD_PRELOAD=/a.so", "SOFTSTEP_SPOOL=/s"]);
    }

    #[test]
    fn an_environment_that_is_right_keeps_its_order() {
        let before = ["SOFTSTEP_SPOOL=/s", "A=1", "LD_PRELOAD=/a.so x.so", "B=2"];
        assert_eq!(edit(&before, ENTER), before);
    }

    #[test]
    fn the_users_preloads_stay_and_come_first() {
        let after = edit(&["LD_PRELOAD=x.so /a.so.1", "LD_PRELOADED=1"], ENTER);
        assert_eq!(after, ["LD_PRELOADED=1", "LD_PRELOAD=x.so /a.so.1:/a.so", "SOFTSTEP_SPOOL=/s"]);
    }

    #[test]
    fn leaving_takes_out_only_the_agent() {
        for (before, after) in [("/a.so:x", "x"), ("x:/a.so", "x"), ("x /a.so:y", "x:y")] {
            let before = format!("LD_PRELOAD={before}");
            assert_eq!(
                edit(&[&before, "SOFTSTEP_SPOOL=/s"], LEAVE),
                [format!("LD_PRELOAD={after}")]
            );
        }
        assert!(edit(&["LD_PRELOAD=/a.so", "SOFTSTEP_REFUSED=1"], LEAVE).is_empty());
    }

    #[test]
    fn the_sanitizers_own_options_are_kept() {
        let after =
            edit(&["ASAN_OPTIONS=detect_leaks=0"], Wanted { address_sanitizer: true, ..ENTER });
        assert_eq!(after[2], "ASAN_OPTIONS=detect_leaks=0:verify_asan_link_order=0");
    }
}
