"""SQLite built plainly, with LLVM's own profile, with `softstep pgo`'s, and with samples."""

import json
import os
import re
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from harness import FOLDER, Bench, print_table

LLVM = os.environ.get("LLVM_SUFFIX", "-22")
LINES = ["-gline-tables-only", "-fdebug-info-for-profiling"]
# Rows and a seed. What is measured is not what was trained on.
TRAINING = ["300000", "1"]
COUNTED = ["30000", "2"]
TIMED = ["200000", "2"]
MANIFEST = """
[package]
name = "sqlite-source"
edition = "2024"
[lib]
path = "Cargo.toml"
[workspace]
[dependencies]
libsqlite3-sys = "=0.35.0"
"""


def amalgamation(bench: Bench) -> Path:
    (bench.folder / "Cargo.toml").write_text(MANIFEST)
    packages = json.loads(bench.run(["cargo", "metadata", "--format-version=1"]).stdout)["packages"]
    [manifest] = (each["manifest_path"] for each in packages if each["name"] == "libsqlite3-sys")
    return Path(manifest).parent / "sqlite3/sqlite3.c"


def run(bench: Bench) -> None:
    sources = [amalgamation(bench), FOLDER / "programs/queries.c"]

    def build(programs: dict[str, list[str]]) -> None:
        compiler = [f"clang{LLVM}", "-O2", "-w", *map(str, sources), "-lm"]
        commands = [[*compiler, *flags, "-o", name] for name, flags in programs.items()]
        with ThreadPoolExecutor(os.cpu_count()) as pool:
            list(pool.map(bench.run, commands))

    def instructions(program: str) -> tuple[int, str]:
        # Older versions of valgrind cannot read clang's debug information.
        bench.run(["strip", "--strip-debug", program])
        finished = bench.run(["valgrind", "--tool=callgrind", f"./{program}", *COUNTED])
        return int(re.findall(r"Collected : (\d+)", finished.stderr)[0]), finished.stdout

    def seconds(program: str) -> float:
        start = time.perf_counter()
        bench.run([f"./{program}", *TIMED])
        return time.perf_counter() - start

    build({"plain": LINES, "instrumented": ["-fprofile-generate"]})
    # With addresses fixed, two runs take the very same branches.
    train = ["setarch", "--addr-no-randomize", "./instrumented", *TRAINING]
    bench.run(["env", "LLVM_PROFILE_FILE=stock.profraw", *train])
    bench.run([f"llvm-profdata{LLVM}", "merge", "stock.profraw", "-o", "stock.profdata"])
    bench.run([bench.softstep, "pgo", "-o", "ours.profdata", "--", *train])
    bench.run([bench.softstep, "record", "--rate", "5000", "--", "./plain", *TRAINING])
    bench.run([bench.softstep, "export", "out.softstep", "--format", "llvm", "-o", "samples.prof"])
    sampled = ["-fprofile-sample-use=samples.prof", "-mllvm", "-sample-profile-use-profi"]
    build(
        {
            "stock": ["-fprofile-use=stock.profdata"],
            "ours": ["-fprofile-use=ours.profdata"],
            "sampled": [*LINES, *sampled],
        }
    )

    programs = {
        "-O2": "plain",
        "LLVM's own counts": "stock",
        "softstep pgo": "ours",
        "softstep export --format llvm": "sampled",
    }
    counted = {program: instructions(program) for program in programs.values()}
    if len({answer for _, answer in counted.values()}) != 1:
        raise SystemExit("error: the builds give different answers")
    times = bench.interleave(programs, seconds)
    plain, stock = counted["plain"][0], counted["stock"][0]
    rows = []
    for name, program in programs.items():
        count, best = counted[program][0], min(times[name])
        share = (plain - count) / (plain - stock)
        figures = [f"{count:,}", f"{count / plain:.3f}", f"{share:.0%}", f"{best:.2f}"]
        rows.append([name, *figures, f"{best / min(times['-O2']):.2f}"])
    print_table(["", "instructions", "ratio", "share of LLVM's gain", "best seconds", "ratio"], rows)
