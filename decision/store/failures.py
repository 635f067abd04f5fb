"""A driver's exception as a `StoreError` that holds no statement, value or password."""

import sqlite3

from decision.core.errors import StoreError

_REJECTING_CLASSES = {"DataError", "IntegrityError", "RaiseException"}
# A trigger's SIGNAL, and a failed CHECK on MySQL and on MariaDB.
_REJECTING_MYSQL_CODES = (1644, 3819, 4025)


class RowsRejectedError(StoreError):
    """The database works, but refuses one of these rows: trying again cannot help."""


def store_error(error: BaseException, shown_url: str) -> StoreError:
    cause = getattr(error, "orig", None) or error
    code = cause.args[0] if cause.args and isinstance(cause.args[0], int) else None
    names = [type(cause).__name__, getattr(cause, "sqlstate", None) or code]
    if isinstance(cause, sqlite3.Error):
        names[1] = getattr(cause, "sqlite_errorname", None)
    what = " ".join(str(name) for name in names if name)
    if (
        isinstance(cause, ValueError | OverflowError)
        or code in _REJECTING_MYSQL_CODES
        or not _REJECTING_CLASSES.isdisjoint(base.__name__ for base in type(cause).__mro__)
    ):
        return RowsRejectedError(f"the database {shown_url} refused a row ({what})")
    return StoreError(f"cannot use the database {shown_url} ({what}); `decision doctor` says why")
