"""Starts vmprof and forks. Each process then grows by 64 MiB, while the test holds the recorder up."""

import os
import time
from pathlib import Path

import vmprof
from burning import burn


def await_file(name):
    while not Path(name).exists():
        time.sleep(0.005)


Path("ready").touch()
await_file("go-on")
with open("out.prof", "w+b") as file:
    vmprof.enable(file.fileno(), memory=True)
    child = os.fork()
    burn(50)
    held = b"x" * (64 << 20)
    if child:
        await_file("child-grown")
    Path("grown" if child else "child-grown").touch()
    await_file("resumed")
    burn(600)
    vmprof.disable()
if child:
    os.waitpid(child, 0)
    print("child", child)
