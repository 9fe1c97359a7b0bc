"""A parent and a child that work until they are killed."""

import os
import time

from burning import burn


def in_parent():
    burn(100)


def in_child():
    burn(100)


if os.fork():
    in_parent()
    print("parent done\n", end="", flush=True)
else:
    in_child()
    print("child done\n", end="", flush=True)
time.sleep(600)
