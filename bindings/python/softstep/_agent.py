"""Internal: the calls into the agent's table of functions."""

from __future__ import annotations

import ctypes
import errno
import functools
import os
from ctypes import (
    CFUNCTYPE,
    POINTER,
    c_char_p,
    c_int,
    c_uint8,
    c_uint32,
    c_uint64,
    c_void_p,
)

THIS_THREAD = 1
WALL = 2
ACROSS_FORK = 4
MEMORY = 128
RESIDENT_SIZE = 512
FOLLOWS_TASK = 1024
MAX_LABEL_BYTES = 512
# Format numbers. To vmprof's, 1 is added for native frames and 2 for lines.
SOFTSTEP, PPROF, FOLDED, VMPROF = 0, 1, 2, 6

_TABLE_VERSION = 4
_EXPLANATIONS = {
    errno.EBUSY: "too many profiles are being taken at once",
    errno.ENOTSUP: "this process cannot be sampled",
    errno.EIO: "the recorder could not write the profile",
    errno.ESRCH: "the recorder has finished",
    errno.ETIMEDOUT: "the recorder does not answer",
}


class _Options(ctypes.Structure):
    _fields_ = (
        ("path", c_char_p),
        ("period_ns", c_uint64),
        ("flags", c_uint32),
        ("format", c_uint8),
        ("separator", c_uint8),
        ("filter", c_void_p),
        ("filter_argument", c_void_p),
        ("memory_interval", c_uint64),
    )


class _Table(ctypes.Structure):
    _fields_ = (
        ("version", c_uint32),
        ("is_drop_in", c_uint8),
        ("start", CFUNCTYPE(None, c_int, c_void_p, c_void_p)),
        ("connect", CFUNCTYPE(c_int, c_char_p)),
        ("open_scope", CFUNCTYPE(c_int, POINTER(_Options), POINTER(c_uint64))),
        ("flush_scope", CFUNCTYPE(c_int, c_uint64)),
        ("close_scope", CFUNCTYPE(c_int, c_uint64)),
        ("set_label", CFUNCTYPE(c_int, c_char_p, c_char_p)),
        ("get_label", CFUNCTYPE(c_int, c_char_p, c_char_p)),
        ("claim_name", c_void_p),
        ("sampled_ns", c_void_p),
        ("enter_pypy", CFUNCTYPE(None)),
        ("open_styled_scope", CFUNCTYPE(c_int, POINTER(_Options), c_char_p, POINTER(c_uint64))),
        ("for_other_bindings", c_void_p * 8),
        ("watch_greenlet", CFUNCTYPE(None, c_void_p)),
    )


def _installed_command() -> str | None:
    """The command from the same wheel as this package, if it came in one."""
    packages = os.path.dirname(os.path.dirname(os.path.realpath(__file__)))
    # PREFIX/lib/python3.N/site-packages, or else the folder of `pip install --target`.
    is_in_prefix = os.path.basename(packages) in ("site-packages", "dist-packages")
    for prefix in ("../../..", ".") if is_in_prefix else (".",):
        command = os.path.normpath(os.path.join(packages, prefix, "bin", "softstep"))
        if os.path.isfile(command):
            return command
    return None


@functools.cache
def _table() -> _Table:
    find = ctypes.CDLL(os.path.join(os.path.dirname(__file__), "libsoftstep.so")).softstep_table
    find.restype = c_void_p
    address = find(_TABLE_VERSION)
    if not address:
        raise OSError(errno.ENOSYS, "an older softstep is in this process; upgrade it")
    table = _Table.from_address(address)
    if command := _installed_command():
        # The agent keeps the pointer for longer than Python keeps any object.
        copy = ctypes.CDLL(None).strdup
        copy.restype = c_void_p
        table.start(0, None, copy(os.fsencode(command)))
    return table


def _check(error: int, path: str | None = None) -> None:
    if error:
        raise OSError(error, _EXPLANATIONS.get(error) or os.strerror(error), path)


def _c_string(text: bytes) -> bytes:
    if b"\0" in text:
        raise ValueError(f"{text!r} has a NUL in it")
    return text


class Scope:
    """A profile that is being taken."""

    def __init__(self, path: str, period_ns: int, flags: int, file_format: int, style: bytes = b"") -> None:
        self.path, self._flags, self._pid, self._id = path, flags, os.getpid(), c_uint64()
        table = _table()
        if table.connect(None) == errno.ENOENT:
            raise OSError(errno.ENOENT, "cannot find the softstep command; put it on PATH")
        table.enter_pypy()
        options = _Options(_c_string(os.fsencode(path)), period_ns, flags, file_format, ord("."))
        _check(table.open_styled_scope(ctypes.byref(options), style, ctypes.byref(self._id)), path)

    @property
    def id(self) -> int:
        return self._id.value

    @property
    def is_inherited(self) -> bool:
        """Whether this process is a forked child of the one that opened it."""
        return os.getpid() != self._pid

    def flush(self) -> None:
        if self._flags & ACROSS_FORK or not self.is_inherited:
            _check(_table().flush_scope(self._id), self.path)

    def close(self) -> None:
        if self._flags & ACROSS_FORK or not self.is_inherited:
            _check(_table().close_scope(self._id), self.path)


def watch_greenlet(greenlet: object) -> None:
    _table().watch_greenlet(id(greenlet))


def get_label(key: str) -> str | None:
    value = ctypes.create_string_buffer(MAX_LABEL_BYTES)
    return None if _table().get_label(key.encode(), value) else value.value.decode(errors="replace")


def encode_label(key: str, value: str) -> tuple[bytes, bytes]:
    return _c_string(key.encode()), _c_string(value.encode(errors="replace"))


def label_error() -> ValueError:
    return ValueError(f"a label needs a key, and those in force may take {MAX_LABEL_BYTES} bytes in all")


def set_label(key: str, value: str | None) -> None:
    encoded_key, encoded = encode_label(key, value or "")
    error = _table().set_label(encoded_key, None if value is None else encoded)
    if error in (errno.EINVAL, errno.E2BIG):
        raise label_error()
    _check(error)
