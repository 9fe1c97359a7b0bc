"""The phases of heap.c, with objects that are too small to reach malloc."""

import os
import signal
import sys
import threading

MIB = 1 << 20
SIZE = 256
# A tuple has a header for the collector, which getsizeof counts.
ITEMS = (SIZE - sys.getsizeof(())) // 8
assert sys.getsizeof((None,) * ITEMS) == SIZE


def chain(total):
    """Tuples that each hold many more, so that no list is needed, and none is freed by deep recursion."""
    nodes = [None] * ITEMS
    levels = [[] for _ in range(8)]
    made = 0
    while made < total // SIZE:
        levels[0].append(tuple(nodes))
        made += 1
        if len(levels[0]) == ITEMS:
            made += fold(levels)
    return levels


def fold(levels):
    count = 0
    while len(levels[count]) == ITEMS:
        levels[count + 1].append(tuple(levels[count]))
        levels[count].clear()
        count += 1
    return count


def churn():
    nodes = [None] * ITEMS
    for _ in [None] * 1024:
        for _ in [None] * (256 * MIB // SIZE // 1024):
            tuple(nodes)


def leak():
    return chain(64 * MIB)


def spike():
    return chain(128 * MIB)


def hand_over():
    return chain(64 * MIB)


def leak_in_child():
    return chain(64 * MIB)


def main():
    churn()
    leaked = leak()

    handed = hand_over()
    thread = threading.Thread(target=handed.clear)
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
