"""Node.js: what softstep costs a page and the TypeScript compiler, beside V8's own profiler."""

from dataclasses import replace

from crossover import RECORDINGS, slowdown
from harness import FOLDER, PLAIN, Bench, Words, print_table, ratio

NODE = FOLDER.parent / "target/nodes/26/bin/node"
TYPESCRIPT = FOLDER.parent / "target/node-peers/node_modules/typescript"
CONTENDERS = {"V8's profiler, 1 kHz": [], **RECORDINGS}
#: Whole runs are short, and differ much.
RUNS_IN_A_ROUND = 7


def run(bench: Bench) -> None:
    page: Words = [NODE, FOLDER / "programs/shop.cjs"]
    rows = [[name, slowdown(bench, page, options)] for name, options in CONTENDERS.items()]
    print_table(["A page, 30 calls deep", "% slower"], rows)

    (bench.folder / "empty.ts").touch()
    check: Words = [TYPESCRIPT / "lib/_tsc.js", "--noEmit", "--lib", "esnext,dom", "empty.ts"]
    commands: dict[str, Words] = {PLAIN: [NODE, *check], "node --cpu-prof": [NODE, "--cpu-prof", *check]}
    for name, options in RECORDINGS.items():
        commands[name] = [bench.softstep, "record", "--quiet", *options, "--", NODE, *check]
    results = replace(bench, rounds=RUNS_IN_A_ROUND * bench.rounds).interleave(commands, bench.measure)
    rows = [[name, *(f"{ratio(results, name, PLAIN, key):.2f}" for key in ["wall_s", "cpu_s"])] for name in results]
    print_table(["A whole run of tsc, until its profile is written", "elapsed", "CPU time"], rows)
