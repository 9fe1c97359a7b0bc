"""PHP: how much CPU time a page takes with the profiler, 30 calls deep, with and without the JIT."""

from crossover import slowdown
from harness import FOLDER, Bench, print_table

OPCACHE = ["-dopcache.enable_cli=1", "-dopcache.file_update_protection=0"]
ENGINES = {
    "interpreter": [*OPCACHE, "-dopcache.jit=off"],
    "JIT": [*OPCACHE, "-dopcache.jit=tracing", "-dopcache.jit_buffer_size=32M"],
}
#: The program has no profiler of its own to switch, so without a rate it shows the method's own error.
CONTENDERS = {"no profiler": None, "softstep, 100 Hz": 100, "softstep, 1 kHz": 1000}


def run(bench: Bench) -> None:
    programs = [["php", *flags, str(FOLDER / "programs/shop.php")] for flags in ENGINES.values()]
    rows = [[name, *(slowdown(bench, it, rate) for it in programs)] for name, rate in CONTENDERS.items()]
    print_table(["% slower", *ENGINES], rows)
