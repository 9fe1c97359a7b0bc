"""A fixed amount of Python and native work, 30 calls deep. Prints the time that it took."""

import json
import time
import zlib

ROWS = [{"id": number, "name": f"row {number}", "tags": ["a", "b"]} for number in range(200)]


def fibonacci(number: int) -> int:
    return number if number < 2 else fibonacci(number - 1) + fibonacci(number - 2)


def workload(depth: int) -> None:
    if depth:
        return workload(depth - 1)
    fibonacci(18)
    json.loads(zlib.decompress(zlib.compress(json.dumps(ROWS).encode())))


start, start_elapsed = time.process_time(), time.monotonic()
for _ in range(2500):
    workload(30)
print("cpu", time.process_time() - start, time.process_time(), time.monotonic() - start_elapsed)
