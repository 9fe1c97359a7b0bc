"""Known work in the parent, a thread, each kind of worker, C code and a callback from C."""

import multiprocessing
import os
import threading
import zlib

from burning import burn, measured, rounds

MS = 300


def in_parent():
    burn(MS)


def in_thread():
    burn(MS)


def in_fork():
    burn(MS)


def in_spawn():
    burn(MS)


def in_forkserver():
    burn(MS)


def compressing():
    """Longer than the rest, since its kernel time is charged in lumps."""
    data = os.urandom(1 << 18)
    for _ in rounds(2 * MS):
        zlib.compress(data)


class Größe:
    def 計算(self, _):
        burn(MS)  # the line that the test looks for
        return 0


def sorting():
    import ctypes

    compare = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_void_p)
    callback = compare(lambda left, _: Größe().計算(left))
    ctypes.CDLL("libc.so.6").qsort((ctypes.c_int * 2)(), 2, 4, callback)


def short_lived():
    """Each function is freed before the next is made, in the same memory."""
    for index in range(5):
        names = {"burn": burn}
        exec(f"def made_{index}(): burn({MS / 2})", names)  # noqa: S102
        measured(f"made_{index}", names.pop(f"made_{index}"))


def run(work):
    measured(work.__name__, work)


if __name__ == "__main__":
    for work in in_parent, compressing, sorting, short_lived:
        run(work)
    workers = [
        multiprocessing.get_context(method).Process(target=run, args=[work])
        for method, work in [("fork", in_fork), ("spawn", in_spawn), ("forkserver", in_forkserver)]
    ]
    for worker in [*workers, threading.Thread(target=run, args=[in_thread])]:
        worker.start()
        worker.join()
