"""Greenlets that take turns, each under its own label."""

import gevent
import softstep
from timing import print_totals, spin, timed


def nap(name, ms):
    with timed(f"nap_{name}", ms):
        gevent.sleep(ms / 1000)


def work_a():
    spin(10)


def work_b():
    spin(10)


def handle(name, work, ms):
    with softstep.labels(job=name):
        for _ in range(15):
            work()
            nap(name, ms)


def first():
    handle("a", work_a, 40)


def second():
    handle("b", work_b, 25)


gevent.joinall([gevent.spawn(first), gevent.spawn(second)], raise_error=True)
print_totals()
