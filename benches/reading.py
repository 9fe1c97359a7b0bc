"""Reading a synthetic profile of a million samples, 100,000 stacks and 2,000 processes, and peak memory."""

import os
import sys
import time
from dataclasses import replace
from statistics import median

from harness import FOLDER, Bench, Words, print_table

# The other size is ten times this.
SAMPLES = int(os.environ.get("SOFTSTEP_BENCH_SAMPLES", "100000"))
FORMATS = ["folded", "pprof", "svg", "html", "speedscope", "firefox"]
MANIFEST = FOLDER.parent / "crates/profile/Cargo.toml"
LARGE_PROFILE: Words = ["cargo", "run", "-q", "--manifest-path", MANIFEST, "--example", "large_profile"]
#: Runs a command, and prints the most memory that it had resident.
PEAK = """import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL)
print(f"peak_kib={resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss}")"""


def print_memory(bench: Bench) -> None:
    bench.run([*LARGE_PROFILE, "long", str(40 * SAMPLES), "1000"])
    bench.run(["cc", "-O1", "-g", FOLDER.parent / "tests/programs/distinct_stacks.c", "-o", "distinct"])
    # At this rate nearly every sample has a stack of its own.
    record = ["record", "--rate", "10000", "-o", "deep", "--", "./distinct", str(SAMPLES / 10000)]
    long, deep = f"{40 * SAMPLES:,} samples of 1,000 stacks", f"{SAMPLES:,} distinct stacks, 30 deep"
    commands = [
        (long, "report", ["report", "long"]),
        (long, "export folded", ["export", "-f", "folded", "long"]),
        (deep, "record", record),
        (deep, "report", ["report", "deep"]),
        (deep, "export folded", ["export", "-f", "folded", "deep"]),
    ]
    rows = []
    for profile, name, words in commands:
        peak_kib = bench.measure([sys.executable, "-c", PEAK, bench.softstep, *words])["peak_kib"]
        rows.append([profile, name, f"{peak_kib * 1024 / 1e6:.0f}"])
    print_table(["profile", "command", "peak memory, MB"], rows)


def run(bench: Bench) -> None:
    def seconds(words: Words) -> float:
        start = time.perf_counter()
        bench.run(words)
        return time.perf_counter() - start

    sizes = {"small": SAMPLES, "large": 10 * SAMPLES}
    for file, samples in sizes.items():
        bench.run([*LARGE_PROFILE, file, str(samples), str(samples // 10)])
    print_memory(bench)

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
