"""Tells a cost of 1% from noise, for the benchmarks of runtimes.

A shared machine's speed drifts by more than that within a second, and two runs of a JIT compiler differ by
more too. So two copies of a program share one CPU, where the drift is the same for both. In each turn one
is sampled and the other is not, and then they change places.

The program reads lines such as `0.2 on`: it works for so many seconds of CPU time, and prints
`pages_per_s=NUMBER`. The word is for a profiler inside it.
"""

import math
import os
import subprocess
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from statistics import mean, stdev

from harness import Bench, Failed, Words, figures_in

TURN_S, WARM_UP_S = 0.25, 3
PAIRS_IN_A_ROUND = 10
#: The options of `record`. Without perf events every recording has the timer clock.
RECORDINGS = {
    "softstep, 1 kHz": ["--rate=1000"],
    "softstep, 100 Hz": ["--rate=100"],
    "softstep, 100 Hz, timer clock": ["--rate=100", "--clock=timer"],
}


class Copy:
    """One running program. With a file it runs under softstep."""

    def __init__(self, bench: Bench, process: "subprocess.Popen[str]", file: "str | None") -> None:
        self.bench, self.process, self.file = bench, process, file

    def switch(self, is_sampled: bool) -> None:
        if self.file:
            self.bench.run([self.bench.softstep, "resume" if is_sampled else "pause", self.file])

    def begin(self, seconds: float, is_sampled: bool) -> None:
        word = "on" if is_sampled and not self.file else "off"
        print(seconds, word, file=self.process.stdin, flush=True)

    def speed(self) -> float:
        line = self.process.stdout.readline() if self.process.stdout else ""
        if not line:
            raise Failed(f"{self.process.args!r} has ended")
        return figures_in(line)["pages_per_s"]


@contextmanager
def started(bench: Bench, program: Words, options: Words, name: str) -> Iterator[Copy]:
    file = f"{name}.softstep" if options else None
    record: Words = [bench.softstep, "record", "--quiet", *options, "-o", file, "--"] if file else []
    words: Words = [*record, "taskset", "-c", str(max(os.sched_getaffinity(0))), *program]
    pipe = subprocess.PIPE
    with subprocess.Popen(words, cwd=bench.folder, stdin=pipe, stdout=pipe, text=True) as process:
        yield Copy(bench, process, file)


def slowdown(bench: Bench, program: Words, options: Words) -> str:
    """In percent, with its 95% interval. Without options, the program's own profiler is switched."""
    with ExitStack() as stack:
        copies = [stack.enter_context(started(bench, program, options, name)) for name in "ab"]

        def turn(seconds: float, sampled: int) -> float:
            """The logarithm of how much faster the other copy was."""
            for index, copy in enumerate(copies):
                copy.begin(seconds, index == sampled)
            speeds = [copy.speed() for copy in copies]
            return math.log(speeds[1 - sampled] / speeds[sampled])

        def switched_turn(sampled: int) -> float:
            for index, copy in enumerate(copies):
                copy.switch(index == sampled)
            # A profiler takes a moment to start.
            turn(TURN_S / 5, sampled)
            return turn(TURN_S, sampled)

        turn(WARM_UP_S, 0)
        pairs = [(switched_turn(0) + switched_turn(1)) / 2 for _ in range(PAIRS_IN_A_ROUND * bench.rounds)]
    return f"{100 * math.expm1(mean(pairs)):+.2f} ± {196 * stdev(pairs) / len(pairs) ** 0.5:.2f}"
