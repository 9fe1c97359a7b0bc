"""vmprof's interface, served by softstep."""

import pkgutil

from ._profiler import Profiler, VMProfError
from ._session import (
    DEFAULT_PERIOD,
    disable,
    enable,
    get_profile_path,
    insert_real_time_thread,
    is_enabled,
    remove_real_time_thread,
)
from ._stats import read_profile

# Where the real vmprof is installed too, its `vmprofshow` goes on working.
__path__ = pkgutil.extend_path(__path__, __name__)

__all__ = [
    "DEFAULT_PERIOD",
    "Profiler",
    "VMProfError",
    "disable",
    "enable",
    "get_profile_path",
    "insert_real_time_thread",
    "is_enabled",
    "read_profile",
    "remove_real_time_thread",
]
