"""Python: the CPU time of a program and its profiler together, beside py-spy and vmprof."""

from collections.abc import Callable
from dataclasses import dataclass
from statistics import median

from harness import FOLDER, Bench, Words, children_cpu_s, print_table

PEERS = ["py-spy==0.4.4", "vmprof==0.6.0"]
# vmprof's timer cannot go faster than the kernel's tick, which is usually this.
RATE_HZ = 250
# Otherwise zlib's buffers are faulted in anew or not, by what a profiler has left on the heap.
STEADY_HEAP = "GLIBC_TUNABLES=glibc.malloc.trim_threshold=67108864:glibc.malloc.mmap_threshold=16777216"


@dataclass(frozen=True)
class Contender:
    command: Words
    count_samples: Callable[[], int]


@dataclass(frozen=True)
class Run:
    #: Every process, from start to finish.
    total_s: float
    #: The program's own loop, with any signal handler.
    loop_s: float
    #: The same on the clock, with any time that the profiler held it.
    elapsed_s: float
    samples: int


def folded_count(text: str) -> int:
    return sum(int(line.rsplit(" ", 1)[1]) for line in text.splitlines() if "workload" in line)


def run(bench: Bench) -> None:
    bench.run(["/usr/bin/python3", "-m", "venv", "venv"])
    tools = bench.folder / "venv/bin"
    bench.run([tools / "pip", "install", "--quiet", *PEERS])
    python, script = tools / "python", FOLDER / "programs/workload.py"
    rate, period = str(RATE_HZ), str(1 / RATE_HZ)

    def count_softstep() -> int:
        return folded_count(bench.run([bench.softstep, "export", "--format", "folded"]).stdout)

    def count_vmprof() -> int:
        source = "import vmprof; print(len(vmprof.read_profile('out.prof').profiles))"
        return int(bench.run([python, "-c", source]).stdout)

    def measure(contender: Contender) -> Run:
        before_s = children_cpu_s()
        lines = bench.run(["env", STEADY_HEAP, *contender.command]).stdout.splitlines()
        total_s = children_cpu_s() - before_s
        figures = next(line for line in lines if line.startswith("cpu ")).split()
        loop_s, process_s, elapsed_s = map(float, figures[1:])
        # A profiler that does not wait for its program is not charged with that one's time.
        total_s += process_s if total_s < process_s else 0
        return Run(total_s, loop_s, elapsed_s, contender.count_samples())

    def softstep(*flags: str) -> Contender:
        record: Words = [bench.softstep, "record", "--quiet", "--rate", rate, *flags]
        return Contender([*record, "--", python, script], count_softstep)

    def py_spy(rate_hz: float) -> Contender:
        flags = ["--native", "--subprocesses", "-r", f"{rate_hz:.0f}", "-f", "raw", "-o", "out.txt"]
        return Contender(
            [tools / "py-spy", "record", *flags, "--", python, script],
            lambda: folded_count((bench.folder / "out.txt").read_text()),
        )

    # py-spy's rate is in wall time, which it stretches by stopping the program.
    asked_hz = float(RATE_HZ)
    for _ in range(2):
        trial = measure(py_spy(asked_hz))
        asked_hz *= (RATE_HZ * trial.loop_s / trial.samples) ** 0.75
    contenders = {
        "no profiler": Contender([python, script], int),
        "softstep": softstep(),
        "softstep, outside": softstep("--engine", "outside"),
        "py-spy": py_spy(asked_hz),
        "vmprof": Contender(
            [python, "-m", "vmprof", "-p", period, "-o", "out.prof", script], count_vmprof
        ),
    }
    results = bench.interleave(contenders, measure)
    bare_s = median(run.loop_s for run in results["no profiler"])
    bare_elapsed_s = median(run.elapsed_s for run in results["no profiler"])
    rows = [
        [
            name,
            f"{median(run.samples / run.loop_s for run in runs):.0f}",
            f"{median(run.loop_s for run in runs) / bare_s:.3f}",
            f"{median(run.elapsed_s for run in runs) / bare_elapsed_s:.3f}",
            f"{median(run.total_s - run.loop_s for run in runs) * 1000:.0f}",
            f"{median(run.total_s for run in runs):.2f}",
        ]
        for name, runs in results.items()
    ]
    heading = ["delivered Hz", "loop, ratio", "elapsed, ratio", "all else, ms", "total CPU, s"]
    print_table(["", *heading], rows)
