"""Names for native addresses in this process, from the dynamic loader."""

from __future__ import annotations

import ctypes
import os
from collections.abc import Iterable
from ctypes import c_char_p, c_void_p


class _DlInfo(ctypes.Structure):
    _fields_ = (("file", c_char_p), ("base", c_void_p), ("name", c_char_p), ("start", c_void_p))


def resolve_many_addr(addrs: Iterable[int]) -> dict[int, tuple[str, int, str]]:
    """The name, line (always 0) and library of each address that is in an exported function."""
    dladdr, info, found = ctypes.CDLL(None).dladdr, _DlInfo(), {}
    for addr in addrs:
        if dladdr(c_void_p(addr), ctypes.byref(info)) and info.name:
            found[addr] = (os.fsdecode(info.name), 0, os.fsdecode(info.file))
    return found
