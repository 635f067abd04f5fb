"""Tells whether this is still the process that made an object, even after a fork from C."""

import mmap
import os
import sys
from functools import cache
from typing import Protocol

_MADV_WIPEONFORK = 18


class ForkCheck(Protocol):
    """`check[0]` is true in the process that made it, and false in a forked child."""

    def __getitem__(self, index: int, /) -> int: ...


@cache
def fork_check(pid: int) -> ForkCheck:
    """Asking for the pid is a system call, which would be a quarter of a SHADOW call's cost."""
    if sys.platform == "linux":
        page = mmap.mmap(-1, mmap.PAGESIZE, flags=mmap.MAP_PRIVATE)
        # An emulator may accept any advice and follow none.
        if _takes(page, _MADV_WIPEONFORK) and not _takes(page, -1):
            page[0] = 1
            return page
    return _ByPid(pid)


def _takes(page: mmap.mmap, advice: int) -> bool:
    try:
        page.madvise(advice)
    except OSError:
        return False
    return True


class _ByPid:
    def __init__(self, pid: int) -> None:
        self._pid = pid

    def __getitem__(self, index: int, /) -> int:
        return self._pid == os.getpid()
