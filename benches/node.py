"""Node.js: what softstep costs a page and the TypeScript compiler, beside V8's own profiler."""

from crossover import slowdown
from harness import FOLDER, PLAIN, Bench, Words, print_table, ratio

NODE = FOLDER.parent / "target/nodes/26/bin/node"
TYPESCRIPT = FOLDER.parent / "target/node-peers/node_modules/typescript"
CONTENDERS = {"V8's profiler, 1 kHz": None, "softstep, 1 kHz": 1000, "softstep, 100 Hz": 100}


def run(bench: Bench) -> None:
    page: Words = [NODE, FOLDER / "programs/shop.cjs"]
    programs = {"a page, 30 calls deep": page, "compiling TypeScript": [*page, TYPESCRIPT]}
    rows = [[name, *(slowdown(bench, it, rate) for it in programs.values())] for name, rate in CONTENDERS.items()]
    print_table(["% slower, once warm", *programs], rows)

    (bench.folder / "empty.ts").touch()
    check: Words = [TYPESCRIPT / "lib/_tsc.js", "--noEmit", "--lib", "esnext,dom", "empty.ts"]
    commands: dict[str, Words] = {PLAIN: [NODE, *check], "node --cpu-prof": [NODE, "--cpu-prof", *check]}
    for name, rate in CONTENDERS.items():
        if rate:
            commands[name] = [bench.softstep, "record", "--quiet", "--rate", str(rate), "--", NODE, *check]
    results = bench.interleave(commands, bench.measure)
    rows = [[name, *(f"{ratio(results, name, PLAIN, key):.2f}" for key in ["wall_s", "cpu_s"])] for name in results]
    print_table(["A whole run of tsc, until its profile is written", "elapsed", "CPU time"], rows)
