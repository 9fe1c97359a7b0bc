//! Formats that people try and that softstep does not read, each with the way to one that it does.

/// What the file is and what to do, if that can be told.
pub fn explain(bytes: &[u8]) -> Option<&'static str> {
    let start = String::from_utf8_lossy(&bytes[..bytes.len().min(64 << 10)]);
    let mut lines = start.lines().filter(|line| !line.starts_with('#') && !line.trim().is_empty());
    let first = lines.next()?.trim_start();
    Some(if bytes.starts_with(b"PERFILE2") {
        "this is a perf.data file; fold it with `perf script | stackcollapse-perf.pl`"
    } else if is_perf_script(first) {
        "this is the text of `perf script`; fold it with stackcollapse-perf.pl or \
         inferno-collapse-perf"
    } else if bytes.starts_with(b"FLR\0") {
        "this is a Flight Recorder file; fold it with async-profiler's `jfrconv -o collapsed`"
    } else if bytes.starts_with(b"MOJ") {
        "this is Austin's binary format; convert it with mojo2austin"
    } else if first.starts_with("heap profile:") {
        "this is a heap profile in pprof's old text; convert it with `pprof -proto`"
    } else if first.starts_with(['{', '<']) && first.len() > 1 && !first.ends_with(char::is_numeric)
    {
        "this is JSON or a page, which is for other tools to read; give softstep the recording, \
         pprof or folded stacks"
    } else {
        return None;
    })
}

/// A sample's first line has its time in seconds, followed by a colon.
fn is_perf_script(line: &str) -> bool {
    let mut times = line.split_whitespace().skip(1).filter_map(|word| word.strip_suffix(':'));
    times.any(|time| time.contains('.') && time.parse::<f64>().is_ok())
}
