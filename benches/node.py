"""Node.js: what softstep costs a page and the TypeScript compiler, beside V8's own profiler."""

from crossover import RECORDINGS, slowdown
from harness import FOLDER, PLAIN, Bench, Words, print_table, ratio

NODE = FOLDER.parent / "target/nodes/26/bin/node"
TYPESCRIPT = FOLDER.parent / "target/node-peers/node_modules/typescript"
CONTENDERS = {"V8's profiler, 1 kHz": [], **RECORDINGS}
#: V8 takes so long to compile the compiler.
COMPILER_WARM_UP_S = 25


def run(bench: Bench) -> None:
    page: Words = [NODE, FOLDER / "programs/shop.cjs"]
    rows = [
        [name, slowdown(bench, page, options), slowdown(bench, [*page, TYPESCRIPT], options, COMPILER_WARM_UP_S)]
        for name, options in CONTENDERS.items()
    ]
    print_table(["% slower, once warm", "a page, 30 calls deep", "compiling TypeScript"], rows)

    (bench.folder / "empty.ts").touch()
    check: Words = [TYPESCRIPT / "lib/_tsc.js", "--noEmit", "--lib", "esnext,dom", "empty.ts"]
    commands: dict[str, Words] = {PLAIN: [NODE, *check], "node --cpu-prof": [NODE, "--cpu-prof", *check]}
    for name, options in RECORDINGS.items():
        commands[name] = [bench.softstep, "record", "--quiet", *options, "--", NODE, *check]
    results = bench.interleave(commands, bench.measure)
    rows = [[name, *(f"{ratio(results, name, PLAIN, key):.2f}" for key in ["wall_s", "cpu_s"])] for name in results]
    print_table(["A whole run of tsc, until its profile is written", "elapsed", "CPU time"], rows)
