"""Internal: what a task carries with it, which is its labels and the profiles that follow it.

Both are in one context variable, which softstep reads with each sample. So they follow every switch
and pass to child tasks, and a switch costs nothing.
"""

from __future__ import annotations

import contextvars
import sys
from collections.abc import Mapping

from . import _agent

# Each key and value, ended by NUL. softstep finds the variable by its name.
_CARRIED = contextvars.ContextVar("softstep.labels", default=b"")
# A key that is this and then an id makes samples count for that scope.
_SCOPE_KEY = b"\x01"
_IS_READABLE = sys.implementation.name == "cpython" and sys.version_info < (3, 16)

# A task may outlive the profile that it was started under.
_open_scope_keys: set[bytes] = set()


def is_in_asyncio_task() -> bool:
    asyncio = sys.modules.get("asyncio")
    try:
        return _IS_READABLE and asyncio is not None and asyncio.current_task() is not None
    except (RuntimeError, AttributeError):
        # No loop is running, or another thread is importing the module.
        return False


def _greenlet() -> object | None:
    """The calling greenlet, unless it is its thread's first."""
    find = getattr(sys.modules.get("greenlet"), "getcurrent", None) if _IS_READABLE else None
    current = find() if find else None
    return current if getattr(current, "parent", None) is not None else None


def is_in_task() -> bool:
    return is_in_asyncio_task() or _greenlet() is not None


def may_share_thread() -> bool:
    """Whether the caller's labels have to be its task's, since others may run on its thread."""
    return _IS_READABLE and (bool(_CARRIED.get()) or "greenlet" in sys.modules or is_in_asyncio_task())


def _carried() -> dict[bytes, bytes]:
    words = _CARRIED.get().split(b"\0")
    return dict(zip(words[::2], words[1::2]))


def change(changes: Mapping[bytes, bytes | None]) -> dict[bytes, bytes | None]:
    """Sets the calling task's labels, or removes those with no value. Gives the change that undoes it."""
    before = _carried()
    pairs = [(key, value) for key, value in {**before, **changes}.items() if value is not None]
    labels = b"".join(b"%s\0%s\0" % pair for pair in pairs if not pair[0].startswith(_SCOPE_KEY))
    if b"" in changes or len(labels) > _agent.MAX_LABEL_BYTES:
        raise _agent.label_error()
    _CARRIED.set(labels + b"".join(b"%s\0\0" % key for key, _ in pairs if key in _open_scope_keys))
    return {key: before.get(key) for key in changes}


def _key_of(scope: _agent.Scope) -> bytes:
    return b"%s%d" % (_SCOPE_KEY, scope.id)


def join(scope: _agent.Scope) -> None:
    """Has the samples of the calling task count for a scope, and those of the tasks that it starts."""
    _open_scope_keys.add(_key_of(scope))
    change({_key_of(scope): b""})
    if (greenlet := _greenlet()) is not None:
        _agent.watch_greenlet(greenlet)


def leave(scope: _agent.Scope) -> None:
    if _key_of(scope) in _open_scope_keys:
        _open_scope_keys.discard(_key_of(scope))
        change({})
