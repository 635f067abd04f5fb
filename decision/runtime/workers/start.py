"""A child's first steps, run as a script: they come before any slow import."""

import json
import os
import signal
import sys
from contextlib import suppress

_PR_SET_PDEATHSIG = 1
_FIRST_OF_THE_HOSTS = 4


def _start(host: int, path: list[str]) -> None:
    # A service manager signals every process, and the host then needs this one for its flush.
    signal.signal(signal.SIGTERM, lambda *_: None)
    os.nice(10)
    os.closerange(_FIRST_OF_THE_HOSTS, min(os.sysconf("SC_OPEN_MAX"), 1 << 20))
    descriptor = os.dup(0)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    if sys.platform == "linux":
        import ctypes

        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, int(signal.SIGKILL))
        with suppress(OSError), open("/proc/self/oom_score_adj", "w") as file:
            file.write("1000")
    if os.getppid() == host:
        sys.path[:] = path
        from decision.runtime.workers.child import main

        main(descriptor, host)
    os._exit(0)  # The host's own exit handlers were registered here too, by the import.


if __name__ == "__main__":
    _start(int(sys.argv[1]), json.loads(sys.argv[2]))
