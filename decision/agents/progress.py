"""A ledger of a long task's steps, and a view of it that always fits."""

from bisect import bisect_left, insort
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from enum import StrEnum
from typing import Any, Self

from decision import InputError
from decision.agents.json_text import compact
from decision.agents.run import CONTEXT_OVERFLOW, Incomplete
from decision.agents.tokens import estimate_tokens

MAX_PROJECTION_TOKENS = 2000
PREVIEW_CHARS = {"key": 80, "label": 100, "note": 120}

_ABOUT = "Task progress. DONE is a claim, not a receipt. get_progress reads what is cut or omitted."


class Progress(StrEnum):
    """An entry's status, most urgent first."""

    BLOCKED = "BLOCKED"
    IN_PROGRESS = "IN_PROGRESS"
    PENDING = "PENDING"
    DONE = "DONE"


@dataclass(frozen=True, slots=True)
class Entry:
    key: str
    status: Progress
    label: str = ""
    note: str = ""

    def preview(self, index: int) -> dict[str, Any]:
        """The entry with long fields cut, and those named under `cut`."""
        shown: dict[str, Any] = {"index": index, "status": self.status.value}
        cut = []
        for name, most in PREVIEW_CHARS.items():
            if text := getattr(self, name):
                shown[name] = text[:most]
            if len(text) > most:
                cut.append(name)
        return shown | {"cut": cut} if cut else shown


class ProgressLedger:
    """One conversation's entries, in the order they were added, and its pinned constraints.

    `version` changes with every edit. Like a list, a ledger is for one thread at a time.
    """

    def __init__(self) -> None:
        self.version = 0
        self._constraints: list[str] = []
        self._entries: list[Entry] = []
        self._indexes: dict[str, int] = {}
        # With these, a projection reads only what it shows, however long the ledger is.
        self._by_status: dict[Progress, list[int]] = {status: [] for status in Progress}
        self._previews: dict[int, tuple[str, int]] = {}

    def __len__(self) -> int:
        return len(self._entries)

    def __getitem__(self, index: int) -> Entry:
        return self._entries[index]

    def __iter__(self) -> Iterator[Entry]:
        return iter(self._entries)

    def index_of(self, key: str) -> int | None:
        return self._indexes.get(key)

    def set(
        self, key: str, status: Progress | str, *, label: str | None = None, note: str | None = None
    ) -> None:
        """Adds an entry, or updates it. A label or note that is left out stays as it was."""
        if not _text(key, "key").strip():
            raise InputError("an entry's key must not be blank")
        index = self._indexes.get(key, len(self))
        old = self._entries[index] if index < len(self) else Entry(key, Progress.PENDING)
        entry = Entry(
            key,
            _status(status),
            old.label if label is None else _text(label, "label"),
            old.note if note is None else _text(note, "note"),
        )
        if index < len(self):
            peers = self._by_status[old.status]
            del peers[bisect_left(peers, index)]
        insort(self._by_status[entry.status], index)
        self._entries[index : index + 1] = [entry]
        self._indexes[key] = index
        self._previews.pop(index, None)
        self.version += 1

    def remove(self, key: str) -> None:
        """Removes an entry, which moves the indexes of those after it."""
        if key not in self._indexes:
            raise InputError("the ledger has no entry with that key")
        gone = self._indexes[key]
        del self._entries[gone]
        self._indexes = {entry.key: index for index, entry in enumerate(self)}
        for indexes in self._by_status.values():
            indexes[:] = [index - (index > gone) for index in indexes if index != gone]
        self._previews.clear()
        self.version += 1

    def pin(self, constraint: str) -> None:
        """Adds a constraint that every projection shows whole."""
        if _text(constraint, "constraint") not in self._constraints:
            self._constraints.append(constraint)
            self.version += 1

    def unpin(self, constraint: str) -> None:
        if constraint not in self._constraints:
            raise InputError("that constraint is not pinned")
        self._constraints.remove(constraint)
        self.version += 1

    def projection(self, quota: int | None = None) -> str:
        """JSON of at most `quota` estimated tokens: the constraints, and in at most 2,000 more,
        counts and whole entries: most urgent first, and of those done the last first.

        Raises `Incomplete` if the constraints and counts alone do not fit.
        """
        budget = MAX_PROJECTION_TOKENS + estimate_tokens(compact(self._constraints)[1:-1])
        budget = budget if quota is None else min(quota, budget)
        totals = {status.value: len(indexes) for status, indexes in self._by_status.items()}
        omitted = dict(totals)
        room = budget - estimate_tokens(self._render(totals, omitted, []))
        if room < 0:
            raise Incomplete(
                CONTEXT_OVERFLOW,
                f"the pinned constraints and counts need {budget - room} tokens, and the "
                f"projection has {budget}: unpin a constraint or raise the quota",
            )
        shown = []
        for index in self._by_urgency():
            preview, tokens = self._preview(index)
            room -= tokens + 1  # and its comma
            if room < 0:
                break
            shown.append(preview)
            omitted[self._entries[index].status] -= 1
        return self._render(totals, omitted, shown)

    def to_dict(self) -> dict[str, Any]:
        """Plain data, to store with the conversation."""
        entries = [
            {"key": e.key, "status": e.status.value, "label": e.label, "note": e.note} for e in self
        ]
        return {"version": self.version, "constraints": [*self._constraints], "entries": entries}

    @classmethod
    def from_dict(cls, stored: Mapping[str, Any]) -> Self:
        ledger = cls()
        for constraint in stored["constraints"]:
            ledger.pin(constraint)
        for entry in stored["entries"]:
            ledger.set(**entry)
        ledger.version = stored["version"]
        return ledger

    def _by_urgency(self) -> Iterator[int]:
        for status, indexes in self._by_status.items():
            yield from reversed(indexes) if status is Progress.DONE else indexes

    def _preview(self, index: int) -> tuple[str, int]:
        if index not in self._previews:
            preview = compact(self[index].preview(index))
            self._previews[index] = preview, estimate_tokens(preview)
        return self._previews[index]

    def _render(self, totals: dict[str, int], omitted: dict[str, int], shown: list[str]) -> str:
        head = {
            "about": _ABOUT,
            "version": self.version,
            "constraints": self._constraints,
            "totals": totals,
            "omitted": omitted,
        }
        return f'{compact(head)[:-1]},"entries":[{",".join(shown)}]}}'


def _status(status: object) -> Progress:
    try:
        return Progress(str(status).strip().upper())
    except ValueError:
        raise InputError(f"an entry's status must be one of {', '.join(Progress)}") from None


def _text(text: str, what: str) -> str:
    # JSON from a model can hold half a surrogate pair, which would break every later request.
    try:
        str.encode(text)
    except (TypeError, UnicodeEncodeError):
        raise InputError(f"a {what} must be a string of valid Unicode") from None
    return text
