"""A fixed amount of Python work, passed round so many threads. It begins once a line has been read."""

import os
import sys
import threading
import time

JOBS = 2000


def fibonacci(number: int) -> int:
    return number if number < 2 else fibonacci(number - 1) + fibonacci(number - 2)


def job(depth: int) -> int:
    return job(depth - 1) if depth else fibonacci(20)


def serve(turn: threading.Semaphore, next_turn: threading.Semaphore, jobs: int) -> None:
    for _ in range(jobs):
        turn.acquire()
        job(30)
        next_turn.release()


count = int(sys.argv[1])
turns = [threading.Semaphore(0) for _ in range(count)]
threads = [
    threading.Thread(target=serve, args=(turns[at], turns[(at + 1) % count], JOBS // count)) for at in range(count)
]
for thread in threads:
    thread.start()
print(os.getpid(), flush=True)
sys.stdin.readline()
start_s = time.monotonic()
turns[0].release()
for thread in threads:
    thread.join()
print(time.monotonic() - start_s, flush=True)
