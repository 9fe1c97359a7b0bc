"""What a thread, a `fork`, a context switch and a command cost, and the memory that is added."""

from harness import PLAIN, Bench, Words, middle, print_table, ratio

COUNTS = {"threads": 10_000, "forks": 2_000, "switches": 500_000}
COMMANDS = 2_000
THREADS = 50


def run(bench: Bench) -> None:
    events, profilers = bench.compile("events", "-pthread"), bench.profilers()
    cells: dict[str, list[str]] = {name: [] for name in profilers}

    def behind(*words: str) -> dict[str, Words]:
        return {name: [*profilers[name], *words] for name in cells}

    def add_column(commands: dict[str, Words], key: str, to_us_each: float) -> None:
        results = bench.interleave(commands, bench.measure)
        for name, row in cells.items():
            each = middle(results[name], key) * to_us_each if name in results else None
            row.append(f"{each:.1f} µs ({ratio(results, name, PLAIN, key):.2f})" if each else "-")

    for what, count in COUNTS.items():
        add_column(behind(str(events), what, str(count)), "us", 1 / count)
    loop = f"i=0; while [ $i -lt {COMMANDS} ]; do /bin/true; i=$((i+1)); done"
    add_column(behind("sh", "-c", loop), "wall_s", 1e6 / COMMANDS)
    heading = ["", "thread", "fork", "round trip on one core", "command, with the recorder"]
    print_table(heading, [[name, *row] for name, row in cells.items()])

    alone, crowd = (
        {name: middle(runs, "kb") for name, runs in bench.interleave(commands, bench.measure).items()}
        for commands in [behind(str(events), "memory", str(count)) for count in [0, THREADS]]
    )
    rows = []
    for name in (name for name in crowd if name != PLAIN):
        added = alone[name] - alone[PLAIN]
        rows.append([name, f"{added:.0f}", f"{(crowd[name] - crowd[PLAIN] - added) / THREADS:.1f}"])
    print_table(["private memory added", "kB a process", "kB a further thread"], rows)
