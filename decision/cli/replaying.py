"""Sends a file's rows through a wrapped function, and labels the decisions that they make."""

import asyncio
import inspect
from collections.abc import Callable
from dataclasses import dataclass, field
from time import monotonic
from typing import Any

from decision.cli.arguments import Arguments, Parameters
from decision.cli.case_arguments import CaseArguments, holds_cases
from decision.core.clock import SYSTEM_CLOCK
from decision.core.errors import InputError
from decision.core.vocabulary import Reason
from decision.store.rows import LabelRow
from decision.store.write.labels import store_labels
from decision.tabular.table import Row, Table

BATCH_ROWS = 10_000
"""Sent between flushes, after which their labels are stored."""

_PROBLEMS_KEPT = 100
_UNWEIGHED = (
    "Each case counts once here, so changes weigh more than they did in traffic. "
    "`decision backtest` uses the weights."
)


@dataclass(slots=True)
class Tally:
    """`rows = replayed + unconvertible + raised`. `problems` holds the first few messages."""

    rows: int = 0
    replayed: int = 0
    unconvertible: int = 0
    raised: int = 0
    bad_labels: int = 0
    problems: list[str] = field(default_factory=list)


class Replay:
    """One pass over one file. `report` is told of every row that has a problem."""

    def __init__(
        self,
        function: Any,
        *,
        label_column: str | None,
        sampled: bool,
        report: Callable[[str], object],
        why_refused: Callable[[], str],
    ) -> None:
        self.tally = Tally()
        self._function = function
        self._scenario = function.scenario
        self._compares = self._scenario.candidate is not None
        self._label_column = label_column or "label"
        self._required = [label_column] if label_column else []
        self._sampled = sampled
        self._report, self._why = report, why_refused
        self._labels: list[tuple[str, str]] = []

    def run(self, file: str, show: Callable[[int, float | None], None]) -> None:
        parameters = Parameters(self._function)
        names = [*parameters.names(), self._label_column]
        with (
            Table(file, required=self._required, optional=names, on_bad_row=self._refuse) as table,
            asyncio.Runner() as runner,
        ):
            read = self._reader(parameters, table)
            label = table.reader(self._label_column, self._scenario.question)
            decide = self._function.decide
            if inspect.iscoroutinefunction(self._function):
                decide = _blocking(decide, runner.get_loop())
            show_at = 0.0
            for number, row in enumerate(table, 1):
                if (decision := self._send(table, row, read, decide)) is not None:
                    self._note(decision, row, label)
                if number % BATCH_ROWS == 0:
                    self._store()
                if monotonic() > show_at:
                    show(number, table.share_read())
                    show_at = monotonic() + 0.1
            self._store()

    def _reader(self, parameters: Parameters, table: Table) -> Callable[[Row], Arguments]:
        if holds_cases(table.columns, parameters):
            self._report(_UNWEIGHED)
            return CaseArguments(parameters, table)
        read = parameters.reader(table, withheld=self._label_column)
        for name in parameters.unfilled(table.columns):
            self._report(f"{table.name}: no column named {name}, so its default is used")
        for doubt in table.doubts:
            self._report(doubt)
        return read

    def _send(
        self, table: Table, row: Row, read: Callable[[Row], Arguments], decide: Callable[..., Any]
    ) -> Any:
        """The row's decision, or `None` if it made none."""
        try:
            by_position, by_name = read(row)
        except InputError as error:
            self._refuse(error)
            return None
        try:
            decision = decide(*by_position, **by_name)
        except (Exception, SystemExit) as error:
            self.tally.rows += 1
            if self._compares and isinstance(error, Exception):  # It is the row's result.
                self.tally.replayed += 1
                return None
            self.tally.raised += 1
            # Only the class: the message may quote the row.
            cause = f"the function raised {type(error).__name__}"
            self._problem(str(table.error(row.line, cause)))
            return None
        if decision.reason is Reason.INVALID_REQUEST:
            self._problem(str(table.error(row.line, f"skipped as INVALID_REQUEST: {self._why()}")))
        return decision

    def _note(self, decision: Any, row: Row, label: Callable[[Row], Any]) -> None:
        self.tally.rows += 1
        self.tally.replayed += 1
        if not row.text(self._label_column):
            return
        try:
            code = self._scenario.question.encode(label(row))
        except InputError as error:
            self.tally.bad_labels += 1
            self._problem(f"{error}; replayed without a label")
            return
        if (id_ := decision.id) is not None:
            # By id, since subjects may repeat or be missing. The record supplies the workspace.
            self._labels.append((id_, code))

    def _store(self) -> None:
        layer = self._scenario.layer
        while not layer.flush(timeout=1):
            pass  # A slow provider is waited for; each of its calls has a timeout of its own.
        name, sampled, now_us = self._scenario.name, self._sampled, SYSTEM_CLOCK.micros()
        rows = [LabelRow(name, "", None, *one, sampled, "replay", now_us) for one in self._labels]
        store_labels(layer.database, rows)
        self._labels.clear()

    def _refuse(self, error: InputError) -> None:
        self.tally.rows += 1
        self.tally.unconvertible += 1
        self._problem(str(error))

    def _problem(self, message: str) -> None:
        if len(self.tally.problems) < _PROBLEMS_KEPT:
            self.tally.problems.append(message)
        self._report(message)


def _blocking(decide: Callable[..., Any], loop: asyncio.AbstractEventLoop) -> Callable[..., Any]:
    """One loop for all rows, since the host's clients may be bound to it."""
    return lambda *args, **kwargs: loop.run_until_complete(decide(*args, **kwargs))
