"""PHP: how much CPU time a page takes with the profiler, 30 calls deep, with and without the JIT."""

import os
import subprocess
from collections.abc import Mapping
from statistics import median, stdev

from harness import FOLDER, PLAIN, Bench, Failed, Words, figures_in, print_table

SECONDS = "2"
CONTROL = "no profiler, again"
OPCACHE = ["-dopcache.enable_cli=1", "-dopcache.file_update_protection=0"]
ENGINES = {
    "interpreter": [*OPCACHE, "-dopcache.jit=off"],
    "JIT": [*OPCACHE, "-dopcache.jit=tracing", "-dopcache.jit_buffer_size=32M"],
}


def race(bench: Bench, prefixes: Mapping[str, Words], program: Words) -> dict[str, float]:
    """Each one's pages in a second of CPU time.

    A shared machine's speed drifts by more than the cost that is sought. So all run at once and take
    turns on one CPU, where the drift is the same for each.
    """
    pinned: Words = ["taskset", "-c", str(max(os.sched_getaffinity(0))), *program]
    running = {
        name: subprocess.Popen([*prefix, *pinned], cwd=bench.folder, stdout=subprocess.PIPE, text=True)
        for name, prefix in prefixes.items()
    }
    outputs = {name: process.communicate()[0] for name, process in running.items()}
    for name, process in running.items():
        if process.returncode != 0:
            raise Failed(f"{name}: {outputs[name].strip()}")
    return {name: figures_in(output)["pages_per_s"] for name, output in outputs.items()}


def run(bench: Bench) -> None:
    prefixes: dict[str, Words] = {PLAIN: [], CONTROL: []}
    for rate in ["100", "1000"]:
        record: Words = [bench.softstep, "record", "--quiet", "--rate", rate, "-o", f"{rate}.softstep"]
        prefixes[f"softstep, {rate} Hz"] = [*record, "--"]
    rows = {name: [name] for name in prefixes if name != PLAIN}
    for flags in ENGINES.values():
        program: Words = ["php", *flags, FOLDER / "programs/shop.php", SECONDS]
        rounds = [race(bench, prefixes, program) for _ in range(bench.rounds)]
        for name, row in rows.items():
            percents = [100 * (speeds[PLAIN] / speeds[name] - 1) for speeds in rounds]
            error = f" ± {stdev(percents) / len(percents) ** 0.5:.2f}" if len(percents) > 1 else ""
            row.append(f"{median(percents):+.2f}{error}")
    print_table(["", *(f"{engine}, % slower" for engine in ENGINES)], list(rows.values()))
    print("The median over the rounds, and the standard error. The recorder's own CPU time is not counted.")
