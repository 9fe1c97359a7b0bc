"""Measures what the programs do, and prints it as `NAME LEAST_MS MOST_MS`."""

import collections
import contextlib
import time

TOTALS = collections.defaultdict(lambda: [0.0, 0.0])


@contextlib.contextmanager
def timed(name, least_ms=None):
    """The time that a block takes beyond `least_ms` may be seen elsewhere, such as in being ready."""
    start = time.monotonic()
    try:
        yield
    finally:
        ms = (time.monotonic() - start) * 1000
        TOTALS[name][0] += ms if least_ms is None else least_ms
        TOTALS[name][1] += ms


def spin(ms):
    end = time.thread_time() + ms / 1000
    while time.thread_time() < end:
        sum(range(2000))


def print_totals():
    for name, (least, most) in TOTALS.items():
        print(name, least, most, flush=True)
