"""The outside engine beside perf with DWARF stacks: a compile is recorded, and then reported."""

from harness import (
    COMPILE,
    OUTSIDE,
    PERF,
    PLAIN,
    Bench,
    Figures,
    middle,
    print_table,
    ratio,
)


def run(bench: Bench) -> None:
    profilers = bench.profilers()

    def measure(name: str) -> Figures:
        cpu_s = bench.measure([*profilers[name], *COMPILE])["cpu_s"]
        if name == PLAIN:
            return {"cpu_s": cpu_s, "bytes": 0}
        size = (bench.folder / ("perf.data" if name == PERF else "out.softstep")).stat().st_size
        return {"cpu_s": cpu_s + bench.measure(bench.report(name))["cpu_s"], "bytes": size}

    results = bench.interleave({name: name for name in [PLAIN, OUTSIDE, PERF]}, measure)
    rows = [
        [
            name,
            f"{middle(runs, 'cpu_s'):.2f}",
            f"{ratio(results, name, PLAIN, 'cpu_s'):.2f}",
            f"{middle(runs, 'bytes') / 1e3:.0f}",
            f"{ratio(results, name, OUTSIDE, 'bytes'):.0f}",
        ]
        for name, runs in results.items()
    ]
    print_table(["", "total CPU, s", "ratio", "file, kB", "ratio"], rows)
