"""Profiles itself, with the package from the wheel."""

import time

import softstep


def burn() -> None:
    goal = time.process_time() + 1 / 3
    while time.process_time() < goal:
        sum(range(100_000))


with softstep.Profile("python.softstep"):
    burn()
