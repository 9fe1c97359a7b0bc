"""Work of a known length in CPU time."""

import os
import time

STALL_SECONDS = 0.02
AFTER_STALL_SECONDS = 0.04


def step(number):
    return number * number % 7


def rounds(ms):
    """Yields the seconds of CPU time that are left. It treats a stall as `burn.h` does."""
    now = time.thread_time()
    end = asked_end = now + ms / 1000
    while now < end:
        yield end - now
        before, now = now, time.thread_time()
        if now - before > STALL_SECONDS and end == asked_end:
            end = max(end + now - before, now + AFTER_STALL_SECONDS)
            report_overrun((end - asked_end) * 1000)


def report_overrun(ms):
    if os.path.exists(".overruns"):
        with open(".overruns", "a") as file:
            file.write(f"{ms:.1f}\n")


def burn(ms):
    """The CPU clock needs a system call, so the wall clock times each round."""
    total = 0
    for left in rounds(ms):
        due = time.monotonic() + min(left, STALL_SECONDS / 2)
        while time.monotonic() < due:
            for number in range(20_000):
                total += step(number)
    return total


def measured(name, work, *arguments):
    """Prints the CPU time that a call really took."""
    start = time.thread_time()
    work(*arguments)
    print(f"{name} {(time.thread_time() - start) * 1000}\n", end="", flush=True)
