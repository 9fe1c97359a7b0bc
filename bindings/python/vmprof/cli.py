"""The options and the table of `python -m vmprof`."""

from __future__ import annotations

import argparse
import configparser
from collections.abc import Callable, Sequence

from ._session import DEFAULT_PERIOD
from .stats import Stats


def build_argparser() -> argparse.ArgumentParser:
    description = "Runs a program, and saves its profile or prints a table."
    parser = argparse.ArgumentParser(prog="vmprof", description=description)
    parser.add_argument("-p", "--period", type=float, default=DEFAULT_PERIOD, help="in seconds")
    parser.add_argument("-o", "--output", help="save the profile here, and print no table")
    parser.add_argument("-n", "--no-native", action="store_true", help="leave out native frames")
    parser.add_argument("-m", "--module", action="store_true", help="the program is a module")
    parser.add_argument("--lines", action="store_true", help="record each frame's line")
    parser.add_argument("--config", metavar="FILE", help="take defaults from [global] in this INI file")
    parser.add_argument("--mem", action="store_true", help="also record the process's resident size")
    parser.add_argument("--jitlog", action="store_true", help="accepted, but no log is written")
    parser.add_argument("--web", action="store_true", help="accepted, but nothing is uploaded")
    parser.add_argument("--web-url", help=argparse.SUPPRESS)
    parser.add_argument("--web-auth", help=argparse.SUPPRESS)
    parser.add_argument("program")
    parser.add_argument("args", nargs=argparse.REMAINDER)
    return parser


def _defaults_in(path: str) -> dict[str, object]:
    config = configparser.ConfigParser()
    with open(path) as file:
        config.read_file(file)
    readers: dict[str, Callable[[str, str], object]] = {"period": config.getfloat}
    readers.update(dict.fromkeys(["mem", "no-native"], config.getboolean))
    readers.update(dict.fromkeys(["output", "web", "web-url", "web-auth"], config.get))
    names = [name for name in config.options("global") if name in readers]
    return {name.replace("-", "_"): readers[name]("global", name) for name in names}


def parse_args(argv: Sequence[str]) -> argparse.Namespace:
    """The command line wins over the file of `--config`."""
    parser = build_argparser()
    if path := parser.parse_args(argv).config:
        try:
            parser.set_defaults(**_defaults_in(path))
        except (OSError, ValueError, configparser.Error) as error:
            parser.error(f"cannot use {path} for --config: {error}")
    return parser.parse_args(argv)


def show(stats: Stats) -> None:
    """Prints how much each function is on the stack, as a share of the one that is there most."""
    rows = [("%:", "name:", "location:")]
    counts = sorted(stats.top_profile(), key=lambda row: -row[1])
    if not counts:
        print("The profile is empty: let the program run for longer, or shorten --period.")
        return
    for text, count in counts:
        share = f"{count / counts[0][1]:.1%}"
        name, location = text, ""
        if len(parts := text.split(":", 3)) == 4 and parts[0] == "py":
            name, location = parts[1], f"{parts[3]}:{parts[2]}"
        rows.append(("<0.1%" if share == "0.0%" else share, name, location))
    width = max(len(name) for _, name, location in rows if location)
    print(" vmprof output:")
    for share, name, location in rows:
        print(f" {share:<7} {name:<{width + 1}} {location}".rstrip())
