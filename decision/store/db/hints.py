"""What a new process can learn about its store at once. Nothing here raises."""

import os
import sqlite3
from contextlib import closing, suppress
from hashlib import sha256
from typing import Any

from decision.store.db import forks
from decision.store.db.database import Database

_FORK_PATIENCE_S = 1
# Another process that opens or closes the file locks it for a moment.
_OPENING_S = 0.02


def peek(db: Database, query: str) -> list[Any]:
    """The rows of a query on a SQLite file. There are none if the file is missing or locked."""
    with suppress(sqlite3.Error), forks.ForksWait(_FORK_PATIENCE_S):
        address = f"{db.file and db.file.as_uri()}?mode=ro"
        with closing(sqlite3.connect(address, timeout=_OPENING_S, uri=True)) as connection:
            return connection.execute(query).fetchall()
    return []


def read_hint(db: Database, topic: str) -> str | None:
    """What a process on this machine last noted about a store on a server."""
    with suppress(OSError):
        return os.readlink(_path(db, topic))
    return None


def leave_hint(db: Database, topic: str, word: str | None) -> None:
    """As a link to nowhere, which is safe in a shared folder: nothing is opened or followed."""
    if db.dialect != "sqlite" and read_hint(db, topic) != word:
        with suppress(OSError):
            os.unlink(_path(db, topic))
        with suppress(OSError):
            if word is not None:
                os.symlink(word, _path(db, topic))


def _path(db: Database, topic: str) -> str:
    owner = os.getuid() if hasattr(os, "getuid") else ""
    key = sha256(f"{owner} {db.shown_url} {topic}".encode()).hexdigest()[:24]
    # Not `gettempdir`, which writes a trial file, here on the thread of a first call.
    return os.path.join(os.environ.get("TMPDIR") or "/tmp", f"decision-{key}")
