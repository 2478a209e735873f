"""A lock-free token-bucket rate limiter for one process, one host or many.

>>> limiter = Limiter("2/s", burst=5)
>>> limiter.allow("alice")
True
"""

from . import asgi, wsgi
from ._decision import Decision
from ._errors import RateLimited, StoreError
from ._limit import Limit
from ._limiter import Limiter
from ._native import quick as _library
from ._policy import Policy
from ._store import Report, Stats
from ._verdict import Verdict

__all__ = [
    "Decision",
    "Limit",
    "Limiter",
    "Policy",
    "RateLimited",
    "Report",
    "Stats",
    "StoreError",
    "Verdict",
    "asgi",
    "wsgi",
]
__version__: str = _library.spile_version().decode()
