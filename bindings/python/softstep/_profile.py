"""Profiles of the process, or of one thread or task."""

from __future__ import annotations

import copy
import functools
import inspect
import os
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Literal, TypeVar, cast

from . import _agent, _tasks

if TYPE_CHECKING:
    from typing import Self

_Function = TypeVar("_Function", bound=Callable[..., Any])
_FORMATS = {
    "softstep": _agent.SOFTSTEP,
    "pprof": _agent.PPROF,
    "folded": _agent.FOLDED,
    "vmprof": _agent.VMPROF + 3,
}


class Profile:
    """Profiles a `with` block, or each call of the function that it decorates, into a file.

    With `thread`, only the caller is sampled: its thread, or its task and those that this starts.
    With `wall`, waits count too. With `children`, a forked child goes on into the same path plus
    `.PID`. With `memory`, allocations are sampled too. `rate` is in hertz.
    """

    def __init__(
        self,
        path: str | os.PathLike[str],
        *,
        thread: bool = False,
        wall: bool = False,
        children: bool = False,
        memory: bool = False,
        rate: float = 1000,
        format: Literal["softstep", "pprof", "folded", "vmprof"] = "softstep",
    ) -> None:
        if format not in _FORMATS:
            raise ValueError(f"format must be one of {', '.join(_FORMATS)}, not {format!r}")
        if not 1 <= rate <= 1e6:
            raise ValueError(f"rate must be from 1 to 1,000,000 Hz, not {rate}")
        self.path = os.fspath(path)
        flags = thread * _agent.THIS_THREAD | wall * _agent.WALL | children * _agent.ACROSS_FORK
        flags |= memory * _agent.MEMORY
        self._settings = round(1e9 / rate), flags, _FORMATS[format]
        self._scope: _agent.Scope | None = None

    def start(self) -> None:
        """Begins. Raises OSError if the file cannot be written or the process cannot be sampled."""
        self._start(follows_task=bool(self._settings[1] & _agent.THIS_THREAD) and _tasks.is_in_task())

    def _start(self, *, follows_task: bool) -> None:
        if self._scope:
            raise RuntimeError("this profile has been started already")
        period_ns, flags, file_format = self._settings
        if follows_task:
            flags = flags & ~_agent.THIS_THREAD | _agent.FOLLOWS_TASK
        self._scope = _agent.Scope(self.path, period_ns, flags, file_format)
        if follows_task:
            _tasks.join(self._scope)

    def flush(self) -> None:
        """Waits until the file holds all so far."""
        self._running().flush()

    def stop(self) -> None:
        """Ends, and waits for the file. A thread's profile must be stopped by that thread."""
        self._detach().close()

    def _detach(self) -> _agent.Scope:
        scope, self._scope = self._running(), None
        _tasks.leave(scope)
        return scope

    def _running(self) -> _agent.Scope:
        if not self._scope:
            raise RuntimeError("this profile has not been started")
        return self._scope

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def __call__(self, function: _Function) -> _Function:
        def profiled(*arguments: Any, **keywords: Any) -> Any:
            with copy.copy(self):
                return function(*arguments, **keywords)

        async def profiled_coroutine(*arguments: Any, **keywords: Any) -> Any:
            with copy.copy(self):
                return await function(*arguments, **keywords)

        wrapper = profiled_coroutine if inspect.iscoroutinefunction(function) else profiled
        return cast(_Function, functools.wraps(function)(wrapper))
