"""Spends 200 ms of CPU time on one line and 400 ms on another, and prints what it measured."""

from time import thread_time


def work(x):
    start = thread_time()
    while thread_time() < start + 0.2:
        for i in range(20_000):
            x = (x * x + i) % 999_983  # first

    middle = thread_time()
    while thread_time() < middle + 0.4:
        for i in range(200):
            x = pow(x + i, 2**200, 2**127 - 1)  # second

    print((middle - start) * 1e3, (thread_time() - middle) * 1e3)


work(1)
