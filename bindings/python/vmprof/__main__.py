"""`python -m vmprof PROGRAM`: runs a program, and saves its profile or prints a table."""

import argparse
import os
import runpy
import sys
import tempfile

from . import DEFAULT_PERIOD, disable, enable, read_profile
from ._stats import Stats


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="vmprof", description=__doc__)
    parser.add_argument("-p", "--period", type=float, default=DEFAULT_PERIOD, help="in seconds")
    parser.add_argument("-o", "--output", help="save the profile here, and print no table")
    parser.add_argument("-n", "--no-native", action="store_true", help="leave out native frames")
    parser.add_argument("-m", "--module", action="store_true", help="the program is a module")
    parser.add_argument("--lines", action="store_true", help="record each frame's line")
    parser.add_argument("--mem", action="store_true", help="accepted, but memory is not sampled")
    parser.add_argument("program")
    parser.add_argument("args", nargs=argparse.REMAINDER)
    return parser.parse_args()


def print_table(stats: Stats) -> None:
    print(f"vmprof output:\n{'%:':>7} {'name:':<40} location:")
    for text, count in sorted(stats.top_profile(), key=lambda row: -row[1]):
        _, name, line, file = text.split(":", 3)
        print(f"{count / stats.n_samples:>7.1%} {name:<40} {file}:{line}")


def main() -> None:
    options, pid = parse_arguments(), os.getpid()
    sys.argv = [options.program, *options.args]
    with open(options.output, "w+b") if options.output else tempfile.TemporaryFile() as file:
        enable(file.fileno(), options.period, options.mem, options.lines, not options.no_native)
        try:
            if options.module:
                runpy.run_module(options.program, run_name="__main__", alter_sys=True)
            else:
                sys.path.insert(0, os.path.dirname(os.path.abspath(options.program)))
                runpy.run_path(options.program, run_name="__main__")
        finally:
            disable()
            if not options.output and os.getpid() == pid:
                print_table(read_profile(file))


if __name__ == "__main__":
    main()
