"""Profile a Python program from within, with Python and native frames in one stack.

with softstep.Profile("slow.softstep"), softstep.labels(job="import"):
    work()
"""

from ._labels import labelled, labels
from ._middleware import ASGIMiddleware, WSGIMiddleware
from ._profile import Profile

__all__ = ["ASGIMiddleware", "Profile", "WSGIMiddleware", "labelled", "labels"]
