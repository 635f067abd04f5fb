"""A driver's exception as a `StoreError` that holds no statement, value or password."""

import sqlite3

from decision.core.errors import StoreError

_REJECTING_CLASSES = {"DataError", "IntegrityError", "RaiseException"}
# A trigger's SIGNAL, and a failed CHECK on MySQL and on MariaDB.
_REJECTING_MYSQL_CODES = (1644, 3819, 4025)
# An unknown table or column, on PostgreSQL and on MySQL.
_SCHEMA_CODES = ("42P01", "42703", 1146, 1054)


class RowsRejectedError(StoreError):
    """The database works, but refuses one of these rows: trying again cannot help."""


class UnreachableError(StoreError):
    """There was no connection to be had, so nothing was sent."""


class ConnectionLostError(StoreError):
    """The connection broke or hung. What was sent may have been committed, or may yet be."""


class SchemaError(StoreError):
    """The tables are missing, too old or too new."""


class TransactionLostError(Exception):
    """The server ended the host's whole transaction, as MySQL does at a deadlock.

    The host is given `error`, its driver's own, or it would go on to think that it had committed.
    """

    def __init__(self, error: Exception) -> None:
        self.error = error


def store_error(
    error: BaseException, shown_url: str, kind: type[StoreError] | None = None
) -> StoreError:
    """Of the class `kind` where the caller knows it, else of the one that the error points to."""
    cause = getattr(error, "orig", None) or error
    number = cause.args[0] if cause.args and isinstance(cause.args[0], int) else None
    code = number or getattr(cause, "sqlstate", None) or getattr(cause, "sqlite_errorname", None)
    what = f"{type(cause).__name__} {code or ''}".strip()
    if kind is None and (
        isinstance(cause, ValueError | OverflowError)
        or code in _REJECTING_MYSQL_CODES
        or not _REJECTING_CLASSES.isdisjoint(base.__name__ for base in type(cause).__mro__)
    ):
        return RowsRejectedError(f"the database {shown_url} refused a row ({what})")
    if code in _SCHEMA_CODES or (isinstance(cause, sqlite3.Error) and "no such " in str(cause)):
        return SchemaError(
            f"the database {shown_url} lacks a table or column ({what}); run `decision db upgrade`"
        )
    return unusable(shown_url, what, kind or StoreError)


def unusable(shown_url: str, why: str, kind: type[StoreError]) -> StoreError:
    return kind(f"cannot use the database {shown_url} ({why}); `decision doctor` says why")
