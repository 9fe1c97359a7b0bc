"""Keeps 32 MiB of small objects and frees as many, in the way that the argument names."""

import os
import sys
from itertools import repeat

SIZE = 400
LENGTH = SIZE - sys.getsizeof(b"")
COUNT = (32 << 20) // SIZE


def fill():
    return [bytes(LENGTH) for _ in repeat(None, COUNT)]


def kept():
    return fill()


def dropped():
    return fill()


if sys.argv[1] == "scope":
    import softstep

    with softstep.Profile("scope.softstep", memory=True):
        held = [kept(), len(dropped())]
elif sys.argv[1] == "tracemalloc":
    import tracemalloc

    tracemalloc.start()
    held = [dropped()]
    assert tracemalloc.get_traced_memory()[0] > COUNT * SIZE
    tracemalloc.stop()
    held = kept()
else:
    held = [kept(), len(dropped())]
os._exit(0)
