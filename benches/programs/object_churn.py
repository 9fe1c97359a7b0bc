"""Builds small instances in batches, and drops them. It prints the CPU time of each."""

import sys
import time


class Point:
    def __init__(self, x: int) -> None:
        self.x, self.name = x, str(x)


def churn(count: int, batch: int) -> None:
    for _ in range(count // batch):
        [Point(x) for x in range(batch)]


count, batch = map(int, sys.argv[1:])
start_ns = time.process_time_ns()
churn(count, batch)
print(f"each_ns={(time.process_time_ns() - start_ns) / count}")
