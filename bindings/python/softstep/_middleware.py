"""Middleware that labels each request, and profiles the chosen ones."""

from __future__ import annotations

import contextlib
import logging
from collections.abc import Awaitable, Callable, Iterable, Iterator, MutableMapping
from typing import Any, Optional

from . import _tasks
from ._labels import labelled, labels
from ._profile import Profile

_Request = MutableMapping[str, Any]
_Chooser = Callable[[_Request], Optional[Profile]]
_MAX_PATH_BYTES = 200


def _labels_of(method: str, path: bytes) -> dict[str, str]:
    """A client chooses these, so they are made to fit."""
    texts = {"method": method.encode(errors="replace")[:16], "path": path[:_MAX_PATH_BYTES]}
    return {key: text.decode(errors="ignore").replace("\0", "") for key, text in texts.items()}


def _attempt(step: Callable[[], None]) -> bool:
    """A profile that fails is logged, and the request is served all the same."""
    try:
        step()
    except OSError as error:
        logging.getLogger("softstep").warning("cannot profile a request: %s", error)
        return False
    return True


@contextlib.contextmanager
def _taking(profile: Profile | None) -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        if profile and _attempt(profile.start):
            stack.callback(_attempt, profile.stop)
        yield


async def _follow(profile: Profile, request: Awaitable[None]) -> None:
    """Profiles the calling task alone. Another thread waits for the file, so the loop goes on."""
    import asyncio  # A WSGI server has no use for it.

    if not _attempt(lambda: profile._start(follows_task=True)):
        return await request
    try:
        await request
    finally:
        close = profile._detach().close
        try:
            closing = asyncio.get_running_loop().run_in_executor(None, _attempt, close)
        except RuntimeError:
            # The loop is shutting down.
            _attempt(close)
        else:
            await asyncio.shield(closing)


class _Response:
    """A body may be made as it is sent, so a request lasts until the server closes this."""

    def __init__(self, body: Iterable[bytes], stack: contextlib.ExitStack) -> None:
        self._body, self.close = body, stack.close

    def __iter__(self) -> Iterator[bytes]:
        return iter(self._body)


class WSGIMiddleware:
    """Labels requests with `method` and `path`. `profile` may give a new `Profile` for an environ."""

    def __init__(self, app: Callable[..., Iterable[bytes]], profile: _Chooser | None = None) -> None:
        self.app, self._choose = app, profile

    def __call__(self, environ: _Request, start_response: Callable[..., Any]) -> Iterable[bytes]:
        path = environ.get("PATH_INFO", "").encode("latin-1", errors="replace")
        with contextlib.ExitStack() as stack:
            stack.enter_context(_taking(self._choose(environ) if self._choose else None))
            stack.enter_context(labels(**_labels_of(environ["REQUEST_METHOD"], path)))
            body = self.app(environ, start_response)
            if hasattr(body, "close"):
                stack.callback(body.close)
            return _Response(body, stack.pop_all())


class ASGIMiddleware:
    """Labels requests with `method` and `path`. `profile` may give a new `Profile` for a scope."""

    def __init__(self, app: Callable[..., Awaitable[None]], profile: _Chooser | None = None) -> None:
        self.app, self._choose = app, profile

    async def __call__(self, scope: _Request, receive: object, send: object) -> None:
        if scope["type"] != "http":
            return await self.app(scope, receive, send)
        values = _labels_of(scope["method"], scope["path"].encode(errors="replace"))
        profile = self._choose(scope) if self._choose else None
        request = labelled(self.app(scope, receive, send), **values)
        if profile and _tasks.is_in_asyncio_task():
            return await _follow(profile, request)
        with _taking(profile):
            await request
