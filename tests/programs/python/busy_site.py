"""A WSGI application. Each request notes in `requests` when it ended, and the CPU time of its two parts.

`a` calls only `x`, and `b` only `y`. Each call is so brief that a careless reader would mix them.
"""

import os
import time

LOG = os.open("requests", os.O_WRONLY | os.O_APPEND)


def x():
    return sum(range(300))


def y():
    return sum(range(300))


def a():
    return x()


def b():
    return y()


def heavy():
    for _ in range(1500):
        a()
        b()


def light():
    for _ in range(1200):
        a()
        b()


def application(_, start_response):
    start = time.thread_time_ns()
    heavy()
    middle = time.thread_time_ns()
    light()
    os.write(LOG, f"{time.time_ns()} {middle - start} {time.thread_time_ns() - middle}\n".encode())
    start_response("200 OK", [("Content-Length", "4")])
    return [b"done"]
