"""Workers that stopped without signing off, as after `kill -9`. What they held is lost."""

import os
from pathlib import Path
from zlib import crc32

from sqlalchemy import select

from decision.core.vocabulary import Mode
from decision.store.catalog import RUNNING_FOR_US, Worker
from decision.store.db.database import Database
from decision.store.tables import worker


def worker_id(name: str) -> str:
    """It ends in a mark that is equal for processes that can see each other's ids."""
    return name + (_mark() or "")


def vanished(db: Database, scenario: str, version: str, now_us: int) -> list[int]:
    """When each was last seen. On another machine, that is known once it has been silent."""
    query = select(worker).where(worker.c.scenario == scenario, worker.c.version == version)
    mark = _mark()
    return [
        one.seen_us
        for one in map(Worker._make, db.rows(query.where(worker.c.mode != Mode.OFF.value)))
        if one.seen_us < now_us - RUNNING_FOR_US
        or (mark and one.id.endswith(mark) and not os.path.exists(f"/proc/{one.pid}"))
    ]


def _mark() -> str | None:
    """Only Linux tells: containers with one host name may each count their own ids."""
    try:
        boot = Path("/proc/sys/kernel/random/boot_id").read_text()
        # A user may be kept from seeing the processes of others.
        place = f"{boot}{os.readlink('/proc/self/ns/pid')}{os.getuid()}"
    except OSError:
        return None
    return f".{crc32(place.encode()):08x}"
