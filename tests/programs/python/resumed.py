"""Works in frames that are entered by other means than a call."""

import importlib
import sys

from burning import burn


def inner():
    while True:
        try:
            yield
        except ValueError:
            burn(200)
        except GeneratorExit:
            burn(200)
            raise


def outer():
    yield from inner()


def thrower(generator):
    generator.throw(ValueError)


def closer(generator):
    generator.close()


class Pause:
    def __await__(self):
        yield from inner()


async def awaiter():
    await Pause()


def canceller(coroutine):
    coroutine.throw(ValueError)


def runner():
    """From one interpreter into another, and from there into a third."""
    name = "_interpreters" if sys.version_info >= (3, 13) else "_xxsubinterpreters"
    head = f"import sys, {name} as interpreters; sys.path.append('.'); from burning import burn\n"
    run = "interpreters.run_string(interpreters.create(), {!r})\n"
    third = f"{head}def in_third(): burn(200)\nin_third()"
    second = f"{head}def in_second():\n burn(200)\n {run.format(third)}in_second()"
    interpreters = importlib.import_module(name)
    interpreters.run_string(interpreters.create(), second)


generator, coroutine = outer(), awaiter()
next(generator)
coroutine.send(None)
thrower(generator)
closer(generator)
canceller(coroutine)
runner()
