"""What ten times the threads, processes or duration cost to record and report."""

from harness import SOFTSTEP, Bench, Figures, Words, middle, print_table, ratio

SIZES = {"threads": ("memory", 50), "processes": ("forks", 2_000), "duration": ("milliseconds", 1_000)}
KEYS = {"all_s": "all CPU time", "own_s": "softstep's own", "bytes": "file"}


def run(bench: Bench) -> None:
    events, record = bench.compile("events", "-pthread"), bench.profilers()[SOFTSTEP]

    def measure(command: Words) -> Figures:
        all_s = sum(bench.measure(words)["cpu_s"] for words in [command, bench.report(SOFTSTEP)])
        size = (bench.folder / "out.softstep").stat().st_size
        return {"all_s": all_s, "own_s": all_s - bench.info()["cpu_ns"] / 1e9, "bytes": size}

    rows = []
    for what, (step, count) in SIZES.items():
        commands = {str(n): [*record, events, step, str(n)] for n in [count, 10 * count]}
        results = Bench(bench.softstep, bench.folder, min(bench.rounds, 3)).interleave(commands, measure)
        small, large = results
        own = " to ".join(f"{middle(runs, 'own_s') * 1e3:.0f}" for runs in results.values())
        ratios = (f"{ratio(results, large, small, key):.1f}" for key in KEYS)
        rows.append([f"{what}, {small} to {large}", own, *ratios])
    print_table(["", "softstep's own CPU, ms", *(f"{name}, ratio" for name in KEYS.values())], rows)
