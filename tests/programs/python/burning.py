"""Work of a known length in CPU time."""

import time


def step(number):
    return number * number % 7


def burn(ms):
    """The CPU clock needs a system call, so it is read only once the time may be up."""
    end = time.thread_time() + ms / 1000
    total = 0
    while (left := end - time.thread_time()) > 0:
        due = time.monotonic() + left
        while time.monotonic() < due:
            for number in range(20_000):
                total += step(number)
    return total


def measured(name, work, *arguments):
    """Prints the CPU time that a call really took."""
    start = time.thread_time()
    work(*arguments)
    print(f"{name} {(time.thread_time() - start) * 1000}\n", end="", flush=True)
