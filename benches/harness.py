"""What the benchmarks share: building programs, taking turns, and printing tables."""

import json
import re
import resource
import shlex
import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from ctypes.util import find_library
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from typing import TypeVar

FOLDER = Path(__file__).resolve().parent
Words = Sequence[str | Path]
Contender = TypeVar("Contender")
Result = TypeVar("Result")
Figures = dict[str, float]
#: By contender, each round's figures.
Results = Mapping[str, Sequence[Figures]]

#: A fixed job of real work, in several processes.
COMPILE: Words = ["g++", "-O2", "-c", FOLDER / "programs/match.cpp"]

PLAIN = "no profiler"
FLOOR = "empty handler"
SOFTSTEP = "softstep, perf clock"
OUTSIDE = "softstep, outside"
PERF = "perf, DWARF stacks"


class Failed(Exception):
    """A command could not be run, or did not succeed."""


def children_cpu_s() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def figures_in(text: str) -> Figures:
    return {name: float(value) for name, value in re.findall(r"(\w+)=([-\d.e+]+)", text)}


def share_of_a_core(pid: int, seconds: float) -> float:
    """What a process uses over the next seconds, without its children."""

    def cpu_s() -> float:
        tasks = Path(f"/proc/{pid}/task").glob("*/schedstat")
        return sum(int(task.read_text().split()[0]) for task in tasks) / 1e9

    start_s, before_s = time.monotonic(), cpu_s()
    time.sleep(seconds)
    return (cpu_s() - before_s) / (time.monotonic() - start_s)


@dataclass(frozen=True)
class Bench:
    """One run of one benchmark, in a temporary folder."""

    softstep: Path
    folder: Path
    rounds: int
    #: Another build of softstep.
    earlier: "Path | None" = None

    def run(self, words: Words) -> "subprocess.CompletedProcess[str]":
        command = shlex.join(map(str, words))
        try:
            return subprocess.run(words, cwd=self.folder, capture_output=True, text=True, check=True)
        except subprocess.CalledProcessError as error:
            raise Failed(f"{command}: {error.stderr.strip()}") from error
        except FileNotFoundError as error:
            raise Failed(f"{words[0]} is not installed") from error

    def measure(self, words: Words) -> Figures:
        """Each `name=number` that a command prints, and the seconds that all of it took."""
        start_s, before_s = time.monotonic(), children_cpu_s()
        finished = self.run(words)
        whole = {"wall_s": time.monotonic() - start_s, "cpu_s": children_cpu_s() - before_s}
        if "cannot be preloaded" in finished.stderr:
            raise Failed(finished.stderr.strip())
        return whole | figures_in(finished.stdout)

    def profilers(self, rate_hz: int = 1000) -> dict[str, Words]:
        """What to put in front of a command, for softstep and each of its native peers."""
        rate = str(rate_hz)
        floor = self.compile("floor", "-shared", "-fPIC")
        record: Words = [self.softstep, "record", "--quiet", "--rate", rate]
        gperftools = f"LD_PRELOAD={find_library('profiler') or 'libprofiler.so'}"
        perf = ["perf", "record", "--quiet", "--no-buildid-cache", "-e", "task-clock", "-F", rate]
        return {
            PLAIN: [],
            FLOOR: ["env", f"LD_PRELOAD={floor}", f"FLOOR_HZ={rate}"],
            SOFTSTEP: [*record, "--clock", "perf", "--"],
            "softstep, timer clock": [*record, "--clock", "timer", "--"],
            OUTSIDE: [*record, "--engine", "outside", "--"],
            "gperftools": ["env", gperftools, "CPUPROFILE=out.prof", f"CPUPROFILE_FREQUENCY={rate}"],
            PERF: [*perf, "--call-graph", "dwarf", "-o", "perf.data", "--"],
        }

    def report(self, profiler: str) -> Words:
        """perf is spared inlined frames, which would take it many minutes."""
        perf = ["perf", "report", "-i", "perf.data", "--stdio", "--no-inline"]
        return perf if profiler == PERF else [self.softstep, "report"]

    def info(self, file: Path = Path("out.softstep")) -> Figures:
        found = json.loads(self.run([self.softstep, "info", "--json", file]).stdout)
        return {key: value for key, value in found.items() if isinstance(value, int)}

    def samples(self, profiler: str) -> float:
        """How many the last run of one of `profilers` took."""
        if profiler == PERF:
            counts = self.run(["perf", "report", "-i", "perf.data", "--stats"]).stdout
            return float(re.findall(r"SAMPLE events: *(\d+)", counts)[0])
        if profiler == "gperftools":
            files = [path for path in self.folder.glob("out.prof*") if path.stat().st_size]
            return sum(info["sampled_ns"] / info["period_ns"] for info in map(self.info, files))
        return 0 if profiler in [PLAIN, FLOOR] else self.info()["samples"]

    def compile(self, name: str, *flags: str) -> Path:
        """Builds programs/NAME.c."""
        built = self.folder / name
        self.run(["cc", "-O2", "-g", FOLDER / "programs" / f"{name}.c", *flags, "-o", built])
        return built

    def interleave(
        self, contenders: Mapping[str, Contender], measure: Callable[[Contender], Result]
    ) -> dict[str, list[Result]]:
        """Measures each in turn, round after round, so that drift in the machine falls on all.

        One that fails is left out, and said to be.
        """
        results: dict[str, list[Result]] = {name: [] for name in contenders}
        for _ in range(self.rounds):
            for name in list(results):
                try:
                    results[name].append(measure(contenders[name]))
                except Failed as error:
                    print(f"warning: left out {name}: {error}", file=sys.stderr)
                    del results[name]
        return results


def middle(runs: Sequence[Figures], key: str) -> float:
    return median(run[key] for run in runs)


def ratio(results: Results, name: str, base: str, key: str) -> float:
    """The median over the rounds of one contender's figure divided by another's."""
    if base not in results:
        raise SystemExit(f"error: this benchmark needs its peer, {base}")
    pairs = zip(results[name], results[base], strict=True)
    return median(run[key] / other[key] for run, other in pairs)


def print_pauses(title: str, results: Results, base: str) -> None:
    rows = [
        [
            name,
            f"{middle(runs, 'median_us'):.2f}",
            f"{ratio(results, name, base, 'median_us'):.2f}",
            f"{middle(runs, 'p99_us'):.1f}",
            f"{middle(runs, 'pauses_per_s'):.0f}",
        ]
        for name, runs in results.items()
    ]
    print_table([title, "median µs", "ratio", "99th percentile µs", "pauses a second"], rows)


def print_table(heading: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    """Prints Markdown that is also aligned as text."""
    widths = [max(map(len, column)) for column in zip(heading, *rows, strict=True)]
    for row in [heading, ["-" * width for width in widths], *rows]:
        cells = (cell.ljust(width) for cell, width in zip(row, widths, strict=True))
        print(f"| {' | '.join(cells)} |")
    print(flush=True)
