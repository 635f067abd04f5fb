"""Makes outcomes follow `atomic()`, its savepoints included."""

from dataclasses import dataclass
from typing import Any

from django.db import DEFAULT_DB_ALIAS, connections, transaction
from django.db.backends.base.base import BaseDatabaseWrapper
from django.utils.connection import ConnectionProxy

from decision.core.errors import InputError
from decision.runtime.recording.held_outcome import HeldOutcome
from decision.store.db.errors import TransactionLostError
from decision.store.rows import OutcomeRow
from decision.store.write.outcomes import outcome_sql


def transaction_of(store_alias: str, given: Any) -> object:
    """The open transaction of the connection given, or of any, `default` first. Else `None`.

    It opens no connection. Code on an event loop has its own, which are never in a transaction.
    """
    if given is None:
        known = connections.all(initialized_only=True)
        candidates = sorted(known, key=lambda one: one.alias != DEFAULT_DB_ALIAS)
    elif isinstance(given, BaseDatabaseWrapper | ConnectionProxy):
        candidates = [given]
    else:
        return given
    for connection in candidates:
        if connection.in_atomic_block and connection.settings_dict["AUTOCOMMIT"]:
            return _Atomic(connection, connection.alias == store_alias)
    if any(one.connection is not None and not one.autocommit for one in candidates):
        raise InputError("Django does not tell of commits while autocommit is off; use atomic()")
    return None


@dataclass(frozen=True, slots=True)
class _Atomic:
    connection: Any
    has_the_store: bool

    def hold_outcome(self, held: HeldOutcome) -> None:
        if held.shared and self.has_the_store and not self.connection.needs_rollback:
            held.write(self._insert)
        self.connection.on_commit(held.committed)

    def _insert(self, row: OutcomeRow) -> int:
        connection = self.connection
        try:
            with transaction.atomic(connection.alias), connection.cursor() as cursor:
                cursor.execute(outcome_sql(connection.vendor), row._asdict())
                return int(cursor.rowcount)
        except Exception as error:
            # Django would now roll back without a word, and the caller think it had committed.
            if connection.needs_rollback or connection.closed_in_transaction:
                raise TransactionLostError(error) from None
            raise
