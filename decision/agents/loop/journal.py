"""A private record of one run, which survives a crash."""

import json
import os
from contextlib import suppress
from pathlib import Path
from typing import Any

from decision import InputError

FilePath = str | os.PathLike[str]


class Journal:
    """A new JSON Lines file that only its owner can read. Each line is on disk once written."""

    def __init__(self, path: FilePath) -> None:
        try:
            # Unbuffered, so that closing has nothing left to fail on.
            self._file = open(  # noqa: SIM115 (it lives as long as the run)
                path, "xb", buffering=0, opener=lambda name, flags: os.open(name, flags, 0o600)
            )
        except OSError as error:
            raise InputError(
                f"cannot create the journal {path}: {error.strerror}; each run needs a new file"
            ) from None
        self._unsynced_folder: Path | None = Path(path).resolve().parent

    def write(self, event: dict[str, Any]) -> None:
        line = json.dumps(event).encode() + b"\n"
        while line:
            line = line[self._file.write(line) :]
        os.fsync(self._file.fileno())
        # A power cut can lose a new file whose folder was not synced.
        if self._unsynced_folder and os.name == "posix":
            folder = os.open(self._unsynced_folder, os.O_RDONLY)
            try:
                os.fsync(folder)
            finally:
                os.close(folder)
            self._unsynced_folder = None

    def close(self) -> None:
        self._file.close()


def writable(result: object) -> Any:
    """A tool's result as JSON data, with the `repr` of what is none. It never fails."""
    with suppress(Exception):
        return json.loads(json.dumps(result, allow_nan=False, default=repr))
    with suppress(Exception):
        return repr(result)
    return f"<{type(result).__name__}>"


def read_journal(path: FilePath) -> list[dict[str, Any]]:
    """The journal's events, without a last line that a crash cut short."""
    *lines, _unfinished = Path(path).read_bytes().split(b"\n")
    try:
        return [json.loads(line) for line in lines]
    except ValueError:
        raise InputError(f"{path} is not a journal: a line of it is not JSON") from None
