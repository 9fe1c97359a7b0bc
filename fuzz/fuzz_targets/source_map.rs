//! Source maps. The first line is the script, and the rest its map.

#![no_main]

use std::path::Path;

use softstep_symbols::source::SourceMap;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let (root, mut parts) = (tempfile::tempdir().unwrap(), bytes.splitn(2, |&byte| byte == b'\n'));
    for name in ["a.js", "a.js.map"] {
        std::fs::write(root.path().join(name), parts.next().unwrap_or_default()).unwrap();
    }
    if let Ok(Some(map)) = SourceMap::of_script(root.path(), Path::new("/a.js")) {
        for place in [(0, 0), (1, 1), (1, 11), (2, 5), (u32::MAX, u32::MAX)] {
            map.original(place);
            map.original_name(place, "a");
        }
    }
});
