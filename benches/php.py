"""PHP: how much CPU time a page takes with the profiler, 30 calls deep, with and without the JIT."""

from crossover import RECORDINGS, slowdown
from harness import FOLDER, Bench, print_table

OPCACHE = ["-dopcache.enable_cli=1", "-dopcache.file_update_protection=0"]
ENGINES = {
    "interpreter": [*OPCACHE, "-dopcache.jit=off"],
    "JIT": [*OPCACHE, "-dopcache.jit=tracing", "-dopcache.jit_buffer_size=32M"],
}
#: The program has no profiler of its own to switch, so the first shows the method's own error.
CONTENDERS = {"no profiler": [], **RECORDINGS}


def run(bench: Bench) -> None:
    programs = [["php", *flags, str(FOLDER / "programs/shop.php")] for flags in ENGINES.values()]
    rows = [[name, *(slowdown(bench, it, options) for it in programs)] for name, options in CONTENDERS.items()]
    print_table(["% slower", *ENGINES], rows)
