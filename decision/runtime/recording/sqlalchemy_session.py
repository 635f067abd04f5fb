"""Makes outcomes follow a SQLAlchemy session's commits, rollbacks and savepoints."""

from functools import partial
from typing import Any
from weakref import WeakKeyDictionary, ref

from sqlalchemy import event
from sqlalchemy.orm import Session, SessionTransaction

from decision.core.errors import InputError
from decision.runtime.recording.held_outcome import HeldOutcome
from decision.store.db.errors import TransactionLostError
from decision.store.write.outcomes import insert_in_savepoint

# By the id of the transaction or savepoint that they wait for. `None` is one not yet begun.
_held: WeakKeyDictionary[Session, dict[int | None, list[HeldOutcome]]] = WeakKeyDictionary()


def hold_outcome(given: Any, held: HeldOutcome) -> None:
    session = given() if hasattr(given, "registry") and callable(given) else given  # Scoped.
    session = getattr(session, "sync_session", session)
    if not isinstance(session, Session):
        raise InputError(f"pass a Session or an AsyncSession, not a {type(given).__name__}")
    if session not in _held:
        _held[session] = {}
        # On this session alone: adding listeners to the class races with other threads' commits.
        event.listen(session, "before_commit", _before_commit)
        event.listen(session, "after_commit", _after_commit)
        event.listen(session, "after_transaction_end", _after_end)
    transaction = _innermost(session)
    _held[session].setdefault(id(transaction) if transaction else None, []).append(held)
    if transaction is None:
        # With no transaction, these fire no event. To begin one would break the host's `begin()`.
        for method in ("rollback", "close", "reset"):
            setattr(session, method, partial(_give_up, ref(session), method))


def _give_up(reference: "ref[Session]", method: str) -> None:
    if (session := reference()) is not None:
        _held[session].pop(None, None)
        getattr(type(session), method)(session)


def _innermost(session: Session) -> SessionTransaction | None:
    return session.get_nested_transaction() or session.get_transaction()


def _before_commit(session: Session) -> None:
    """An `AsyncSession` may use its connection here, so `applied` need not be awaited."""
    if not session.in_nested_transaction():
        waiting = _held[session]
        for held in waiting.get(None, []) + waiting.get(id(session.get_transaction()), []):
            if held.shared:
                try:
                    held.write(partial(insert_in_savepoint, session))
                except TransactionLostError as lost:
                    raise lost.error from None


def _after_commit(session: Session) -> None:
    waiting, transaction = _held[session], _innermost(session)
    committed = waiting.pop(id(transaction), [])
    if transaction is not None and transaction.nested:
        waiting.setdefault(id(transaction.parent), []).extend(committed)
    else:
        for held in waiting.pop(None, []) + committed:
            held.committed()


def _after_end(session: Session, transaction: SessionTransaction) -> None:
    """Whatever a transaction still holds at its end was rolled back."""
    _held[session].pop(id(transaction), None)
    if transaction.parent is None:
        _held[session].clear()
