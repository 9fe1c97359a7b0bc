"""vmprof's interface, served by softstep."""

import pkgutil
import sys

from . import cli
from ._session import (
    DEFAULT_PERIOD,
    disable,
    enable,
    get_profile_path,
    insert_real_time_thread,
    is_enabled,
    remove_real_time_thread,
)
from ._symbols import resolve_many_addr
from .profiler import Profiler, VMProfError, read_profile
from .stats import Stats

IS_PYPY = sys.implementation.name == "pypy"

# Where the real vmprof is installed too, its `vmprofshow` goes on working.
__path__ = pkgutil.extend_path(__path__, __name__)

__all__ = [
    "DEFAULT_PERIOD",
    "IS_PYPY",
    "Profiler",
    "Stats",
    "VMProfError",
    "cli",
    "disable",
    "enable",
    "get_profile_path",
    "insert_real_time_thread",
    "is_enabled",
    "read_profile",
    "remove_real_time_thread",
    "resolve_many_addr",
]
