"""Works and sleeps, for a host in another language."""

import time

from burning import burn

MS = 400


def py_burn():
    burn(MS)


def py_sleep():
    time.sleep(MS / 1000)


def py_caller(address):
    import ctypes

    ctypes.CFUNCTYPE(None)(address)()


def main():
    py_burn()
    py_sleep()
