//! Formats that people try and that softstep does not read, each with the way to one that it does.

use crate::json::Keys;

/// How much of a text is looked at for its marks.
const START_BYTES: usize = 64 << 10;

const PERF_DATA: &str = "this is a perf.data file; use `perf script | softstep COMMAND -`";

const MAGIC_NUMBERS: &[(&[u8], &str)] = &[
    (b"PERFILE2", PERF_DATA),
    (b"2ELIFREP", PERF_DATA),
    (
        b"SIMPLEPERF",
        "this is a report of simpleperf; convert its perf.data with pprof_proto_generator.py",
    ),
    (b"MOJ", "this is Austin's binary format; convert it with mojo2austin"),
    (
        b"JAVA PROFILE",
        "this is a Java heap dump, which has no samples; open it in Eclipse MAT or VisualVM",
    ),
    (
        b"Nettrace",
        "this is a .NET trace; convert it with `dotnet-trace convert --format speedscope`",
    ),
    (b"gmon", "this is gprof's gmon.out, which has no stacks; read it with gprof"),
    (b"memray", "this is a capture of Memray; read it with `memray flamegraph`"),
    (
        b"\x81rforpl\xff",
        "this is a raw LLVM profile, which has no stacks; read it with llvm-profdata",
    ),
    (
        b"\xfflprofi\x81",
        "this is an indexed LLVM profile, which has no stacks; read it with llvm-profdata",
    ),
    (
        b"\x7fELF",
        "this is not a profile but a program or a core dump; use `softstep record -- COMMAND`",
    ),
    (b"PK\x03\x04", "this is a zip archive; unzip it first"),
    (b"\x28\xb5\x2f\xfd", "this is compressed with zstd; unpack it with `zstd -d` first"),
    (b"\xfd7zXZ\0", "this is compressed with xz; unpack it with `xz -d` first"),
    (b"BZh", "this is compressed with bzip2; unpack it with `bzip2 -d` first"),
    (b"\x04\x22\x4d\x18", "this is compressed with LZ4; unpack it with `lz4 -d` first"),
];

/// What the file is and what to do, if that can be told. `text` is the same file, decoded.
pub fn explain(bytes: &[u8], text: &str) -> Option<&'static str> {
    let start = &text[..text.floor_char_boundary(START_BYTES)];
    let known = MAGIC_NUMBERS.iter().find(|(magic, _)| bytes.starts_with(magic));
    (known.map(|&(_, words)| words))
        .or_else(|| explain_json(&Keys::of(text), start))
        .or_else(|| explain_by_marks(bytes, start))
}

fn explain_json(keys: &Keys, start: &str) -> Option<&'static str> {
    let is_list = start.trim_start().strip_prefix('[');
    let is_list = is_list.is_some_and(|rest| rest.trim_start().starts_with('{'));
    Some(if keys.has("traceEvents") || is_list && start.contains("\"ph\"") {
        "this is a Chrome trace; open it in speedscope and export it from there, or record a \
         .cpuprofile"
    } else if keys.has("meta") && (keys.has("threads") || keys.has("libs"))
        || keys.has("fileType") && keys.has("markers")
    {
        "this is a profile of Firefox or samply; open it at profiler.firefox.com, or \
         give softstep the recording that it was made from"
    } else if keys.has("snapshot") {
        "this is a V8 heap snapshot, which has no samples; open it in Chrome's DevTools"
    } else if keys.has("head") {
        "this is a V8 heap profile; open it in speedscope and export it from there"
    } else if keys.has("code") && keys.has("ticks") || keys.has("recording") && keys.has("version")
    {
        "this is a profile of `node --prof` or of Safari; open it in speedscope and export it from \
         there"
    } else if keys.has("recording") {
        "this is the JSON of `jfr print`; give softstep the .jfr file itself"
    } else if is_list || !keys.is_empty() {
        "this is JSON, but neither speedscope's, a .cpuprofile nor a stackprof dump; convert it \
         to one of those, to pprof or to folded stacks"
    } else {
        return None;
    })
}

fn explain_by_marks(bytes: &[u8], start: &str) -> Option<&'static str> {
    let has_line = |opening: &str| start.lines().any(|line| line.trim_start().starts_with(opening));
    let mut lines = start.lines().filter(|line| !line.starts_with('#') && !line.trim().is_empty());
    let first = lines.next().unwrap_or_default().trim();
    Some(if has_line("# callgrind format") || has_line("events:") && has_line("fn=") {
        "this is a Callgrind file, which has calls but no stacks; open it in KCachegrind, or \
         export it from speedscope"
    } else if first.starts_with("v8-version,") {
        "this is the log of `node --prof`; record with `node --cpu-prof` for a .cpuprofile"
    } else if has_line("# Overhead") || has_line("# Children") {
        "this is the text of `perf report`; give softstep that of `perf script`"
    } else if has_line("jdk.ExecutionSample {") {
        "this is the text of `jfr print`; give softstep the .jfr file itself"
    } else if has_line("mem_heap_B=") {
        "this is a file of Massif; read it with ms_print"
    } else if matches!(bytes, [0x7b | 0xfb, 0x28 | 0x29 | 0xa8 | 0xa9, ..]) && bytes.contains(&0) {
        "this is a file of Python's cProfile, which has calls but no stacks; read it with pstats"
    } else if bytes.get(257..262) == Some(b"ustar") {
        "this is a tar archive; unpack it first"
    } else if first.starts_with('<') && first.len() > 1 && !first.ends_with(char::is_numeric) {
        "this is a page or a picture, which is for a browser; give softstep the recording, pprof \
         or folded stacks"
    } else {
        return None;
    })
}
