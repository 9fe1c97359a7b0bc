"""`record --pid` on CPython without perf events: the target's slowdown and the profiler's own CPU time."""

import os
import re
import subprocess
import sys
import time
from functools import partial

from harness import (
    FOLDER,
    PLAIN,
    Bench,
    Failed,
    Figures,
    Words,
    middle,
    print_table,
    ratio,
)

#: For the profiler to find the interpreter.
SETTLE_S = 0.5
PY_SPY = "py-spy"


def measure(bench: Bench, threads: int, profiler: Words) -> Figures:
    """The process id follows the profiler's words. Its CPU time is all of it, from its start to its end."""
    program: Words = ["/usr/bin/python3", FOLDER / "programs/serving.py", str(threads)]
    with subprocess.Popen(program, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as target:
        assert target.stdin and target.stdout
        words = [*(profiler or ["true"]), target.stdout.readline().strip()]
        with (bench.folder / "said").open("w+") as said:
            peer = subprocess.Popen(words, cwd=bench.folder, stdout=said, stderr=said)
            time.sleep(SETTLE_S)
            elapsed_s = float(target.communicate("\n")[0])
            _, status, usage = os.wait4(peer.pid, 0)
            peer.returncode = status
            said.seek(0)
            text = said.read()
    if status and not re.search("Samples: [1-9]", text):
        raise Failed(text.strip())
    return {"elapsed_s": elapsed_s, "own_s": usage.ru_utime + usage.ru_stime}


def run(bench: Bench) -> None:
    bench.run([sys.executable, "-m", "venv", "peers"])
    bench.run(["peers/bin/pip", "install", "--quiet", "py-spy==0.4.4"])
    bench.run(["cc", "-O2", FOLDER.parent / "tests/programs/refuse_perf.c", "-o", "refuse_perf"])
    for rate in ["100", "1000"]:
        py_spy: Words = ["peers/bin/py-spy", "record", "-r", rate, "-f", "raw", "-o", "out.txt"]
        contenders: dict[str, Words] = {
            PLAIN: [],
            "softstep": ["./refuse_perf", "1", bench.softstep, "record", "--quiet", "--rate", rate, "--pid"],
            PY_SPY: [*py_spy, "--pid"],
            "py-spy --nonblocking": [*py_spy, "--nonblocking", "--pid"],
        }
        for threads in [1, 200]:
            results = bench.interleave(contenders, partial(measure, bench, threads))
            rows = [
                [
                    name,
                    f"{ratio(results, name, PLAIN, 'elapsed_s'):.3f}",
                    f"{1000 * middle(runs, 'own_s'):.0f}",
                    f"{ratio(results, name, PY_SPY, 'own_s'):.2f}",
                ]
                for name, runs in results.items()
                if name != PLAIN
            ]
            print_table([f"{rate} Hz, {threads} threads", "slowdown", "own CPU ms", "ratio to py-spy"], rows)
