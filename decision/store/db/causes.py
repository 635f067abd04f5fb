"""Says why a database failed. Elsewhere a driver's words are hidden, since they may quote a row."""

import re

from sqlalchemy import URL

_NAME = re.compile(r"\"[^\"]*\"|(?<!\w)'[^']*'")

# What the driver says, in libpq's words or by MySQL's or SQLite's code; the cause; the fix.
_CAUSES = [
    (
        r"connection refused|can't connect.*no such file|socket .* no such file",
        "the connection was refused",
        "start the server, or correct the host and port in database-url",
    ),
    (
        r"resolve host|translate host name|errno -[235]\]|nodename nor",
        "the host's name is unknown",
        "correct the host in database-url",
    ),
    (
        r"timeout|timed out",
        "the server did not answer in time",
        "check the host and port, any firewall on the way, and long locks on the tables",
    ),
    (
        r"password authentication|no password supplied|authentication failed|^1045 |^1698 "
        r'|role ".*" does not exist',
        "the user or the password is wrong",
        "correct them in database-url, where a password's @ is %40 and its % is %25",
    ),
    (
        r'database ".*" does not exist|no such database|^1049 ',
        "the database does not exist",
        "create it, or correct its name in database-url",
    ),
    (
        r"unsupported startup parameter",
        "the pooler refuses an option",
        "give a role as assume_role=NAME and a search path as schema=NAME, and leave others out",
    ),
    (r"pg_hba\.conf|^1130 ", "the server does not admit this machine", "allow it on the server"),
    (
        r"too many (clients|connections)|connection slots|^1226 |^1203 ",
        "the server has no connection left",
        "raise its limit, or put a pooler such as PgBouncer before it",
    ),
    (
        r"permission denied|^1044 |^114[23] ",
        "the user lacks a right",
        "grant it SELECT, INSERT, UPDATE and DELETE on the decision_ tables",
    ),
    (
        r"read.?only",
        "the database is read-only",
        "give database-url the primary, not a replica, and no read-only option",
    ),
    (r"\bssl\b|certificate", "TLS failed", "make the ssl options in database-url fit the server"),
    (
        r"SQLITE_(NOTADB|CORRUPT)",
        "the file is damaged, or is not a SQLite database",
        "correct database-url, or restore the file from a backup",
    ),
    (r"SQLITE_BUSY", "another process keeps it locked", "end that process's transaction"),
    (r"SQLITE_FULL|no space left|is full", "the disk is full", "make room on it"),
    (
        r"no (such table|such column|column named)"
        r"|(relation|column) .* does not exist|^1146 |^1054 ",
        "a table or a column is missing",
        "restore it from a backup: a migration of the host's may have dropped it",
    ),
]


def explain(error: BaseException, url: URL) -> tuple[str, str]:
    """The cause, followed by the driver's own words, and the fix."""
    driver = getattr(error, "orig", None) or error
    parts = [getattr(driver, "sqlite_errorname", ""), *(driver.args or [type(driver).__name__])]
    said = " ".join(map(str, parts)).strip().splitlines()[0]
    bare = _NAME.sub('""', said)  # A user may be called `readonly`.
    found = (rest for pattern, *rest in _CAUSES if re.search(pattern, bare, re.IGNORECASE))
    cause, fix = next(found, ("it cannot be used", "check database-url, and the server's log"))
    hidden = [v for k, vs in url.normalized_query.items() if "pass" in k.lower() for v in vs]
    for secret in filter(None, [url.password, *hidden]):
        said = said.replace(secret, "***")
    return f"{cause} ({' '.join(said.split())})", fix
