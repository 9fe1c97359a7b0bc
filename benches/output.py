"""A minute of a large Rust program with debug information: file size, and the wait for a report."""

import time
from pathlib import Path

from harness import FOLDER, PERF, SOFTSTEP, Bench, Figures, Words, print_table, ratio

SECONDS = 60
# softstep itself, with all that it links to, reads and writes a large profile over and over.
WORK = """for format in pprof html firefox svg speedscope folded; do
"$0" export large.softstep --format $format -o /dev/null; done; "$0" report large.softstep"""
LOOP = f"""end=$(($(date +%s) + {SECONDS})); while [ $(date +%s) -lt $end ]; do {WORK}
done >/dev/null; stat -c unnamed_bytes=%s "$1"; date +exit_s=%s.%N"""


def build(bench: Bench) -> Path:
    target = FOLDER.parent / "target/with-debug-information"
    cargo: Words = ["env", "CARGO_PROFILE_RELEASE_DEBUG=true", "CARGO_PROFILE_RELEASE_LTO=false", "cargo"]
    where: Words = ["--release", "--manifest-path", FOLDER.parent / "Cargo.toml", "--target-dir", target]
    bench.run([*cargo, "build", *where, "--bin", "softstep", "--example", "large_profile"])
    bench.run([target / "release/examples/large_profile", "large.softstep", "100000", "10000"])
    return target / "release/softstep"


def run(bench: Bench) -> None:
    program, profilers = build(bench), bench.profilers()

    def measure(name: str) -> Figures:
        file = "perf.data" if name == PERF else "out.softstep"
        figures = bench.measure([*profilers[name], "sh", "-c", LOOP, program, file])
        bench.run(bench.report(name))
        figures["waited_s"] = time.time() - figures["exit_s"]
        return figures | {"bytes": (bench.folder / file).stat().st_size, "samples": bench.samples(name)}

    once = Bench(bench.softstep, bench.folder, 1)
    results = once.interleave({name: name for name in [SOFTSTEP, PERF]}, measure)
    rows = [
        [
            name,
            f"{run['samples']:.0f}",
            f"{run['bytes'] / 1e6:.2f}",
            f"{run['unnamed_bytes'] / run['samples']:.1f}",
            f"{run['waited_s']:.2f}",
            f"{ratio(results, name, SOFTSTEP, 'waited_s'):.1f}",
        ]
        for name, [run] in results.items()
    ]
    heading = ["", "samples", "file, MB", "bytes a sample, names aside", "exit to report, s", "ratio"]
    print_table(heading, rows)
    print(f"The program is {program.stat().st_size / 1e6:.0f} MB.")
