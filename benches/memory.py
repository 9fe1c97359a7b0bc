"""What sampling allocations costs, beside heaptrack, memray and jemalloc's profiler."""

from ctypes.util import find_library

from harness import (
    COMPILE,
    FOLDER,
    PLAIN,
    Bench,
    Results,
    Words,
    middle,
    print_table,
    ratio,
)

PEERS = ["memray==1.21.0"]
PAIRS = 40_000_000
OBJECTS = 2_000_000
BATCH = 10_000
#: Tools that trace every call get this much less work.
TRACED_SHARE = 20


def print_costs(title: str, results: Results, key: str, unit: str) -> None:
    rows = [
        [name, f"{middle(runs, key):.2f}", f"{ratio(results, name, PLAIN, key):.2f}"]
        for name, runs in results.items()
    ]
    print_table([title, unit, "ratio"], rows)


def run(bench: Bench) -> None:
    bench.run(["/usr/bin/python3", "-m", "venv", "venv"])
    tools = bench.folder / "venv/bin"
    bench.run([tools / "pip", "install", "--quiet", *PEERS])
    record: Words = [bench.softstep, "record", "--quiet"]
    # A rate of 1 Hz sets the cost of memory apart from that of sampling time.
    own: dict[str, Words] = {
        PLAIN: [],
        "memory off": [*record, "--rate", "1", "--"],
        "memory on": [*record, "--rate", "1", "--memory", "--"],
        "memory, and time at 1000 Hz": [*record, "--memory", "--"],
    }
    heaptrack: Words = ["heaptrack", "--output", "heaptrack"]
    jemalloc: Words = ["env", f"LD_PRELOAD={find_library('jemalloc') or 'libjemalloc.so'}"]

    def behind(prefixes: dict[str, Words], command: Words) -> dict[str, Words]:
        return {name: [*prefix, *command] for name, prefix in prefixes.items()}

    loop = bench.compile("malloc_loop")
    contenders = behind(own, [loop, str(PAIRS)])
    contenders["heaptrack"] = [*heaptrack, loop, str(PAIRS // TRACED_SHARE)]
    print_costs("malloc loop", bench.interleave(contenders, bench.measure), "each_ns", "ns a pair")

    over_jemalloc = own | {"jemalloc's profiler": ["env", "MALLOC_CONF=prof:true"]}
    contenders = behind(over_jemalloc, [*jemalloc, loop, str(PAIRS)])
    results = bench.interleave(contenders, bench.measure)
    print_costs("the same over jemalloc", results, "each_ns", "ns a pair")

    python, script = tools / "python", FOLDER / "programs/object_churn.py"
    memray: Words = [python, "-m", "memray", "run", "--quiet", "--force", "-o", "memray.bin"]
    tracers = {
        "memray, blind to objects": memray,
        "memray": [*memray, "--trace-python-allocators"],
        "heaptrack": ["env", "PYTHONMALLOC=malloc", *heaptrack, python],
    }
    forwarder = bench.compile("python_forwarder", "-shared", "-fPIC")
    hooks = own | {"a hook that only forwards": ["env", f"LD_PRELOAD={forwarder}"]}
    contenders = behind(hooks, [python, script, str(OBJECTS), str(BATCH)])
    contenders |= behind(tracers, [script, str(OBJECTS // TRACED_SHARE), str(BATCH)])
    results = bench.interleave(contenders, bench.measure)
    print_costs("Python, 10,000 objects at a time", results, "each_ns", "ns an object")
    contenders = behind(own, [python, script, "1000000", "1000000"])
    results = bench.interleave(contenders, bench.measure)
    print_costs("Python, a million at a time", results, "each_ns", "ns an object")

    bench.run(["javac", "-d", ".", FOLDER / "programs/ObjectChurn.java"])
    runtimes: dict[str, Words] = {
        "Java objects": ["java", "-cp", ".", "ObjectChurn", str(20 * OBJECTS)],
        "Ruby objects": ["ruby", FOLDER / "programs/object_churn.rb", str(OBJECTS)],
    }
    for title, command in runtimes.items():
        results = bench.interleave(behind(own, command), bench.measure)
        print_costs(title, results, "each_ns", "ns an object")

    # The shell reports the compiler's own CPU time, without that of the recorder.
    timed: Words = ["bash", "-c", 'TIMEFORMAT="user_s=%U system_s=%S"; { time "$@"; } 2>&1', "-"]
    results = bench.interleave(behind(own, [*timed, *COMPILE]), bench.measure)
    for figures in (figures for runs in results.values() for figures in runs):
        figures["compiler_s"] = figures["user_s"] + figures["system_s"]
    print_costs("compile", results, "compiler_s", "CPU s")
    print_costs("the same with the recorder", results, "cpu_s", "CPU s")
