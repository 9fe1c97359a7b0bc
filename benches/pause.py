"""How long one sample stops a program, and what sampling costs at 100 Hz with the recorder."""

import subprocess
import time
from dataclasses import replace

from harness import (
    FLOOR,
    OUTSIDE,
    PERF,
    PLAIN,
    Bench,
    Failed,
    Figures,
    Words,
    figures_in,
    middle,
    print_pauses,
    print_table,
    share_of_a_core,
)

# The machine drifts within seconds, so turns are short and many.
SECONDS, TURNS = "0.3", 4
# Out of step with the ticks of a kernel or a hypervisor, which would pass for samples.
RATE_HZ = 800
WITHOUT_SIGNALS = [OUTSIDE, PERF]


def run(bench: Bench) -> None:
    pause = bench.compile("pause", "-fomit-frame-pointer")

    def commands(rate_hz: int, seconds: str, frames: int) -> dict[str, Words]:
        words: Words = [pause, seconds, str(frames // 30)]
        return {
            name: [*prefix, *words, *([str(1e6 / rate_hz)] if name in WITHOUT_SIGNALS else [])]
            for name, prefix in bench.profilers(rate_hz).items()
            if name != PLAIN
        }

    for frames in [30, 300]:
        results = replace(bench, rounds=TURNS * bench.rounds).interleave(commands(RATE_HZ, SECONDS, frames), bench.measure)
        print_pauses(f"{frames} frames, {RATE_HZ} Hz", results, FLOOR)
    print("The timer clock and gperftools fire at most once in each kernel tick.\n")

    def with_recorder(command: Words) -> Figures:
        pipe = subprocess.PIPE
        with subprocess.Popen(command, cwd=bench.folder, stdout=pipe, stderr=pipe, text=True) as process:
            time.sleep(1)
            # What starts with `env` becomes the program, and has no process of its own.
            recorder = 0 if command[0] == "env" else share_of_a_core(process.pid, 2.5)
            printed, complaint = process.communicate()
        if process.returncode:
            raise Failed(complaint.strip())
        return {"paused": figures_in(printed)["median_us"] * 100 / 1e4, "recorder": 100 * recorder}

    fewer = replace(bench, rounds=min(bench.rounds, 3))
    rows = []
    for name, runs in fewer.interleave(commands(100, "4", 30), with_recorder).items():
        parts = [middle(runs, "paused"), middle(runs, "recorder")]
        rows.append([name, *(f"{cell:.2f}" for cell in [*parts, sum(parts)])])
    print_table(["100 Hz", "pauses, %", "recorder, %", "slowdown, %"], rows)
