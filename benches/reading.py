"""Reading a synthetic profile of a million samples, 100,000 stacks and 2,000 processes."""

import os
import time
from dataclasses import replace
from statistics import median

from harness import FOLDER, Bench, Words, print_table

# The other size is ten times this.
SAMPLES = int(os.environ.get("SOFTSTEP_BENCH_SAMPLES", "100000"))
FORMATS = ["folded", "pprof", "svg", "html", "speedscope", "firefox"]


def run(bench: Bench) -> None:
    def seconds(words: Words) -> float:
        start = time.perf_counter()
        bench.run(words)
        return time.perf_counter() - start

    manifest = FOLDER.parent / "crates/profile/Cargo.toml"
    example: Words = ["cargo", "run", "-q", "--manifest-path", manifest, "--example", "large_profile"]
    sizes = {"small": SAMPLES, "large": 10 * SAMPLES}
    for file, samples in sizes.items():
        bench.run([*example, file, str(samples)])

    def times(*words: str) -> list[str]:
        by_size: dict[str, Words] = {file: [bench.softstep, *(word.format(file) for word in words), file] for file in sizes}
        small, large = map(median, bench.interleave(by_size, seconds).values())
        return [f"{small:.3f}", f"{large:.3f}", f"{large / small:.1f}"]

    rows = [["report", *times("report"), ""]]
    for name in FORMATS:
        cells = times("export", "-f", name, "-o", "{}." + name)
        small, large = ((bench.folder / f"{file}.{name}").stat().st_size for file in sizes)
        rows.append([f"export {name}", *cells, f"{large / small:.1f}"])
    print_table(["command", *(f"{n:,} samples, s" for n in sizes.values()), "ratio", "output, ratio"], rows)

    contenders: dict[str, Words] = {
        "softstep report": [bench.softstep, "report", "large.pprof"],
        "go tool pprof -top": ["go", "tool", "pprof", "-top", "-nodecount=30", "large.pprof"],
    }
    # pprof takes over a minute on this file.
    once = replace(bench, rounds=1).interleave(contenders, seconds)
    taken = {name: spent for name, [spent] in once.items()}
    ours = taken["softstep report"]
    print_table(
        ["on the same pprof file", "seconds", "ratio"],
        [[name, f"{spent:.2f}", f"{spent / ours:.1f}"] for name, spent in taken.items()],
    )

    def in_browser(page: str) -> list[float]:
        timer = FOLDER.parent / "viewer/tests/stopwatch.js"
        return [float(word) for word in bench.run(["node", timer, page]).stdout.split()]

    for laps in bench.interleave({"the page": "large.html"}, in_browser).values():
        size = (bench.folder / "large.html").stat().st_size / 1e6
        print_table(
            ["page, MB", "to open, s", "to select a process, s", "to invert, s"],
            [[f"{size:.1f}", *(f"{median(lap):.2f}" for lap in zip(*laps, strict=True))]],
        )
