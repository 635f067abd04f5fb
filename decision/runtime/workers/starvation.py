"""How long a thread has waited for a core. At low priority that is long, and not its fault.

Only Linux tells. Elsewhere it is 0.
"""

from contextlib import suppress
from glob import glob


def starved_s(thread: int) -> float:
    """`thread` is a native id."""
    with suppress(OSError, IndexError), open(f"/proc/{thread}/schedstat", "rb", 0) as file:
        return int(file.read(100).split()[1]) / 1e9
    return 0


def starved_by_thread(pid: int) -> dict[int, float]:
    ids = (int(path.rpartition("/")[2]) for path in glob(f"/proc/{pid}/task/*"))
    return {thread: starved_s(thread) for thread in ids}
