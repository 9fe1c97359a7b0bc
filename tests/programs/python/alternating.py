"""Alternates brief calls of some kind for some CPU seconds: `a` calls only `x`, and `b` only `y`."""

import asyncio
import os
import sys
import time
import types
import zlib

DATA = bytes(range(256)) * 4


def x():
    for _ in (1, 2, 3):
        pass


def y():
    for _ in (1, 2, 3):
        pass


def python():
    def a():
        x()

    def b():
        y()

    for _ in range(10000):
        a()
        b()


def native():
    """`a` alone reaches `deflate`, through a line that `b` shares."""

    def call(function, data):
        function(data)

    def a():
        call(zlib.compress, DATA)

    def b():
        call(sorted, DATA)

    for _ in range(100):
        a()
        b()


def fleeting():
    """Its code is freed as soon as it has run, and other strings take the place of its names."""
    for index in range(20):
        source = f"def made_{index}():\n for _ in range(9000): pass\nmade_{index}()"
        space = {"range": range}
        types.FunctionType(compile(source, f"<made {index}>", "exec"), space)()
        space.clear()
        space.update({f"stale_{number}": None for number in range(50)})


def coroutines():
    """Like a server, it sleeps between brief bursts of work."""

    async def a():
        for _ in range(300):
            x()

    async def b():
        for _ in range(300):
            y()

    async def serve():
        for _ in range(50):
            await a()
            await b()
            await asyncio.sleep(0.0001)

    asyncio.run(serve())


print("pid", os.getpid(), flush=True)
while time.process_time() < float(sys.argv[2]):
    globals()[sys.argv[1]]()
