"""Loops of bare switches beside the same without a profiler, and the recorder's share of a core for idle tasks.

It needs the interpreters and the packages that `.ci/run` installs.
"""

import subprocess
from functools import partial

from harness import (
    FOLDER,
    PLAIN,
    Bench,
    Figures,
    Words,
    middle,
    print_table,
    ratio,
    share_of_a_core,
)

TARGET = FOLDER.parent / "target"
PYTHONS: dict[str, Words] = {
    version: ["env", f"PYTHONPATH={TARGET}/pythons/{version}-packages", f"{TARGET}/pythons/{version}/bin/python"]
    for version in ["3.9", "3.15"]
}
RUBIES = {"Ruby 3.1": "/usr/bin/ruby", "Ruby 4.0": f"{TARGET}/ruby-newest/bin/ruby"}
SWITCHES = FOLDER / "programs/switches.py"


def recorder_share(bench: Bench, command: Words) -> Figures:
    record: Words = [bench.softstep, "record", "--quiet", "--mode", "wall", "--"]
    with subprocess.Popen([*record, *command], cwd=bench.folder, stdout=subprocess.PIPE) as process:
        assert process.stdout
        process.stdout.readline()
        share = share_of_a_core(process.pid, 10)
        process.stdout.read()
    return {"percent": 100 * share}


def measure_loop(bench: Bench, command: Words, prefix: Words) -> Figures:
    return bench.measure([*prefix, *command])


def run(bench: Bench) -> None:
    loops: dict[str, Words] = {
        f"{kind}, CPython {version}": [*python, SWITCHES, kind]
        for kind in ["tasks", "greenlets"]
        for version, python in PYTHONS.items()
    }
    loops |= {f"fibers, {name}": [ruby, FOLDER / "programs/switches.rb"] for name, ruby in RUBIES.items()}
    modes = ["cpu", "wall"]
    contenders: dict[str, Words] = {mode: [bench.softstep, "record", "--quiet", "--mode", mode, "--"] for mode in modes}
    rows = []
    for name, command in loops.items():
        results = bench.interleave({PLAIN: [], **contenders}, partial(measure_loop, bench, command))
        rows.append([name, *(f"{ratio(results, mode, PLAIN, 'loop_s'):.3f}" for mode in modes)])
    print_table(["switches, over no profiler", "CPU mode", "wall mode"], rows)

    crowds: dict[str, Words] = {
        f"CPython {version}, {what}": [*python, SWITCHES, "idle", pause]
        for version, python in PYTHONS.items()
        for what, pause in [("nothing else", "11"), ("a new task each 100 ms", "0.1")]
    }
    results = bench.interleave(crowds, partial(recorder_share, bench))
    rows = [[name, f"{middle(runs, 'percent'):.1f}"] for name, runs in results.items()]
    print_table(["10,000 idle tasks", "recorder, % of a core"], rows)
