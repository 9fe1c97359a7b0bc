use std::os::unix::fs::MetadataExt;

use softstep_symbols::{PerfMap, PerfMapError};

use crate::support::Build;

#[test]
fn untidy_lines_read_like_clean_ones() {
    let map = PerfMap::parse(
        b"1000 10 JS:*fib a.js:1\r\n\r\njunk\n\xff\xfe 1 x\n 0x20A0\t0X8  py::f \nffffffffffffffff 2 wraps\n3000 10",
    );
    let found = [0xfff, 0x1000, 0x100f, 0x1010, 0x20a7, 0x3000, u64::MAX].map(|at| map.lookup(at));
    let fib = Some("JS:*fib a.js:1");
    assert_eq!(found, [None, fib, fib, None, Some("py::f"), None, None]);
}

#[test]
fn the_last_entry_to_cover_an_address_names_it() {
    let entries: Vec<_> = (0..60u64).map(|n| (n * 37 % 101, n * 13 % 17, n.to_string())).collect();
    let text: String =
        entries.iter().map(|(start, size, name)| format!("{start:x} {size:x} {name}\n")).collect();
    let map = PerfMap::parse(text.as_bytes());
    for address in 0..130 {
        let last =
            entries.iter().rfind(|(start, size, _)| (*start..start + size).contains(&address));
        assert_eq!(map.lookup(address), last.map(|(.., name)| name.as_str()));
    }
}

#[test]
fn only_a_plain_file_of_the_right_owner_and_size_is_read() {
    let build = Build::new(
        "echo 10 1 f > map; ln -s map link; mkfifo fifo; truncate -s 2G huge; [ $(id -u) != 0 ] || chown 65534 map",
    );
    let owner = build.path("map").metadata().unwrap().uid();
    let read = |name, owner| PerfMap::read(&build.path(name), owner);
    assert_eq!(read("map", Some(owner)).unwrap().lookup(0x10), Some("f"));
    assert!(matches!(read("map", Some(owner + 1)), Err(PerfMapError::WrongOwner(_))));
    assert!(matches!(read("link", None), Err(PerfMapError::Unreadable(_))));
    assert!(matches!(read("fifo", None), Err(PerfMapError::Unreadable(_))));
    assert!(matches!(read("huge", None), Err(PerfMapError::TooLarge)));
    assert!(matches!(read("absent", None), Err(PerfMapError::Missing)));
}
