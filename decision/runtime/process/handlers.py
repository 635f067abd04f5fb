"""Signal handlers as C sees them: addresses, where the default is `None`.

No call here lets go of the GIL. Importing it fails where Python has no ctypes.
"""

import os
import sys
from collections.abc import Callable
from ctypes import PYFUNCTYPE, PyDLL, Structure, byref, c_int, c_uint64, c_void_p, cast, pythonapi
from functools import partial
from signal import SIGURG

_SA_NODEFER = 0x40000000
_KNOWS_ACTIONS = sys.platform == "linux" and os.uname().machine in ("x86_64", "aarch64")
_libc = PyDLL(None)

get: Callable[[int], int | None] = PYFUNCTYPE(c_void_p, c_int)(("PyOS_getsig", pythonapi))
replace: Callable[[int, int | None], int | None] = PYFUNCTYPE(c_void_p, c_int, c_void_p)(
    ("PyOS_setsig", pythonapi)
)
ALARM = cast(_libc.alarm, c_void_p).value


class _Action(Structure):
    _fields_ = (
        ("handler", c_void_p),
        ("mask", c_uint64 * 16),
        ("flags", c_int),
        ("restorer", c_void_p),
    )


def marking(number: int) -> list[Callable[[], object]]:
    """The steps that mark a handler, by making SIGURG wait while it runs."""
    if not _KNOWS_ACTIONS:
        return []
    action = _Action()
    return [
        partial(_libc.sigaction, number, None, byref(action)),
        partial(_libc.sigaddset, action.mask, int(SIGURG)),
        partial(_libc.sigaction, number, byref(action), None),
    ]


def is_fresh(number: int) -> bool:
    """Whether the handler has no mark, and is as faulthandler installs one that it chains."""
    action = _Action()
    if _KNOWS_ACTIONS:
        _libc.sigaction(number, None, byref(action))
    return not action.mask[0] and bool(action.flags & _SA_NODEFER)
