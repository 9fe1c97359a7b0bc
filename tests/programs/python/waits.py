"""Two threads that contend for the GIL, and one that sleeps."""

import threading
import time

from burning import step

SECONDS = 1


def spin():
    end = time.monotonic() + SECONDS
    while time.monotonic() < end:
        for number in range(20_000):
            step(number)


def first():
    spin()


def second():
    spin()


def sleeper():
    time.sleep(SECONDS + 0.2)


threads = [threading.Thread(target=work) for work in (sleeper, first, second)]
for thread in threads:
    thread.start()
for thread in threads:
    thread.join()
