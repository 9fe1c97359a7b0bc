"""Wall mode: how well short sleeps are told apart, and what 1,000 idle threads cost."""

import subprocess
from pathlib import Path
from statistics import median

from harness import FOLDER, Bench, Words, print_table, share_of_a_core

CLOCKS = ["perf", "timer"]


def shares(bench: Bench, waits: Path, prefix: Words) -> dict[str, float]:
    """For each part of the cycle, the points by which its share is off."""
    lines = bench.run([*prefix, waits, "cycle"]).stdout.splitlines()
    truth = {name: float(ms) for name, ms in map(str.split, lines)}
    folded = bench.run([bench.softstep, "export", "--format", "folded"]).stdout.splitlines()
    stacks = [line.rsplit(" ", 1) for line in folded]
    found = {name: sum(int(n) for stack, n in stacks if name in stack.split(";")) for name in truth}
    total = sum(int(count) for _, count in stacks)
    return {name: 100 * (found[name] / total - truth[name] / sum(truth.values())) for name in truth}


def crowd(bench: Bench, waits: Path, prefix: Words) -> dict[str, float]:
    command = [*prefix, waits, "crowd"]
    with subprocess.Popen(command, cwd=bench.folder, stdout=subprocess.PIPE, text=True) as process:
        assert process.stdout
        process.stdout.readline()
        recorder = share_of_a_core(process.pid, 3.5)
        paused = float(process.stdout.readline().split()[1])
    return {"paused": 100 * paused, "recorder": 100 * recorder if prefix else 0}


def run(bench: Bench) -> None:
    waits = bench.folder / "waits"
    source = FOLDER.parent / "tests/programs/waits.c"
    bench.run(["cc", "-O2", "-fno-optimize-sibling-calls", "-pthread", source, "-o", waits])
    record: Words = [bench.softstep, "record", "--quiet", "--mode", "wall", "--clock"]
    contenders: dict[str, Words] = {f"{clock} clock": [*record, clock, "--"] for clock in CLOCKS}

    results = bench.interleave(contenders, lambda prefix: shares(bench, waits, prefix))
    rows = [
        [name, part, f"{median(errors):+.1f}", f"{max(errors, key=abs):+.1f}"]
        for name, runs in results.items()
        for part in runs[0]
        for errors in [[run[part] for run in runs]]
    ]
    print_table(["", "part of the cycle", "median error, points", "worst"], rows)

    contenders = {"no profiler": [], **contenders}
    results = bench.interleave(contenders, lambda prefix: crowd(bench, waits, prefix))
    rows = [
        [name, *(f"{median(run[key] for run in runs):.2f}" for key in ["paused", "recorder"])]
        for name, runs in results.items()
    ]
    print_table(["", "% of the busy thread in pauses", "recorder, % of a core"], rows)
