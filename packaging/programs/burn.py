"""Profiles itself, with the package from the wheel, and prints the milliseconds that it worked for."""

import time

import softstep


def burn() -> float:
    start = time.thread_time()
    while (used := time.thread_time() - start) < 1 / 3:
        sum(range(100_000))
    return used * 1000


with softstep.Profile("python.softstep"):
    print(burn())
