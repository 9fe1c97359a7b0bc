"""The phases of heap.c, with objects that are too small to reach malloc."""

import gc
import os
import signal
import sys
import threading
from itertools import repeat

MIB = 1 << 20
SIZE = 256
# getsizeof counts the header that the collector needs.
ITEMS = (SIZE - sys.getsizeof(())) // 8
assert sys.getsizeof((None,) * ITEMS) == SIZE


def chain(total):
    """A list that holds the only reference to a chain of tuples."""
    first = [None]
    for _ in repeat(None, total // SIZE):
        first[0] = (first[0],) * ITEMS
    return first


def churn():
    one = (None,)
    for _ in repeat(None, 256 * MIB // SIZE):
        one * ITEMS


def leak():
    return chain(64 * MIB)


def spike():
    return chain(128 * MIB)


def hand_over():
    return chain(64 * MIB)


def leak_in_child():
    return chain(64 * MIB)


def main():
    gc.disable()
    churn()
    leaked = leak()

    thread = threading.Thread(target=hand_over().clear)
    thread.start()
    thread.join()

    if os.fork() == 0:
        leaked.clear()
        leaked = leak_in_child()
        os._exit(0)
    os.wait()

    spike()
    if sys.argv[1:] == ["kill"]:
        os.kill(os.getpid(), signal.SIGKILL)
    # An orderly exit would free everything.
    os._exit(0)


main()
