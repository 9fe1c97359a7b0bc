"""Labels on the samples of a thread or a task."""

from __future__ import annotations

import contextlib
import types
from collections.abc import Awaitable, Callable, Generator, Iterator
from typing import Any, TypeVar

from . import _agent, _tasks

_Result = TypeVar("_Result")


@contextlib.contextmanager
def labels(**values: str) -> Iterator[None]:
    """Labels the samples of the calling task, or else of its thread, within a block.

    On PyPy, and in an event loop that is not asyncio's, use `labelled` around an `await`.
    """
    with (_on_task if _tasks.may_share_thread() else _on_thread)(values):
        yield


@contextlib.contextmanager
def _on_task(values: dict[str, str]) -> Iterator[None]:
    # A token would not do: a generator may end its block in another task.
    undoing = _tasks.change(dict(_agent.encode_label(key, value) for key, value in values.items()))
    try:
        yield
    finally:
        _tasks.change(undoing)


@contextlib.contextmanager
def _on_thread(values: dict[str, str]) -> Iterator[None]:
    before = {key: _agent.get_label(key) for key in values}
    try:
        for key, value in values.items():
            _agent.set_label(key, value)
        yield
    finally:
        # All are removed first, since old and new values together might not fit.
        for key in values:
            _agent.set_label(key, None)
        for key, former in before.items():
            if former is not None:
                _agent.set_label(key, former)


async def labelled(awaitable: Awaitable[_Result], /, **values: str) -> _Result:
    """Awaits with labels that are off whenever the thread turns to another task."""
    if _tasks.is_in_asyncio_task():
        with _on_task(values):
            return await awaitable
    result: _Result = await _in_steps(awaitable.__await__(), values)
    return result


@types.coroutine
def _in_steps(steps: Generator[Any, Any, Any], values: dict[str, str]) -> Generator[Any, Any, Any]:
    resume: Callable[[Any], Any] = steps.send
    argument = None
    while True:
        with labels(**values):
            try:
                request = resume(argument)
            except StopIteration as stop:
                return stop.value
        try:
            resume, argument = steps.send, (yield request)
        except BaseException as error:  # noqa: BLE001
            resume, argument = steps.throw, error
