"""`python -m vmprof PROGRAM`: runs a program, and saves its profile or prints a table."""

import os
import runpy
import sys
import tempfile

from . import cli, disable, enable, read_profile


def main() -> None:
    options, pid = cli.parse_args(sys.argv[1:]), os.getpid()
    if options.web:
        print("vmprof: softstep uploads nothing; save with -o, and use `softstep view`", file=sys.stderr)
    if options.jitlog:
        print("vmprof: softstep writes no JIT log; use the real vmprof for --jitlog", file=sys.stderr)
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
                cli.show(read_profile(file))


if __name__ == "__main__":
    main()
