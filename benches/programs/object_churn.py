"""Builds small instances in batches, and drops them. It prints the CPU time of each."""

import sys
import time


class Point:
    def __init__(self, x: int) -> None:
        self.x, self.name = x, str(x)


def churn(count: int) -> None:
    for _ in range(count // 10_000):
        [Point(x) for x in range(10_000)]


count = int(sys.argv[1])
start_ns = time.process_time_ns()
churn(count)
print(f"each_ns={(time.process_time_ns() - start_ns) / count}")
