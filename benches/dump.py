"""`dump` on a deadlock: the time from its start to its end, beside each language's usual tool."""

import subprocess
import sys
import time

from harness import FOLDER, Bench, Failed, Figures, Words, middle, print_table, ratio

PROGRAMS = FOLDER.parent / "tests/programs"
SETTLE_S = 0.5


def compare(bench: Bench, program: Words, peer: Words, wanted: list[str]) -> list[str]:
    """The process id follows the peer's words. softstep's output must have each wanted text."""
    with subprocess.Popen(program, cwd=bench.folder, stdout=subprocess.PIPE, text=True) as process:
        try:
            assert process.stdout
            pid = process.stdout.readline().split()[1]
            time.sleep(SETTLE_S)
            dump: Words = [bench.softstep, "dump", "--pid"]
            if not all(text in bench.run([*dump, pid]).stdout for text in wanted):
                raise Failed(f"the dump lacks one of {wanted}")

            def measure(words: Words) -> Figures:
                return {"ms": 1000 * bench.measure([*words, pid])["wall_s"]}

            results = bench.interleave({"softstep": dump, "peer": peer}, measure)
        finally:
            process.kill()
    times = [run["ms"] for run in results["softstep"]]
    share = f"{ratio(results, 'softstep', 'peer', 'ms'):.2f}" if "peer" in results else "-"
    return [f"{middle(results['softstep'], 'ms'):.0f}", f"{max(times):.0f}", share]


def run(bench: Bench) -> None:
    bench.run(["cc", "-O2", "-g", "-pthread", PROGRAMS / "wakers/deadlock.c", "-o", "deadlock"])
    bench.run(["javac", "-d", ".", PROGRAMS / "java/Waits.java"])
    bench.run([sys.executable, "-m", "venv", "peers"])
    bench.run(["peers/bin/pip", "install", "--quiet", "py-spy==0.4.4"])
    named = ["Deadlock: 2 threads"]
    cases: list[tuple[str, Words, Words, list[str]]] = [
        ("C, beside gdb", ["./deadlock"], ["gdb", "-batch", "-ex", "thread apply all bt", "-p"], named),
        ("Java, beside jstack", ["java", "Waits", "deadlock"], ["jstack"], named),
        (
            "Python, beside py-spy",
            ["/usr/bin/python3", PROGRAMS / "wakers/kinds.py", "deadlock"],
            ["peers/bin/py-spy", "dump", "--pid"],
            [".transfer ", ".review "],
        ),
    ]
    rows = [[name, *compare(bench, program, peer, wanted)] for name, program, peer, wanted in cases]
    print_table(["", "median ms", "longest", "ratio"], rows)
