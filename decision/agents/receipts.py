"""What a run's tools really did, recorded by the host and not told by the model."""

import hashlib
import re
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Any

from decision import InputError
from decision.agents.json_text import compact, parse_strict
from decision.agents.run import Run

RECEIPT_ID = re.compile(r"exec-receipt-[0-9]+", re.IGNORECASE)
"""Receipts have ids of their own, because some servers give every tool call the same one."""

LISTED = 20
_PREVIEW_CHARS = 120
_HEAD_CHARS, _TAIL_CHARS = 400, 200


def operation_id(tool: str, raw_arguments: str) -> str | None:
    """Names one exact operation: other spacing or another key order is another one.

    `None` for a blank name, or arguments that are not one strict JSON object.
    """
    if not (isinstance(tool, str) and tool.strip() and isinstance(raw_arguments, str)):
        return None
    try:
        if not isinstance(parse_strict(raw_arguments), dict):
            return None
        return "sha256:" + hashlib.sha256(compact([tool, raw_arguments]).encode()).hexdigest()
    except ValueError:
        return None


@dataclass(frozen=True, slots=True)
class Receipt:
    """One tool call that was executed. `number` counts from 1."""

    number: int
    tool: str
    operation_id: str | None
    ok: bool
    arguments_preview: str

    @property
    def id(self) -> str:
        return f"exec-receipt-{self.number}"

    def recovers(self, failure: "Receipt") -> bool:
        """Whether this is a later success of the same known operation."""
        same = self.operation_id is not None and self.operation_id == failure.operation_id
        return same and self.ok and not failure.ok and self.number > failure.number


class Receipts:
    """One run's receipts. The newest substantive result is kept whole, and older ones cut."""

    def __init__(self) -> None:
        self.newest_result: tuple[Receipt, str] | None = None
        self._earlier: deque[dict[str, str]] = deque(maxlen=LISTED)
        self._earlier_count = 0
        self._by_id: dict[str, Receipt] = {}
        self._unrecovered: dict[str, Receipt] = {}
        self._recovered_by: dict[str, Receipt] = {}
        self._awaiting: dict[str | None, list[Receipt]] = {}

    def record(
        self, tool: str, raw_arguments: str, *, ok: bool, result: str = "", substantive: bool = True
    ) -> Receipt:
        """Records a call, with its arguments exactly as the model wrote them.

        Pass `substantive=False` for bookkeeping such as `get_progress`, so that its result does
        not take the place of the one that an answer rests on.
        """
        if not isinstance(ok, bool) or not isinstance(result, str):
            raise InputError("a receipt needs ok as True or False, and the result as a string")
        operation = operation_id(tool, raw_arguments)
        receipt = Receipt(len(self) + 1, tool, operation, ok, _preview(raw_arguments))
        self._by_id[receipt.id] = receipt
        if not ok:
            self._unrecovered[receipt.id] = receipt
            self._awaiting.setdefault(operation, []).append(receipt)
        elif operation is not None:
            for failure in self._awaiting.pop(operation, ()):
                del self._unrecovered[failure.id]
                self._recovered_by[failure.id] = receipt
        if substantive and result.strip():
            if older := self.newest_result:
                self._earlier.append({"receipt": older[0].id, "text": excerpt(older[1])})
                self._earlier_count += 1
            self.newest_result = receipt, result
        return receipt

    def __len__(self) -> int:
        return len(self._by_id)

    def __iter__(self) -> Iterator[Receipt]:
        return iter(self._by_id.values())

    def get(self, receipt_id: str) -> Receipt | None:
        return self._by_id.get(receipt_id)

    @property
    def failure_count(self) -> int:
        """Every failed call, recovered or not."""
        return len(self._unrecovered) + len(self._recovered_by)

    def facts(self, run: Run | None = None, *, listed: int = LISTED) -> dict[str, Any]:
        """Exact counts, zero included, and the newest `listed` receipts of each kind: failures
        still open, failures recovered with their recoveries, and calls of any kind.
        """
        kinds = (self._unrecovered, self._recovered_by, self._by_id)
        shown = {self._by_id[id_] for kind in kinds for id_ in islice(reversed(kind), listed)}
        shown |= {self._recovered_by[r.id] for r in shown if r.id in self._recovered_by}
        return {
            "tool_calls": len(self),
            "failure_count": self.failure_count,
            "recovered_failures": len(self._recovered_by),
            "unrecovered_failures": len(self._unrecovered),
            **({"run": run.facts()} if run else {}),
            "receipts_omitted": len(self) - len(shown),
            "receipts": [self._described(r) for r in sorted(shown, key=lambda r: r.number)],
        }

    def earlier_results(self, listed: int = LISTED) -> dict[str, Any]:
        """Excerpts of the `listed` results before the newest, and how many more there were."""
        shown = list(islice(reversed(self._earlier), listed))[::-1]
        omitted = self._earlier_count - len(shown)
        return {"earlier_results": shown, "earlier_results_omitted": omitted}

    def _described(self, receipt: Receipt) -> dict[str, Any]:
        described: dict[str, Any] = {
            "id": receipt.id,
            "tool": _preview(receipt.tool),
            "arguments": receipt.arguments_preview,
            "ok": receipt.ok,
        }
        if not receipt.ok:
            recovery = self._recovered_by.get(receipt.id)
            described["recovered_by"] = recovery and recovery.id
        return described


def excerpt(text: str) -> str:
    """The start and the end, where a total often stands."""
    if (cut := len(text) - _HEAD_CHARS - _TAIL_CHARS) > 0:
        text = f"{text[:_HEAD_CHARS]}[… {cut} characters left out …]{text[-_TAIL_CHARS:]}"
    return text.encode(errors="replace").decode()


def _preview(text: object) -> str:
    whole = str(text)
    cut = whole if len(whole) <= _PREVIEW_CHARS else whole[:_PREVIEW_CHARS] + "…"
    return cut.encode(errors="replace").decode()
